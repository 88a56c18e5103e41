//! Runs and a tail: the shape of a table's committed rows, and of a transaction's new ones.

use std::rc::Rc;

use ampdb_rows::TableId;

use super::{Merged, tail::Tail};
use crate::{LiveRun, Volume, record::TableChange};

#[derive(Clone, Default)]
pub(super) struct RowSet {
    /// Largest first, since a lookup is likeliest to end there.
    pub(super) runs: Vec<LiveRun>,
    pub(super) tail: Tail,
}

impl RowSet {
    pub(super) fn rows(&self) -> u64 {
        self.runs.iter().map(LiveRun::live_rows).sum::<u64>() + self.tail.count as u64
    }

    pub(super) fn bytes(&self) -> u64 {
        self.runs.iter().map(|live| live.run.bytes()).sum::<u64>() + self.tail.bytes as u64
    }

    pub(super) fn add(&mut self, live: LiveRun) {
        if live.run.rows > 0 {
            let place = self.runs.partition_point(|other| other.run.rows >= live.run.rows);
            self.runs.insert(place, live);
        }
    }

    pub(super) fn run_mut(&mut self, id: u64) -> Option<&mut LiveRun> {
        self.runs.iter_mut().find(|live| live.id() == id)
    }

    pub(super) fn seal(&mut self, volume: &Rc<Volume>) -> Option<LiveRun> {
        self.tail.seal(volume).inspect(|run| self.add(run.clone()))
    }

    /// Swaps a merge's inputs for its outputs, with the deletes that came while it ran. False if the
    /// inputs have gone meanwhile.
    pub(super) fn install(&mut self, merged: &Merged) -> bool {
        if !merged.inputs().all(|input| self.run_mut(input.id()).is_some()) {
            return false;
        }
        let mut moved = Default::default();
        self.runs.retain(|live| !merged.carry(live.id(), &live.dead, &mut moved));
        for (output, dead) in merged.outputs.iter().zip(moved) {
            self.add(LiveRun { dead, ..output.clone() });
        }
        true
    }

    pub(super) fn store(&self, table: TableId) -> TableChange {
        TableChange {
            table: table.0,
            runs: self.runs.iter().map(LiveRun::store).collect(),
            rows: self.tail.iter().map(|(id, row)| (id.0, row.as_bytes().to_vec())).collect(),
            ..TableChange::default()
        }
    }
}
