//! Splits batches by owner. It copies no value: each owner reads its rows from the batch itself.

use std::collections::VecDeque;

use ampdb_bynet::{self as bynet, Answer, Priority, yield_if_needed};
use ampdb_rows::{BucketMap, Code, Error, Result, RowHash, Slice, hash};
use ampdb_storage::{Part, order::by_part};
use arrow::array::{ArrayRef, RecordBatch};

use super::{
    Intake, Load,
    intake::{Kind, Share},
};
use crate::amp::amp;

/// A larger batch is cut up, so that no step on it takes long.
const BATCH_ROWS: usize = 128 << 10;
/// The writer's credit: how much it may have sent that owners have not yet taken in.
const CREDIT_BYTES: usize = 24 << 20;
const CREDIT_BATCHES: usize = 64;
/// Rows of a table with no primary index are dealt out in pieces of at least this many.
const LEAST_DEAL: usize = 1024;

pub struct LoadWriter {
    load: Load,
    unanswered: VecDeque<(usize, Answer<Result<()>>)>,
    unanswered_bytes: usize,
}

impl Load {
    /// For the calling AMP. Rows from one writer keep their order.
    pub fn writer(&self) -> LoadWriter {
        LoadWriter { load: self.clone(), unanswered: VecDeque::new(), unanswered_bytes: 0 }
    }
}

impl LoadWriter {
    /// The batch comes from `Table::conform`.
    pub async fn insert(&mut self, batch: RecordBatch) -> Result<()> {
        for start in (0..batch.num_rows()).step_by(BATCH_ROWS) {
            let (table, batch) =
                (&self.load.0.table, batch.slice(start, BATCH_ROWS.min(batch.num_rows() - start)));
            if table.primary_index.is_empty() {
                self.deal(&batch).await?;
                continue;
            }
            let index = table
                .primary_index
                .iter()
                .map(|&position| (batch.column(position), &table.columns[position]));
            self.split(Kind::Insert, &hash::fingerprints(index), batch.columns()).await?;
        }
        Ok(())
    }

    /// A row named twice counts once.
    pub async fn delete(&mut self, row_ids: &[u64]) -> Result<()> {
        self.split(Kind::Delete, row_ids, &[]).await
    }

    /// Gives rows new values. They keep their primary index, and so their Row IDs.
    pub async fn update(&mut self, row_ids: &[u64], batch: RecordBatch) -> Result<()> {
        // A plan that broke this rule would break it for most rows.
        let sample = batch.slice(0, batch.num_rows().min(16));
        let index: Vec<_> =
            self.load.0.table.primary_index.iter().map(|&position| sample.column(position).clone()).collect();
        if hash::of_arrays(&index).iter().zip(row_ids).any(|(&hash, &id)| hash != RowHash::of_fingerprint(id))
        {
            return Err(Error::new(Code::Internal, "an update in place changed a primary index"));
        }
        self.split(Kind::Update, row_ids, batch.columns()).await
    }

    /// Waits until the owners have taken in all that it sent.
    pub async fn finish(mut self) -> Result<()> {
        while !self.unanswered.is_empty() {
            self.take_answer().await?;
        }
        Ok(())
    }

    async fn deal(&mut self, batch: &RecordBatch) -> Result<()> {
        let piece = batch.num_rows().div_ceil(bynet::amps()).max(LEAST_DEAL);
        for start in (0..batch.num_rows()).step_by(piece) {
            let count = piece.min(batch.num_rows() - start);
            let columns = batch.slice(start, count).columns().to_vec();
            let share = Share {
                bytes: bytes(&columns),
                part: Part { columns, rows: (0..count as u32).collect() },
                keys: vec![0; count],
            };
            let owner = amp().deal();
            self.send(owner, Kind::Insert, share);
        }
        self.wait_for_credit().await
    }

    /// `keys` are fingerprints or Row IDs: either way a row hash comes first.
    async fn split(&mut self, kind: Kind, keys: &[u64], columns: &[ArrayRef]) -> Result<()> {
        let (owned, bytes) = (by_owner(&crate::bucket_map(), keys), bytes(columns));
        for (owner, rows) in owned.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            let bytes = bytes * rows.len() / keys.len() + 12 * rows.len();
            let keys = rows.iter().map(|&row| keys[row as usize]).collect();
            self.send(owner, kind, Share { part: Part { columns: columns.to_vec(), rows }, keys, bytes });
        }
        self.wait_for_credit().await
    }

    fn send(&mut self, owner: usize, kind: Kind, share: Share) {
        let (load, bytes) = (self.load.clone(), share.bytes);
        self.unanswered_bytes += bytes;
        self.unanswered.push_back((
            bytes,
            bynet::call(owner, Priority::Query, move || Intake::of(&load).accept(load, kind, share)),
        ));
    }

    async fn wait_for_credit(&mut self) -> Result<()> {
        let credit = CREDIT_BYTES.min((crate::memory().limit() / 64) as usize / bynet::amps());
        while self.unanswered_bytes > credit || self.unanswered.len() > CREDIT_BATCHES * bynet::amps() {
            self.take_answer().await?;
        }
        yield_if_needed().await;
        self.load.0.interrupt.check()
    }

    async fn take_answer(&mut self) -> Result<()> {
        let (bytes, answer) = self.unanswered.pop_front().expect("something is unanswered");
        self.unanswered_bytes -= bytes;
        answer.await
    }
}

/// Each AMP's rows, in order.
fn by_owner(buckets: &BucketMap, keys: &[u64]) -> Vec<Vec<u32>> {
    let owners: Vec<_> =
        keys.iter().map(|&key| buckets.amp_of(RowHash::of_fingerprint(key)) as u16).collect();
    by_part(&owners, buckets.amps())
}

/// Of the values alone, since the buffers may hold much more than this batch.
fn bytes(columns: &[ArrayRef]) -> usize {
    let bytes = |array: &ArrayRef| match Slice::of(array) {
        Slice::Bytes { offsets, .. } => (offsets[array.len()] - offsets[0]) as usize + 4 * array.len(),
        _ => array.data_type().primitive_width().unwrap_or(1) * array.len(),
    };
    columns.iter().map(bytes).sum()
}
