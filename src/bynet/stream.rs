//! An ordered stream from one node to another, which the receiver paces by credit.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use futures::{
    Stream, StreamExt,
    channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded},
};

use crate::send;

/// The receiver wants no more.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stream's receiver has gone")]
pub struct Closed;

/// One direction of a stream. The queue is only ever filled on its own node, by messages.
struct Pipe<T: Send + 'static> {
    node: usize,
    queue: UnboundedSender<T>,
}

impl<T: Send + 'static> Pipe<T> {
    fn post(&self, item: T) {
        let queue = self.queue.clone();
        send(self.node, move || drop(queue.unbounded_send(item)));
    }
}

impl<T: Send + 'static> Drop for Pipe<T> {
    /// The queue closes when this last handle is dropped, behind all that was posted.
    fn drop(&mut self) {
        let queue = std::mem::replace(&mut self.queue, unbounded().0);
        send(self.node, move || drop(queue));
    }
}

/// Dropping it ends the stream.
pub struct Sender<T: Send + 'static> {
    items: Pipe<T>,
    credit: UnboundedReceiver<()>,
}

pub struct Receiver<T> {
    items: UnboundedReceiver<T>,
    credit: Pipe<()>,
}

/// A stream with at most `credit` items sent and not yet taken. Each end is for use on its own node.
pub fn stream<T: Send + 'static>(from: usize, to: usize, credit: usize) -> (Sender<T>, Receiver<T>) {
    let (items_in, items_out) = unbounded();
    let (credit_in, credit_out) = unbounded();
    (0..credit).for_each(|_| credit_in.unbounded_send(()).expect("the queue is open"));
    let sender = Sender { items: Pipe { node: to, queue: items_in }, credit: credit_out };
    (sender, Receiver { items: items_out, credit: Pipe { node: from, queue: credit_in } })
}

impl<T: Send + 'static> Sender<T> {
    /// Waits for credit, then sends.
    pub async fn send(&mut self, item: T) -> Result<(), Closed> {
        self.credit.next().await.filter(|()| !self.items.queue.is_closed()).ok_or(Closed)?;
        self.items.post(item);
        Ok(())
    }
}

impl<T> Stream for Receiver<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        let item = self.items.poll_next_unpin(context);
        if let Poll::Ready(Some(_)) = item {
            self.credit.post(());
        }
        item
    }
}
