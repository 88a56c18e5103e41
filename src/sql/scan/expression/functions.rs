//! Native arithmetic and the functions of numbers. Each declines wherever a row could fail.

use datafusion::logical_expr::Operator;

use crate::query::Rounding;
use crate::scan::vector::kernels::{fold, map, zip};
use crate::scan::vector::{Buffer, Data, Integers, Limits, Mask, for_lanes, widen};

#[derive(Clone, Copy)]
pub enum Unary {
    Abs,
    Floor,
    Ceil,
    Sqrt,
}

pub fn exact(
    operator: Operator,
    rounding: Rounding,
    a: &Integers,
    b: &Integers,
    limits: &Limits,
) -> Option<Integers> {
    let constant = b.as_constant().filter(|_| rounding == Rounding::TowardZero);
    let result = match (operator, constant) {
        (Operator::Plus, _) => return a.add(b, limits),
        (Operator::Minus, _) => return a.subtract(b, limits),
        (Operator::Multiply, _) => return a.multiply(b, limits),
        _ if b.min <= 0 => return None,
        (Operator::Divide, Some(divisor)) => a.divide(divisor),
        (Operator::Divide, None) => quotients(a, b, rounding),
        (_, Some(divisor)) => a.remainder(divisor),
        (_, None) => {
            let lanes = zip(&a.to_wide(), &b.to_wide(), |a, b| a % b);
            Integers::wide(lanes, a.min.clamp(1 - b.max, 0), a.max.clamp(0, b.max - 1))
        }
    };
    result.linear(1, 0, limits)
}

/// The divisors are positive.
fn quotients(a: &Integers, b: &Integers, rounding: Rounding) -> Integers {
    let divide = move |a: i64, b: i64| {
        let (quotient, rest) = (a / b, (a % b).abs());
        quotient + a.signum() * i64::from(rounding.goes_up(quotient & 1 == 1, rest, b - rest))
    };
    let (min, max) = (divide(a.min.min(0), b.min), divide(a.max.max(0), b.min));
    Integers::wide(zip(&a.to_wide(), &b.to_wide(), divide), min, max)
}

pub fn inexact(
    operator: Operator,
    real: bool,
    a: &[f64],
    b: &[f64],
    valid: Option<&Mask>,
) -> Option<Buffer<f64>> {
    let mut results = match operator {
        Operator::Plus => zip(a, b, |a, b| a + b),
        Operator::Minus => zip(a, b, |a, b| a - b),
        Operator::Multiply => zip(a, b, |a, b| a * b),
        _ => zip(a, b, |a, b| a / b),
    };
    if let (Some(valid), Operator::Divide) = (valid, operator) {
        results = zip(&results, valid, |result, set| if set != 0 { result } else { 0.0 });
    }
    if real {
        results = map(&results, |result| f64::from(result as f32));
    }
    finite(results)
}

/// Overflow, division by zero and the root of a negative number are errors, which show as other results.
fn finite(results: Buffer<f64>) -> Option<Buffer<f64>> {
    // A carry into the sign bit comes only from an exponent of all ones.
    let carried = fold(&results, 0, |any: u64, result| any | (result.abs().to_bits() + (1 << 52)));
    (carried >> 63 == 0).then_some(results)
}

/// `limits` are those of an exact result.
pub fn unary(function: Unary, data: &Data, limits: Option<&Limits>) -> Option<Data> {
    Some(match (function, data) {
        (Unary::Abs, Data::Floats(floats)) => Data::Floats(map(floats, f64::abs)),
        (Unary::Floor, Data::Floats(floats)) => Data::Floats(map(floats, f64::floor)),
        (Unary::Ceil, Data::Floats(floats)) => Data::Floats(map(floats, f64::ceil)),
        (Unary::Sqrt, Data::Floats(floats)) => Data::Floats(finite(map(floats, f64::sqrt))?),
        (Unary::Abs, Data::Integers(values)) => {
            let negated = values.linear(-1, 0, limits?)?;
            Data::Integers(values.select(&values.within(&(0..=i64::MAX)), &negated))
        }
        _ => return None,
    })
}

pub fn to_floats(integers: &Integers, divisor: f64) -> Option<Buffer<f64>> {
    let exact = integers.magnitude() < 1 << f64::MANTISSA_DIGITS;
    exact.then(|| for_lanes!(integers, |values| map(&values, move |value| widen(value) as f64 / divisor)))
}
