//! Databases and views, and what is done to a table as a whole: DROP, RENAME, COMMENT and statistics.

use std::sync::Arc;

use ampdb_engine::{DATABASE, Edit};
use ampdb_locks::Target;
use ampdb_rows::{Code, Error, Name, Result, Table, TableName};
use datafusion::sql::sqlparser::ast::{ObjectName, SelectItem, SetExpr};

use super::{Planner, Step, check_name, invalid};
use crate::dictionary::{self, DBC};
use crate::parser::{self, unsupported};
use crate::plan::{Locks, check_count};
use crate::schema::{self, ColumnRules, TableRules, View};
use crate::scope::no_such_database;
use crate::users::Right;

impl Planner<'_> {
    pub(super) fn create_database(&mut self, name: &Name, if_not_exists: bool) -> Result<()> {
        self.scope.require_dbc("create a database")?;
        check_name(name)?;
        if schema::is_hidden(name) || dictionary::is_schema(name) {
            return Err(invalid(format!("the name {name} is reserved")));
        }
        if self.scope.catalog.has_database(name) {
            return self.excuse(
                if_not_exists,
                Error::new(Code::DatabaseExists, format!("database {name} already exists")),
            );
        }
        self.exclude(Target::Database(name.clone()));
        self.put(DATABASE, name.key(), name.as_str());
        Ok(())
    }

    pub(super) fn drop_database(&mut self, name: &Name, if_exists: bool, cascade: bool) -> Result<()> {
        self.scope.require_dbc("drop a database")?;
        if !self.scope.catalog.has_database(name) {
            return self.excuse(if_exists, no_such_database(name));
        }
        if name.matches(DBC) {
            return Err(Error::new(Code::NoPrivilege, format!("database {DBC} cannot be dropped")));
        }
        self.drop_contents(name)?;
        if !cascade && !self.steps.is_empty() {
            return Err(Error::new(Code::NotEmpty, format!("database {name} still has tables or views"))
                .with_hint("Add CASCADE, or run DELETE DATABASE first."));
        }
        self.remove(DATABASE, name.key());
        self.withdraw(|grant| grant.database == *name).map(drop)
    }

    pub(super) fn delete_database(&mut self, name: &Name) -> Result<()> {
        if !self.scope.catalog.has_database(name) {
            return Err(no_such_database(name));
        }
        self.scope.require_on_database(Right::All, name)?;
        self.drop_contents(name)?;
        self.withdraw(|grant| grant.database == *name && grant.table.is_some()).map(drop)
    }

    pub(super) fn drop_contents(&mut self, database: &Name) -> Result<()> {
        let scope = self.scope;
        self.exclude(Target::Database(database.clone()));
        for table in scope.catalog.tables().filter(|table| table.name.database == *database) {
            self.drop_table(table)?;
        }
        for view in scope.views()?.iter().filter(|view| view.name.database == *database) {
            self.remove(View::KIND, View::key(&view.name));
        }
        Ok(())
    }

    /// The caller has locked the table itself.
    pub(super) fn drop_table(&mut self, table: &Table) -> Result<()> {
        self.edit(Edit::DropTable(table.id));
        TableRules::of(table)?.subtables().try_for_each(|subtable| self.drop_subtable(subtable))
    }

    pub(super) fn drop_subtable(&mut self, name: &TableName) -> Result<()> {
        self.exclude(Target::Table(name.clone()));
        self.edit(Edit::DropTable(self.scope.stored(name)?.id));
        Ok(())
    }

    pub(super) fn drop_object(&mut self, object: &ObjectName, view: bool, if_exists: bool) -> Result<()> {
        let name = self.scope.name(object)?;
        if !self.scope.exists(&name) {
            return self.excuse(if_exists, self.scope.missing(&name));
        }
        self.claim(&name)?;
        match (self.scope.catalog.table(&name), view) {
            (Some(table), false) => self.drop_table(table)?,
            (None, true) => self.remove(View::KIND, View::key(&name)),
            (Some(_), true) => return Err(wrong_kind(&name, "a table, not a view")),
            (None, false) => return Err(wrong_kind(&name, "a view, not a table")),
        }
        self.move_rights(&name, None)
    }

    pub(super) fn create_view(
        &mut self,
        object: &ObjectName,
        replace: bool,
        columns: &[Name],
        text: &str,
    ) -> Result<()> {
        let (name, scope) = (self.new_name(object)?, self.scope);
        let replaced = scope.view(&name)?.filter(|_| replace);
        if replaced.is_none() {
            self.check_free(&name)?;
        }
        let comment = replaced.and_then(|view| view.comment);
        let mut view = View {
            name,
            database: scope.database.clone(),
            owner: scope.user.clone(),
            starred: Vec::new(),
            columns: columns.to_vec(),
            text: text.into(),
            comment,
        };
        let (locking, query) = scope.view_body(&view)?;
        Locks::requested(scope, &locking)?;
        let plan = scope.view_query(&view.name, &query)?;
        if !plan.params().is_empty() {
            return Err(invalid("a view cannot have parameters"));
        }
        let mut names: Vec<_> = plan.columns().iter().map(|column| &column.name).collect();
        if has_wildcard(&query.body) && super::design::check_column_names(names.clone()).is_ok() {
            view.starred = names.iter().copied().cloned().collect();
        }
        if !columns.is_empty() {
            check_count(names.len(), columns.len())?;
            names = columns.iter().collect();
        }
        super::design::check_column_names(names)?;
        self.put_view(&view);
        Ok(())
    }

    fn put_view(&mut self, view: &View) {
        self.put(View::KIND, View::key(&view.name), schema::encode(view));
    }

    pub(super) fn rename(&mut self, from: &ObjectName, to: &ObjectName, if_exists: bool) -> Result<()> {
        let from = self.scope.name(from)?;
        if !self.scope.exists(&from) {
            return self.excuse(if_exists, self.scope.missing(&from));
        }
        self.claim(&from)?;
        if schema::is_hidden(&from.database) {
            return Err(unsupported("renaming a volatile table"));
        }
        let view = self.scope.view(&from)?;
        let table = if view.is_none() { Some(self.scope.stored(&from)?) } else { None };
        let mut to = to.clone();
        if to.0.len() == 1 {
            to.0.splice(..0, crate::compose::object(&from).0.into_iter().take(1));
        }
        let to = self.new_name(&to)?;
        // A new spelling of the same name is allowed.
        if to != from {
            self.check_free(&to)?;
        }
        self.move_rights(&from, Some(&to))?;
        if let Some(view) = view {
            self.remove(View::KIND, View::key(&from));
            self.put_view(&View { name: to, ..view });
        } else if let Some(table) = table {
            self.edit(Edit::PutTable(Table { name: to, ..Table::clone(&table) }));
        }
        Ok(())
    }

    pub(super) fn comment(
        &mut self,
        object: &ObjectName,
        on_column: bool,
        text: &Option<String>,
    ) -> Result<()> {
        let mut object = object.clone();
        let column =
            on_column.then(|| object.0.pop()).flatten().and_then(|part| part.as_ident().map(parser::name));
        if object.0.is_empty() {
            return Err(Error::new(Code::Syntax, "name the column as table.column"));
        }
        let (name, comment) = (self.scope.name(&object)?, text.clone().filter(|text| !text.is_empty()));
        self.claim(&name)?;
        if let Some(view) = self.scope.view(&name)? {
            if on_column {
                return Err(unsupported("comments on a view's columns"));
            }
            self.put_view(&View { comment, ..view });
            return Ok(());
        }
        let mut table = Arc::unwrap_or_clone(self.scope.stored(&name)?);
        match column {
            Some(column) => {
                let position = schema::position(&table, &column)?;
                let column = &mut table.columns[position];
                ColumnRules { comment, ..ColumnRules::of(column)? }.store(column);
            }
            None => TableRules { comment, ..TableRules::of(&table)? }.store(&mut table),
        }
        self.edit(Edit::PutTable(table));
        Ok(())
    }

    /// With no table named, those of the session's database.
    pub(super) fn collect_statistics(&mut self, objects: &[ObjectName]) -> Result<()> {
        let scope = self.scope;
        let mut tables: Vec<_> = objects.iter().map(|object| scope.table(object)).collect::<Result<_>>()?;
        if objects.is_empty() {
            tables.extend(
                scope.catalog.tables().filter(|table| table.name.database == scope.database).cloned(),
            );
        }
        self.steps.extend(tables.into_iter().map(Step::Resample));
        Ok(())
    }
}

fn has_wildcard(body: &SetExpr) -> bool {
    match body {
        SetExpr::Select(select) => select
            .projection
            .iter()
            .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..))),
        SetExpr::Query(query) => has_wildcard(&query.body),
        SetExpr::SetOperation { left, .. } => has_wildcard(left),
        _ => false,
    }
}

fn wrong_kind(name: &TableName, kind: &str) -> Error {
    Error::new(Code::WrongKind, format!("{} is {kind}", schema::shown(name)))
}
