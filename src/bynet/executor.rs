//! Tasks on a node. The executor is glommio's, or the simulation's.

use std::{error::Error, future::poll_fn, iter::Chain, ops::Range, task::Poll, time::Duration};

use futures::{FutureExt, future::LocalBoxFuture};

use crate::node::with_node;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Connections, the mailbox, the log and single rows. Their wake-ups preempt the rest.
    Latency,
    /// Scans and loads, which yield every batch.
    Query,
    /// Merges, which get a small share while anything else wants the core.
    Background,
}

pub(crate) trait Executor {
    fn spawn(&self, priority: Priority, task: LocalBoxFuture<'static, ()>);
    fn sleep(&self, time: Duration) -> LocalBoxFuture<'static, ()>;
    fn should_yield(&self) -> bool;

    fn halt(&self, cause: &dyn Error) {
        stop_process(cause);
    }

    /// The rings to drain now, in order.
    fn delivery_order(&self, rings: usize) -> Chain<Range<usize>, Range<usize>> {
        (0..rings).chain(0..0)
    }
}

pub(crate) fn stop_process(cause: &dyn std::fmt::Display) -> ! {
    // In one write, as other threads may be printing their own panics.
    let line = format!("ampdb: stopping: {cause}\n");
    eprint!("{line}");
    std::process::exit(1)
}

/// Runs a task on this node to its end.
pub fn spawn(priority: Priority, task: impl Future<Output = ()> + 'static) {
    with_node(|node| node.executor.spawn(priority, task.boxed_local()));
}

/// Runs part of a task's work at another priority. Dropping the future cancels it.
pub fn at_priority<T: 'static>(
    priority: Priority,
    work: impl Future<Output = T> + 'static,
) -> impl Future<Output = T> {
    let (task, result) = work.remote_handle();
    spawn(priority, task);
    result
}

pub async fn sleep(time: Duration) {
    with_node(|node| node.executor.sleep(time)).await;
}

/// Lets more urgent tasks run, if any are waiting.
pub async fn yield_if_needed() {
    if with_node(|node| node.executor.should_yield()) {
        yield_now().await;
    }
}

/// Lets the tasks that are ready run first.
async fn yield_now() {
    let mut yielded = false;
    poll_fn(|context| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

/// Stops the whole daemon at once, for a fault that only recovery can put right.
pub async fn halt<T>(cause: impl Error) -> T {
    with_node(|node| node.executor.halt(&cause));
    std::future::pending().await
}
