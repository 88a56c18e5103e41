//! Requests that get an answer, from one node or from all AMPs.

use std::{
    pin::Pin,
    task::{Context, Poll, Waker},
};

use futures::{FutureExt, channel::oneshot};

use crate::{Priority, amps, here, on, send, spawn};

/// The means to answer a request, from any node.
pub struct Reply<T> {
    home: usize,
    slot: oneshot::Sender<T>,
}

/// Resolves on the asking node. It never does if the `Reply` is dropped, as when the daemon stops.
#[must_use]
pub struct Answer<T>(oneshot::Receiver<T>);

pub fn reply<T>() -> (Reply<T>, Answer<T>) {
    let (slot, answer) = oneshot::channel();
    (Reply { home: here(), slot }, Answer(answer))
}

impl<T: Send + 'static> Reply<T> {
    pub fn send(self, value: T) {
        // An asker that has gone away needs no answer.
        on(self.home, move || drop(self.slot.send(value)));
    }
}

impl<T> Future for Answer<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        match self.0.poll_unpin(context) {
            Poll::Ready(Ok(value)) => Poll::Ready(value),
            _ => Poll::Pending,
        }
    }
}

/// Runs something quick on a node, in its mailbox.
pub fn ask<T: Send + 'static>(to: usize, question: impl FnOnce() -> T + Send + 'static) -> Answer<T> {
    let (reply, answer) = reply();
    send(to, move || reply.send(question()));
    answer
}

/// Runs a task on an AMP. The request leaves at once, and `start` runs in order with other messages.
pub fn call<T, F>(to: usize, priority: Priority, start: impl FnOnce() -> F + Send + 'static) -> Answer<T>
where
    T: Send + 'static,
    F: Future<Output = T> + 'static,
{
    let (reply, answer) = reply();
    send(to, move || {
        let mut task = start().map(|value| reply.send(value)).boxed_local();
        // Most urgent work never waits, and so needs no task of its own.
        if priority != Priority::Latency
            || task.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending()
        {
            spawn(priority, task);
        }
    });
    answer
}

/// Runs a task on every AMP, and gives their answers in AMP order.
pub fn broadcast<T, F, S>(priority: Priority, start: S) -> impl Future<Output = Vec<T>> + Send + use<T, F, S>
where
    T: Send + 'static,
    F: Future<Output = T> + 'static,
    S: FnOnce() -> F + Clone + Send + 'static,
{
    futures::future::join_all((0..amps()).map(|amp| call(amp, priority, start.clone())).collect::<Vec<_>>())
}
