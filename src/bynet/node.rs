//! One node's end of the BYNET: its rings, its mailbox loop and the state that lives on it.

use std::{
    any::Any,
    cell::{Cell, RefCell},
    collections::VecDeque,
    future::poll_fn,
    rc::Rc,
    sync::{Arc, OnceLock},
    task::{Poll, Waker},
};

use crossbeam_utils::CachePadded;

use crate::{
    doorbell::Doorbell,
    executor::Executor,
    ring::{Consumer, Producer, ring},
};

pub(crate) type Message = Box<dyn FnOnce() + Send>;

const RING_SLOTS: usize = 256;

#[derive(Default)]
pub(crate) struct Door {
    bell: CachePadded<Doorbell>,
    mailbox: OnceLock<Waker>,
}

impl Door {
    pub(crate) fn knock(&self) {
        if self.bell.ring() {
            self.mailbox.get().expect("a node leaves its waker before it sleeps").wake_by_ref();
        }
    }
}

/// The sending end of the ring to one node.
pub(crate) struct Link {
    pub(crate) ring: Producer<Message>,
    pub(crate) door: Arc<Door>,
    /// What found the ring full. Credit and the number of sessions bound it.
    overflow: VecDeque<Message>,
}

impl Link {
    /// The ring's last slot is kept for a message that wakes this node when there is room again.
    fn flush(&mut self, home: &Arc<Door>) {
        while !self.overflow.is_empty() && self.ring.has_room(1) {
            let message = if self.ring.has_room(2) { self.overflow.pop_front() } else { None };
            let message = message.unwrap_or_else(|| {
                let home = home.clone();
                Box::new(move || home.knock())
            });
            assert!(self.ring.push(message).is_ok());
        }
        self.door.knock();
    }

    fn can_flush(&mut self) -> bool {
        !self.overflow.is_empty() && self.ring.has_room(1)
    }
}

/// All that a node needs to start, which can still move to its thread.
pub(crate) struct Wiring {
    number: usize,
    amps: usize,
    door: Arc<Door>,
    links: Vec<Link>,
    inbound: Vec<Consumer<Message>>,
}

/// Joins every node to every node. Also gives a link to each from outside.
pub(crate) fn wire(amps: usize, nodes: usize) -> (Vec<Wiring>, Vec<Link>) {
    let unwired =
        |number| Wiring { number, amps, door: Arc::default(), links: Vec::new(), inbound: Vec::new() };
    let mut wirings: Vec<_> = (0..nodes).map(unwired).collect();
    let links_to_all = |wirings: &mut [Wiring]| -> Vec<Link> {
        let link = |to: &mut Wiring| {
            let (ring, consumer) = ring(RING_SLOTS);
            to.inbound.push(consumer);
            Link { ring, door: to.door.clone(), overflow: VecDeque::new() }
        };
        wirings.iter_mut().map(link).collect()
    };
    for from in 0..nodes {
        wirings[from].links = links_to_all(&mut wirings);
    }
    let outside = links_to_all(&mut wirings);
    (wirings, outside)
}

pub(crate) struct Node {
    number: usize,
    amps: usize,
    door: Arc<Door>,
    links: RefCell<Vec<Link>>,
    inbound: Vec<RefCell<Consumer<Message>>>,
    locals: RefCell<Vec<Rc<dyn Any>>>,
    pub(crate) stopped: Cell<bool>,
    pub(crate) executor: Box<dyn Executor>,
}

thread_local! {
    static CURRENT: RefCell<Option<Rc<Node>>> = const { RefCell::new(None) };
}

pub(crate) fn with_node<T>(action: impl FnOnce(&Node) -> T) -> T {
    CURRENT.with_borrow(|node| action(node.as_ref().expect("this thread is a BYNET node")))
}

impl Node {
    pub(crate) fn new(wiring: Wiring, executor: impl Executor + 'static) -> Rc<Self> {
        Rc::new(Self {
            number: wiring.number,
            amps: wiring.amps,
            door: wiring.door,
            links: RefCell::new(wiring.links),
            inbound: wiring.inbound.into_iter().map(RefCell::new).collect(),
            locals: RefCell::default(),
            stopped: Cell::new(false),
            executor: Box::new(executor),
        })
    }

    /// Makes this the thread's current node.
    pub(crate) fn enter(self: &Rc<Self>) {
        CURRENT.set(Some(self.clone()));
    }

    /// Drops the node's state, which may itself send messages.
    pub(crate) fn clear(&self) {
        while let Some(local) = { self.locals.borrow_mut().pop() } {
            drop(local);
        }
    }

    /// Drops the messages that wait on this node. False if there were none.
    pub(crate) fn discard_messages(self: &Rc<Self>) -> bool {
        self.enter();
        let mut messages: Vec<_> =
            self.links.borrow_mut().iter_mut().flat_map(|link| link.overflow.drain(..)).collect();
        messages.extend(
            self.inbound.iter().flat_map(|inbound| std::iter::from_fn(|| inbound.borrow_mut().pop())),
        );
        !messages.is_empty()
    }

    /// Runs messages until the node is stopped.
    pub(crate) async fn run_mailbox(self: Rc<Self>) {
        poll_fn(|context| {
            self.door.mailbox.get_or_init(|| context.waker().clone());
            for inbound in self.executor.delivery_order(self.inbound.len()).map(|from| &self.inbound[from]) {
                // Only what is there now, so that a busy sender cannot starve the other tasks.
                let waiting = inbound.borrow_mut().len();
                for _ in 0..waiting {
                    let message = inbound.borrow_mut().pop();
                    message.expect("the message was counted")();
                }
            }
            let mut links = self.links.borrow_mut();
            links.iter_mut().filter(|link| !link.overflow.is_empty()).for_each(|link| link.flush(&self.door));
            if self.stopped.get() {
                return Poll::Ready(());
            }
            let idle = || {
                self.inbound.iter().all(|inbound| inbound.borrow_mut().len() == 0)
                    && !links.iter_mut().any(Link::can_flush)
            };
            if !self.door.bell.may_sleep(idle) {
                self.door.knock();
            }
            Poll::Pending
        })
        .await;
    }
}

/// This node's number.
pub fn here() -> usize {
    with_node(|node| node.number)
}

pub fn amps() -> usize {
    with_node(|node| node.amps)
}

/// Has a node run `message`, after every message that this node sent it before. It must be quick.
pub fn send(to: usize, message: impl FnOnce() + Send + 'static) {
    let message: Message = Box::new(message);
    with_node(|node| {
        let link = &mut node.links.borrow_mut()[to];
        link.overflow.push_back(message);
        link.flush(&node.door);
    });
}

/// Runs something quick on a node: at once if that is this one.
pub fn on(node: usize, action: impl FnOnce() + Send + 'static) {
    if node == here() { action() } else { send(node, action) }
}

/// How many messages wait in this node's rings.
pub fn ring_depth() -> usize {
    with_node(|node| node.inbound.iter().map(|inbound| inbound.borrow_mut().len()).sum())
}

/// Keeps one value of its type on this node.
pub fn install<T: Any>(value: Rc<T>) {
    with_node(|node| node.locals.borrow_mut().push(value));
}

/// What was installed on this node.
pub fn local<T: Any>() -> Option<Rc<T>> {
    with_node(|node| node.locals.borrow().iter().find(|local| local.is::<T>())?.clone().downcast().ok())
}
