//! Steps that read a table, and what later steps can tell them.

use ampdb_rows::Table;
use datafusion::{
    common::{
        Column, JoinType,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{BinaryExpr, Expr, LogicalPlan, Operator, SortExpr, TableScan},
};

use super::{
    Action, Bounds, KeyLink, Place, Scan, Step,
    planner::{GUESSED_SELECTIVITY, Planner, Wanted, conjuncts, schema_of},
};
use crate::query::{
    error::Result,
    logical::{Origin, Source, hashed_column, inline},
};

/// The rows assumed for a table whose size is not known.
const GUESSED_ROWS: f64 = 1000.0;

/// The value that `filters` demand for each column of the primary index.
fn key_of(table: &Table, filters: &[Expr]) -> Option<Vec<Expr>> {
    let value_of = |&position: &usize| {
        let is_key = |side: &Expr| {
            hashed_column(side).is_some_and(|column| column.name == table.columns[position].name.as_str())
        };
        filters.iter().find_map(|test| {
            let Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) = test else { return None };
            let (_, value) = [(left, right), (right, left)].into_iter().find(|(key, _)| is_key(key))?;
            (!value.any_column_refs() && !value.is_volatile()).then(|| value.as_ref().clone())
        })
    };
    table.primary_index.iter().map(value_of).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty())
}

/// The primary index value that is read, if these plans have one scan of a table and it reads no other.
pub fn only_key<'p>(plans: impl Iterator<Item = &'p LogicalPlan>) -> Option<Vec<Expr>> {
    let mut keys = Vec::new();
    for plan in plans {
        let visited = plan.apply(|node| {
            let (input, condition) = if let LogicalPlan::Filter(filter) = node {
                (filter.input.as_ref(), Some(&filter.predicate))
            } else {
                (node, None)
            };
            let LogicalPlan::TableScan(scan) = input else { return Ok(TreeNodeRecursion::Continue) };
            if let Origin::Stored(table) = &Source::of(scan).origin {
                keys.push(condition.and_then(|condition| key_of(table, &conjuncts(condition))));
            }
            Ok(TreeNodeRecursion::Jump)
        });
        visited.ok()?;
    }
    keys.pop().filter(|_| keys.is_empty())?
}

impl Planner<'_> {
    pub fn scan(&mut self, node: &TableScan, filters: Vec<Expr>, wanted: &Wanted) -> Result<Step> {
        let source = Source::of(node);
        let columns = node.projection.clone().unwrap_or_else(|| (0..source.schema.fields().len()).collect());
        let schema = schema_of(node.projected_schema.iter())?;
        let Origin::Stored(table) = &source.origin else {
            let (place, rows) = match &source.origin {
                Origin::Spool(number) | Origin::LastRound(number) | Origin::AllRounds(number) => {
                    (Place::Scattered, self.spools[number])
                }
                Origin::Series(bounds) => {
                    let length = crate::query::run::series_length(bounds, self.bindings);
                    (Place::Scattered, length.map_or(GUESSED_ROWS, |(_, _, length)| length as f64))
                }
                _ => (Place::Home, GUESSED_ROWS),
            };
            let read =
                self.leaf(Action::Read { origin: source.origin.clone(), columns }, schema, place, rows);
            return Ok(self.filter(read, filters));
        };
        let names = schema.columns();
        let name_of =
            |position: &usize| columns.iter().position(|read| read == position).map(|at| names[at].clone());
        let place = match table.primary_index.as_slice() {
            [] => Place::Scattered,
            key => {
                Place::Hashed(key.iter().map(|position| name_of(position).into_iter().collect()).collect())
            }
        };
        let outputs = schema_of(
            schema.iter().zip(&names).filter(|(_, name)| wanted.contains(name)).map(|(field, _)| field),
        )?;
        let key = key_of(table, &filters);
        let scan = Scan {
            table: table.clone(),
            columns,
            schema,
            filters,
            key,
            key_filters: Vec::new(),
            top: None,
            slice_bits: 0,
        };
        let (rows, domains) = match self.statistics.of(table) {
            Some(sample) => {
                let domains =
                    names.into_iter().zip(scan.columns.iter().map(|&position| sample.domain(position)));
                (sample.rows_passing(&scan, self.bindings), domains.collect())
            }
            None => (GUESSED_ROWS * GUESSED_SELECTIVITY.powi(scan.filters.len() as i32), Default::default()),
        };
        Ok(Step { domains, ..self.leaf(Action::Scan(Box::new(scan)), outputs, place, rows) })
    }

    /// Tells the scans under `step` that rows are wanted only if `column` is among a join's keys.
    /// Returns a link for each scan that can use them.
    pub fn link_keys(
        &mut self,
        step: &mut Step,
        column: &Column,
        mut link: KeyLink,
        duplicated: bool,
    ) -> Vec<KeyLink> {
        let position = step.schema.maybe_index_of_column(column);
        let sources: Vec<(usize, Column)> = match &mut step.action {
            Action::Scan(scan) => {
                let Some(position) = scan.schema.maybe_index_of_column(column) else { return Vec::new() };
                if !crate::query::run::has_small_keys(scan.schema.field(position).data_type()) {
                    return Vec::new();
                }
                link.number = self.number();
                if !link.from_all && !duplicated {
                    link.distinct /= self.amps;
                }
                scan.key_filters.push((position, link));
                return vec![link];
            }
            Action::Filter(_) => vec![(0, column.clone())],
            Action::Exchange(_) => {
                link.from_all = !duplicated;
                vec![(0, column.clone())]
            }
            Action::Aggregate { phase: super::Phase::Final(_), .. } => vec![(0, column.clone())],
            Action::Project(exprs) | Action::Aggregate { keys: exprs, .. } => {
                let source = position.and_then(|position| integer_column(exprs.get(position)?));
                source.map(|source| (0, source.clone())).into_iter().collect()
            }
            Action::Join(join) if join.kind != JoinType::Full => {
                let side = usize::from(!step.inputs[0].schema.has_column(column));
                if side == 1 && join.kind != JoinType::Inner {
                    return Vec::new();
                }
                let equal = join.keys.iter().filter(|key| integer_column(&key.sides[side]) == Some(column));
                let others =
                    equal.filter_map(|key| Some((1 - side, integer_column(&key.sides[1 - side])?.clone())));
                others.chain([(side, column.clone())]).collect()
            }
            _ => Vec::new(),
        };
        sources
            .iter()
            .flat_map(|(input, source)| self.link_keys(&mut step.inputs[*input], source, link, duplicated))
            .collect()
    }
}

/// The column that holds the same number as `expr`.
pub(super) fn integer_column(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Cast(cast) if cast.field.data_type().is_integer() => integer_column(&cast.expr),
        other => other.try_as_col(),
    }
}

/// Lets a scan drop rows that cannot be among a sort's top rows.
pub(super) fn hint_top(step: &mut Step, key: SortExpr, bounds: &Bounds) -> Result<()> {
    match &mut step.action {
        Action::Scan(scan) if !key.expr.is_volatile() => scan.top = Some((key, bounds.clone())),
        Action::Project(exprs) => {
            let key = key.with_expr(inline(key.expr.clone(), &step.schema.columns(), exprs)?);
            hint_top(&mut step.inputs[0], key, bounds)?;
        }
        _ => {}
    }
    Ok(())
}
