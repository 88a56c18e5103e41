//! Queries: from a SELECT's syntax to steps that run on every AMP.
//!
//! `bind` makes a DataFusion logical plan, which DataFusion's optimizer improves. `steps` orders its joins
//! and decides where rows travel. `run` has each AMP carry the steps out on its own executor.

mod bind;
mod compile;
mod error;
mod functions;
mod guards;
mod logical;
mod run;
mod scalar;
mod steps;

use std::{
    any::Any,
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use ampdb_engine::{Interrupt, Snapshot};
use ampdb_rows::{Code, DataType, Error, Name, Row, RowHash, Table, TableName};
use arrow::array::RecordBatch;
use datafusion::{
    common::config::ConfigOptions,
    logical_expr::{Expr, LogicalPlan},
    optimizer::{
        Optimizer, OptimizerContext, eliminate_filter::EliminateFilter,
        eliminate_outer_join::EliminateOuterJoin, extract_equijoin_predicate::ExtractEquijoinPredicate,
        optimize_projections::OptimizeProjections, push_down_filter::PushDownFilter,
        simplify_expressions::SimplifyExpressions,
    },
    sql::sqlparser::ast,
};
use futures::{FutureExt, StreamExt, TryStreamExt, future::LocalBoxFuture, stream::LocalBoxStream};
use parking_lot::Mutex;

use self::{
    bind::Binder,
    compile::Bindings,
    error::{Failure, Result},
    logical::{Origin, Preparation, Purpose, named, project, reads},
    run::Run,
    steps::{Program, Statistics},
};
pub use self::{
    bind::{CatalogFunction, PgType, Type, array_elements, array_text, data_type},
    error::error_of,
    functions::arithmetic::{Rounding, rounding_of},
    logical::VirtualRows,
    run::key_filter_of,
    scalar::{Scalar, scalar},
    steps::forget_statistics,
};

pub type Batches = LocalBoxStream<'static, ampdb_rows::Result<RecordBatch>>;
/// Takes an AMP's share of a result, on that AMP.
pub type Sink = Arc<dyn Fn(Batches) -> LocalBoxFuture<'static, ampdb_rows::Result<()>> + Send + Sync>;

/// For each parameter that is used as an array, that type's OID. `None` if it is first cast to another type.
pub type ArrayParams = BTreeMap<usize, Option<u32>>;

pub struct PlanContext<'a> {
    pub database: Name,
    pub user: Name,
    pub session: u32,
    pub teradata: bool,
    pub array_params: &'a Mutex<ArrayParams>,
    /// Finds a table or a view, given the database to assume and the user whose rights count.
    pub resolve: &'a dyn Fn(&ast::ObjectName, &Name, &Name) -> ampdb_rows::Result<Relation>,
    /// Finds a function that reads the catalog, by its name and its number of arguments.
    pub function: &'a dyn Fn(&str, usize) -> Option<CatalogFunction>,
}

pub enum Relation {
    Table(Arc<Table>),
    /// `columns` may be empty.
    View {
        query: Box<ast::Query>,
        columns: Vec<Name>,
        database: Name,
        owner: Name,
    },
    /// Rows that are made when asked for. Their text is NOT CASESPECIFIC.
    Virtual {
        name: TableName,
        columns: Vec<(Name, Type)>,
        rows: VirtualRows,
    },
}

#[derive(Clone, Debug)]
pub struct OutputColumn {
    pub name: Name,
    pub data_type: DataType,
    pub case_specific: bool,
    /// What the text of a `data_type` of TEXT stands for.
    pub pg_type: Option<PgType>,
}

/// A query that can be run any number of times.
#[derive(Clone)]
pub struct QueryPlan(Arc<Planned>);

struct Planned {
    params: Vec<DataType>,
    columns: Vec<OutputColumn>,
    tables: Vec<Arc<Table>>,
    preparations: Vec<Preparation<LogicalPlan>>,
    plan: LogicalPlan,
    /// The steps of the last run, which serve until a table's size changes much.
    program: Mutex<Option<Arc<Program>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Read,
    /// Rows for a table need no order, so all AMPs can make a series.
    Write,
    Explain,
}

/// DataFusion's other rules either have nothing to do in the binder's plans or are done by `steps`.
static OPTIMIZER: LazyLock<Optimizer> = LazyLock::new(|| {
    Optimizer::with_rules(vec![
        Arc::new(SimplifyExpressions::new()),
        Arc::new(ExtractEquijoinPredicate::new()),
        Arc::new(guards::KeepKeysStrict),
        Arc::new(EliminateFilter::new()),
        Arc::new(EliminateOuterJoin::new()),
        Arc::new(PushDownFilter::new()),
        Arc::new(guards::KeepGroupKeys),
        Arc::new(OptimizeProjections::new()),
    ])
});

/// Without a join, a second pass costs more than the little that it finds.
static ONE_PASS: LazyLock<Arc<ConfigOptions>> = LazyLock::new(|| {
    let mut options = ConfigOptions::clone(&compile::OPTIONS);
    options.optimizer.max_passes = 1;
    Arc::new(options)
});

/// `params` are the parameters' types as far as they are known. `targets` are the types of the columns that
/// the rows are meant for, if any, which bare parameters and NULLs take.
pub fn plan(
    query: &ast::Query,
    context: &PlanContext,
    params: &[Option<DataType>],
    targets: &[DataType],
) -> ampdb_rows::Result<QueryPlan> {
    Ok(without_panic(|| {
        let mut binder = Binder::new(context, params);
        let bound = binder.result(query, targets)?;
        let (mut columns, mut outputs) = (Vec::new(), Vec::new());
        for (position, (name, value)) in bound.outputs.into_iter().enumerate() {
            let value = binder.round_for(value, targets.get(position).copied())?;
            let (data_type, case_specific) = (value.kind.settled(), value.case_specific);
            let pg_type = if let Type::Postgres(kind) = value.kind { Some(kind) } else { None };
            outputs.push(named(binder.cast(value, data_type)?.expr, &binder.fresh(name.as_str())));
            columns.push(OutputColumn { name, data_type, case_specific, pg_type });
        }
        let optimize = |plan| {
            let options = if steps::has_join(&plan) { &compile::OPTIONS } else { &ONE_PASS };
            let settings = OptimizerContext::new_with_config_options(Arc::clone(options));
            Ok::<_, Failure>(OPTIMIZER.optimize(plan, &settings, |_, _| {})?)
        };
        let preparations = binder
            .preparations
            .into_iter()
            .map(|preparation| preparation.map(optimize))
            .collect::<Result<_>>()?;
        let (plan, params) = (optimize(project(bound.plan, outputs)?)?, settled(&binder.params));
        Ok(QueryPlan(Arc::new(Planned {
            params,
            columns,
            tables: binder.tables,
            preparations,
            plan,
            program: Mutex::new(None),
        })))
    })?)
}

fn settled(params: &[Option<DataType>]) -> Vec<DataType> {
    params.iter().map(|known| known.unwrap_or(DataType::Text)).collect()
}

/// A fault in one query must not stop the AMP that it runs on.
fn without_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(panic_error(panic)))
}

async fn without_panic_async<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(panic_error(panic)))
}

fn panic_error(panic: Box<dyn Any + Send>) -> Failure {
    let message =
        panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Failure(Error::new(
        Code::Internal,
        format!("the query failed inside ampdb: {}", message.unwrap_or("unknown cause")),
    ))
}

impl QueryPlan {
    pub fn params(&self) -> &[DataType] {
        &self.0.params
    }

    pub fn columns(&self) -> &[OutputColumn] {
        &self.0.columns
    }

    /// The tables to lock and pin.
    pub fn tables(&self) -> &[Arc<Table>] {
        &self.0.tables
    }

    /// The one row hash that the query reads, if it reads one table once, by its whole primary index.
    pub fn row_hash(&self, params: &Row) -> Option<RowHash> {
        let key = steps::only_key(self.0.plans()).filter(|_| self.0.tables.len() == 1)?;
        // The run reads the clock again, after it has its lock.
        let is_now = |part: &Expr| matches!(part, Expr::Placeholder(it) if it.id == logical::NOW);
        if key.iter().any(|value| logical::contains(value, is_now)) {
            return None;
        }
        without_panic(|| run::hash_of(&key, &Bindings::new(&self.0.params, params)?)).ok()
    }

    /// The result, on this AMP. Dropping the stream stops the query.
    pub fn run(&self, snapshot: Snapshot, params: &Row, interrupt: Interrupt) -> Batches {
        let (plan, params) = (self.clone(), params.clone());
        let batches = run::generate(|out| {
            without_panic_async(async move {
                let (mut run, program) = plan.start(snapshot, &params, interrupt, Use::Read).await?;
                run.prepare(&program).await?;
                run.collect(&program.result, &out).await
            })
        });
        batches.map_err(Error::from).boxed_local()
    }

    /// Hands each AMP's share of the result to `sink`, and waits for all of them.
    pub async fn run_into(
        &self,
        snapshot: Snapshot,
        params: &Row,
        interrupt: Interrupt,
        sink: Sink,
    ) -> ampdb_rows::Result<()> {
        let (mut run, program) =
            without_panic_async(self.start(snapshot, params, interrupt, Use::Write)).await?;
        run.prepare(&program).await?;
        let each = move |batches: run::Batches| {
            sink(batches.map_err(Error::from).boxed_local()).map(|done| Ok(done?))
        };
        run.pass(&program.result, each).await?;
        Ok(())
    }

    /// The steps in English, the last of which fills Spool 1. With `analyze` they are run and measured.
    pub async fn explain(
        &self,
        snapshot: Snapshot,
        params: &Row,
        interrupt: Interrupt,
        analyze: bool,
    ) -> ampdb_rows::Result<Vec<String>> {
        let (mut run, program) =
            without_panic_async(self.start(snapshot, params, interrupt, Use::Explain)).await?;
        if analyze {
            run.measure();
            run.prepare(&program).await?;
            run.pass(&program.result, |batches| batches.try_for_each(async |_| Ok(()))).await?;
        }
        Ok(steps::explain(&program, &run.bindings, &run.measurements()))
    }

    /// Steps are chosen only now, because statistics come from the snapshot.
    async fn start(
        &self,
        snapshot: Snapshot,
        params: &Row,
        interrupt: Interrupt,
        usage: Use,
    ) -> Result<(Run, Arc<Program>)> {
        let (planned, to_explain) = (&self.0, usage == Use::Explain);
        let run = Run::new(
            snapshot,
            Bindings::new(&planned.params, params)?,
            interrupt,
            !planned.tables.is_empty()
                || (usage == Use::Write
                    && planned.plans().any(|plan| reads(plan, |origin| matches!(origin, Origin::Series(_))))),
        );
        let has_choices = to_explain || planned.plans().any(steps::has_join);
        let sizes = if has_choices { steps::sizes(&run, &planned.tables).await } else { Vec::new() };
        let kept =
            planned.program.lock().clone().filter(|program| !to_explain && program.suits(&run, &sizes));
        if let Some(program) = kept {
            return Ok((run, program));
        }
        let statistics = Statistics::gather(&run, &planned.tables, sizes).await?;
        let program = Arc::new(Program::new(&planned.preparations, &planned.plan, &run, statistics)?);
        if !to_explain {
            *planned.program.lock() = Some(program.clone());
        }
        Ok((run, program))
    }
}

impl Planned {
    fn plans(&self) -> impl Iterator<Item = &LogicalPlan> {
        let prepared = self.preparations.iter().flat_map(|preparation| match &preparation.purpose {
            Purpose::Recursion(next) => vec![&preparation.plan, next],
            _ => vec![&preparation.plan],
        });
        prepared.chain([&self.plan])
    }
}
