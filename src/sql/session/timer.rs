//! `statement_timeout`.

use std::pin::pin;

use ampdb_bynet::{Priority, sleep, spawn};
use ampdb_rows::{Code, Error};
use futures::channel::oneshot;
use futures::future::{Either, select};

use super::Session;

/// Interrupts the session when the time is up, unless it is dropped first.
pub(super) struct Timer {
    _cancel: oneshot::Sender<()>,
}

impl Session {
    pub(super) fn start_timer(&self) -> Option<Timer> {
        let (limit, interrupt) = (self.settings.statement_timeout?, self.interrupt().clone());
        let (_cancel, cancelled) = oneshot::channel();
        spawn(Priority::Latency, async move {
            if let Either::Right(_) = select(cancelled, pin!(sleep(limit))).await {
                interrupt.raise(Error::new(Code::Cancelled, "the statement ran past statement_timeout"));
            }
        });
        Some(Timer { _cancel })
    }
}
