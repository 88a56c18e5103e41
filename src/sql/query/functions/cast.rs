//! The casts that can fail. They follow the same rules as storing a value in a column.

use ampdb_rows::{ColumnBuilder, DataType, Rounding, Value, convert};
use arrow::array::ArrayRef;
use datafusion::logical_expr::Expr;

use super::Native;

pub const CHECKED: &str = "checked_cast";

pub fn checked(value: Expr, to: DataType) -> Expr {
    let kernel = move |arrays: &[ArrayRef], _| Ok(convert::array(&arrays[0], to, Rounding::Nearest)?);
    Native::new(CHECKED, to.arrow(), kernel).with_detail(to).call(vec![value])
}

/// TRYCAST: NULL for a value that does not convert.
pub fn lenient(value: Expr, from: DataType, to: DataType) -> Expr {
    let each = move |values: &[Value<'_>], column: &mut ColumnBuilder| {
        column.push(
            convert::value(values[0], from, to, Rounding::Nearest, &mut Vec::new()).unwrap_or(Value::Null),
        );
        Ok(())
    };
    Native::by_row("trycast", to, each).with_detail(to).call(vec![value])
}
