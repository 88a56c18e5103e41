//! Unique keys and uniqueness IDs.
//!
//! An AMP's *key index* for a table remembers 48 bits of the fingerprint of every key that was ever
//! offered to it. A key that it has not seen is new, for certain and with no read. One that it has seen
//! is a *suspect*, to be compared with the stored rows under the lock. Nothing is ever taken out, so a
//! rollback has nothing to undo, and a load can use the index before it has any lock.

mod index;
mod slots;

use std::sync::Arc;

use ampdb_rows::{Code, Error, Result, Row, Table, Value, hash};
pub(crate) use index::{Keys, Suspects};
pub(crate) use slots::KeySlots;
use smallvec::SmallVec;

/// Given the stored row and the new one, the row to keep, or none to leave the stored one.
pub type Resolve = Arc<dyn Fn(&Row, &Row) -> Result<Option<Row>> + Send + Sync>;

/// What to do with a new row whose key is taken.
#[derive(Clone, Default)]
pub enum Conflict {
    #[default]
    Error,
    Skip,
    /// Skips it if the whole row is the same, and is an error otherwise.
    SkipDuplicateRows,
    Replace,
    Update(Resolve),
}

/// What becomes of one new row.
pub(crate) enum Ruling {
    Skip,
    /// It stays, and the rows that it meets go.
    Replace,
    /// It goes, and this takes the place of the first row that it meets.
    Update(Row),
}

impl Conflict {
    /// `stored` is a row that has `new`'s value of `key`. Both are whole if `needs_whole_rows`.
    pub(crate) fn rule(&self, table: &Table, key: &Key, stored: &Row, new: &Row) -> Result<Ruling> {
        match self {
            Self::Skip => Ok(Ruling::Skip),
            Self::SkipDuplicateRows if Key::whole_row(table).same(table, stored, new) => Ok(Ruling::Skip),
            Self::Error | Self::SkipDuplicateRows => Err(key.duplicate(table, new)),
            Self::Replace => Ok(Ruling::Replace),
            Self::Update(resolve) => Ok(resolve(stored, new)?.map_or(Ruling::Skip, Ruling::Update)),
        }
    }

    pub(crate) fn needs_whole_rows(&self) -> bool {
        matches!(self, Self::SkipDuplicateRows | Self::Update(_))
    }
}

/// Columns that no two rows may share. They include the primary index, so such rows share a hash.
#[derive(Clone, PartialEq)]
pub(crate) struct Key {
    pub columns: Vec<usize>,
    code: Code,
}

/// Some of a row's values, in the order of `columns`.
pub(crate) fn pick<'a>(row: &'a Row, columns: &[usize]) -> SmallVec<Value<'a>, 4> {
    if let [only] = columns {
        return SmallVec::inline([row.get(*only)]);
    }
    let values: SmallVec<_, 16> =
        row.values().take(columns.iter().max().map_or(0, |last| last + 1)).collect();
    columns.iter().map(|&position| values[position]).collect()
}

/// Of the values of some columns.
pub(crate) fn fingerprint<'a>(
    table: &'a Table,
    columns: &[usize],
    values: impl IntoIterator<Item = Value<'a>>,
) -> u64 {
    hash::fingerprint(values.into_iter().zip(columns.iter().map(|&position| &table.columns[position])))
}

pub(crate) fn same_values<'a>(
    table: &Table,
    columns: &[usize],
    a: impl IntoIterator<Item = Value<'a>>,
    b: impl IntoIterator<Item = Value<'a>>,
) -> bool {
    columns.iter().zip(a.into_iter().zip(b)).all(|(&position, (a, b))| table.columns[position].same_key(a, b))
}

impl Key {
    /// A unique primary index comes first. A SET table needs a key of its own only if it has no other.
    pub(crate) fn all_of(table: &Table) -> Vec<Self> {
        let primary =
            table.unique.then(|| Self { columns: table.primary_index.clone(), code: Code::DuplicateKey });
        let local = table
            .local_keys
            .iter()
            .map(|columns| Self { columns: columns.clone(), code: Code::DuplicateSecondaryKey });
        let keys: Vec<_> = primary.into_iter().chain(local).collect();
        if keys.is_empty() && table.set { vec![Self::whole_row(table)] } else { keys }
    }

    /// Whether a table has any key but its primary index.
    pub(crate) fn any_secondary(table: &Table) -> bool {
        !table.local_keys.is_empty() || table.set && !table.unique
    }

    fn whole_row(table: &Table) -> Self {
        Self { columns: (0..table.columns.len()).collect(), code: Code::DuplicateRow }
    }

    pub(crate) fn fingerprint(&self, table: &Table, row: &Row) -> u64 {
        fingerprint(table, &self.columns, pick(row, &self.columns))
    }

    pub(crate) fn same(&self, table: &Table, a: &Row, b: &Row) -> bool {
        a == b || same_values(table, &self.columns, pick(a, &self.columns), pick(b, &self.columns))
    }

    fn duplicate(&self, table: &Table, row: &Row) -> Error {
        let what = match self.code {
            Code::DuplicateKey => "unique primary index value",
            Code::DuplicateRow => "row",
            _ => "unique secondary index value",
        };
        let shown = table.show_key(&self.columns, pick(row, &self.columns).into_iter());
        Error::new(self.code, format!("duplicate {what} {shown} in {}", table.name))
    }
}
