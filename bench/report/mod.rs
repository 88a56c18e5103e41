//! A run's results, as they are written to JSON. Times are in seconds.

mod chart;
pub mod compare;
pub mod html;
pub mod interval_log;
pub mod terminal;
mod units;

use std::collections::BTreeMap;
use std::time::SystemTime;

use anyhow::Result;
use hdrhistogram::Histogram;
use hdrhistogram::serialization::{Deserializer, Serializer, V2Serializer};
use serde::{Deserialize, Serialize};

use crate::drive::recorder::{Interval, Tally, histogram};

pub const WRONG_ANSWER: &str = "wrong answer";
/// The percentiles in tables. The curve has each of them as a point.
const PERCENTILES: [f64; 5] = [50.0, 90.0, 99.0, 99.9, 99.99];

#[derive(Serialize, Deserialize, Default)]
pub struct Run {
    pub started: String,
    pub server: String,
    pub machine: String,
    /// The options that shape the load. It never holds a password.
    pub settings: BTreeMap<String, String>,
    /// What the device under the run's own daemon can do.
    pub device: Option<Bandwidth>,
    pub workloads: Vec<WorkloadResult>,
}

/// Bytes a second.
#[derive(Serialize, Deserialize, Clone, Copy)]
pub struct Bandwidth {
    pub read: f64,
    pub write: f64,
}

#[derive(Serialize, Deserialize)]
pub struct WorkloadResult {
    pub name: String,
    pub about: String,
    pub measurement: Measurement,
    pub sweep: Option<Sweep>,
    pub checks: Vec<CheckResult>,
    pub rows_per_amp: BTreeMap<String, Vec<u64>>,
}

#[derive(Serialize, Deserialize)]
pub struct Measurement {
    pub started: SystemTime,
    pub seconds: f64,
    pub warm_up_seconds: f64,
    pub interval_seconds: f64,
    pub connections: u32,
    pub pipeline: u32,
    /// `None` is a closed loop.
    pub rate: Option<f64>,
    pub operations: Vec<OperationResult>,
    /// The shares of its time that the busiest driver thread ran, and waited for a core.
    pub harness_running: f64,
    pub harness_waiting: f64,
    /// How much the daemon's lock counters grew, warm-up included.
    pub counters: BTreeMap<String, u64>,
    pub device: Option<Bandwidth>,
}

#[derive(Serialize, Deserialize)]
pub struct OperationResult {
    pub name: String,
    pub background: bool,
    pub count: u64,
    /// `count`, and the warm-up's as well.
    pub acknowledged: u64,
    pub unsent: u64,
    pub per_second: f64,
    /// Of a bulk load.
    pub rows_per_second: Option<f64>,
    pub errors: BTreeMap<String, Failure>,
    /// Pairs of percentile and latency, out to p99.999 and then the maximum.
    pub latency: Vec<(f64, f64)>,
    pub timeline: Vec<Moment>,
}

#[derive(Serialize, Deserialize)]
pub struct Moment {
    /// Which interval of the measurement this is. One in which nothing was answered is left out.
    pub index: u32,
    /// Operations, or a bulk load's rows.
    pub per_second: f64,
    pub p50: f64,
    pub p99: f64,
    /// The histogram, serialized, for the interval log.
    #[serde(skip)]
    latencies: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Failure {
    pub count: u64,
    pub example: String,
}

#[derive(Serialize, Deserialize)]
pub struct CheckResult {
    pub what: String,
    pub fault: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Sweep {
    pub p99_limit: f64,
    pub best_rate: Option<f64>,
    pub steps: Vec<SweepStep>,
}

#[derive(Serialize, Deserialize)]
pub struct SweepStep {
    pub rate: f64,
    pub achieved: f64,
    pub p99: f64,
    pub met: bool,
}

fn latency_at(latencies: &Histogram<u64>, percentile: f64) -> f64 {
    latencies.value_at_percentile(percentile) as f64 / 1e9
}

impl Moment {
    fn histogram(&self) -> Result<Histogram<u64>> {
        Ok(Deserializer::new().deserialize(&mut &self.latencies[..])?)
    }
}

impl OperationResult {
    /// Adds up what the threads saw of one operation.
    pub fn merge(
        tallies: Vec<Tally>,
        background: bool,
        seconds: f64,
        interval: f64,
    ) -> Result<OperationResult> {
        let name = tallies[0].name.clone();
        let (mut acknowledged, mut unsent, mut errors) = (0, 0, BTreeMap::<String, Failure>::new());
        let mut intervals: Vec<Interval> = Vec::new();
        for tally in tallies {
            acknowledged += tally.acknowledged;
            unsent += tally.unsent;
            intervals.extend(tally.intervals);
            for (kind, Failure { count, example }) in tally.errors {
                errors.entry(kind).or_insert(Failure { count: 0, example }).count += count;
            }
        }
        intervals.sort_by_key(|interval| interval.index);
        let (count, rows) =
            intervals.iter().fold((0, 0), |(count, rows), i| (count + i.count, rows + i.rows));
        let (mut all, mut timeline) = (histogram(), Vec::new());
        for parts in intervals.chunk_by(|a, b| a.index == b.index) {
            let (mut merged, mut latencies) = (histogram(), Vec::new());
            for part in parts {
                merged.add(Deserializer::new().deserialize::<u64, _>(&mut &part.latencies[..])?)?;
            }
            all.add(&merged)?;
            V2Serializer::new().serialize(&merged, &mut latencies)?;
            let per_second =
                parts.iter().map(|part| part.count.max(part.rows)).sum::<u64>() as f64 / interval;
            let (p50, p99) = (latency_at(&merged, 50.0), latency_at(&merged, 99.0));
            timeline.push(Moment { index: parts[0].index, per_second, p50, p99, latencies });
        }
        // Ten points for each nine, rounded so that 99.9 is exactly that.
        let curve = (0..=50).map(|step| (1e8 - 1e8 / 10f64.powf(f64::from(step) / 10.0)).round() / 1e6);
        let mut percentiles: Vec<f64> = curve.chain([50.0, 100.0]).filter(|_| !all.is_empty()).collect();
        percentiles.sort_by(f64::total_cmp);
        Ok(OperationResult {
            name,
            background,
            count,
            acknowledged,
            unsent,
            per_second: count as f64 / seconds,
            rows_per_second: (rows > 0).then(|| rows as f64 / seconds),
            errors,
            latency: percentiles.into_iter().map(|at| (at, latency_at(&all, at))).collect(),
            timeline,
        })
    }

    pub fn percentile(&self, percentile: f64) -> f64 {
        self.latency.iter().find(|(at, _)| *at >= percentile).map_or(0.0, |(_, latency)| *latency)
    }

    /// Rows a second for a bulk load, and operations a second for anything else.
    fn throughput(&self) -> f64 {
        self.rows_per_second.unwrap_or(self.per_second)
    }

    const HEADINGS: [&str; 10] =
        ["operation", "count", "per second", "p50", "p90", "p99", "p99.9", "p99.99", "max", "errors"];

    fn cells(&self) -> Vec<String> {
        let unit = if self.rows_per_second.is_some() { " rows" } else { "" };
        let mut cells =
            vec![self.name.clone(), units::whole(self.count), units::count(self.throughput()) + unit];
        cells.extend(PERCENTILES.into_iter().chain([100.0]).map(|at| units::time(self.percentile(at))));
        cells.push(units::whole(self.errors.values().map(|failure| failure.count).sum()));
        cells
    }
}

impl Measurement {
    pub fn foreground(&self) -> impl Iterator<Item = &OperationResult> {
        self.operations.iter().filter(|operation| !operation.background)
    }

    pub fn per_second(&self) -> f64 {
        self.foreground().map(|operation| operation.per_second).sum()
    }

    /// An answer was wrong, or an operation never worked.
    pub fn failed(&self) -> bool {
        let failed = |op: &OperationResult| {
            op.errors.contains_key(WRONG_ANSWER) || (op.acknowledged == 0 && !op.errors.is_empty())
        };
        self.operations.iter().any(failed)
    }

    fn describe(&self) -> String {
        let plural = if self.connections == 1 { "" } else { "s" };
        let mut parts = vec![format!("{} connection{plural}", self.connections)];
        parts.extend((self.pipeline > 1).then(|| format!("{} operations a Sync", self.pipeline)));
        parts.push(self.rate.map_or("closed loop".into(), |r| format!("open loop at {}/s", units::count(r))));
        parts.push(units::time(self.seconds));
        parts.join(", ")
    }
}

/// A line under a workload's table.
struct Note {
    label: &'static str,
    text: String,
    is_warning: bool,
}

impl WorkloadResult {
    pub fn failed(&self) -> bool {
        self.measurement.failed() || self.checks.iter().any(|check| check.fault.is_some())
    }

    fn notes(&self, device: Option<Bandwidth>) -> Vec<Note> {
        let (measurement, mut notes) = (&self.measurement, Vec::new());
        let mut note = |label, is_warning, text| notes.push(Note { label, text, is_warning });
        for op in &measurement.operations {
            for (kind, Failure { count, example }) in &op.errors {
                note("errors", true, format!("{}: {count} of {kind}, such as: {example}", op.name));
            }
            if op.unsent > 0 {
                let counted = "their latency counts only until the run ended";
                note(
                    "behind",
                    true,
                    format!("{}: {} were due and never sent; {counted}", op.name, op.unsent),
                );
            }
        }
        for CheckResult { what, fault } in &self.checks {
            match fault {
                Some(fault) => note("FAILED", true, format!("{what}: {fault}")),
                None => note("checked", false, what.clone()),
            }
        }
        if let Some(Sweep { p99_limit, best_rate, .. }) = &self.sweep {
            let best =
                best_rate.map_or("no rate that was tried".into(), |r| format!("{}/s", units::count(r)));
            note("sweep", best_rate.is_none(), format!("{best} keeps p99 under {}", units::time(*p99_limit)));
        }
        let counter = |name| measurement.counters.get(name).copied();
        if let (Some(messages), Some(grants)) = (counter("gatekeeper_messages"), counter("gatekeeper_grants"))
        {
            let rate = units::count(grants as f64 / (measurement.seconds + measurement.warm_up_seconds));
            let mut text = format!("the gatekeeper got {} messages", units::whole(messages));
            if grants > 0 {
                text += &format!(" and made {rate} grants a second");
            }
            if let Some(waits) = counter("lock_waits") {
                text += &format!("; {} lock waits", units::whole(waits));
                if let Some(microseconds) = counter("lock_wait_microseconds").filter(|_| waits > 0) {
                    text +=
                        &format!(" of {} on average", units::time(microseconds as f64 / 1e6 / waits as f64));
                }
            }
            note("locks", false, text);
        }
        if let Some((used, device)) = measurement.device.zip(device).filter(|(u, _)| u.read + u.write > 1e5) {
            let share =
                |used: f64, most: f64| format!("{:.0} MB/s ({:.0}%)", used / 1e6, 100.0 * used / most);
            let (write, read) = (share(used.write, device.write), share(used.read, device.read));
            note("device", false, format!("wrote {write} and read {read} of its measured bandwidth"));
        }
        let (running, waiting) = (100.0 * measurement.harness_running, 100.0 * measurement.harness_waiting);
        let usage =
            format!("its busiest thread ran {running:.0}% of the time and waited {waiting:.0}% for a core");
        if running + waiting >= 90.0 {
            let fix =
                if running >= 75.0 { "raise --threads or --pipeline" } else { "give it a core of its own" };
            note("harness", true, format!("the harness was a bottleneck: {usage}; {fix}"));
        } else {
            note("harness", false, usage);
        }
        notes
    }
}
