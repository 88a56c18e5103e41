//! The order of joins: again and again, the one that is estimated to give the fewest rows.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use datafusion::{
    common::JoinType,
    logical_expr::{BinaryExpr, Expr, Join, LogicalPlan, Operator},
};

use super::{
    JoinKey, Step,
    planner::{GUESSED_SELECTIVITY, Planner, Wanted, columns_of, conjuncts},
};
use crate::query::error::Result;

/// Inner joins that can be done in any order, and the semi- and anti-joins that filter their rows.
#[derive(Default)]
struct Region<'p> {
    relations: Vec<&'p LogicalPlan>,
    conditions: Vec<Expr>,
    subqueries: Vec<(JoinType, &'p LogicalPlan, Vec<Expr>)>,
}

impl<'p> Region<'p> {
    fn add(&mut self, plan: &'p LogicalPlan) {
        match plan {
            LogicalPlan::Join(join) if join.join_type == JoinType::Inner => {
                self.add(&join.left);
                self.add(&join.right);
                self.conditions.extend(conditions_of(join));
            }
            LogicalPlan::Join(join) if matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti) => {
                self.add(&join.left);
                self.subqueries.push((join.join_type, &join.right, conditions_of(join)));
            }
            LogicalPlan::Projection(list)
                if list.expr.iter().all(|expr| expr.try_as_col().is_some()) && is_join(&list.input) =>
            {
                self.add(&list.input)
            }
            LogicalPlan::Filter(filter) if is_join(&filter.input) => {
                self.add(&filter.input);
                self.conditions.extend(conjuncts(&filter.predicate));
            }
            _ => self.relations.push(plan),
        }
    }
}

/// A mark join stays under its projection, since all marks have one name.
fn is_join(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(_) | LogicalPlan::Filter(_) => is_join(plan.inputs()[0]),
        other => matches!(other, LogicalPlan::Join(join) if join.join_type != JoinType::LeftMark),
    }
}

pub(super) fn conditions_of(join: &Join) -> Vec<Expr> {
    let keys = join.on.iter().map(|(left, right)| left.clone().eq(right.clone()));
    keys.chain(join.filter.iter().flat_map(conjuncts)).collect()
}

/// Splits conditions into equalities between the two sides, and the rest.
pub(super) fn split_keys<'e>(
    sides: [&Step; 2],
    conditions: impl IntoIterator<Item = &'e Expr>,
) -> (Vec<JoinKey>, Vec<Expr>) {
    let within = |expr: &Expr, side: &Step| {
        expr.any_column_refs() && expr.column_refs().iter().all(|column| side.schema.has_column(column))
    };
    let (mut keys, mut residual) = (Vec::new(), Vec::new());
    for condition in conditions {
        if let Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Eq | Operator::IsNotDistinctFrom),
            right,
        }) = condition
            && !condition.is_volatile()
            && let Some(pair) = [[left, right], [right, left]]
                .into_iter()
                .find(|[a, b]| within(a, sides[0]) && within(b, sides[1]))
        {
            keys.push(JoinKey {
                sides: pair.map(|side| side.as_ref().clone()),
                nulls_match: *op != Operator::Eq,
            });
        } else {
            residual.push(condition.clone());
        }
    }
    (keys, residual)
}

/// Assumes that the side with fewer distinct keys has only keys that the other has too.
pub(super) fn estimate(sides: [&Step; 2], kind: JoinType, keys: &[JoinKey], has_residual: bool) -> f64 {
    let domains =
        [0, 1].map(|side| keys.iter().map(|key| sides[side].domain(&key.sides[side])).collect::<Vec<_>>());
    let combinations = domains.each_ref().map(|domains| {
        let most = domains.iter().map(|domain| domain.table_rows).fold(1.0, f64::max);
        domains.iter().map(|domain| domain.distinct).product::<f64>().min(most)
    });
    let largest = domains.iter().flatten().map(|domain| domain.distinct).fold(1.0, f64::max);
    let distinct = largest.max(combinations[0].min(combinations[1]));
    let (left, right) = (sides[0].rows, sides[1].rows);
    let pairs = left * right / distinct * if has_residual { GUESSED_SELECTIVITY } else { 1.0 };
    let rows = match kind {
        JoinType::Inner => pairs,
        JoinType::Left => pairs.max(left),
        JoinType::Full => pairs.max(left).max(right),
        JoinType::LeftSemi => pairs.min(left),
        JoinType::LeftAnti => (left - pairs).max(left * GUESSED_SELECTIVITY),
        _ => left,
    };
    rows.clamp(1.0, 1e30)
}

fn take(conditions: &mut Vec<Expr>, chosen: &[usize]) -> Vec<Expr> {
    let mut positions = 0..;
    conditions.extract_if(.., |_| positions.next().is_some_and(|at| chosen.contains(&at))).collect()
}

enum Move {
    Join([usize; 2], Vec<usize>),
    Subquery(usize, usize),
}

impl Planner<'_> {
    pub fn reorder(&mut self, plan: &LogicalPlan, wanted: &Wanted) -> Result<Step> {
        let mut region = Region::default();
        region.add(plan);
        let Region { relations, mut conditions, subqueries } = region;
        let all =
            wanted | &columns_of(conditions.iter().chain(subqueries.iter().flat_map(|(_, _, tests)| tests)));
        let mut parts =
            relations.into_iter().map(|relation| self.plan(relation, &all)).collect::<Result<Vec<_>>>()?;
        let subqueries = subqueries
            .into_iter()
            .map(|(kind, rows, tests)| Ok((kind, self.plan(rows, &columns_of(&tests))?, tests)));
        let mut subqueries = subqueries.collect::<Result<Vec<_>>>()?;
        loop {
            let owners: HashMap<_, _> = parts
                .iter()
                .enumerate()
                .flat_map(|(at, part)| part.schema.columns().into_iter().map(move |name| (name, at)))
                .collect();
            let owners_of = |tests: &[Expr]| -> Vec<usize> {
                let owners =
                    tests.iter().flat_map(Expr::column_refs).filter_map(|name| owners.get(name).copied());
                owners.collect::<BTreeSet<_>>().into_iter().collect()
            };
            let mut edges: BTreeMap<Vec<usize>, Vec<usize>> = BTreeMap::new();
            for (at, condition) in conditions.iter().enumerate() {
                edges.entry(owners_of(std::slice::from_ref(condition))).or_default().push(at);
            }
            if let Some((owner, chosen)) = edges.iter().find(|(owners, _)| owners.len() < 2) {
                let part = parts.remove(owner.first().copied().unwrap_or(0));
                parts.push(self.filter(part, take(&mut conditions, chosen)));
                continue;
            }
            let mut moves = Vec::new();
            for (owners, chosen) in edges {
                if let [a, b] = owners[..] {
                    let (keys, residual) =
                        split_keys([&parts[a], &parts[b]], chosen.iter().map(|&at| &conditions[at]));
                    let compared = if keys.is_empty() { parts[a].rows * parts[b].rows } else { 0.0 };
                    let rows = estimate([&parts[a], &parts[b]], JoinType::Inner, &keys, !residual.is_empty());
                    moves.push((rows.max(compared), Move::Join([a, b], chosen)));
                }
            }
            for (at, (kind, rows, tests)) in subqueries.iter().enumerate() {
                let owners: Vec<_> = owners_of(tests);
                if owners.len() < 2 {
                    let owner = owners.first().copied().unwrap_or(0);
                    let (keys, residual) = split_keys([&parts[owner], rows], tests);
                    moves.push((
                        estimate([&parts[owner], rows], *kind, &keys, !residual.is_empty()),
                        Move::Subquery(owner, at),
                    ));
                }
            }
            let best = match moves.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)) {
                Some((_, best)) => best,
                None if parts.len() == 1 => return Ok(parts.remove(0)),
                None => {
                    parts.sort_by(|a, b| a.rows.total_cmp(&b.rows));
                    Move::Join([0, 1], Vec::new())
                }
            };
            let (sides, kind, tests) = match best {
                Move::Join([a, b], chosen) => {
                    let second = parts.remove(b);
                    ([parts.remove(a), second], JoinType::Inner, take(&mut conditions, &chosen))
                }
                Move::Subquery(owner, at) => {
                    let (kind, rows, tests) = subqueries.remove(at);
                    ([parts.remove(owner), rows], kind, tests)
                }
            };
            let later = wanted
                | &columns_of(conditions.iter().chain(subqueries.iter().flat_map(|(_, _, tests)| tests)));
            parts.push(self.join(sides, kind, &tests, &later, None)?);
        }
    }
}
