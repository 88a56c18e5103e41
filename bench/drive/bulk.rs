//! Bulk loads: one COPY, and so one commit, for each batch.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use ampdb_client::{Connection, Error};
use anyhow::Result;

use super::recorder::{Tally, Window};
use crate::report::WRONG_ANSWER;
use crate::workload::table::LiveTable;

/// Memory for batches that are encoded before the clock starts.
const READY_BYTES: usize = 1 << 30;

pub struct Load {
    table: Arc<LiveTable>,
    /// The load ends when the table has this many rows.
    limit: u64,
    batch_rows: u64,
    /// PostgreSQL has no Arrow COPY, and gets CSV.
    arrow: bool,
    ready: Vec<Vec<u8>>,
}

impl Load {
    pub fn new(table: &Arc<LiveTable>, limit: u64, batch_rows: u64, arrow: bool) -> Load {
        Load { table: table.clone(), limit, batch_rows, arrow, ready: Vec::new() }
    }

    /// Encodes an empty table's first batches now, so that the server has the cores to itself later.
    pub fn encode_ahead(&mut self, stopped: impl Fn() -> bool) -> Result<()> {
        let (mut bytes, mut start) = (0, 0);
        while bytes < READY_BYTES && start < self.limit && !stopped() {
            let (mut batch, end) = (Vec::new(), self.limit.min(start + self.batch_rows));
            self.encode(start..end, &mut batch)?;
            batch.shrink_to_fit();
            (bytes, start) = (bytes + batch.len(), end);
            self.ready.push(batch);
        }
        Ok(())
    }

    fn encode(&self, rows: Range<u64>, out: &mut Vec<u8>) -> Result<()> {
        out.clear();
        if self.arrow { self.table.write_arrow(rows, out) } else { self.table.write_csv(rows, out) }
    }

    pub fn run(&self, mut connection: Connection, window: &Window) -> Result<Vec<Tally>> {
        let format = if self.arrow { "arrow" } else { "csv" };
        let sql = format!("COPY {} FROM STDIN (FORMAT {format})", self.table.sql_name);
        let (mut tally, mut buffer) = (Tally::new("batch"), Vec::new());
        while Instant::now() < window.ends && !window.stopped() {
            let rows = self.table.claim(self.batch_rows, self.limit);
            if rows.is_empty() {
                break;
            }
            let count = rows.end - rows.start;
            let batch = match self.ready.get((rows.start / self.batch_rows) as usize) {
                Some(batch) => batch,
                None => self.encode(rows, &mut buffer).map(|()| &buffer)?,
            };
            let sent = Instant::now();
            let copied = connection.copy_in(&sql).and_then(|()| connection.copy_data(batch));
            match copied.and_then(|()| connection.copy_done()) {
                Ok(stored) if stored == count => tally.succeed(window, sent, Instant::now(), count),
                Ok(stored) => tally.fail(WRONG_ANSWER, &format!("{stored} of {count} rows were stored")),
                Err(error @ Error::Server(_)) => tally.fail(&super::error_kind(&error), &error.to_string()),
                Err(error) => return Err(error.into()),
            }
            window.done.fetch_add(1, Ordering::Relaxed);
        }
        self.table.has_gaps.fetch_or(!tally.errors.is_empty(), Ordering::Relaxed);
        Ok(vec![tally])
    }
}
