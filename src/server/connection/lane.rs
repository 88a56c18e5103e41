//! A task that changes its priority as it goes. A connection answers single rows in the latency
//! queue, and moves to the query queue for a COPY or a large result, where it delays no lookup.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use ampdb_bynet::{Priority, spawn};
use futures::FutureExt;
use futures::future::LocalBoxFuture;

#[derive(Clone)]
pub struct Lane(Rc<Cell<Priority>>);

impl Lane {
    pub fn spawn<F: Future<Output = ()> + 'static>(start: impl FnOnce(Lane) -> F) {
        let lane = Lane(Rc::new(Cell::new(Priority::Latency)));
        lane.clone().drive(start(lane).boxed_local());
    }

    /// An executor's task is tied to its queue, so the future is handed on to a new task.
    fn drive(self, mut future: LocalBoxFuture<'static, ()>) {
        let priority = self.0.get();
        spawn(priority, async move {
            let moved = poll_fn(|context| match future.poll_unpin(context) {
                Poll::Pending if self.0.get() == priority => Poll::Pending,
                poll => Poll::Ready(poll.is_pending()),
            });
            if moved.await {
                self.drive(future);
            }
        });
    }

    pub async fn switch(&self, priority: Priority) {
        if self.0.replace(priority) != priority {
            futures::pending!();
        }
    }
}
