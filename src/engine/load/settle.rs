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
    keys::{Key, Keys, Ruling, fingerprint, pick},
    point::Writer,
};

/// Suspects settled at a time, which bounds the memory for their rows.
const WINDOW: usize = 32 << 10;
/// Up to this many rows of one hash are each compared with each.
const FEW_ROWS: usize = 8;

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
        suspects.sort();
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

/// The suspects that share a hash with one of some candidates. Both are in hash order.
fn with_hashes(suspects: &[u64], candidates: &[Candidate]) -> Rc<[u64]> {
    let mut hashes = candidates.iter().map(Candidate::hash).peekable();
    let is_kept = |&suspect: &u64| {
        while hashes.next_if(|&hash| hash < RowHash::of_fingerprint(suspect)).is_some() {}
        hashes.peek() == Some(&RowHash::of_fingerprint(suspect))
    };
    suspects.iter().copied().filter(is_kept).collect()
}

impl Candidate {
    fn hash(&self) -> RowHash {
        self.id.hash()
    }
}

impl Settling<'_> {
    async fn window(&mut self, suspects: Rc<[u64]>) -> Result<()> {
        let (mut candidates, memory_before) = (Vec::with_capacity(suspects.len()), self.memory.bytes());
        for (number, run) in self.staged.clone().into_iter().enumerate() {
            self.collect(View { runs: vec![run] }, Some(number), &suspects, &mut candidates).await?;
        }
        // These sorts are stable, and only have to merge what each run gave in order.
        candidates.sort_by_key(Candidate::hash);
        let (mut stored, mut holders, mut probes) = (Vec::new(), Map::default(), 0);
        for run in self.writer.draft.view().runs {
            // The other suspects were reported by other sessions' rows, or have been ruled on.
            let (open, mut found) = (with_hashes(&suspects, &candidates), Vec::new());
            if open.is_empty() {
                break;
            }
            probes += open.len();
            self.collect(View { runs: vec![run] }, None, &open, &mut found).await?;
            let mut next = 0;
            for old in found {
                next += candidates[next..].iter().take_while(|new| new.hash() < old.hash()).count();
                if self.is_answer(&old, &candidates[next..]) {
                    let row = std::mem::take(&mut candidates[next].row);
                    self.judge(&mut [old, Candidate { row, ..candidates[next] }], &mut holders)?;
                    candidates[next].alive = false;
                } else {
                    stored.push(old);
                }
            }
            candidates.retain(|candidate| candidate.alive);
        }
        if probes > 4 * suspects.len() + 1000 {
            self.writer.draft.table.expect_lookups();
        }
        stored.append(&mut candidates);
        stored.sort_by_key(Candidate::hash);
        let has_rivals =
            |group: &&mut [Candidate]| group.len() > 1 && group[group.len() - 1].staged.is_some();
        for group in stored.chunk_by_mut(|a, b| a.hash() == b.hash()).filter(has_rivals) {
            self.judge(group, &mut holders)?;
        }
        if self.rewritten.is_empty() {
            self.memory.force(memory_before);
        }
        Ok(())
    }

    fn has_one_key(&self) -> bool {
        self.table.unique && self.keys.keys.len() == 1
    }

    /// Whether a stored row is all that the first of some staged rows can meet, so that no other run need
    /// be searched for it: it has that row's only key, and its Row ID.
    fn is_answer(&self, old: &Candidate, staged: &[Candidate]) -> bool {
        let Some((new, later)) = staged.split_first() else { return false };
        self.has_one_key()
            && new.alive
            && new.id == old.id
            && later.first().is_none_or(|other| other.hash() != new.hash())
            && self.keys.keys[0].same(self.table, &old.row, &new.row)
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
        let places: Vec<_> =
            (0..=columns[columns.len() - 1]).map(|position| columns.binary_search(&position).ok()).collect();
        let keep = Box::new(move |page: &PageBounds<'_>| page.may_hold(&filter));
        let mut scan =
            view.scan(table, ScanSpec { columns, row_ids: true, keep: Some(keep), ..ScanSpec::default() });
        while let Some(page) = scan.next().await? {
            let mut bytes = 0;
            for (number, id) in page.rows_among(suspects) {
                let mut row = Row::new();
                for index in &places {
                    row.push(index.map_or(Value::Null, |index| page.column(index).value(number)));
                }
                let mark = |(index, key): (usize, &Key)| {
                    Keys::suspect(id.hash(), index, key.fingerprint(table, &row))
                };
                if self.has_one_key()
                    || keys.iter().enumerate().any(|key| suspects.binary_search(&mark(key)).is_ok())
                {
                    bytes += row.as_bytes().len().max(64) + 2 * size_of::<Candidate>();
                    into.push(Candidate {
                        id,
                        staged,
                        place: page.place(number),
                        row,
                        alive: true,
                        rewritten: false,
                    });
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
        holders.clear();
        for new in 0..group.len() {
            let (mut rivals, mut marks) = (SmallVec::<[_; 2]>::new(), SmallVec::<[_; 2]>::new());
            for (number, key) in keys.iter().enumerate() {
                let meet = |old: usize| {
                    if group[old].alive && key.same(table, &group[old].row, &group[new].row) {
                        rivals.push((number, old));
                    }
                };
                if group.len() <= FEW_ROWS {
                    (0..new).for_each(meet);
                } else {
                    let mark = (number, key.fingerprint(table, &group[new].row));
                    holders.get(&mark).into_iter().flatten().copied().for_each(meet);
                    marks.push(mark);
                }
            }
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
