//! Rankings and running sums over all AMPs, each of which goes on from the totals of those before it.

use std::{cell::Cell, rc::Rc, sync::Arc};

use ampdb_rows::DataType;
use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array, new_null_array},
    compute::{
        is_null,
        kernels::{numeric::add, zip::zip},
    },
    datatypes::{Decimal128Type, SchemaRef},
};
use datafusion::{common::ScalarValue, logical_expr::Expr};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    Batches, Pass, generate, running::with_columns, sort::Order, sources::from_scan, spool::SpoolWriter,
};
use crate::{
    query::{
        error::Result,
        functions::arithmetic::overflow,
        steps::{Action, Step},
    },
    scan,
};

/// The rows in a stream. It is right by the time that the stream gives its first batch, or ends.
pub type Count = Rc<Cell<u64>>;

fn counting(batches: Batches, count: Count) -> Batches {
    batches.inspect_ok(move |batch| count.set(count.get() + batch.num_rows() as u64)).boxed_local()
}

impl Pass {
    /// The rows of `step`, and their count if that can be had without keeping them.
    pub(super) fn open_counted(self: &Arc<Self>, step: &Step) -> Result<(Batches, Option<Count>)> {
        let (count, mut source) = (Count::default(), step);
        while let Action::Project(_) = source.action {
            source = &source.inputs[0];
        }
        let batches = match (&step.action, &source.action) {
            (Action::Sort { keys, top: None }, _) => {
                let order =
                    Order::new(self.run.bindings.compile_order(keys, &step.schema)?, step.schema.inner())?;
                order.sort(counting(self.open(&step.inputs[0])?, count.clone()))
            }
            // A first scan that decodes no column costs far less than a spool.
            (_, Action::Scan(scan))
                if scan.key_filters.is_empty() && !scan.filters.iter().any(Expr::is_volatile) =>
            {
                let (request, batches, count) = (self.request(scan)?, self.open(step)?, count.clone());
                generate(|out| async move {
                    let rows = from_scan(scan::rows(request.await?, Vec::new(), None));
                    counting(rows, count).try_for_each(async |_| Ok(())).await?;
                    out.emit_all(batches).await
                })
            }
            _ => return Ok((self.open(step)?, None)),
        };
        Ok((batches, Some(count)))
    }

    /// Adds the earlier AMPs' totals to the last columns of `step`, which the functions `names` computed.
    /// With `count`, that is every function's total.
    pub(super) fn carry_on(
        &self,
        step: &Step,
        mut batches: Batches,
        names: Vec<String>,
        count: Option<Count>,
    ) -> Batches {
        let (schema, links, position) =
            (step.schema.inner().clone(), self.links(step.number, |_, _| true), self.position());
        let first = schema.fields().len() - names.len();
        generate(|out| async move {
            let (totals, mut batches) = match count {
                Some(count) => {
                    let next = batches.try_next().await?;
                    (
                        vec![number(count.get()); names.len()],
                        stream::iter(next.map(Ok)).chain(batches).boxed_local(),
                    )
                }
                None => keep_for_totals(batches, &names, &schema).await?,
            };
            let totals = names.iter().zip(totals).map(|(name, total)| (name, total, true));
            let all = links.share(RecordBatch::try_from_iter_with_nullable(totals)?).await;
            let mut offsets = no_totals(&schema, first);
            for totals in all.into_iter().take(position).flatten() {
                offsets = plus_each(&offsets, totals.columns())?;
            }
            while let Some(batch) = batches.try_next().await? {
                out.emit(with_columns(
                    &schema,
                    &batch,
                    first,
                    plus_each(&batch.columns()[first..], &offsets)?,
                )?)
                .await;
            }
            Ok(())
        })
    }
}

fn number(rows: u64) -> ArrayRef {
    Arc::new(UInt64Array::from(vec![rows]))
}

fn no_totals(schema: &SchemaRef, first: usize) -> Vec<ArrayRef> {
    schema.fields()[first..].iter().map(|field| new_null_array(field.data_type(), 1)).collect()
}

/// Each function's total, which the last row has, and the batches again.
async fn keep_for_totals(
    mut batches: Batches,
    names: &[String],
    schema: &SchemaRef,
) -> Result<(Vec<ArrayRef>, Batches)> {
    let first = schema.fields().len() - names.len();
    let (mut spool, mut rows, mut totals) = (SpoolWriter::new(), 0, no_totals(schema, first));
    while let Some(batch) = batches.try_next().await? {
        rows += batch.num_rows() as u64;
        if let Some(last) = batch.num_rows().checked_sub(1) {
            let total = |(name, column): (&String, &ArrayRef)| {
                if name == "rank" { number(rows) } else { column.slice(last, 1) }
            };
            totals = names.iter().zip(&batch.columns()[first..]).map(total).collect();
            spool.push(batch)?;
        }
    }
    Ok((totals, spool.finish()?.read()))
}

fn plus_each(columns: &[ArrayRef], values: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
    columns.iter().zip(values).map(|(column, value)| plus(column, value)).collect()
}

/// Adds one value to a column. A NULL is a sum of nothing.
fn plus(column: &ArrayRef, value: &ArrayRef) -> Result<ArrayRef> {
    if value.is_null(0) {
        return Ok(column.clone());
    }
    let value = ScalarValue::try_from_array(value, 0)?.to_scalar()?;
    let sums = add(column, &value)?;
    if let Some(decimals) = sums.as_primitive_opt::<Decimal128Type>() {
        let too_large =
            |_| overflow("SUM", DataType::Decimal { precision: 38, scale: decimals.scale() as u8 });
        decimals.validate_decimal_precision(38).map_err(too_large)?;
    }
    Ok(if column.null_count() == 0 { sums } else { zip(&is_null(column)?, &value, &sums)? })
}
