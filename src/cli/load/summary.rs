//! What a load prints when it has committed.

use std::io::{self, Write};
use std::time::Duration;

use ampdb_client::Connection;
use anyhow::Result;
use indicatif::HumanCount;

use super::Args;
use super::send::Counts;
use crate::connect::{TableArg, literal};

const BAR_WIDTH: u64 = 30;
/// With fewer rows for each AMP than this, chance alone makes them uneven.
const ROWS_TO_JUDGE: u64 = 100;
/// The fullest AMP's rows over the average.
const BAD_SKEW: f64 = 1.5;

pub fn print(args: &Args, counts: &Counts, time: Duration, rows_per_amp: &[u64]) -> io::Result<()> {
    let Counts { read, loaded, skipped, replaced, rejected, empty } = *counts;
    let [read, loaded, skipped, replaced, rejected] =
        [read, loaded, skipped, replaced, rejected].map(HumanCount);
    let (seconds, mut out) = (time.as_secs_f64(), io::stdout().lock());
    writeln!(
        out,
        "{}: {read} read, {loaded} loaded, {skipped} skipped, {replaced} replaced, {rejected} rejected in {seconds:.2} s",
        args.table
    )?;
    if empty > 0 {
        writeln!(
            out,
            "{} empty rows were left out; --keep-empty-rows loads them as NULLs",
            HumanCount(empty)
        )?;
    }
    if counts.rejected > 0 {
        writeln!(out, "The rejected rows are in {}", args.error_table())?;
    }
    let (total, most) = (rows_per_amp.iter().sum::<u64>(), rows_per_amp.iter().copied().fold(1, u64::max));
    let width = HumanCount(most).to_string().len();
    for (amp, rows) in rows_per_amp.iter().enumerate() {
        let bar = "#".repeat((rows * BAR_WIDTH).div_ceil(most) as usize);
        writeln!(out, "  AMP {amp:<3}{:>width$} rows  {bar}", HumanCount(*rows).to_string())?;
    }
    let amps = rows_per_amp.len() as u64;
    let skew = (most * amps) as f64 / total as f64;
    if total >= ROWS_TO_JUDGE * amps.max(1) && skew >= BAD_SKEW {
        eprintln!(
            "warning: the primary index is skewed: the fullest AMP has {skew:.1} times the average, and every scan \
             waits for it. Choose columns with more distinct values."
        );
    }
    Ok(())
}

pub fn rows_per_amp(connection: &mut Connection, table: &TableArg) -> Result<Vec<u64>> {
    let database = table.database.as_deref().map_or("current_database()".into(), literal);
    let rows = connection.query(&format!(
        "SELECT RowCount FROM DBC.TableSizeV \
         WHERE LOWER(DatabaseName) = LOWER({database}) AND LOWER(TableName) = LOWER({}) ORDER BY Vproc",
        literal(&table.table)
    ))?;
    Ok(rows.into_iter().flatten().flatten().map(|rows| rows.parse()).collect::<Result<_, _>>()?)
}
