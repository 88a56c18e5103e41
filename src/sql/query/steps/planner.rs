//! Turns a logical plan into steps, with an exchange wherever rows have to meet.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, OnceLock},
};

use arrow::datatypes::{Field, FieldRef};
use datafusion::{
    common::{Column, DFSchema, DFSchemaRef, JoinType, TableReference},
    logical_expr::{
        Aggregate, Expr, ExprSchemable, FetchType, Limit, LogicalPlan, SortExpr, Window, WindowFrameBound,
        WindowFrameUnits, expr::WindowFunction, utils::split_conjunction,
    },
};

use super::{Action, Bounds, Domain, Phase, Place, Route, Statistics, Step};
use crate::query::{
    compile::Bindings,
    error::{Result, unsupported},
    functions::sum,
    logical::{Preparation, Purpose, column, hashed_column, inline},
    run::{Method, Run, window_call},
};

/// The share of rows assumed to pass a condition that cannot be tried on a sample.
pub(super) const GUESSED_SELECTIVITY: f64 = 0.2;
/// A recursion is assumed to grow to this many times its seed.
const GUESSED_ROUNDS: f64 = 10.0;

pub(super) type Wanted = HashSet<Column>;

pub(super) struct Planner<'a> {
    pub amps: usize,
    pub bindings: &'a Bindings,
    pub statistics: &'a Statistics,
    /// The estimated rows of each spool.
    pub spools: HashMap<usize, f64>,
    numbers: usize,
}

pub(super) fn columns_of<'e>(exprs: impl IntoIterator<Item = &'e Expr>) -> Wanted {
    exprs.into_iter().flat_map(Expr::column_refs).cloned().collect()
}

pub(super) fn conjuncts(condition: &Expr) -> Vec<Expr> {
    split_conjunction(condition).into_iter().cloned().collect()
}

pub(super) fn schema_of<'f>(
    fields: impl IntoIterator<Item = (Option<&'f TableReference>, &'f FieldRef)>,
) -> Result<DFSchemaRef> {
    let nullable = |field: &FieldRef| Arc::new(Field::new(field.name(), field.data_type().clone(), true));
    let fields = fields.into_iter().map(|(table, field)| (table.cloned(), nullable(field)));
    Ok(Arc::new(DFSchema::new_with_metadata(fields.collect(), HashMap::new())?))
}

impl<'a> Planner<'a> {
    pub fn new(run: &'a Run, statistics: &'a Statistics) -> Self {
        Self { amps: run.amps.len(), bindings: &run.bindings, statistics, spools: HashMap::new(), numbers: 0 }
    }

    pub fn number(&mut self) -> usize {
        self.numbers += 1;
        self.numbers
    }

    pub fn preparation(&mut self, preparation: &Preparation<LogicalPlan>) -> Result<Preparation<Arc<Step>>> {
        let growth = if matches!(preparation.purpose, Purpose::Recursion(_)) { GUESSED_ROUNDS } else { 1.0 };
        preparation.clone().map(|plan| {
            let step = self.in_order(&plan)?;
            self.spools.entry(preparation.number).or_insert(step.rows * growth);
            Ok(Arc::new(step))
        })
    }

    /// Steps that give exactly the plan's columns, in its order. Others may give more, in any order.
    pub fn in_order(&mut self, plan: &LogicalPlan) -> Result<Step> {
        let columns = plan.schema().columns();
        let step = self.plan(plan, &columns.iter().cloned().collect())?;
        if step.schema.columns() == columns {
            Ok(step)
        } else {
            self.project(step, columns.iter().map(column).collect(), plan.schema())
        }
    }

    pub fn leaf(&mut self, action: Action, schema: DFSchemaRef, place: Place, rows: f64) -> Step {
        let place = if self.amps == 1 { Place::Home } else { place };
        Step {
            number: self.number(),
            action,
            inputs: Vec::new(),
            schema,
            place,
            rows,
            domains: HashMap::new(),
            aggregation: OnceLock::new(),
        }
    }

    /// A step that is like its input until the caller says otherwise.
    fn over(&mut self, input: Step, action: Action) -> Step {
        let (schema, place, domains) = (input.schema.clone(), input.place.clone(), input.domains.clone());
        let leaf = self.leaf(action, schema, place, input.rows);
        Step { domains, inputs: vec![input], ..leaf }
    }

    /// `wanted` holds at least those of the plan's columns that later steps read.
    pub fn plan(&mut self, plan: &LogicalPlan, wanted: &Wanted) -> Result<Step> {
        match plan {
            LogicalPlan::TableScan(scan) => self.scan(scan, Vec::new(), wanted),
            LogicalPlan::Filter(filter) => match filter.input.as_ref() {
                LogicalPlan::TableScan(scan) => self.scan(scan, conjuncts(&filter.predicate), wanted),
                input => {
                    let input = self.plan(input, &(wanted | &columns_of([&filter.predicate])))?;
                    Ok(self.filter(input, conjuncts(&filter.predicate)))
                }
            },
            LogicalPlan::Projection(list) => {
                let input = self.plan(&list.input, &columns_of(&list.expr))?;
                self.project(
                    input,
                    list.expr.iter().map(|expr| expr.clone().unalias()).collect(),
                    &list.schema,
                )
            }
            LogicalPlan::Join(join)
                if matches!(join.join_type, JoinType::Inner | JoinType::LeftSemi | JoinType::LeftAnti) =>
            {
                self.reorder(plan, wanted)
            }
            LogicalPlan::Join(join) => self.outer_join(join, wanted),
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Window(window) => self.window(window, wanted),
            LogicalPlan::Sort(sort) => self.ordered(&sort.input, &sort.expr, None, wanted),
            LogicalPlan::Limit(limit) => self.limit(limit, wanted),
            LogicalPlan::Union(union) => {
                let inputs =
                    union.inputs.iter().map(|input| self.in_order(input)).collect::<Result<Vec<_>>>()?;
                let place = if inputs.iter().all(|input| input.place == Place::Home) {
                    Place::Home
                } else {
                    Place::Scattered
                };
                let rows = inputs.iter().map(|input| input.rows).sum();
                Ok(Step { inputs, ..self.leaf(Action::Union, schema_of(union.schema.iter())?, place, rows) })
            }
            LogicalPlan::Values(values) => self.values(values.values.clone(), &values.schema),
            LogicalPlan::EmptyRelation(empty) => {
                self.values(vec![Vec::new(); empty.produce_one_row.into()], &empty.schema)
            }
            other => unsupported(format!("the step {}", other.display())),
        }
    }

    fn values(&mut self, rows: Vec<Vec<Expr>>, schema: &DFSchema) -> Result<Step> {
        let count = rows.len() as f64;
        Ok(self.leaf(Action::Values(rows), schema_of(schema.iter())?, Place::Home, count))
    }

    pub fn filter(&mut self, input: Step, tests: Vec<Expr>) -> Step {
        if tests.is_empty() {
            return input;
        }
        Step { rows: input.rows * GUESSED_SELECTIVITY, ..self.over(input, Action::Filter(tests)) }
    }

    /// A step whose columns, described by `schema`, are `exprs` of its input's.
    fn computed(&mut self, input: Step, action: Action, exprs: &[Expr], schema: DFSchemaRef) -> Step {
        let names = schema.columns();
        let sources =
            || exprs.iter().zip(&names).filter_map(|(expr, name)| Some((hashed_column(expr)?, name)));
        let domains = sources()
            .filter_map(|(source, name)| Some((name.clone(), *input.domains.get(source)?)))
            .collect();
        let place = match &input.place {
            Place::Hashed(parts) => {
                let renamed = |part: &Vec<Column>| {
                    sources()
                        .filter(|(source, _)| part.contains(source))
                        .map(|(_, name)| name.clone())
                        .collect()
                };
                Place::Hashed(parts.iter().map(renamed).collect())
            }
            other => other.clone(),
        };
        Step { schema, place, domains, ..self.over(input, action) }
    }

    fn project(&mut self, input: Step, exprs: Vec<Expr>, schema: &DFSchema) -> Result<Step> {
        Ok(self.computed(input, Action::Project(exprs.clone()), &exprs, schema_of(schema.iter())?))
    }

    pub fn exchange(&mut self, input: Step, route: Route) -> Step {
        let place = match &route {
            Route::Hash(keys) => Place::Hashed(
                keys.iter().map(|key| hashed_column(key).cloned().into_iter().collect()).collect(),
            ),
            Route::Duplicate => Place::Duplicated,
            Route::Home | Route::Merge(_) => Place::Home,
            Route::Range(..) => Place::Scattered,
        };
        if self.amps == 1 || (place == Place::Home && input.place == Place::Home) {
            return input;
        }
        Step { place, ..self.over(input, Action::Exchange(route)) }
    }

    /// Brings rows with equal keys together.
    fn bring_together(&mut self, input: Step, keys: &[Expr]) -> Step {
        match keys {
            _ if input.is_grouped_by(keys) => input,
            [] => self.exchange(input, Route::Home),
            _ => self.exchange(input, Route::Hash(keys.to_vec())),
        }
    }

    fn aggregate(&mut self, node: &Aggregate) -> Result<Step> {
        let mut exprs: Vec<_> =
            node.group_expr.iter().chain(&node.aggr_expr).map(|expr| expr.clone().unalias()).collect();
        let mut input = self.plan(&node.input, &columns_of(&exprs))?;
        // With nothing between them, the scan can do the aggregation's first phase itself.
        while let Action::Project(definitions) = &input.action
            && !definitions.iter().any(Expr::is_volatile)
        {
            let outputs = input.schema.columns();
            exprs =
                exprs.into_iter().map(|expr| inline(expr, &outputs, definitions)).collect::<Result<_>>()?;
            input = input.inputs.remove(0);
        }
        let calls = exprs.split_off(node.group_expr.len());
        let keys = exprs;
        let groups = columns_of(&keys)
            .iter()
            .map(|name| input.domain(&column(name)).distinct)
            .product::<f64>()
            .min(input.rows)
            .max(1.0);
        let in_order = calls
            .iter()
            .any(|call| matches!(call, Expr::AggregateFunction(call) if !call.params.order_by.is_empty()));
        let of_scan = matches!(input.action, Action::Scan(_));
        let action = |phase| Action::Aggregate { keys: keys.clone(), calls: calls.clone(), phase };
        let schema = schema_of(node.schema.iter())?;
        let mut step = if in_order || (input.is_grouped_by(&keys) && !of_scan) {
            let input = self.bring_together(input, &keys);
            self.computed(input, action(Phase::Whole), &keys, schema)
        } else {
            let (raw, local) = (input.schema.clone(), input.is_grouped_by(&keys));
            let mut partial = self.computed(
                input,
                action(Phase::Partial),
                &keys,
                schema_of(schema.iter().take(keys.len()))?,
            );
            partial.rows = if local { groups } else { partial.rows.min(groups * self.amps as f64) };
            let names: Vec<_> = partial.schema.columns().iter().map(column).collect();
            let together = self.bring_together(partial, &names);
            Step { schema, ..self.over(together, action(Phase::Final(raw))) }
        };
        step.rows = groups;
        for domain in step.domains.values_mut() {
            *domain = Domain { table_rows: domain.table_rows.min(groups.max(domain.distinct)), ..*domain };
        }
        Ok(step)
    }

    fn limit(&mut self, node: &Limit, wanted: &Wanted) -> Result<Step> {
        let bounds = Bounds {
            skip: node.skip.as_deref().cloned(),
            fetch: node.fetch.as_deref().cloned(),
            partial: false,
        };
        let early = Some(Bounds { partial: true, ..bounds.clone() }).filter(|bounds| bounds.fetch.is_some());
        let fetch = if let Ok(FetchType::Literal(Some(fetch))) = node.get_fetch_type() {
            fetch as f64
        } else {
            f64::MAX
        };
        let input = match node.input.as_ref() {
            LogicalPlan::Sort(sort) => self.ordered(&sort.input, &sort.expr, early, wanted)?,
            input if crate::query::logical::is_total(input) && bounds.skip.is_none() && fetch == 1.0 => {
                return self.plan(input, wanted);
            }
            input => {
                let mut input = self.plan(input, wanted)?;
                if let Some(early) = early.filter(|_| input.place != Place::Home) {
                    input = self.over(input, Action::Limit(early));
                }
                self.exchange(input, Route::Home)
            }
        };
        Ok(Step { rows: input.rows.min(fetch), ..self.over(input, Action::Limit(bounds)) })
    }

    fn ordered(
        &mut self,
        input: &LogicalPlan,
        keys: &[SortExpr],
        top: Option<Bounds>,
        wanted: &Wanted,
    ) -> Result<Step> {
        let mut input = self.plan(input, &(wanted | &columns_of(keys.iter().map(|key| &key.expr))))?;
        if let Some(top) = &top {
            super::scans::hint_top(&mut input, keys[0].clone(), top)?;
        }
        let sorted = self.over(input, Action::Sort { keys: keys.to_vec(), top });
        Ok(self.exchange(sorted, Route::Merge(keys.to_vec())))
    }

    fn window(&mut self, node: &Window, wanted: &Wanted) -> Result<Step> {
        let input = self.plan(&node.input, &(wanted | &columns_of(&node.window_expr)))?;
        let params = &window_call(&node.window_expr[0]).params;
        let (partition, order) = (&params.partition_by, &params.order_by);
        let across = partition.is_empty()
            && input.place != Place::Home
            && node.window_expr.iter().all(|call| adds_up(window_call(call)));
        let keys: Vec<_> =
            partition.iter().map(|key| key.clone().sort(true, true)).chain(order.iter().cloned()).collect();
        let merged = partition.is_empty() && !across && !keys.is_empty();
        let mut step = match (across, merged) {
            (true, _) if !keys.is_empty() => {
                let samples = self.number();
                self.exchange(input, Route::Range(keys.clone(), samples))
            }
            (true, _) | (_, true) => input,
            _ => self.bring_together(input, partition),
        };
        if !keys.is_empty() {
            step = self.over(step, Action::Sort { keys: keys.clone(), top: None });
        }
        if merged {
            step = self.exchange(step, Route::Merge(keys));
        }
        let mut left = node.window_expr.clone();
        while let Some(method) = left.first().map(Method::of) {
            let calls: Vec<_> = left.extract_if(.., |call| Method::of(call) == method).collect();
            let added = calls
                .iter()
                .map(|call| call.to_field(step.schema.as_ref()))
                .collect::<Result<Vec<_>, _>>()?;
            let schema = schema_of(
                step.schema.iter().chain(added.iter().map(|(table, field)| (table.as_ref(), field))),
            )?;
            step = Step { schema, ..self.over(step, Action::Window { calls, across }) };
        }
        Ok(step)
    }
}

/// Whether an AMP can compute the function for its own range of rows and then add what came before.
fn adds_up(call: &WindowFunction) -> bool {
    let (frame, ordered) = (&call.params.window_frame, !call.params.order_by.is_empty());
    match call.fun.name() {
        "row_number" => true,
        "rank" | "dense_rank" => ordered,
        "count" | sum::NAME => {
            frame.start_bound.is_unbounded()
                && frame.end_bound == WindowFrameBound::CurrentRow
                && (ordered || frame.units == WindowFrameUnits::Rows)
        }
        _ => false,
    }
}
