//! Window functions, over rows that arrive sorted by partition and order.

use std::{cell::Cell, rc::Rc, sync::Arc};

use ampdb_rows::DataType;
use arrow::{array::RecordBatch, compute::concat_batches, datatypes::SchemaRef};
use datafusion::{
    common::ScalarValue,
    execution::memory_pool::MemoryReservation,
    logical_expr::{
        Expr, WindowFrame, WindowFrameBound as Bound, WindowFrameUnits as Units,
        expr::{WindowFunction, WindowFunctionParams},
        physical_planning_context::PhysicalPlanningContext,
    },
    physical_expr::LexOrdering,
    physical_plan::{InputOrderMode, WindowExpr, windows::BoundedWindowAggExec},
    physical_planner::create_window_expr,
};
use futures::{StreamExt, TryStreamExt};

use super::{
    Batches, Pass,
    batches::{BATCH_ROWS, coalesce, execute, feed, in_pieces},
    bytes_of, generate,
    memory::reservation,
    picking::{Choice, Pick, Shift, pick, shift},
    running::{Changes, RANKINGS, Running, add_up, rank, spread},
};
use crate::query::{
    compile::{PROPERTIES, batch_of},
    error::{Result, out_of_spool},
    functions::sum,
    steps::Step,
};

pub fn window_call(expr: &Expr) -> &WindowFunction {
    match expr {
        Expr::Alias(alias) => window_call(&alias.expr),
        Expr::WindowFunction(call) => call,
        _ => unreachable!("the binder puts only calls in a window step"),
    }
}

/// A moving sum keeps its frame's values.
const WIDEST_FRAME: u64 = 1 << 20;

/// How a call is computed. The calls of one step share their method.
#[derive(Clone, Copy, PartialEq)]
pub struct Method {
    operator: Operator,
    /// Present for a frame from the partition's start to the end of a group of rows. The call is computed up to
    /// each row, and then all rows of the group take the result of its last.
    group: Option<Group>,
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Rank,
    AddUp,
    Pick,
    Shift,
    Library,
}

#[derive(Clone, Copy, PartialEq)]
enum Group {
    Peers,
    Partition,
}

impl Method {
    pub fn of(call: &Expr) -> Self {
        let call = window_call(call);
        let (name, frame) = (call.fun.name(), &call.params.window_frame);
        let from_start = frame.start_bound.is_unbounded() && !["lag", "lead"].contains(&name);
        let group = match frame.end_bound {
            Bound::CurrentRow if from_start && frame.units != Units::Rows => Some(Group::Peers),
            _ if from_start && frame.end_bound.is_unbounded() => Some(Group::Partition),
            _ => None,
        };
        let runs = group.is_some() || (from_start && frame.end_bound == Bound::CurrentRow);
        match name {
            _ if RANKINGS.contains(&name) => Self { operator: Operator::Rank, group: None },
            "count" | sum::NAME if runs || width(frame).is_some() => {
                Self { operator: Operator::AddUp, group }
            }
            "sum" if runs => Self { operator: Operator::AddUp, group },
            _ if runs && choice(name).is_some() => Self { operator: Operator::Pick, group },
            _ if offset(call).is_some() => Self { operator: Operator::Shift, group },
            _ => Self { operator: Operator::Library, group },
        }
    }
}

fn choice(name: &str) -> Option<Choice> {
    match name {
        "first_value" => Some(Choice::First),
        "last_value" => Some(Choice::Last),
        "min" => Some(Choice::Least),
        "max" => Some(Choice::Greatest),
        _ => None,
    }
}

/// How many rows ahead a LEAD or a LAG looks, if that is known and within a batch.
fn offset(call: &WindowFunction) -> Option<isize> {
    let rows = match call.params.args.get(1) {
        None => 1,
        Some(Expr::Literal(ScalarValue::Int64(Some(rows)), _))
            if rows.unsigned_abs() <= BATCH_ROWS as u64 =>
        {
            *rows as isize
        }
        Some(_) => return None,
    };
    match (call.fun.name(), call.params.null_treatment) {
        ("lead", None) => Some(rows),
        ("lag", None) => Some(-rows),
        _ => None,
    }
}

/// The rows in a frame that ends with the current one and is not too wide.
fn width(frame: &WindowFrame) -> Option<usize> {
    match (frame.units, &frame.start_bound, &frame.end_bound) {
        (
            Units::Rows,
            Bound::Preceding(ScalarValue::UInt64(Some(before @ ..WIDEST_FRAME))),
            Bound::CurrentRow,
        ) => Some(*before as usize + 1),
        _ => None,
    }
}

impl Pass {
    pub(super) fn window(self: &Arc<Self>, step: &Step, calls: &[Expr], across: bool) -> Result<Batches> {
        let (bindings, input, schema) = (&self.run.bindings, &step.inputs[0], step.schema.inner().clone());
        let (method, first) = (Method::of(&calls[0]), input.schema.fields().len());
        let WindowFunctionParams { partition_by, order_by, .. } = &window_call(&calls[0]).params;
        let changes = |with_order: bool| -> Result<Changes> {
            let order = order_by.iter().map(|key| &key.expr).filter(|_| with_order);
            Ok(Changes::new(bindings.compile_all(partition_by.iter().chain(order), &input.schema)?))
        };
        let names: Vec<_> = calls.iter().map(|call| window_call(call).fun.name().to_owned()).collect();
        let argument = |call: &WindowFunction| bindings.compile(&call.params.args[0], &input.schema);
        let each = calls.iter().map(window_call).zip(&schema.fields()[first..]);
        let counts_rows = across && names.iter().all(|name| name == "row_number" || name == "rank");
        let (batches, count) =
            if counts_rows { self.open_counted(input)? } else { (self.open(input)?, None) };
        let mut computed = match method.operator {
            Operator::Rank => {
                let wanted: Vec<_> = names
                    .iter()
                    .filter_map(|name| RANKINGS.iter().position(|ranking| ranking == name))
                    .collect();
                rank(
                    batches,
                    changes(false)?,
                    changes(wanted.iter().any(|&ranking| ranking > 0))?,
                    wanted,
                    schema.clone(),
                )
            }
            Operator::AddUp => {
                let totals = each.map(|(call, field)| {
                    let result =
                        DataType::from_arrow(field.data_type()).filter(|_| call.fun.name() != "count");
                    Ok(Running::new(argument(call)?, result, width(&call.params.window_frame)))
                });
                add_up(batches, changes(false)?, totals.collect::<Result<_>>()?, schema.clone())
            }
            Operator::Pick => {
                let picks = each.map(|(call, _)| {
                    let choice = choice(call.fun.name()).expect("the method says so");
                    Ok(Pick::new(argument(call)?, choice, call.params.null_treatment.is_some()))
                });
                pick(batches, changes(false)?, picks.collect::<Result<_>>()?, schema.clone())
            }
            Operator::Shift => {
                let shifts = each.map(|(call, field)| {
                    let default =
                        call.params.args.get(2).map(|default| bindings.constant(default)).transpose()?;
                    Ok(Shift::new(
                        argument(call)?,
                        offset(call).expect("the method says so"),
                        default,
                        field.data_type(),
                    ))
                });
                shift(batches, changes(false)?, shifts.collect::<Result<_>>()?, schema.clone())
            }
            Operator::Library => self.library_window(step, calls, batches, changes(false)?)?,
        };
        if let Some(group) = method.group {
            computed = spread(computed, changes(group == Group::Peers)?, first);
        }
        Ok(if across { self.carry_on(step, computed, names, count) } else { computed })
    }

    fn library_window(
        &self,
        step: &Step,
        calls: &[Expr],
        batches: Batches,
        partitions: Changes,
    ) -> Result<Batches> {
        let (bindings, input, schema) = (&self.run.bindings, &step.inputs[0].schema, step.schema.inner());
        let compile = |written: &Expr| {
            let mut call = window_call(written).clone();
            if Method::of(written).group.is_some() {
                let start = Bound::Preceding(ScalarValue::UInt64(None));
                call.params.window_frame = WindowFrame::new_bounds(Units::Rows, start, Bound::CurrentRow);
            }
            Ok(create_window_expr(
                &bindings.bind(&call.into())?,
                input,
                &PROPERTIES,
                &PhysicalPlanningContext::default(),
            )?)
        };
        let functions = calls.iter().map(compile).collect::<Result<Vec<_>>>()?;
        if !functions.iter().all(|function| function.uses_bounded_memory()) {
            return Ok(by_whole_partitions(coalesce(batches), partitions, functions, schema.clone()));
        }
        let WindowFunctionParams { partition_by, order_by, .. } = &window_call(&calls[0]).params;
        let keys = partition_by.iter().map(|key| key.clone().sort(true, true)).chain(order_by.clone());
        let order = LexOrdering::new(bindings.compile_order(&keys.collect::<Vec<_>>(), input)?);
        let backlog = Backlog::new();
        let sorted = feed(backlog.counting_in(batches), input.inner(), order)?;
        let operator = BoundedWindowAggExec::try_new(functions, sorted, InputOrderMode::Sorted, false)?;
        Ok(backlog.counting_out(execute(operator, schema)?))
    }
}

/// Counts the rows that DataFusion's operator has taken and not given back, whose memory it does not count.
#[derive(Clone)]
struct Backlog(Rc<(Cell<usize>, MemoryReservation)>);

impl Backlog {
    fn new() -> Self {
        Self(Rc::new((Cell::new(0), reservation(false))))
    }

    fn counting_in(&self, batches: Batches) -> Batches {
        let backlog = self.0.clone();
        let counted = batches.map(move |batch| {
            let (batch, (rows, memory)) = (batch?, backlog.as_ref());
            rows.set(rows.get() + batch.num_rows());
            // It copies them all whenever it takes a batch.
            let bytes = 2 * rows.get() * bytes_of(&batch) / batch.num_rows();
            memory.try_resize(bytes).map_err(|_| out_of_spool())?;
            Ok(batch)
        });
        counted.boxed_local()
    }

    fn counting_out(self, mut batches: Batches) -> Batches {
        generate(|out| async move {
            while let Some(batch) = batches.try_next().await? {
                self.0.0.set(self.0.0.get() - batch.num_rows());
                out.emit_all(in_pieces(batch)).await?;
            }
            Ok(())
        })
    }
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
                out.emit_all(in_pieces(whole)).await?;
                memory.free();
            }
            let Some(batch) = batch else { return Ok(()) };
            // It is held twice while its pieces are put together.
            memory.try_grow(2 * bytes_of(&batch)).map_err(|_| out_of_spool())?;
            open.push(batch.slice(start, batch.num_rows() - start));
        }
    })
}
