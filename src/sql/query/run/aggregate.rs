//! Aggregation: by the scan itself where it can, and otherwise by DataFusion's operator.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::{
    common::DFSchema,
    logical_expr::Expr,
    physical_expr::{
        aggregate::{AggregateExprBuilder, AggregateFunctionExpr},
        expressions::Column,
    },
    physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy},
};

use super::{
    Batches, Pass,
    batches::{execute, feed, relabel},
    generate,
    memory::task_context,
    sources::from_scan,
};
use crate::{
    query::{
        compile::{Bindings, Compiled},
        error::Result,
        functions::sum,
        steps::{Action, Phase, Scan, Step},
    },
    scan,
};

/// An aggregation over rows of one schema.
struct Aggregation {
    keys: Vec<Compiled>,
    calls: Vec<Arc<AggregateFunctionExpr>>,
    filters: Vec<Option<Compiled>>,
    input: SchemaRef,
}

impl Aggregation {
    fn new(keys: &[Expr], calls: &[Expr], input: &DFSchema, bindings: &Bindings) -> Result<Self> {
        let mut all = Self {
            keys: bindings.compile_all(keys, input)?,
            calls: Vec::new(),
            filters: Vec::new(),
            input: input.inner().clone(),
        };
        for (position, call) in calls.iter().enumerate() {
            let Expr::AggregateFunction(call) = call else { unreachable!("the binder puts only calls here") };
            let builder =
                AggregateExprBuilder::new(call.func.clone(), bindings.compile_all(&call.params.args, input)?)
                    .order_by(bindings.compile_order(&call.params.order_by, input)?)
                    .with_distinct(call.params.distinct);
            all.calls
                .push(Arc::new(builder.schema(all.input.clone()).alias(format!("call {position}")).build()?));
            all.filters
                .push(call.params.filter.as_ref().map(|filter| bindings.compile(filter, input)).transpose()?);
        }
        Ok(all)
    }

    /// The rows that pass from the first phase to the second.
    fn states(&self) -> Result<SchemaRef> {
        let mut fields = Vec::new();
        for (position, key) in self.keys.iter().enumerate() {
            fields.push(Arc::new(Field::new(format!("key {position}"), key.data_type(&self.input)?, true)));
        }
        for call in &self.calls {
            fields.extend(call.state_fields()?);
        }
        Ok(Arc::new(Schema::new(fields)))
    }

    fn run(mut self, mode: AggregateMode, batches: Batches) -> Result<Batches> {
        let (mut schema, names) = (self.input.clone(), (0..).map(|position| format!("key {position}")));
        if mode == AggregateMode::Final {
            schema = self.states()?;
            self.keys = (0..self.keys.len())
                .map(|at| Arc::new(Column::new(schema.field(at).name(), at)) as Compiled)
                .collect();
        }
        let keys = match self.keys.is_empty() {
            true => PhysicalGroupBy::new(Vec::new(), Vec::new(), Vec::new(), false),
            false => PhysicalGroupBy::new_single(self.keys.into_iter().zip(names).collect()),
        };
        execute(
            AggregateExec::try_new(
                mode,
                keys,
                self.calls,
                self.filters,
                feed(batches, &schema, None)?,
                self.input,
            )?,
            None,
        )
    }

    /// The calls as the scan knows them, if it knows them all. Each has one state, which is its result so far.
    fn for_scan(&self) -> Option<Vec<scan::Aggregate>> {
        let each = self.calls.iter().map(|call| {
            let function = match call.fun().name() {
                "count" => scan::Function::Count,
                "sum" | sum::NAME => scan::Function::Sum,
                "min" => scan::Function::Min,
                "max" => scan::Function::Max,
                _ => return None,
            };
            Some(scan::Aggregate {
                function,
                argument: call.expressions().remove(0),
                result: call.field().data_type().clone(),
            })
        });
        each.collect()
    }
}

impl Pass {
    pub(super) fn aggregate(
        self: &Arc<Self>,
        step: &Step,
        keys: &[Expr],
        calls: &[Expr],
        phase: &Phase,
    ) -> Result<Batches> {
        let input = &step.inputs[0];
        let (mode, schema) = match (phase, &input.action) {
            (Phase::Partial, Action::Scan(scan)) => return self.aggregate_scan(scan, input, keys, calls),
            (Phase::Partial, _) => (AggregateMode::Partial, &input.schema),
            (Phase::Whole, _) => (AggregateMode::Single, &input.schema),
            (Phase::Final(schema), _) => (AggregateMode::Final, schema),
        };
        let batches = self.open(input)?;
        if !self.holds(step) {
            // The input is empty here, and yet an aggregation without keys would make a row of it.
            return Ok(batches);
        }
        let aggregation = Aggregation::new(keys, calls, schema, &self.run.bindings)?;
        let output =
            if mode == AggregateMode::Partial { aggregation.states()? } else { step.schema.inner().clone() };
        Ok(relabel(aggregation.run(mode, batches)?, &output))
    }

    fn aggregate_scan(&self, scan: &Scan, input: &Step, keys: &[Expr], calls: &[Expr]) -> Result<Batches> {
        let fused = Aggregation::new(keys, calls, &scan.schema, &self.run.bindings)?;
        let plain = Aggregation::new(keys, calls, &input.schema, &self.run.bindings)?;
        let outputs = input
            .schema
            .columns()
            .iter()
            .map(|name| scan.schema.index_of_column(name))
            .collect::<Result<_, _>>()?;
        let (request, states) = (self.request(scan)?, fused.states()?);
        let batches = generate(|out| async move {
            let (request, pool) = (request.await?, task_context().memory_pool().clone());
            match fused.for_scan().and_then(|calls| scan::aggregate(&request, &fused.keys, &calls, pool)) {
                Some(states) => out.emit_all(from_scan(states)).await,
                None => {
                    out.emit_all(
                        plain.run(AggregateMode::Partial, from_scan(scan::rows(request, outputs, None)))?,
                    )
                    .await
                }
            }
        });
        Ok(relabel(batches, &states))
    }
}
