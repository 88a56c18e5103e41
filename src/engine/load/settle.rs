//! Compares a load's suspect keys with the stored rows, under the lock, and rules on real conflicts.

use std::{collections::BTreeMap, rc::Rc};

use ampdb_bynet::yield_if_needed;
use ampdb_rows::{Result, Row, RowHash, RowId, Table};
use ampdb_storage::{LiveRun, Lookup, Place};
use smallvec::SmallVec;

use super::{
    Load, LoadCounts,
    sightings::{Sighting, Sightings},
};
use crate::{
    Conflict,
    amp::Map,
    keys::{Keys, Ruling, fingerprint, pick},
    point::Writer,
};

/// Suspects settled at a time, which bounds the memory for their rows.
const WINDOW: usize = 32 << 10;
/// Up to this many rows of one hash are each compared with each.
const FEW_ROWS: usize = 8;

/// A sighting that is being ruled on.
struct Candidate {
    seen: Sighting,
    row: Row,
    alive: bool,
    /// Whether `row` is a new form of it, still to be stored.
    rewritten: bool,
}

/// For a key's number and fingerprint, the candidates that have it.
type Holders = Map<(usize, u64), SmallVec<usize, 2>>;

struct Settling<'a> {
    load: &'a Load,
    table: &'a Table,
    writer: &'a Writer<'a>,
    keys: &'a Keys,
    staged: Vec<LiveRun>,
    counts: &'a mut LoadCounts,
    sightings: Sightings<'a>,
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
        sightings: Sightings::new(load, &keys.keys),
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

impl Settling<'_> {
    async fn window(&mut self, suspects: Rc<[u64]>) -> Result<()> {
        let (mut open, memory_before) = (Vec::with_capacity(suspects.len()), self.sightings.memory.bytes());
        for (number, run) in self.staged.iter().enumerate() {
            self.sightings.search(run.clone(), Some(number), &suspects, &mut open).await?;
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
            self.sightings.search(run, None, &wanted, &mut found).await?;
            let pairs = self.pair_off(found, &mut open, &mut stored);
            if !pairs.is_empty() {
                self.judge_pairs(&pairs, &mut holders)?;
                wanted = if open.is_empty() { Rc::default() } else { with_hashes(&wanted, &open) };
            }
        }
        self.writer.draft.table.count_probes(probes.saturating_sub(4 * suspects.len()));
        stored.append(&mut open);
        stored.sort_by_key(Sighting::hash);
        for group in stored.chunk_by(|a, b| a.hash() == b.hash()) {
            if group.len() > 1 && self.sightings.staged_run(group[group.len() - 1]).is_some() {
                self.judge(group, &mut holders)?;
            }
        }
        self.sightings.clear();
        if self.rewritten.is_empty() {
            self.sightings.memory.force(memory_before);
        }
        Ok(())
    }

    /// Takes out of `open` the staged rows for which no other run need be searched, each after the stored row
    /// that has its only key and its Row ID. The rest of `found` goes to `others`.
    fn pair_off(
        &self,
        found: Vec<Sighting>,
        open: &mut Vec<Sighting>,
        others: &mut Vec<Sighting>,
    ) -> Vec<[Sighting; 2]> {
        let (mut pairs, mut rest) = (Vec::with_capacity(found.len()), &open[..]);
        for old in found {
            rest = &rest[rest.iter().take_while(|new| new.hash() < old.hash()).count()..];
            let is_alone = rest.get(1).is_none_or(|other| other.hash() != old.hash());
            match rest.first() {
                Some(&new) if new.id == old.id && is_alone && self.sightings.has_one_key() => {
                    pairs.push([old, new])
                }
                _ => others.push(old),
            }
        }
        let mut same = self.sightings.have_same_index(&pairs).into_iter();
        others.extend(pairs.extract_if(.., |_| same.next() == Some(false)).map(|[old, _]| old));
        if !pairs.is_empty() {
            let mut paired = pairs.iter().peekable();
            open.retain(|new| paired.next_if(|pair| pair[1].id == new.id).is_none());
        }
        pairs
    }

    /// Deletes some rows of one page.
    fn delete(&mut self, first: Sighting, rows: impl Iterator<Item = Sighting>) {
        let place = self.sightings.place(first);
        match self.sightings.staged_run(first) {
            Some(run) => self.staged[run].delete_rows(place.page, rows.map(|seen| seen.row)),
            None => _ = self.writer.draft.delete_in_page(place, rows.map(|seen| (seen.id, seen.row))),
        }
    }

    fn count(&mut self, ruling: &Ruling, rows: u64) {
        let LoadCounts { inserted, skipped, replaced, .. } = self.counts;
        *inserted = inserted.saturating_sub(rows);
        *if let Ruling::Skip = ruling { skipped } else { replaced } += rows;
    }

    /// Skipping or replacing needs no look at the rows' values.
    fn judge_pairs(&mut self, pairs: &[[Sighting; 2]], holders: &mut Holders) -> Result<()> {
        let (ruling, loser) = match self.load.0.conflict {
            Conflict::Skip => (Ruling::Skip, 1),
            Conflict::Replace => (Ruling::Replace, 0),
            _ => return pairs.iter().try_for_each(|pair| self.judge(pair, holders)),
        };
        self.count(&ruling, pairs.len() as u64);
        for page in pairs.chunk_by(|a, b| a[loser].page == b[loser].page) {
            self.delete(page[0][loser], page.iter().map(|pair| pair[loser]));
        }
        Ok(())
    }

    /// Takes the rows of one hash in order, as if each were inserted by itself.
    fn judge(&mut self, group: &[Sighting], holders: &mut Holders) -> Result<()> {
        let candidate =
            |&seen| Candidate { seen, row: self.sightings.row(seen), alive: true, rewritten: false };
        let group = &mut group.iter().map(candidate).collect::<SmallVec<_, 2>>()[..];
        let (table, keys, mut originals) = (self.table, &self.keys.keys, BTreeMap::new());
        holders.clear();
        for new in 0..group.len() {
            let (mut rivals, mut marks) = (SmallVec::<_, 2>::new(), SmallVec::<_, 2>::new());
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
                self.count(&ruling, 1);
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
        let mut ids = SmallVec::<RowId, 2>::new();
        for (index, candidate) in group.iter_mut().enumerate() {
            let clashes = candidate.alive && table.unique && ids.contains(&candidate.seen.id);
            ids.extend((candidate.alive && table.unique).then_some(candidate.seen.id));
            if !candidate.alive || candidate.rewritten {
                self.delete(candidate.seen, [candidate.seen].into_iter());
            }
            if let Some(old) = originals.remove(&index) {
                let print = fingerprint(table, &table.primary_index, pick(&old, &table.primary_index));
                let id = if clashes { self.keys.number_apart(print, |_| true) } else { candidate.seen.id };
                self.rewritten.push((id, old, std::mem::take(&mut candidate.row)));
            } else if clashes {
                self.clashes.push((candidate.seen.id, self.sightings.place(candidate.seen)));
            }
        }
        Ok(())
    }
}
