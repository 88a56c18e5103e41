//! The `ampdb` command: one file for each subcommand.

mod bench;
mod interrupt;
mod manual;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A shared-nothing SQL daemon for durable keyed inserts and full scans.
#[derive(Parser)]
#[command(name = "ampdb", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Put load on a daemon, check its answers, and report throughput and latency.
    Bench(Box<bench::Args>),
    /// Print a shell's completion script.
    Completions(manual::CompletionsArgs),
    /// Write the man pages into a directory.
    Man(manual::ManArgs),
}

fn main() -> ExitCode {
    let result = match Cli::parse().command {
        Command::Bench(args) => bench::run(&args),
        Command::Completions(args) => manual::completions(args),
        Command::Man(args) => manual::man(args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ampdb: {error:#}");
            ExitCode::FAILURE
        }
    }
}
