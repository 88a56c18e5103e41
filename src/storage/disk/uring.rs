//! The real disk: direct I/O through an io_uring of the AMP's own.

use std::{
    any::Any,
    cell::RefCell,
    collections::VecDeque,
    ffi::CString,
    fs, io,
    os::{
        fd::{AsRawFd, BorrowedFd, FromRawFd},
        unix::{ffi::OsStringExt, fs::DirBuilderExt},
    },
    path::PathBuf,
    rc::Rc,
    sync::Arc,
};

use ampdb_bynet::{Priority, Readiness, StartError, halt, spawn};
use foldhash::HashMap;
use futures::{FutureExt, TryFutureExt, channel::oneshot};
use io_uring::{IoUring, opcode, squeue::Entry, types};

use super::{Device, Disk, Io, IoBuffer};

/// Operations in the kernel at once. The completion queue is twice this, so it never overflows.
const DEPTH: u32 = 128;
/// The most that one operation moves.
const MOST_BYTES: usize = 1 << 30;
const HERE: types::Fd = types::Fd(libc::AT_FDCWD);

pub struct UringDisk {
    root: PathBuf,
    ring: Rc<RefCell<Ring>>,
}

struct Ring {
    uring: IoUring,
    /// What each operation points to stays here until the kernel has finished with it.
    operations: HashMap<u64, Operation>,
    unsent: VecDeque<Entry>,
    serial: u64,
}

struct Operation {
    owned: Box<dyn Any>,
    done: oneshot::Sender<(i32, Box<dyn Any>)>,
}

impl Ring {
    fn submit(&mut self) -> io::Result<()> {
        while self.operations.len() - self.unsent.len() < DEPTH as usize
            && let Some(entry) = self.unsent.pop_front()
        {
            // SAFETY: the entry's memory and descriptor are owned by its `Operation`, which is kept
            // until its completion is reaped. The task that reaps never lets the ring be dropped.
            unsafe { self.uring.submission().push(&entry) }.expect("the queue has room for DEPTH entries");
        }
        while !self.uring.submission().is_empty() {
            match self.uring.submit() {
                Err(cause) if cause.kind() != io::ErrorKind::Interrupted => return Err(cause),
                _ => {}
            }
        }
        Ok(())
    }

    fn reap(&mut self) -> io::Result<()> {
        for completion in self.uring.completion() {
            let operation = self.operations.remove(&completion.user_data()).expect("it was submitted");
            operation.done.send((completion.result(), operation.owned)).ok();
        }
        self.submit()
    }
}

/// Starts an operation on memory and descriptors that `owned` keeps at fixed addresses.
fn start<T: Any>(ring: &RefCell<Ring>, entry: Entry, owned: T) -> Io<(T, usize)> {
    let (done, completion) = oneshot::channel();
    let ring = &mut *ring.borrow_mut();
    ring.serial += 1;
    ring.operations.insert(ring.serial, Operation { owned: Box::new(owned), done });
    ring.unsent.push_back(entry.user_data(ring.serial));
    let submitted = ring.submit();
    async move {
        if let Err(cause) = submitted {
            halt(StartError::IoUring(cause)).await
        }
        let (result, owned) = completion.await.expect("the ring outlives its operations");
        let count = usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result))?;
        Ok((*owned.downcast().expect("it comes back as it went"), count))
    }
    .boxed_local()
}

impl UringDisk {
    /// For use on the calling AMP only.
    pub fn new(root: PathBuf) -> Result<Self, StartError> {
        let uring = IoUring::new(DEPTH).map_err(StartError::from_ring)?;
        // SAFETY: the ring is open for as long as this borrow lasts.
        let descriptor = unsafe { BorrowedFd::borrow_raw(uring.as_raw_fd()) }.try_clone_to_owned();
        let readiness = descriptor.and_then(Readiness::new).map_err(StartError::IoUring)?;
        let ring = Rc::new(RefCell::new(Ring {
            uring,
            operations: HashMap::default(),
            unsent: VecDeque::new(),
            serial: 0,
        }));
        let reaped = ring.clone();
        spawn(Priority::Latency, async move {
            loop {
                if let Err(cause) = readiness.readable().await.and_then(|()| reaped.borrow_mut().reap()) {
                    halt(StartError::IoUring(cause)).await
                }
            }
        });
        Ok(Self { root, ring })
    }

    fn full_path(&self, path: &str) -> CString {
        CString::new(self.root.join(path).into_os_string().into_vec())
            .expect("the directory was opened by this path")
    }

    fn open_with(&self, path: &str, flags: i32) -> impl Future<Output = io::Result<UringFile>> + use<> {
        let (path, ring) = (self.full_path(path), self.ring.clone());
        let entry =
            opcode::OpenAt::new(HERE, path.as_ptr()).flags(flags | libc::O_CLOEXEC).mode(0o600).build();
        start(&self.ring, entry, path).map_ok(|(_, descriptor)| {
            // SAFETY: the kernel has just opened it for us.
            let file = unsafe { fs::File::from_raw_fd(descriptor as i32) };
            UringFile { file: Rc::new(file), ring }
        })
    }
}

impl Disk for UringDisk {
    fn open(&self, path: &str, create: bool) -> Io<Rc<dyn Device>> {
        let flags = libc::O_RDWR | libc::O_DIRECT | if create { libc::O_CREAT | libc::O_TRUNC } else { 0 };
        let (opened, (done, result)) = (self.open_with(path, flags), oneshot::channel());
        // In a task of its own, so that the descriptor is closed even if nobody waits for it.
        spawn(Priority::Latency, opened.map(|file| drop(done.send(file))));
        let explain = |cause: io::Error| match cause.kind() {
            io::ErrorKind::InvalidInput => {
                io::Error::other("its file system has no direct I/O; use ext4 or XFS")
            }
            _ => cause,
        };
        result
            .map(move |file| Ok(Rc::new(file.expect("the task ends").map_err(explain)?) as Rc<dyn Device>))
            .boxed_local()
    }

    fn rename(&self, from: &str, to: &str) -> Io<()> {
        let (from, to) = (self.full_path(from), self.full_path(to));
        let entry = opcode::RenameAt::new(HERE, from.as_ptr(), HERE, to.as_ptr()).build();
        start(&self.ring, entry, (from, to)).map_ok(drop).boxed_local()
    }

    fn remove(&self, path: &str) -> Io<()> {
        let path = self.full_path(path);
        start(&self.ring, opcode::UnlinkAt::new(HERE, path.as_ptr()).build(), path).map_ok(drop).boxed_local()
    }

    fn create_directory(&self, path: &str) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(self.root.join(path))
    }

    fn remove_directory(&self, path: &str) -> io::Result<()> {
        fs::remove_dir_all(self.root.join(path))
    }

    fn list(&self, directory: &str) -> io::Result<Vec<String>> {
        fs::read_dir(self.root.join(directory))?
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()))
            .collect()
    }

    fn sync_directory(&self, path: &str) -> Io<()> {
        let directory = self.open_with(path, libc::O_RDONLY | libc::O_DIRECTORY);
        directory.and_then(|directory| directory.flush(types::FsyncFlags::empty())).boxed_local()
    }
}

struct UringFile {
    file: Rc<fs::File>,
    ring: Rc<RefCell<Ring>>,
}

impl UringFile {
    fn descriptor(&self) -> types::Fd {
        types::Fd(self.file.as_raw_fd())
    }

    fn flush(&self, flags: types::FsyncFlags) -> Io<()> {
        let entry = opcode::Fsync::new(self.descriptor()).flags(flags).build();
        start(&self.ring, entry, self.file.clone()).map_ok(drop).boxed_local()
    }
}

impl Device for UringFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.file.metadata()?.len())
    }

    fn read(&self, offset: u64, mut buffer: IoBuffer, skip: usize) -> Io<(IoBuffer, usize)> {
        let part = &mut buffer[skip..];
        let entry =
            opcode::Read::new(self.descriptor(), part.as_mut_ptr(), part.len().min(MOST_BYTES) as u32);
        let read = start(&self.ring, entry.offset(offset).build(), (buffer, self.file.clone()));
        read.map_ok(|((buffer, _), count)| (buffer, count)).boxed_local()
    }

    fn write(&self, offset: u64, buffer: Arc<IoBuffer>, skip: usize, durable: bool) -> Io<usize> {
        let part = &buffer[skip..];
        let entry = opcode::Write::new(self.descriptor(), part.as_ptr(), part.len().min(MOST_BYTES) as u32);
        let entry = entry.offset(offset).rw_flags(if durable { libc::RWF_DSYNC } else { 0 }).build();
        start(&self.ring, entry, (buffer, self.file.clone())).map_ok(|(_, count)| count).boxed_local()
    }

    fn sync(&self) -> Io<()> {
        self.flush(types::FsyncFlags::DATASYNC)
    }
}
