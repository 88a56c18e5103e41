//! ALTER TABLE. Columns come and go in the catalog alone, a new rule reads the rows once, and a new unique
//! key copies them into a new table.

use std::sync::Arc;

use ampdb_rows::{Code, DataType, Error, Name, Result, Table, TableName};
use datafusion::sql::sqlparser::ast::ObjectName;

use super::design::Design;
use super::expressions::columns_of;
use super::{Planner, Step, create, invalid};
use crate::compose;
use crate::parser::statement::{Alteration, ColumnDefinition, Elements};
use crate::parser::unsupported;
use crate::schema::{self, ColumnRules, KeyKind, TableRules};
use crate::write::{Effect, Modify};

/// What a change asks of the stored rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Work {
    None,
    Verify,
    Rebuild,
}

impl Planner<'_> {
    pub(super) async fn alter(
        &mut self,
        object: &ObjectName,
        if_exists: bool,
        changes: &[Alteration],
    ) -> Result<()> {
        let name = self.scope.name(object)?;
        if !self.scope.exists(&name) {
            return self.excuse(if_exists, self.scope.missing(&name));
        }
        self.claim(&name)?;
        let old = self.scope.stored(&name)?;
        let (mut design, mut work) = (Design::of(&old)?, Work::None);
        for change in changes {
            // Stored rows take a new column's default as it is at the end of the statement.
            if let Alteration::SetDefault { column, .. } = change
                && let id = design.column(column)?.id
                && old.columns.iter().all(|known| known.id != id)
            {
                return Err(unsupported("adding a column and changing its default in one ALTER TABLE")
                    .with_hint("Write two statements."));
            }
            work = work.max(self.change(&mut design, change)?);
        }
        let deletes = |change: &Alteration| match change {
            Alteration::DropRanges { with_delete, .. } => Some(*with_delete),
            _ => None,
        };
        match changes.iter().find_map(deletes) {
            // The query that checks or copies the rows would see those that are deleted.
            Some(true) if work != Work::None => {
                return Err(unsupported("WITH DELETE beside a change that reads the rows"));
            }
            Some(with_delete) => work = work.max(self.displaced_rows(&design, &old, with_delete)?),
            None => {}
        }
        let added =
            design.table.columns.iter().filter(|new| old.columns.iter().all(|column| column.id != new.id));
        let mut added: Vec<_> = added.map(|column| column.name.clone()).collect();
        if work == Work::Rebuild {
            design.start_afresh(Some(&old)).await?;
            self.drop_table(&old)?;
            added.clear();
        } else {
            let kept = |subtable: &&TableName| design.rules.subtables().any(|kept| kept == *subtable);
            let rules = TableRules::of(&old)?;
            rules.subtables().filter(|name| !kept(name)).try_for_each(|name| self.drop_subtable(name))?;
        }
        let target = self.store(design, &added)?;
        if work != Work::None {
            let kept =
                old.columns.iter().filter(|old| target.table.columns.iter().any(|new| new.id == old.id));
            let items = compose::items(kept.map(|column| compose::name(&column.name)).collect());
            if items.is_empty() {
                return Err(invalid("one statement cannot replace all of a table's columns"));
            }
            let query =
                self.query(&compose::select(items, compose::from(compose::object(&name)), None), &[])?;
            let layout = create::layout(
                target,
                if work == Work::Rebuild { Effect::Copy } else { Effect::Verify },
                &query,
            );
            self.steps.push(Step::Modify(Modify { query, layout: Arc::new(layout) }));
        }
        Ok(())
    }

    fn change(&mut self, design: &mut Design, change: &Alteration) -> Result<Work> {
        match change {
            Alteration::Add { elements, if_not_exists } => return self.add(design, elements, *if_not_exists),
            Alteration::DropColumn { name, if_exists } => match schema::position(&design.table, name) {
                Ok(position) => return drop_column(design, position),
                Err(error) => self.excuse(*if_exists, error)?,
            },
            Alteration::DropConstraint { name, if_exists } => {
                let (table, TableRules { keys, checks, .. }) = (&design.table.name.table, &mut design.rules);
                if let Some(position) = keys.iter().position(|key| key.label(table) == *name) {
                    keys.remove(position);
                } else if let Some(position) =
                    (0..checks.len()).find(|&at| checks[at].label(table, at) == *name)
                {
                    checks.remove(position);
                } else {
                    self.excuse(*if_exists, no_such_constraint(name))?;
                }
            }
            Alteration::DropKey(columns) => match design.key_on(&design.key_columns(columns)?) {
                Some(position) => _ = design.rules.keys.remove(position),
                None => self.notices.push("there is no unique index on these columns, skipping".into()),
            },
            Alteration::RenameColumn { from, to } => design.rename_column(from, to)?,
            Alteration::SetDefault { column, default } => {
                let column = design.column(column)?;
                ColumnRules { default: default.clone(), ..ColumnRules::of(column)? }.store(column);
            }
            Alteration::SetNullable { column, nullable } => {
                let was = std::mem::replace(&mut design.column(column)?.nullable, *nullable);
                return Ok(if was && !nullable { Work::Verify } else { Work::None });
            }
            Alteration::SetType { column, data_type } => return self.set_type(design, column, *data_type),
            Alteration::SetPrimaryIndex(columns) => {
                design.rules.index_by_default = false;
                let columns = design.key_columns(columns)?;
                if std::mem::replace(&mut design.primary_index, columns) != design.primary_index {
                    return Ok(Work::Rebuild);
                }
            }
            Alteration::AddRanges(ranges) => self.change_ranges(design, ranges, true)?,
            Alteration::DropRanges { ranges, .. } => self.change_ranges(design, ranges, false)?,
        }
        Ok(Work::None)
    }

    /// A VARCHAR that only grows keeps its stored values, unless a subtable has a copy of it.
    fn set_type(&self, design: &mut Design, name: &Name, new: DataType) -> Result<Work> {
        let indexed = design.rules.subtables().next().is_some();
        let column = design.column(name)?;
        let old = std::mem::replace(&mut column.data_type, new);
        if !(old.is_text() && new.is_text()) {
            column.case_specific = !(new.is_text() && self.scope.teradata);
        }
        Ok(match (old, new) {
            _ if old == new => Work::None,
            (DataType::Varchar(old), DataType::Varchar(new)) if old < new && !indexed => Work::None,
            (DataType::Varchar(_), DataType::Text) if !indexed => Work::None,
            _ => Work::Rebuild,
        })
    }

    /// In Teradata, ADD of a column that exists changes its attributes.
    fn restate(&self, design: &mut Design, given: &ColumnDefinition) -> Result<Work> {
        if given.rules.identity.is_some() || given.case_specific.is_some() {
            return Err(unsupported("changing a column's identity or its CASESPECIFIC"));
        }
        let work =
            given.data_type.map(|data_type| self.set_type(design, &given.name, data_type)).transpose()?;
        let column = design.column(&given.name)?;
        let (old, new) = (ColumnRules::of(column)?, given.rules.clone());
        let (default, format, title) =
            (new.default.or(old.default), new.format.or(old.format), new.title.or(old.title));
        ColumnRules { default, format, title, ..old }.store(column);
        let verify = (given.not_null == Some(true) && column.nullable).then_some(Work::Verify);
        column.nullable = given.not_null.map_or(column.nullable, |not_null| !not_null);
        Ok(work.max(verify).unwrap_or(Work::None))
    }

    fn add(&mut self, design: &mut Design, elements: &Elements, if_not_exists: bool) -> Result<Work> {
        self.notices.extend(elements.notices.iter().map(|&notice| notice.into()));
        let mut work = if elements.checks.is_empty() { Work::None } else { Work::Verify };
        for column in &elements.columns {
            let exists = design.table.position(column.name.as_str()).is_some();
            if exists && self.scope.teradata && !if_not_exists {
                work = work.max(self.restate(design, column)?);
                continue;
            } else if exists {
                let error = Error::new(Code::ColumnExists, format!("column {} already exists", column.name));
                return self.excuse(if_not_exists, error).map(|()| Work::None);
            }
            design.add_column(column, None, !self.scope.teradata)?;

            let constant =
                column.rules.default.as_deref().map(super::expressions::is_one_value).transpose()?;
            work = work.max(match constant {
                _ if column.rules.identity.is_some() => Work::Rebuild,
                Some(false) => Work::Rebuild,
                None if column.not_null == Some(true) => Work::Verify,
                _ => Work::None,
            });
        }
        for key in &elements.keys {
            if let Some(name) = key.name.as_ref().filter(|name| if_not_exists && design.has_constraint(name))
            {
                self.notices.push(format!("index {name} already exists, skipping"));
                continue;
            }
            let known = design.key_on(&key.columns).is_some();
            design.add_key(key)?;
            work = work.max(if known { Work::Verify } else { Work::Rebuild });
            if key.kind == KeyKind::PrimaryKey && std::mem::take(&mut design.rules.index_by_default) {
                (design.primary_index, work) = (design.key_columns(&key.columns)?, Work::Rebuild);
            }
        }
        elements.checks.iter().try_for_each(|(name, condition)| design.add_check(name, condition))?;
        Ok(work)
    }

    pub(super) async fn drop_index(&mut self, name: &Name) -> Result<()> {
        let (scope, mut owners) = (self.scope, Vec::new());
        let in_reach =
            |table: &&Arc<Table>| [&scope.database, &scope.volatile].contains(&&table.name.database);
        for table in scope.catalog.tables().filter(in_reach) {
            if TableRules::of(table)?.keys.iter().any(|key| key.label(&table.name.table) == *name) {
                owners.push(compose::object(&table.name));
            }
        }
        match &owners[..] {
            [] => self.excuse(true, no_such_constraint(name)),
            [table] => {
                self.alter(
                    table,
                    false,
                    &[Alteration::DropConstraint { name: name.clone(), if_exists: false }],
                )
                .await
            }
            _ => Err(invalid(format!("several tables have an index named {name}"))
                .with_hint("Add ON and the table.")),
        }
    }
}

fn no_such_constraint(name: &Name) -> Error {
    Error::new(Code::NoSuchConstraint, format!("there is no constraint or unique index named {name}"))
}

/// A check on the column alone goes with it.
fn drop_column(design: &mut Design, position: usize) -> Result<Work> {
    let name = design.table.columns.remove(position).name;
    let used = |by: &str| Err(invalid(format!("column {name} cannot be dropped, because {by} uses it")));
    let (rules, mut work) = (&mut design.rules, Work::None);
    if rules.keys.iter().any(|key| key.columns.contains(&name)) {
        return used("a unique key");
    }
    if design.primary_index.contains(&name) {
        match design.table.columns.first().filter(|_| rules.index_by_default) {
            Some(first) => (design.primary_index, work) = (vec![first.name.clone()], Work::Rebuild),
            None => return used("the primary index"),
        }
    }
    for text in rules.partitioning.iter().flat_map(|partitioning| partitioning.expressions()) {
        if columns_of(text)?.contains(&name) {
            return used("the partitioning");
        }
    }
    for check in std::mem::take(&mut rules.checks) {
        match columns_of(&check.text)? {
            columns if !columns.contains(&name) => rules.checks.push(check),
            columns if columns.len() > 1 => return used(&format!("CHECK ({})", check.text)),
            _ => {}
        }
    }
    // Rows of a SET table may have differed only in this column.
    Ok(if design.table.set && rules.keys.is_empty() { Work::Rebuild } else { work })
}
