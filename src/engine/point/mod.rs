//! Statements that name their rows by primary index: one message to each AMP, and no gatekeeper.

mod execute;
mod route;
mod store;

use std::sync::Arc;

use ampdb_locks::Severity;
use ampdb_rows::{Error, Result, Row, Table};
pub(crate) use store::Writer;

use crate::Conflict;

pub struct Point {
    pub table: Arc<Table>,
    pub action: Action,
}

/// A `key` holds the primary index's values, in its order and its columns' types. A `row` is whole,
/// converted and checked.
pub enum Action {
    Select { key: Row, columns: Arc<[usize]>, severity: Severity },
    Insert { row: Row, conflict: Conflict },
    Change { key: Row, rewrite: Rewrite },
}

/// Called on the owning AMP with each row that has the key.
pub type Rewrite = Arc<dyn Fn(&Row) -> Result<Verdict> + Send + Sync>;

pub enum Verdict {
    Keep,
    Delete,
    /// With the same primary index. It keeps its Row ID.
    Replace(Row),
}

#[derive(Debug, Default)]
pub struct PointResult {
    /// The rows selected, inserted or changed.
    pub count: u64,
    pub rows: Vec<Row>,
}

#[derive(Debug)]
pub struct PointError {
    /// The results of the points before the one that failed.
    pub done: Vec<PointResult>,
    pub error: Error,
}
