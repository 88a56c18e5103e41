//! `pg_catalog` and `information_schema`. They are views, written in SQL, of the few tables in `tables`.

mod functions;
mod model;
mod tables;
mod types;

use std::sync::LazyLock;

use ampdb_rows::{Name, TableName};

use crate::parser;
use crate::query::Relation;
use crate::scope::Scope;
pub(crate) use functions::function;
pub(super) use tables::TABLES;

pub(crate) const PG_CATALOG: &str = "pg_catalog";
pub(super) const INFORMATION_SCHEMA: &str = "information_schema";

/// Each view's name and query.
static VIEWS: LazyLock<Vec<(TableName, &str)>> = LazyLock::new(|| {
    let files = [
        (PG_CATALOG, include_str!("pg_catalog.sql")),
        (INFORMATION_SCHEMA, include_str!("information_schema.sql")),
    ];
    let views_of = |(schema, file): (&'static str, &'static str)| {
        file.split("CREATE VIEW ").skip(1).map(move |definition| {
            let (name, rest) = definition.split_once(" AS").expect("a view has a query");
            (TableName::new(schema, name), rest.split_once(';').expect("a query ends").0)
        })
    };
    files.into_iter().flat_map(views_of).collect()
});

pub(super) fn has_view(name: &TableName) -> bool {
    VIEWS.iter().any(|(known, _)| known == name)
}

pub(super) fn view(name: &TableName, scope: &Scope) -> Option<Relation> {
    let (_, text) = VIEWS.iter().find(|(known, _)| known == name)?;
    let query = Box::new(parser::query(text).expect("the dictionary's views parse"));
    Some(Relation::View {
        query,
        columns: Vec::new(),
        database: Name::new(PG_CATALOG),
        owner: scope.user.clone(),
    })
}
