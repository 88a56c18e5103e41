//! Lets a node sleep when its rings are empty, and costs senders a wake-up only then.

use crate::sync::{AtomicBool, Ordering, fence};

#[derive(Default)]
pub(crate) struct Doorbell {
    asleep: AtomicBool,
}

/// Each side writes, fences and then reads what the other writes, so at least one sees the other.
impl Doorbell {
    /// Called after a push. True if the caller must wake the receiver.
    pub(crate) fn ring(&self) -> bool {
        fence(Ordering::SeqCst);
        self.asleep.load(Ordering::Relaxed) && self.asleep.swap(false, Ordering::Relaxed)
    }

    /// True if the receiver may sleep until it is woken.
    pub(crate) fn may_sleep(&self, idle: impl FnOnce() -> bool) -> bool {
        self.asleep.swap(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        idle()
    }

    /// Spares senders a wake-up after the receiver has woken for another reason.
    pub(crate) fn wake_up(&self) {
        self.asleep.swap(false, Ordering::Relaxed);
    }
}
