//! From a query's syntax to a DataFusion logical plan in which every name and type is settled.
//!
//! DataFusion's own SQL front end has no place for hidden columns, NOT CASESPECIFIC, aliases that are used
//! in the same SELECT or declared lengths, and its arithmetic wraps. So the binding is ours.

mod aggregates;
mod calls;
mod decorrelate;
mod draws;
mod exprs;
mod from;
mod grouping;
mod logic;
mod operators;
mod postgres;
mod queries;
mod scope;
mod select;
mod sets;
mod subqueries;
mod teradata;
mod types;
mod windows;

use std::sync::Arc;

use ampdb_rows::{Code, DataType, Name, Table};
use arrow::datatypes::{Field, Schema};
use datafusion::{
    common::{
        Column,
        tree_node::{TreeNode, TreeNodeRecursion},
    },
    logical_expr::{Expr, LogicalPlan, TableScanBuilder},
};

pub(super) use self::{
    aggregates::refuse_aggregates, draws::refuse_redraws, subqueries::has_subquery, types::Typed,
};
pub use self::{
    postgres::{CatalogFunction, PgType, array_elements, array_text},
    types::{Type, data_type},
};
use self::{queries::Cte, scope::Scope};
use super::{
    PlanContext,
    error::{Result, fail},
    logical::{Origin, Preparation, Purpose, Source, column, each_expr, is_total, named, project, reads},
};

/// Views, aliases and some operators repeat what was written once. These limits stop that from exploding.
const MOST_RELATIONS: usize = 1000;
/// Each correlated subquery may copy the plan so far, which would double it every time.
const MOST_COPIED_JOINS: usize = 8;
const MOST_REPEATED_NODES: usize = 200_000;
const DEEPEST_QUERY: usize = 100;

pub(super) struct Binder<'a> {
    context: &'a PlanContext<'a>,
    /// Where unqualified names are looked up: a view's own database while inside it.
    database: Name,
    /// Whose rights count: a view's owner while inside it.
    reader: Name,
    pub params: Vec<Option<DataType>>,
    pub tables: Vec<Arc<Table>>,
    pub preparations: Vec<Preparation<LogicalPlan>>,
    /// The innermost is last.
    scopes: Vec<Scope>,
    ctes: Vec<Cte>,
    numbers: usize,
    relations: usize,
    repeated_nodes: usize,
    depth: usize,
}

/// A bound query. Each output is one of the plan's columns, which may have others too.
#[derive(Clone)]
pub(super) struct Bound {
    pub plan: LogicalPlan,
    pub outputs: Vec<(Name, Typed)>,
}

impl<'a> Binder<'a> {
    pub fn new(context: &'a PlanContext<'a>, params: &[Option<DataType>]) -> Self {
        Self {
            context,
            database: context.database.clone(),
            reader: context.user.clone(),
            params: params.to_vec(),
            tables: Vec::new(),
            preparations: Vec::new(),
            scopes: Vec::new(),
            ctes: Vec::new(),
            numbers: 0,
            relations: 0,
            repeated_nodes: 0,
            depth: 0,
        }
    }

    fn number(&mut self) -> usize {
        self.numbers += 1;
        self.numbers
    }

    pub fn fresh(&mut self, label: &str) -> Column {
        Column::from_name(format!("{label}#{}", self.number()))
    }

    fn count_relation(&mut self) -> Result<()> {
        self.relations += 1;
        match self.relations > MOST_RELATIONS {
            true => {
                fail(Code::Limit, format!("a query can read at most {MOST_RELATIONS} tables and subqueries"))
            }
            false => Ok(()),
        }
    }

    /// Copies a value that is needed in more than one place.
    fn repeat(&mut self, value: &Typed) -> Result<Typed> {
        value.expr.apply(|_| {
            self.repeated_nodes += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        match self.repeated_nodes > MOST_REPEATED_NODES {
            true => {
                fail(Code::Limit, "the query's expressions are too large once their aliases are written out")
            }
            false => Ok(value.clone()),
        }
    }

    /// A scan of `origin` whose columns, described by `fields`, are called `names`.
    fn scan(
        &mut self,
        table: &str,
        origin: Origin,
        fields: Vec<Field>,
        names: &[Column],
    ) -> Result<LogicalPlan> {
        let source = Arc::new(Source { origin, schema: Arc::new(Schema::new(fields)) });
        let table = datafusion::common::TableReference::bare(table);
        let scan = LogicalPlan::TableScan(TableScanBuilder::new(table, source).build()?);
        let columns = scan.schema().columns();
        project(scan, columns.iter().zip(names).map(|(stored, name)| named(column(stored), name)))
    }

    fn scan_spool(&mut self, origin: Origin, like: &LogicalPlan, names: &[Column]) -> Result<LogicalPlan> {
        let fields = like
            .schema()
            .fields()
            .iter()
            .map(|field| Field::new(field.name(), field.data_type().clone(), true));
        self.scan("spool", origin, fields.collect(), names)
    }

    /// Has `plan` run beforehand, and returns a scan of its rows under the same names.
    fn spool(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let number = self.number();
        let scan = self.scan_spool(Origin::Spool(number), &plan, &plan.schema().columns())?;
        self.preparations.push(Preparation { number, plan, purpose: Purpose::Spool });
        Ok(scan)
    }

    /// A plan that can appear several times and give the same rows in each place.
    fn share(&mut self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let mut varies = plan.exists(|node| {
            Ok(matches!(node, LogicalPlan::Window(_))
                || matches!(node, LogicalPlan::Limit(limit) if !is_total(&limit.input)))
        })?;
        each_expr(&plan, &mut |expr| varies |= expr.is_volatile_node());
        let mut joins = 0;
        plan.apply(|node| {
            joins += usize::from(matches!(node, LogicalPlan::Join(_)));
            Ok(TreeNodeRecursion::Continue)
        })?;
        if (varies || joins > MOST_COPIED_JOINS) && stands_alone(&plan) {
            return self.spool(plan);
        }
        (0..joins).try_for_each(|_| self.count_relation()).map(|()| plan)
    }
}

/// Whether `plan` can run beforehand: it reads no enclosing query's row and no unfinished recursion.
fn stands_alone(plan: &LogicalPlan) -> bool {
    let mut correlated = false;
    each_expr(plan, &mut |expr| correlated |= matches!(expr, Expr::OuterReferenceColumn(..)));
    !correlated && !reads(plan, |origin| matches!(origin, Origin::LastRound(_)))
}
