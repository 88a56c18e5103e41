//! Which runs of a partitioned table belong together.
//!
//! A load writes mixed runs, as one for each partition would be tiny. Merges then split them 16 ways at
//! a time, down a tree over the partition numbers, for as long as the parts are worth a file each.

use std::collections::BTreeMap;

use ampdb_rows::{Partitioning, Slice, Table, Value};
use arrow::array::ArrayRef;

use crate::LiveRun;

const BITS: u32 = 4;
pub(super) const WAYS: usize = 1 << BITS;

/// The partitions whose numbers agree in all but their last `height` digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    height: u32,
    first: usize,
}

impl Span {
    /// The least that covers a run. NULLs have no bounds, so they may be in any.
    fn of(live: &LiveRun, partitioning: &Partitioning) -> Option<Self> {
        let (run, slot) = (&live.run, live.run.slot_of(partitioning.column, 0)?);
        let (least, greatest) = (0..run.directory.pages.len())
            .filter_map(|page| run.directory.chunks[run.chunk_index(page, slot)].bounds)
            .reduce(|all, page| (all.0.min(page.0), all.1.max(page.1)))?;
        let (low, high) = (partitioning.partition_of(least), partitioning.partition_of(greatest));
        let height = (usize::BITS - (low ^ high).leading_zeros()).div_ceil(BITS);
        Some(Self { height, first: low >> (BITS * height) << (BITS * height) })
    }

    /// Runs by their spans. A table with no partitions has one.
    pub(crate) fn group(table: &Table, runs: Vec<LiveRun>) -> BTreeMap<Self, Vec<LiveRun>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for live in runs {
            let span = table.partitioning.as_ref().and_then(|partitioning| Self::of(&live, partitioning));
            groups.entry(span.unwrap_or_default()).or_default().push(live);
        }
        groups
    }

    pub(crate) fn can_split(self) -> bool {
        self.height > 0
    }

    /// Tells which of the span's ways a row of a batch goes.
    pub(super) fn ways<'a>(self, table: &'a Table, batch: &'a [ArrayRef]) -> impl Fn(usize) -> usize + 'a {
        let partitioning = table.partitioning.as_ref().expect("only partitions are split");
        let position = table.columns.iter().position(|column| column.id == partitioning.column);
        let values = Slice::of(&batch[position.expect("a partitioning column cannot be dropped")]);
        move |row| match values.get(row) {
            Value::Int(value) => {
                (partitioning.partition_of(value as i64) >> (BITS * (self.height - 1))) % WAYS
            }
            _ => 0,
        }
    }
}
