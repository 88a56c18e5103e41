//! Where the engine keeps a partitioned table's runs apart. No answer depends on it.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use ampdb_rows::{Result, Table};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, visit_expressions};

use super::{Planner, expressions, ranges};
use crate::parser;
use crate::schema::{Scheme, TableRules};

impl Planner<'_> {
    /// Present if the first level's partitions are ranges of one column that is stored as an integer.
    pub(super) fn boundaries(
        &self,
        table: &Table,
        rules: &TableRules,
    ) -> Result<Option<ampdb_rows::Partitioning>> {
        let Some(partitioning) = rules.partitioning.first() else { return Ok(None) };
        let columns = expressions::columns_of(&partitioning.condition())?;
        let column = table.columns.iter().find(|column| columns == [column.name.clone()]);
        let Some(column) = column.filter(|column| ranges::is_discrete(column.data_type)) else {
            return Ok(None);
        };
        let mut starts = BTreeSet::new();
        match &partitioning.scheme {
            Scheme::Range { value, ranges } if matches!(parser::expression(value)?, Expr::Identifier(_)) => {
                for span in self.stored_spans(ranges, column.data_type)? {
                    starts.extend(span.starts().chain(span.last.checked_add(1)));
                }
            }
            Scheme::Range { .. } => {}
            Scheme::Case { conditions } => {
                let tests =
                    conditions.iter().map(|text| parser::expression(text)).collect::<Result<Vec<_>>>()?;
                let _ = visit_expressions(&tests, |test| {
                    for (bound, past) in cuts(test) {
                        starts.extend(self.integer(bound, column.data_type).map(|bound| bound + past));
                    }
                    ControlFlow::<()>::Continue(())
                });
            }
        }
        let starts: Vec<i64> = starts.into_iter().filter_map(|start| start.try_into().ok()).collect();
        Ok((!starts.is_empty()).then_some(ampdb_rows::Partitioning { column: column.id, starts }))
    }
}

/// Where a test of a column changes its answer: at a bound, or 1 past it.
fn cuts(test: &Expr) -> Vec<(&Expr, i128)> {
    match test {
        Expr::BinaryOp { left, op, right } if matches!(**left, Expr::Identifier(_)) => match op {
            BinaryOperator::Lt | BinaryOperator::GtEq => vec![(right, 0)],
            BinaryOperator::Gt | BinaryOperator::LtEq => vec![(right, 1)],
            BinaryOperator::Eq | BinaryOperator::NotEq => vec![(right, 0), (right, 1)],
            _ => Vec::new(),
        },
        Expr::Between { expr, low, high, .. } if matches!(**expr, Expr::Identifier(_)) => {
            vec![(low, 0), (high, 1)]
        }
        _ => Vec::new(),
    }
}
