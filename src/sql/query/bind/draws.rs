//! RANDOM, which is drawn once for each row however often the binder has copied its call.

use std::collections::BTreeSet;

use arrow::datatypes::DataType as Arrow;
use datafusion::{
    common::Column,
    functions::math::expr_fn::random,
    logical_expr::{Expr, LogicalPlan},
};

use super::Binder;
use crate::query::{
    error::{Result, unsupported},
    functions::Native,
    logical::{column, contains, extend, named, replace},
};

const DRAW: &str = "draw";

/// The name of the column for a call of RANDOM, which all its copies share.
fn name_of(expr: &Expr) -> Option<&str> {
    Native::arguments_of(DRAW, expr).and(Native::of(expr)).map(|(draw, _)| draw.detail.as_str())
}

pub(super) fn draws_twice(expr: &Expr) -> bool {
    let seen = std::cell::RefCell::new(BTreeSet::new());
    contains(expr, |part| name_of(part).is_some_and(|name| !seen.borrow_mut().insert(name.to_owned())))
}

/// For a place where the draw cannot be made a column.
pub fn refuse_redraws(expr: &Expr, place: &str) -> Result<()> {
    match draws_twice(expr) {
        true => {
            unsupported(format!("in {place}, RANDOM as the subject of CASE, BETWEEN, COALESCE or the like"))
        }
        false => Ok(()),
    }
}

impl Binder<'_> {
    pub(super) fn draw(&mut self) -> Expr {
        let function = Native::new(DRAW, Arrow::Float64, |arrays, _| Ok(arrays[0].clone()));
        function.making_no_nulls().with_detail(self.fresh("RANDOM()").name).call(vec![random()])
    }
}

/// Gives `plan` a column for each draw in `exprs` that it lacks, and has them read those.
pub(super) fn attach_draws(plan: LogicalPlan, exprs: &mut [&mut Expr]) -> Result<LogicalPlan> {
    let mut drawn = BTreeSet::new();
    for expr in exprs.iter_mut().filter(|expr| expr.is_volatile()) {
        **expr = replace(std::mem::take(*expr), |part| {
            let name = name_of(part).map(Column::from_name);
            drawn.extend(name.clone().filter(|name| !plan.schema().has_column(name)));
            Ok(name.as_ref().map(column))
        })?;
    }
    extend(plan, drawn.iter().map(|name| named(random(), name)).collect())
}
