//! Applies a scan's conjuncts to a page, and says which pages need not be read at all.

use std::sync::Arc;

use ampdb_rows::{Code, Error, Result};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::expressions::BinaryExpr;

use super::expression::{Expression, NodeId, Program};
use super::selection::Selection;
use super::vector::Limits;

/// Once fewer than one row in this many are left, fetching their values one by one beats unpacking all.
const SPARSE: usize = 32;

pub struct Filter {
    /// In the order written, which is the order for those that can fail.
    conjuncts: Vec<NodeId>,
    /// Places in `conjuncts`, cheapest first.
    native_order: Vec<usize>,
}

impl Filter {
    pub fn new(program: &mut Program, filters: &[Expression]) -> Result<Self> {
        let mut conjuncts: Vec<NodeId> = Vec::new();
        for filter in filters {
            let id = program.add(filter)?;
            let column = |id| program.as_range(id).and_then(|(input, _)| program.as_column(input));
            // Two ends of a range become one test.
            match conjuncts.iter_mut().find(|other| column(id).is_some() && column(**other) == column(id)) {
                Some(other) => {
                    let both =
                        BinaryExpr::new(program.expression(*other).clone(), Operator::And, filter.clone());
                    *other = program.add(&(Arc::new(both) as Expression))?;
                }
                None => conjuncts.push(id),
            }
        }
        let mut native_order: Vec<_> = (0..conjuncts.len()).collect();
        native_order.sort_by_key(|&place| program.reads_text(conjuncts[place]));
        Ok(Self { conjuncts, native_order })
    }

    pub fn apply(&self, program: &Program, selection: &mut Selection) -> Result<()> {
        let mut declined = Vec::new();
        for &place in &self.native_order {
            if selection.count() == 0 {
                return Ok(());
            }
            selection.compact_below(SPARSE);
            match program.evaluate(self.conjuncts[place], selection).and_then(|vector| vector.is(true)) {
                Some(passed) => selection.keep(passed),
                None => declined.push(place),
            }
        }
        declined.sort_unstable();
        for place in declined {
            if selection.count() == 0 {
                break;
            }
            selection.compact();
            let passed = program.interpret(self.conjuncts[place], selection)?.is(true);
            selection.keep(passed.ok_or_else(|| Error::new(Code::Internal, "a filter is not boolean"))?);
        }
        Ok(())
    }

    /// Columns, each with the range that a row's ordinal must be in.
    pub fn column_ranges(&self, program: &Program) -> Vec<(usize, Limits)> {
        let of_column = |(input, range): (_, &Limits)| Some((program.as_column(input)?, range.clone()));
        self.conjuncts.iter().filter_map(|&id| program.as_range(id)).filter_map(of_column).collect()
    }
}
