//! Turns a subquery that reads the enclosing query's row into a plain plan and the conditions to join it on.
//!
//! Usually the conditions that read that row can be lifted out. Otherwise the subquery is computed once for
//! the *domain*, the distinct values that it reads, as in Neumann and Kemper's "Unnesting Arbitrary Queries".

use std::sync::Arc;

use datafusion::{
    common::{Column, DFSchema, JoinType},
    logical_expr::{
        Aggregate, BinaryExpr, Expr, Join, Limit, LogicalPlan, Operator, Window, lit,
        utils::split_conjunction_owned, when,
    },
};

use super::{
    Binder,
    grouping::{aggregate, same, union},
    subqueries::or_empty,
    windows::numbering,
};
use crate::query::{
    error::{Result, unsupported},
    logical::{column, contains, each_expr, filter, inline, is_total, join, label, named, project, replace},
};

/// The columns of `outer` that `plan` reads.
pub(super) fn outer_columns(plan: &LogicalPlan, outer: &DFSchema) -> Vec<Column> {
    let mut found = Vec::new();
    each_expr(plan, &mut |expr| {
        if let Expr::OuterReferenceColumn(_, name) = expr
            && outer.has_column(name)
            && !found.contains(name)
        {
            found.push(name.clone());
        }
    });
    found
}

fn reads(expr: &Expr, outer: &[Column]) -> bool {
    contains(expr, |part| matches!(part, Expr::OuterReferenceColumn(_, name) if outer.contains(name)))
}

fn plan_reads(plan: &LogicalPlan, outer: &[Column]) -> bool {
    let mut found = false;
    each_expr(plan, &mut |expr| {
        found |= matches!(expr, Expr::OuterReferenceColumn(_, name) if outer.contains(name))
    });
    found
}

/// Makes references to `outer` read the columns `local`.
fn localize(expr: &Expr, outer: &[Column], local: &[Column]) -> Result<Expr> {
    replace(expr.clone(), |part| {
        let Expr::OuterReferenceColumn(_, name) = part else { return Ok(None) };
        Ok(outer.iter().position(|known| known == name).map(|position| column(&local[position])))
    })
}

fn localize_all<'e>(
    exprs: impl IntoIterator<Item = &'e Expr>,
    outer: &[Column],
    local: &[Column],
) -> Result<Vec<Expr>> {
    exprs.into_iter().map(|expr| localize(expr, outer, local)).collect()
}

fn all_same(left: &[Column], right: &[Column]) -> Vec<Expr> {
    left.iter().zip(right).map(|(left, right)| same(column(left), column(right))).collect()
}

struct Domain {
    outer: Vec<Column>,
    rows: LogicalPlan,
}

/// A plan, and the conditions that were taken out of it.
type Lifted = (LogicalPlan, Vec<Expr>);

impl Binder<'_> {
    /// Returns the enclosing plan, the subquery's rows and the conditions between them.
    pub(super) fn decorrelate(
        &mut self,
        plan: LogicalPlan,
        rows: LogicalPlan,
    ) -> Result<(LogicalPlan, LogicalPlan, Vec<Expr>)> {
        let outer = outer_columns(&rows, plan.schema());
        if let Some((rows, conditions)) = self.lift(&rows, &outer)? {
            return Ok((plan, rows, localize_all(&conditions, &outer, &outer)?));
        }
        let plan = self.share(plan)?;
        let domain =
            Domain { rows: aggregate(plan.clone(), outer.iter().map(column).collect(), Vec::new())?, outer };
        let (rows, local) = self.with_domain(&rows, &domain)?;
        Ok((plan, rows, all_same(&domain.outer, &local)))
    }

    /// For a value computed from aggregates of all rows: their groups, the conditions on which to join
    /// those with a left join, and the value after that join.
    pub(super) fn decorrelate_total(
        &mut self,
        plan: &LogicalPlan,
        rows: &LogicalPlan,
    ) -> Result<Option<(LogicalPlan, Vec<Expr>, Expr)>> {
        let outer = outer_columns(rows, plan.schema());
        let (mut value, mut node) = (column(&rows.schema().columns()[0]), rows);
        let total = loop {
            match node {
                LogicalPlan::Projection(list) => {
                    value = inline(value, &list.schema.columns(), &list.expr)?;
                    node = &list.input;
                }
                LogicalPlan::Limit(limit)
                    if let LogicalPlan::Aggregate(total) = limit.input.as_ref()
                        && is_total(&limit.input) =>
                {
                    break total;
                }
                _ => return Ok(None),
            }
        };
        let Some((groups, conditions)) = self.lift_aggregate(total, &outer)? else { return Ok(None) };
        let names = total.schema.columns();
        let results = total
            .aggr_expr
            .iter()
            .zip(&names)
            .map(|(call, name)| or_empty(call, name))
            .collect::<Result<Vec<_>>>()?;
        let value = localize(&inline(value, &names, &results)?, &outer, &outer)?;
        Ok(Some((groups, localize_all(&conditions, &outer, &outer)?, value)))
    }

    fn lift(&mut self, plan: &LogicalPlan, outer: &[Column]) -> Result<Option<Lifted>> {
        if !plan_reads(plan, outer) {
            return Ok(Some((plan.clone(), Vec::new())));
        }
        let split = |condition: Option<&Expr>| -> (Vec<_>, Vec<_>) {
            condition
                .cloned()
                .into_iter()
                .flat_map(split_conjunction_owned)
                .partition(|test| reads(test, outer))
        };
        Ok(match plan {
            LogicalPlan::Filter(node) => self.lift(&node.input, outer)?.map(|(input, conditions)| {
                let (lifted, kept) = split(Some(&node.predicate));
                (filter(input, kept), [conditions, lifted].concat())
            }),
            LogicalPlan::Projection(list) if !list.expr.iter().any(|expr| reads(expr, outer)) => {
                let Some((input, mut conditions)) = self.lift(&list.input, outer)? else { return Ok(None) };
                // Under new names, because the list may give the old ones to something else.
                let old: Vec<_> = input
                    .schema()
                    .columns()
                    .into_iter()
                    .filter(|name| conditions.iter().any(|test| test.column_refs().contains(name)))
                    .collect();
                let new: Vec<_> = old.iter().map(|name| self.fresh(label(name))).collect();
                let references: Vec<_> = new.iter().map(column).collect();
                for test in &mut conditions {
                    *test = inline(std::mem::take(test), &old, &references)?;
                }
                let passed = old.iter().zip(&new).map(|(old, new)| named(column(old), new));
                Some((project(input, list.expr.iter().cloned().chain(passed))?, conditions))
            }
            LogicalPlan::Join(node) if node.join_type != JoinType::Full => {
                let (lifted, kept) = split(node.filter.as_ref());
                if node.join_type != JoinType::Inner && (!lifted.is_empty() || plan_reads(&node.right, outer))
                {
                    return Ok(None);
                }
                let Some((left, right)) = self.lift(&node.left, outer)?.zip(self.lift(&node.right, outer)?)
                else {
                    return Ok(None);
                };
                Some((join(left.0, right.0, node.join_type, kept)?, [left.1, right.1, lifted].concat()))
            }
            LogicalPlan::Aggregate(node) if !is_total(plan) => self.lift_aggregate(node, outer)?,
            _ => None,
        })
    }

    /// Equalities pass an aggregation by adding their inner sides to its keys.
    fn lift_aggregate(&mut self, node: &Aggregate, outer: &[Column]) -> Result<Option<Lifted>> {
        if node.group_expr.iter().chain(&node.aggr_expr).any(|expr| reads(expr, outer)) {
            return Ok(None);
        }
        let Some((input, mut conditions)) = self.lift(&node.input, outer)? else { return Ok(None) };
        let mut keys = node.group_expr.clone();
        for test in conditions.iter_mut().filter(|test| test.any_column_refs()) {
            let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) =
                test
            else {
                return Ok(None);
            };
            let inner = match (left.any_column_refs(), right.any_column_refs()) {
                (true, false) if !reads(left, outer) => left,
                (false, true) if !reads(right, outer) => right,
                _ => return Ok(None),
            };
            let name = self.fresh(&crate::query::steps::describe(inner));
            keys.push(named(std::mem::replace(inner, column(&name)), &name));
        }
        Ok(Some((aggregate(input, keys, node.aggr_expr.clone())?, conditions)))
    }

    fn domain_rows(&mut self, domain: &Domain) -> Result<(LogicalPlan, Vec<Column>)> {
        self.count_relation()?;
        let rows = self.rename(domain.rows.clone(), &mut [])?;
        let names = rows.schema().columns();
        Ok((rows, names))
    }

    /// The rows that `plan` gives for each row of the domain, and the columns that say for which.
    fn with_domain(&mut self, plan: &LogicalPlan, domain: &Domain) -> Result<(LogicalPlan, Vec<Column>)> {
        let outer = &domain.outer;
        if !plan_reads(plan, outer) {
            let (rows, local) = self.domain_rows(domain)?;
            return Ok((join(rows, plan.clone(), JoinType::Inner, Vec::new())?, local));
        }
        let input = match plan {
            LogicalPlan::Join(node) => return self.join_with_domain(node, domain),
            LogicalPlan::Limit(node) => return self.limit_with_domain(node, domain),
            LogicalPlan::Union(node) => {
                let local: Vec<_> = outer.iter().map(|name| self.fresh(label(name))).collect();
                let mut parts = Vec::new();
                for input in &node.inputs {
                    let (part, own) = self.with_domain(input, domain)?;
                    let added = own.iter().zip(&local).map(|(own, name)| named(column(own), name));
                    parts.push(project(part, input.schema().columns().iter().map(column).chain(added))?);
                }
                return Ok((union(parts)?, local));
            }
            _ => plan.inputs()[0],
        };
        let (input, local) = self.with_domain(input, domain)?;
        let with_local = |exprs: &[Expr]| {
            Ok::<_, crate::query::error::Failure>(
                [localize_all(exprs, outer, &local)?, local.iter().map(column).collect()].concat(),
            )
        };
        let plan = match plan {
            LogicalPlan::Projection(list) => project(input, with_local(&list.expr)?)?,
            LogicalPlan::Filter(node) => filter(input, [localize(&node.predicate, outer, &local)?]),
            LogicalPlan::Window(node) => {
                let mut calls = localize_all(&node.window_expr, outer, &local)?;
                for call in &mut calls {
                    if let Expr::Alias(alias) = call
                        && let Expr::WindowFunction(call) = alias.expr.as_mut()
                    {
                        call.params.partition_by.extend(local.iter().map(column));
                    }
                }
                LogicalPlan::Window(Window::try_new(calls, Arc::new(input))?)
            }
            LogicalPlan::Aggregate(node) => {
                let groups = aggregate(
                    input,
                    with_local(&node.group_expr)?,
                    localize_all(&node.aggr_expr, outer, &local)?,
                )?;
                if !is_total(plan) {
                    return Ok((groups, local));
                }
                let (every, own) = self.domain_rows(domain)?;
                let mut outputs: Vec<_> = own.iter().map(column).collect();
                for (call, name) in node.aggr_expr.iter().zip(node.schema.columns()) {
                    outputs.push(named(or_empty(call, &name)?, &name));
                }
                return Ok((
                    project(join(every, groups, JoinType::Left, all_same(&own, &local))?, outputs)?,
                    own,
                ));
            }
            _ => return unsupported("this form of correlated subquery"),
        };
        Ok((plan, local))
    }

    fn join_with_domain(&mut self, node: &Join, domain: &Domain) -> Result<(LogicalPlan, Vec<Column>)> {
        let (left, local) = self.with_domain(&node.left, domain)?;
        let mut conditions = localize_all(&node.filter, &domain.outer, &local)?;
        if node.join_type != JoinType::Full && !plan_reads(&node.right, &domain.outer) {
            return Ok((join(left, node.right.as_ref().clone(), node.join_type, conditions)?, local));
        }
        let (right, other) = self.with_domain(&node.right, domain)?;
        conditions.extend(all_same(&local, &other));
        let joined = join(left, right, node.join_type, conditions)?;
        if node.join_type != JoinType::Full {
            return Ok((joined, local));
        }
        let either: Vec<_> = local.iter().map(|name| self.fresh(label(name))).collect();
        let mut outputs: Vec<_> = node.schema.columns().iter().map(column).collect();
        for ((left, right), name) in local.iter().zip(&other).zip(&either) {
            outputs.push(named(when(column(left).is_null(), column(right)).otherwise(column(left))?, name));
        }
        Ok((project(joined, outputs)?, either))
    }

    fn limit_with_domain(&mut self, node: &Limit, domain: &Domain) -> Result<(LogicalPlan, Vec<Column>)> {
        let (input, order) = match node.input.as_ref() {
            LogicalPlan::Sort(sort) => (sort.input.as_ref(), sort.expr.clone()),
            other => (other, Vec::new()),
        };
        let (rows, local) = self.with_domain(input, domain)?;
        if is_total(input) {
            return Ok((rows, local));
        }
        let mut number = numbering(false, local.iter().map(column).collect(), order);
        let rows = self.attach_windows(rows, &mut [&mut number])?;
        let place = number - node.skip.as_deref().cloned().unwrap_or(lit(0_i64));
        let within = node.fetch.as_deref().map(|fetch| place.clone().lt_eq(fetch.clone()).is_not_false());
        Ok((filter(rows, within.into_iter().chain([place.gt(lit(0_i64))])), local))
    }
}
