//! `statement_timeout`.

use std::pin::pin;

use ampdb_bynet::{Priority, sleep, spawn};
use ampdb_rows::{Code, Error};
use futures::StreamExt;
use futures::channel::oneshot;
use futures::future::{Either, select};

use super::Session;
use crate::Batches;

/// Interrupts the session when the time is up, unless it is dropped first.
pub(super) struct Timer {
    _cancel: oneshot::Sender<()>,
}

/// Keeps the timer running for as long as a result is being read.
pub(super) fn covering(timer: Option<Timer>, batches: Batches) -> Batches {
    match timer {
        Some(timer) => batches
            .inspect(move |_| {
                let _running = &timer;
            })
            .boxed_local(),
        None => batches,
    }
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
