//! The scan's aggregation, for rows that come as Arrow batches.

use std::ops::Range;

use ampdb_rows::Result;
use ampdb_storage::PAGE_ROWS;
use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;

use super::{Aggregate, Aggregation};
use crate::scan::expression::{Expression, Program};
use crate::scan::selection::Selection;

/// Holds each group once, however many there are. Its owner keeps `bytes` under 2 GiB.
pub struct Grouper {
    program: Program,
    aggregation: Aggregation,
    expected_rows: u64,
    added_rows: u64,
}

impl Grouper {
    /// Returns `None` if a key or aggregate has a type that is not covered.
    pub fn new(
        schema: SchemaRef,
        keys: &[Expression],
        calls: &[Aggregate],
        expected_rows: u64,
    ) -> Option<Self> {
        let mut program = Program::new(schema);
        let aggregation = Aggregation::new(&mut program, keys, calls)?;
        Some(Self { program, aggregation, expected_rows, added_rows: 0 })
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        self.added_rows += batch.num_rows() as u64;
        let expected_rows = self.expected_rows.max(self.added_rows);
        (0..batch.num_rows()).step_by(PAGE_ROWS).try_for_each(|start| {
            let part = batch.slice(start, PAGE_ROWS.min(batch.num_rows() - start));
            self.aggregation.add(&self.program, &mut Selection::of_batch(&part), expected_rows)
        })
    }

    /// The number of groups, which is 0 until there is a row.
    pub fn len(&self) -> usize {
        self.aggregation.len()
    }

    pub fn bytes(&self) -> usize {
        self.aggregation.bytes()
    }

    /// The keys of some groups, and then their results.
    pub fn batch(&self, groups: Range<usize>) -> Result<RecordBatch> {
        self.aggregation.batch(groups)
    }
}
