//! What names mean to one session under one version of the catalog.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Arc;

use ampdb_engine::Catalog;
use ampdb_rows::{Code, DataType, Error, Name, Result, Table, TableName};
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, ObjectNamePart, Query, visit_relations_mut};
use parking_lot::Mutex;

use crate::parser::statement::Locking;
use crate::query::{self, ArrayParams, PlanContext, QueryPlan, Relation, Scalar};
use crate::schema::{self, View};
use crate::users::Right;
use crate::{compose, dictionary, parser};

/// Views that one statement may expand. It also ends a cycle, which renaming views can make.
pub(crate) const MAX_VIEWS: usize = 500;

#[derive(Clone)]
pub(crate) struct Scope {
    pub catalog: Arc<Catalog>,
    pub database: Name,
    /// The hidden database of the session's volatile tables.
    pub volatile: Name,
    pub user: Name,
    pub session: u32,
    pub teradata: bool,
    pub settings: LiveSettings,
    /// What planning has found so far.
    pub array_params: Arc<Mutex<ArrayParams>>,
}

/// The session's settings and their values, which a plan that is kept must read afresh.
pub(crate) type LiveSettings = Arc<Mutex<Vec<(&'static str, String)>>>;

pub(crate) fn no_such_database(name: &Name) -> Error {
    Error::new(Code::NoSuchDatabase, format!("database {name} does not exist"))
}

impl Scope {
    /// The full name, whether or not the object exists. A volatile table hides a permanent one only from a
    /// name with no database.
    pub fn qualify(&self, object: &ObjectName, default: &Name) -> Result<TableName> {
        let parts = parser::parts(object);
        let (database, table) = match &parts[..] {
            [table] => {
                let volatile = TableName::new(self.volatile.clone(), table.clone());
                if self.catalog.table(&volatile).is_some() {
                    return Ok(volatile);
                }
                if let Some(name) = dictionary::in_pg_catalog(table)
                    && !self.exists(&TableName::new(default.clone(), table.clone()))
                {
                    return Ok(name);
                }
                (default, table)
            }
            [database, table] => (self.schema(database, default), table),
            [database, schema, table] if schema.key() == "public" => (database, table),
            [_, database, table] => (database, table),
            _ => {
                return Err(Error::new(
                    Code::Syntax,
                    format!("{object} has too many parts for a table's name"),
                ));
            }
        };
        if schema::is_hidden(database) {
            return Err(no_such_database(database));
        }
        Ok(TableName::new(database.clone(), table.clone()))
    }

    /// PostgreSQL's clients put the schema `public` in front of every table.
    pub fn schema<'a>(&self, written: &'a Name, default: &'a Name) -> &'a Name {
        if written.key() == "public" && !self.catalog.has_database(written) { default } else { written }
    }

    /// The schema that PostgreSQL's clients see a database as.
    pub fn schema_of(&self, database: &Name) -> Name {
        let public = Name::new("public");
        if self.schema(&public, &self.database) == database { public } else { database.clone() }
    }

    pub fn name(&self, object: &ObjectName) -> Result<TableName> {
        self.qualify(object, &self.database)
    }

    pub fn missing(&self, name: &TableName) -> Error {
        if !self.catalog.has_database(&name.database) && !dictionary::is_schema(&name.database) {
            return no_such_database(&name.database);
        }
        Error::new(Code::NoSuchObject, format!("object {name} does not exist"))
    }

    pub fn exists(&self, name: &TableName) -> bool {
        self.catalog.table(name).is_some()
            || self.catalog.entry(View::KIND, &View::key(name)).is_some()
            || dictionary::has(name)
    }

    pub fn stored(&self, name: &TableName) -> Result<Arc<Table>> {
        match self.catalog.table(name) {
            Some(table) => Ok(table.clone()),
            None if self.exists(name) => Err(Error::new(
                Code::Unsupported,
                format!("{name} is a view, and this statement needs a table"),
            )),
            None => Err(self.missing(name)),
        }
    }

    /// One that the user may read.
    pub fn table(&self, object: &ObjectName) -> Result<Arc<Table>> {
        let table = self.stored(&self.name(object)?)?;
        self.require(Right::Read, &table.name).map(|()| table)
    }

    pub fn view(&self, name: &TableName) -> Result<Option<View>> {
        self.catalog.entry(View::KIND, &View::key(name)).map(schema::decode).transpose()
    }

    pub fn views(&self) -> Result<Vec<View>> {
        self.catalog.entries(View::KIND).map(|(_, json)| schema::decode(json)).collect()
    }

    pub fn view_body(&self, view: &View) -> Result<(Vec<Locking>, Box<Query>)> {
        let (locking, mut query) = parser::view_body(&view.text)?;
        // The reader's volatile tables must not stand in for the view's own.
        let _ = visit_relations_mut(&mut query, |object| {
            if self.qualify(object, &view.database).is_ok_and(|name| name.database == self.volatile) {
                object.0.insert(0, ObjectNamePart::Identifier(compose::identifier(&view.database)));
            }
            ControlFlow::<()>::Continue(())
        });
        Ok((locking, query))
    }

    /// `reader` is the session's user, or inside a view that view's owner.
    fn relation(&self, name: &TableName, reader: &Name, views: &Cell<usize>) -> Result<Relation> {
        if let Err(refusal) = self.require_of(reader, Right::Read, name)
            && self.exists(name)
        {
            return Err(refusal);
        }
        if let Some(table) = self.catalog.table(name) {
            return Ok(Relation::Table(table.clone()));
        }
        let Some(view) = self.view(name)? else {
            return dictionary::relation(name, self).ok_or_else(|| self.missing(name));
        };
        if views.replace(views.get() + 1) == MAX_VIEWS {
            let message =
                format!("the statement expands more than {MAX_VIEWS} views, or {name} refers to itself");
            return Err(Error::new(Code::Limit, message));
        }
        let mut query = self.view_body(&view)?.1;
        if !view.starred.is_empty() {
            *query = compose::columns_of(&view.starred, query.clone());
        }
        Ok(Relation::View { query, columns: view.columns, database: view.database, owner: view.owner })
    }

    /// `forbidden` is a view that is being defined, which the query must not reach.
    fn with_context<T>(&self, forbidden: Option<&TableName>, plan: impl FnOnce(&PlanContext) -> T) -> T {
        let views = Cell::new(0);
        let resolve =
            |object: &ObjectName, default: &Name, reader: &Name| match self.qualify(object, default)? {
                name if Some(&name) == forbidden && self.exists(&name) => {
                    Err(Error::new(Code::BadDefinition, format!("view {name} would refer to itself")))
                }
                name => self.relation(&name, reader, &views),
            };
        plan(&PlanContext {
            database: self.database.clone(),
            user: self.user.clone(),
            session: self.session,
            teradata: self.teradata,
            array_params: &self.array_params,
            resolve: &resolve,
            function: &|name, arguments| dictionary::function(self, name, arguments),
        })
    }

    pub fn query(
        &self,
        query: &Query,
        params: &[Option<DataType>],
        targets: &[DataType],
    ) -> Result<QueryPlan> {
        self.with_context(None, |context| query::plan(query, context, params, targets))
    }

    pub fn view_query(&self, view: &TableName, query: &Query) -> Result<QueryPlan> {
        self.with_context(Some(view), |context| query::plan(query, context, &[], &[]))
    }

    pub fn scalar(
        &self,
        expr: &Expr,
        table: Option<(&Table, &Name)>,
        params: &mut Vec<Option<DataType>>,
        target: Option<DataType>,
    ) -> Result<Scalar> {
        self.with_context(None, |context| query::scalar(expr, table, context, params, target))
    }
}
