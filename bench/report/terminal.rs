//! Results as text.

use std::io::{self, Write};

use super::{OperationResult, Run, WorkloadResult};

pub fn heading(run: &Run) -> io::Result<()> {
    let mut out = io::stdout().lock();
    run.facts().iter().try_for_each(|(name, value)| writeln!(out, "{name:<9}{value}"))
}

pub fn workload(run: &Run, result: &WorkloadResult) -> io::Result<()> {
    let mut out = io::stdout().lock();
    let colon = if result.about.is_empty() { "" } else { ": " };
    writeln!(out, "\n{}{colon}{} ({})", result.name, result.about, result.measurement.describe())?;
    let rows: Vec<_> = result.measurement.operations.iter().map(OperationResult::cells).collect();
    table(&mut out, &OperationResult::HEADINGS, &rows)?;
    for note in result.notes(run.device) {
        writeln!(out, "  {}: {}", note.label, note.text)?;
    }
    Ok(())
}

/// The first column is aligned left, and the others right.
pub fn table(out: &mut impl Write, headings: &[&str], rows: &[Vec<String>]) -> io::Result<()> {
    let headings: Vec<String> = headings.iter().map(|heading| heading.to_string()).collect();
    let lines = || [&headings].into_iter().chain(rows);
    let width = |column: usize| lines().map(|line| line[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<usize> = (0..headings.len()).map(width).collect();
    for line in lines() {
        write!(out, "  {:<1$}", line[0], widths[0])?;
        line.iter().zip(&widths).skip(1).try_for_each(|(cell, width)| write!(out, "  {cell:>width$}"))?;
        writeln!(out)?;
    }
    Ok(())
}

impl Run {
    /// What was measured, and where.
    pub(super) fn facts(&self) -> Vec<(&'static str, String)> {
        let settings: Vec<_> = self.settings.iter().map(|(name, value)| format!("{name} {value}")).collect();
        let mut facts = vec![("server", self.server.clone()), ("machine", self.machine.clone())];
        facts.extend(self.device.map(|device| {
            ("device", format!("writes {:.0} MB/s, reads {:.0} MB/s", device.write / 1e6, device.read / 1e6))
        }));
        facts.push(("settings", settings.join(", ")));
        facts
    }
}
