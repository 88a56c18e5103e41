//! Tells a task when a socket, or any other descriptor, is worth trying again.

use std::{
    cell::Cell,
    io,
    os::fd::{AsRawFd, RawFd},
    rc::Rc,
    task::{Context, Poll, Waker},
};

use io_uring::{opcode, types};
use rustix::event::PollFlags;

use super::{Operation, reactor};

/// One request to the kernel serves for all events. Drop it before its descriptor.
pub struct Readiness {
    descriptor: RawFd,
    events: PollFlags,
    edge: Rc<Edge>,
}

#[derive(Default)]
pub(super) struct Edge {
    operation: Cell<Option<u64>>,
    /// The flags of the events that have not been taken, or an error.
    result: Cell<Option<i32>>,
    waker: Cell<Option<Waker>>,
}

impl Edge {
    pub(super) fn raise(&self, result: i32, is_last: bool) {
        self.operation.update(|operation| operation.filter(|_| !is_last));
        // An event may carry only its own flags, which must not hide an earlier end of input.
        let earlier = self.result.get().filter(|&earlier| earlier >= 0 && result >= 0);
        self.result.set(Some(earlier.unwrap_or(0) | result));
        self.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Readiness {
    pub fn to_read(descriptor: &impl AsRawFd) -> Self {
        Self::new(descriptor, PollFlags::IN | PollFlags::RDHUP)
    }

    pub fn to_write(descriptor: &impl AsRawFd) -> Self {
        Self::new(descriptor, PollFlags::OUT)
    }

    fn new(descriptor: &impl AsRawFd, events: PollFlags) -> Self {
        Self { descriptor: descriptor.as_raw_fd(), events, edge: Rc::default() }
    }

    /// Ready once for whatever has happened since it last was, so the caller must take all that there is.
    pub fn poll(&self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.edge.result.take() {
            Some(error @ ..0) => return Poll::Ready(Err(io::Error::from_raw_os_error(-error))),
            Some(flags) => {
                // The end of the input may have come with the last data, and gets no event of its own.
                if PollFlags::from_bits_truncate(flags as u16).intersects(self.events & PollFlags::RDHUP) {
                    self.edge.result.set(Some(flags));
                }
                return Poll::Ready(Ok(()));
            }
            None => self.edge.waker.set(Some(context.waker().clone())),
        }
        if self.edge.operation.get().is_none() {
            let poll = opcode::PollAdd::new(types::Fd(self.descriptor), self.events.bits().into());
            // SAFETY: a poll points to no memory.
            let started =
                unsafe { reactor().start(poll.multi(true).build(), Operation::Poll(self.edge.clone())) };
            self.edge.operation.set(Some(started));
        }
        Poll::Pending
    }
}

impl Drop for Readiness {
    /// The poll would keep the descriptor's file open.
    fn drop(&mut self) {
        self.edge.waker.take();
        if let Some(operation) = self.edge.operation.take() {
            // SAFETY: a cancellation points to no memory.
            unsafe { reactor().start(opcode::AsyncCancel::new(operation).build(), Operation::Cancel) };
        }
    }
}
