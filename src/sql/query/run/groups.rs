//! An aggregation, and the table in which it keeps its groups.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray, RecordBatch},
    datatypes::{Field, Schema, SchemaRef},
};
use datafusion::{
    common::{DFSchema, ScalarValue},
    logical_expr::{Accumulator, EmitTo, Expr, GroupsAccumulator},
    physical_expr::{
        GroupsAccumulatorAdapter,
        aggregate::{AggregateExprBuilder, AggregateFunctionExpr},
        expressions::Column,
    },
    physical_plan::aggregates::{
        group_values::{GroupValues, new_group_values},
        order::GroupClustering,
    },
};

use futures::{StreamExt, stream};

use super::{
    Batches,
    batches::{in_pieces, relabel, rows_per_batch},
};
use crate::{
    query::{
        compile::{Bindings, Compiled, batch_of, evaluate, evaluate_all, passing},
        error::Result,
        functions::sum,
    },
    scan,
};

#[derive(Clone)]
struct Call {
    function: Arc<AggregateFunctionExpr>,
    /// The arguments and then the keys of their ORDER BY, or else the states.
    inputs: Vec<Compiled>,
    filter: Option<Compiled>,
}

pub struct Aggregation {
    pub keys: Vec<Compiled>,
    calls: Vec<Call>,
    /// Whether its input is the states of an earlier phase.
    pub merges: bool,
    /// The rows that pass from one phase to the next: the keys, and then the calls' states.
    pub states: SchemaRef,
    input: SchemaRef,
}

impl Call {
    fn new(call: &Expr, input: &DFSchema, bindings: &Bindings) -> Result<Self> {
        let Expr::AggregateFunction(call) = call else { unreachable!("the binder puts only calls here") };
        let function =
            AggregateExprBuilder::new(call.func.clone(), bindings.compile_all(&call.params.args, input)?)
                .order_by(bindings.compile_order(&call.params.order_by, input)?)
                .with_distinct(call.params.distinct)
                .schema(input.inner().clone())
                .alias("call")
                .build()?;
        let order = function.order_bys().iter().map(|key| key.expr.clone());
        let inputs = function.expressions().into_iter().chain(order).collect();
        let filter = call.params.filter.as_ref().map(|filter| bindings.compile(filter, input)).transpose()?;
        Ok(Self { function: Arc::new(function), inputs, filter })
    }

    fn for_groups(&self) -> Result<Box<dyn GroupsAccumulator>> {
        // DataFusion's fast MIN and MAX of floats go wrong beside a NaN.
        let picks_floats = matches!(self.function.fun().name(), "min" | "max")
            && self.function.field().data_type().is_floating();
        if self.function.groups_accumulator_supported() && !picks_floats {
            return Ok(self.function.create_groups_accumulator()?);
        }
        let function = self.function.clone();
        Ok(Box::new(GroupsAccumulatorAdapter::new(move || function.create_accumulator())))
    }

    fn chosen(&self, batch: &RecordBatch) -> Result<Option<ArrayRef>> {
        self.filter.as_ref().map(|filter| evaluate(filter, batch)).transpose()
    }
}

impl Aggregation {
    pub fn new(keys: &[Expr], calls: &[Expr], input: &DFSchema, bindings: &Bindings) -> Result<Arc<Self>> {
        let keys = bindings.compile_all(keys, input)?;
        let calls = calls.iter().map(|call| Call::new(call, input, bindings)).collect::<Result<Vec<_>>>()?;
        let mut types = keys.iter().map(|key| key.data_type(input.inner())).collect::<Result<Vec<_>, _>>()?;
        for call in &calls {
            types.extend(call.function.state_fields()?.iter().map(|state| state.data_type().clone()));
        }
        let fields: Vec<_> = types.into_iter().map(|of| Field::new("state", of, true)).collect();
        Ok(Arc::new(Self {
            keys,
            calls,
            merges: false,
            states: Arc::new(Schema::new(fields)),
            input: input.inner().clone(),
        }))
    }

    /// The phase that takes this one's states.
    pub fn merging(&self) -> Result<Arc<Self>> {
        let mut columns = (0..).map(|position| Arc::new(Column::new("state", position)) as Compiled);
        let keys = columns.by_ref().take(self.keys.len()).collect();
        let calls = self.calls.iter().map(|call| {
            let inputs = columns.by_ref().take(call.function.state_fields()?.len()).collect();
            Ok(Call { function: call.function.clone(), inputs, filter: None })
        });
        let calls = calls.collect::<Result<_>>()?;
        Ok(Arc::new(Self {
            keys,
            calls,
            merges: true,
            states: self.states.clone(),
            input: self.states.clone(),
        }))
    }

    /// The calls' states as the scan knows them, if it knows them all. A call's only state is its result so far.
    pub fn for_scan(&self) -> Option<Vec<scan::Aggregate>> {
        use scan::Function::*;
        let mut types = self.states.fields()[self.keys.len()..].iter().map(|state| state.data_type().clone());
        let mut states = Vec::new();
        for call in &self.calls {
            let plain = !self.merges && call.filter.is_none() && !call.function.is_distinct();
            let functions: &[_] = match call.function.fun().name() {
                "count" if !self.merges => &[Count],
                "count" | "sum" | sum::NAME => &[Sum],
                "min" => &[Min],
                "max" => &[Max],
                "var" | "var_pop" | "stddev" | "stddev_pop" if plain => &[Count, Mean, SquaredDeviations],
                _ => return None,
            };
            for &function in functions {
                states.push(scan::Aggregate {
                    function,
                    argument: call.inputs[0].clone(),
                    result: types.next()?,
                });
            }
        }
        Some(states)
    }

    /// Makes each row a group of its own.
    pub fn states_of(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = evaluate_all(&self.keys, batch)?;
        for call in &self.calls {
            let (inputs, chosen) = (evaluate_all(&call.inputs, batch)?, call.chosen(batch)?);
            let chosen = chosen.as_ref().map(AsArray::as_boolean);
            columns.extend(call.for_groups()?.convert_to_state(&inputs, chosen)?);
        }
        batch_of(&self.states, columns, batch.num_rows())
    }
}

pub struct Groups {
    aggregation: Arc<Aggregation>,
    table: Table,
}

enum Table {
    /// With no keys there is one group, even of no rows.
    Total(Vec<Box<dyn Accumulator>>),
    /// The scan's table, for the functions and types that it knows.
    Fused(Box<scan::Grouper>),
    Keyed(Box<dyn GroupValues>, Vec<Box<dyn GroupsAccumulator>>),
}

impl Groups {
    /// `expected` is the estimate of the input's rows.
    pub fn new(aggregation: &Arc<Aggregation>, expected: f64) -> Result<Self> {
        let Aggregation { keys, calls, states, input, .. } = aggregation.as_ref();
        let table = if keys.is_empty() {
            Table::Total(
                calls.iter().map(|call| call.function.create_accumulator()).collect::<Result<_, _>>()?,
            )
        } else if let Some(calls) = aggregation.for_scan().filter(|states| states.len() == calls.len())
            && let Some(fused) = scan::Grouper::new(input.clone(), keys, &calls, expected as u64)
        {
            Table::Fused(Box::new(fused))
        } else {
            let schema = Arc::new(Schema::new(states.fields()[..keys.len()].to_vec()));
            let totals = calls.iter().map(Call::for_groups).collect::<Result<_>>()?;
            Table::Keyed(new_group_values(schema, &GroupClustering::None)?, totals)
        };
        Ok(Self { aggregation: aggregation.clone(), table })
    }

    pub fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let Aggregation { keys, calls, merges, .. } = self.aggregation.as_ref();
        match &mut self.table {
            Table::Total(totals) => {
                for (total, call) in totals.iter_mut().zip(calls) {
                    let inputs =
                        evaluate_all(&call.inputs, &passing(call.filter.as_slice(), batch.clone())?)?;
                    if !*merges {
                        total.update_batch(&inputs)?;
                        continue;
                    }
                    // DataFusion's PERCENTILE_CONT merges only the first state of a batch.
                    for row in 0..batch.num_rows() {
                        total.merge_batch(
                            &inputs.iter().map(|states| states.slice(row, 1)).collect::<Vec<_>>(),
                        )?;
                    }
                }
            }
            Table::Fused(fused) => fused.add(batch)?,
            Table::Keyed(values, totals) => {
                let mut groups = Vec::with_capacity(batch.num_rows());
                values.intern(&evaluate_all(keys, batch)?, &mut groups)?;
                for (total, call) in totals.iter_mut().zip(calls) {
                    let (inputs, chosen) = (evaluate_all(&call.inputs, batch)?, call.chosen(batch)?);
                    let chosen = chosen.as_ref().map(AsArray::as_boolean);
                    match merges {
                        true => total.merge_batch(&inputs, &groups, values.len())?,
                        false => total.update_batch(&inputs, &groups, chosen, values.len())?,
                    }
                }
            }
        }
        Ok(())
    }

    pub fn count(&self) -> usize {
        match &self.table {
            Table::Total(_) => 1,
            Table::Fused(fused) => fused.len(),
            Table::Keyed(values, _) => values.len(),
        }
    }

    pub fn bytes(&self) -> usize {
        match &self.table {
            Table::Total(totals) => totals.iter().map(|total| total.size()).sum(),
            Table::Fused(fused) => fused.bytes(),
            Table::Keyed(values, totals) => {
                values.size() + totals.iter().map(|total| total.size()).sum::<usize>()
            }
        }
    }

    /// The keys, and then the calls' results if `results` gives their schema, or else their states.
    pub fn finish(self, results: Option<&SchemaRef>) -> Result<Batches> {
        let (rows, schema) = (self.count(), results.unwrap_or(&self.aggregation.states));
        let mut columns = Vec::new();
        match self.table {
            _ if rows == 0 => return Ok(stream::empty().boxed_local()),
            Table::Fused(fused) => {
                let piece = rows_per_batch(rows, fused.bytes());
                let pieces = (0..rows)
                    .step_by(piece)
                    .map(move |start| Ok(fused.batch(start..rows.min(start + piece))?));
                return Ok(relabel(stream::iter(pieces).boxed_local(), schema));
            }
            Table::Total(totals) => {
                for mut total in totals {
                    let values = if results.is_some() { vec![total.evaluate()?] } else { total.state()? };
                    columns.extend(values.iter().map(ScalarValue::to_array).collect::<Result<Vec<_>, _>>()?);
                }
            }
            Table::Keyed(mut values, totals) => {
                columns = values.emit(EmitTo::All)?;
                for mut total in totals {
                    match results {
                        Some(_) => columns.push(total.evaluate(EmitTo::All)?),
                        None => columns.extend(total.state(EmitTo::All)?),
                    }
                }
            }
        }
        Ok(in_pieces(batch_of(schema, columns, rows)?))
    }
}
