//! What the database tells of itself: the DBC views, SHOW and HELP, and PostgreSQL's catalogs.

mod activity;
mod cell;

use std::sync::Arc;

use ampdb_rows::{DataType, Name, Result, Row, TableName};
use futures::FutureExt;
use futures::future::LocalBoxFuture;

use crate::ResultColumn;
use crate::parser::statement::Show;
use crate::parser::unsupported;
use crate::query::Relation;
use crate::scope::Scope;
pub(crate) use cell::{Cell, row};

/// The first user and the first database.
pub(crate) const DBC: &str = "dbc";

/// A table whose rows are made each time that it is read.
struct Virtual {
    name: &'static str,
    columns: &'static [(&'static str, DataType)],
    rows: fn(Scope) -> LocalBoxFuture<'static, Result<Vec<Row>>>,
}

/// Whether it is one of PostgreSQL's schemas, which no database may be named after.
pub(crate) fn is_schema(name: &Name) -> bool {
    name.matches("pg_catalog") || name.matches("information_schema")
}

fn find(name: &TableName) -> Option<&'static Virtual> {
    activity::VIEWS.iter().find(|view| name.database.matches(DBC) && name.table.matches(view.name))
}

/// Whether no statement may define the name.
pub(crate) fn owns(name: &TableName) -> bool {
    is_schema(&name.database) || find(name).is_some()
}

pub(crate) fn relation(name: &TableName, scope: &Scope) -> Option<Relation> {
    let (view, scope) = (find(name)?, scope.clone());
    let columns = view.columns.iter().map(|&(name, data_type)| (Name::new(name), data_type)).collect();
    Some(Relation::Virtual {
        name: name.clone(),
        columns,
        rows: Arc::new(move || (view.rows)(scope.clone()).boxed_local()),
    })
}

/// The session supplies the rows for its settings.
pub(crate) fn show(_scope: &Scope, show: &Show) -> Result<(Vec<ResultColumn>, Vec<Row>)> {
    let text = |name: &str| ResultColumn::new(name, DataType::Text);
    match show {
        Show::Setting(name) => Ok((vec![text(name)], Vec::new())),
        Show::AllSettings => Ok((vec![text("name"), text("setting")], Vec::new())),
        _ => Err(unsupported("SHOW TABLE and HELP")),
    }
}
