//! All that one AMP stores, and the two halves of a commit: logging it and publishing it.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use ampdb_rows::{Table, TableId};

use crate::{
    Draft, Edit, FileError, LogSpace, Shared, TableStore, Volume, checkpoint::Checkpoints, log::Log,
    merging::Merging, record::Changes,
};

pub struct Store {
    pub volume: Rc<Volume>,
    pub(crate) contents: Contents,
    pub(crate) log: Rc<Log>,
    /// The numbers of the records that are logged and not yet published.
    pub(crate) unpublished: RefCell<BTreeSet<u64>>,
    pub(crate) merging: Merging,
    pub(crate) checkpoints: Checkpoints,
}

/// What commits change, alike when they happen and when they are replayed.
pub(crate) struct Contents {
    volume: Rc<Volume>,
    tables: RefCell<BTreeMap<TableId, Rc<TableStore>>>,
    entries: RefCell<BTreeMap<(String, String), String>>,
}

/// A commit that is in the log, and that readers do not see yet.
#[must_use]
pub struct Prepared {
    record: u64,
    edits: Vec<Edit>,
    drafts: Vec<Draft>,
}

impl Contents {
    pub(crate) fn new(volume: Rc<Volume>) -> Self {
        Self { volume, tables: RefCell::default(), entries: RefCell::default() }
    }

    pub(crate) fn table(&self, id: TableId) -> Rc<TableStore> {
        self.tables.borrow_mut().entry(id).or_insert_with(|| TableStore::new(self.volume.clone(), id)).clone()
    }

    /// The tables that exist. Forgets those that do not and that nobody holds.
    pub(crate) fn tables(&self) -> Vec<Rc<TableStore>> {
        let exists = |table: &Rc<TableStore>| table.definition.borrow().is_some();
        self.tables.borrow_mut().retain(|_, table| exists(table) || Rc::strong_count(table) > 1);
        self.tables.borrow().values().filter(|table| exists(table)).cloned().collect()
    }

    pub(crate) fn edit(&self, edit: Edit) {
        match edit {
            Edit::PutTable(definition) => {
                let (table, definition) = (self.table(definition.id), Arc::new(definition));
                // A tail is saved without its definition, so it must always suit the current one.
                table.conform(&definition);
                table.definition.replace(Some(definition));
            }
            Edit::DropTable(id) => {
                self.table(id).definition.take();
                self.table(id).clear();
            }
            Edit::Put { kind, key, value } => drop(self.entries.borrow_mut().insert((kind, key), value)),
            Edit::Remove { kind, key } => drop(self.entries.borrow_mut().remove(&(kind, key))),
        }
    }

    pub(crate) fn catalog(&self) -> Vec<Edit> {
        let put = |((kind, key), value): (&(String, String), &String)| Edit::Put {
            kind: kind.clone(),
            key: key.clone(),
            value: value.clone(),
        };
        let tables = self
            .tables()
            .into_iter()
            .filter_map(|table| Some(Edit::PutTable(Table::clone(table.definition.borrow().as_ref()?))));
        self.entries.borrow().iter().map(put).chain(tables).collect()
    }
}

impl Store {
    /// The rows of a table, which need not have been committed yet.
    pub fn table(&self, id: TableId) -> Rc<TableStore> {
        self.contents.table(id)
    }

    pub fn tables(&self) -> Vec<Rc<TableStore>> {
        self.contents.tables()
    }

    /// The edits that would make the whole catalog.
    pub fn catalog(&self) -> Vec<Edit> {
        self.contents.catalog()
    }

    pub fn entry(&self, kind: &str, key: &str) -> Option<String> {
        self.contents.entries.borrow().get(&(kind.to_owned(), key.to_owned())).cloned()
    }

    /// Room in the log for a commit. This is where a full disk shows, before anything is logged.
    pub async fn reserve(&self, edits: &[Edit], drafts: &[Draft]) -> Result<LogSpace, FileError> {
        let edit_bytes = edits.iter().map(|edit| edit.to_json().len() as u64 + 16);
        let frees_space = edits.iter().any(|edit| matches!(edit, Edit::DropTable(_)))
            || drafts.iter().any(Draft::is_truncated);
        self.log.reserve(drafts.iter().map(Draft::log_bytes).chain(edit_bytes).sum(), frees_space).await
    }

    /// Logs a commit, at once and in the order of these calls.
    pub fn prepare(
        &self,
        shared: Option<Shared>,
        edits: Vec<Edit>,
        drafts: Vec<Draft>,
        space: LogSpace,
    ) -> Prepared {
        for draft in &drafts {
            let altered = edits.iter().rev().find_map(|edit| match edit {
                Edit::PutTable(table) if table.id == draft.table.id => Some(Arc::new(table.clone())),
                _ => None,
            });
            altered.inspect(|table| draft.conform(table));
        }
        let changes = Changes {
            edits: edits.iter().map(Edit::to_json).collect(),
            tables: drafts.iter().map(Draft::store).collect(),
        };
        let record = self.log.append(shared, changes, space);
        self.unpublished.borrow_mut().insert(record);
        Prepared { record, edits, drafts }
    }

    /// Ends when the commit that was last prepared is on the device.
    pub fn flushed(&self) -> impl Future<Output = ()> + use<> {
        let (log, record) = (self.log.clone(), self.log.next_record.get() - 1);
        async move { log.until_durable(record).await }
    }

    /// Shows a commit to readers. It must be on the device on every AMP that it touched.
    pub fn publish(self: &Rc<Self>, prepared: Prepared) {
        prepared.edits.into_iter().for_each(|edit| self.contents.edit(edit));
        for draft in prepared.drafts {
            let table = draft.table.clone();
            if table.definition.borrow().is_none() {
                draft.abandon();
                continue;
            }
            draft.publish();
            self.touch(&table);
        }
        self.unpublished.borrow_mut().remove(&prepared.record);
        self.published();
    }

    /// What it has done since it started.
    pub fn counters(&self) -> [(&'static str, u64); 3] {
        [
            ("log_flushes", self.log.flushes.get()),
            ("merges", self.merging.merges.get()),
            ("checkpoints", self.checkpoints.done.get()),
        ]
    }
}
