//! What the binder's logical plans are made of, beyond DataFusion's own nodes.
//!
//! Every column has a name of its own, `label#number`, so no step needs positions or qualifiers.

use std::sync::Arc;

use ampdb_rows::{DataType, Name, Row, Table, TableName};
use arrow::datatypes::{DataType as Arrow, Field, SchemaRef};
use datafusion::{
    common::{
        Column, JoinConstraint, JoinType, NullEquality, ScalarValue,
        tree_node::{Transformed, TreeNode, TreeNodeRecursion},
    },
    logical_expr::{
        EmptyRelation, Expr, Filter, Join, Limit, LogicalPlan, Projection, TableScan, TableSource,
        expr::Placeholder, lit, utils::conjunction,
    },
};
use futures::future::LocalBoxFuture;

use super::{
    error::Result,
    functions::{Native, text},
};

pub type VirtualRows = Arc<dyn Fn() -> LocalBoxFuture<'static, ampdb_rows::Result<Vec<Row>>> + Send + Sync>;

/// The placeholder for the time at which the statement began.
pub(super) const NOW: &str = "now";

pub(super) struct Source {
    pub origin: Origin,
    pub schema: SchemaRef,
}

#[derive(Clone)]
pub(super) enum Origin {
    /// The table's columns, and then its Row IDs.
    Stored(Arc<Table>),
    Virtual {
        name: TableName,
        columns: Vec<(Name, DataType)>,
        rows: VirtualRows,
    },
    /// What the preparation with this number left.
    Spool(usize),
    /// The rows that the last round added to a recursive spool.
    LastRound(usize),
    /// All the rows of a recursive spool that is still being filled.
    AllRounds(usize),
    /// Integers from a start to an end, by a step.
    Series([Box<Expr>; 3]),
}

impl TableSource for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }
}

impl Source {
    pub fn of(scan: &TableScan) -> &Self {
        scan.source.downcast_ref().expect("the binder makes every scan")
    }
}

/// Whether `plan` reads any origin that passes `test`.
pub(super) fn reads(plan: &LogicalPlan, test: impl Fn(&Origin) -> bool) -> bool {
    let found = plan
        .exists(|node| Ok(matches!(node, LogicalPlan::TableScan(scan) if test(&Source::of(scan).origin))));
    found.unwrap_or(true)
}

/// Work that is done before the main plan `P` runs.
#[derive(Clone)]
pub(super) struct Preparation<P> {
    pub number: usize,
    pub plan: P,
    pub purpose: Purpose<P>,
}

impl<P> Preparation<P> {
    pub fn map<Q>(self, mut change: impl FnMut(P) -> Result<Q>) -> Result<Preparation<Q>> {
        let plan = change(self.plan)?;
        let purpose = match self.purpose {
            Purpose::Value => Purpose::Value,
            Purpose::Spool => Purpose::Spool,
            Purpose::Recursion(next) => Purpose::Recursion(change(next)?),
        };
        Ok(Preparation { number: self.number, plan, purpose })
    }
}

#[derive(Clone)]
pub(super) enum Purpose<P> {
    /// One value, for the placeholder `value_name(number)`.
    Value,
    /// Rows that are read more than once.
    Spool,
    /// A spool that this plan adds to, round by round, until it finds nothing.
    Recursion(P),
}

pub(super) fn value_name(number: usize) -> String {
    format!("subquery {number}")
}

pub(super) fn placeholder(name: String, data_type: Arrow) -> Expr {
    Expr::Placeholder(Placeholder::new_with_field(name, Some(Arc::new(Field::new("", data_type, true)))))
}

pub(super) fn null(data_type: &Arrow) -> Result<Expr> {
    Ok(lit(ScalarValue::try_from(data_type)?))
}

pub(super) fn column(column: &Column) -> Expr {
    Expr::Column(column.clone())
}

pub(super) fn named(expr: Expr, name: &Column) -> Expr {
    if expr.try_as_col() == Some(name) {
        expr
    } else {
        expr.alias_qualified(name.relation.clone(), &name.name)
    }
}

/// A column's name as the user wrote it.
pub(super) fn label(column: &Column) -> &str {
    column.name.rsplit_once('#').map_or(&column.name, |(label, _)| label)
}

pub(super) fn contains(expr: &Expr, test: impl Fn(&Expr) -> bool) -> bool {
    expr.exists(|part| Ok(test(part))).unwrap_or(true)
}

/// Replaces the outermost parts of `expr` for which `with` has something.
pub(super) fn replace(expr: Expr, mut with: impl FnMut(&Expr) -> Result<Option<Expr>>) -> Result<Expr> {
    let replaced = expr.transform_down(|part| {
        Ok(match with(&part)? {
            Some(new) => Transformed::new(new, true, TreeNodeRecursion::Jump),
            None => Transformed::no(part),
        })
    });
    Ok(replaced?.data)
}

/// Rewrites `expr`, which reads a projection's output, to read its input.
pub(super) fn inline(expr: Expr, outputs: &[Column], definitions: &[Expr]) -> Result<Expr> {
    replace(expr, |part| {
        let position = part.try_as_col().and_then(|name| outputs.iter().position(|output| output == name));
        Ok(position.map(|position| definitions[position].clone().unalias()))
    })
}

/// Calls `visit` with every expression of every node.
pub(super) fn each_expr(plan: &LogicalPlan, visit: &mut impl FnMut(&Expr)) {
    let visited = plan.apply(|node| {
        node.apply_expressions(|expr| {
            expr.apply(|part| {
                visit(part);
                Ok(TreeNodeRecursion::Continue)
            })
        })
    });
    visited.expect("visiting cannot fail");
}

/// The column whose row hash `expr` shares, if there is one.
pub(super) fn hashed_column(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Column(column) => Some(column),
        Expr::Alias(alias) => hashed_column(&alias.expr),
        // Casts to these types only widen.
        Expr::Cast(cast) if cast.field.data_type().is_integer() || cast.field.data_type().is_decimal() => {
            hashed_column(&cast.expr)
        }
        _ => hashed_column(&Native::arguments_of(text::FOLD, expr)?[0]),
    }
}

pub(super) fn one_row() -> LogicalPlan {
    LogicalPlan::EmptyRelation(EmptyRelation {
        produce_one_row: true,
        schema: Arc::new(datafusion::common::DFSchema::empty()),
    })
}

pub(super) fn project(plan: LogicalPlan, exprs: impl IntoIterator<Item = Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs.into_iter().collect(), Arc::new(plan))?))
}

/// Adds columns to those that `plan` has.
pub(super) fn extend(plan: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    if exprs.is_empty() {
        return Ok(plan);
    }
    let kept = plan.schema().columns().into_iter().map(Expr::Column);
    project(plan, kept.chain(exprs))
}

pub(super) fn filter(plan: LogicalPlan, conditions: impl IntoIterator<Item = Expr>) -> LogicalPlan {
    match conjunction(conditions) {
        Some(condition) => LogicalPlan::Filter(Filter::new(condition, Arc::new(plan))),
        None => plan,
    }
}

pub(super) fn join(
    left: LogicalPlan,
    right: LogicalPlan,
    kind: JoinType,
    conditions: Vec<Expr>,
) -> Result<LogicalPlan> {
    let (left, right, condition) = (Arc::new(left), Arc::new(right), conjunction(conditions));
    let nulls = NullEquality::NullEqualsNothing;
    Ok(LogicalPlan::Join(Join::try_new(
        left,
        right,
        Vec::new(),
        condition,
        kind,
        JoinConstraint::On,
        nulls,
        false,
    )?))
}

pub(super) fn limit(plan: LogicalPlan, skip: Option<Expr>, fetch: Option<Expr>) -> LogicalPlan {
    LogicalPlan::Limit(Limit { skip: skip.map(Box::new), fetch: fetch.map(Box::new), input: Arc::new(plan) })
}

/// Whether `plan` is an aggregate without groups, which always gives one row.
pub(super) fn is_total(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty())
}
