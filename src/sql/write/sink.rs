//! Bulk writes to a table and its subtables, from any number of AMPs at once.

use std::sync::Arc;

use ampdb_engine::{Conflict, Load, LoadCounts, LoadWriter, Reservation, Transaction, Wait, memory};
use ampdb_rows::{Result, Rounding, Value};
use arrow::array::{ArrayRef, RecordBatch};
use parking_lot::Mutex;

use super::Target;

type Removal = (usize, Vec<ArrayRef>);

#[derive(Clone)]
pub(crate) struct Sink {
    pub target: Arc<Target>,
    /// The table's, then each subtable's.
    loads: Vec<Load>,
    /// Entries to take out: the subtable's number and its key's columns. They go as points, because the
    /// engine's bulk path needs Row IDs.
    removals: Arc<Mutex<Vec<Removal>>>,
    /// For what the statement holds until its end.
    memory: Arc<Mutex<Reservation>>,
    skips_rows: bool,
}

impl Sink {
    /// A table with subtables takes only `Conflict::Error` and `SkipDuplicateRows`.
    pub fn new(txn: &mut Transaction, target: &Arc<Target>, conflict: Conflict) -> Sink {
        let skips_rows = matches!(conflict, Conflict::SkipDuplicateRows);
        let loads = target.tables().map(|table| txn.load(table, conflict.clone())).collect();
        Sink {
            target: target.clone(),
            loads,
            removals: Arc::default(),
            memory: Arc::new(Mutex::new(memory().nothing())),
            skips_rows,
        }
    }

    pub fn hold(&self, bytes: usize) -> Result<()> {
        self.memory.lock().grow(bytes as u64)
    }

    pub fn writer(&self) -> SinkWriter {
        SinkWriter { sink: self.clone(), writers: self.loads.iter().map(Load::writer).collect() }
    }

    /// Needs no lock.
    pub async fn stage(&self, txn: &mut Transaction) -> Result<()> {
        for load in &self.loads {
            txn.stage(load).await.map_err(|error| self.target.explain_duplicate(error))?;
        }
        Ok(())
    }

    /// Checks the keys, under WRITE locks on the target's tables.
    pub async fn admit(self, txn: &mut Transaction, wait: Wait) -> Result<LoadCounts> {
        let mut loads = self.loads.into_iter();
        let counts = txn.admit(loads.next().expect("the table's own load")).await?;
        let removals = std::mem::take(&mut *self.removals.lock());
        for (number, keys) in removals {
            let subtable = self.target.subtables().nth(number).expect("it was counted among them");
            let removal = |row| subtable.removal(keys.iter().map(|array| Value::at(array, row)).collect());
            txn.points((0..keys[0].len()).map(removal).collect(), wait, false)
                .await
                .map_err(|failure| failure.error)?;
        }
        for (load, subtable) in loads.zip(self.target.subtables()) {
            let entries = txn.admit(load).await.map_err(|error| self.target.explain_duplicate(error))?;
            // Rows that differ only outside the subtable's columns make equal entries.
            if self.skips_rows && entries.inserted != counts.inserted {
                let key = subtable.table.columns.iter().take(subtable.key_columns().len());
                let key = crate::compose::listed(key.map(|column| &column.name));
                return Err(self.target.duplicate(&format!("for ({key})")));
            }
        }
        Ok(counts)
    }
}

/// One AMP's way into a sink.
pub(crate) struct SinkWriter {
    sink: Sink,
    writers: Vec<LoadWriter>,
}

impl SinkWriter {
    pub async fn insert(&mut self, batch: RecordBatch) -> Result<()> {
        self.add_entries(&batch).await?;
        self.writers[0].insert(batch).await
    }

    /// `old` may be empty if there is no subtable.
    pub async fn delete(&mut self, row_ids: &[u64], old: &[ArrayRef]) -> Result<()> {
        self.remove_entries(old)?;
        self.writers[0].delete(row_ids).await
    }

    /// The primary index must stay as it is. `old` is given if a secondary key may have changed.
    pub async fn update(
        &mut self,
        row_ids: &[u64],
        old: Option<&[ArrayRef]>,
        new: RecordBatch,
    ) -> Result<()> {
        if let Some(old) = old {
            self.remove_entries(old)?;
            self.add_entries(&new).await?;
        }
        self.writers[0].update(row_ids, new).await
    }

    async fn add_entries(&mut self, batch: &RecordBatch) -> Result<()> {
        for (writer, subtable) in self.writers[1..].iter_mut().zip(self.sink.target.subtables()) {
            let arrays: Vec<_> =
                subtable.columns.iter().map(|&column| batch.column(column).clone()).collect();
            writer.insert(subtable.table.conform(&arrays, Rounding::Refuse)?).await?;
        }
        Ok(())
    }

    fn remove_entries(&self, old: &[ArrayRef]) -> Result<()> {
        for (number, subtable) in self.sink.target.subtables().enumerate() {
            let keys: Vec<_> = subtable.key_columns().iter().map(|&column| old[column].clone()).collect();
            self.sink
                .hold(keys.iter().map(|array| array.to_data().get_slice_memory_size().unwrap_or(0)).sum())?;
            self.sink.removals.lock().push((number, keys));
        }
        Ok(())
    }

    pub async fn finish(self) -> Result<()> {
        for writer in self.writers {
            writer.finish().await?;
        }
        Ok(())
    }
}
