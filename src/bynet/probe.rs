//! Finds out whether glommio can run here, because it panics where it cannot.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// What glommio insists on.
const LEAST_MEMLOCK_KIB: u64 = 512;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "io_uring is not available ({0}). In a container, allow the io_uring_setup, io_uring_enter and \
         io_uring_register system calls in its seccomp profile. On a host, run \
         `sysctl kernel.io_uring_disabled=0`. Linux 5.15 or later is needed"
    )]
    IoUring(#[source] io::Error),
    #[error(
        "the memlock limit of {found_kib} KiB is too low for io_uring. Raise it with `ulimit -l 65536`, \
         LimitMEMLOCK=64M in a systemd unit, or `--ulimit memlock=67108864` for a container"
    )]
    Memlock { found_kib: u64 },
    #[error("could not start a thread: {0}")]
    Thread(#[source] io::Error),
}

pub(crate) fn probe() -> Result<(), StartError> {
    for resource in [Resource::Memlock, Resource::Nofile] {
        let limit = getrlimit(resource);
        // Where this is refused, the limit in force may still do.
        setrlimit(resource, Rlimit { current: limit.maximum, ..limit }).ok();
    }
    if memlock_kib() < LEAST_MEMLOCK_KIB {
        return Err(StartError::Memlock { found_kib: memlock_kib() });
    }
    io_uring::IoUring::new(2).map(drop).map_err(StartError::from_ring)
}

fn memlock_kib() -> u64 {
    getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX) / 1024
}

impl StartError {
    /// Names the fix for a ring that could not be made.
    pub fn from_ring(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::OutOfMemory => Self::Memlock { found_kib: memlock_kib() },
            _ => Self::IoUring(cause),
        }
    }
}
