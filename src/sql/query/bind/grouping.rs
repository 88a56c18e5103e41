//! GROUP BY, with grouping sets and DISTINCT aggregates, as plain aggregations.

use std::sync::Arc;

use ampdb_rows::Code;
use datafusion::{
    common::{Column, JoinType},
    functions_aggregate::min_max::min_udaf,
    logical_expr::{Aggregate, Expr, LogicalPlan, Operator, Union, binary_expr, lit},
    sql::sqlparser::ast,
};

use super::{
    Binder, Typed,
    aggregates::{GROUPING, plain_call, refuse_aggregates},
    decorrelate::outer_columns,
    subqueries::subquery_of,
};
use crate::query::{
    error::{Result, fail, unsupported},
    functions::Native,
    logical::{column, join, label, limit, named, null, project, replace},
    steps::describe,
};

const MOST_GROUPING_SETS: usize = 256;

/// The keys of a GROUP BY, and the positions among them of each grouping set.
pub(super) struct Grouping {
    pub keys: Vec<Typed>,
    pub sets: Vec<Vec<usize>>,
}

/// An aggregation that gives exactly one row if it has no keys.
pub(super) fn aggregate(plan: LogicalPlan, keys: Vec<Expr>, calls: Vec<Expr>) -> Result<LogicalPlan> {
    if keys.is_empty() && calls.is_empty() {
        return Ok(crate::query::logical::one_row());
    }
    let total = keys.is_empty();
    let plan = LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(plan), keys, calls)?);
    // The limit keeps DataFusion from moving a filter that uses no column below the aggregation.
    Ok(if total { limit(plan, None, Some(lit(1_i64))) } else { plan })
}

pub(super) fn union(mut plans: Vec<LogicalPlan>) -> Result<LogicalPlan> {
    match plans.len() {
        1 => Ok(plans.remove(0)),
        _ => Ok(LogicalPlan::Union(Union::try_new(plans.into_iter().map(Arc::new).collect())?)),
    }
}

pub(super) fn same(left: Expr, right: Expr) -> Expr {
    binary_expr(left, Operator::IsNotDistinctFrom, right)
}

impl Binder<'_> {
    pub(super) fn grouping(&mut self, written: &[ast::Expr], items: &[Typed]) -> Result<Grouping> {
        let too_many =
            || fail(Code::Limit, format!("GROUP BY can have at most {MOST_GROUPING_SETS} grouping sets"));
        let mut grouping = Grouping { keys: Vec::new(), sets: vec![Vec::new()] };
        for element in written {
            let lists = match element {
                ast::Expr::Rollup(lists) | ast::Expr::Cube(lists) | ast::Expr::GroupingSets(lists) => {
                    lists.clone()
                }
                other => vec![super::operators::row_of(other).to_vec()],
            };
            let lists = lists
                .iter()
                .map(|list| list.iter().map(|key| self.group_key(key, items, &mut grouping.keys)).collect());
            let lists: Vec<Vec<usize>> = lists.collect::<Result<_>>()?;
            let choices: Vec<Vec<usize>> = match element {
                ast::Expr::Rollup(_) => {
                    (0..=lists.len()).rev().map(|count| lists[..count].concat()).collect()
                }
                ast::Expr::Cube(_) if lists.len() > MOST_GROUPING_SETS.ilog2() as usize => return too_many(),
                ast::Expr::Cube(_) => {
                    let subset = |bits: usize| {
                        (0..lists.len())
                            .filter(|at| bits >> at & 1 == 0)
                            .flat_map(|at| lists[at].clone())
                            .collect()
                    };
                    (0..1 << lists.len()).map(subset).collect()
                }
                _ => lists,
            };
            if grouping.sets.len() * choices.len() > MOST_GROUPING_SETS {
                return too_many();
            }
            let sets = grouping
                .sets
                .iter()
                .flat_map(|set| choices.iter().map(move |choice| [set.as_slice(), choice].concat()));
            grouping.sets = sets.collect();
        }
        Ok(grouping)
    }

    fn group_key(&mut self, written: &ast::Expr, items: &[Typed], keys: &mut Vec<Typed>) -> Result<usize> {
        let key = match super::select::position(written, items.len(), "GROUP BY")? {
            Some(position) => items[position].clone(),
            None => self.expr(written)?,
        };
        refuse_aggregates(&key.expr, "GROUP BY")?;
        Ok(keys.iter().position(|known| known.expr == key.expr).unwrap_or_else(|| {
            keys.push(key);
            keys.len() - 1
        }))
    }

    /// Aggregates `plan`, and rewrites `exprs` to read the result.
    pub(super) fn attach_aggregates(
        &mut self,
        plan: LogicalPlan,
        grouping: Grouping,
        exprs: &mut [&mut Expr],
    ) -> Result<LogicalPlan> {
        let Grouping { mut keys, sets } = grouping;
        let names: Vec<_> = keys.iter().map(|key| self.name_for(&key.expr)).collect();
        let mut calls: Vec<(Expr, Column)> = Vec::new();
        let ungrouped = |name: &Column| {
            fail(
                Code::NotGrouped,
                format!("column {} must be in GROUP BY or in an aggregate function", label(name)),
            )
        };
        for expr in exprs {
            **expr = replace(std::mem::take(*expr), |part| {
                if let Some(position) =
                    keys.iter().position(|key| key.expr == *part && part.as_literal().is_none())
                {
                    return Ok(Some(column(&names[position])));
                }
                if matches!(part, Expr::AggregateFunction(_))
                    || Native::arguments_of(GROUPING, part).is_some()
                {
                    let known = calls.iter().position(|(known, _)| known == part).unwrap_or_else(|| {
                        calls.push((part.clone(), self.name_for(part)));
                        calls.len() - 1
                    });
                    return Ok(Some(column(&calls[known].1)));
                }
                let used = subquery_of(part)
                    .map(|subquery| outer_columns(subquery, plan.schema()))
                    .unwrap_or_default();
                used.iter()
                    .filter(|name| !names.contains(name))
                    .chain(part.try_as_col())
                    .next()
                    .map_or(Ok(None), ungrouped)
            })?;
        }
        let (markers, mut calls): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|(call, _)| Native::of(call).is_some());
        let written_keys: Vec<_> = keys.iter().map(|key| key.expr.clone()).collect();
        let inputs = keys.iter_mut().map(|key| &mut key.expr).chain(calls.iter_mut().map(|(call, _)| call));
        let mut plan = self.attach_subqueries(plan, &mut inputs.collect::<Vec<_>>())?;
        if sets.len() > 1 {
            plan = self.share(plan)?;
        }
        let mut parts = Vec::new();
        for set in &sets {
            let chosen = (0..keys.len()).filter(|position| set.contains(position));
            let chosen: Vec<_> =
                chosen.map(|position| (keys[position].clone(), names[position].clone())).collect();
            let part = self.group(plan.clone(), &chosen, calls.clone())?;
            let mut outputs: Vec<_> = calls.iter().map(|(_, name)| column(name)).collect();
            for (position, (key, name)) in keys.iter().zip(&names).enumerate() {
                outputs.push(if set.contains(&position) {
                    column(name)
                } else {
                    named(null(&key.kind.arrow())?, name)
                });
            }
            for (marker, name) in &markers {
                let mut bits = 0;
                for argument in Native::arguments_of(GROUPING, marker).unwrap_or_default() {
                    let Some(position) = written_keys.iter().position(|key| key == argument) else {
                        return fail(Code::NotGrouped, "the arguments of GROUPING must be keys of GROUP BY");
                    };
                    bits = bits * 2 + i32::from(!set.contains(&position));
                }
                outputs.push(named(lit(bits), name));
            }
            parts.push(project(part, outputs)?);
        }
        union(parts)
    }

    /// A column keeps its name as a key, so that a subquery can still refer to it.
    fn name_for(&mut self, expr: &Expr) -> Column {
        expr.try_as_col().cloned().unwrap_or_else(|| self.fresh(&describe(expr)))
    }

    /// One row for each group, with the keys and the calls under the given names.
    pub(super) fn group(
        &mut self,
        plan: LogicalPlan,
        keys: &[(Typed, Column)],
        mut calls: Vec<(Expr, Column)>,
    ) -> Result<LogicalPlan> {
        let mut outputs: Vec<_> = calls.iter().map(|(_, name)| column(name)).collect();
        let mut exact = Vec::new();
        for (key, name) in keys {
            let form = key.key();
            if key.kind == super::Type::Unknown {
                exact.push((form, self.fresh("NULL")));
                outputs.push(named(null(&key.kind.arrow())?, name));
            } else if form == key.expr {
                exact.push((form, name.clone()));
                outputs.push(column(name));
            } else {
                // Of the spellings that make one group, the least stands for it.
                let spelling = self.fresh(label(name));
                exact.push((form, self.fresh(label(name))));
                outputs.push(named(column(&spelling), name));
                calls.push((plain_call(min_udaf(), key.expr.clone()), spelling));
            }
        }
        project(self.group_exactly(plan, &exact, calls)?, outputs)
    }

    /// The calls with DISTINCT are computed apart, over rows that are first made distinct, and joined to the
    /// rest. So they spread over the AMPs and spill as any aggregation does.
    pub(super) fn group_exactly(
        &mut self,
        mut plan: LogicalPlan,
        keys: &[(Expr, Column)],
        calls: Vec<(Expr, Column)>,
    ) -> Result<LogicalPlan> {
        let mut classes: Vec<(Option<Expr>, Vec<_>)> = Vec::new();
        for (call, name) in calls {
            let Expr::AggregateFunction(mut call) = call else { return unsupported(call) };
            let params = &mut call.params;
            let simple = params.args.len() == 1 && params.order_by.is_empty() && params.filter.is_none();
            let class = (params.distinct && simple).then(|| params.args[0].clone());
            params.distinct &= class.is_none();
            match classes.iter_mut().find(|(known, _)| *known == class) {
                Some((_, members)) => members.push((call, name)),
                None => classes.push((class, vec![(call, name)])),
            }
        }
        match classes.len() {
            0 => classes.push((None, Vec::new())),
            1 => {}
            _ => plan = self.share(plan)?,
        }
        let mut joined = None;
        for (class, mut members) in classes {
            let first = joined.is_none();
            let names: Vec<_> = keys
                .iter()
                .map(|(_, name)| if first { name.clone() } else { self.fresh(label(name)) })
                .collect();
            let mut input = plan.clone();
            let mut by: Vec<_> =
                keys.iter().zip(&names).map(|((key, _), name)| named(key.clone(), name)).collect();
            if let Some(argument) = class {
                let value = self.fresh(&describe(&argument));
                by.push(named(argument, &value));
                input = aggregate(input, by, Vec::new())?;
                by = names.iter().map(column).collect();
                members.iter_mut().for_each(|(call, _)| call.params.args[0] = column(&value));
            }
            let members = members.into_iter().map(|(call, name)| named(Expr::AggregateFunction(call), &name));
            let part = aggregate(input, by, members.collect())?;
            let conditions =
                keys.iter().zip(&names).map(|((_, left), right)| same(column(left), column(right)));
            joined = Some(match joined {
                Some(left) => join(left, part, JoinType::Inner, conditions.collect())?,
                None => part,
            });
        }
        Ok(joined.expect("there is a class"))
    }
}
