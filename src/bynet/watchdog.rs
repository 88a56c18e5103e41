//! Wakes an executor that has gone to sleep with tasks ready to run.
//!
//! glommio 0.12 does that when its time slice runs out before the slice's first task has started, as
//! when the kernel takes the thread off its core just then. It would sleep until the next event, which
//! may never come. So each task's wake-ups are counted, and a thread looks at the counts while any AMP
//! is at work.

use std::{
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Wake, Waker},
    thread::{self, Thread},
    time::Duration,
};

use crossbeam_utils::CachePadded;

use crate::doorbell::Doorbell;

const TICK: Duration = Duration::from_millis(4);

pub(crate) struct Watchdog {
    bell: CachePadded<Doorbell>,
    thread: OnceLock<Thread>,
    stopped: AtomicBool,
    pulses: Box<[CachePadded<Pulse>]>,
}

#[derive(Default)]
struct Pulse {
    /// Tasks that have been woken and have not run since.
    ready: AtomicUsize,
    polls: AtomicUsize,
    executor: OnceLock<Waker>,
}

/// One AMP's side of the watchdog.
#[derive(Clone)]
pub(crate) struct Watch {
    watchdog: Arc<Watchdog>,
    amp: usize,
}

impl Watchdog {
    pub(crate) fn new(amps: usize) -> Arc<Self> {
        let pulses = (0..amps).map(|_| CachePadded::default()).collect();
        Arc::new(Self { bell: Default::default(), thread: OnceLock::new(), stopped: false.into(), pulses })
    }

    pub(crate) fn watch(self: &Arc<Self>, amp: usize) -> Watch {
        Watch { watchdog: self.clone(), amp }
    }

    /// Runs on a thread of its own, until `stop` is called and that thread unparked.
    pub(crate) fn run(&self) {
        self.thread.get_or_init(thread::current);
        let mut polls_seen = vec![0; self.pulses.len()];
        let has_ready = |pulse: &CachePadded<Pulse>| pulse.ready.load(Relaxed) != 0;
        while !self.stopped.load(Relaxed) {
            let mut at_work = false;
            for (pulse, seen) in self.pulses.iter().zip(&mut polls_seen) {
                let polls = pulse.polls.load(Relaxed);
                if std::mem::replace(seen, polls) != polls {
                    at_work = true;
                } else if has_ready(pulse) {
                    pulse.executor.get().into_iter().for_each(Waker::wake_by_ref);
                }
            }
            if !at_work && self.bell.may_sleep(|| !self.pulses.iter().any(has_ready)) {
                thread::park();
            } else {
                thread::park_timeout(TICK);
            }
        }
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }
}

impl Watch {
    fn pulse(&self) -> &Pulse {
        &self.watchdog.pulses[self.amp]
    }

    /// Has the watchdog wake the executor through the calling task, which must never end.
    pub(crate) async fn enlist(&self) {
        let waker = poll_fn(|context| context.waker().clone().into()).await;
        self.pulse().executor.get_or_init(|| waker);
    }

    /// For a task that is about to be spawned.
    pub(crate) fn over<F: Future + Unpin>(&self, mut future: F) -> impl Future<Output = F::Output> + use<F> {
        let task = Arc::new(Task { watch: self.clone(), ready: false.into(), waker: OnceLock::new() });
        task.count_as_ready();
        let waker = Waker::from(task.clone());
        poll_fn(move |context| {
            let pulse = task.watch.pulse();
            task.waker.get_or_init(|| context.waker().clone());
            pulse.polls.store(pulse.polls.load(Relaxed).wrapping_add(1), Relaxed);
            task.uncount(false);
            let poll = Pin::new(&mut future).poll(&mut Context::from_waker(&waker));
            if poll.is_ready() {
                // It stays marked, so that wake-ups after its end are not counted.
                task.uncount(true);
            }
            poll
        })
    }
}

struct Task {
    watch: Watch,
    ready: AtomicBool,
    /// The executor's own.
    waker: OnceLock<Waker>,
}

impl Task {
    fn count_as_ready(&self) {
        if !self.ready.swap(true, Relaxed) {
            self.watch.pulse().ready.fetch_add(1, Relaxed);
            if self.watch.watchdog.bell.ring() {
                self.watch.watchdog.thread.get().into_iter().for_each(Thread::unpark);
            }
        }
    }

    fn uncount(&self, mark: bool) {
        if self.ready.swap(mark, Relaxed) {
            self.watch.pulse().ready.fetch_sub(1, Relaxed);
        }
    }
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.count_as_ready();
        self.waker.get().expect("only a task that has run has given out its waker").wake_by_ref();
    }
}
