//! One table's key index on one AMP.

use std::{
    cell::RefCell,
    rc::{Rc, Weak},
};

use ampdb_bynet::yield_if_needed;
use ampdb_rows::{Code, Error, Result, RowHash, RowId, Table, TableId, hash};
use ampdb_storage::{KeyIndex, PageBounds, Reservation, ScanSpec, Selection, View};
use arrow::array::ArrayRef;

use super::Key;

/// What an open load must check under its lock. Each is a row hash, a key's number and its tag.
pub(crate) struct Suspects(RefCell<Result<(Vec<u64>, Reservation)>>);

impl Suspects {
    /// If they do not fit in memory, it is the load that fails, and not whoever reported them.
    fn add(&self, found: &[u64]) {
        let state = &mut *self.0.borrow_mut();
        let Ok((all, memory)) = state else { return };
        all.extend_from_slice(found);
        let missing = ((size_of::<u64>() * all.capacity()) as u64).saturating_sub(memory.bytes());
        if missing > 0
            && let Err(error) = memory.grow(missing)
        {
            *state = Err(error.with_context("a load's repeated keys"));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.borrow().as_ref().is_ok_and(|(all, _)| all.is_empty())
    }

    /// Their memory stays counted until the load ends.
    pub(crate) fn take(&self) -> Result<Vec<u64>> {
        self.0.borrow_mut().as_mut().map(|(all, _)| std::mem::take(all)).map_err(|error| error.clone())
    }
}

pub(crate) struct Keys {
    pub table: TableId,
    pub keys: Vec<Key>,
    /// The ids of the keys' columns, to tell whether it still suits a changed definition.
    signature: Vec<Vec<u32>>,
    state: RefCell<State>,
    loads: RefCell<Vec<Weak<Suspects>>>,
}

struct State {
    numbering: Numbering,
    /// One for each key but a unique primary index.
    filters: Vec<KeyIndex>,
    memory: Reservation,
}

/// Where uniqueness IDs come from.
enum Numbering {
    /// A unique primary index. A key's ID is the place of its tag among its hash's, so a key that
    /// comes back gets the ID that it had.
    Tags(KeyIndex),
    /// Each hash's highest ID, as a low half and, once it is needed, a high half.
    Counters(KeyIndex),
    /// No primary index: the last Row ID.
    Sequence(u64),
}

fn signature(table: &Table, keys: &[Key]) -> Vec<Vec<u32>> {
    let ids = |columns: &[usize]| columns.iter().map(|&position| table.columns[position].id).collect();
    [ids(&table.primary_index)].into_iter().chain(keys.iter().map(|key| ids(&key.columns))).collect()
}

#[inline(always)]
fn split(fingerprint: u64) -> (u32, u16) {
    ((fingerprint >> 32) as u32, fingerprint as u16)
}

fn counter(index: &KeyIndex, hash: u32) -> u32 {
    index.tags(hash).iter().rev().fold(0, |count, &half| count << 16 | u32::from(half))
}

fn set_counter(index: &mut KeyIndex, hash: u32, old: u32, new: u32) {
    index.set(hash, 0, new as u16);
    if (old | new) >> 16 != 0 {
        index.set(hash, 1, (new >> 16) as u16);
    }
}

/// Goes through keys that are in hash order, fetching the index's memory ahead of them.
#[inline(always)]
fn prefetch_ahead(index: &KeyIndex, keys: &[u64], at: usize) {
    if let Some(&later) = keys.get(at + 24) {
        index.prefetch(split(keys[at + 12]).0, split(later).0);
    }
}

impl Keys {
    /// Reads the keys of the rows in `view`.
    pub(super) async fn build(
        table: &Table,
        view: &View,
        first_hash: RowHash,
        memory: Reservation,
    ) -> Result<Self> {
        let keys = Key::all_of(table);
        let numbering = match table.primary_index.is_empty() {
            true => Numbering::Sequence(last_row_id(table, view).await?.max(RowId::new(first_hash, 0).0)),
            false if table.unique => Numbering::Tags(KeyIndex::default()),
            false => Numbering::Counters(KeyIndex::default()),
        };
        let filters = keys.iter().skip(table.unique.into()).map(|_| KeyIndex::default()).collect();
        let state = RefCell::new(State { numbering, filters, memory });
        let built = Self {
            table: table.id,
            signature: signature(table, &keys),
            keys,
            state,
            loads: RefCell::default(),
        };
        if !table.primary_index.is_empty() {
            built.add_stored(table, view).await?;
        }
        Ok(built)
    }

    async fn add_stored(&self, table: &Table, view: &View) -> Result<()> {
        let mut columns: Vec<_> = self.keys.iter().flat_map(|key| key.columns.clone()).collect();
        columns.sort_unstable();
        columns.dedup();
        let mut scan =
            view.scan(table, ScanSpec { columns: columns.clone(), row_ids: true, ..ScanSpec::default() });
        while let Some(page) = scan.next().await? {
            self.make_room(page.rows())?;
            let mut arrays = vec![None; table.columns.len()];
            for (index, &position) in columns.iter().enumerate() {
                arrays[position] =
                    Some(page.column(index).to_arrow(
                        &table.columns[position].data_type.arrow(),
                        Selection::Range(0..page.rows()),
                    ));
            }
            let array = |position: usize| {
                (arrays[position].as_ref().expect("it was decoded"), &table.columns[position])
            };
            let prints: Vec<_> = self
                .keys
                .iter()
                .map(|key| hash::fingerprints(key.columns.iter().copied().map(array)))
                .collect();
            let ids = page.row_ids();
            self.add_page(&ids, &prints, (0..page.rows()).filter(|&row| page.is_live(row)));
            yield_if_needed().await;
        }
        Ok(())
    }

    fn add_page(&self, ids: &[u64], prints: &[Vec<u64>], rows: impl Iterator<Item = usize>) {
        let State { numbering, filters, .. } = &mut *self.state.borrow_mut();
        let secondary = &prints[prints.len() - filters.len()..];
        for row in rows {
            let (hash, uniqueness) = (RowId(ids[row]).hash().0, RowId(ids[row]).uniqueness());
            match numbering {
                Numbering::Tags(index) => {
                    prefetch_ahead(index, ids, row);
                    index.set(hash, uniqueness as usize - 1, prints[0][row] as u16);
                }
                Numbering::Counters(index) => {
                    prefetch_ahead(index, ids, row);
                    let old = counter(index, hash);
                    set_counter(index, hash, old, old.max(uniqueness));
                }
                Numbering::Sequence(_) => {}
            }
            filters.iter_mut().zip(secondary).for_each(|(filter, prints)| _ = offer(filter, prints[row]));
        }
    }

    pub(super) fn suits(&self, table: &Table) -> bool {
        let keys = Key::all_of(table);
        keys == self.keys && signature(table, &keys) == self.signature
    }

    /// How many keys it remembers, stored or not.
    pub(super) fn entries(&self) -> u64 {
        let State { numbering, filters, .. } = &*self.state.borrow();
        numbering.index().into_iter().chain(filters).map(KeyIndex::tag_count).max().unwrap_or(0)
    }

    /// Fails if so many more rows' keys would not fit in memory.
    pub(crate) fn make_room(&self, rows: usize) -> Result<()> {
        let State { numbering, filters, memory } = &mut *self.state.borrow_mut();
        let (budget, mut needed) = (memory.budget(), 0);
        for index in numbering.index_mut().into_iter().chain(filters) {
            // Speed is worth the memory only while most of it is free.
            index.frugal = budget.reserved() > budget.limit() / 4;
            needed += index.bytes() + 8 * rows as u64;
        }
        match needed.checked_sub(memory.bytes()) {
            None | Some(0) => Ok(()),
            Some(more) => memory
                .grow(more + (needed / 16).min(1 << 20))
                .map_err(|error| error.with_context("key index")),
        }
    }

    /// From now on, every suspect on this AMP is this load's too: it may have staged the same key first.
    pub(crate) fn watch(&self) -> Rc<Suspects> {
        let suspects = Rc::new(Suspects(RefCell::new(Ok((Vec::new(), crate::memory().nothing())))));
        let mut loads = self.loads.borrow_mut();
        loads.retain(|load| load.strong_count() > 0);
        loads.push(Rc::downgrade(&suspects));
        suspects
    }

    /// The form in which `Suspects` holds a row's value of a key.
    pub(crate) fn suspect(hash: RowHash, key: usize, fingerprint: u64) -> u64 {
        u64::from(hash.0) << 32 | (key as u64) << 16 | fingerprint & 0xFFFF
    }

    /// True if there are any.
    fn report(&self, found: &[u64]) -> bool {
        if found.is_empty() {
            return false;
        }
        for suspects in self.loads.borrow().iter().filter_map(Weak::upgrade) {
            suspects.add(found);
        }
        true
    }

    pub(crate) fn counts(&self) -> bool {
        matches!(self.state.borrow().numbering, Numbering::Counters(_))
    }

    /// Replaces primary index fingerprints, which are in hash order, by Row IDs. True if any is a suspect.
    pub(crate) fn number(&self, keys: &mut [u64]) -> Result<bool> {
        let (mut found, mut at) = (Vec::new(), 0);
        match &mut self.state.borrow_mut().numbering {
            Numbering::Tags(index) => {
                for at in 0..keys.len() {
                    prefetch_ahead(index, keys, at);
                    let (rank, seen) = offer(index, keys[at]);
                    if seen {
                        found.push(Self::suspect(RowHash::of_fingerprint(keys[at]), 0, keys[at]));
                    }
                    keys[at] = RowId::new(RowHash::of_fingerprint(keys[at]), rank + 1).0;
                }
            }
            Numbering::Counters(index) => {
                while at < keys.len() {
                    prefetch_ahead(index, keys, at);
                    let hash = RowHash::of_fingerprint(keys[at]);
                    let count =
                        keys[at..].iter().take_while(|&&key| RowHash::of_fingerprint(key) == hash).count();
                    let is_new = u16::try_from(count).is_ok_and(|count| index.push_first(hash.0, count));
                    let old = if is_new { 0 } else { counter(index, hash.0) };
                    let full = || {
                        Error::new(
                            Code::Limit,
                            "over 4 billion rows were given one row hash; choose another primary index",
                        )
                    };
                    if !is_new {
                        set_counter(index, hash.0, old, old.checked_add(count as u32).ok_or_else(full)?);
                    }
                    keys[at..at + count]
                        .iter_mut()
                        .zip(1..)
                        .for_each(|(key, next)| *key = RowId::new(hash, old + next).0);
                    at += count;
                }
            }
            Numbering::Sequence(last) => keys.iter_mut().for_each(|key| {
                *last += if *last as u32 == u32::MAX { 2 } else { 1 };
                *key = *last;
            }),
        }
        Ok(self.report(&found))
    }

    /// An ID for a key that shares all its 48 bits with other keys, which have the IDs that are `taken`.
    pub(crate) fn number_apart(&self, fingerprint: u64, taken: impl Fn(RowId) -> bool) -> RowId {
        let Numbering::Tags(index) = &mut self.state.borrow_mut().numbering else {
            unreachable!("only tags give an ID twice")
        };
        let ((hash, tag), tags) = (split(fingerprint), index.tags(split(fingerprint).0));
        let id = |rank: usize| RowId::new(RowHash(hash), rank as u32 + 1);
        (0..tags.len()).find(|&rank| tags[rank] == tag && !taken(id(rank))).map(id).unwrap_or_else(|| {
            index.push(hash, tag);
            id(tags.len())
        })
    }

    /// Offers rows' values of every key but a unique primary index. True if any is a suspect.
    pub(crate) fn offer_secondary(&self, mut rows_of: impl FnMut(&Key) -> Vec<(RowHash, u64)>) -> bool {
        let (filters, mut found) = (&mut self.state.borrow_mut().filters, Vec::new());
        for (number, filter) in (self.keys.len() - filters.len()..).zip(filters) {
            let rows = rows_of(&self.keys[number]);
            for (at, &(hash, fingerprint)) in rows.iter().enumerate() {
                if let Some(later) = rows.get(at + 24) {
                    filter.prefetch(split(rows[at + 12].1).0, split(later.1).0);
                }
                if offer(filter, fingerprint).1 {
                    found.push(Self::suspect(hash, number, fingerprint));
                }
            }
        }
        self.report(&found)
    }

    /// The same for some rows of a batch.
    pub(crate) fn offer_batch(&self, table: &Table, batch: &[ArrayRef], rows: &[u32], keys: &[u64]) {
        self.offer_secondary(|key| {
            let prints = hash::fingerprints(
                key.columns.iter().map(|&position| (&batch[position], &table.columns[position])),
            );
            rows.iter()
                .zip(keys)
                .map(|(&row, &key)| (RowHash::of_fingerprint(key), prints[row as usize]))
                .collect()
        });
    }

    /// Takes back a rolled-back row's ID, if no later one was given for its hash.
    pub(crate) fn give_back(&self, id: RowId) {
        if let Numbering::Counters(index) = &mut self.state.borrow_mut().numbering
            && counter(index, id.hash().0) == id.uniqueness()
        {
            set_counter(index, id.hash().0, id.uniqueness(), id.uniqueness() - 1);
        }
    }
}

impl Numbering {
    fn index_mut(&mut self) -> Option<&mut KeyIndex> {
        if let Self::Tags(index) | Self::Counters(index) = self { Some(index) } else { None }
    }

    fn index(&self) -> Option<&KeyIndex> {
        if let Self::Tags(index) | Self::Counters(index) = self { Some(index) } else { None }
    }
}

/// The place of a fingerprint's tag among its hash's, and whether it was there already.
#[inline(always)]
fn offer(index: &mut KeyIndex, fingerprint: u64) -> (u32, bool) {
    let (hash, tag) = split(fingerprint);
    if index.push_first(hash, tag) { (0, false) } else { offer_among_others(index, hash, tag) }
}

fn offer_among_others(index: &mut KeyIndex, hash: u32, tag: u16) -> (u32, bool) {
    let tags = index.tags(hash);
    let seen = tags.iter().position(|&other| other == tag);
    if seen.is_none() {
        index.push(hash, tag);
    }
    (seen.unwrap_or(tags.len()) as u32, seen.is_some())
}

/// From the runs' directories, with no page read.
async fn last_row_id(table: &Table, view: &View) -> Result<u64> {
    let last = Rc::new(std::cell::Cell::new(0));
    let seen = last.clone();
    let keep = Box::new(move |page: &PageBounds<'_>| {
        seen.update(|last| last.max(page.row_ids().end().0));
        false
    });
    view.scan(table, ScanSpec { keep: Some(keep), ..ScanSpec::default() }).next().await?;
    Ok(last.get())
}
