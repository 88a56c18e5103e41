//! What can be locked.

use ampdb_rows::{Name, RowHash, TableName};

use crate::Severity;

/// Locks go by name, so that a table can be locked before it exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Database(Name),
    Table(TableName),
    RowHash(TableName, RowHash),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lock {
    pub target: Target,
    pub severity: Severity,
}

/// A target by the digests of its names. Two names with one digest would only share their locks.
///
/// Its order is the global order of acquisition: databases, then each table followed by its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Object {
    table: Option<u64>,
    database: u64,
    row: Option<RowHash>,
}

impl Object {
    pub fn database(name: &Name) -> Self {
        Self { table: None, database: name.digest(), row: None }
    }

    pub fn table(name: &TableName) -> Self {
        Self { table: Some(name.table.digest()), ..Self::database(&name.database) }
    }

    pub fn row(table: &TableName, hash: RowHash) -> Self {
        Self { row: Some(hash), ..Self::table(table) }
    }

    pub fn row_hash(self) -> Option<RowHash> {
        self.row
    }

    /// The table of a row hash, or the database of a table.
    pub fn parent(self) -> Option<Self> {
        match self {
            Self { row: Some(_), .. } => Some(Self { row: None, ..self }),
            Self { table, .. } => table.map(|_| Self { table: None, ..self }),
        }
    }

    /// Itself, and then all that contains it.
    pub fn lineage(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(self), |object| object.parent())
    }

    /// The row hash of this table's, or database's, pseudo table.
    pub fn pseudo_hash(self) -> RowHash {
        RowHash::of_fingerprint(self.database.rotate_left(17) ^ self.table.unwrap_or(0))
    }
}

impl From<&Target> for Object {
    fn from(target: &Target) -> Self {
        match target {
            Target::Database(name) => Self::database(name),
            Target::Table(name) => Self::table(name),
            Target::RowHash(table, hash) => Self::row(table, *hash),
        }
    }
}
