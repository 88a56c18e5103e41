//! CREATE TABLE, from columns, from another table or from a query.

use std::sync::Arc;

use ampdb_rows::{Name, Result, Table, TableName};
use datafusion::sql::sqlparser::ast::{ObjectName, Query};

use super::design::Design;
use super::{Planner, Step, check_name, expressions, invalid};
use crate::parser::statement::{ColumnDefinition, CreateTable, TableSource};
use crate::plan::check_count;
use crate::query::QueryPlan;
use crate::schema::{ColumnRules, KeyKind, Lifetime};
use crate::write::{Clause, Effect, Layout, Modify, Target};
use crate::{compose, parser};

const TAG: &str = "CREATE TABLE";

impl Planner<'_> {
    /// Gives the statement's tag.
    pub(super) async fn create_table(&mut self, create: &CreateTable) -> Result<&'static str> {
        let object = create.name.as_ref().expect("the parser gives it one");
        let permanent = create.lifetime == Lifetime::Permanent;
        let name = if permanent { self.new_name(object)? } else { self.volatile_name(object)? };
        if let Err(taken) = self.check_free(&name) {
            // Nothing changes, so the table's users are not waited for.
            self.locks.set.clear();
            return self.excuse(create.if_not_exists, taken).map(|()| TAG);
        }
        self.notices.extend(create.elements.notices.iter().map(|&notice| notice.into()));
        let mut design = Design::new(name, self.scope.teradata);
        design.table.set = self.scope.teradata;
        let rows = match &create.source {
            None => {
                let add = |column| design.add_column(column, None, !self.scope.teradata);
                create.elements.columns.iter().try_for_each(add)?;
                None
            }
            Some(TableSource::Query(query)) => Some(self.columns_of_query(&mut design, create, query)?),
            Some(TableSource::Table(source)) => {
                Some(match self.scope.catalog.table(&self.scope.name(source)?) {
                    Some(source) => self.copy_definition(&mut design, create, source).await?,
                    None => self.columns_of_query(&mut design, create, &compose::all_of(source.clone()))?,
                })
            }
        };
        design.rules.lifetime = create.lifetime;
        self.add_indexes(&mut design, create)?;
        create.elements.checks.iter().try_for_each(|(name, condition)| design.add_check(name, condition))?;
        if !create.partitioning.is_empty() {
            let levels = create.partitioning.iter().map(|level| self.partitioning(level, &design.table));
            design.rules.partitioning = levels.collect::<Result<_>>()?;
        }
        let target = self.store(design, &[])?;
        let Some(query) = rows.filter(|_| create.with_data) else { return Ok(TAG) };
        let copies = matches!(create.source, Some(TableSource::Table(_)));
        let skip_duplicate_rows = target.table.set && self.scope.teradata;
        let layout = layout(target, if copies { Effect::Copy } else { Effect::Insert }, &query);
        self.steps
            .push(Step::Modify(Modify { query, layout: Arc::new(Layout { skip_duplicate_rows, ..layout }) }));
        Ok("SELECT")
    }

    fn volatile_name(&mut self, object: &ObjectName) -> Result<TableName> {
        let parts = parser::parts(object);
        let [table] = &parts[..] else {
            return Err(invalid("a volatile table belongs to its session, so its name has no database"));
        };
        check_name(table)?;
        let name = TableName::new(self.scope.volatile.clone(), table.clone());
        self.claim(&name).map(|()| name)
    }

    fn columns_of_query(
        &mut self,
        design: &mut Design,
        create: &CreateTable,
        query: &Query,
    ) -> Result<QueryPlan> {
        let given = &create.elements.columns;
        let types: Option<Vec<_>> = given.iter().map(|column| column.data_type).collect();
        let plan = self.query(query, &types.unwrap_or_default())?;
        if !given.is_empty() {
            check_count(plan.columns().len(), given.len())?;
        }
        for (position, output) in plan.columns().iter().enumerate() {
            let (name, rules) = (output.name.clone(), ColumnRules::default());
            let plain =
                ColumnDefinition { name, data_type: None, not_null: None, case_specific: None, rules };
            design.add_column(
                given.get(position).unwrap_or(&plain),
                Some(output.data_type),
                output.case_specific,
            )?;
        }
        Ok(plan)
    }

    /// The copy has the source's columns, kind, checks and partitions, and its indexes unless others are given.
    async fn copy_definition(
        &mut self,
        design: &mut Design,
        create: &CreateTable,
        source: &Table,
    ) -> Result<QueryPlan> {
        let name = design.table.name.clone();
        *design = Design::of(source)?;
        (design.table.name, design.rules.comment) = (name, None);
        design.start_afresh(create.with_data.then_some(source)).await?;
        if create.primary_index.is_some() {
            (design.rules.keys, design.rules.partitioning) = (Vec::new(), Vec::new());
        }
        let given = &create.elements.columns;
        if !given.is_empty() {
            check_count(source.columns.len(), given.len())?;
            if given.iter().any(|column| column.data_type.is_some()) {
                return Err(invalid("a copy of a table takes new names for its columns, but not new types")
                    .with_hint("Write AS (SELECT ... FROM the table)."));
            }
            // Through names that no column has, so that two can swap theirs.
            let interim = |position: usize| Name::from(format!("#{position}"));
            for (position, column) in source.columns.iter().enumerate() {
                design.rename_column(&column.name, &interim(position))?;
            }
            for (position, column) in given.iter().enumerate() {
                design.rename_column(&interim(position), &column.name)?;
                design.table.columns[position].nullable &= column.not_null != Some(true);
            }
        }
        self.query(&compose::all_of(compose::object(&source.name)), &[])
    }

    fn add_indexes(&mut self, design: &mut Design, create: &CreateTable) -> Result<()> {
        let keys = &create.elements.keys;
        let copied = !design.table.properties.is_empty();
        if let Some(index) = &create.primary_index {
            design.primary_index = design.key_columns(&index.columns)?;
            (design.rules.index_name, design.rules.index_by_default) = (index.name.clone(), false);
            if index.kind != KeyKind::NonUnique {
                design.add_key(index)?;
            }
        } else if !copied {
            let first = |kind| keys.iter().find(|key| key.kind == kind);
            let key = first(KeyKind::PrimaryKey).or_else(|| first(KeyKind::UniqueConstraint));
            design.rules.index_by_default = key.is_none();
            design.primary_index = match key {
                Some(key) => design.key_columns(&key.columns)?,
                None => design.table.columns.iter().take(1).map(|column| column.name.clone()).collect(),
            };
        }
        if design.primary_index.is_empty() && create.set == Some(true) {
            return Err(invalid("a table with NO PRIMARY INDEX cannot be a SET table"));
        }
        design.table.set = create.set.unwrap_or(design.table.set) && !design.primary_index.is_empty();
        keys.iter().try_for_each(|key| design.add_key(key))
    }
}

/// The query's columns are the table's first ones.
pub(super) fn layout(target: Arc<Target>, effect: Effect, query: &QueryPlan) -> Layout {
    let values = (0..query.columns().len()).map(|column| (column, Some(column))).collect();
    Layout::new(target, vec![Clause { effect, values }])
}

impl Design {
    pub fn rename_column(&mut self, from: &Name, to: &Name) -> Result<()> {
        self.column(from)?.name = to.clone();
        let keys = self.rules.keys.iter_mut().flat_map(|key| &mut key.columns);
        keys.chain(&mut self.primary_index).filter(|name| *name == from).for_each(|name| *name = to.clone());
        expressions::rename_column(&mut self.rules, from, to)
    }
}
