//! Runs one workload: makes its tables, measures it, and checks what it left behind.

mod bulk;
mod measure;
pub mod recorder;
mod requests;
mod schedule;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::HumanCount;

use crate::report::{CheckResult, Measurement, Sweep, SweepStep, WorkloadResult};
use crate::target::Target;
use crate::workload::statement::Template;
use crate::workload::{Check, Workload, tpch};
use crate::{Options, machine};
use bulk::Load;
use measure::Plan;

const SWEEP_STEPS: usize = 7;
/// Filling a table ends when it is full, not by the clock.
const NO_LIMIT: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn run(target: &mut Target, workload: &Workload, options: &Options) -> Result<WorkloadResult> {
    make_tables(target, workload, options)?;
    let plan = plan(target, workload, options)?;
    let before = workload.checks.iter().map(|check| evaluate(target, check)).collect::<Result<Vec<_>>>()?;
    let (mut measurements, sweep) = match options.sweep {
        Some(limit) if !plan.foreground.is_empty() => sweep(target, &plan, limit)?,
        _ => (vec![plan.measure(target, options.rate.filter(|_| !plan.foreground.is_empty()))?], None),
    };
    drop(plan);
    let checks = check(target, workload, &before, &measurements)?;

    let mut rows_per_amp = BTreeMap::new();
    if target.is_ampdb {
        let generated = workload.tables.iter().map(|table| table.name.as_str());
        for name in generated.chain(tpch::TABLES.iter().map(|table| table.0).filter(|_| workload.needs_tpch))
        {
            rows_per_amp.insert(name.to_owned(), target.rows_per_amp(name)?);
        }
    }
    // A wrong answer at any step of a sweep is the one to show.
    let wrong = measurements.iter().position(Measurement::failed);
    let best = sweep.as_ref().and_then(|sweep| measurements.iter().position(|m| m.rate == sweep.best_rate));
    let measurement = measurements.swap_remove(wrong.or(best).unwrap_or(0));
    let (name, about) = (workload.name.clone(), workload.about.clone());
    Ok(WorkloadResult { name, about, measurement, sweep, checks, rows_per_amp })
}

fn make_tables(target: &mut Target, workload: &Workload, options: &Options) -> Result<()> {
    if workload.needs_tpch {
        eprintln!("Loading TPC-H at scale {}", options.scale);
        target.load_tpch(options.scale)?;
    }
    for table in &workload.tables {
        let is_loaded = workload.load.as_ref() == Some(&table.name);
        let (live, is_new) = target.table(table, is_loaded, options)?;
        if is_new && live.table.rows > 0 && !(is_loaded && workload.operations.is_empty()) {
            let fill = Plan {
                label: format!("filling {}", table.name),
                load: Some(Load::new(&live, live.table.rows, options.batch_rows, target.is_ampdb)),
                connections: 2,
                duration: NO_LIMIT,
                ..Plan::default()
            };
            if let Some(failure) = fill.measure(target, None)?.operations[0].errors.values().next() {
                bail!("cannot fill table {}: {}", table.name, failure.example);
            }
            target.analyze(&live.sql_name)?;
        }
    }
    Ok(())
}

fn plan(target: &Target, workload: &Workload, options: &Options) -> Result<Plan> {
    let only_loads = workload.operations.is_empty();
    let duration = options.duration.unwrap_or(Duration::from_secs(workload.seconds.unwrap_or(5).into()));
    let mut plan = Plan {
        label: workload.name.clone(),
        in_turn: workload.in_turn,
        connections: options.connections.or(workload.connections).unwrap_or(16),
        threads: options.threads.unwrap_or(machine::cores().div_ceil(4)),
        pipeline: if only_loads { 1 } else { options.pipeline },
        seed: options.seed,
        warm_up: if only_loads { Duration::ZERO } else { options.warm_up.unwrap_or(duration / 5) },
        duration,
        timeout: options.timeout,
        ..Plan::default()
    };
    for operation in &workload.operations {
        let name = &operation.name;
        let template = Template::new(operation, &target.scope, options.keys.unwrap_or(workload.keys))
            .with_context(|| format!("operation {name}"))?;
        ensure!(
            operation.background || options.pipeline == 1 || template.statements.len() == 1,
            "operation {name} has several statements, each of which waits for the last; leave out --pipeline"
        );
        if operation.background { &mut plan.background } else { &mut plan.foreground }.push(template);
    }
    if let Some(table) = workload.load.as_ref().map(|name| &target.scope.tables[name]) {
        let limit = if only_loads { table.table.rows } else { u64::MAX };
        let load = plan.load.insert(Load::new(table, limit, options.batch_rows, target.is_ampdb));
        if only_loads {
            load.encode_ahead(|| target.stop.load(Ordering::Relaxed))?;
        }
    }
    Ok(plan)
}

/// Bisects between no load and a little more than a closed loop gets.
fn sweep(target: &mut Target, plan: &Plan, limit: Duration) -> Result<(Vec<Measurement>, Option<Sweep>)> {
    let mut measurements = vec![plan.measure(target, None)?];
    let (mut low, mut high) = (0.0, measurements[0].per_second() * 1.1);
    let mut sweep = Sweep { p99_limit: limit.as_secs_f64(), best_rate: None, steps: Vec::new() };
    for _ in 0..SWEEP_STEPS {
        let rate = ((low + high) / 2.0).max(0.1);
        let measurement = plan.measure(target, Some(rate))?;
        let p99 = measurement.foreground().map(|operation| operation.percentile(99.0)).fold(0.0, f64::max);
        let kept_up = measurement.foreground().all(|op| op.unsent == 0 && op.errors.is_empty());
        let met = kept_up && p99 <= sweep.p99_limit;
        if met {
            (low, sweep.best_rate) = (rate, Some(rate));
        } else {
            high = rate;
        }
        sweep.steps.push(SweepStep { rate, achieved: measurement.per_second(), p99, met });
        measurements.push(measurement);
    }
    sweep.steps.sort_by(|a, b| a.rate.total_cmp(&b.rate));
    Ok((measurements, Some(sweep)))
}

fn evaluate(target: &mut Target, check: &Check) -> Result<i128> {
    let sql = target.scope.expand(&check.sql, |name| bail!("{{{name}}} in a check is not a table"))?;
    let value =
        target.connection.value(&sql).with_context(|| format!("cannot run the check {}", check.sql))?;
    value.map_or(Ok(0), |value| value.parse()).with_context(|| format!("{} is not a whole number", check.sql))
}

fn check(
    target: &mut Target,
    workload: &Workload,
    before: &[i128],
    measurements: &[Measurement],
) -> Result<Vec<CheckResult>> {
    let mut results = Vec::new();
    for name in &workload.intact {
        let table = target.scope.tables[name].clone();
        if !table.has_gaps.load(Ordering::Relaxed) {
            target.analyze(&table.sql_name)?;
            let (sql, right) = table.totals();
            let found = target.connection.query(&sql)?.concat();
            let rows = HumanCount(table.len());
            let what = format!("{name} holds the {rows} rows that were sent, by count and sums");
            let fault = (found != right)
                .then(|| format!("found {}, not {}", requests::show(found), requests::show(right)));
            results.push(CheckResult { what, fault });
        }
    }
    for (check, before) in workload.checks.iter().zip(before) {
        let operations = measurements.iter().flat_map(|measurement| &measurement.operations);
        let right: u64 =
            operations.filter(|op| check.grows_by.contains(&op.name)).map(|op| op.acknowledged).sum();
        let grown = evaluate(target, check)? - before;
        let fault = (grown != i128::from(right)).then(|| format!("it grew by {grown}"));
        results.push(CheckResult { what: format!("{} grows by {right}", check.sql), fault });
    }
    Ok(results)
}

fn error_kind(error: &ampdb_client::Error) -> String {
    format!("SQLSTATE {}", error.sqlstate().unwrap_or_default())
}
