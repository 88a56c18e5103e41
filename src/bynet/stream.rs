//! An ordered stream from one node to another, which the receiver paces by credit.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard},
    task::{Context, Poll, Waker},
};

use futures::Stream;

use crate::on;

/// The receiver wants no more.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the stream's receiver has gone")]
pub struct Closed;

struct Ends<T> {
    credit: End<usize>,
    items: End<VecDeque<T>>,
}

/// Only messages to its node change it, so its lock is never waited for.
struct End<H> {
    node: usize,
    state: Mutex<State<H>>,
}

struct State<H> {
    held: H,
    other_has_gone: bool,
    waker: Option<Waker>,
}

impl<H> End<H> {
    fn new(node: usize, held: H) -> Self {
        Self { node, state: Mutex::new(State { held, other_has_gone: false, waker: None }) }
    }

    fn state(&self) -> MutexGuard<'_, State<H>> {
        self.state.lock().expect("no change panics")
    }

    fn change(&self, change: impl FnOnce(&mut State<H>)) {
        let mut state = self.state();
        change(&mut state);
        state.waker.take().into_iter().for_each(Waker::wake);
    }
}

/// Dropping it ends the stream, behind all that it sent.
pub struct Sender<T: Send + 'static>(Arc<Ends<T>>);

pub struct Receiver<T: Send + 'static>(Arc<Ends<T>>);

/// A stream with at most `credit` items sent and not yet taken. Each end is for use on its own node.
pub fn stream<T: Send + 'static>(from: usize, to: usize, credit: usize) -> (Sender<T>, Receiver<T>) {
    let ends = Arc::new(Ends { credit: End::new(from, credit), items: End::new(to, VecDeque::new()) });
    (Sender(ends.clone()), Receiver(ends))
}

impl<T: Send + 'static> Sender<T> {
    /// Waits for credit, then sends.
    pub async fn send(&mut self, item: T) -> Result<(), Closed> {
        let take_credit = |context: &mut Context<'_>| match &mut *self.0.credit.state() {
            State { other_has_gone: true, .. } => Poll::Ready(Err(Closed)),
            State { held: 0, waker, .. } => {
                *waker = Some(context.waker().clone());
                Poll::Pending
            }
            State { held, .. } => {
                *held -= 1;
                Poll::Ready(Ok(()))
            }
        };
        poll_fn(take_credit).await?;
        let ends = self.0.clone();
        on(ends.items.node, move || ends.items.change(|state| state.held.push_back(item)));
        Ok(())
    }
}

impl<T: Send + 'static> Drop for Sender<T> {
    fn drop(&mut self) {
        let ends = self.0.clone();
        on(ends.items.node, move || ends.items.change(|state| state.other_has_gone = true));
    }
}

impl<T: Send + 'static> Receiver<T> {
    fn tell_sender(&self, change: impl FnOnce(&mut State<usize>) + Send + 'static) {
        if !self.0.items.state().other_has_gone {
            let ends = self.0.clone();
            on(ends.credit.node, move || ends.credit.change(change));
        }
    }
}

impl<T: Send + 'static> Stream for Receiver<T> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        let mut state = self.0.items.state();
        let item = state.held.pop_front();
        if item.is_none() && !state.other_has_gone {
            state.waker = Some(context.waker().clone());
            return Poll::Pending;
        }
        drop(state);
        self.tell_sender(|state| state.held += 1);
        Poll::Ready(item)
    }
}

impl<T: Send + 'static> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.tell_sender(|state| state.other_has_gone = true);
    }
}
