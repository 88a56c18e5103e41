//! The one door to the file system, narrow enough for tests to put a faulty disk behind it.

mod buffer;
mod file;
mod simulated;
mod uring;

use std::{io, rc::Rc, sync::Arc};

pub use buffer::{IoBuffer, SECTOR};
pub use file::{Directory, File};
use futures::future::LocalBoxFuture;
pub use simulated::{Fault, SimulatedDisk};
pub use uring::UringDisk;

/// An operation that has started. Dropping it only gives up on the result.
pub type Io<T> = LocalBoxFuture<'static, io::Result<T>>;

/// Paths are relative to the data directory, which itself is `.`.
pub trait Disk {
    /// With `create`, makes the file or empties it.
    fn open(&self, path: &str, create: bool) -> Io<Rc<dyn Device>>;
    fn rename(&self, from: &str, to: &str) -> Io<()>;
    fn remove(&self, path: &str) -> Io<()>;
    /// Does nothing if it exists.
    fn create_directory(&self, path: &str) -> io::Result<()>;
    /// With all that is in it.
    fn remove_directory(&self, path: &str) -> io::Result<()>;
    fn list(&self, directory: &str) -> io::Result<Vec<String>>;
    /// Makes a directory's entries durable.
    fn sync_directory(&self, path: &str) -> Io<()>;
}

/// An open file. Offsets are multiples of `SECTOR`.
pub trait Device {
    fn size(&self) -> io::Result<u64>;
    /// Fills the buffer from `skip` on, and says how many bytes it got.
    fn read(&self, offset: u64, buffer: IoBuffer, skip: usize) -> Io<(IoBuffer, usize)>;
    /// Writes the buffer from `skip` on, and says how many bytes it wrote. With `durable`, those are
    /// on the device when it ends.
    fn write(&self, offset: u64, buffer: Arc<IoBuffer>, skip: usize, durable: bool) -> Io<usize>;
    /// Makes the writes that have ended durable.
    fn sync(&self) -> Io<()>;
}
