//! One transaction's uncommitted changes to one table on one AMP. Dropping it rolls them back.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use ampdb_bynet::yield_if_needed;
use ampdb_rows::{Row, RowId, Table, Value};

use super::{Lookup, Merged, TableStore, id_list::IdList, merge, row_set::RowSet};
use crate::{
    FileError, Gathered, LiveRun, PageBounds, Place, ScanSpec, View,
    dead::Dead,
    order,
    record::{DeletedRange, TableChange},
    run::RunWriter,
};

/// Up to this many Row IDs are looked up one by one. More are matched page by page.
const FEW_ROWS: usize = 16;
/// The most single rows that a savepoint copies.
const COPIED_ROWS: usize = 64;

/// Clones are handles to the same changes. `fork` makes a copy.
#[derive(Clone)]
pub struct Draft {
    pub table: Rc<TableStore>,
    pub(super) workspace: Rc<RefCell<Workspace>>,
}

#[derive(Clone, Default)]
pub(super) struct Workspace {
    pub(super) truncated: bool,
    pub(super) own: RowSet,
    /// The committed rows that it deleted: by place for readers, and by Row ID for the log.
    pub(super) gone: BTreeMap<u64, Dead>,
    pub(super) gone_from_tail: BTreeSet<RowId>,
    deleted: IdList,
    tombstones: Vec<LiveRun>,
    deleted_ranges: Vec<DeletedRange>,
    followed: bool,
}

impl Workspace {
    /// The rows that it has deleted from a run, its own or a committed one.
    fn dead_in(&mut self, run: u64) -> &mut Dead {
        self.own.run_mut(run).map_or_else(|| self.gone.entry(run).or_default(), |own| &mut own.dead)
    }

    /// The committed tail has become `sealed`.
    pub(super) fn follow_tail(&mut self, sealed: &LiveRun) {
        let run = &sealed.run;
        for id in std::mem::take(&mut self.gone_from_tail) {
            for page in run.pages_of(id..=id) {
                let [hashes, uniquenesses] =
                    [0, 1].map(|slot| run.loaded(run.chunk_index(page, slot)).expect("it is inline"));
                let mut rows = hashes.packed().equal_range(hashes.rows(), id.hash().0);
                let row = rows.find(|&row| uniquenesses.packed().get(row) as u32 == id.uniqueness());
                row.inspect(|&row| self.gone.entry(run.id).or_default().insert(page as u32, row));
            }
        }
    }

    pub(super) fn follow_merge(&mut self, merged: &Merged) {
        let mut moved = Default::default();
        self.gone.retain(|&run, dead| !merged.carry(run, dead, &mut moved));
        self.gone
            .extend(merged.outputs.iter().map(LiveRun::id).zip(moved).filter(|(_, dead)| dead.count() > 0));
    }
}

impl Draft {
    pub fn new(table: Rc<TableStore>) -> Self {
        Self { table, workspace: Rc::default() }
    }

    /// A copy that later changes leave alone, for a savepoint.
    pub fn fork(&self) -> Self {
        // Copies share runs and bitmaps, but not what they know of tails.
        if self.workspace.borrow().own.tail.count > COPIED_ROWS {
            self.workspace.borrow_mut().own.seal(&self.table.volume);
        }
        if self.workspace.borrow().gone_from_tail.len() > COPIED_ROWS {
            self.table.seal();
        }
        let fork = Self { table: self.table.clone(), workspace: Rc::new((*self.workspace).clone()) };
        if fork.workspace.borrow().followed {
            self.table.deleters.borrow_mut().push(Rc::downgrade(&fork.workspace));
        }
        fork
    }

    pub fn is_empty(&self) -> bool {
        let Workspace { truncated, own, followed, .. } = &*self.workspace.borrow();
        !truncated && !followed && own.runs.is_empty() && own.tail.count == 0
    }

    pub fn is_truncated(&self) -> bool {
        self.workspace.borrow().truncated
    }

    /// How many rows the table has, as its transaction sees it.
    pub fn rows(&self) -> u64 {
        let Workspace { truncated, own, gone, gone_from_tail, .. } = &*self.workspace.borrow();
        let gone = gone.values().map(Dead::count).sum::<u64>() + gone_from_tail.len() as u64;
        own.rows() + if *truncated { 0 } else { self.table.rows() - gone }
    }

    /// The rows that it adds.
    pub fn own_view(&self) -> View {
        let own = &mut self.workspace.borrow_mut().own;
        own.seal(&self.table.volume);
        View { runs: own.runs.clone() }
    }

    /// The table as its transaction sees it.
    pub fn view(&self) -> View {
        let mut view = if self.is_truncated() { View::default() } else { self.table.view() };
        for live in &mut view.runs {
            self.workspace.borrow().gone.get(&live.id()).inspect(|gone| live.dead.insert_all(gone));
        }
        view.runs.extend(self.own_view().runs);
        view
    }

    pub(crate) fn conform(&self, table: &Arc<Table>) {
        let own = &mut self.workspace.borrow_mut().own;
        if !own.tail.suits(table) || own.tail.is_full(&self.table.volume) {
            own.seal(&self.table.volume);
        }
    }

    /// It may seal the tail, so delete found rows first.
    pub fn insert(&self, table: &Arc<Table>, id: RowId, row: Row) {
        self.conform(table);
        self.workspace.borrow_mut().own.tail.insert(table, id, row);
    }

    pub fn add_run(&self, run: LiveRun) {
        self.workspace.borrow_mut().own.add(run);
    }

    pub fn truncate(&self) {
        let workspace = &mut *self.workspace.borrow_mut();
        *workspace = Workspace { truncated: true, followed: workspace.followed, ..Workspace::default() };
    }

    /// Deletes a row that was just found. False if it had deleted it before.
    pub fn delete(&self, id: RowId, place: Option<Place>) -> bool {
        if let Some(place) = place {
            return self.delete_in_page(place, [(id, place.row)].into_iter()) == 1;
        }
        let workspace = &mut *self.workspace.borrow_mut();
        if workspace.own.tail.remove(id) {
            return true;
        }
        let new = workspace.gone_from_tail.insert(id);
        if new {
            workspace.deleted.push(id.0);
        }
        self.follow(workspace);
        new
    }

    /// Deletes rows that were just found in the page of `place`, and counts those that it had not before.
    pub fn delete_in_page(&self, place: Place, rows: impl Iterator<Item = (RowId, u16)>) -> u64 {
        let workspace = &mut *self.workspace.borrow_mut();
        if let Some(own) = workspace.own.run_mut(place.run) {
            let before = own.live_rows();
            own.delete_rows(place.page, rows.map(|(_, row)| row));
            return before - own.live_rows();
        }
        self.follow(workspace);
        let Workspace { gone, deleted, .. } = workspace;
        let (mut insert, before) = (gone.entry(place.run).or_default().inserter(place.page), deleted.len());
        rows.filter(|&(_, row)| insert(row.into())).for_each(|(id, _)| deleted.push(id.0));
        (deleted.len() - before) as u64
    }

    /// From now on merges tell it where the rows that it deleted have gone.
    fn follow(&self, workspace: &mut Workspace) {
        if !std::mem::replace(&mut workspace.followed, true) {
            let mut deleters = self.table.deleters.borrow_mut();
            if deleters.len() == deleters.capacity() {
                deleters.retain(|deleter| deleter.strong_count() > 0);
            }
            deleters.push(Rc::downgrade(&self.workspace));
        }
    }

    /// Deletes the rows whose stored integer in a column is within a range, a page at a time, and says
    /// how many there were. The log gets only the range.
    pub async fn delete_range(&self, table: &Table, range: DeletedRange) -> Result<u64, FileError> {
        let position = table.columns.iter().position(|column| column.id == range.column);
        let (columns, wanted) =
            (Vec::from_iter(position), i128::from(range.least)..=i128::from(range.greatest));
        let keep = Box::new(move |page: &PageBounds<'_>| {
            page.column(0).is_none_or(|page| page.0 <= range.greatest && page.1 >= range.least)
        });
        let (_hold, before) = (self.table.hold(), self.rows());
        let mut scan = self.view().scan(table, ScanSpec { columns, keep: Some(keep), ..ScanSpec::default() });
        while let Some(page) = scan.next_page().await? {
            let whole = page.column(0).validity().is_none()
                && page.bounds(0).is_some_and(|page| range.least <= page.0 && page.1 <= range.greatest);
            let is_within =
                |row| matches!(page.column(0).value(row), Value::Int(value) if wanted.contains(&value));
            let word = |index: usize| {
                let rows = index * 64..page.rows().min(index * 64 + 64);
                let within = match whole {
                    true => u64::MAX >> (64 - rows.len()),
                    false => rows.rev().fold(0, |word, row| word << 1 | u64::from(is_within(row))),
                };
                within & !page.dead().map_or(0, |dead| dead[index])
            };
            let bitmap: Vec<_> = (0..page.rows().div_ceil(64)).map(word).collect();
            let place = page.place(0);
            self.workspace.borrow_mut().dead_in(place.run).insert_page(place.page, &bitmap);
            yield_if_needed().await;
        }
        self.workspace.borrow_mut().deleted_ranges.push(range);
        self.follow(&mut self.workspace.borrow_mut());
        Ok(before - self.rows())
    }

    /// Deletes rows by Row ID, and says how many were there.
    pub async fn delete_ids(&self, table: &Arc<Table>, ids: &[u64]) -> Result<u64, FileError> {
        let mut count = 0;
        if ids.len() <= FEW_ROWS {
            const SKEWED: usize = 256;
            let mut skewed = false;
            for id in ids.iter().map(|&id| RowId(id)) {
                let lookup =
                    Lookup { table, hash: id.hash(), columns: Some(&[]), wanted: &|_| true, most: SKEWED };
                let found = self.table.find(Some(self), &lookup).await?;
                skewed |= found.len() == SKEWED;
                count += found.iter().filter(|found| found.id == id && self.delete(id, found.place)).count()
                    as u64;
            }
            if !skewed {
                return Ok(count);
            }
        }
        let _hold = self.table.hold();
        let mut wanted = Rc::new(order::by_row_id(ids).0);
        for run in self.view().runs {
            let (filter, mut left) = (wanted.clone(), Vec::new());
            let keep = Box::new(move |page: &PageBounds<'_>| {
                let (first, last) = page.row_ids().into_inner();
                filter.get(filter.partition_point(|&id| id < first.0)).is_some_and(|&id| id <= last.0)
            });
            let spec = ScanSpec { row_ids: true, keep: Some(keep), ..ScanSpec::default() };
            let mut scan = View { runs: vec![run] }.scan(table, spec);
            while let Some(page) = scan.next_page().await? {
                let first = wanted.partition_point(|&id| id < page.entry.first);
                let within = &wanted[first..wanted.partition_point(|&id| id <= page.entry.last)];
                let (mut next, (rows, ids)) = (0, page.rows_among(within));
                let is_wanted = |&(id, _): &(RowId, u16)| {
                    next += within[next..].iter().take_while(|&&other| other < id.0).count();
                    let is_wanted = within.get(next) == Some(&id.0);
                    if is_wanted {
                        left.resize(wanted.len(), true);
                        left[first + next] = false;
                    }
                    is_wanted
                };
                let mut found = ids.zip(rows.into_iter().map(|row| row as u16)).filter(is_wanted).peekable();
                if found.peek().is_some() {
                    count += self.delete_in_page(page.place(0), found);
                }
                yield_if_needed().await;
            }
            if !left.is_empty() {
                wanted =
                    Rc::new(wanted.iter().zip(left).filter_map(|(&id, left)| left.then_some(id)).collect());
            }
        }
        Ok(count)
    }

    /// What its log record will hold, roughly.
    pub fn log_bytes(&self) -> u64 {
        let Workspace { own, deleted, tombstones, deleted_ranges, .. } = &*self.workspace.borrow();
        let run = |live: &LiveRun| {
            64 + live.dead.pages().count() as u64 * 1024 + live.run.file().map_or(live.run.bytes(), |_| 0)
        };
        own.runs.iter().chain(tombstones).map(run).sum::<u64>()
            + (own.tail.bytes + own.tail.count * 24 + deleted.len() * 8 + size_of_val(&deleted_ranges[..]))
                as u64
            + 128
    }

    /// Moves what has grown too large for a log record into files. Nobody may be holding places.
    pub async fn spill(&self, table: &Table) -> Result<(), FileError> {
        let volume = &self.table.volume;
        if self.workspace.borrow().deleted.len() > volume.tuning.logged_deletes {
            let ids = order::by_row_id(&self.workspace.borrow().deleted.to_vec()).0;
            let mut writer = RunWriter::new(volume, None);
            writer.append(Gathered { parts: &[], order: &[], ids: &ids }).await?;
            let run = writer.finish().await?;
            let workspace = &mut *self.workspace.borrow_mut();
            workspace.tombstones.push(run);
            workspace.deleted.remove_first(ids.len());
        }
        let inline: Vec<_> = self
            .workspace
            .borrow()
            .own
            .runs
            .iter()
            .filter(|live| live.run.file().is_none())
            .cloned()
            .collect();
        if inline.len() >= 32
            || inline.iter().map(|live| live.run.bytes()).sum::<u64>() > 4 * volume.tuning.inline_bytes as u64
        {
            let merged = Box::pin(merge(volume, table, inline, None)).await?;
            self.workspace.borrow_mut().own.install(&merged);
        }
        Ok(())
    }

    /// Its part of a log record.
    pub(crate) fn store(&self) -> TableChange {
        let Workspace { truncated, own, deleted, tombstones, deleted_ranges, .. } = &*self.workspace.borrow();
        let tombstones = tombstones.iter().map(LiveRun::store).collect();
        TableChange {
            truncated: *truncated,
            deleted: deleted.to_vec(),
            tombstones,
            deleted_ranges: deleted_ranges.clone(),
            ..own.store(self.table.id)
        }
    }

    /// Makes its changes the table's.
    pub(crate) fn publish(self) {
        let (table, workspace) = (&self.table, self.workspace.take());
        if workspace.truncated {
            table.clear();
        }
        table.retire(workspace.tombstones.iter());
        let mut committed = table.committed.borrow_mut();
        for (&run, gone) in &workspace.gone {
            committed.run_mut(run).expect("deletes follow their rows through merges").dead.insert_all(gone);
        }
        workspace.gone_from_tail.iter().for_each(|&id| assert!(committed.tail.remove(id)));
        for run in workspace.own.runs {
            committed.add(run);
            table.activity.added_run();
        }
        drop(committed);
        if let Some(definition) = workspace.own.tail.table().cloned() {
            table.conform(&definition);
            let mut committed = table.committed.borrow_mut();
            workspace.own.tail.into_rows().for_each(|(id, row)| committed.tail.insert(&definition, id, row));
        }
        if table.committed.borrow().tail.is_full(&table.volume) {
            table.seal();
        }
    }

    /// For a draft whose table is dropped in the same commit. Recovery skips its runs too.
    pub(crate) fn abandon(self) {
        let Workspace { own, tombstones, .. } = self.workspace.take();
        own.runs.iter().chain(&tombstones).filter_map(|live| live.run.file()).for_each(|file| file.release());
    }
}
