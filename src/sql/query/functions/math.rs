//! Functions of floats that have no result for some arguments, where DataFusion would give NaN or infinity.

use std::sync::Arc;

use ampdb_rows::{Code, DataType, Value};
use arrow::{
    array::{Array, ArrayRef, AsArray, Float64Array},
    buffer::NullBuffer,
    datatypes::{DataType as Arrow, Float64Type},
};
use datafusion::logical_expr::Expr;

use super::{Native, arithmetic::overflow, int};
use crate::query::error::fail;

type Function = fn(f64, f64) -> f64;

/// Each with its count of arguments. A function of one gets it twice.
const FUNCTIONS: [(&str, usize, Function); 14] = [
    ("acos", 1, |x, _| x.acos()),
    ("acosh", 1, |x, _| x.acosh()),
    ("asin", 1, |x, _| x.asin()),
    ("atanh", 1, |x, _| x.atanh()),
    ("cosh", 1, |x, _| x.cosh()),
    ("exp", 1, |x, _| x.exp()),
    ("ln", 1, |x, _| x.ln()),
    ("log", 1, |x, _| x.log10()),
    ("log", 2, |base, x| x.log2() / base.log2()),
    ("log10", 1, |x, _| x.log10()),
    ("log2", 1, |x, _| x.log2()),
    ("power", 2, f64::powf),
    ("sinh", 1, |x, _| x.sinh()),
    ("sqrt", 1, |x, _| x.sqrt()),
];

/// The function of FLOAT arguments with this name, if it is one of these.
pub fn checked(name: &str, arguments: usize) -> Option<Native> {
    let (name, _, function) = FUNCTIONS.into_iter().find(|known| (known.0, known.1) == (name, arguments))?;
    let kernel = move |arrays: &[ArrayRef], rows| {
        let [left, right] = [0, arrays.len() - 1].map(|side| arrays[side].as_primitive::<Float64Type>());
        let (nulls, mut results) = (NullBuffer::union(left.nulls(), right.nulls()), Vec::with_capacity(rows));
        for (row, (&x, &y)) in left.values().iter().zip(right.values()).enumerate() {
            let result = function(x, y);
            if !result.is_finite()
                && x.is_finite()
                && y.is_finite()
                && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))
            {
                let shown = if arguments == 1 { format!("{x}") } else { format!("{x}, {y}") };
                let call = format!("{}({shown})", name.to_uppercase());
                return match result.is_nan() || x == 0.0 || y == 0.0 {
                    true => fail(Code::BadParameter, format!("{call} is not defined")),
                    false => Err(overflow(call, DataType::Float)),
                };
            }
            results.push(if result.is_nan() { f64::NAN } else { result });
        }
        Ok(Arc::new(Float64Array::new(results.into(), nulls)) as ArrayRef)
    };
    Some(Native::new(name, Arrow::Float64, kernel))
}

/// WIDTH_BUCKET(value, first, last, count) of three floats and an integer. Outside the bounds are 0 and count + 1.
pub fn bucket(arguments: Vec<Expr>) -> Expr {
    let function = Native::by_row("width_bucket", DataType::BigInt, |values, column| match *values {
        [Value::Float(value), Value::Float(first), Value::Float(last), count]
            if first != last && int(count) > 0 =>
        {
            let before = (int(count) as f64 * (value - first) / (last - first)).floor();
            column.push(Value::Int((before as i128).clamp(-1, int(count)) + 1));
            Ok(())
        }
        _ => fail(Code::BadParameter, "WIDTH_BUCKET needs two different bounds and at least one bucket"),
    });
    function.call(arguments)
}

/// The integer that lies `fraction` of the way through those from `low` to `high`. The fraction is below 1.
pub fn between(fraction: Expr, low: Expr, high: Expr) -> Expr {
    let function = Native::by_row("between", DataType::BigInt, |values, column| {
        let Value::Float(fraction) = values[0] else { unreachable!("the fraction is a FLOAT") };
        let (low, high) = (int(values[1]), int(values[2]));
        let number = low + (fraction * (high - low + 1) as f64).floor() as i128;
        column.push(Value::Int(number.clamp(low.min(high), low.max(high))));
        Ok(())
    });
    function.call(vec![fraction, low, high])
}
