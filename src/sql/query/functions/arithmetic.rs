//! `+ - * / MOD`, where a result that does not fit its type is an error.

use std::sync::Arc;

use ampdb_rows::{Code, DataType, Error, convert};
use arrow::{
    array::{Array, ArrayRef, AsArray, Decimal128Array},
    buffer::NullBuffer,
    compute::{kernels::numeric, try_binary},
    datatypes::{ArrowNativeTypeOp, ArrowPrimitiveType, Decimal128Type, Float32Type, Float64Type, i256},
    error::ArrowError,
};
use datafusion::{
    logical_expr::{Expr, Operator},
    physical_expr::ScalarFunctionExpr,
};

use super::Native;
use crate::query::error::{Failure, Result};

pub const NAMES: [(Operator, &str); 5] = [
    (Operator::Plus, "checked_add"),
    (Operator::Minus, "checked_subtract"),
    (Operator::Multiply, "checked_multiply"),
    (Operator::Divide, "checked_divide"),
    (Operator::Modulo, "checked_modulo"),
];

/// Where a decimal result that lies between two values goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rounding {
    TiesAway,
    TiesToEven,
    TowardZero,
}

impl Rounding {
    /// Whether a quotient moves away from zero, given the remainder's size and what that lacks of the divisor's.
    #[inline(always)]
    pub fn goes_up<N: PartialOrd>(self, is_odd: bool, rest: N, missing: N) -> bool {
        let tie_goes_up = (self == Self::TiesAway) | is_odd;
        (self != Self::TowardZero) & ((rest > missing) | (rest == missing) & tie_goes_up)
    }
}

/// Integer and float operands have the result's type. Decimal operands have any scale.
pub fn call(operator: Operator, left: Expr, right: Expr, result: DataType, rounding: Rounding) -> Expr {
    let (_, name) = NAMES.into_iter().find(|(known, _)| *known == operator).expect("an arithmetic operator");
    let kernel = move |arrays: &[ArrayRef], _| {
        let (left, right) = (&arrays[0], &arrays[1]);
        let computed = match result {
            DataType::Decimal { .. } => {
                decimals(operator, left.as_primitive(), right.as_primitive(), result, rounding)
            }
            DataType::Float => floats::<Float64Type>(operator, left, right),
            DataType::Real => floats::<Float32Type>(operator, left, right),
            _ => match operator {
                Operator::Plus => numeric::add(left, right),
                Operator::Minus => numeric::sub(left, right),
                Operator::Multiply => numeric::mul(left, right),
                Operator::Divide => numeric::div(left, right),
                _ => numeric::rem(left, right),
            },
        };
        computed.map_err(|error| match error {
            ArrowError::ArithmeticOverflow(_) => overflow(operator, result),
            other => other.into(),
        })
    };
    Native::new(name, result.arrow(), kernel).with_detail(format!("{rounding:?}")).call(vec![left, right])
}

/// How a call that `call` made rounds.
pub fn rounding_of(call: &ScalarFunctionExpr) -> Option<Rounding> {
    let function: &Native = call.fun().inner().downcast_ref()?;
    let all = [Rounding::TiesAway, Rounding::TiesToEven, Rounding::TowardZero];
    all.into_iter().find(|rounding| format!("{rounding:?}") == function.detail)
}

pub fn overflow(operation: impl std::fmt::Display, result: DataType) -> Failure {
    Error::new(
        Code::NumericOverflow,
        format!("numeric overflow: the result of {operation} does not fit {result}"),
    )
    .into()
}

fn floats<T>(operator: Operator, left: &ArrayRef, right: &ArrayRef) -> Result<ArrayRef, ArrowError>
where
    T: ArrowPrimitiveType<Native: Into<f64> + From<f32>>,
{
    let each = |a: T::Native, b: T::Native| {
        let result = match operator {
            Operator::Plus => a.add_wrapping(b),
            Operator::Minus => a.sub_wrapping(b),
            Operator::Multiply => a.mul_wrapping(b),
            Operator::Divide => a.div_checked(b)?,
            _ => a.mod_checked(b)?,
        };
        match result.into().is_infinite() && a.into().is_finite() && b.into().is_finite() {
            true => Err(ArrowError::ArithmeticOverflow(String::new())),
            // The processor's own NaN is negative, which Arrow would sort first.
            false if result.into().is_nan() => Ok(f32::NAN.into()),
            false => Ok(result),
        }
    };
    Ok(Arc::new(try_binary::<_, _, _, T>(left.as_primitive::<T>(), right.as_primitive::<T>(), each)?))
}

fn decimals(
    operator: Operator,
    left: &Decimal128Array,
    right: &Decimal128Array,
    result: DataType,
    rounding: Rounding,
) -> Result<ArrayRef, ArrowError> {
    let [left_scale, right_scale] = [left.scale(), right.scale()].map(i32::from);
    let scale = i32::from(result.scale().unwrap_or(0));
    // Powers of ten for the left operand, the right operand and, to divide by, the result.
    let shifts = match operator {
        Operator::Multiply => [0, 0, left_scale + right_scale - scale],
        Operator::Divide => [scale + right_scale - left_scale, 0, 0],
        _ => [scale - left_scale, scale - right_scale, 0],
    };
    let largest = *result.range().expect("decimals have a range").end();
    let nulls = NullBuffer::union(left.nulls(), right.nulls());
    let values = match small_decimals(operator, left.values(), right.values(), shifts, rounding, largest) {
        Some(values) => Decimal128Array::new(values.into(), nulls),
        None => {
            let narrow = shifts.map(|shift| 10_i128.checked_pow(shift as u32));
            let wide = shifts.map(|shift| i256::from(10).wrapping_pow(shift as u32));
            try_binary::<_, _, _, Decimal128Type>(left, right, |a, b| {
                let quick = match narrow {
                    [Some(x), Some(y), Some(z)] => exact(operator, a, b, [x, y, z], rounding).ok(),
                    _ => None,
                };
                let value = match quick {
                    Some(value) => Some(value),
                    None => {
                        exact(operator, i256::from_i128(a), i256::from_i128(b), wide, rounding)?.to_i128()
                    }
                };
                let value = value.filter(|value| (-largest..=largest).contains(value));
                value.ok_or_else(|| ArrowError::ArithmeticOverflow(String::new()))
            })?
        }
    };
    Ok(Arc::new(values.with_data_type(result.arrow())))
}

/// The usual case, with no check for each row: operands of 64 bits, whose results cannot wrap 128.
fn small_decimals(
    operator: Operator,
    left: &[i128],
    right: &[i128],
    shifts: [i32; 3],
    rounding: Rounding,
    largest: i128,
) -> Option<Vec<i128>> {
    let [x, y, z] = shifts.map(|shift| 10_i64.checked_pow(shift as u32).map(i128::from));
    let (x, y, mut fits) = (x?, y?, true);
    let pairs = left.iter().zip(right).map(|(&a, &b)| {
        let (small_a, small_b) = (i128::from(a as i64), i128::from(b as i64));
        fits &= (small_a == a) & (small_b == b);
        (small_a, small_b)
    });
    let values: Vec<_> = match operator {
        Operator::Plus => pairs.map(|(a, b)| a * x + b * y).collect(),
        Operator::Minus => pairs.map(|(a, b)| a * x - b * y).collect(),
        Operator::Multiply if z == Some(1) => pairs.map(|(a, b)| a * b).collect(),
        Operator::Divide if right.iter().all(|&b| (1..=i64::MAX.into()).contains(&b)) => {
            let quotient = |(a, b): (i128, i128)| {
                let (quotient, rest) = convert::divide(a * x, b);
                quotient
                    + a.signum() * i128::from(rounding.goes_up(quotient & 1 == 1, rest.abs(), b - rest.abs()))
            };
            pairs.map(quotient).collect()
        }
        _ => return None,
    };
    (fits && values.iter().all(|value| value.abs() <= largest)).then_some(values)
}

fn exact<N: ArrowNativeTypeOp>(
    operator: Operator,
    a: N,
    b: N,
    [x, y, z]: [N; 3],
    rounding: Rounding,
) -> Result<N, ArrowError> {
    let (a, b) = (a.mul_checked(x)?, b.mul_checked(y)?);
    match operator {
        Operator::Plus => a.add_checked(b),
        Operator::Minus => a.sub_checked(b),
        Operator::Multiply => rounded_quotient(a.mul_checked(b)?, z, rounding),
        Operator::Divide => rounded_quotient(a, b, rounding),
        _ => a.mod_checked(b),
    }
}

fn rounded_quotient<N: ArrowNativeTypeOp>(
    dividend: N,
    divisor: N,
    rounding: Rounding,
) -> Result<N, ArrowError> {
    let size = |number: N| if number.is_lt(N::ZERO) { number.neg_checked() } else { Ok(number) };
    let quotient = dividend.div_checked(divisor)?;
    let rest = size(dividend.sub_wrapping(quotient.mul_wrapping(divisor)))?;
    let missing = size(divisor)?.sub_wrapping(rest);
    let is_odd = !quotient.mod_wrapping(N::ONE.add_wrapping(N::ONE)).is_zero();
    if !rounding.goes_up(is_odd, rest, missing) {
        Ok(quotient)
    } else if dividend.is_lt(N::ZERO) == divisor.is_lt(N::ZERO) {
        quotient.add_checked(N::ONE)
    } else {
        quotient.sub_checked(N::ONE)
    }
}
