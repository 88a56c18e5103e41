//! What the database tells of itself: the DBC views, SHOW and HELP, and PostgreSQL's catalogs.

mod activity;
mod cell;
mod definitions;
mod objects;
mod postgres;
mod show;

use std::sync::Arc;

use ampdb_rows::{DataType, Name, Result, Row, TableName};
use futures::FutureExt;
use futures::future::{LocalBoxFuture, ready};

use crate::query::{PgType, Relation, Type};
use crate::scope::Scope;
pub(crate) use cell::{Cell, row};
pub(crate) use postgres::function;
use postgres::{INFORMATION_SCHEMA, PG_CATALOG};
pub(crate) use show::show;

/// The first user and the first database.
pub(crate) const DBC: &str = "dbc";

const NAME: Type = Type::Postgres(PgType::Name);
const TEXT: Type = Type::Sql(DataType::Text);
const BOOLEAN: Type = Type::Sql(DataType::Boolean);
const INTEGER: Type = Type::Sql(DataType::Integer);
const BIGINT: Type = Type::Sql(DataType::BigInt);

/// A table whose rows are made each time that it is read.
struct Virtual {
    name: &'static str,
    columns: &'static [(&'static str, Type)],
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
    name.matches(PG_CATALOG) || name.matches(INFORMATION_SCHEMA)
}

fn find(name: &TableName) -> Option<&'static Virtual> {
    let tables: &[&[Virtual]] = match name.database.key() {
        DBC => &[definitions::VIEWS, activity::VIEWS],
        PG_CATALOG => &[postgres::TABLES],
        _ => return None,
    };
    tables.iter().copied().flatten().find(|table| name.table.matches(table.name))
}

pub(crate) fn has(name: &TableName) -> bool {
    find(name).is_some() || postgres::has_view(name)
}

/// Whether no statement may define the name.
pub(crate) fn owns(name: &TableName) -> bool {
    is_schema(&name.database) || has(name)
}

/// PostgreSQL's catalogs are found from any database.
pub(crate) fn in_pg_catalog(table: &Name) -> Option<TableName> {
    table.key().starts_with("pg_").then(|| TableName::new(PG_CATALOG, table.clone())).filter(has)
}

pub(crate) fn relation(name: &TableName, scope: &Scope) -> Option<Relation> {
    let Some(view) = find(name) else { return postgres::view(name, scope) };
    let scope = scope.clone();
    let columns = view.columns.iter().map(|&(name, kind)| (Name::new(name), kind)).collect();
    let rows = Arc::new(move || match view.rows {
        Rows::Defined(rows) => ready(rows(&scope)).boxed_local(),
        Rows::Gathered(rows) => rows(scope.clone()),
    });
    Some(Relation::Virtual { name: name.clone(), columns, rows })
}
