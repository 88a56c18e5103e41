//! Sleeping tasks, by when they are due.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    future::poll_fn,
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use super::reactor;

#[derive(Default)]
pub(super) struct Timers {
    sleepers: RefCell<BTreeMap<(Instant, u64), Waker>>,
    serial: Cell<u64>,
}

impl Timers {
    pub(super) fn next(&self) -> Option<Instant> {
        self.sleepers.borrow().first_key_value().map(|(&(due, _), _)| due)
    }

    pub(super) fn fire(&self, now: Instant) {
        while let Some(first) = self.sleepers.borrow_mut().first_entry().filter(|first| first.key().0 <= now)
        {
            first.remove().wake();
        }
    }
}

struct Sleeper((Instant, u64));

impl Drop for Sleeper {
    fn drop(&mut self) {
        reactor().timers.sleepers.borrow_mut().remove(&self.0);
    }
}

pub(crate) async fn sleep(time: Duration) {
    let (timers, Some(due)) = (&reactor().timers, Instant::now().checked_add(time)) else {
        return std::future::pending().await;
    };
    let sleeper = Sleeper((due, timers.serial.replace(timers.serial.get() + 1)));
    poll_fn(|context| {
        if Instant::now() >= due {
            return Poll::Ready(());
        }
        timers.sleepers.borrow_mut().insert(sleeper.0, context.waker().clone());
        Poll::Pending
    })
    .await;
}
