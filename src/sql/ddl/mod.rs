//! From a definition to its locks, its edits of the catalog, and the queries that fill or check its tables.

mod alter;
mod boundaries;
mod create;
mod design;
mod expressions;
mod objects;
mod partitioning;
mod ranges;
mod users;

use std::ops::RangeInclusive;
use std::sync::Arc;

use ampdb_engine::Edit;
use ampdb_locks::{Lock, Severity, Target};
use ampdb_rows::{Code, DataType, Error, Name, Result, Table, TableName};
use datafusion::sql::sqlparser::ast::{ObjectName, Query};

use crate::dictionary;
use crate::parser::statement::Definition;
use crate::plan::Locks;
use crate::query::QueryPlan;
use crate::schema;
use crate::scope::{Scope, no_such_database};
use crate::users::Right;
use crate::write::Modify;
pub(crate) use expressions::columns_of;

const MAX_NAME_CHARACTERS: usize = 128;

pub(crate) struct Plan {
    pub locks: Locks,
    pub steps: Vec<Step>,
    pub notices: Vec<String>,
    pub tag: &'static str,
}

pub(crate) enum Step {
    Edit(Edit),
    Modify(Modify),
    /// The rows whose stored value in the partitioning column is in a range.
    DeleteRange(Arc<Table>, RangeInclusive<i64>),
    Resample(Arc<Table>),
    /// Those of a user that is dropped.
    EndSessions(Name),
}

struct Planner<'a> {
    scope: &'a Scope,
    locks: Locks,
    steps: Vec<Step>,
    notices: Vec<String>,
}

pub(crate) async fn plan(scope: &Scope, definition: &Definition, requested: &Locks) -> Result<Plan> {
    let mut planner = Planner { scope, locks: requested.clone(), steps: Vec::new(), notices: Vec::new() };
    let tag = planner.definition(definition).await?;
    let Planner { locks, steps, mut notices, .. } = planner;
    notices.dedup();
    Ok(Plan { locks, steps, notices, tag })
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(Code::BadDefinition, message)
}

fn check_name(name: &Name) -> Result<()> {
    match name.as_str().chars().count() {
        0 => Err(invalid("a name cannot be empty")),
        1..=MAX_NAME_CHARACTERS => Ok(()),
        _ => Err(Error::new(Code::Limit, format!("a name has at most {MAX_NAME_CHARACTERS} characters"))),
    }
}

impl Planner<'_> {
    /// Gives the statement's tag.
    async fn definition(&mut self, definition: &Definition) -> Result<&'static str> {
        let (tag, planned) = match definition {
            Definition::CreateDatabase { name, if_not_exists } => {
                ("CREATE DATABASE", self.create_database(name, *if_not_exists))
            }
            Definition::DropDatabase { name, keep: true, .. } => {
                ("DELETE DATABASE", self.delete_database(name))
            }
            Definition::DropDatabase { name, if_exists, cascade, .. } => {
                ("DROP DATABASE", self.drop_database(name, *if_exists, *cascade))
            }
            Definition::DropVolatile(database) => ("DROP TABLE", self.drop_contents(database)),
            Definition::CreateTable(create) => return self.create_table(create).await,
            Definition::CreateView { name, replace, columns, text } => {
                ("CREATE VIEW", self.create_view(name, *replace, columns, text))
            }
            Definition::Drop { view, names, if_exists } => (
                if *view { "DROP VIEW" } else { "DROP TABLE" },
                names.iter().try_for_each(|name| self.drop_object(name, *view, *if_exists)),
            ),
            Definition::Rename { from, to, if_exists } => ("ALTER TABLE", self.rename(from, to, *if_exists)),
            Definition::Alter { table, if_exists, changes } => {
                ("ALTER TABLE", self.alter(table, *if_exists, changes).await)
            }
            Definition::DropIndex(name) => ("DROP INDEX", self.drop_index(name).await),
            Definition::Comment { object, on_column, text } => {
                ("COMMENT", self.comment(object, *on_column, text))
            }
            Definition::CollectStatistics { tables, tag } => (*tag, self.collect_statistics(tables)),
            Definition::User { name, verifier, new } => {
                (if *new { "CREATE USER" } else { "ALTER USER" }, self.put_user(name, verifier, *new))
            }
            Definition::DropUser { names, if_exists } => {
                ("DROP USER", names.iter().try_for_each(|name| self.drop_user(name, *if_exists)))
            }
            Definition::Rights(rights) => {
                (if rights.grant { "GRANT" } else { "REVOKE" }, self.rights(rights))
            }
        };
        planned.map(|()| tag)
    }

    fn edit(&mut self, edit: Edit) {
        self.steps.push(Step::Edit(edit));
    }

    fn put(&mut self, kind: &str, key: impl Into<String>, value: impl Into<String>) {
        self.edit(Edit::Put { kind: kind.into(), key: key.into(), value: value.into() });
    }

    fn remove(&mut self, kind: &str, key: impl Into<String>) {
        self.edit(Edit::Remove { kind: kind.into(), key: key.into() });
    }

    fn exclude(&mut self, target: Target) {
        self.locks.add(Lock { target, severity: Severity::Exclusive });
    }

    /// Locks the name of a table or view that the statement defines, changes or drops.
    fn claim(&mut self, name: &TableName) -> Result<()> {
        if dictionary::owns(name) {
            return Err(Error::new(Code::NoPrivilege, format!("{name} belongs to the dictionary")));
        }
        self.scope.require(Right::All, name)?;
        self.exclude(Target::Table(name.clone()));
        Ok(())
    }

    /// The name that a new permanent object gets. No volatile table hides it.
    fn new_name(&mut self, object: &ObjectName) -> Result<TableName> {
        let name = Scope { volatile: Name::new("#"), ..self.scope.clone() }.name(object)?;
        check_name(&name.table)?;
        self.claim(&name)?;
        if self.scope.catalog.has_database(&name.database) {
            Ok(name)
        } else {
            Err(no_such_database(&name.database))
        }
    }

    fn check_free(&self, name: &TableName) -> Result<()> {
        if !self.scope.exists(name) {
            return Ok(());
        }
        let kind = if self.scope.catalog.table(name).is_some() { "table" } else { "view" };
        Err(Error::new(Code::TableExists, format!("{kind} {} already exists", schema::shown(name))))
    }

    /// Under IF EXISTS or IF NOT EXISTS an error is only a notice.
    fn excuse(&mut self, excused: bool, error: Error) -> Result<()> {
        if !excused {
            return Err(error);
        }
        self.notices.push(format!("{}, skipping", error.message()));
        Ok(())
    }

    fn query(&mut self, query: &Query, targets: &[DataType]) -> Result<QueryPlan> {
        let plan = self.scope.query(query, &[], targets)?;
        if !plan.params().is_empty() {
            return Err(invalid("a table's definition cannot have parameters"));
        }
        self.locks.read(self.scope, query, plan.tables())?;
        Ok(plan)
    }
}
