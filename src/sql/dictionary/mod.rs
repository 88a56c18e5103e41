//! What the database tells of itself: the DBC views, SHOW and HELP, and PostgreSQL's catalogs.

mod activity;
mod cell;
mod definitions;
mod objects;
mod show;

use std::sync::Arc;

use ampdb_rows::{DataType, Name, Result, Row, TableName};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};

use crate::query::Relation;
use crate::scope::Scope;
pub(crate) use cell::{Cell, row};
pub(crate) use show::show;

/// The first user and the first database.
pub(crate) const DBC: &str = "dbc";

/// A table whose rows are made each time that it is read.
struct Virtual {
    name: &'static str,
    columns: &'static [(&'static str, DataType)],
    rows: Rows,
}

enum Rows {
    /// From the catalog that the statement was planned under.
    Defined(fn(&Scope) -> Result<Vec<Row>>),
    /// From all AMPs.
    Gathered(fn(Scope) -> LocalBoxFuture<'static, Result<Vec<Row>>>),
}

/// Whether it is one of PostgreSQL's schemas, which no database may be named after.
pub(crate) fn is_schema(name: &Name) -> bool {
    name.matches("pg_catalog") || name.matches("information_schema")
}

fn find(name: &TableName) -> Option<&'static Virtual> {
    let mut views = definitions::VIEWS.iter().chain(activity::VIEWS);
    views.find(|view| name.database.matches(DBC) && name.table.matches(view.name))
}

/// Whether no statement may define the name.
pub(crate) fn owns(name: &TableName) -> bool {
    is_schema(&name.database) || find(name).is_some()
}

pub(crate) fn relation(name: &TableName, scope: &Scope) -> Option<Relation> {
    let (view, scope) = (find(name)?, scope.clone());
    let columns = view.columns.iter().map(|&(name, data_type)| (Name::new(name), data_type)).collect();
    let rows = Arc::new(move || match view.rows {
        Rows::Defined(rows) => ready(rows(&scope)).boxed_local(),
        Rows::Gathered(rows) => rows(scope.clone()),
    });
    Some(Relation::Virtual { name: name.clone(), columns, rows })
}
