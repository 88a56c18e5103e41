//! Applies a scan's conjuncts to a page, and says which pages need not be read at all.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ampdb_rows::{Code, Error, Result, Table};
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column};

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

    fn ranges<'a>(&'a self, program: &'a Program) -> impl Iterator<Item = (NodeId, &'a Limits)> {
        self.conjuncts.iter().filter_map(|&id| program.as_range(id))
    }

    /// Columns, each with the range that a row's ordinal must be in.
    pub fn column_ranges(&self, program: &Program) -> Vec<(usize, Limits)> {
        let of_column = |(input, range): (_, &Limits)| Some((program.as_column(input)?, range.clone()));
        self.ranges(program).filter_map(of_column).collect()
    }

    /// Narrows `hashes` by the tests on `HASHBUCKET(HASHROW(primary index))`. `columns` are the scan's.
    pub fn narrow_hashes(
        &self,
        program: &Program,
        table: &Table,
        columns: &[usize],
        hashes: RangeInclusive<u32>,
    ) -> Option<RangeInclusive<u32>> {
        let (mut low, mut high) = (i64::from(*hashes.start()), i64::from(*hashes.end()));
        for (input, buckets) in self.ranges(program) {
            if is_own_bucket(program.expression(input), table, columns) {
                low = low.max(buckets.start().saturating_mul(1 << 16));
                high = high.min(buckets.end().saturating_mul(1 << 16).saturating_add(0xFFFF));
            }
        }
        (low <= high).then_some(low as u32..=high as u32)
    }
}

fn is_own_bucket(expression: &Expression, table: &Table, columns: &[usize]) -> bool {
    fn arguments<'a>(expression: &'a Expression, function: &str) -> Option<&'a [Expression]> {
        expression
            .downcast_ref::<ScalarFunctionExpr>()
            .filter(|call| call.name() == function)
            .map(|call| call.args())
    }
    let widened = expression.downcast_ref::<CastExpr>().filter(|cast| cast.cast_type().is_integer());
    let Some([hash]) = arguments(widened.map_or(expression, CastExpr::expr), "hashbucket") else {
        return false;
    };
    let position =
        |argument: &Expression| argument.downcast_ref::<Column>().map(|column| columns[column.index()]);
    !table.primary_index.is_empty()
        && arguments(hash, "hashrow")
            .is_some_and(|key| key.iter().map(position).eq(table.primary_index.iter().copied().map(Some)))
}
