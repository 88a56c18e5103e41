//! Finds the rows with one hash.

use std::{rc::Rc, sync::Arc};

use ampdb_rows::{Row, RowHash, RowId, Table, Value};
use futures::future::try_join_all;
use smallvec::SmallVec;

use super::{Draft, TableStore, draft::Workspace, row_set::RowSet};
use crate::{Chunk, FileError, LiveRun, Place, cache::Use, run::Run};

pub struct Lookup<'a> {
    pub table: &'a Arc<Table>,
    pub hash: RowHash,
    /// The positions of the columns to give, or all.
    pub columns: Option<&'a [usize]>,
    pub wanted: &'a dyn Fn(&Row) -> bool,
    /// The search ends when it has this many wanted rows.
    pub most: usize,
}

pub struct Found {
    pub id: RowId,
    /// None for a row in a tail.
    pub place: Option<Place>,
    pub row: Row,
}

/// One pass over what is in memory. If that was not enough, it says what to read.
struct Search<'a> {
    lookup: &'a Lookup<'a>,
    found: SmallVec<Found, 1>,
    missing: Vec<(Rc<Run>, Vec<usize>)>,
    done: bool,
}

impl TableStore {
    /// The live rows with a hash, as `draft` sees them. The last pass does not wait, so the places
    /// hold until the caller next does.
    pub async fn find(
        &self,
        draft: Option<&Draft>,
        lookup: &Lookup<'_>,
    ) -> Result<SmallVec<Found, 1>, FileError> {
        self.count_probes(self.run_count());
        let mut pinned = Vec::new();
        loop {
            let mut search = Search { lookup, found: SmallVec::new(), missing: Vec::new(), done: false };
            self.search(draft, &mut search);
            if search.missing.is_empty() {
                return Ok(search.found);
            }
            let reads =
                search.missing.into_iter().map(|(run, indexes)| run.fetch(indexes, Some(Use::Lookup)));
            pinned.push(Box::pin(try_join_all(reads)).await?);
        }
    }

    fn search(&self, draft: Option<&Draft>, search: &mut Search<'_>) {
        self.conform(search.lookup.table);
        draft.inspect(|draft| draft.conform(search.lookup.table));
        let workspace = draft.map(|draft| draft.workspace.borrow());
        if let Some(workspace) = &workspace {
            search.row_set(&workspace.own, None);
        }
        if workspace.as_ref().is_none_or(|workspace| !workspace.truncated) {
            search.row_set(&self.committed.borrow(), workspace.as_deref());
        }
    }
}

impl Search<'_> {
    fn add(&mut self, id: RowId, place: Option<Place>, row: Row) {
        if (self.lookup.wanted)(&row) {
            self.found.push(Found { id, place, row });
        }
        self.done = self.found.len() == self.lookup.most;
        if self.done {
            self.missing.clear();
        }
    }

    fn row_set(&mut self, set: &RowSet, deleter: Option<&Workspace>) {
        for (id, row) in set.tail.with_hash(self.lookup.hash) {
            if !self.done && deleter.is_none_or(|deleter| !deleter.gone_from_tail.contains(id)) {
                let row = self.lookup.columns.map_or_else(
                    || row.clone(),
                    |columns| {
                        let values: SmallVec<Value<'_>, 16> = row.values().collect();
                        columns.iter().map(|&position| values[position]).collect()
                    },
                );
                self.add(*id, None, row);
            }
        }
        let hash = self.lookup.hash;
        for live in &set.runs {
            for page in live.run.pages_of(RowId::new(hash, 0)..=RowId::new(hash, u32::MAX)) {
                if self.done {
                    return;
                }
                self.page(live, page, deleter);
            }
        }
    }

    fn page(&mut self, live: &LiveRun, page: usize, deleter: Option<&Workspace>) {
        let (run, Lookup { table, hash, columns, .. }) = (&live.run, self.lookup);
        let Some(hashes) = run.loaded(run.chunk_index(page, 0)) else {
            return self.missing.push((run.clone(), vec![run.chunk_index(page, 0)]));
        };
        let gone = deleter.and_then(|deleter| deleter.gone.get(&run.id));
        let is_live = |&row: &usize| {
            [Some(&live.dead), gone].iter().flatten().all(|dead| !dead.contains(page as u32, row))
        };
        let mut rows = hashes
            .packed()
            .equal_range(run.directory.pages[page].rows as usize, hash.0)
            .filter(is_live)
            .peekable();
        if rows.peek().is_none() {
            return;
        }
        let positions = (0..columns.map_or(table.columns.len(), <[usize]>::len))
            .map(|at| columns.map_or(at, |columns| columns[at]));
        let slots = [Some(1)]
            .into_iter()
            .chain(positions.clone().map(|position| run.slot_of(table.columns[position].id, position)));
        let indexes = slots.map(|slot| slot.map(|slot| run.chunk_index(page, slot)));
        let mut chunks = SmallVec::<Option<Chunk>, 8>::new();
        for index in indexes.clone() {
            let chunk = index.and_then(|index| run.loaded(index));
            if index.is_some() && chunk.is_none() {
                // The hashes too, so that they stay in memory for the next pass.
                let indexes = indexes.flatten().chain([run.chunk_index(page, 0)]);
                return self.missing.push((run.clone(), indexes.collect()));
            }
            chunks.push(chunk);
        }
        let uniquenesses = chunks[0].as_ref().expect("every run has them").packed();
        while let Some(row) = rows.next().filter(|_| !self.done) {
            chunks.iter().flatten().for_each(|chunk| chunk.packed().prefetch(row));
            let values = chunks[1..].iter().zip(positions.clone()).map(|(chunk, position)| {
                chunk.as_ref().map_or_else(|| table.columns[position].fill_value(), |chunk| chunk.value(row))
            });
            let place = Place { run: run.id, page: page as u32, row: row as u16 };
            self.add(RowId::new(*hash, uniquenesses.get(row) as u32), Some(place), values.collect());
        }
    }
}
