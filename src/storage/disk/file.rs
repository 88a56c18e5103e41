//! Whole reads and writes, with errors that name the file.

use std::{cell::Cell, io, rc::Rc, sync::Arc};

use ampdb_bynet::halt;

use super::{Device, Disk, IoBuffer, SECTOR};
use crate::FileError;

type Result<T> = std::result::Result<T, FileError>;

#[derive(Clone)]
pub struct Directory {
    disk: Rc<dyn Disk>,
    path: Rc<str>,
    written: Rc<Cell<u64>>,
}

#[derive(Clone)]
pub struct File {
    device: Rc<dyn Device>,
    path: Rc<str>,
    written: Rc<Cell<u64>>,
}

impl Directory {
    pub fn new(disk: Rc<dyn Disk>, path: &str) -> Self {
        Self { disk, path: path.into(), written: Rc::default() }
    }

    pub fn path_of(&self, name: &str) -> String {
        if &*self.path == "." { name.to_owned() } else { format!("{}/{name}", self.path) }
    }

    /// All that was written to its files.
    pub fn bytes_written(&self) -> u64 {
        self.written.get()
    }

    pub fn make(&self) -> Result<()> {
        self.disk.create_directory(&self.path).map_err(FileError::io("create", &self.path))
    }

    pub fn list(&self) -> Result<Vec<String>> {
        self.disk.list(&self.path).map_err(FileError::io("list", &self.path))
    }

    pub async fn open(&self, name: &str, create: bool) -> Result<File> {
        let path = self.path_of(name);
        let action = if create { "create" } else { "open" };
        let device = self.disk.open(&path, create).await.map_err(FileError::io(action, &path))?;
        Ok(File { device, path: path.into(), written: self.written.clone() })
    }

    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        let from = self.path_of(from);
        self.disk.rename(&from, &self.path_of(to)).await.map_err(FileError::io("rename", &from))
    }

    pub async fn remove(&self, name: &str) -> Result<()> {
        let path = self.path_of(name);
        self.disk.remove(&path).await.map_err(FileError::io("remove", &path))
    }

    /// Stops the daemon if it fails.
    pub async fn sync(&self) {
        flushed(self.disk.sync_directory(&self.path).await, &self.path).await;
    }
}

/// A second try could succeed after the kernel has dropped the bytes, so there is none.
async fn flushed(result: io::Result<()>, path: &str) {
    if let Err(cause) = result {
        halt(FileError::io("flush", path)(cause)).await
    }
}

impl File {
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn size(&self) -> Result<u64> {
        self.device.size().map_err(FileError::io("measure", &self.path))
    }

    /// Reads the sectors that hold `bytes` from `offset` on.
    pub async fn read(&self, offset: u64, bytes: usize) -> Result<IoBuffer> {
        let (mut buffer, mut filled) = (IoBuffer::zeroed(bytes), 0);
        while filled < buffer.len() {
            let read = self.device.read(offset + filled as u64, buffer, filled).await;
            let (returned, count) = read.map_err(FileError::io("read", &self.path))?;
            if count < SECTOR {
                return Err(FileError::damaged(&self.path, "it ends too soon"));
            }
            (buffer, filled) = (returned, filled + count - count % SECTOR);
        }
        Ok(buffer)
    }

    /// Starts at once, so that the caller can go on working before it waits.
    pub fn write(
        &self,
        offset: u64,
        buffer: Arc<IoBuffer>,
        durable: bool,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (file, mut write) = (self.clone(), self.device.write(offset, buffer.clone(), 0, durable));
        file.written.set(file.written.get() + buffer.len() as u64);
        async move {
            let mut written = 0;
            loop {
                let progress =
                    |count| if count < SECTOR { Err(io::ErrorKind::StorageFull.into()) } else { Ok(count) };
                let count = write.await.and_then(progress).map_err(FileError::io("write", &file.path))?;
                written += count - count % SECTOR;
                if written == buffer.len() {
                    return Ok(());
                }
                write = file.device.write(offset + written as u64, buffer.clone(), written, durable);
            }
        }
    }

    /// Stops the daemon if it fails.
    pub async fn sync(&self) {
        flushed(self.device.sync().await, &self.path).await;
    }
}
