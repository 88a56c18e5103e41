//! `ampdb check`: verifies the data directory of a stopped daemon, or a backup.

use std::io::Write;
use std::path::{Path, PathBuf};

use ampdb_engine::Engine;
use anyhow::{Result, ensure};

#[derive(clap::Args)]
pub struct Args {
    /// The data directory or backup. Nothing in it is changed.
    #[arg(long, env = "AMPDB_DATA", value_name = "DIR")]
    data: PathBuf,
}

pub fn run(args: &Args) -> Result<()> {
    let contents = verify(&args.data)?;
    Ok(writeln!(std::io::stdout(), "{} is sound: {contents}", args.data.display())?)
}

/// Prints each fault, and fails if there is any. Otherwise says what the directory holds.
pub fn verify(data: &Path) -> Result<String> {
    let report = Engine::check(data)?;
    report.faults.iter().try_for_each(|fault| writeln!(std::io::stdout(), "{fault}"))?;
    let counted = |count: u64, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    ensure!(
        report.faults.is_empty(),
        "{} has {}",
        data.display(),
        counted(report.faults.len() as u64, "fault")
    );
    let counts =
        [(report.tables as u64, "table"), (report.rows, "row"), (report.run_files as u64, "run file")];
    Ok(counts.map(|(count, noun)| counted(count, noun)).join(", "))
}
