//! Compares a load's suspect keys with the stored rows, under the lock, and rules on real conflicts.

use std::{collections::BTreeMap, rc::Rc};

use ampdb_bynet::yield_if_needed;
use ampdb_rows::{Result, Row, RowHash, RowId, Table, Value};
use ampdb_storage::{LiveRun, Lookup, PageBounds, Place, Reservation, ScanSpec, View};
use smallvec::SmallVec;

use super::{Load, LoadCounts};
use crate::{
    Conflict,
    amp::Map,
    keys::{Keys, Ruling, fingerprint, pick},
    point::Writer,
};

/// Suspects settled at a time, which bounds the memory for their rows.
const WINDOW: usize = 32 << 10;

/// A stored or staged row that has a suspect key.
struct Candidate {
    id: RowId,
    /// Which of the staged runs it is in. Those come after all stored rows, in the order they were sent.
    staged: Option<usize>,
    place: Place,
    /// NULL in the columns that nobody needs.
    row: Row,
    alive: bool,
    /// Whether `row` is a new form of it, still to be stored.
    rewritten: bool,
}

struct Settling<'a> {
    load: &'a Load,
    table: &'a Table,
    writer: &'a Writer<'a>,
    keys: &'a Keys,
    staged: Vec<LiveRun>,
    counts: &'a mut LoadCounts,
    memory: Reservation,
    rewritten: Vec<(RowId, Row, Row)>,
    /// Staged rows that were given the Row ID of another key, which shares all 48 bits with theirs.
    clashes: Vec<(RowId, Place)>,
}

/// Adds the `staged` runs to the writer's draft, less what `Conflict` says to leave out.
pub(super) async fn settle(
    load: &Load,
    writer: &Writer<'_>,
    keys: &Keys,
    staged: Vec<LiveRun>,
    mut suspects: Vec<u64>,
    counts: &mut LoadCounts,
) -> Result<()> {
    let (table, draft) = (&load.0.table, &writer.draft);
    let (rewritten, clashes) = Default::default();
    let mut settling = Settling {
        load,
        table,
        writer,
        keys,
        staged,
        counts,
        memory: crate::memory().nothing(),
        rewritten,
        clashes,
    };
    if !suspects.is_empty() {
        if suspects.len() > 100 {
            draft.table.expect_lookups();
        }
        suspects.sort_unstable();
        suspects.dedup();
        let (_hold, mut rest) = (draft.table.hold(), &suspects[..]);
        while let Some(last) = rest[..rest.len().min(WINDOW)].last() {
            // A window ends with a hash, since only rows with one hash can conflict.
            let (window, later) = rest.split_at(rest.partition_point(|suspect| suspect >> 32 <= last >> 32));
            settling.window(window.into()).await?;
            rest = later;
        }
    }
    settling.staged.into_iter().for_each(|run| draft.add_run(run));
    // These take their Row IDs first, so that the clashing rows are numbered apart from them too.
    for (id, old, new) in settling.rewritten {
        writer.update(id, &old, new).await?;
        if settling.clashes.is_empty() {
            writer.finish().await?;
        }
        yield_if_needed().await;
    }
    for (id, place) in settling.clashes {
        let lookup = Lookup { table, hash: id.hash(), columns: None, wanted: &|_| true, most: usize::MAX };
        let found = draft
            .table
            .find(Some(draft), &lookup)
            .await?
            .into_iter()
            .find(|found| found.place == Some(place));
        let row = found.expect("its run was just added").row;
        draft.delete(id, Some(place));
        let print = fingerprint(table, &table.primary_index, pick(&row, &table.primary_index));
        writer.insert(row, print, &Conflict::Error).await?;
    }
    Ok(())
}

impl Settling<'_> {
    async fn window(&mut self, suspects: Rc<[u64]>) -> Result<()> {
        let (mut candidates, memory_before) = (Vec::new(), self.memory.bytes());
        for (number, run) in self.staged.clone().into_iter().enumerate() {
            self.collect(View { runs: vec![run] }, Some(number), &suspects, &mut candidates).await?;
        }
        // The other suspects were reported by other sessions' rows.
        let hashes: std::collections::BTreeSet<_> =
            candidates.iter().map(|candidate| candidate.id.hash()).collect();
        let suspects = suspects
            .iter()
            .copied()
            .filter(|&suspect| hashes.contains(&RowHash::of_fingerprint(suspect)))
            .collect();
        self.collect(self.writer.draft.view(), None, &suspects, &mut candidates).await?;
        candidates.sort_unstable_by_key(|candidate| (candidate.id.hash(), candidate.staged, candidate.place));
        let mut holders = Map::default();
        for group in
            candidates.chunk_by_mut(|a, b| a.id.hash() == b.id.hash()).filter(|group| group.len() > 1)
        {
            holders.clear();
            self.judge(group, &mut holders)?;
        }
        if self.rewritten.is_empty() {
            self.memory.force(memory_before);
        }
        Ok(())
    }

    async fn collect(
        &mut self,
        view: View,
        staged: Option<usize>,
        suspects: &Rc<[u64]>,
        into: &mut Vec<Candidate>,
    ) -> Result<()> {
        let (table, keys) = (self.table, &self.keys.keys);
        let needed = |position: &usize| {
            self.load.0.conflict.needs_whole_rows() || keys.iter().any(|key| key.columns.contains(position))
        };
        let (columns, filter): (Vec<_>, _) =
            ((0..table.columns.len()).filter(needed).collect(), suspects.clone());
        let keep = Box::new(move |page: &PageBounds<'_>| page.may_hold(&filter));
        let mut scan = view.scan(
            table,
            ScanSpec { columns: columns.clone(), row_ids: true, keep: Some(keep), ..ScanSpec::default() },
        );
        while let Some(page) = scan.next().await? {
            let mut bytes = 0;
            for same_hash in suspects[page.among(suspects)].chunk_by(|a, b| a >> 32 == b >> 32) {
                let hash = RowHash::of_fingerprint(same_hash[0]);
                for number in page.rows_with(hash).filter(|&number| page.is_live(number)) {
                    let value = |position| {
                        columns
                            .binary_search(&position)
                            .map_or(Value::Null, |index| page.column(index).value(number))
                    };
                    let row: Row = (0..=columns[columns.len() - 1]).map(value).collect();
                    let mut marks = keys
                        .iter()
                        .enumerate()
                        .map(|(index, key)| Keys::suspect(hash, index, key.fingerprint(table, &row)));
                    if marks.any(|mark| same_hash.binary_search(&mark).is_ok()) {
                        bytes += row.as_bytes().len().max(64) + 2 * size_of::<Candidate>();
                        into.push(Candidate {
                            id: page.row_id(number),
                            staged,
                            place: page.place(number),
                            row,
                            alive: true,
                            rewritten: false,
                        });
                    }
                }
            }
            self.memory.grow(bytes as u64)?;
            self.load.0.interrupt.check()?;
            yield_if_needed().await;
        }
        Ok(())
    }

    /// Takes the rows of one hash in order, as if each were inserted by itself.
    fn judge(
        &mut self,
        group: &mut [Candidate],
        holders: &mut Map<(usize, u64), SmallVec<[usize; 2]>>,
    ) -> Result<()> {
        let (table, keys, mut originals) = (self.table, &self.keys.keys, BTreeMap::new());
        for new in 0..group.len() {
            let marks: SmallVec<[_; 2]> =
                keys.iter().map(|key| key.fingerprint(table, &group[new].row)).enumerate().collect();
            let earlier = marks
                .iter()
                .flat_map(|mark| holders.get(mark).into_iter().flatten().map(|&old| (mark.0, old)));
            let rivals: SmallVec<[_; 2]> = earlier
                .filter(|&(key, old)| {
                    group[old].alive && keys[key].same(table, &group[old].row, &group[new].row)
                })
                .collect();
            if let Some(&(key, first)) = rivals.first() {
                let ruling =
                    self.load.0.conflict.rule(table, &keys[key], &group[first].row, &group[new].row)?;
                self.counts.inserted = self.counts.inserted.saturating_sub(1);
                *if let Ruling::Skip = ruling {
                    &mut self.counts.skipped
                } else {
                    &mut self.counts.replaced
                } += 1;
                match ruling {
                    Ruling::Replace => rivals.iter().for_each(|&(_, old)| group[old].alive = false),
                    Ruling::Skip => group[new].alive = false,
                    Ruling::Update(row) => {
                        originals.entry(first).or_insert(std::mem::replace(&mut group[first].row, row));
                        (group[first].rewritten, group[new].alive) = (true, false);
                    }
                }
            }
            for mark in marks.into_iter().filter(|_| group[new].alive) {
                let holders = holders.entry(mark).or_default();
                holders.retain(|old| group[*old].alive);
                holders.push(new);
            }
        }
        let mut ids = SmallVec::<[RowId; 2]>::new();
        for (index, candidate) in group.iter_mut().enumerate() {
            let clashes = candidate.alive && table.unique && ids.contains(&candidate.id);
            ids.extend((candidate.alive && table.unique).then_some(candidate.id));
            if !candidate.alive || candidate.rewritten {
                match candidate.staged {
                    Some(run) => self.staged[run].delete(candidate.place),
                    None => self.writer.draft.delete(candidate.id, Some(candidate.place)),
                };
            }
            if let Some(old) = originals.remove(&index) {
                let print = fingerprint(table, &table.primary_index, pick(&old, &table.primary_index));
                let id = if clashes { self.keys.number_apart(print, |_| true) } else { candidate.id };
                self.rewritten.push((id, old, std::mem::take(&mut candidate.row)));
            } else if clashes {
                self.clashes.push((candidate.id, candidate.place));
            }
        }
        Ok(())
    }
}
