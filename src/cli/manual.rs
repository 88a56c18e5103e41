//! `ampdb completions` and `ampdb man`, both made from the command line's own definition.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::Cli;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

#[derive(clap::Args)]
pub struct ManArgs {
    directory: PathBuf,
}

pub fn completions(args: CompletionsArgs) -> Result<()> {
    // The generator panics if its writer fails, as a closed pipe does.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "ampdb", &mut script);
    Ok(std::io::stdout().write_all(&script)?)
}

pub fn man(args: ManArgs) -> Result<()> {
    std::fs::create_dir_all(&args.directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), &args.directory))
        .with_context(|| format!("cannot write to {}", args.directory.display()))
}
