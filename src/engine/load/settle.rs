//! Compares a load's suspect keys with the stored rows, under the lock, and rules on real conflicts.

use std::{collections::BTreeMap, rc::Rc};

use ampdb_bynet::yield_if_needed;
use ampdb_rows::{Result, Row, RowHash, RowId, Table, Value};
use ampdb_storage::{LiveRun, Lookup, PageBounds, Place, Reservation, ScanSpec, Selection, View};
use arrow::array::ArrayRef;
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
#[derive(Clone)]
struct Sighting {
    id: RowId,
    /// Which of the staged runs it is in. Those come after all stored rows, in the order they were sent.
    staged: Option<u32>,
    place: Place,
    /// The columns that are needed, for the sightings in one page, and its place among those.
    columns: Rc<Vec<Option<ArrayRef>>>,
    at: u32,
}

/// A sighting that is being ruled on.
struct Candidate {
    seen: Sighting,
    /// NULL in the columns that nobody needs.
    row: Row,
    alive: bool,
    /// Whether `row` is a new form of it, still to be stored.
    rewritten: bool,
}

/// For a key's number and fingerprint, the candidates that have it.
type Holders = Map<(usize, u64), SmallVec<[usize; 2]>>;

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

/// The suspects that share a hash with one of some sightings. Both are in hash order.
fn with_hashes(suspects: &[u64], sightings: &[Sighting]) -> Rc<[u64]> {
    let mut hashes = sightings.iter().map(Sighting::hash).peekable();
    let is_kept = |&suspect: &u64| {
        while hashes.next_if(|&hash| hash < RowHash::of_fingerprint(suspect)).is_some() {}
        hashes.peek() == Some(&RowHash::of_fingerprint(suspect))
    };
    suspects.iter().copied().filter(is_kept).collect()
}

impl Sighting {
    fn hash(&self) -> RowHash {
        self.id.hash()
    }

    fn value(&self, position: usize) -> Value<'_> {
        self.columns[position].as_ref().map_or(Value::Null, |array| Value::at(array, self.at as usize))
    }

    fn row(&self) -> Row {
        (0..self.columns.len()).map(|position| self.value(position)).collect()
    }

    fn candidate(&self) -> Candidate {
        Candidate { seen: self.clone(), row: self.row(), alive: true, rewritten: false }
    }
}

impl Settling<'_> {
    async fn window(&mut self, suspects: Rc<[u64]>) -> Result<()> {
        let (mut open, memory_before) = (Vec::with_capacity(suspects.len()), self.memory.bytes());
        for (number, run) in (0..).zip(self.staged.clone()) {
            self.collect(View { runs: vec![run] }, Some(number), &suspects, &mut open).await?;
        }
        // These sorts are stable, and only have to merge what each run gave in order.
        open.sort_by_key(Sighting::hash);
        let (mut stored, mut holders, mut probes) = (Vec::new(), Map::default(), 0);
        // The other suspects were reported by other sessions' rows, or have been ruled on.
        let mut wanted = with_hashes(&suspects, &open);
        for run in self.writer.draft.view().runs.into_iter().filter(|run| run.live_rows() > 0) {
            if wanted.is_empty() {
                break;
            }
            probes += wanted.len();
            let mut found = Vec::with_capacity(wanted.len());
            self.collect(View { runs: vec![run] }, None, &wanted, &mut found).await?;
            let (mut next, mut settled) = (0, Vec::new());
            for old in found {
                next += open[next..].iter().take_while(|new| new.hash() < old.hash()).count();
                if settled.last() != Some(&next) && self.is_answer(&old, &open[next..]) {
                    self.judge_pair(&old, &open[next], &mut holders)?;
                    settled.push(next);
                } else {
                    stored.push(old);
                }
            }
            if !settled.is_empty() {
                let (mut places, mut settled) = (0.., settled.into_iter().peekable());
                open.retain(|_| places.next().and_then(|place| settled.next_if_eq(&place)).is_none());
                wanted = with_hashes(&wanted, &open);
            }
        }
        self.writer.draft.table.count_probes(probes.saturating_sub(4 * suspects.len()));
        stored.append(&mut open);
        stored.sort_by_key(Sighting::hash);
        let has_rivals = |group: &&[Sighting]| group.len() > 1 && group[group.len() - 1].staged.is_some();
        for group in stored.chunk_by(|a, b| a.hash() == b.hash()).filter(has_rivals) {
            self.judge(&mut group.iter().map(Sighting::candidate).collect::<Vec<_>>(), &mut holders)?;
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
    fn is_answer(&self, old: &Sighting, staged: &[Sighting]) -> bool {
        let Some((new, later)) = staged.split_first() else { return false };
        let is_same = |&at: &usize| self.table.columns[at].same_key(old.value(at), new.value(at));
        self.has_one_key()
            && new.id == old.id
            && later.first().is_none_or(|other| other.hash() != new.hash())
            && self.table.primary_index.iter().all(is_same)
    }

    async fn collect(
        &mut self,
        view: View,
        staged: Option<u32>,
        suspects: &Rc<[u64]>,
        into: &mut Vec<Sighting>,
    ) -> Result<()> {
        let (table, keys) = (self.table, &self.keys.keys);
        let needed = |position: &usize| {
            self.load.0.conflict.needs_whole_rows() || keys.iter().any(|key| key.columns.contains(position))
        };
        let (positions, filter): (Vec<_>, _) =
            ((0..table.columns.len()).filter(needed).collect(), suspects.clone());
        let keep = Box::new(move |page: &PageBounds<'_>| page.may_hold(&filter));
        let spec =
            ScanSpec { columns: positions.clone(), row_ids: true, keep: Some(keep), ..ScanSpec::default() };
        let mut scan = view.scan(table, spec);
        while let Some(page) = scan.next().await? {
            self.load.0.interrupt.check()?;
            yield_if_needed().await;
            let (rows, ids) = page.rows_among(suspects);
            if rows.is_empty() {
                continue;
            }
            let mut columns = vec![None; positions[positions.len() - 1] + 1];
            for (index, &position) in positions.iter().enumerate() {
                let data_type = table.columns[position].data_type.arrow();
                columns[position] = Some(page.column(index).to_arrow(&data_type, Selection::Rows(&rows)));
            }
            // Each value may be copied into a row, and that row kept.
            let values: usize = columns.iter().flatten().map(|array| array.get_array_memory_size()).sum();
            self.memory.grow((2 * values + rows.len() * 2 * size_of::<Candidate>()) as u64)?;
            let columns = Rc::new(columns);
            let sight = |(at, (&row, id))| Sighting {
                id,
                staged,
                place: page.place(row as usize),
                columns: columns.clone(),
                at,
            };
            let is_suspect = |seen: &Sighting| {
                let row = seen.row();
                let mark = |(index, key): (usize, &Key)| {
                    Keys::suspect(seen.hash(), index, key.fingerprint(table, &row))
                };
                keys.iter().enumerate().any(|key| suspects.binary_search(&mark(key)).is_ok())
            };
            let sightings = (0..).zip(rows.iter().zip(ids)).map(sight);
            into.extend(sightings.filter(|seen| self.has_one_key() || is_suspect(seen)));
        }
        Ok(())
    }

    fn delete(&mut self, seen: &Sighting) {
        match seen.staged {
            Some(run) => self.staged[run as usize].delete(seen.place),
            None => self.writer.draft.delete(seen.id, Some(seen.place)),
        };
    }

    fn count(&mut self, ruling: &Ruling) {
        let LoadCounts { inserted, skipped, replaced, .. } = self.counts;
        *inserted = inserted.saturating_sub(1);
        *if let Ruling::Skip = ruling { skipped } else { replaced } += 1;
    }

    /// Two rows with one key and one Row ID. Skipping or replacing needs no look at their values.
    fn judge_pair(&mut self, old: &Sighting, new: &Sighting, holders: &mut Holders) -> Result<()> {
        let (ruling, loser) = match self.load.0.conflict {
            Conflict::Skip => (Ruling::Skip, new),
            Conflict::Replace => (Ruling::Replace, old),
            _ => return self.judge(&mut [old.candidate(), new.candidate()], holders),
        };
        self.count(&ruling);
        self.delete(loser);
        Ok(())
    }

    /// Takes the rows of one hash in order, as if each were inserted by itself.
    fn judge(&mut self, group: &mut [Candidate], holders: &mut Holders) -> Result<()> {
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
                self.count(&ruling);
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
            let clashes = candidate.alive && table.unique && ids.contains(&candidate.seen.id);
            ids.extend((candidate.alive && table.unique).then_some(candidate.seen.id));
            if !candidate.alive || candidate.rewritten {
                self.delete(&candidate.seen);
            }
            if let Some(old) = originals.remove(&index) {
                let print = fingerprint(table, &table.primary_index, pick(&old, &table.primary_index));
                let id = if clashes { self.keys.number_apart(print, |_| true) } else { candidate.seen.id };
                self.rewritten.push((id, old, std::mem::take(&mut candidate.row)));
            } else if clashes {
                self.clashes.push((candidate.seen.id, candidate.seen.place));
            }
        }
        Ok(())
    }
}
