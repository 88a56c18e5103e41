//! The native tier.

use datafusion::logical_expr::Operator;

use super::functions::{self, exact, inexact, to_floats};
use super::{NodeId, Operation, Program};
use crate::query::key_filter_of;
use crate::scan::selection::Selection;
use crate::scan::vector::kernels::map;
use crate::scan::vector::mask::byte;
use crate::scan::vector::{ANY, Data, Integers, Limits, Mask, Vector, float_ordinal, for_lanes, widen};

/// Takes two operands, and the lanes where neither is NULL.
type Binary<'a> = dyn Fn(&Vector, &Vector, Option<&Mask>) -> Option<Data> + 'a;

impl Program {
    /// The node's value in each of the selection's lanes, or `None` if it is left to DataFusion.
    pub fn evaluate(&self, id: NodeId, selection: &Selection) -> Option<Vector> {
        let node = &self.nodes[id.0];
        let operate = || self.operate(&node.operation, selection);
        let look_up = || node.lookup.as_ref()?.apply(&node.expression, &self.schema, selection);
        let compute =
            || if node.prefers_operation { operate().or_else(look_up) } else { look_up().or_else(operate) };
        if node.shared { selection.remember(id, compute) } else { compute() }
    }

    /// The lanes that are not NULL, for which a column's values need not be decoded.
    pub fn validity(&self, id: NodeId, selection: &Selection) -> Option<Option<Mask>> {
        match self.as_column(id) {
            Some(column) => Some(selection.validity(column)),
            None => self.evaluate(id, selection).map(|vector| vector.valid),
        }
    }

    fn operate(&self, operation: &Operation, selection: &Selection) -> Option<Vector> {
        let get = |id: &NodeId| self.evaluate(*id, selection);
        let unary = |id, f: &dyn Fn(&Vector) -> Option<Data>| {
            let input = get(id)?;
            Some(Vector { data: f(&input)?, valid: input.valid })
        };
        let binary = |a, b, f: &Binary| {
            let (a, b) = (get(a)?, get(b)?);
            let valid = Mask::both(a.valid.as_ref(), b.valid.as_ref());
            Some(Vector { data: f(&a, &b, valid.as_ref())?, valid })
        };
        match operation {
            Operation::Column(column) => selection.vector(*column),
            Operation::Constant(value) => Some(value.repeat(selection.len())),
            Operation::Exact { operator, rounding, operands: [(a, a_factor), (b, b_factor)], limits } => {
                binary(a, b, &|a, b, _| {
                    let (a, b) = (
                        a.integers()?.linear(*a_factor, 0, &ANY)?,
                        b.integers()?.linear(*b_factor, 0, &ANY)?,
                    );
                    exact(*operator, *rounding, &a, &b, limits).map(Data::Integers)
                })
            }
            Operation::Float { operator, real, operands: [a, b] } => binary(a, b, &|a, b, valid| {
                inexact(*operator, *real, a.floats()?, b.floats()?, valid).map(Data::Floats)
            }),
            Operation::Rescale { input, factor, limits } => {
                unary(input, &|input| input.integers()?.linear(*factor, 0, limits).map(Data::Integers))
            }
            Operation::ToFloat { input, divisor } => {
                unary(input, &|input| to_floats(input.integers()?, *divisor).map(Data::Floats))
            }
            Operation::Unary { function, input, limits } => {
                unary(input, &|input| functions::unary(*function, &input.data, limits.as_ref()))
            }
            Operation::Extreme { greatest, operands } => {
                let operator = if *greatest { Operator::Gt } else { Operator::Lt };
                let mut all = operands.iter().map(|id| get(id).filter(|vector| vector.valid.is_none()));
                let first = all.next()??;
                all.try_fold(first, |best, next| {
                    let next = next?;
                    next.select(&compare(operator, next.integers()?, best.integers()?), &best)
                })
            }
            Operation::Same(input) => get(input),
            Operation::Within { input, range } => self
                .test_stored(*input, range, selection)
                .or_else(|| unary(input, &|input| within(input, range).map(Data::Booleans))),
            Operation::OneOf { input, ordinals } => unary(input, &|input| {
                let integers = input.integers()?;
                let hits = ordinals.iter().map(|&value| integers.within(&(value..=value)));
                hits.reduce(|a, b| a.or(&b)).map(Data::Booleans)
            }),
            Operation::Joins { input, test } => unary(input, &|input| {
                let (_, keys) = key_filter_of(test)?;
                let may_join = |key| keys.may_contain(key);
                let lanes =
                    for_lanes!(input.integers()?, |lanes| Mask::test(&lanes, |key| may_join(widen(key))));
                Some(Data::Booleans(lanes))
            }),
            Operation::Compare { operator, operands: [a, b] } => binary(a, b, &|a, b, _| {
                Some(Data::Booleans(compare(*operator, &a.ordinals()?, &b.ordinals()?)))
            }),
            Operation::Matches { column, pattern } => {
                Some(Vector::booleans(pattern.apply(*column, selection)?, selection.validity(*column)))
            }
            Operation::Logic { decisive, operands: [a, b] } => logic(*decisive, &get(a)?, &get(b)?),
            Operation::Not(input) => unary(input, &|input| input.is(false).map(Data::Booleans)),
            Operation::IsNull { input, negated } => {
                let valid =
                    self.validity(*input, selection)?.unwrap_or_else(|| Mask::filled(selection.len(), true));
                Some(Vector::booleans(if *negated { valid } else { valid.not() }, None))
            }
            Operation::Case { branches, otherwise } => {
                branches.iter().try_rfold(get(otherwise)?, |rest, [when, then]| {
                    get(then)?.select(&get(when)?.is(true)?, &rest)
                })
            }
            Operation::Opaque => None,
        }
    }

    /// Answers a range test on a column from its page's bounds or its encoded values.
    fn test_stored(&self, input: NodeId, range: &Limits, selection: &Selection) -> Option<Vector> {
        let column = self.as_column(input)?;
        let within = selection.stored(column)?.within(range, selection.rows())?;
        Some(Vector::booleans(within, selection.validity(column)))
    }
}

fn within(input: &Vector, range: &Limits) -> Option<Mask> {
    let (low, high) = (*range.start(), *range.end());
    match input.floats() {
        Some(floats) => Some(Mask(map(floats, move |value| {
            let ordinal = float_ordinal(value);
            byte(ordinal >= low) & byte(ordinal <= high)
        }))),
        None => Some(input.ordinals()?.within(range)),
    }
}

fn compare(operator: Operator, a: &Integers, b: &Integers) -> Mask {
    let less = |a: &Integers, b| a.compare(b, |a, b| a < b);
    let equal = || a.compare(b, |a, b| a == b);
    match operator {
        Operator::Eq => equal(),
        Operator::NotEq => equal().not(),
        Operator::Lt => less(a, b),
        Operator::GtEq => less(a, b).not(),
        Operator::Gt => less(b, a),
        _ => less(b, a).not(),
    }
}

fn logic(decisive: bool, a: &Vector, b: &Vector) -> Option<Vector> {
    let settled = a.is(decisive)?.or(&b.is(decisive)?);
    let valid = Mask::both(a.valid.as_ref(), b.valid.as_ref()).map(|known| known.or(&settled));
    Some(Vector::booleans(if decisive { settled } else { settled.not() }, valid))
}
