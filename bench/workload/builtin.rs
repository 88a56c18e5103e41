//! The workloads that have names.

use anyhow::Result;

use super::answers::Answer;
use super::{Workload, tpch};

/// `gatekeeper` stands for the two lock workloads under each of the gatekeeper's placements.
pub const NAMES: &[&str] = &[
    "load",
    "scan",
    "lookup",
    "insert",
    "update",
    "ycsb-a",
    "ycsb-b",
    "ycsb-c",
    "ycsb-f",
    "tpch",
    "contention",
    "ingest",
    "table-locks",
    "row-locks",
    "gatekeeper",
];

pub const DEFAULT: &[&str] = &["load", "scan", "lookup", "insert", "gatekeeper"];

macro_rules! files {
    ($($name:literal),+) => { concat!($(include_str!(concat!("builtin/", $name, ".toml"))),+) };
}

pub fn find(name: &str, tpch_scale: f64) -> Option<Result<Workload>> {
    let parse = |text| Workload::parse(name, text);
    Some(match name {
        "load" => parse(files!("load", "events")),
        "lookup" => parse(files!("lookup", "events")),
        "insert" => parse(files!("insert", "events")),
        "update" => parse(files!("update")),
        "contention" => parse(files!("contention")),
        "ingest" => parse(files!("ingest")),
        "table-locks" => parse(files!("table-locks", "locked")),
        "row-locks" => parse(files!("row-locks", "locked")),
        "scan" => parse(files!("scan", "events")).map(|mut scan| {
            scan.operations[0].answer = Some(Answer::FilteredSum);
            scan.operations[1].answer = Some(Answer::SumsByKind);
            scan
        }),
        "ycsb-a" => ycsb(name, "half reads, half updates", [50, 50, 0]),
        "ycsb-b" => ycsb(name, "95% reads, 5% updates", [95, 5, 0]),
        "ycsb-c" => ycsb(name, "reads only", [100, 0, 0]),
        "ycsb-f" => ycsb(name, "half reads, half read-modify-writes", [50, 0, 50]),
        "tpch" => Ok(tpch::workload(tpch_scale)),
        _ => return None,
    })
}

fn ycsb(name: &str, mix: &str, weights: [u32; 3]) -> Result<Workload> {
    let mut workload = Workload::parse(name, files!("ycsb"))?;
    workload.about = format!("YCSB on rows of 1 KB: {mix}");
    for (operation, weight) in workload.operations.iter_mut().zip(weights) {
        operation.weight = Some(weight);
    }
    workload.operations.retain(|operation| operation.weight != Some(0));
    Ok(workload)
}
