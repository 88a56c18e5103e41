//! The harness: the real binary on a scratch directory, and real clients.

mod client;
mod daemon;
mod raw;
mod script;

use std::process::Command;

pub use client::{copy_in, copy_out, error, eventually, rows, run, value};
pub use daemon::Daemon;
pub use raw::Raw;
pub use script::script;
use tempfile::TempDir;

/// The password of the user `dbc` in every test.
pub const PASSWORD: &str = "test-password";

/// The binary under test, with `AMPDB_PASSWORD` set.
pub fn ampdb() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ampdb"));
    command.env("AMPDB_PASSWORD", PASSWORD).env("AMPDB_LOG", "warn");
    command
}

/// A directory that is deleted on drop. It is under `target`, because `/tmp` may lack direct I/O.
pub fn scratch() -> TempDir {
    TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).expect("a scratch directory")
}

/// The AMP count of tests that choose none: `AMPDB_TEST_AMPS`, or else 3.
pub fn default_amps() -> usize {
    std::env::var("AMPDB_TEST_AMPS").map_or(3, |amps| amps.parse().expect("AMPDB_TEST_AMPS is a number"))
}
