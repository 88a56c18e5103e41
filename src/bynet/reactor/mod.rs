//! An AMP's one io_uring, on which it waits for files, sockets, timers and other threads alike.
//!
//! glommio's own reactor makes about ten system calls and a memory barrier on all cores for each sleep,
//! which costs more than a lookup does. This one makes a single call.

mod readiness;
mod timers;

use std::{
    any::Any,
    cell::{Cell, OnceCell, RefCell},
    collections::BTreeMap,
    io,
    rc::Rc,
    time::Instant,
};

use futures::channel::oneshot;
use io_uring::{
    IoUring, cqueue,
    squeue::Entry,
    types::{SubmitArgs, Timespec},
};
pub use readiness::Readiness;
pub(crate) use timers::sleep;

use self::{readiness::Edge, timers::Timers};
use crate::{StartError, executor::stop_process};

const SUBMISSIONS: u32 = 64;
/// The kernel keeps any more until there is room.
const COMPLETIONS: u32 = 1024;

pub(crate) struct Reactor {
    uring: RefCell<IoUring>,
    operations: RefCell<BTreeMap<u64, Operation>>,
    serial: Cell<u64>,
    timers: Timers,
}

enum Operation {
    /// What it points to stays here until the kernel has finished with it.
    Once {
        owned: Box<dyn Any>,
        done: oneshot::Sender<(i32, Box<dyn Any>)>,
    },
    Poll(Rc<Edge>),
    Cancel,
}

thread_local! {
    static REACTOR: OnceCell<&'static Reactor> = const { OnceCell::new() };
}

fn reactor() -> &'static Reactor {
    REACTOR.with(|reactor| *reactor.get().expect("this thread is an AMP"))
}

/// Starts an operation at once. It goes on if the future is dropped. Gives `owned` back, with the result.
///
/// # Safety
///
/// `owned` must keep the entry's descriptors open, and its memory valid at fixed addresses.
pub unsafe fn submit<T: Any>(entry: Entry, owned: T) -> impl Future<Output = io::Result<(T, usize)>> {
    let (done, completion) = oneshot::channel();
    // SAFETY: the caller says that `owned` holds all that the entry needs.
    unsafe { reactor().start(entry, Operation::Once { owned: Box::new(owned), done }) };
    async move {
        let (result, owned) = completion.await.expect("the ring outlives its operations");
        let count = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))?;
        Ok((*owned.downcast().expect("it comes back as it went"), count))
    }
}

impl Reactor {
    /// Makes this thread's. It is never dropped, as the kernel may still be using its operations' buffers.
    pub(crate) fn install() -> io::Result<&'static Self> {
        let mut plain = IoUring::builder();
        plain.setup_cqsize(COMPLETIONS);
        // From Linux 6.1 on, an event can set a flag instead of interrupting the thread.
        let mut deferred = plain.clone();
        deferred.setup_single_issuer().setup_defer_taskrun().setup_taskrun_flag();
        let uring = deferred.build(SUBMISSIONS).or_else(|_| plain.build(SUBMISSIONS))?.into();
        let (operations, serial, timers) = Default::default();
        let new = Box::leak(Box::new(Self { uring, operations, serial, timers }));
        Ok(REACTOR.with(|reactor| *reactor.get_or_init(|| new)))
    }

    /// # Safety
    ///
    /// `operation` must own all the memory that the entry points to.
    unsafe fn start(&self, entry: Entry, operation: Operation) -> u64 {
        let serial = self.serial.replace(self.serial.get() + 1);
        self.operations.borrow_mut().insert(serial, operation);
        // SAFETY: the operation is kept until its last completion is reaped.
        let pushed = unsafe { self.uring.borrow_mut().submission().push(&entry.user_data(serial)) };
        pushed.expect("the queue is emptied after every push");
        while !self.uring.borrow_mut().submission().is_empty() {
            let entered = self.uring.borrow().submit();
            if !succeeded(entered) {
                self.reap();
            }
        }
        serial
    }

    /// Wakes the tasks whose events have come. With none, it makes no system call.
    pub(crate) fn look(&self, now: Instant) {
        let held_back = {
            let mut uring = self.uring.borrow_mut();
            let queue = uring.submission();
            queue.taskrun() || queue.cq_overflow()
        };
        if held_back {
            succeeded(self.uring.borrow().submit());
        }
        self.reap();
        self.timers.fire(now);
    }

    /// Sleeps until there is an event.
    pub(crate) fn wait(&self) {
        let entered = match self.timers.next() {
            None => self.uring.borrow().submit_and_wait(1),
            Some(due) => {
                let time = Timespec::from(due.saturating_duration_since(Instant::now()));
                self.uring.borrow().submitter().submit_with_args(1, &SubmitArgs::new().timespec(&time))
            }
        };
        succeeded(entered);
    }

    fn reap(&self) {
        // Nothing stays borrowed, since dropping what an operation owned may start another.
        let next = || self.uring.borrow_mut().completion().next();
        while let Some(completion) = next() {
            let (serial, result) = (completion.user_data(), completion.result());
            let is_last = !cqueue::more(completion.flags());
            if let Some(Operation::Poll(edge)) = self.operations.borrow().get(&serial) {
                edge.raise(result, is_last);
            }
            let ended = is_last.then(|| self.operations.borrow_mut().remove(&serial));
            if let Some(Some(Operation::Once { owned, done })) = ended {
                done.send((result, owned)).ok();
            }
        }
    }
}

/// False if the call is worth making again. A ring that fails for good stops the daemon.
fn succeeded(entered: io::Result<usize>) -> bool {
    use rustix::io::Errno;
    let Err(cause) = entered else { return true };
    match Errno::from_io_error(&cause) {
        Some(Errno::INTR | Errno::TIME | Errno::BUSY | Errno::AGAIN) => false,
        _ => stop_process(&StartError::IoUring(cause)),
    }
}
