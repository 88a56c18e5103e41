//! Optimizer rules that keep DataFusion's own from giving wrong answers.

use std::sync::Arc;

use datafusion::{
    common::{DFSchema, FunctionalDependencies, NullEquality, Result, tree_node::Transformed},
    logical_expr::{Expr, LogicalPlan, Operator, Projection, binary_expr, utils::conjunction},
    optimizer::{OptimizerConfig, OptimizerRule, optimizer::ApplyOrder},
};

/// DataFusion drops a grouping key that nothing selects if it believes that the other keys determine it. Above a
/// join with a grouped subquery it believes that wrongly, so it is shown no dependencies between columns.
///
/// This must run just before `OptimizeProjections`, since other rules work the dependencies out again.
#[derive(Debug)]
pub(super) struct KeepGroupKeys;

impl OptimizerRule for KeepGroupKeys {
    fn name(&self) -> &str {
        "keep_group_keys"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Aggregate(mut aggregate)
                if !aggregate.input.schema().functional_dependencies().is_empty() =>
            {
                let schema = DFSchema::clone(aggregate.input.schema())
                    .with_functional_dependencies(FunctionalDependencies::empty())?;
                let columns = schema.columns().into_iter().map(Expr::Column).collect();
                let input = Projection::try_new_with_schema(columns, aggregate.input, Arc::new(schema))?;
                aggregate.input = Arc::new(LogicalPlan::Projection(input));
                Ok(Transformed::yes(LogicalPlan::Aggregate(aggregate)))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}

/// DataFusion makes IS NOT DISTINCT FROM a join's key by having all the join's keys match NULLs, those too
/// that it finds later. So such keys are made conditions again, just after `ExtractEquijoinPredicate`.
#[derive(Debug)]
pub(super) struct KeepKeysStrict;

impl OptimizerRule for KeepKeysStrict {
    fn name(&self) -> &str {
        "keep_keys_strict"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        match plan {
            LogicalPlan::Join(mut join) if join.null_equality == NullEquality::NullEqualsNull => {
                let same = |(left, right)| binary_expr(left, Operator::IsNotDistinctFrom, right);
                join.filter = conjunction(join.on.drain(..).map(same).chain(join.filter.take()));
                join.null_equality = NullEquality::NullEqualsNothing;
                Ok(Transformed::yes(LogicalPlan::Join(join)))
            }
            other => Ok(Transformed::no(other)),
        }
    }
}
