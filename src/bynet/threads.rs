//! The real nodes: a pinned glommio executor for each AMP, and a plain thread for the gatekeeper.

use std::{
    io,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Mutex, mpsc},
    thread::{self, JoinHandle},
    time::Duration,
};

use crossbeam_utils::Backoff;
use futures::{FutureExt, future::LocalBoxFuture};
use glommio::{LocalExecutorBuilder, Placement};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{
    Priority, StartError,
    executor::{Executor, stop_process},
    node::{Link, Message, Node, Wiring, wire, with_node},
    probe::probe,
    scheduler::Scheduler,
    spawn,
};

/// DataFusion and the parser recurse on deep expressions.
const STACK_BYTES: usize = 32 << 20;
/// The scheduler ends time slices itself, so that glommio has no cause to enter its own reactor.
const NEVER: Duration = Duration::from_secs(u32::MAX as u64);

/// The running nodes, as seen from any other thread.
pub struct Bynet {
    amps: usize,
    links: Mutex<Vec<Link>>,
    threads: Vec<JoinHandle<()>>,
}

/// The cores that this process may run on.
pub fn available_cores() -> Vec<usize> {
    let allowed = sched_getaffinity(None).expect("a thread can read its own affinity");
    (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect()
}

impl Bynet {
    /// Starts the AMPs and, if asked, a node for the gatekeeper, which gets a core if one is left.
    pub fn start(amps: usize, gatekeeper: bool) -> Result<Self, StartError> {
        probe()?;
        let cores = available_cores();
        let (wirings, links) = wire(amps, amps + usize::from(gatekeeper));
        let mut bynet = Self { amps, links: Mutex::new(links), threads: Vec::new() };
        let (started, starts) = mpsc::channel();
        for (number, wiring) in wirings.into_iter().enumerate() {
            let (core, spare_core, started) =
                (cores[number % cores.len()], cores.get(amps).copied(), started.clone());
            let name = if number < amps { format!("amp-{number}") } else { "gatekeeper".into() };
            let thread = thread::Builder::new().name(name.clone()).stack_size(STACK_BYTES).spawn(move || {
                let run = || {
                    if number < amps {
                        run_amp(wiring, core, started)
                    } else {
                        run_gatekeeper(wiring, spare_core)
                    }
                };
                if catch_unwind(AssertUnwindSafe(run)).is_err() {
                    stop_process(&format_args!("{name} panicked"));
                }
            });
            bynet.threads.push(thread.map_err(StartError::Thread)?);
        }
        starts.iter().take(amps).try_for_each(|start| start.map_err(StartError::from_ring))?;
        Ok(bynet)
    }

    pub fn amps(&self) -> usize {
        self.amps
    }

    /// Runs a task on an AMP and blocks until it ends. Not for use on a node.
    pub fn run_on<T, F>(&self, amp: usize, start: impl FnOnce() -> F + Send + 'static) -> T
    where
        T: Send + 'static,
        F: Future<Output = T> + 'static,
    {
        let (done, result) = mpsc::channel();
        self.post(
            amp,
            Box::new(move || spawn(Priority::Latency, start().map(move |value| drop(done.send(value))))),
        );
        result.recv().expect("the AMP finishes its task")
    }

    fn post(&self, node: usize, mut message: Message) {
        let link = &mut self.links.lock().expect("posting does not panic")[node];
        let backoff = Backoff::new();
        while let Err(refused) = link.ring.push(message) {
            message = refused;
            backoff.snooze();
        }
        link.door.knock();
    }
}

impl Drop for Bynet {
    fn drop(&mut self) {
        for node in 0..self.threads.len() {
            self.post(node, Box::new(|| with_node(|node| node.stopped.set(true))));
        }
        self.threads.drain(..).for_each(|thread| thread.join().expect("a node's panic stops the process"));
    }
}

fn run_amp(wiring: Wiring, core: usize, started: mpsc::Sender<io::Result<()>>) {
    // All I/O goes through the reactor, so glommio needs next to no memory for it.
    let builder = LocalExecutorBuilder::new(Placement::Fixed(core)).io_memory(0).preempt_timer(NEVER);
    let executor = match builder.make() {
        Ok(executor) => executor,
        Err(cause) => return drop(started.send(Err(cause.into()))),
    };
    executor.run(async {
        let scheduler = match Scheduler::install() {
            Ok(scheduler) => scheduler,
            Err(cause) => return drop(started.send(Err(cause))),
        };
        let node = Node::new(wiring, scheduler);
        node.enter();
        started.send(Ok(())).ok();
        // Unfinished tasks are left as they are, with all that they use.
        std::mem::forget(node.clone());
        spawn(Priority::Latency, node.run_mailbox().map(|()| scheduler.stop()));
        scheduler.idle().await;
    });
    std::mem::forget(executor);
}

fn run_gatekeeper(wiring: Wiring, core: Option<usize>) {
    if let Some(core) = core {
        let mut only = CpuSet::new();
        only.set(core);
        sched_setaffinity(None, &only).expect("the core is one that this process may use");
    }
    let node = Node::new(wiring, MailboxOnly);
    node.enter();
    std::mem::forget(node.clone());
    futures::executor::block_on(node.run_mailbox());
}

/// The gatekeeper only answers messages, and a thread that parks on a futex wakes fastest.
struct MailboxOnly;

impl Executor for MailboxOnly {
    fn spawn(&self, _: Priority, _: LocalBoxFuture<'static, ()>) {
        unreachable!("the gatekeeper runs no tasks");
    }

    fn sleep(&self, _: Duration) -> LocalBoxFuture<'static, ()> {
        unreachable!("the gatekeeper runs no tasks");
    }

    fn should_yield(&self) -> bool {
        false
    }
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, cmp::Ordering, convert::Infallible, rc::Rc};

    use futures::{StreamExt, TryStreamExt};

    use super::*;
    use crate::{Sorted, ask, broadcast, here, install, local, merge, send, stream};

    #[test]
    fn floods_in_both_directions_arrive_in_order() {
        const MESSAGES: u32 = 20_000;
        let bynet = Bynet::start(2, true).unwrap();
        let counts = bynet.run_on(0, || async {
            broadcast(Priority::Latency, || async { install(Rc::new(Cell::new(0u32))) }).await;
            let flood = || async {
                let other = 1 - here();
                for number in 0..MESSAGES {
                    send(other, move || {
                        assert_eq!(local::<Cell<u32>>().unwrap().replace(number + 1), number)
                    });
                }
                (ask(other, || local::<Cell<u32>>().unwrap().get()).await, ask(2, here).await)
            };
            broadcast(Priority::Query, flood).await
        });
        assert_eq!(counts, [(MESSAGES, 2); 2]);
    }

    #[test]
    fn a_busy_task_gives_way_to_timers_and_to_other_threads() {
        let bynet = Bynet::start(2, false).unwrap();
        let answers = bynet.run_on(0, || async {
            let spin = || async {
                for priority in [Priority::Latency, Priority::Query, Priority::Background] {
                    spawn(priority, async {
                        loop {
                            crate::yield_if_needed().await;
                        }
                    });
                }
            };
            broadcast(Priority::Latency, spin).await;
            let nap = || crate::sleep(Duration::from_millis(1)).map(|()| here());
            broadcast(Priority::Background, nap).await
        });
        assert_eq!(answers, [0, 1]);
    }

    #[test]
    fn the_end_of_input_is_seen_when_it_comes_with_the_last_data() {
        use std::io::{Read, Write};
        let (mut near, mut far) = std::os::unix::net::UnixStream::pair().unwrap();
        far.write_all(b"last").unwrap();
        drop(far);
        let counts = Bynet::start(1, false).unwrap().run_on(0, || async move {
            let (readiness, mut counts) = (crate::Readiness::to_read(&near), Vec::new());
            for _ in 0..2 {
                std::future::poll_fn(|context| readiness.poll(context)).await.unwrap();
                counts.push(near.read(&mut [0; 16]).unwrap());
            }
            counts
        });
        assert_eq!(counts, [4, 0]);
    }

    impl Sorted for Vec<usize> {
        fn rows(&self) -> usize {
            self.len()
        }

        fn compare(&self, row: usize, other: &Self, other_row: usize) -> Ordering {
            self[row].cmp(&other[other_row])
        }
    }

    #[test]
    fn streams_merge_in_order() {
        let bynet = Bynet::start(3, false).unwrap();
        let merged = bynet.run_on(0, || async {
            let inputs = (0..3).map(|amp| {
                let (mut sender, receiver) = stream(amp, 0, 1);
                drop(crate::call(amp, Priority::Query, move || async move {
                    for batch in (amp..3000).step_by(3).collect::<Vec<_>>().chunks(7 + amp) {
                        sender.send(batch.to_vec()).await.unwrap();
                    }
                }));
                receiver.map(Ok::<_, Infallible>)
            });
            let values = |merged: crate::Merged<Vec<usize>>| -> Vec<_> {
                merged.rows.iter().map(|&(batch, row)| merged.batches[batch][row]).collect()
            };
            merge(inputs.collect(), 100).map_ok(values).try_concat().await.unwrap()
        });
        assert_eq!(merged, (0..3000).collect::<Vec<_>>());
    }

    #[test]
    fn a_sender_stops_at_its_credit_and_learns_that_the_receiver_has_gone() {
        let bynet = Bynet::start(2, false).unwrap();
        let sent = bynet.run_on(0, || async {
            let (mut sender, mut receiver) = stream(1, 0, 4);
            let sent = crate::call(1, Priority::Latency, move || async move {
                let mut sent = 0;
                while sender.send(sent).await.is_ok() {
                    sent += 1;
                }
                sent
            });
            assert_eq!(receiver.next().await, Some(0));
            drop(receiver);
            sent.await
        });
        assert!((1..=5).contains(&sent), "{sent}");
    }
}
