//! Crashes, failing disks, and the commands that check, copy and reconfigure a data directory.

mod failures;
mod format;
mod kills;
mod maintenance;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::support::ampdb;

/// What a subcommand prints, as an error if it fails.
fn command(arguments: &[&dyn AsRef<OsStr>]) -> Result<String, String> {
    let output = ampdb().args(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

/// A script's results as CSV, with no daemon.
fn sql(data: &Path, script: &str) -> Result<String, String> {
    command(&[&"sql", &"--data", &data, &"--format", &"csv", &"-c", &script])
}

fn check(data: &Path) -> Result<String, String> {
    command(&[&"check", &"--data", &data])
}

/// The files in a directory and in those below it, in order.
fn files(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

fn run_files(data: &Path) -> Vec<PathBuf> {
    files(data).into_iter().filter(|path| path.extension() == Some("run".as_ref())).collect()
}

/// COPY text of a number and 100 digits that differ by row, so that some thousand rows need a run file.
fn lines(prefix: &str, numbers: std::ops::Range<u64>) -> String {
    let line = |number: u64| format!("{prefix}{number}\t{}\n", format!("{:020}", number * 7919).repeat(5));
    numbers.map(line).collect()
}
