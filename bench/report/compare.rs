//! Two runs, side by side.

use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::{Run, html, terminal, units};

fn read(path: &Path) -> Result<Run> {
    let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    serde_json::from_slice(&text)
        .with_context(|| format!("{} is not from `ampdb bench --json`", path.display()))
}

pub fn run(
    before_path: &Path,
    after_path: &Path,
    fail_over: Option<f64>,
    report: Option<&Path>,
) -> Result<()> {
    let (before, after) = (read(before_path)?, read(after_path)?);
    let (mut rows, mut regressions) = (Vec::new(), Vec::new());
    for old in &before.workloads {
        let Some(new) = after.workloads.iter().find(|new| new.name == old.name) else {
            regressions.push(format!("{} was not run", old.name));
            continue;
        };
        regressions.extend(new.failed().then(|| format!("{} failed its checks", new.name)));
        for old_op in &old.measurement.operations {
            let Some(new_op) = new.measurement.operations.iter().find(|op| op.name == old_op.name) else {
                continue;
            };
            let name = format!("{}: {}", old.name, old_op.name);
            let mut row = vec![name.clone()];
            let mut compare = |old: f64, new: f64, show: fn(f64) -> String| {
                let change = if old > 0.0 { 100.0 * (new / old - 1.0) } else { 0.0 };
                row.extend([format!("{} → {}", show(old), show(new)), format!("{change:+.0}%")]);
                change
            };
            let rate = compare(old_op.throughput(), new_op.throughput(), units::count);
            compare(old_op.percentile(50.0), new_op.percentile(50.0), units::time);
            let p99 = compare(old_op.percentile(99.0), new_op.percentile(99.0), units::time);
            for (worse, what) in [(-rate, "rate fell"), (p99, "p99 rose")] {
                if fail_over.is_some_and(|limit| worse > limit) {
                    regressions.push(format!("{name}: {what} by {worse:.0}%"));
                }
            }
            rows.push(row);
        }
    }
    ensure!(!rows.is_empty(), "the two runs have no operation in common");
    let mut out = io::stdout().lock();
    terminal::table(&mut out, &["operation", "per second", "", "p50", "", "p99", ""], &rows)?;
    out.flush()?;
    if let Some(path) = report {
        let label = |path: &Path| path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let runs = [(label(before_path), &before), (label(after_path), &after)];
        crate::write_file(path, html::page(&runs).as_bytes())?;
    }
    ensure!(fail_over.is_none() || regressions.is_empty(), "regressions:\n  {}", regressions.join("\n  "));
    Ok(())
}
