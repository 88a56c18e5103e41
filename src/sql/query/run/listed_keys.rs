//! Finds the values that a scan's filters list for the primary index. Only their hashes' pages need be read.

use ampdb_rows::{DataType, Table, hash};
use arrow::array::ArrayRef;
use datafusion::{
    common::ScalarValue,
    logical_expr::{BinaryExpr, Expr, Operator},
};

use crate::query::logical::hashed_column;

/// The values that `test` allows a column, if it names them all.
fn values<'e>(test: &'e Expr, column: &str) -> Option<Vec<&'e ScalarValue>> {
    let is_key = |side: &Expr| hashed_column(side).is_some_and(|key| key.name == column);
    match test {
        Expr::InList(test) if !test.negated && is_key(&test.expr) => {
            test.list.iter().map(Expr::as_literal).collect()
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) => {
            Some(vec![if is_key(left) { right } else { is_key(right).then_some(left)? }.as_literal()?])
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
            Some([values(left, column)?, values(right, column)?].concat())
        }
        _ => None,
    }
}

/// Sorted, in the high halves. `filters` have no placeholder.
pub(super) fn hashes(table: &Table, filters: &[Expr]) -> Option<Vec<u64>> {
    let [position] = table.primary_index[..] else { return None };
    let values = filters.iter().find_map(|test| values(test, table.columns[position].name.as_str()))?;
    let values = ScalarValue::iter_to_array(values.into_iter().cloned()).ok()?;
    DataType::from_arrow(values.data_type()).filter(|ours| ours.arrow() == *values.data_type())?;
    Some(sorted_hashes(values))
}

pub(super) fn sorted_hashes(values: ArrayRef) -> Vec<u64> {
    let mut hashes: Vec<_> = hash::of_arrays(&[values]).iter().map(|hash| u64::from(hash.0) << 32).collect();
    hashes.sort_unstable();
    hashes
}
