//! Keeps DataFusion from dropping grouping keys.
//!
//! It drops a key that nothing selects if it believes that the other keys determine it. Above a join with
//! a grouped subquery it believes that wrongly, so it is shown no dependencies between columns.

use std::sync::Arc;

use datafusion::{
    common::{DFSchema, FunctionalDependencies, Result, tree_node::Transformed},
    logical_expr::{Expr, LogicalPlan, Projection},
    optimizer::{OptimizerConfig, OptimizerRule, optimizer::ApplyOrder},
};

/// It must run just before `OptimizeProjections`, since other rules work the dependencies out again.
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
