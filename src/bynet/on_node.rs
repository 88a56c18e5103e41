//! Carries a node's own value through code that demands `Send`, such as DataFusion's streams.

use std::{
    mem::ManuallyDrop,
    ops::{Deref, DerefMut},
    pin::Pin,
    task::{Context, Poll},
    thread::{self, ThreadId},
};

use futures::Stream;

/// Panics if it is touched or dropped on any thread but the one that made it.
pub struct OnNode<T> {
    value: ManuallyDrop<T>,
    home: ThreadId,
}

// SAFETY: every way to the value, dropping included, first checks that this is its own thread.
unsafe impl<T> Send for OnNode<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for OnNode<T> {}

thread_local! {
    static THIS_THREAD: ThreadId = thread::current().id();
}

impl<T> OnNode<T> {
    pub fn new(value: T) -> Self {
        Self { value: ManuallyDrop::new(value), home: THIS_THREAD.with(|id| *id) }
    }

    fn check(&self) {
        assert!(THIS_THREAD.with(|id| *id) == self.home, "an AMP's own data was used on another thread");
    }
}

impl<T> Deref for OnNode<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.check();
        &self.value
    }
}

impl<T> DerefMut for OnNode<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.check();
        &mut self.value
    }
}

impl<T> Drop for OnNode<T> {
    fn drop(&mut self) {
        self.check();
        // SAFETY: the value is never used again.
        unsafe { ManuallyDrop::drop(&mut self.value) }
    }
}

impl<T: Stream + Unpin> Stream for OnNode<T> {
    type Item = T::Item;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T::Item>> {
        Pin::new(&mut **self.get_mut()).poll_next(context)
    }
}

impl<T: Future + Unpin> Future for OnNode<T> {
    type Output = T::Output;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T::Output> {
        Pin::new(&mut **self.get_mut()).poll(context)
    }
}
