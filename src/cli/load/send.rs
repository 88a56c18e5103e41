//! Sends a file's batches, inside the load's transaction, and accounts for every row.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ampdb_client::{Connection, Error, Notice};
use anyhow::{Result, bail, ensure};
use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use indicatif::{HumanCount, ProgressBar};

use super::convert::{Batch, Destination};
use super::copy::Copy;
use super::duplicates::Duplicates;
use super::records::Fault;
use super::source::{Kind, Source};
use super::{Args, OnConflict};
use crate::connect::identifier;

/// Of a record, or a reason, in the error table.
const MAX_KEPT_CHARACTERS: usize = 1 << 20;
/// Bad rows wait for the end of their COPY. When they take this much, it is ended early.
const HELD_FAULT_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Counts {
    pub read: u64,
    pub loaded: u64,
    pub skipped: u64,
    pub replaced: u64,
    pub rejected: u64,
    pub empty: u64,
}

/// A row that ends the load.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadRow(String);

pub struct Sender<'a> {
    pub connection: &'a mut Connection,
    pub args: &'a Args,
    pub progress: &'a ProgressBar,
    pub interrupted: &'a AtomicBool,
    pub counts: Counts,
}

/// The server's error, if it is about a row: bad data, or a broken constraint.
pub fn refusal(error: &anyhow::Error) -> Option<&Notice> {
    let Error::Server(notice) = error.downcast_ref()? else { return None };
    (notice.sqlstate.starts_with("22") || notice.sqlstate.starts_with("23")).then_some(notice)
}

impl Sender<'_> {
    fn statement(&self, destinations: &[Destination]) -> String {
        let columns = destinations.iter().filter_map(Destination::column).map(|to| identifier(&to.name));
        let columns = columns.collect::<Vec<_>>().join(", ");
        let conflict = match self.args.on_conflict {
            OnConflict::Error => "error",
            OnConflict::Skip => "skip",
            OnConflict::Replace => "replace",
        };
        format!(
            "COPY {} ({columns}) FROM STDIN (FORMAT arrow, ON_CONFLICT {conflict})",
            self.args.table.sql()
        )
    }

    fn note_read(&mut self, batch: &Batch) -> Result<()> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        self.counts.read += (batch.rows.num_rows() + batch.faults.len()) as u64;
        self.counts.empty += batch.empty_rows;
        self.progress.set_message(format!("{} rows", HumanCount(self.counts.read)));
        Ok(())
    }

    /// The server's count leaves out the rows that it skipped, and a notice says how many it replaced.
    fn note_stored(&mut self, sent: u64, stored: u64) {
        let replaced = self.connection.take_notices().iter().find_map(|notice| {
            notice.message.strip_suffix(" replaced")?.rsplit(' ').next()?.parse::<u64>().ok()
        });
        self.counts.loaded += stored - replaced.unwrap_or(0);
        self.counts.skipped += sent - stored;
        self.counts.replaced += replaced.unwrap_or(0);
    }

    /// The fast way: the whole file as one COPY, which fails if the server refuses any row.
    pub fn stream(
        &mut self,
        source: &Source,
        destinations: &[Destination],
        duplicates: &mut Duplicates,
    ) -> Result<()> {
        let sql = self.statement(destinations);
        let (mut copy, mut faults, mut fault_bytes) = (Copy::default(), Vec::new(), 0);
        source.batches(destinations, self.progress, |batch| {
            let batch = duplicates.take_from(batch)?;
            self.note_read(&batch)?;
            fault_bytes += batch.faults.iter().map(|f| f.record.len() + f.reason.len()).sum::<usize>();
            faults.extend(batch.faults);
            self.allow(source, &faults)?;
            copy.send(self.connection, &sql, &batch.rows)?;
            if fault_bytes > HELD_FAULT_BYTES {
                self.finish(std::mem::take(&mut copy))?;
                self.reject(source, &std::mem::take(&mut faults))?;
                fault_bytes = 0;
            }
            Ok(())
        })?;
        self.finish(copy)?;
        self.reject(source, &faults)
    }

    fn finish(&mut self, copy: Copy) -> Result<()> {
        let (sent, stored) = (copy.rows, copy.finish(self.connection)?);
        self.note_stored(sent, stored);
        Ok(())
    }

    /// A COPY for each batch. One that the server refuses is halved until the rows at fault are found,
    /// which works alike for keys, CHECK constraints and whatever else only the server knows.
    pub fn sift(&mut self, source: &Source, destinations: &[Destination]) -> Result<()> {
        let sql = self.statement(destinations);
        source.batches(destinations, self.progress, |mut batch| {
            self.note_read(&batch)?;
            let mut faults = std::mem::take(&mut batch.faults);
            let (rows, mut start) = (batch.rows.num_rows(), 0);
            let mut step = rows;
            while start < rows {
                let end = rows.min(start + step);
                match self.try_rows(&sql, &batch, start..end)? {
                    None => (start, step) = (end, step.saturating_mul(2).min(rows)),
                    Some(_) if end - start > 1 => step = (end - start) / 2,
                    Some(reason) => {
                        faults.push(batch.fault(start, reason));
                        start = end;
                        if self.counts.rejected + faults.len() as u64 > self.args.max_errors {
                            break;
                        }
                    }
                }
            }
            faults.sort_by_key(|fault| fault.line);
            self.allow(source, &faults)?;
            self.reject(source, &faults)
        })
    }

    /// The server's reason, if it refuses the rows.
    fn try_rows(&mut self, sql: &str, batch: &Batch, rows: Range<usize>) -> Result<Option<String>> {
        ensure!(!self.interrupted.load(Ordering::Relaxed), "interrupted");
        self.connection.query("SAVEPOINT batch")?;
        let error = match Copy::whole(self.connection, sql, &batch.rows.slice(rows.start, rows.len())) {
            Ok(stored) => {
                self.note_stored(rows.len() as u64, stored);
                self.connection.query("RELEASE SAVEPOINT batch")?;
                return Ok(None);
            }
            Err(error) => error,
        };
        let Some(notice) = refusal(&error) else { return Err(error) };
        self.connection.query("ROLLBACK TO SAVEPOINT batch; RELEASE SAVEPOINT batch")?;
        Ok(Some(notice.message.clone()))
    }

    fn allow(&self, source: &Source, faults: &[Fault]) -> Result<()> {
        let most = self.args.max_errors;
        let Some(Fault { line, column, reason, .. }) = faults.get((most - self.counts.rejected) as usize)
        else {
            return Ok(());
        };
        let unit = if let Kind::Columnar(_) = source.kind { "row" } else { "line" };
        let column = column.as_ref().map_or(String::new(), |name| format!(", column {name}"));
        let limit = if most > 0 {
            format!("; that is more bad rows than --max-errors {most} allows")
        } else {
            String::new()
        };
        bail!(BadRow(format!("{}, {unit} {line}{column}: {reason}{limit}", source.name)))
    }

    fn reject(&mut self, source: &Source, faults: &[Fault]) -> Result<()> {
        if faults.is_empty() {
            return Ok(());
        }
        let table = self.args.error_table().sql();
        if self.counts.rejected == 0 {
            self.connection.query(&format!(
                "CREATE MULTISET TABLE IF NOT EXISTS {table} (loaded_at TIMESTAMP WITH TIME ZONE DEFAULT \
                 CURRENT_TIMESTAMP, file TEXT, line BIGINT, column_name TEXT, reason TEXT, record TEXT) \
                 NO PRIMARY INDEX"
            ))?;
        }
        let texts = |text: &dyn Fn(&Fault) -> Option<&str>| -> ArrayRef {
            let kept =
                |text: &str| text.chars().take(MAX_KEPT_CHARACTERS).collect::<String>().replace('\0', "\\0");
            Arc::new(faults.iter().map(|fault| text(fault).map(kept)).collect::<StringArray>())
        };
        let rows = RecordBatch::try_from_iter([
            ("file", Arc::new(StringArray::from(vec![&*source.name; faults.len()])) as ArrayRef),
            ("line", Arc::new(Int64Array::from_iter_values(faults.iter().map(|fault| fault.line as i64)))),
            ("column_name", texts(&|fault| fault.column.as_deref())),
            ("reason", texts(&|fault| Some(&fault.reason))),
            ("record", texts(&|fault| Some(&fault.record))),
        ])?;
        let sql = format!("COPY {table} (file, line, column_name, reason, record) FROM STDIN (FORMAT arrow)");
        // Not the server's error any more, so that it is not taken for a fault of the load's own rows.
        let stored = Copy::whole(self.connection, &sql, &rows);
        self.counts.rejected +=
            stored.map_err(|error| anyhow::anyhow!("cannot write to {table}: {error:#}"))?;
        Ok(())
    }
}
