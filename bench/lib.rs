//! The load harness and its reports. It reaches a server only through its socket.

mod daemon;
mod drive;
mod machine;
mod options;
mod report;
mod target;
mod workload;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, bail, ensure};

use options::Command;
pub use options::Options;
use report::{Run, terminal};
use target::Target;
use workload::Workload;

/// A workload, and the gatekeeper's placement that it runs under.
type Step<'a> = (Workload, Option<&'a str>);

/// Runs `ampdb bench`. Setting `stop` ends the run early, with its tables and daemon removed.
pub fn run(options: &Options, stop: &Arc<AtomicBool>) -> Result<()> {
    match &options.command {
        Some(Command::Compare { before, after, fail_over, report }) => {
            return report::compare::run(before, after, *fail_over, report.as_deref());
        }
        Some(Command::TpchFiles { directory, scale }) => {
            return workload::tpch::write_files(directory, *scale);
        }
        None => {}
    }
    let steps = steps(options)?;
    for path in [&options.report, &options.json, &options.hdr_log].into_iter().flatten() {
        // Better to hear of a mistyped directory now than after the run.
        tempfile::tempfile_in(std::path::absolute(path)?.parent().unwrap_or(path))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    let mut run = Run {
        started: chrono::Local::now().format("%Y-%m-%d %H:%M %:z").to_string(),
        machine: machine::describe(),
        settings: settings(options),
        ..Run::default()
    };
    let outcome = run_steps(&mut run, &steps, options, stop);
    if !run.workloads.is_empty() {
        write_reports(&run, options)?;
    }
    ensure!(!stop.load(Ordering::Relaxed), "interrupted");
    outcome?;
    let failed: Vec<&str> = run.workloads.iter().filter(|w| w.failed()).map(|w| w.name.as_str()).collect();
    ensure!(failed.is_empty(), "wrong answers, or operations that never worked, in: {}", failed.join(", "));
    Ok(())
}

fn steps(options: &Options) -> Result<Vec<Step<'_>>> {
    let mut names: Vec<&str> = options.workloads.iter().map(String::as_str).collect();
    if names.is_empty() {
        // A server that is already running has one placement, or is not ampdb at all.
        names.extend(workload::DEFAULT.iter().filter(|name| options.url.is_none() || **name != "gatekeeper"));
    }
    let mut steps = Vec::new();
    for name in names {
        if name != "gatekeeper" {
            steps.push((Workload::find(name, options.scale)?, options.gatekeeper.as_deref()));
            continue;
        }
        if options.url.is_some() {
            bail!("gatekeeper starts a daemon for each placement; with --url, run table-locks and row-locks");
        }
        for placement in ["dedicated", "hashed"] {
            for name in ["table-locks", "row-locks"] {
                let mut workload = Workload::find(name, options.scale)?;
                workload.name = format!("{name} ({placement})");
                steps.push((workload, Some(placement)));
            }
        }
    }
    Ok(steps)
}

fn run_steps(run: &mut Run, steps: &[Step], options: &Options, stop: &Arc<AtomicBool>) -> Result<()> {
    for steps in steps.chunk_by(|a, b| a.1 == b.1) {
        let mut target = Target::open(options, steps[0].1, stop)?;
        if run.workloads.is_empty() {
            run.server = target.version.clone();
            if target.daemon.is_some() {
                run.device = Some(machine::measure_device(&options.directory)?);
            } else {
                run.server += &format!(", at {}", target.address);
            }
            terminal::heading(run)?;
        }
        for (workload, _) in steps {
            let result = drive::run(&mut target, workload, options).map_err(|error| {
                let failure = target.daemon.as_mut().and_then(|daemon| daemon.failure());
                error.context(failure.unwrap_or_else(|| format!("workload {}", workload.name)))
            })?;
            terminal::workload(run, &result)?;
            run.workloads.push(result);
        }
    }
    Ok(())
}

fn settings(options: &Options) -> BTreeMap<String, String> {
    [
        ("seed", Some(options.seed.to_string())),
        ("batch rows", Some(options.batch_rows.to_string())),
        ("rows", options.rows.map(|rows| rows.to_string())),
        ("keys", options.keys.map(|keys| format!("{keys:?}").to_lowercase())),
        ("threads", options.threads.map(|threads| threads.to_string())),
        ("AMPs", options.amps.clone()),
        ("memory", options.memory.clone()),
        ("gatekeeper", options.gatekeeper.clone()),
    ]
    .into_iter()
    .filter_map(|(name, value)| Some((name.to_owned(), value?)))
    .collect()
}

fn write_reports(run: &Run, options: &Options) -> Result<()> {
    if let Some(path) = &options.json {
        write_file(path, &serde_json::to_vec(run)?)?;
    }
    if let Some(path) = &options.hdr_log {
        write_file(path, &report::interval_log::write(run)?)?;
    }
    if let Some(path) = &options.report {
        write_file(path, report::html::page(&[(String::new(), run)]).as_bytes())?;
    }
    Ok(())
}

fn write_file(path: &Path, contents: &[u8]) -> Result<()> {
    std::fs::write(path, contents).with_context(|| format!("cannot write {}", path.display()))
}
