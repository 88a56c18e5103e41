//! `ampdb restore`: makes a data directory from a backup, and verifies it.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use ampdb_engine::{SYSTEM, is_amp_directory, lock_database};
use anyhow::{Context, Result};

use crate::destination::Destination;

#[derive(clap::Args)]
pub struct Args {
    /// The data directory to make. It must be missing or empty.
    #[arg(long, env = "AMPDB_DATA", value_name = "DIR")]
    data: PathBuf,
    /// What `ampdb backup` made. Nothing in it is changed.
    backup: PathBuf,
}

pub fn run(Args { data, backup }: &Args) -> Result<()> {
    let _unchanging = lock_database(backup)?;
    let list = |directory: PathBuf| {
        let names =
            || fs::read_dir(&directory)?.map(|entry| Ok(entry?.file_name().display().to_string())).collect();
        let names: std::io::Result<Vec<_>> = names();
        names.with_context(|| format!("cannot list {}", directory.display()))
    };
    let mut names = Vec::new();
    for amp in list(backup.clone())?.into_iter().filter(|name| is_amp_directory(name)) {
        names.extend(list(backup.join(&amp))?.into_iter().map(|name| format!("{amp}/{name}")));
    }
    let mut destination = Destination::claim(data)?;
    for name in names.iter().map(String::as_str).chain([SYSTEM]) {
        let path = backup.join(name);
        destination
            .append(name, File::open(&path).with_context(|| format!("cannot read {}", path.display()))?)?;
    }
    destination.finish()?;
    let contents =
        crate::check::verify(data).with_context(|| format!("{} was not restored", backup.display()))?;
    destination.keep();
    Ok(writeln!(std::io::stdout(), "restored {}: {contents}", data.display())?)
}
