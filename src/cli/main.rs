//! The `ampdb` command: one file for each subcommand.

mod allocator;
mod backup;
mod bench;
mod check;
mod connect;
mod destination;
mod export;
mod formats;
mod interrupt;
mod load;
mod manual;
mod parallel;
mod reconfig;
mod restore;
mod serve;
mod sql;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// A shared-nothing SQL daemon for durable keyed inserts and full scans.
#[derive(Parser)]
#[command(name = "ampdb", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon.
    Serve(Box<serve::Args>),
    /// Start a shell, or run a script.
    Sql(sql::Args),
    /// Load files into a table, all or nothing.
    Load(load::Args),
    /// Write a table or a query's result to a file.
    Export(export::Args),
    /// Put load on a daemon, check its answers, and report throughput and latency.
    Bench(Box<bench::Args>),
    /// Verify every checksum, Row ID and unique key of a stopped daemon's data, or of a backup.
    Check(check::Args),
    /// Copy a database as of one moment, while writes go on.
    Backup(backup::Args),
    /// Make a data directory from a backup, and verify it.
    Restore(restore::Args),
    /// Change the number of AMPs of a stopped daemon's data.
    Reconfig(reconfig::Args),
    /// Print a shell's completion script.
    Completions(manual::CompletionsArgs),
    /// Write the man pages into a directory.
    Man(manual::ManArgs),
}

fn run() -> anyhow::Result<()> {
    let matches = serve::with_config_file(Cli::command())?.get_matches();
    match Cli::from_arg_matches(&matches)?.command {
        Command::Serve(args) => serve::run(*args),
        Command::Sql(args) => sql::run(&args),
        Command::Load(args) => load::run(&args),
        Command::Export(args) => export::run(&args),
        Command::Bench(args) => bench::run(&args),
        Command::Check(args) => check::run(&args),
        Command::Backup(args) => backup::run(&args),
        Command::Restore(args) => restore::run(&args),
        Command::Reconfig(args) => reconfig::run(&args),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
    }
}

fn main() -> ExitCode {
    allocator::keep_freed_memory();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ampdb: {error:#}");
            if let Some(hint) = error.downcast_ref().and_then(ampdb_rows::Error::hint) {
                eprintln!("{hint}");
            }
            ExitCode::FAILURE
        }
    }
}
