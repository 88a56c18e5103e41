//! The real disk: direct I/O through the AMP's io_uring.

use std::{
    ffi::CString,
    fs, io,
    os::{
        fd::{AsRawFd, FromRawFd},
        unix::{ffi::OsStringExt, fs::DirBuilderExt},
    },
    path::PathBuf,
    rc::Rc,
    sync::Arc,
};

use ampdb_bynet::{Priority, spawn, submit};
use futures::{FutureExt, TryFutureExt, channel::oneshot};
use io_uring::{opcode, types};

use super::{Device, Disk, Io, IoBuffer};

/// The most that one operation moves.
const MOST_BYTES: usize = 1 << 30;
const HERE: types::Fd = types::Fd(libc::AT_FDCWD);

pub struct UringDisk {
    root: PathBuf,
}

impl UringDisk {
    /// For use on AMPs only.
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    fn full_path(&self, path: &str) -> CString {
        CString::new(self.root.join(path).into_os_string().into_vec())
            .expect("the directory was opened by this path")
    }

    fn open_with(&self, path: &str, flags: i32) -> impl Future<Output = io::Result<UringFile>> + use<> {
        let path = self.full_path(path);
        let entry =
            opcode::OpenAt::new(HERE, path.as_ptr()).flags(flags | libc::O_CLOEXEC).mode(0o600).build();
        // SAFETY: the entry points only into `path`.
        let opened = unsafe { submit(entry, path) }.map_ok(|(_, descriptor)| {
            // SAFETY: the kernel has just opened it for us.
            let file = unsafe { fs::File::from_raw_fd(descriptor as i32) };
            UringFile { file: Rc::new(file) }
        });
        let (done, result) = oneshot::channel();
        // In a task of its own, so that the descriptor is closed even if nobody waits for it.
        spawn(Priority::Latency, opened.map(|file| drop(done.send(file))));
        result.map(|file| file.expect("the task ends"))
    }
}

impl Disk for UringDisk {
    fn open(&self, path: &str, create: bool) -> Io<Rc<dyn Device>> {
        let flags = libc::O_RDWR | libc::O_DIRECT | if create { libc::O_CREAT | libc::O_TRUNC } else { 0 };
        let explain = |cause: io::Error| match cause.kind() {
            io::ErrorKind::InvalidInput => {
                io::Error::other("its file system has no direct I/O; use ext4 or XFS")
            }
            _ => cause,
        };
        self.open_with(path, flags)
            .map(move |file| Ok(Rc::new(file.map_err(explain)?) as Rc<dyn Device>))
            .boxed_local()
    }

    fn rename(&self, from: &str, to: &str) -> Io<()> {
        let (from, to) = (self.full_path(from), self.full_path(to));
        let entry = opcode::RenameAt::new(HERE, from.as_ptr(), HERE, to.as_ptr()).build();
        // SAFETY: the entry points only into the two paths.
        unsafe { submit(entry, (from, to)) }.map_ok(drop).boxed_local()
    }

    fn remove(&self, path: &str) -> Io<()> {
        let path = self.full_path(path);
        // SAFETY: the entry points only into `path`.
        unsafe { submit(opcode::UnlinkAt::new(HERE, path.as_ptr()).build(), path) }.map_ok(drop).boxed_local()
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
}

impl UringFile {
    fn descriptor(&self) -> types::Fd {
        types::Fd(self.file.as_raw_fd())
    }

    fn flush(&self, flags: types::FsyncFlags) -> Io<()> {
        let entry = opcode::Fsync::new(self.descriptor()).flags(flags).build();
        // SAFETY: the entry names only the file.
        unsafe { submit(entry, self.file.clone()) }.map_ok(drop).boxed_local()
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
        // SAFETY: the buffer's bytes do not move with it, and nobody else can reach them.
        let read = unsafe { submit(entry.offset(offset).build(), (buffer, self.file.clone())) };
        read.map_ok(|((buffer, _), count)| (buffer, count)).boxed_local()
    }

    fn write(&self, offset: u64, buffer: Arc<IoBuffer>, skip: usize, durable: bool) -> Io<usize> {
        let part = &buffer[skip..];
        let entry = opcode::Write::new(self.descriptor(), part.as_ptr(), part.len().min(MOST_BYTES) as u32);
        let entry = entry.offset(offset).rw_flags(if durable { libc::RWF_DSYNC } else { 0 }).build();
        // SAFETY: the buffer's bytes do not move with it, and cannot change while it is shared.
        unsafe { submit(entry, (buffer, self.file.clone())) }.map_ok(|(_, count)| count).boxed_local()
    }

    fn sync(&self) -> Io<()> {
        self.flush(types::FsyncFlags::DATASYNC)
    }
}
