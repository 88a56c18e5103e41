//! Integers, unscaled decimals, dates and times, in the narrowest lanes that their bounds allow.
//!
//! An operation works out its result's bounds first. It returns `None` unless they prove that no
//! row can overflow, so the loops themselves need no checks.

use std::ops::RangeInclusive;

use super::kernels::{fold, gather, map, select, zip};
use super::mask::byte;
use super::{Buffer, Mask};

pub type Limits = RangeInclusive<i64>;
pub const ANY: Limits = i64::MIN..=i64::MAX;

#[derive(Clone)]
pub enum Lanes {
    Narrow(Buffer<i32>),
    Wide(Buffer<i64>),
}

/// Expands `$body` for both widths, with `$values` bound to the lanes.
macro_rules! for_lanes {
    ($integers:expr, |$values:ident| $body:expr) => {
        match $integers.lanes() {
            $crate::scan::vector::Lanes::Narrow($values) => $body,
            $crate::scan::vector::Lanes::Wide($values) => $body,
        }
    };
}
pub(crate) use for_lanes;

#[inline(always)]
pub fn widen(value: impl Into<i64>) -> i64 {
    value.into()
}

/// Every lane is within `min..=max`, those of NULLs and rejected rows too.
#[derive(Clone)]
pub struct Integers {
    /// `None` if every row is `min`.
    lanes: Option<Lanes>,
    len: usize,
    pub min: i64,
    pub max: i64,
}

pub fn fits_narrow(min: i64, max: i64) -> bool {
    i32::try_from(min).is_ok() && i32::try_from(max).is_ok()
}

/// The least and greatest of `corners`, if both are within `limits`.
fn prove(corners: &[i128], limits: &Limits) -> Option<(i64, i64)> {
    let bound = |value: &i128| i64::try_from(*value).ok().filter(|value| limits.contains(value));
    Some((bound(corners.iter().min()?)?, bound(corners.iter().max()?)?))
}

impl Integers {
    pub fn constant(len: usize, value: i64) -> Self {
        Self { lanes: None, len, min: value, max: value }
    }

    pub fn narrow(lanes: Buffer<i32>, min: i64, max: i64) -> Self {
        Self { len: lanes.len(), lanes: Some(Lanes::Narrow(lanes)), min, max }
    }

    pub fn wide(lanes: Buffer<i64>, min: i64, max: i64) -> Self {
        Self { len: lanes.len(), lanes: Some(Lanes::Wide(lanes)), min, max }
    }

    /// Finds the bounds by looking at the values.
    pub fn measure(lanes: Buffer<i64>) -> Self {
        let first = lanes.first().copied().unwrap_or(0);
        let (min, max) = fold(&lanes, (first, first), |(min, max), value| (min.min(value), max.max(value)));
        let integers = Self::wide(lanes, min, max);
        if fits_narrow(min, max) { Self::narrow(integers.to_narrow(), min, max) } else { integers }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn as_constant(&self) -> Option<i64> {
        (self.min == self.max).then_some(self.min)
    }

    pub fn magnitude(&self) -> u64 {
        self.min.unsigned_abs().max(self.max.unsigned_abs())
    }

    fn is_narrow(&self) -> bool {
        fits_narrow(self.min, self.max)
    }

    pub fn lanes(&self) -> Lanes {
        self.lanes.clone().unwrap_or_else(|| match i32::try_from(self.min) {
            Ok(value) => Lanes::Narrow(Buffer::filled(self.len, value)),
            Err(_) => Lanes::Wide(Buffer::filled(self.len, self.min)),
        })
    }

    /// The low 32 bits of each value.
    pub fn to_narrow(&self) -> Buffer<i32> {
        match self.lanes() {
            Lanes::Narrow(values) => values,
            Lanes::Wide(values) => map(&values, |value| value as i32),
        }
    }

    pub fn to_wide(&self) -> Buffer<i64> {
        match self.lanes() {
            Lanes::Narrow(values) => map(&values, i64::from),
            Lanes::Wide(values) => values,
        }
    }

    /// `value * factor + offset`.
    pub fn linear(&self, factor: i64, offset: i64, limits: &Limits) -> Option<Self> {
        let at = |value: i64| i128::from(value) * i128::from(factor) + i128::from(offset);
        let (min, max) = prove(&[at(self.min), at(self.max)], limits)?;
        Some(if (factor, offset) == (1, 0) {
            self.clone()
        } else if min == max {
            Self::constant(self.len, min)
        } else if fits_narrow(min, max) {
            // Wrapping arithmetic gets the low bits right, and the result has no others.
            let (factor, offset) = (factor as i32, offset as i32);
            let lanes = map(&self.to_narrow(), move |value| value.wrapping_mul(factor).wrapping_add(offset));
            Self::narrow(lanes, min, max)
        } else {
            let apply = move |value: i64| value.wrapping_mul(factor).wrapping_add(offset);
            Self::wide(for_lanes!(self, |values| map(&values, move |value| apply(widen(value)))), min, max)
        })
    }

    /// Applies `f`, which must be monotone in each argument, and get the low bits right when it wraps.
    fn combine(
        &self,
        other: &Self,
        limits: &Limits,
        exact: impl Fn(i128, i128) -> i128,
        f: impl Fn(i64, i64) -> i64 + Copy,
    ) -> Option<Self> {
        let corners =
            [(self.min, other.min), (self.min, other.max), (self.max, other.min), (self.max, other.max)];
        let (min, max) = prove(&corners.map(|(a, b)| exact(a.into(), b.into())), limits)?;
        Some(if fits_narrow(min, max) {
            let lanes = zip(&self.to_narrow(), &other.to_narrow(), move |a, b| f(a.into(), b.into()) as i32);
            Self::narrow(lanes, min, max)
        } else {
            let lanes =
                for_lanes!(self, |a| for_lanes!(other, |b| zip(&a, &b, move |a, b| f(widen(a), widen(b)))));
            Self::wide(lanes, min, max)
        })
    }

    pub fn add(&self, other: &Self, limits: &Limits) -> Option<Self> {
        match (self.as_constant(), other.as_constant()) {
            (_, Some(offset)) => self.linear(1, offset, limits),
            (Some(offset), _) => other.linear(1, offset, limits),
            _ => self.combine(other, limits, |a, b| a + b, i64::wrapping_add),
        }
    }

    pub fn subtract(&self, other: &Self, limits: &Limits) -> Option<Self> {
        match (self.as_constant(), other.as_constant()) {
            (_, Some(offset)) => self.linear(1, offset.checked_neg()?, limits),
            (Some(offset), _) => other.linear(-1, offset, limits),
            _ => self.combine(other, limits, |a, b| a - b, i64::wrapping_sub),
        }
    }

    pub fn multiply(&self, other: &Self, limits: &Limits) -> Option<Self> {
        match (self.as_constant(), other.as_constant()) {
            (_, Some(factor)) => self.linear(factor, 0, limits),
            (Some(factor), _) => other.linear(factor, 0, limits),
            _ => self.combine(other, limits, |a, b| a * b, i64::wrapping_mul),
        }
    }

    /// Divides by a positive number, rounding down.
    pub fn divide_down(&self, divisor: i64) -> Self {
        let (min, max) = (self.min.div_euclid(divisor), self.max.div_euclid(divisor));
        if min == max {
            return Self::constant(self.len, min);
        }
        // No vector instruction divides integers. Below 2^49, a float's rounding errors are smaller
        // than the half that is added to keep clear of the nearest whole quotient.
        let start = min.checked_mul(divisor).filter(|&start| self.max.abs_diff(start) < 1 << 49);
        match start {
            Some(start) if fits_narrow(min, max) && max - min <= i32::MAX.into() => {
                const SHIFTER: f64 = (1u64 << 52) as f64;
                let inverse = 1.0 / divisor as f64;
                let divide = move |value: i64| {
                    // Adding 2^52 moves a whole number between a float's value and its low bits.
                    let dividend =
                        f64::from_bits(SHIFTER.to_bits() | value.wrapping_sub(start) as u64) - SHIFTER;
                    let rounded = ((dividend + 0.5) * inverse - 0.5 + 1.5 * SHIFTER).to_bits() as i32;
                    rounded.wrapping_add(min as i32)
                };
                Self::narrow(
                    for_lanes!(self, |values| map(&values, move |value| divide(widen(value)))),
                    min,
                    max,
                )
            }
            _ => Self::wide(map(&self.to_wide(), move |value| value.div_euclid(divisor)), min, max),
        }
    }

    /// SQL's division by a positive number, which rounds toward zero.
    pub fn divide(&self, divisor: i64) -> Self {
        if self.min >= 0 {
            return self.divide_down(divisor);
        }
        Self::wide(map(&self.to_wide(), move |value| value / divisor), self.min / divisor, self.max / divisor)
    }

    pub fn remainder(&self, divisor: i64) -> Self {
        let (min, max) = (self.min.clamp(1 - divisor, 0), self.max.clamp(0, divisor - 1));
        let quotients = self.divide(divisor);
        if fits_narrow(min, max) {
            let rest =
                move |value: i32, quotient: i32| value.wrapping_sub(quotient.wrapping_mul(divisor as i32));
            Self::narrow(zip(&self.to_narrow(), &quotients.to_narrow(), rest), min, max)
        } else {
            Self::wide(
                zip(&self.to_wide(), &quotients.to_wide(), move |value, q| value - q * divisor),
                min,
                max,
            )
        }
    }

    pub fn within(&self, range: &Limits) -> Mask {
        let (low, high) = (self.min.max(*range.start()), self.max.min(*range.end()));
        if low > high || (low, high) == (self.min, self.max) {
            return Mask::filled(self.len, low <= high);
        }
        let span = high.abs_diff(low);
        match self.lanes() {
            Lanes::Narrow(values) if self.is_narrow() => {
                Mask::test(&values, move |value| value.wrapping_sub(low as i32) as u32 <= span as u32)
            }
            _ => Mask::test(&self.to_wide(), move |value| value.wrapping_sub(low) as u64 <= span),
        }
    }

    pub fn compare(&self, other: &Self, test: impl Fn(i64, i64) -> bool + Copy) -> Mask {
        Mask(if self.is_narrow() && other.is_narrow() {
            zip(&self.to_narrow(), &other.to_narrow(), move |a, b| byte(test(a.into(), b.into())))
        } else {
            zip(&self.to_wide(), &other.to_wide(), move |a, b| byte(test(a, b)))
        })
    }

    /// `self` where the mask is set, and `other` elsewhere.
    pub fn select(&self, mask: &Mask, other: &Self) -> Self {
        let (min, max) = (self.min.min(other.min), self.max.max(other.max));
        if fits_narrow(min, max) {
            Self::narrow(select(mask, &self.to_narrow(), &other.to_narrow()), min, max)
        } else {
            Self::wide(select(mask, &self.to_wide(), &other.to_wide()), min, max)
        }
    }

    pub fn gather(&self, indexes: &[i32]) -> Self {
        let Self { min, max, .. } = *self;
        match self.lanes() {
            _ if min == max => Self::constant(indexes.len(), min),
            // Sixteen small entries fit a register, and a shift is much faster than a load.
            Lanes::Narrow(table) if table.len() <= 16 && max - min < 16 => {
                let nibbles = table.iter().rfold(0, |all, &entry| all << 4 | (i64::from(entry) - min) as u64);
                let (low, high) = (nibbles as u32, (nibbles >> 32) as u32);
                let entry = move |index: i32| {
                    let half = low ^ ((low ^ high) & u32::from(index >= 8).wrapping_neg());
                    (half.wrapping_shr(index as u32 * 4) & 15) as i32 + min as i32
                };
                Self::narrow(map(indexes, entry), min, max)
            }
            Lanes::Narrow(table) => Self::narrow(gather(&table, indexes), min, max),
            Lanes::Wide(table) => Self::wide(gather(&table, indexes), min, max),
        }
    }
}
