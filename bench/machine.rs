//! What the machine is, what its disk can do, and how hard the harness works it.

use std::fs;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use io_uring::{IoUring, opcode, squeue, types};
use rustix::fs::OFlags;

use crate::report::Bandwidth;

const BLOCK_BYTES: usize = 1 << 20;
const QUEUE_DEPTH: u32 = 16;
const PROBE_TIME: Duration = Duration::from_millis(750);

pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

pub fn describe() -> String {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let (system, kernel) = (rustix::system::sysinfo(), rustix::system::uname());
    format!(
        "{} cores of {}, {:.0} GiB, Linux {}",
        cores(),
        model.map_or(std::env::consts::ARCH, |(_, name)| name),
        system.totalram as f64 * f64::from(system.mem_unit) / f64::from(1 << 30),
        kernel.release().to_string_lossy(),
    )
}

/// Seconds that this thread has run, and seconds that it has waited for a core.
pub fn thread_seconds() -> (f64, f64) {
    let text = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let mut seconds = text.split(' ').map(|nanoseconds| nanoseconds.parse().unwrap_or(0.0) / 1e9);
    (seconds.next().unwrap_or(0.0), seconds.next().unwrap_or(0.0))
}

#[repr(C, align(4096))]
#[derive(Clone)]
struct Sector([u8; 4096]);

/// Writes a new file with direct I/O and reads it back.
pub fn measure_device(parent: &Path) -> Result<Bandwidth> {
    let directory = crate::daemon::scratch_directory(parent)?;
    let mut options = fs::OpenOptions::new();
    options.read(true).write(true).create_new(true).custom_flags(OFlags::DIRECT.bits() as i32);
    let file = options.open(directory.path().join("probe")).context("cannot open a file for direct I/O")?;
    // Never freed, so that it outlives any request that an error leaves in flight.
    let block = vec![Sector([0; 4096]); BLOCK_BYTES / 4096].leak();
    block.iter_mut().for_each(|sector| rand::fill(&mut sector.0));
    let (fd, buffer, length) = (types::Fd(file.as_raw_fd()), block.as_mut_ptr().cast(), BLOCK_BYTES as u32);
    let mut ring = IoUring::new(QUEUE_DEPTH).context("cannot set up io_uring")?;

    let started = Instant::now();
    let written = stream(&mut ring, 1 << 30, |at| opcode::Write::new(fd, buffer, length).offset(at).build())?;
    file.sync_data()?;
    let write = written as f64 / started.elapsed().as_secs_f64();
    let started = Instant::now();
    let read = stream(&mut ring, written, |at| opcode::Read::new(fd, buffer, length).offset(at).build())?;
    Ok(Bandwidth { read: read as f64 / started.elapsed().as_secs_f64(), write })
}

/// Keeps the queue full of requests for consecutive blocks, and returns the bytes moved.
fn stream(ring: &mut IoUring, limit: u64, request: impl Fn(u64) -> squeue::Entry) -> Result<u64> {
    let (started, mut offset, mut in_flight, mut moved) = (Instant::now(), 0, 0, 0);
    loop {
        while in_flight < QUEUE_DEPTH && offset < limit && started.elapsed() < PROBE_TIME {
            // SAFETY: the requests name a buffer that is never freed, and that nothing else looks at.
            unsafe { ring.submission().push(&request(offset))? };
            offset += BLOCK_BYTES as u64;
            in_flight += 1;
        }
        if in_flight == 0 {
            return Ok(moved);
        }
        ring.submit_and_wait(1)?;
        for completion in ring.completion() {
            let result = completion.result();
            moved += u64::try_from(result).map_err(|_| std::io::Error::from_raw_os_error(-result))?;
            in_flight -= 1;
        }
    }
}
