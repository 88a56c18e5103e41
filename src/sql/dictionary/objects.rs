//! The tables and views that a user may see, in the one form that every part of the dictionary reads.

use std::sync::Arc;

use ampdb_rows::{Column, Name, Result, Table, TableName};

use crate::compose;
use crate::query::OutputColumn;
use crate::schema::{self, ColumnRules, TableRules, View};
use crate::scope::Scope;
use crate::users::{Grant, PUBLIC, Right};

pub(super) enum Object {
    Table(Arc<Table>, TableRules),
    View(View),
}

impl Object {
    /// In order of name. The session's volatile tables are among them.
    pub fn all(scope: &Scope) -> Result<Vec<Object>> {
        let in_sight = |name: &TableName| match schema::is_hidden(&name.database) {
            true => name.database == scope.volatile,
            false => scope.may_read(name),
        };
        let tables = scope.catalog.tables().filter(|table| in_sight(&table.name));
        let mut objects = tables.map(Object::of_table).collect::<Result<Vec<_>>>()?;
        objects.extend(scope.views()?.into_iter().filter(|view| in_sight(&view.name)).map(Object::View));
        objects.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(objects)
    }

    /// Teradata's dictionary leaves volatile tables out.
    pub fn permanent(scope: &Scope) -> Result<Vec<Object>> {
        let mut objects = Object::all(scope)?;
        objects.retain(|object| object.name().database != scope.volatile);
        Ok(objects)
    }

    pub fn named(scope: &Scope, name: &TableName) -> Result<Object> {
        let object = match scope.view(name)? {
            Some(view) => Object::View(view),
            None => Object::of_table(&scope.stored(name)?)?,
        };
        scope.require(Right::Read, name).map(|()| object)
    }

    fn of_table(table: &Arc<Table>) -> Result<Object> {
        Ok(Object::Table(table.clone(), TableRules::of(table)?))
    }

    pub fn name(&self) -> &TableName {
        match self {
            Object::Table(table, _) => &table.name,
            Object::View(view) => &view.name,
        }
    }

    pub fn comment(&self) -> Option<&String> {
        match self {
            Object::Table(_, rules) => rules.comment.as_ref(),
            Object::View(view) => view.comment.as_ref(),
        }
    }

    /// Teradata's letter for it.
    pub fn kind(&self) -> &'static str {
        match self {
            Object::Table(table, _) if table.primary_index.is_empty() => "O",
            Object::Table(..) => "T",
            Object::View(_) => "V",
        }
    }

    /// A view is planned for this, which fails if its tables have gone.
    pub fn columns(&self, scope: &Scope) -> Result<Vec<(Column, ColumnRules)>> {
        match self {
            Object::Table(table, _) => {
                table.columns.iter().map(|column| Ok((column.clone(), ColumnRules::of(column)?))).collect()
            }
            Object::View(view) => view_columns(scope, &view.name),
        }
    }

    /// For a list of all objects, which one broken view must not spoil.
    pub fn known_columns(&self, scope: &Scope) -> Vec<(Column, ColumnRules)> {
        self.columns(scope).unwrap_or_default()
    }
}

pub(super) fn view_columns(scope: &Scope, view: &TableName) -> Result<Vec<(Column, ColumnRules)>> {
    let column = |(output, id): (&OutputColumn, u32)| {
        let column = Column::new(id, output.name.clone(), output.data_type);
        (Column { case_specific: output.case_specific, ..column }, ColumnRules::default())
    };
    let plan = scope.query(&compose::all_of(compose::object(view)), &[], &[])?;
    Ok(plan.columns().iter().zip(0..).map(column).collect())
}

/// The grants that concern the user: for `dbc`, all.
pub(super) fn grants(scope: &Scope) -> Result<Vec<Grant>> {
    let mut grants = Grant::all(&scope.catalog)?;
    grants.retain(|grant| scope.is_dbc() || grant.user == scope.user || grant.user.matches(PUBLIC));
    Ok(grants)
}

/// The session's own, and those in which the user has some right.
pub(super) fn databases(scope: &Scope) -> Result<Vec<Name>> {
    let grants = grants(scope)?;
    let in_sight = |name: &Name| {
        scope.is_dbc() || *name == scope.database || grants.iter().any(|grant| grant.database == *name)
    };
    Ok(scope.catalog.databases().filter(in_sight).collect())
}
