//! A daemon started for one run, on a scratch directory.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use ampdb_client::Address;
use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Signal, set_parent_process_death_signal};
use tempfile::TempDir;

use crate::Options;

const TMPFS_MAGIC: u64 = 0x0102_1994;

pub struct Daemon {
    child: Child,
    directory: TempDir,
}

/// Makes a directory that is removed when dropped.
pub fn scratch_directory(parent: &Path) -> Result<TempDir> {
    let shown = parent.display();
    let directory =
        tempfile::Builder::new().prefix("ampdb-bench-").tempdir_in(parent).with_context(|| {
            format!("cannot make a scratch directory in {shown}; name another with --directory")
        })?;
    let in_memory = rustix::fs::statfs(parent)?.f_type as u64 == TMPFS_MAGIC;
    ensure!(!in_memory, "{shown} is in memory, where nothing is durable; name a disk with --directory");
    Ok(directory)
}

impl Daemon {
    pub fn start(options: &Options, gatekeeper: Option<&str>) -> Result<(Daemon, Address)> {
        let directory = scratch_directory(&options.directory)?;
        let password = format!("{:032x}", rand::random::<u128>());
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", "--listen", "127.0.0.1:0", "--data"]).arg(directory.path().join("data"));
        let settings = [("--amps", options.amps.as_deref()), ("--memory", options.memory.as_deref())];
        for (flag, value) in settings.into_iter().chain([("--gatekeeper", gatekeeper)]) {
            command.args(value.iter().flat_map(|value| [flag, value]));
        }
        command.env("AMPDB_PASSWORD", &password).stdin(Stdio::null()).stdout(Stdio::piped());
        // In a group of its own, Ctrl-C leaves it up until the harness has finished with it.
        command.stderr(File::create(directory.path().join("log"))?).process_group(0);
        // SAFETY: the closure makes one system call, and neither allocates nor takes a lock.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut daemon = Daemon { child: command.spawn().context("cannot start the daemon")?, directory };

        let mut line = String::new();
        BufReader::new(daemon.child.stdout.as_mut().expect("it is piped")).read_line(&mut line)?;
        let Some(listening) = line.trim().strip_prefix("listening on ") else {
            daemon.child.wait()?;
            bail!("the daemon did not start:\n{}", daemon.log());
        };
        let address = Address::parse(&format!("postgres://dbc:{password}@{listening}/dbc"))?;
        Ok((daemon, address))
    }

    /// Bytes that it has read from the device and written to it.
    pub fn device_bytes(&self) -> Option<(u64, u64)> {
        let counters = fs::read_to_string(format!("/proc/{}/io", self.child.id())).ok()?;
        let counter = |name| counters.lines().find_map(|line| line.strip_prefix(name)?.parse().ok());
        Some((counter("read_bytes: ")?, counter("write_bytes: ")?))
    }

    fn log(&self) -> String {
        fs::read_to_string(self.directory.path().join("log")).unwrap_or_default().trim_end().to_owned()
    }

    /// Its last words, if it has stopped by itself.
    pub fn failure(&mut self) -> Option<String> {
        let status = self.child.try_wait().ok()??;
        Some(format!("the daemon stopped ({status}):\n{}", self.log()))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        // Its data is about to be deleted, so a checkpoint would be wasted.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
