//! All nodes on one thread, with a seed choosing what runs next, so that a test can be replayed.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    error::Error,
    iter::Chain,
    ops::Range,
    rc::Rc,
    sync::{Arc, Mutex},
    task::{Context, Wake, Waker},
    time::Duration,
};

use futures::{FutureExt, channel::oneshot, future::LocalBoxFuture};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use crate::{
    Priority,
    executor::Executor,
    node::{Node, wire},
};

/// The simulated time that each poll of a task takes.
const STEP: Duration = Duration::from_micros(50);
/// A task that has not ended by then never will.
const PATIENCE: Duration = Duration::from_secs(3600);

/// Why the simulated daemon stopped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Halted(String);

pub struct Simulation {
    nodes: Vec<Rc<Node>>,
    world: Rc<World>,
}

struct World {
    random: RefCell<SmallRng>,
    now: Cell<Duration>,
    /// Numbers tasks and timers.
    serial: Cell<u64>,
    tasks: RefCell<BTreeMap<u64, Task>>,
    ready: Arc<Mutex<Vec<u64>>>,
    timers: RefCell<BTreeMap<(Duration, u64), oneshot::Sender<()>>>,
    halted: Cell<Option<Halted>>,
}

struct Task {
    node: usize,
    future: LocalBoxFuture<'static, ()>,
    waker: Waker,
}

struct Ticket {
    task: u64,
    ready: Arc<Mutex<Vec<u64>>>,
}

impl Wake for Ticket {
    fn wake(self: Arc<Self>) {
        self.ready.lock().expect("one thread uses it").push(self.task);
    }
}

impl Simulation {
    pub fn new(amps: usize, gatekeeper: bool, seed: u64) -> Self {
        let world = Rc::new(World {
            random: RefCell::new(SmallRng::seed_from_u64(seed)),
            now: Cell::default(),
            serial: Cell::default(),
            tasks: RefCell::default(),
            ready: Arc::default(),
            timers: RefCell::default(),
            halted: Cell::default(),
        });
        let start = |(node, wiring)| {
            let node = Node::new(wiring, Simulated { node, world: world.clone() });
            node.executor.spawn(Priority::Latency, node.clone().run_mailbox().boxed_local());
            node
        };
        let nodes = wire(amps, amps + usize::from(gatekeeper)).0.into_iter().enumerate().map(start).collect();
        Self { nodes, world }
    }

    /// Runs every node until `task` ends on `amp`, or until something halts the daemon.
    ///
    /// # Panics
    /// If the task hangs.
    pub fn run_on<T: 'static>(
        &self,
        amp: usize,
        task: impl Future<Output = T> + 'static,
    ) -> Result<T, Halted> {
        let (task, mut result) = task.remote_handle();
        self.nodes[amp].executor.spawn(Priority::Latency, task.boxed_local());
        let deadline = self.world.now.get() + PATIENCE;
        loop {
            self.world.halted.take().map_or(Ok(()), Err)?;
            if let Some(result) = (&mut result).now_or_never() {
                return Ok(result);
            }
            assert!(self.step() && self.world.now.get() < deadline, "the simulated daemon hangs");
        }
    }

    /// False if nothing is left that could run.
    fn step(&self) -> bool {
        let world = &self.world;
        world.now.set(world.now.get() + STEP);
        let chosen = {
            let mut ready = world.ready.lock().expect("one thread uses it");
            let count = ready.len();
            (count > 0).then(|| ready.swap_remove(world.random.borrow_mut().random_range(0..count)))
        };
        if let Some(timer) = world.timers.borrow_mut().first_entry()
            && (chosen.is_none() || timer.key().0 <= world.now.get())
        {
            world.now.set(world.now.get().max(timer.key().0));
            timer.remove().send(()).ok();
        } else if chosen.is_none() {
            return false;
        }
        if let Some((number, mut task)) =
            chosen.and_then(|number| world.tasks.borrow_mut().remove_entry(&number))
        {
            self.nodes[task.node].enter();
            if task.future.poll_unpin(&mut Context::from_waker(&task.waker)).is_pending() {
                world.tasks.borrow_mut().insert(number, task);
            }
        }
        true
    }
}

impl Drop for Simulation {
    /// Nothing runs any more, as after a crash. What is dropped may still look for its node.
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // Whatever is dropped may spawn tasks or send messages on its way out.
        let drop_all = || loop {
            while let Some((_, task)) = { self.world.tasks.borrow_mut().pop_first() } {
                self.nodes[task.node].enter();
                drop(task);
            }
            if !self.nodes.iter().any(|node| node.discard_messages()) {
                break;
            }
        };
        drop_all();
        for node in &self.nodes {
            node.enter();
            node.clear();
        }
        drop_all();
    }
}

struct Simulated {
    node: usize,
    world: Rc<World>,
}

impl Simulated {
    fn next_serial(&self) -> u64 {
        self.world.serial.replace(self.world.serial.get() + 1)
    }
}

impl Executor for Simulated {
    fn spawn(&self, _: Priority, future: LocalBoxFuture<'static, ()>) {
        let number = self.next_serial();
        let waker = Waker::from(Arc::new(Ticket { task: number, ready: self.world.ready.clone() }));
        waker.wake_by_ref();
        self.world.tasks.borrow_mut().insert(number, Task { node: self.node, future, waker });
    }

    fn sleep(&self, time: Duration) -> LocalBoxFuture<'static, ()> {
        let (fire, fired) = oneshot::channel();
        self.world.timers.borrow_mut().insert((self.world.now.get() + time, self.next_serial()), fire);
        fired.map(drop).boxed_local()
    }

    fn should_yield(&self) -> bool {
        self.world.random.borrow_mut().random_bool(0.3)
    }

    fn halt(&self, cause: &dyn Error) {
        self.world.halted.set(Some(Halted(cause.to_string())));
    }

    /// Starts anywhere and may leave one ring for later, as a real node may see it late.
    fn delivery_order(&self, rings: usize) -> Chain<Range<usize>, Range<usize>> {
        let mut random = self.world.random.borrow_mut();
        let first = random.random_range(0..rings);
        (first + usize::from(random.random_bool(0.5))..rings).chain(0..first)
    }
}
