//! Joins an AMP's glommio executor to its reactor.
//!
//! glommio runs the tasks, and shares the core among the three priorities. Each task's wake-ups are counted
//! here, so that events are looked for between tasks, and the AMP sleeps in the reactor when none is ready.

use std::{
    cell::Cell,
    future::poll_fn,
    io,
    os::fd::OwnedFd,
    ptr,
    sync::{Arc, Mutex, MutexGuard, mpsc},
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use crossbeam_utils::CachePadded;
use futures::{FutureExt, future::LocalBoxFuture};
use glommio::{Latency, Shares, TaskQueueHandle};
use rustix::event::{EventfdFlags, eventfd};

use crate::{
    Priority, Readiness,
    doorbell::Doorbell,
    executor::Executor,
    reactor::{self, Reactor},
};

/// How long a task runs while others are ready that are no more urgent.
const TIME_SLICE: Duration = Duration::from_micros(500);
/// How long urgent tasks may keep each other busy before new events are looked for.
const LOOK_INTERVAL: Duration = Duration::from_micros(100);

pub(crate) struct Scheduler {
    reactor: &'static Reactor,
    queues: [TaskQueueHandle; 3],
    /// For each priority, the tasks that have been woken and have not run since.
    ready: [Cell<usize>; 3],
    /// The last task to run, and since when.
    running: Cell<(Priority, Instant)>,
    looked: Cell<Instant>,
    idler: Cell<Option<Waker>>,
    remote: Arc<Remote>,
    woken_remotely: mpsc::Receiver<Arc<Task>>,
    stopped: Cell<bool>,
}

/// How other threads wake this AMP's tasks.
struct Remote {
    woken: mpsc::Sender<Arc<Task>>,
    bell: CachePadded<Doorbell>,
    /// Each write is an event, so it is never read.
    alarm: OwnedFd,
}

struct Task {
    priority: Priority,
    home: Arc<Remote>,
    /// glommio's own, which only the task's thread may use or drop. There is none while the task is ready.
    waker: Mutex<Option<Waker>>,
}

thread_local! {
    static SCHEDULER: Cell<Option<&'static Scheduler>> = const { Cell::new(None) };
}

impl Scheduler {
    /// Makes this thread's, from inside its executor.
    pub(crate) fn install() -> io::Result<&'static Self> {
        let queue = |shares, name| {
            glommio::executor().create_task_queue(Shares::Static(shares), Latency::NotImportant, name)
        };
        let (woken, woken_remotely) = mpsc::channel();
        let alarm = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let scheduler = &*Box::leak(Box::new(Self {
            reactor: Reactor::install()?,
            queues: [queue(1000, "latency"), queue(400, "query"), queue(20, "background")],
            ready: Default::default(),
            running: Cell::new((Priority::Latency, Instant::now())),
            looked: Cell::new(Instant::now()),
            idler: Cell::new(None),
            remote: Arc::new(Remote { woken, bell: Default::default(), alarm }),
            woken_remotely,
            stopped: Cell::new(false),
        }));
        SCHEDULER.set(Some(scheduler));
        Ok(scheduler)
    }

    /// The executor's main task, which sleeps whenever no other is ready. It ends at `stop`.
    pub(crate) async fn idle(&self) {
        let alarm = Readiness::to_read(&self.remote.alarm);
        poll_fn(|context| {
            if self.stopped.get() {
                return Poll::Ready(());
            }
            while alarm.poll(&mut Context::from_waker(Waker::noop())).is_ready() {}
            let is_idle = || {
                self.take_remote_wakes();
                self.ready_tasks() == 0
            };
            if self.remote.bell.may_sleep(is_idle) {
                self.reactor.wait();
            }
            self.remote.bell.wake_up();
            self.look(Instant::now());
            self.idler.set(Some(context.waker().clone()));
            self.wake_idler_if_idle();
            Poll::Pending
        })
        .await;
    }

    /// No task runs after this.
    pub(crate) fn stop(&self) {
        self.stopped.set(true);
        self.idler.take().into_iter().for_each(Waker::wake);
    }

    fn ready_tasks(&self) -> usize {
        self.ready.iter().map(Cell::get).sum()
    }

    fn wake_idler_if_idle(&self) {
        if self.ready_tasks() == 0 {
            self.idler.take().into_iter().for_each(Waker::wake);
        }
    }

    fn take_remote_wakes(&self) {
        self.woken_remotely.try_iter().for_each(|task| self.wake(&task));
    }

    fn look(&self, now: Instant) {
        self.looked.set(now);
        self.reactor.look(now);
        self.take_remote_wakes();
    }

    fn wake(&self, task: &Task) {
        let waker = task.waker().take();
        if let Some(waker) = waker {
            self.ready[task.priority as usize].update(|ready| ready + 1);
            waker.wake();
        }
    }

    fn run(&self, task: &Task, context: &Context<'_>, poll: impl FnOnce() -> Poll<()>) -> Poll<()> {
        let (ready, started) = (&self.ready[task.priority as usize], Instant::now());
        if task.waker().replace(context.waker().clone()).is_none() {
            ready.update(|ready| ready - 1);
        }
        if self.stopped.get() {
            return Poll::Pending;
        }
        self.running.set((task.priority, started));
        let poll = poll();
        if poll.is_ready() && task.waker().take().is_none() {
            ready.update(|ready| ready - 1);
        }
        let none_is_urgent = self.ready[Priority::Latency as usize].get() == 0;
        if self.ready_tasks() > 0 && (none_is_urgent || started > self.looked.get() + LOOK_INTERVAL) {
            self.look(Instant::now());
        }
        if self.ready_tasks() > ready.get() {
            // This only has glommio choose among its queues again.
            glommio::executor().yield_task_queue_now().now_or_never();
        }
        self.wake_idler_if_idle();
        poll
    }
}

impl Executor for &'static Scheduler {
    fn spawn(&self, priority: Priority, mut future: LocalBoxFuture<'static, ()>) {
        let task = Arc::new(Task { priority, home: self.remote.clone(), waker: Mutex::new(None) });
        let (scheduler, waker) = (*self, Waker::from(task.clone()));
        self.ready[priority as usize].update(|ready| ready + 1);
        let counted = poll_fn(move |context| {
            scheduler.run(&task, context, || future.poll_unpin(&mut Context::from_waker(&waker)))
        });
        glommio::spawn_local_into(counted, self.queues[priority as usize])
            .expect("the queue exists")
            .detach();
    }

    fn sleep(&self, time: Duration) -> LocalBoxFuture<'static, ()> {
        reactor::sleep(time).boxed_local()
    }

    fn should_yield(&self) -> bool {
        let ((priority, started), now) = (self.running.get(), Instant::now());
        let is_overdue = now > started + TIME_SLICE;
        if is_overdue || priority != Priority::Latency {
            self.look(now);
        }
        let rivals = if is_overdue { &self.ready[..] } else { &self.ready[..priority as usize] };
        rivals.iter().any(|ready| ready.get() > 0)
    }
}

impl Task {
    fn waker(&self) -> MutexGuard<'_, Option<Waker>> {
        self.waker.lock().expect("nothing panics under this lock")
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        match SCHEDULER.get().filter(|here| ptr::eq(&*here.remote, &*self.home)) {
            Some(scheduler) => scheduler.wake(self),
            // It has ended, or will run anyway.
            None if self.waker().is_none() => {}
            None => {
                self.home.woken.send(self.clone()).expect("a scheduler is never dropped");
                if self.home.bell.ring() {
                    rustix::io::write(&self.home.alarm, &1u64.to_ne_bytes()).expect("the count has room");
                }
            }
        }
    }
}
