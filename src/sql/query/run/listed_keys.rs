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
    let to_array = |alike: &[&ScalarValue]| {
        let array = ScalarValue::iter_to_array(alike.iter().copied().cloned()).ok()?;
        (DataType::from_arrow(array.data_type())?.arrow() == *array.data_type()).then_some(array)
    };
    // Each side of an OR has a type of its own, and one array would give all decimals the first one's scale.
    let arrays = values.chunk_by(|a, b| a.data_type() == b.data_type()).map(to_array);
    Some(sorted_hashes(arrays.collect::<Option<Vec<_>>>()?))
}

pub(super) fn sorted_hashes(values: impl IntoIterator<Item = ArrayRef>) -> Vec<u64> {
    let hashes = values.into_iter().flat_map(|array| hash::of_arrays(&[array]));
    let mut hashes: Vec<_> = hashes.map(|hash| u64::from(hash.0) << 32).collect();
    hashes.sort_unstable();
    hashes
}
