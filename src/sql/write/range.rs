//! DELETE of a range of the partitioning column, which the engine does a page at a time.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ampdb_rows::{Result, Row, Value};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr};

use super::Target;
use crate::formula::{self, Binder, Context, Formula, is_comparable};
use crate::parser::statement::Change;
use crate::point::{column_of, conjuncts};

pub(crate) struct DeleteRange {
    pub target: Arc<Target>,
    /// The digits after the point in the column's stored integers.
    scale: u8,
    bounds: Vec<Bound>,
    /// The condition, for EXPLAIN.
    pub text: String,
}

struct Bound {
    value: Formula,
    lower: bool,
    inclusive: bool,
}

impl DeleteRange {
    /// `None` unless the whole condition bounds that column, and nothing needs the deleted rows.
    pub fn bind(binder: &mut Binder, change: &Change, target: &Arc<Target>) -> Option<DeleteRange> {
        let (table, condition) = (&target.table, change.condition.as_ref()?);
        let id = table.partitioning.as_ref()?.column;
        let position = table.columns.iter().position(|column| column.id == id)?;
        let plain = change.assignments.is_none() && change.returning.is_empty() && change.reads_one_table();
        if !plain || target.subtables().next().is_some() {
            return None;
        }
        let data_type = table.columns[position].data_type;
        let is_column = |expr: &Expr| column_of(expr, table, &change.alias) == Some(position);
        let (mut tests, mut bounds) = (Vec::new(), Vec::new());
        let mut add = |value: &Expr, lower, inclusive| {
            let value = binder.native(value, None, Some(data_type))?;
            is_comparable(value.data_type, data_type).then(|| bounds.push(Bound { value, lower, inclusive }))
        };
        conjuncts(condition, &mut tests);
        for test in tests {
            match test {
                Expr::Between { expr, negated: false, low, high } if is_column(expr) => {
                    add(low, true, true).and(add(high, false, true))?;
                }
                Expr::BinaryOp { left, op, right } if is_column(left) || is_column(right) => {
                    let (value, on_left) = if is_column(left) { (right, true) } else { (left, false) };
                    match op {
                        BinaryOperator::Eq => add(value, true, true).and(add(value, false, true)),
                        BinaryOperator::Gt => add(value, on_left, false),
                        BinaryOperator::GtEq => add(value, on_left, true),
                        BinaryOperator::Lt => add(value, !on_left, false),
                        BinaryOperator::LtEq => add(value, !on_left, true),
                        _ => None,
                    }?;
                }
                _ => return None,
            }
        }
        // An open end reaches only as far as the engine's 64 bits.
        let held = data_type.range()?;
        i64::try_from(*held.start()).and(i64::try_from(*held.end())).ok()?;
        let scale = data_type.scale().unwrap_or(0);
        Some(DeleteRange { target: target.clone(), scale, bounds, text: condition.to_string() })
    }

    /// The stored values that meet the condition, if any can.
    pub fn values(&self, params: &Row) -> Result<Option<RangeInclusive<i64>>> {
        let context = Context::new(params, formula::now());
        let (mut least, mut greatest) = (i128::from(i64::MIN), i128::from(i64::MAX));
        for Bound { value, lower, inclusive } in &self.bounds {
            let integer = |value: Value| Ok(if let Value::Int(value) = value { Some(value) } else { None });
            let Some(given) = value.evaluate(&[], &context, integer)? else { return Ok(None) };
            let scale = value.data_type.scale().unwrap_or(0);
            let unit = 10_i128.pow(scale.abs_diff(self.scale).into());
            let (floor, exact) = match scale > self.scale {
                true => (given.div_euclid(unit), given % unit == 0),
                false => (given.saturating_mul(unit), true),
            };
            if *lower {
                least = least.max(floor.saturating_add((!(exact && *inclusive)).into()));
            } else {
                greatest = greatest.min(floor.saturating_sub((exact && !*inclusive).into()));
            }
        }
        Ok((least <= greatest).then_some(least as i64..=greatest as i64))
    }
}
