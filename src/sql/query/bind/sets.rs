//! VALUES, UNION, INTERSECT and EXCEPT.

use std::sync::Arc;

use ampdb_rows::{Code, DataType, Name};
use arrow::datatypes::{Field, Schema};
use datafusion::{
    common::{DFSchema, JoinType},
    logical_expr::{Expr, LogicalPlan, Values},
    sql::sqlparser::ast,
};

use super::{
    Binder, Bound, Typed,
    aggregates::refuse_aggregates,
    draws::draws_twice,
    grouping::{same, union},
    scope::Scope,
    select::Tail,
    subqueries::has_subquery,
    windows::numbering,
};
use crate::query::{
    error::{Result, fail, unsupported},
    logical::{join, named, one_row, project},
};

/// Whether a set operation keeps duplicates.
fn keeps_all(quantifier: &ast::SetQuantifier) -> Result<bool> {
    match quantifier {
        ast::SetQuantifier::All => Ok(true),
        ast::SetQuantifier::None | ast::SetQuantifier::Distinct => Ok(false),
        other => unsupported(other),
    }
}

impl Binder<'_> {
    pub(super) fn body(&mut self, body: &ast::SetExpr, targets: &[DataType]) -> Result<Bound> {
        let ast::SetExpr::SetOperation { op, set_quantifier, left, right } = body else {
            return match body {
                ast::SetExpr::Select(select) => self.select(select, Tail::default(), targets),
                ast::SetExpr::Query(query) => self.query(query, targets),
                ast::SetExpr::Values(values) => self.values(values, targets),
                _ => unsupported("a statement inside a query"),
            };
        };
        let all = keeps_all(set_quantifier)?;
        // A chain of the same UNION is one step, however long.
        let (mut written, mut first) = (vec![right], left);
        while let ast::SetExpr::SetOperation { op: ast::SetOperator::Union, set_quantifier, left, right } =
            first.as_ref()
            && *op == ast::SetOperator::Union
            && keeps_all(set_quantifier)? == all
        {
            written.push(right);
            first = left;
        }
        written.push(first);
        let parts = written.into_iter().rev().map(|part| self.deeper(|binder| binder.body(part, targets)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let names: Vec<_> = parts[0].outputs.iter().map(|(name, _)| name.clone()).collect();
        let (plans, rows): (Vec<_>, Vec<_>) = parts
            .into_iter()
            .map(|part| (part.plan, part.outputs.into_iter().map(|(_, value)| value).collect()))
            .unzip();
        let mut rows = self.unify_columns(rows, &op.to_string())?;
        if *op == ast::SetOperator::Union {
            let (plan, items) = self.stack(plans, rows, &names)?;
            let plan = if all { plan } else { self.distinct(plan, &items)? };
            return Ok(Bound { plan, outputs: names.into_iter().zip(items).collect() });
        }
        let mut sides = Vec::new();
        for (plan, items) in plans.into_iter().zip(&mut rows) {
            let mut plan = self.project_items(plan, items, &names)?;
            let mut keys: Vec<_> = items.iter().map(Typed::key).collect();
            if all {
                // The nth copy of a row on one side answers the nth on the other.
                let mut copy = numbering(false, keys.clone(), Vec::new());
                plan = self.attach_windows(plan, &mut [&mut copy])?;
                keys.push(copy);
            }
            sides.push((plan, keys));
        }
        let [(left, left_keys), (right, right_keys)] = super::operators::pair(sides);
        let kind = if *op == ast::SetOperator::Intersect { JoinType::LeftSemi } else { JoinType::LeftAnti };
        let plan = join(
            left,
            right,
            kind,
            left_keys.into_iter().zip(right_keys).map(|(left, right)| same(left, right)).collect(),
        )?;
        let items = rows.swap_remove(0);
        let plan = if all { plan } else { self.distinct(plan, &items)? };
        Ok(Bound { plan, outputs: names.into_iter().zip(items).collect() })
    }

    /// Gives each column one type in all rows.
    fn unify_columns(&mut self, rows: Vec<Vec<Typed>>, place: &str) -> Result<Vec<Vec<Typed>>> {
        let width = rows[0].len();
        if let Some(other) = rows.iter().find(|row| row.len() != width) {
            return fail(
                Code::Syntax,
                format!("{place} has parts of {width} and of {} columns", other.len()),
            );
        }
        let mut unified = vec![Vec::new(); rows.len()];
        let mut rows: Vec<_> = rows.into_iter().map(Vec::into_iter).collect();
        for _ in 0..width {
            let column = self.unify(rows.iter_mut().filter_map(Iterator::next).collect())?;
            unified.iter_mut().zip(column).for_each(|(row, value)| row.push(value));
        }
        Ok(unified)
    }

    /// UNION ALL of each plan's own `rows` entry.
    fn stack(
        &mut self,
        plans: Vec<LogicalPlan>,
        rows: Vec<Vec<Typed>>,
        names: &[Name],
    ) -> Result<(LogicalPlan, Vec<Typed>)> {
        let columns: Vec<_> = names.iter().map(|name| self.fresh(name.as_str())).collect();
        let items = rows[0].iter().zip(&columns).map(|(value, name)| value.as_column(name)).collect();
        let mut parts = Vec::new();
        for (plan, mut row) in plans.into_iter().zip(rows) {
            let plan = self.attach_subqueries(
                plan,
                &mut row.iter_mut().map(|value| &mut value.expr).collect::<Vec<_>>(),
            )?;
            parts.push(project(
                plan,
                row.into_iter().zip(&columns).map(|(value, name)| named(value.expr, name)),
            )?);
        }
        Ok((union(parts)?, items))
    }

    fn values(&mut self, values: &ast::Values, targets: &[DataType]) -> Result<Bound> {
        let rows = self.within(Scope::new(Vec::new(), one_row().schema()), |binder| {
            let mut cell = |(position, written): (usize, _)| {
                let value = binder.expr(written)?;
                refuse_aggregates(&value.expr, "VALUES")?;
                let value = binder.round_for(value, targets.get(position).copied())?;
                match targets.get(position) {
                    Some(&target) => {
                        binder.cast(value, if target.is_text() { DataType::Text } else { target })
                    }
                    None => Ok(value),
                }
            };
            values
                .rows
                .iter()
                .map(|row| row.content.iter().enumerate().map(&mut cell).collect())
                .collect::<Result<Vec<Vec<_>>>>()
        })?;
        let rows = self.unify_columns(rows, "VALUES")?;
        let names: Vec<_> = (1..=rows[0].len()).map(|number| Name::new(&format!("column{number}"))).collect();
        let (plan, items) = if rows
            .iter()
            .flatten()
            .any(|Typed { expr, .. }| expr.contains_outer() || has_subquery(expr) || draws_twice(expr))
        {
            self.stack(vec![one_row(); rows.len()], rows, &names)?
        } else {
            let columns: Vec<_> = names.iter().map(|name| self.fresh(name.as_str())).collect();
            let fields = rows[0]
                .iter()
                .zip(&columns)
                .map(|(value, name)| Field::new(&name.name, value.kind.arrow(), true));
            let schema = Arc::new(DFSchema::try_from(Schema::new(fields.collect::<Vec<_>>()))?);
            let items = rows[0].iter().zip(&columns).map(|(value, name)| value.as_column(name)).collect();
            let values: Vec<Vec<Expr>> =
                rows.into_iter().map(|row| row.into_iter().map(|value| value.expr).collect()).collect();
            (LogicalPlan::Values(Values { schema, values }), items)
        };
        Ok(Bound { plan, outputs: names.into_iter().zip(items).collect() })
    }
}
