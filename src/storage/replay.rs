//! Rebuilds an AMP's tables from its manifest and the commits that follow it.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use ampdb_rows::{Row, RowId, Table, TableId};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    Draft, Edit, FileError, LiveRun, ScanSpec, TableStore, View, Volume,
    record::{StoredRun, TableChange},
    store::Contents,
};

/// What one commit did, or all that came before the manifest.
pub(crate) type Step<'a> = (Vec<Edit>, Vec<&'a TableChange>);

/// One table's single rows and deletes, of many commits. Finding the deleted rows together reads each
/// page once, and not once for each commit.
struct Backlog<'a> {
    table: Rc<TableStore>,
    deleted: Vec<u64>,
    rows: BTreeMap<u64, &'a [u8]>,
}

pub(crate) async fn replay(volume: &Rc<Volume>, history: Vec<Step<'_>>) -> Result<Contents, FileError> {
    let (contents, mut backlogs) = (Contents::new(volume.clone()), BTreeMap::<_, Backlog<'_>>::new());
    for (edits, changes) in history {
        for edit in edits {
            // Its rows have the columns of the definition that is about to go.
            if let Edit::PutTable(table) = &edit
                && let Some(backlog) = backlogs.get_mut(&table.id)
            {
                backlog.settle().await?;
            }
            contents.edit(edit);
        }
        for change in changes {
            let id = TableId(change.table);
            let new = || Backlog { table: contents.table(id), deleted: Vec::new(), rows: BTreeMap::new() };
            backlogs.entry(id).or_insert_with(new).add(change).await?;
        }
    }
    for backlog in backlogs.values_mut() {
        backlog.settle().await?;
    }
    Ok(contents)
}

impl<'a> Backlog<'a> {
    fn definition(&self) -> Arc<Table> {
        self.table.definition.borrow().clone().expect("a table is defined before it is changed")
    }

    async fn add(&mut self, change: &'a TableChange) -> Result<(), FileError> {
        self.deleted.extend(change.deleted.iter().filter(|id| self.rows.remove(id).is_none()));
        if !(change.tombstones.is_empty() && change.deleted_ranges.is_empty() && change.runs.is_empty()) {
            self.settle().await?;
            self.apply_bulk(change).await?;
        }
        self.rows.extend(change.rows.iter().map(|(id, row)| (*id, &row[..])));
        Ok(())
    }

    async fn settle(&mut self) -> Result<(), FileError> {
        let (draft, table) = (Draft::new(self.table.clone()), self.definition());
        draft.delete_ids(&table, &std::mem::take(&mut self.deleted)).await?;
        for (id, row) in std::mem::take(&mut self.rows) {
            draft.insert(&table, RowId(id), Row::from_bytes(row));
        }
        draft.publish();
        Ok(())
    }

    async fn apply_bulk(&self, change: &TableChange) -> Result<(), FileError> {
        let (draft, table) = (Draft::new(self.table.clone()), self.definition());
        let open = |runs: Vec<StoredRun>| {
            stream::iter(runs)
                .map(|run| LiveRun::open(&self.table.volume, run))
                .buffered(16)
                .try_collect::<Vec<_>>()
        };
        for run in open(change.tombstones.clone()).await? {
            let spec = ScanSpec { row_ids: true, ..ScanSpec::default() };
            let (mut scan, mut ids) = (View { runs: vec![run] }.scan(&table, spec), Vec::new());
            while let Some(page) = scan.next_page().await? {
                ids.extend(page.row_ids());
            }
            draft.delete_ids(&table, &ids).await?;
        }
        for &range in &change.deleted_ranges {
            draft.delete_range(&table, range).await?;
        }
        open(change.runs.clone()).await?.into_iter().for_each(|run| draft.add_run(run));
        draft.publish();
        Ok(())
    }
}
