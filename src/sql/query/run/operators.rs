//! Opens each kind of step, and does the simple ones.

use std::sync::Arc;

use ampdb_rows::{Code, Value};
use datafusion::{logical_expr::Expr, physical_expr::LexOrdering, physical_plan::sorts::sort::SortExec};
use futures::{StreamExt, TryStreamExt};

use super::{
    Batches, Pass,
    batches::{execute, feed, relabel},
    generate,
    sort::Order,
};
use crate::query::{
    compile::{batch_of, evaluate_all, passing},
    error::{Result, fail},
    steps::{Action, Bounds, Step},
};

/// A sort that keeps more rows than this is done in full, because keeping only the top cannot spill.
const MOST_TOP_ROWS: usize = 50_000;

impl Pass {
    pub(super) fn operator(self: &Arc<Self>, step: &Step) -> Result<Batches> {
        let (bindings, schema) = (&self.run.bindings, step.schema.inner().clone());
        Ok(match &step.action {
            Action::Scan(scan) => self.scan(step, scan)?,
            Action::Read { origin, columns } => self.read(step, origin, columns)?,
            Action::Values(rows) => self.values(step, rows)?,
            Action::Aggregate { keys, calls, phase } => self.aggregate(step, keys, calls, phase)?,
            Action::Window { calls, across } => self.window(step, calls, *across)?,
            Action::Join(join) => self.join(step, join)?,
            Action::Exchange(route) => self.exchange(step, route)?,
            Action::Filter(tests) => {
                let tests = bindings.compile_all(tests, &step.schema)?;
                self.open(&step.inputs[0])?.map(move |batch| passing(&tests, batch?)).boxed_local()
            }
            Action::Project(exprs) => {
                let exprs = bindings.compile_all(exprs, &step.inputs[0].schema)?;
                let project = move |batch| batch_of(&schema, evaluate_all(&exprs, &batch)?, batch.num_rows());
                self.open(&step.inputs[0])?.map(move |batch| project(batch?)).boxed_local()
            }
            Action::Union => {
                let inputs = step.inputs.iter().map(|input| self.open(input)).collect::<Result<Vec<_>>>()?;
                relabel(futures::stream::iter(inputs).flatten().boxed_local(), &schema)
            }
            Action::Sort { keys, top } => {
                let (keys, batches) =
                    (bindings.compile_order(keys, &step.schema)?, self.open(&step.inputs[0])?);
                match top.as_ref().map(|top| self.top_rows(top)).transpose()?.flatten() {
                    None => Order::new(keys, &schema)?.sort(batches),
                    top => {
                        let order = LexOrdering::new(keys).expect("a sort has keys");
                        execute(SortExec::new(order, feed(batches, &schema, None)?).with_fetch(top), &schema)?
                    }
                }
            }
            Action::Limit(bounds) => {
                let ((mut skip, mut fetch), mut batches) =
                    (self.bounds(bounds)?, self.open(&step.inputs[0])?);
                generate(|out| async move {
                    while fetch > 0
                        && let Some(batch) = batches.try_next().await?
                    {
                        let skipped = skip.min(batch.num_rows());
                        let taken = fetch.min(batch.num_rows() - skipped);
                        (skip, fetch) = (skip - skipped, fetch - taken);
                        out.emit(batch.slice(skipped, taken)).await;
                    }
                    Ok(())
                })
            }
        })
    }

    /// How many rows to skip, and how many to take. NULL is no bound.
    fn bounds(&self, bounds: &Bounds) -> Result<(usize, usize)> {
        let count = |expr: &Option<Expr>, otherwise| {
            let value = expr.as_ref().map(|expr| self.run.bindings.constant(expr)).transpose()?;
            match value.as_ref().map(|value| Value::at(value, 0)) {
                Some(Value::Int(count)) if count < 0 => {
                    fail(Code::BadParameter, "a limit or an offset cannot be negative")
                }
                Some(Value::Int(count)) => Ok(count as usize),
                _ => Ok(otherwise),
            }
        };
        let (skip, fetch) = (count(&bounds.skip, 0)?, count(&bounds.fetch, usize::MAX)?);
        Ok(if bounds.partial { (0, fetch.saturating_add(skip)) } else { (skip, fetch) })
    }

    pub(super) fn top_rows(&self, bounds: &Bounds) -> Result<Option<usize>> {
        Ok(Some(self.bounds(bounds)?.1.max(1)).filter(|&rows| rows <= MOST_TOP_ROWS))
    }
}
