//! Writing rows under a table's rules: defaults, identity, checks and unique secondary indexes.

mod identity;
mod modify;
mod range;
mod sink;
mod stepwise;
mod target;
mod trips;
mod upsert;

pub(crate) use modify::{Clause, Effect, Layout, Modify};
pub(crate) use range::DeleteRange;
pub(crate) use sink::{Sink, SinkWriter};
pub(crate) use target::{Subtable, Target, UniqueIndex};
pub(crate) use trips::Trips;
pub(crate) use upsert::{OnConflict, Rewrite};

use ampdb_rows::{Row, Value};

/// Some of a row's values.
pub(crate) fn pick(row: &[Value], columns: &[usize]) -> Row {
    columns.iter().map(|&column| row[column]).collect()
}
