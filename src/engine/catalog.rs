//! The definitions of tables, and entries for everything else that has a name. Each AMP has a copy.

use std::{collections::BTreeMap, sync::Arc};

use ampdb_rows::{Name, Table, TableId, TableName};
use ampdb_storage::Edit;

use crate::{amp::Map, numbers::NUMBERS};

/// The kind of entry that makes a database exist. Its key is `Name::key`, and its value the name.
pub const DATABASE: &str = "database";

/// Never changes: an edit makes a new one.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    version: u64,
    tables: Map<TableId, Arc<Table>>,
    names: BTreeMap<TableName, TableId>,
    entries: BTreeMap<String, BTreeMap<String, Arc<str>>>,
}

impl Catalog {
    /// Differs between any two catalogs that differ.
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn table(&self, name: &TableName) -> Option<&Arc<Table>> {
        self.table_by_id(*self.names.get(name)?)
    }

    pub fn table_by_id(&self, id: TableId) -> Option<&Arc<Table>> {
        self.tables.get(&id)
    }

    /// In order of name.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.names.values().map(|id| &self.tables[id])
    }

    /// Whether the table exists, with just this definition.
    pub fn is_current(&self, table: &Table) -> bool {
        self.table_by_id(table.id).is_some_and(|current| current.version == table.version)
    }

    pub fn entry(&self, kind: &str, key: &str) -> Option<&str> {
        Some(self.entries.get(kind)?.get(key)?)
    }

    /// Keys and values, in order of key.
    pub fn entries(&self, kind: &str) -> impl Iterator<Item = (&str, &str)> + use<'_> {
        self.entries.get(kind).into_iter().flatten().map(|(key, value)| (key.as_str(), &**value))
    }

    pub fn has_database(&self, name: &Name) -> bool {
        self.entry(DATABASE, name.key()).is_some()
    }

    pub fn databases(&self) -> impl Iterator<Item = Name> {
        self.entries(DATABASE).map(|(_, name)| Name::new(name))
    }

    pub(crate) fn edited(&self, edits: &[Edit], version: u64) -> Arc<Self> {
        let mut catalog = Self { version, ..self.clone() };
        for edit in edits {
            match edit {
                Edit::PutTable(table) => {
                    catalog.remove_table(table.id);
                    catalog.names.insert(table.name.clone(), table.id);
                    catalog.tables.insert(table.id, Arc::new(table.clone()));
                }
                Edit::DropTable(id) => catalog.remove_table(*id),
                Edit::Put { kind, .. } if kind == NUMBERS => {}
                Edit::Put { kind, key, value } => {
                    catalog
                        .entries
                        .entry(kind.clone())
                        .or_default()
                        .insert(key.clone(), value.as_str().into());
                }
                Edit::Remove { kind, key } => {
                    drop(catalog.entries.get_mut(kind).map(|entries| entries.remove(key)))
                }
            }
        }
        Arc::new(catalog)
    }

    fn remove_table(&mut self, id: TableId) {
        self.tables.remove(&id).map(|old| self.names.remove(&old.name));
    }
}
