//! `ampdb reconfig`: changes the number of AMPs of a stopped daemon.

use std::io::Write;
use std::path::PathBuf;

use ampdb_engine::Engine;
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The data directory. Its disk needs room for a second copy of the rows.
    #[arg(long, env = "AMPDB_DATA", value_name = "DIR")]
    data: PathBuf,
    /// How many AMPs it is to have.
    #[arg(long, value_name = "N")]
    amps: usize,
}

pub fn run(Args { data, amps }: &Args) -> Result<()> {
    let before = Engine::reconfig(data, *amps)?;
    Ok(writeln!(std::io::stdout(), "AMPs of {}: {before} before, {amps} now", data.display())?)
}
