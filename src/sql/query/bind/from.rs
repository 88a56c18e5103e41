//! The FROM clause: tables, views, derived tables and joins.

use ampdb_rows::{Code, DataType, Name};
use arrow::datatypes::{DataType as Arrow, Field};
use datafusion::{
    common::JoinType,
    logical_expr::{
        Expr, LogicalPlan, Operator, lit,
        utils::{conjunction, split_conjunction_owned},
    },
    sql::sqlparser::ast,
};

use super::{
    Binder, Bound, Typed,
    aggregates::refuse_aggregates,
    decorrelate::outer_columns,
    scope::{Reach, Scope, Visible, find, parts_of, table_columns},
    subqueries::{has_subquery, subquery_of},
};
use crate::query::{
    Relation,
    error::{Result, fail, unsupported},
    functions::hashing,
    logical::{Origin, column, contains, join, one_row},
};

const ROW_ID: &str = "ROWID";

pub(super) struct Tables {
    pub plan: LogicalPlan,
    pub columns: Vec<Visible>,
}

impl Tables {
    fn of(bound: Bound, name: Option<&Name>) -> Self {
        Self {
            plan: bound.plan,
            columns: bound
                .outputs
                .into_iter()
                .map(|(column, value)| Visible::new(name, column, value))
                .collect(),
        }
    }
}

/// Gives the first columns the names in a list.
pub(super) fn rename_columns<'n>(
    columns: impl Iterator<Item = &'n mut Name>,
    names: impl IntoIterator<Item = Name>,
) -> Result<()> {
    let mut columns = columns.fuse();
    for name in names {
        match columns.next() {
            Some(column) => *column = name,
            None => return fail(Code::TooManyValues, format!("there is no column left for the name {name}")),
        }
    }
    Ok(())
}

pub(super) fn listed_names(alias: &ast::TableAlias) -> impl Iterator<Item = Name> {
    alias.columns.iter().map(|column| Name::new(&column.name.value))
}

pub(super) fn sample_of(factor: &ast::TableFactor) -> Option<&ast::TableSample> {
    let (ast::TableFactor::Table { sample, .. } | ast::TableFactor::Derived { sample, .. }) = factor else {
        return None;
    };
    let (ast::TableSampleKind::BeforeTableAlias(sample) | ast::TableSampleKind::AfterTableAlias(sample)) =
        sample.as_ref()?;
    Some(sample)
}

impl Binder<'_> {
    pub(super) fn tables(&mut self, from: &[ast::TableWithJoins]) -> Result<Tables> {
        let Some((first, rest)) = from.split_first() else {
            return Ok(Tables { plan: one_row(), columns: Vec::new() });
        };
        let mut all = self.joined(first)?;
        for next in rest {
            let right = self.beside(&all, &next.relation, |binder| binder.joined(next))?;
            all = self.join_tables(all, right, JoinType::Inner, &ast::JoinConstraint::None)?;
        }
        Ok(all)
    }

    /// Binds what comes after `left`. It sees the columns of `left` only if it is LATERAL.
    fn beside(
        &mut self,
        left: &Tables,
        factor: &ast::TableFactor,
        bind: impl FnOnce(&mut Self) -> Result<Tables>,
    ) -> Result<Tables> {
        match factor {
            ast::TableFactor::Derived { lateral: true, .. } => {
                self.within(Scope::new(left.columns.clone(), left.plan.schema()), bind)
            }
            _ => bind(self),
        }
    }

    fn joined(&mut self, written: &ast::TableWithJoins) -> Result<Tables> {
        use ast::JoinOperator as A;
        let mut all = self.factor(&written.relation)?;
        for next in &written.joins {
            let (kind, constraint) = match &next.join_operator {
                A::Join(on) | A::Inner(on) | A::CrossJoin(on) => (JoinType::Inner, on),
                A::Left(on) | A::LeftOuter(on) => (JoinType::Left, on),
                A::Right(on) | A::RightOuter(on) => (JoinType::Right, on),
                A::FullOuter(on) => (JoinType::Full, on),
                _ => return unsupported(next.to_string().trim()),
            };
            if *constraint == ast::JoinConstraint::None && !matches!(next.join_operator, A::CrossJoin(_)) {
                return fail(Code::Syntax, "JOIN needs ON or USING");
            }
            let right = self.beside(&all, &next.relation, |binder| binder.factor(&next.relation))?;
            all = self.join_tables(all, right, kind, constraint)?;
        }
        Ok(all)
    }

    fn join_tables(
        &mut self,
        mut left: Tables,
        mut right: Tables,
        kind: JoinType,
        constraint: &ast::JoinConstraint,
    ) -> Result<Tables> {
        let mut tables = right.columns.iter().filter(|column| column.table.is_some());
        if let Some(twice) =
            tables.find(|b| left.columns.iter().any(|a| (&a.table, &a.database) == (&b.table, &b.database)))
        {
            let name = twice.table.as_ref().expect("filtered above");
            return fail(
                Code::AmbiguousColumn,
                format!("the name {name} is used for two tables: give one an alias"),
            );
        }
        let shared: Vec<_> = match constraint {
            ast::JoinConstraint::Using(names) => names.iter().map(parts_of).collect(),
            ast::JoinConstraint::Natural => {
                let on_both = |a: &&Visible| {
                    a.reach == Reach::Anywhere
                        && right.columns.iter().any(|b| b.reach == Reach::Anywhere && a.name == b.name)
                };
                left.columns
                    .iter()
                    .filter(on_both)
                    .map(|column| vec![ast::Ident::new(column.name.as_str())])
                    .collect()
            }
            _ => Vec::new(),
        };
        let (mut columns, mut conditions) = (Vec::new(), Vec::new());
        for name in shared {
            let Some((a, b)) = find(&left.columns, &name)?.zip(find(&right.columns, &name)?) else {
                return fail(
                    Code::NoSuchColumn,
                    format!("column {} is not on both sides of USING", super::scope::dotted(&name)),
                );
            };
            let (a, b) = (&mut left.columns[a], &mut right.columns[b]);
            (a.reach, b.reach) = (Reach::Qualified, Reach::Qualified);
            conditions.push(self.compare(a.value.clone(), Operator::Eq, b.value.clone())?);
            let value = match kind {
                JoinType::Full => self.call("coalesce", vec![a.value.clone(), b.value.clone()])?,
                JoinType::Right => b.value.clone(),
                _ => a.value.clone(),
            };
            columns.push(Visible::new(None, a.name.clone(), value));
        }
        columns.extend(left.columns.into_iter().chain(right.columns));
        if let ast::JoinConstraint::On(condition) = constraint {
            let both = std::sync::Arc::new(left.plan.schema().join(right.plan.schema())?);
            let condition =
                self.within(Scope::new(columns.clone(), &both), |binder| binder.condition(condition))?;
            refuse_aggregates(&condition, "ON")?;
            conditions = split_conjunction_owned(condition);
        }
        Ok(Tables { plan: self.join_plans(left.plan, right.plan, kind, conditions)?, columns })
    }

    fn join_plans(
        &mut self,
        mut left: LogicalPlan,
        mut right: LogicalPlan,
        kind: JoinType,
        mut conditions: Vec<Expr>,
    ) -> Result<LogicalPlan> {
        if kind == JoinType::Inner {
            let joined = self.join_subquery(left, right, kind, Vec::new())?;
            return self.attach_filter(joined, conjunction(conditions).unwrap_or(lit(true)));
        }
        if kind != JoinType::Left && !outer_columns(&right, left.schema()).is_empty() {
            return unsupported("LATERAL in a RIGHT or FULL JOIN");
        }
        super::refuse_redraws(&conjunction(conditions.clone()).unwrap_or(lit(true)), "an outer join's ON")?;
        // Each subquery is computed on the one side whose columns it reads.
        for condition in conditions.iter_mut().filter(|condition| has_subquery(condition)) {
            *condition = crate::query::logical::replace(std::mem::take(condition), |part| {
                if subquery_of(part).is_none() {
                    return Ok(None);
                }
                let reads = |side: &LogicalPlan| {
                    contains(part, |inner| {
                        inner.try_as_col().is_some_and(|name| side.schema().has_column(name))
                            || subquery_of(inner)
                                .is_some_and(|rows| !outer_columns(rows, side.schema()).is_empty())
                    })
                };
                let side = match (reads(&left), reads(&right)) {
                    (true, true) => {
                        return unsupported("a subquery that reads both sides in an outer join's ON");
                    }
                    (true, false) => &mut left,
                    (false, _) => &mut right,
                };
                let mut value = part.clone();
                *side = self.attach_subqueries(std::mem::take(side), &mut [&mut value])?;
                Ok(Some(value))
            })?;
        }
        match kind {
            JoinType::Right => join(right, left, JoinType::Left, conditions),
            _ => self.join_subquery(left, right, kind, conditions),
        }
    }

    fn factor(&mut self, factor: &ast::TableFactor) -> Result<Tables> {
        self.count_relation()?;
        let (mut tables, alias) = match factor {
            ast::TableFactor::Table { name, alias, args: None, version: None, partitions, .. }
                if partitions.is_empty() =>
            {
                (self.relation(name)?, alias)
            }
            ast::TableFactor::Table {
                name, alias, args: Some(arguments), with_ordinality: false, ..
            } => (self.series(name, &arguments.args, alias.as_ref())?, alias),
            ast::TableFactor::Derived { subquery, alias, .. } => {
                (Tables::of(self.query(subquery, &[])?, None), alias)
            }
            ast::TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.joined(table_with_joins)?, alias)
            }
            _ => return unsupported(format!("{factor} in FROM")),
        };
        if let Some(alias) = alias {
            let name = Name::new(&alias.name.value);
            tables.columns.retain(|column| column.reach != Reach::Qualified);
            tables
                .columns
                .iter_mut()
                .for_each(|column| (column.database, column.table) = (None, Some(name.clone())));
            let shown = tables.columns.iter_mut().filter(|column| column.reach == Reach::Anywhere);
            rename_columns(shown.map(|column| &mut column.name), listed_names(alias))?;
        }
        if let Some(sample) =
            sample_of(factor).filter(|sample| sample.modifier == ast::TableSampleModifier::TableSample)
        {
            tables.plan = self.sample(tables.plan, sample)?;
        }
        Ok(tables)
    }

    fn relation(&mut self, written: &ast::ObjectName) -> Result<Tables> {
        let parts = parts_of(written);
        let own_name = Name::new(parts.last().map_or("", |name| &name.value));
        if parts.len() == 1
            && let Some(bound) = self.cte(&own_name)?
        {
            return Ok(Tables::of(bound, Some(&own_name)));
        }
        let (mut tables, database) = match (self.context.resolve)(written, &self.database, &self.reader)? {
            Relation::Table(table) => {
                let stored = table.columns.iter().map(|column| {
                    Field::new(column.name.as_str(), column.data_type.arrow(), column.nullable)
                });
                let fields: Vec<_> = stored.chain([Field::new("ROWID#", Arrow::UInt64, false)]).collect();
                let names: Vec<_> =
                    fields.iter().map(|field| self.fresh(field.name().trim_end_matches('#'))).collect();
                let mut columns = table_columns(&table, &own_name, &names);
                if table.position(ROW_ID).is_none() {
                    let row_id = Typed::new(
                        hashing::row_id(column(&names[table.columns.len()])),
                        DataType::Varbyte(8),
                    );
                    columns.push(Visible {
                        reach: Reach::ByName,
                        ..Visible::new(Some(&own_name), Name::new(ROW_ID), row_id)
                    });
                }
                if self.tables.iter().all(|known| known.id != table.id) {
                    self.tables.push(table.clone());
                }
                let plan = self.scan(own_name.as_str(), Origin::Stored(table.clone()), fields, &names)?;
                (Tables { plan, columns }, table.name.database.clone())
            }
            Relation::View { query, columns, database, owner } => {
                // A view sees nothing of the query that uses it.
                let scopes = std::mem::take(&mut self.scopes);
                let (ctes, home) =
                    (std::mem::take(&mut self.ctes), std::mem::replace(&mut self.database, database.clone()));
                let reader = std::mem::replace(&mut self.reader, owner);
                let mut bound = self.query(&query, &[])?;
                (self.scopes, self.ctes, self.database, self.reader) = (scopes, ctes, home, reader);
                rename_columns(bound.outputs.iter_mut().map(|(name, _)| name), columns)?;
                (Tables::of(bound, Some(&own_name)), database)
            }
            Relation::Virtual { name, columns, rows } => {
                let fields = columns
                    .iter()
                    .map(|(name, kind)| Field::new(name.as_str(), kind.arrow(), true))
                    .collect();
                let names: Vec<_> = columns.iter().map(|(name, _)| self.fresh(name.as_str())).collect();
                let outputs = columns.iter().zip(&names).map(|((shown, kind), name)| {
                    (shown.clone(), Typed { expr: column(name), kind: *kind, case_specific: false })
                });
                let (outputs, database) = (outputs.collect(), name.database.clone());
                let columns = columns.into_iter().map(|(name, kind)| (name, kind.held_as())).collect();
                let plan =
                    self.scan(own_name.as_str(), Origin::Virtual { name, columns, rows }, fields, &names)?;
                (Tables::of(Bound { plan, outputs }, Some(&own_name)), database)
            }
        };
        tables.columns.iter_mut().for_each(|column| column.database = Some(database.clone()));
        Ok(tables)
    }

    /// GENERATE_SERIES(start, end [, step]).
    fn series(
        &mut self,
        function: &ast::ObjectName,
        arguments: &[ast::FunctionArg],
        alias: Option<&ast::TableAlias>,
    ) -> Result<Tables> {
        let own_name = Name::new(&parts_of(function).pop().map(|name| name.value).unwrap_or_default());
        if !own_name.matches("generate_series") || !(2..=3).contains(&arguments.len()) {
            return unsupported(format!("the table function {function} with {} arguments", arguments.len()));
        }
        let mut bounds = [0; 3].map(|_| Box::new(lit(1_i64)));
        for (bound, argument) in bounds.iter_mut().zip(arguments) {
            let ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(argument)) = argument else {
                return unsupported(argument);
            };
            **bound = self.constant(argument, DataType::BigInt, "GENERATE_SERIES")?;
        }
        let shown = alias.map_or(own_name.clone(), |alias| Name::new(&alias.name.value));
        let name = self.fresh(shown.as_str());
        let fields = vec![Field::new(shown.as_str(), Arrow::Int64, false)];
        let plan = self.scan("series", Origin::Series(bounds), fields, std::slice::from_ref(&name))?;
        Ok(Tables::of(
            Bound { plan, outputs: vec![(shown, Typed::new(column(&name), DataType::BigInt))] },
            Some(&own_name),
        ))
    }
}
