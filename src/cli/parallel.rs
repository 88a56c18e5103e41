//! A pipeline that uses every core, keeps its items in order, and holds only a few at a time.

use std::ops::ControlFlow;
use std::sync::Mutex;
use std::sync::mpsc::{SyncSender, channel, sync_channel};
use std::thread;

use anyhow::{Context, Result};

/// One thread draws `items`, a thread for each core runs `work`, and this one runs `sink` until it breaks.
pub fn in_order<T: Send, U: Send>(
    items: impl Iterator<Item = Result<T>> + Send,
    work: impl Fn(T) -> Result<U> + Sync,
    mut sink: impl FnMut(U) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let workers = thread::available_parallelism().map_or(1, usize::from).min(16);
    let (jobs, queue) = channel::<(Result<T>, SyncSender<Result<U>>)>();
    let (promises, results) = sync_channel(workers + 1);
    let queue = Mutex::new(queue);
    thread::scope(|scope| {
        scope.spawn(move || {
            for item in items {
                let (failed, (answer, promise)) = (item.is_err(), sync_channel(1));
                if promises.send(promise).is_err() || jobs.send((item, answer)).is_err() || failed {
                    break;
                }
            }
        });
        for _ in 0..workers {
            scope.spawn(|| {
                let next = || queue.lock().ok()?.recv().ok();
                while let Some((item, answer)) = next() {
                    // Nobody listens once the sink has stopped.
                    let _ = answer.send(item.and_then(&work));
                }
            });
        }
        for promise in results {
            if sink(promise.recv().context("a worker stopped")??)?.is_break() {
                break;
            }
        }
        Ok(())
    })
}
