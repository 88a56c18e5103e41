//! Window functions, over rows that arrive sorted by partition and order.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, RecordBatch, UInt64Array, new_null_array},
    buffer::BooleanBuffer,
    compute::{
        concat_batches, is_null,
        kernels::{cmp::distinct, numeric::add, zip::zip},
    },
    datatypes::SchemaRef,
};
use datafusion::{
    common::{ScalarValue, utils::normalize_float_zero},
    logical_expr::{Expr, expr::WindowFunction, physical_planning_context::PhysicalPlanningContext},
    physical_expr::LexOrdering,
    physical_plan::{InputOrderMode, WindowExpr, windows::BoundedWindowAggExec},
    physical_planner::create_window_expr,
};
use futures::{StreamExt, TryStreamExt};

use super::{
    Batches, Links, Pass,
    batches::{BATCH_ROWS, coalesce, execute, feed},
    bytes_of, generate,
    memory::reservation,
    spool::SpoolWriter,
};
use crate::query::{
    compile::{Compiled, PROPERTIES, batch_of, evaluate_all},
    error::{Result, out_of_spool},
    functions::arithmetic::overflow,
    steps::Step,
};

pub fn window_call(expr: &Expr) -> &WindowFunction {
    match expr {
        Expr::Alias(alias) => window_call(&alias.expr),
        Expr::WindowFunction(call) => call,
        _ => unreachable!("the binder puts only calls in a window step"),
    }
}

const RANKINGS: [&str; 3] = ["row_number", "rank", "dense_rank"];

pub fn is_ranking(call: &WindowFunction) -> bool {
    RANKINGS.contains(&call.fun.name())
}

/// Finds the rows whose keys differ from those of the row before, across batches.
struct Changes {
    keys: Vec<Compiled>,
    last: Option<Vec<ArrayRef>>,
}

impl Changes {
    fn find(&mut self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let rows = batch.num_rows();
        let keys: Vec<_> = evaluate_all(&self.keys, batch)?.iter().map(normalize_float_zero).collect();
        let (mut first, mut rest) = (self.last.is_none(), BooleanBuffer::new_unset(rows - 1));
        for (position, key) in keys.iter().enumerate() {
            rest = &rest | distinct(&key.slice(0, rows - 1), &key.slice(1, rows - 1))?.values();
            if let Some(last) = &self.last {
                first |= distinct(&last[position], &key.slice(0, 1))?.value(0);
            }
        }
        self.last = Some(keys.iter().map(|key| key.slice(rows - 1, 1)).collect());
        Ok(BooleanBuffer::collect_bool(rows, |row| if row == 0 { first } else { rest.value(row - 1) }))
    }
}

impl Pass {
    pub(super) fn window(self: &Arc<Self>, step: &Step, calls: &[Expr], across: bool) -> Result<Batches> {
        let (bindings, input, schema) = (&self.run.bindings, &step.inputs[0], step.schema.inner().clone());
        let (batches, first) = (self.open(input)?, window_call(&calls[0]));
        let partitions =
            Changes { keys: bindings.compile_all(&first.params.partition_by, &input.schema)?, last: None };
        let names: Vec<_> = calls.iter().map(|call| window_call(call).fun.name().to_owned()).collect();
        let computed = if is_ranking(first) {
            let wanted: Vec<_> =
                names.iter().filter_map(|name| RANKINGS.iter().position(|ranking| ranking == name)).collect();
            let order = first
                .params
                .order_by
                .iter()
                .map(|key| &key.expr)
                .filter(|_| wanted.iter().any(|&ranking| ranking > 0));
            rank(
                batches,
                partitions,
                Changes { keys: bindings.compile_all(order, &input.schema)?, last: None },
                wanted,
                schema.clone(),
            )
        } else {
            let compile = |call| {
                Ok(create_window_expr(
                    &bindings.bind(call)?,
                    &input.schema,
                    &PROPERTIES,
                    &PhysicalPlanningContext::default(),
                )?)
            };
            let functions = calls.iter().map(compile).collect::<Result<Vec<_>>>()?;
            if functions.iter().all(|function| function.uses_bounded_memory()) {
                let keys = first
                    .params
                    .partition_by
                    .iter()
                    .map(|key| key.clone().sort(true, true))
                    .chain(first.params.order_by.clone());
                let order =
                    LexOrdering::new(bindings.compile_order(&keys.collect::<Vec<_>>(), &input.schema)?);
                let sorted = feed(batches, input.schema.inner(), order)?;
                execute(
                    BoundedWindowAggExec::try_new(functions, sorted, InputOrderMode::Sorted, false)?,
                    &schema,
                )?
            } else {
                by_whole_partitions(coalesce(batches), partitions, functions, schema.clone())
            }
        };
        Ok(if across {
            carry_on(computed, names, schema, self.links(step.number, true), self.position())
        } else {
            computed
        })
    }
}

/// `wanted` holds positions in `RANKINGS`.
fn rank(
    batches: Batches,
    mut partitions: Changes,
    mut peers: Changes,
    wanted: Vec<usize>,
    schema: SchemaRef,
) -> Batches {
    let mut state = [0_u64; 3];
    let ranked = batches.map(move |batch| {
        let batch = batch?;
        let (partitions, peers) = (partitions.find(&batch)?, peers.find(&batch)?);
        let mut columns = vec![Vec::with_capacity(batch.num_rows()); wanted.len()];
        for (restarts, moves_on) in partitions.iter().zip(&peers) {
            state = match (restarts, moves_on, state) {
                (true, ..) => [1; 3],
                (_, true, [number, _, dense]) => [number + 1, number + 1, dense + 1],
                (_, _, [number, rank, dense]) => [number + 1, rank, dense],
            };
            columns.iter_mut().zip(&wanted).for_each(|(column, &ranking)| column.push(state[ranking]));
        }
        let added = columns.into_iter().map(|column| Arc::new(UInt64Array::from(column)) as ArrayRef);
        batch_of(&schema, batch.columns().iter().cloned().chain(added).collect(), batch.num_rows())
    });
    ranked.boxed_local()
}

/// For functions that look ahead to a partition's end. One partition at a time has to fit in memory.
fn by_whole_partitions(
    mut batches: Batches,
    mut partitions: Changes,
    functions: Vec<Arc<dyn WindowExpr>>,
    schema: SchemaRef,
) -> Batches {
    generate(|out| async move {
        let (memory, mut open) = (reservation(false), Vec::<RecordBatch>::new());
        loop {
            let batch = batches.try_next().await?;
            // The partitions that end in this batch, or with the input.
            let starts: Vec<_> = match &batch {
                Some(batch) => partitions.find(batch)?.set_indices().collect(),
                None => vec![0],
            };
            let mut start = 0;
            for end in starts {
                open.extend(
                    batch.as_ref().filter(|_| end > start).map(|batch| batch.slice(start, end - start)),
                );
                start = end;
                let Some(first) = open.first() else { continue };
                let rows = concat_batches(first.schema_ref(), &open)?;
                open.clear();
                let added = functions
                    .iter()
                    .map(|function| function.evaluate(&rows))
                    .collect::<Result<Vec<_>, _>>()?;
                let whole = batch_of(&schema, [rows.columns(), &added].concat(), rows.num_rows())?;
                for start in (0..whole.num_rows()).step_by(BATCH_ROWS) {
                    out.emit(whole.slice(start, BATCH_ROWS.min(whole.num_rows() - start))).await;
                }
                memory.free();
            }
            let Some(batch) = batch else { return Ok(()) };
            // It is held twice while its pieces are put together.
            memory.try_grow(2 * bytes_of(&batch)).map_err(|_| out_of_spool())?;
            open.push(batch.slice(start, batch.num_rows() - start));
        }
    })
}

/// Adds to the last columns, which `names` computed, the totals of the AMPs that come before this one.
fn carry_on(
    mut batches: Batches,
    names: Vec<String>,
    schema: SchemaRef,
    links: Links,
    position: usize,
) -> Batches {
    generate(|out| async move {
        let first = schema.fields().len() - names.len();
        let (mut spool, mut rows) = (SpoolWriter::new(), 0);
        let mut totals: Vec<_> =
            schema.fields()[first..].iter().map(|field| new_null_array(field.data_type(), 1)).collect();
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows() as u64;
            if let Some(last) = batch.num_rows().checked_sub(1) {
                let total = |(name, column): (&String, &ArrayRef)| {
                    if name == "rank" {
                        Arc::new(UInt64Array::from(vec![rows]))
                    } else {
                        column.slice(last, 1)
                    }
                };
                totals = names.iter().zip(&batch.columns()[first..]).map(total).collect();
                spool.push(batch)?;
            }
        }
        let totals = RecordBatch::try_from_iter_with_nullable(
            names.iter().zip(totals).map(|(name, total)| (name, total, true)),
        )?;
        let before: Vec<_> = links.share(totals).await.into_iter().take(position).flatten().collect();
        let mut batches = spool.finish()?.read();
        while let Some(batch) = batches.try_next().await? {
            let mut columns = batch.columns().to_vec();
            for (at, column) in columns[first..].iter_mut().enumerate() {
                let mut offset = new_null_array(column.data_type(), 1);
                for totals in &before {
                    offset = plus(&offset, totals.column(at))?;
                }
                *column = plus(column, &offset)?;
            }
            out.emit(batch_of(&schema, columns, batch.num_rows())?).await;
        }
        Ok(())
    })
}

/// Adds one value to a column. A NULL is a sum of nothing.
fn plus(column: &ArrayRef, value: &ArrayRef) -> Result<ArrayRef> {
    if value.is_null(0) {
        return Ok(column.clone());
    }
    let value = ScalarValue::try_from_array(value, 0)?.to_scalar()?;
    let sums = add(column, &value)?;
    if let Some(decimals) = arrow::array::AsArray::as_primitive_opt::<arrow::datatypes::Decimal128Type>(&sums)
    {
        let too_large = |_| {
            overflow("SUM", ampdb_rows::DataType::Decimal { precision: 38, scale: decimals.scale() as u8 })
        };
        decimals.validate_decimal_precision(38).map_err(too_large)?;
    }
    Ok(if column.null_count() == 0 { sums } else { zip(&is_null(column)?, &value, &sums)? })
}
