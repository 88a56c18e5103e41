//! The aggregate that is fused with a scan. Its results are always merged afterwards, so it may hand a
//! group over more than once, and does when memory is short.

use ampdb_rows::Result;
use arrow::array::RecordBatch;
use datafusion::execution::memory_pool::MemoryReservation;

use super::Aggregation;
use super::groups::Groups;
use crate::scan::expression::Program;
use crate::scan::selection::Selection;

const BATCH_ROWS: usize = 8192;
/// Keeps one batch of text within Arrow's 32-bit offsets, and group numbers within 32 bits.
const MOST_BYTES: usize = 1 << 30;
/// How many groups it takes to judge whether grouping pays.
const TRIAL_GROUPS: usize = 1 << 17;

pub struct Partial {
    aggregation: Aggregation,
    /// How many groups are out, while they are being handed over.
    handed_over: Option<usize>,
    reservation: MemoryReservation,
    /// The rows that the scan will read, has read, and has added since the last hand-over.
    expected_rows: u64,
    read_rows: u64,
    added_rows: u64,
    grouping_pays: Option<bool>,
}

impl Partial {
    pub fn new(aggregation: Aggregation, expected_rows: u64, reservation: MemoryReservation) -> Self {
        Self {
            aggregation,
            handed_over: None,
            reservation,
            expected_rows,
            read_rows: 0,
            added_rows: 0,
            grouping_pays: None,
        }
    }

    pub fn add(&mut self, program: &Program, selection: &mut Selection) -> Result<()> {
        self.read_rows += selection.page_rows() as u64;
        self.added_rows += selection.count() as u64;
        self.aggregation.add(program, selection, self.expected_input() as u64)?;
        if self.is_full() {
            self.handed_over = Some(0);
        }
        Ok(())
    }

    /// About how many rows pass the scan's filters.
    fn expected_input(&self) -> f64 {
        self.added_rows as f64 * self.expected_rows as f64 / self.read_rows as f64
    }

    fn is_full(&mut self) -> bool {
        let (groups, bytes) = (self.aggregation.len(), self.aggregation.bytes());
        if self.grouping_pays.is_none() && groups >= TRIAL_GROUPS && self.aggregation.groups.is_hashed() {
            // Among n rows of g equally likely groups, about n² / 2g repeat an earlier row's group.
            let (seen, repeats) = (self.added_rows as f64, (self.added_rows - groups as u64) as f64);
            self.grouping_pays = Some(seen * seen / (2.0 * repeats) < self.expected_input() / 2.0);
        }
        self.grouping_pays == Some(false)
            || bytes > MOST_BYTES
            || (bytes > self.reservation.size() && self.reservation.try_resize(bytes).is_err())
    }

    /// Starts handing over what is left.
    pub fn finish(&mut self) {
        self.handed_over.get_or_insert(0);
    }

    /// The next batch of groups, while they are being handed over. No page may be added until this
    /// has returned `None`.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Some(start) = self.handed_over else { return Ok(None) };
        let end = self.aggregation.len().min(start + BATCH_ROWS);
        if start < end {
            self.handed_over = Some(end);
            return self.aggregation.batch(start..end).map(Some);
        }
        // The next slots are sized by what fitted, which may be much less than the scan's rows.
        self.aggregation.most_slots = self.aggregation.most_slots.min(end as u64);
        self.aggregation.restart(match self.grouping_pays {
            Some(false) => Groups::of_single_rows(self.aggregation.keys.len()),
            _ => Groups::new(),
        });
        (self.handed_over, self.read_rows, self.added_rows) = (None, 0, 0);
        self.reservation.free();
        Ok(None)
    }
}
