//! Lets an AMP's tasks wait for a condition that another of its tasks changes.

use std::{
    cell::RefCell,
    future::poll_fn,
    task::{Poll, Waker},
};

#[derive(Default)]
pub struct Signal(RefCell<Vec<Waker>>);

impl Signal {
    /// Has every waiter look at its condition again.
    pub fn notify(&self) {
        self.0.borrow_mut().drain(..).for_each(Waker::wake);
    }

    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        poll_fn(|context| {
            if condition() {
                return Poll::Ready(());
            }
            self.0.borrow_mut().push(context.waker().clone());
            Poll::Pending
        })
        .await;
    }
}
