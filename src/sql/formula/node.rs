//! The expressions that need no query engine. Types are settled when they are bound.

use std::cmp::Ordering;

use ampdb_rows::{Code, DataType, Error, Result, Rounding, Row, Value, convert, fold};

use super::Context;

pub(super) enum Node {
    Constant(Row),
    Column(usize),
    Parameter(usize),
    /// The statement's time in microseconds, rounded down to a multiple of `step` and divided by `unit`.
    Now {
        step: i64,
        unit: i64,
    },
    /// Both sides are floats, or exact numbers whose scales suit the operator.
    Arithmetic(Operator, Box<[Node; 2]>, DataType),
    Compare(fn(Ordering) -> bool, Collation, Box<[Node; 2]>),
    /// AND if `false` decides it, OR if `true` does.
    Logic {
        decides: bool,
        terms: Vec<Node>,
    },
    /// From one type to another: between exact numbers, or between kinds of text.
    Convert(Box<Node>, DataType, DataType),
    Not(Box<Node>),
    IsNull(Box<Node>),
    Coalesce(Vec<Node>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operator {
    Add,
    Subtract,
    Multiply,
}

#[derive(Clone, Copy)]
pub(super) enum Collation {
    Exact,
    IgnoreBlanks,
    IgnoreCase,
}

pub(super) fn truth(value: Value) -> Option<bool> {
    if let Value::Int(truth) = value { Some(truth != 0) } else { None }
}

fn boolean(truth: Option<bool>) -> Value<'static> {
    truth.map_or(Value::Null, |truth| Value::Int(truth.into()))
}

impl Node {
    pub fn constant(value: Value) -> Node {
        Node::Constant([value].into_iter().collect())
    }

    pub fn evaluate<'a>(&'a self, row: &'a [Value], context: &'a Context) -> Result<Value<'a>> {
        Ok(match self {
            Node::Constant(value) => value.get(0),
            Node::Column(position) => row[*position],
            Node::Parameter(position) => context.params[*position],
            Node::Now { step, unit } => Value::Int((context.now / step * step / unit).into()),
            Node::Arithmetic(operator, sides, data_type) => {
                let (left, right) = (sides[0].evaluate(row, context)?, sides[1].evaluate(row, context)?);
                calculate(*operator, left, right, *data_type).ok_or_else(|| {
                    Error::new(Code::NumericOverflow, format!("a result is out of range for {data_type}"))
                })?
            }
            Node::Compare(accepts, collation, sides) => {
                let (left, right) = (sides[0].evaluate(row, context)?, sides[1].evaluate(row, context)?);
                boolean(compare(left, right, *collation).map(accepts))
            }
            Node::Logic { decides, terms } => {
                let mut outcome = Some(!decides);
                for term in terms {
                    match truth(term.evaluate(row, context)?) {
                        Some(truth) if truth == *decides => return Ok(boolean(Some(truth))),
                        None => outcome = None,
                        Some(_) => {}
                    }
                }
                boolean(outcome)
            }
            Node::Convert(inner, from, to) => {
                let given = inner.evaluate(row, context)?;
                match (given, convert::value(given, *from, *to, Rounding::Refuse, &mut Vec::new())?) {
                    // A CHAR is the same text without its trailing blanks.
                    (Value::Bytes(text), Value::Bytes(kept)) => Value::Bytes(&text[..kept.len()]),
                    (_, Value::Int(number)) => Value::Int(number),
                    _ => Value::Null,
                }
            }
            Node::Not(inner) => boolean(truth(inner.evaluate(row, context)?).map(|truth| !truth)),
            Node::IsNull(inner) => boolean(Some(inner.evaluate(row, context)?.is_null())),
            Node::Coalesce(choices) => {
                let mut values = choices.iter().map(|choice| choice.evaluate(row, context));
                values.find(|value| !matches!(value, Ok(Value::Null))).unwrap_or(Ok(Value::Null))?
            }
        })
    }
}

/// `None` is an overflow.
fn calculate(operator: Operator, left: Value, right: Value, data_type: DataType) -> Option<Value<'static>> {
    match (left, right) {
        (Value::Int(left), Value::Int(right)) => {
            let result = match operator {
                Operator::Add => left.checked_add(right),
                Operator::Subtract => left.checked_sub(right),
                Operator::Multiply => left.checked_mul(right),
            }?;
            data_type.range()?.contains(&result).then_some(Value::Int(result))
        }
        (Value::Float(left), Value::Float(right)) => {
            let result = match operator {
                Operator::Add => left + right,
                Operator::Subtract => left - right,
                Operator::Multiply => left * right,
            };
            (result.is_finite() || !left.is_finite() || !right.is_finite()).then_some(Value::Float(result))
        }
        _ => Some(Value::Null),
    }
}

fn compare(left: Value, right: Value, collation: Collation) -> Option<Ordering> {
    Some(match (left, right) {
        (Value::Int(left), Value::Int(right)) => left.cmp(&right),
        // NaN equals itself and is above every number.
        (Value::Float(left), Value::Float(right)) => {
            left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
        }
        (Value::Bytes(left), Value::Bytes(right)) => {
            let [left_text, right_text] = match collation {
                Collation::Exact => return Some(left.cmp(right)),
                _ => [left, right].map(String::from_utf8_lossy),
            };
            match collation {
                Collation::IgnoreCase => fold(&left_text).cmp(&fold(&right_text)),
                _ => left_text.trim_end_matches(' ').cmp(right_text.trim_end_matches(' ')),
            }
        }
        _ => return None,
    })
}
