//! What SQL knows of a table beyond what the engine needs. It is stored as JSON in the catalog.

use std::collections::BTreeMap;

use ampdb_rows::{Code, Column, Error, Name, Result, Table, TableName};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

pub(crate) use crate::parser::statement::KeyKind;

const PROPERTY: &str = "sql";
/// Databases whose names start with this are ampdb's own, and no statement can name them.
const HIDDEN: char = '#';
pub(crate) const SUBTABLES: &str = "#indexes";

pub(crate) fn is_hidden(database: &Name) -> bool {
    database.key().starts_with(HIDDEN)
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TableRules {
    pub lifetime: Lifetime,
    /// Every unique key, the primary index's included.
    pub keys: Vec<UniqueKey>,
    pub checks: Vec<Check>,
    /// One for each level.
    pub partitioning: Vec<Partitioning>,
    pub comment: Option<String>,
    pub index_name: Option<Name>,
    /// The primary index is only the first column, for want of a choice, so a later primary key takes over.
    pub index_by_default: bool,
    /// The mode in which the table's expressions were written.
    pub teradata: bool,
    pub next_column_id: u32,
}

/// How long a table's rows last. The last two are volatile tables.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Lifetime {
    #[default]
    Permanent,
    Session,
    Transaction,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct UniqueKey {
    pub name: Option<Name>,
    pub columns: Vec<Name>,
    pub kind: KeyKind,
    /// For a key that lacks part of the primary index: the table, hashed on the key, that enforces it.
    pub subtable: Option<TableName>,
}

impl UniqueKey {
    /// Its own name, or else one in PostgreSQL's style.
    pub fn label(&self, table: &Name) -> Name {
        self.name.clone().unwrap_or_else(|| match self.kind {
            KeyKind::PrimaryKey => format!("{table}_pkey").into(),
            _ => {
                format!("{table}_{}_key", self.columns.iter().map(Name::as_str).collect::<Vec<_>>().join("_"))
                    .into()
            }
        })
    }

    pub fn is_on(&self, columns: &[Name]) -> bool {
        same_columns(&self.columns, columns)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Check {
    pub name: Option<Name>,
    pub text: String,
}

impl Check {
    /// Its own name, or else one made from its position among the table's checks.
    pub fn label(&self, table: &Name, position: usize) -> Name {
        self.name.clone().unwrap_or_else(|| format!("{table}_check{}", position + 1).into())
    }
}

/// Expressions are SQL text.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Partitioning {
    pub scheme: Scheme,
    /// Whether there is a partition for rows that fit no other, and one for NULL.
    pub misses: bool,
    pub unknown: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Scheme {
    Range { value: String, ranges: Vec<StoredRange> },
    Case { conditions: Vec<String> },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredRange {
    pub start: Option<String>,
    pub end: Option<String>,
    pub each: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ColumnRules {
    pub default: Option<String>,
    pub identity: Option<Identity>,
    pub format: Option<String>,
    pub title: Option<String>,
    pub comment: Option<String>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub always: bool,
    pub start: i64,
    pub increment: i64,
    pub minimum: Option<i64>,
    pub maximum: Option<i64>,
    pub cycle: bool,
    /// Numbers given out before the table was last rebuilt, which restarts the engine's count.
    pub spent: u64,
}

impl Default for Identity {
    fn default() -> Identity {
        Identity {
            always: false,
            start: 1,
            increment: 1,
            minimum: None,
            maximum: None,
            cycle: false,
            spent: 0,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct View {
    pub name: TableName,
    /// Where the unqualified names in its text are.
    pub database: Name,
    /// Who defined it. Its tables are read with this user's rights.
    pub owner: Name,
    pub columns: Vec<Name>,
    /// If its text has a `*`: the columns that it gave at first, which are all that it ever gives.
    pub starred: Vec<Name>,
    pub text: String,
    pub comment: Option<String>,
}

impl View {
    pub const KIND: &str = "view";

    pub fn key(name: &TableName) -> String {
        encode(&[name.database.key(), name.table.key()])
    }
}

pub(crate) fn encode(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("its keys are strings")
}

pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|cause| {
        Error::new(Code::Damaged, "a definition in the catalog is unreadable").with_source(cause)
    })
}

fn read<T: DeserializeOwned + Default>(properties: &BTreeMap<String, String>) -> Result<T> {
    properties.get(PROPERTY).map_or_else(|| Ok(T::default()), |json| decode(json))
}

impl TableRules {
    pub fn of(table: &Table) -> Result<TableRules> {
        read(&table.properties)
    }

    pub fn store(&self, table: &mut Table) {
        table.properties.insert(PROPERTY.into(), encode(self));
    }

    pub fn primary_key(&self) -> Option<&UniqueKey> {
        self.keys.iter().find(|key| key.kind == KeyKind::PrimaryKey)
    }

    pub fn subtables(&self) -> impl Iterator<Item = &TableName> {
        self.keys.iter().filter_map(|key| key.subtable.as_ref())
    }
}

impl ColumnRules {
    pub fn of(column: &Column) -> Result<ColumnRules> {
        read(&column.properties)
    }

    pub fn store(&self, column: &mut Column) {
        column.properties.insert(PROPERTY.into(), encode(self));
    }
}

pub(crate) fn position(table: &Table, name: &Name) -> Result<usize> {
    let found = table.columns.iter().position(|column| column.name == *name);
    found.ok_or_else(|| {
        Error::new(Code::NoSuchColumn, format!("column {name} not found in {}", shown(&table.name)))
    })
}

/// The positions of columns, none of which may be named twice.
pub(crate) fn positions<'a>(table: &Table, names: impl IntoIterator<Item = &'a Name>) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for name in names {
        let position = position(table, name)?;
        if found.contains(&position) {
            return Err(Error::new(Code::BadDefinition, format!("column {name} is named more than once")));
        }
        found.push(position);
    }
    Ok(found)
}

pub(crate) fn same_columns<T: PartialEq>(a: &[T], b: &[T]) -> bool {
    a.len() == b.len() && a.iter().all(|column| b.contains(column))
}

/// A table's name as users know it.
pub(crate) fn shown(name: &TableName) -> String {
    match name.database.key() {
        SUBTABLES => format!("index subtable {}", name.table),
        _ if is_hidden(&name.database) => name.table.to_string(),
        _ => name.to_string(),
    }
}
