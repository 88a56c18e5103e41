//! The command line of `ampdb bench`.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand, value_parser};

use crate::workload::values::Keys;

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Options {
    #[command(subcommand)]
    pub command: Option<Command>,
    /// TOML files, or: load, scan, lookup, insert, update, ycsb-a, ycsb-b, ycsb-c, ycsb-f, tpch, contention,
    /// ingest, table-locks, row-locks, gatekeeper [default: load scan lookup insert gatekeeper]
    #[arg(value_name = "WORKLOAD")]
    pub workloads: Vec<String>,
    /// A running ampdb or PostgreSQL. Without it, a daemon is started for the run
    #[arg(long, conflicts_with_all = ["directory", "amps", "memory", "gatekeeper"])]
    pub url: Option<String>,

    /// Time to measure each workload for, such as 30s [default: the workload's own, mostly 5s]
    #[arg(long, value_name = "TIME", value_parser = positive_time, help_heading = "Load")]
    pub duration: Option<Duration>,
    /// Time to run before measuring [default: a fifth of the duration]
    #[arg(long, value_name = "TIME", value_parser = time, help_heading = "Load")]
    pub warm_up: Option<Duration>,
    /// Open loop: operations a second, with latency counted from when each was due
    #[arg(long, value_parser = positive_number, help_heading = "Load")]
    pub rate: Option<f64>,
    /// Find the highest rate that keeps p99 under this limit, such as 2ms
    #[arg(long, value_name = "P99", value_parser = positive_time, conflicts_with = "rate", help_heading = "Load")]
    pub sweep: Option<Duration>,
    /// Connections [default: the workload's own, mostly 16]
    #[arg(long, value_parser = value_parser!(u32).range(1..=10_000), help_heading = "Load")]
    pub connections: Option<u32>,
    /// Operations that a connection sends together, under one Sync
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u32).range(1..=100_000), help_heading = "Load")]
    pub pipeline: u32,
    /// Threads that drive the connections [default: one for every four cores]
    #[arg(long, value_parser = value_parser!(u32).range(1..=1024), help_heading = "Load")]
    pub threads: Option<u32>,
    /// Time to wait for the last answers once the duration is over
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = positive_time, help_heading = "Load")]
    pub timeout: Duration,

    /// Rows in each table that starts with any [default: the workload's own]
    #[arg(long, value_parser = value_parser!(u64).range(1..=1 << 36), help_heading = "Data")]
    pub rows: Option<u64>,
    /// Rows in each committed batch of a bulk load
    #[arg(long, default_value_t = 100_000, value_parser = value_parser!(u64).range(1..=10_000_000))]
    #[arg(help_heading = "Data")]
    pub batch_rows: u64,
    /// How rows are chosen. Sequential also makes new keys ascend [default: uniform; zipfian for YCSB]
    #[arg(long, help_heading = "Data")]
    pub keys: Option<Keys>,
    /// TPC-H's scale factor
    #[arg(long, default_value_t = 1.0, value_parser = tpch_scale, help_heading = "Data")]
    pub scale: f64,
    /// Seed of the data and the requests
    #[arg(long, default_value_t = 1, help_heading = "Data")]
    pub seed: u64,

    /// Where the daemon's scratch directory goes. It must be on a disk
    #[arg(long, default_value = "/var/tmp", help_heading = "The run's own daemon")]
    pub directory: PathBuf,
    /// As for `ampdb serve`
    #[arg(long, help_heading = "The run's own daemon")]
    pub amps: Option<String>,
    /// As for `ampdb serve`
    #[arg(long, help_heading = "The run's own daemon")]
    pub memory: Option<String>,
    /// As for `ampdb serve`
    #[arg(long, value_parser = ["dedicated", "hashed"], help_heading = "The run's own daemon")]
    pub gatekeeper: Option<String>,

    /// Write a self-contained HTML report
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    pub report: Option<PathBuf>,
    /// Write the results as JSON, which `compare` reads
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    pub json: Option<PathBuf>,
    /// Write an HdrHistogram interval log, in nanoseconds
    #[arg(long, value_name = "FILE", help_heading = "Reports")]
    pub hdr_log: Option<PathBuf>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Set two runs side by side
    Compare {
        /// The earlier run's JSON
        before: PathBuf,
        /// The later run's JSON
        after: PathBuf,
        /// Exit non-zero if a rate fell, or a p99 rose, by more than this
        #[arg(long, value_name = "PERCENT", value_parser = positive_number)]
        fail_over: Option<f64>,
        /// Write an HTML report that overlays the two
        #[arg(long, value_name = "FILE")]
        report: Option<PathBuf>,
    },
    /// Write TPC-H's tables as CSV, with its queries and answers, for timing other systems
    TpchFiles {
        directory: PathBuf,
        /// The scale factor
        #[arg(long, default_value_t = 1.0, value_parser = tpch_scale)]
        scale: f64,
    },
}

fn time(text: &str) -> Result<Duration, String> {
    let with_unit = if text.parse::<f64>().is_ok() { format!("{text}s") } else { text.to_owned() };
    let time = humantime::parse_duration(&with_unit).map_err(|error| error.to_string())?;
    if time <= Duration::from_secs(7 * 24 * 3600) { Ok(time) } else { Err("the limit is 7 days".into()) }
}

fn positive_time(text: &str) -> Result<Duration, String> {
    time(text).and_then(|time| if time.is_zero() { Err("it must be more than 0".into()) } else { Ok(time) })
}

fn number(text: &str, low: f64, high: f64) -> Result<f64, String> {
    let number = text.parse().ok().filter(|number| (low..=high).contains(number));
    number.ok_or(format!("it must be a number from {low} to {high}"))
}

fn positive_number(text: &str) -> Result<f64, String> {
    number(text, 0.001, 1e9)
}

fn tpch_scale(text: &str) -> Result<f64, String> {
    number(text, 0.01, 1000.0)
}
