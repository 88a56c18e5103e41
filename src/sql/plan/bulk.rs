//! Turns INSERT ... SELECT, UPDATE, DELETE and MERGE into the queries that feed them.

use std::ops::ControlFlow;
use std::sync::Arc;

use ampdb_rows::{DataType, Name, Result, Table};
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Distinct, Expr, Join, JoinConstraint, JoinOperator, Query, SetExpr, SetOperator,
    SetQuantifier, TableFactor, TableWithJoins, With, visit_expressions, visit_expressions_mut,
};

use super::{Planner, check_count};
use crate::formula::is_default;
use crate::parser::statement::{Assignment, Change, Insert, Merge, MergeAction};
use crate::schema::ColumnRules;
use crate::write::{Clause, Effect, Layout, Modify, Target};
use crate::{compose, parser};

pub(super) fn has_subquery(expr: &Expr) -> bool {
    let is_subquery = |expr: &Expr| match expr {
        Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    };
    !matches!(expr, Expr::Value(_)) && visit_expressions(expr, is_subquery).is_break()
}

fn is_random(expr: &Expr) -> bool {
    let draws = |part: &Expr| match part {
        Expr::Function(call)
            if parser::parts(&call.name)
                .last()
                .is_some_and(|name| ["random", "rand", "uuid"].contains(&name.key())) =>
        {
            ControlFlow::Break(())
        }
        _ => ControlFlow::Continue(()),
    };
    visit_expressions(expr, draws).is_break()
}

/// The tuples with each DEFAULT spelt out. An identity column takes NULL as a request for a number.
pub(super) fn with_defaults(
    tuples: &[Vec<Expr>],
    table: &Table,
    columns: &[usize],
) -> Result<Vec<Vec<Expr>>> {
    let spelt = |(value, &column): (&Expr, &usize)| match is_default(value) {
        true => {
            parser::expression(ColumnRules::of(&table.columns[column])?.default.as_deref().unwrap_or("NULL"))
        }
        false => Ok(value.clone()),
    };
    tuples.iter().map(|tuple| tuple.iter().zip(columns).map(spelt).collect()).collect()
}

/// VALUES as a balanced UNION ALL, whose items may be subqueries.
pub(super) fn union_of(tuples: &[Vec<Expr>]) -> Query {
    let (left, right) = tuples.split_at(tuples.len() / 2);
    if left.is_empty() {
        return compose::select(compose::items(right[0].clone()), Vec::new(), None);
    }
    let side = |tuples| Box::new(SetExpr::Query(Box::new(union_of(tuples))));
    let (op, set_quantifier) = (SetOperator::Union, SetQuantifier::All);
    compose::query(SetExpr::SetOperation { left: side(left), op, set_quantifier, right: side(right) })
}

/// The select list that a `Layout` describes.
struct Output<'a> {
    table: &'a Table,
    expressions: Vec<Expr>,
    types: Vec<DataType>,
}

impl<'a> Output<'a> {
    /// Begins with the Row ID and then, if they are needed, the stored columns.
    fn new(table: &'a Table, alias: &Name, old_columns: usize) -> Output<'a> {
        let mut output = Output { table, expressions: Vec::new(), types: Vec::new() };
        output.push(row_id(alias), DataType::Varbyte(8));
        for column in &table.columns[..old_columns] {
            output.push(compose::column(alias, &column.name), column.data_type);
        }
        output
    }

    fn push(&mut self, expr: Expr, data_type: DataType) -> usize {
        self.expressions.push(expr);
        self.types.push(data_type);
        self.expressions.len() - 1
    }

    /// A value is computed only where `guard` holds, so that it cannot fail on another clause's rows.
    fn clause<'e>(
        &mut self,
        effect: Effect,
        values: impl Iterator<Item = (usize, &'e Expr)>,
        guard: Option<&Expr>,
    ) -> Clause {
        let mut place = |column: usize, value: &Expr| {
            let guarded = match guard {
                Some(guard)
                    if !matches!(
                        value,
                        Expr::Value(_) | Expr::Identifier(_) | Expr::CompoundIdentifier(_)
                    ) =>
                {
                    compose::case([(guard.clone(), value.clone())])
                }
                _ => value.clone(),
            };
            self.push(guarded, self.table.columns[column].data_type)
        };
        let values =
            values.map(|(column, value)| (column, (!is_default(value)).then(|| place(column, value))));
        Clause { effect, values: values.collect() }
    }

    fn update(
        &mut self,
        target: &Target,
        assignments: &[Assignment],
        guard: Option<&Expr>,
    ) -> Result<Clause> {
        let values =
            target.assigned(assignments)?.into_iter().zip(assignments.iter().map(|(_, value)| value));
        Ok(self.clause(Effect::Update, values, guard))
    }

    fn query(&self, with: &Option<With>, from: Vec<TableWithJoins>, condition: Option<Expr>) -> Query {
        Query {
            with: with.clone(),
            ..compose::select(compose::items(self.expressions.clone()), from, condition)
        }
    }
}

/// No row of the target is in sight of MERGE's INSERT, so a name that both tables have is the source's.
fn of_source(value: &Expr, source: &TableFactor, target: &Table) -> Expr {
    let mut value = value.clone();
    let source = match source {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
        _ => None,
    };
    if let Some(source) = source.filter(|_| !has_subquery(&value)) {
        let _ = visit_expressions_mut(&mut value, |part| {
            if let Expr::Identifier(name) = part
                && target.position(&name.value).is_some()
            {
                *part = Expr::CompoundIdentifier(vec![source.clone(), name.clone()]);
            }
            ControlFlow::<()>::Continue(())
        });
    }
    value
}

fn row_id(alias: &Name) -> Expr {
    compose::column(alias, &Name::new("ROWID"))
}

impl Planner<'_> {
    pub(super) fn insert_select(
        &mut self,
        insert: &Insert,
        target: &Arc<Target>,
        alias: &Name,
        columns: &[usize],
        query: &Query,
    ) -> Result<Modify> {
        let table = &target.table;
        let types: Vec<_> = columns.iter().map(|&column| table.columns[column].data_type).collect();
        let query = self.query(query, &types)?;
        check_count(query.columns().len(), columns.len())?;
        let values = columns.iter().enumerate().map(|(output, &column)| (column, Some(output))).collect();
        let layout = Layout {
            on_conflict: self.on_conflict(target, insert)?,
            // RETURNING could not tell which rows were skipped.
            skip_duplicate_rows: table.set && self.scope.teradata && insert.returning.is_empty(),
            returning: self.returning(&insert.returning, table, alias)?,
            ..Layout::new(target.clone(), vec![Clause { effect: Effect::Insert, values }])
        };
        Ok(Modify { query, layout: Arc::new(layout) })
    }

    pub(super) fn change_in_bulk(&mut self, change: &Change, target: Arc<Target>) -> Result<Modify> {
        let table = &target.table;
        let needs_row = change.assignments.is_some()
            || !change.returning.is_empty()
            || target.subtables().next().is_some();
        let old_columns = if needs_row { table.columns.len() } else { 0 };
        let mut output = Output::new(table, &change.alias, old_columns);
        let clause = match &change.assignments {
            Some(assignments) => output.update(&target, assignments, None)?,
            None => Clause { effect: Effect::Delete, values: Vec::new() },
        };
        let mut query = output.query(&change.with, change.from.clone(), change.condition.clone());
        // A row that joins to several others is deleted once.
        if let SetExpr::Select(select) = &mut *query.body
            && change.assignments.is_none()
            && !change.reads_one_table()
        {
            select.distinct = Some(Distinct::Distinct);
        }
        let query = self.query(&query, &output.types)?;
        let returning = self.returning(&change.returning, table, &change.alias)?;
        Ok(Modify {
            query,
            layout: Arc::new(Layout { old_columns, returning, ..Layout::new(target.clone(), vec![clause]) }),
        })
    }

    /// The source, outer-joined to the target, with the number of the first clause that applies to each row.
    pub(super) fn merge_in_bulk(&mut self, merge: &Merge, target: Arc<Target>) -> Result<Modify> {
        // A condition is evaluated again as the guard of each value, and has to give the same answer.
        if merge.clauses.iter().any(|(condition, _)| condition.as_ref().is_some_and(is_random)) {
            return Err(parser::unsupported("a random value in a WHEN condition of MERGE")
                .with_hint("Make it a column of the source."));
        }
        let table = &target.table;
        let is_matched = |action: &MergeAction| {
            !matches!(action, MergeAction::Insert { .. } | MergeAction::Nothing { matched: false })
        };
        let acting = |action: &MergeAction| !matches!(action, MergeAction::Nothing { .. });
        let mut numbers = 0..;
        let selector = compose::case(merge.clauses.iter().map(|(condition, action)| {
            let test = if is_matched(action) { Expr::IsNotNull } else { Expr::IsNull };
            let applies = condition.iter().fold(test(Box::new(row_id(&merge.alias))), |test, condition| {
                compose::binary(test, BinaryOperator::And, Expr::Nested(Box::new(condition.clone())))
            });
            let number = if acting(action) { numbers.next() } else { None };
            (applies, compose::number(number.unwrap_or(merge.clauses.len())))
        }));
        let changes = merge.clauses.iter().any(|(_, action)| is_matched(action) && acting(action));
        let old_columns = if changes { table.columns.len() } else { 0 };
        let mut output = Output::new(table, &merge.alias, old_columns);
        let mut clauses = Vec::new();
        for (_, action) in &merge.clauses {
            let guard = compose::binary(selector.clone(), BinaryOperator::Eq, compose::number(clauses.len()));
            clauses.push(match action {
                MergeAction::Update(assignments) => output.update(&target, assignments, Some(&guard))?,
                MergeAction::Delete => Clause { effect: Effect::Delete, values: Vec::new() },
                MergeAction::Insert { columns, values } => {
                    let columns = self.insert_columns(&target, columns)?;
                    check_count(values.len(), columns.len())?;
                    let values: Vec<_> =
                        values.iter().map(|value| of_source(value, &merge.source, table)).collect();
                    output.clause(Effect::Insert, columns.into_iter().zip(&values), Some(&guard))
                }
                MergeAction::Nothing { .. } => continue,
            });
        }
        let selector = Some(output.push(selector, DataType::BigInt));
        let on = JoinConstraint::On(merge.on.clone());
        let inserts = clauses.iter().any(|clause| clause.effect == Effect::Insert);
        let join_operator = if inserts { JoinOperator::LeftOuter(on) } else { JoinOperator::Inner(on) };
        let joins = vec![Join { relation: merge.target.clone(), global: false, join_operator }];
        let query =
            output.query(&merge.with, vec![TableWithJoins { relation: merge.source.clone(), joins }], None);
        let query = self.query(&query, &output.types)?;
        Ok(Modify {
            query,
            layout: Arc::new(Layout { old_columns, selector, ..Layout::new(target.clone(), clauses) }),
        })
    }
}
