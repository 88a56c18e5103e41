//! Floats that are short decimals, as prices and measurements mostly are, stored as integers.

use multiversion::multiversion;

use super::{
    Packed,
    chunk::{Encoding, Stored},
    encode::pack_ints,
};

pub(super) const POWERS_OF_TEN: [f64; 13] =
    [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12];

/// Adding it rounds a float below 2^51 to a whole number, which is then the change in its bits. Unlike
/// a cast, that takes vector instructions everywhere.
const ROUNDER: f64 = (3u64 << 51) as f64;
const LIMIT: f64 = (1u64 << 51) as f64;

const SAMPLES: usize = 32;
/// One row in this many may be an exception.
const EXCEPTION_SHARE: usize = 16;

/// Each value is its integer divided by a power of ten, which gives back the very same bits.
#[derive(Clone, Copy)]
pub struct Scaled<'a> {
    /// At most 32 bits wide.
    pub integers: Packed<'a>,
    pub(super) divisor: f64,
    /// The row and the bits of each value that is no such quotient, in row order.
    pub exceptions: &'a [[u64; 2]],
}

impl Scaled<'_> {
    /// What turns an integer's offset from the base into its float.
    #[inline(always)]
    pub fn decoder(&self) -> impl Fn(u32) -> f64 + Copy + use<> {
        let (base, divisor) = (ROUNDER.to_bits().wrapping_add(self.integers.base() as u64), self.divisor);
        move |offset| (f64::from_bits(base.wrapping_add(offset.into())) - ROUNDER) / divisor
    }

    pub(super) fn get(&self, row: usize) -> f64 {
        match self.exceptions.binary_search_by_key(&(row as u64), |&[row, _]| row) {
            Ok(place) => f64::from_bits(self.exceptions[place][1]),
            Err(_) => self.decoder()(self.integers.get_plane(row, 0)),
        }
    }
}

/// An integer that sorts as the float with these bits does in Arrow's total order. It is its own inverse.
#[inline(always)]
pub fn float_order(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// NaNs differ in their bits, and those with a sign would sort first. In SQL there is one, and it is last.
#[inline(always)]
pub fn one_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

/// [`float_order`], with the two zeros equal as they are in SQL.
#[inline(always)]
pub fn float_ordinal(value: f64) -> i64 {
    float_order(if value == 0.0 { 0 } else { one_nan(value).to_bits() as i64 })
}

/// The least and greatest ordinal of some floats.
#[multiversion(targets = "simd")]
pub(super) fn bounds(bits: &[i64], float: impl Fn(i64) -> f64) -> (i64, i64) {
    let (mut least, mut greatest) = (i64::MAX, i64::MIN);
    for &bits in bits {
        let ordinal = float_ordinal(float(bits));
        (least, greatest) = (least.min(ordinal), greatest.max(ordinal));
    }
    (least, greatest)
}

/// The integer for a float, and whether it gives the float back.
#[inline(always)]
fn scale(bits: i64, factor: f64) -> (i64, bool) {
    let scaled = f64::from_bits(bits as u64) * factor;
    let rounded = scaled + ROUNDER;
    let exact = (((rounded - ROUNDER) / factor).to_bits() == bits as u64) & (scaled.abs() < LIMIT);
    (rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i64, exact)
}

/// The digits after the point that a sample needs, if nearly all of it is short decimals.
fn digits(bits: &[i64], validity: &[u64]) -> Option<usize> {
    let rows = (0..bits.len()).step_by(bits.len().div_ceil(SAMPLES));
    let present = |row| (row..bits.len()).take(SAMPLES).find(|&row| crate::dead::is_set(validity, row));
    let (mut digits, mut misses) = (0, 0);
    for row in rows.filter_map(|row| if validity.is_empty() { Some(row) } else { present(row) }) {
        match (digits..POWERS_OF_TEN.len()).find(|&digits| scale(bits[row], POWERS_OF_TEN[digits]).1) {
            Some(needed) => digits = needed,
            None if misses < 2 * SAMPLES / EXCEPTION_SHARE => misses += 1,
            None => return None,
        }
    }
    Some(digits)
}

/// Scales all the floats, and returns a bit for each that comes back exactly.
#[multiversion(targets = "simd")]
fn scale_all(bits: &[i64], factor: f64, integers: &mut [i64]) -> Vec<u64> {
    let mut exact = Vec::with_capacity(bits.len().div_ceil(64));
    for (bits, integers) in bits.chunks(64).zip(integers.chunks_mut(64)) {
        let mut word = 0;
        for (place, (&bits, integer)) in bits.iter().zip(integers).enumerate() {
            let is_exact;
            (*integer, is_exact) = scale(bits, factor);
            word |= u64::from(is_exact) << place;
        }
        exact.push(word);
    }
    exact
}

/// Fills `stored` with the floats as integers and returns their bounds, if they suit that.
pub(super) fn pack_scaled(bits: &[i64], integers: &mut Vec<i64>, stored: &mut Stored) -> Option<(i64, i64)> {
    let digits = digits(bits, &stored.validity)?;
    let factor = POWERS_OF_TEN[digits];
    integers.resize(bits.len(), 0);
    let (mut exact, mut exceptions) = (scale_all(bits, factor, integers), Vec::new());
    for (index, exact) in exact.iter_mut().enumerate() {
        let all = u64::MAX >> (64 * (index + 1)).saturating_sub(bits.len());
        let present = stored.validity.get(index).copied().unwrap_or(all);
        let mut inexact = present & !*exact;
        *exact &= present;
        while inexact != 0 {
            let row = index * 64 + inexact.trailing_zeros() as usize;
            exceptions.push([row as u64, bits[row] as u64]);
            inexact &= inexact - 1;
        }
        if exceptions.len() > bits.len() / EXCEPTION_SHARE {
            return None;
        }
    }
    let skipped = if exceptions.is_empty() && stored.validity.is_empty() { &[][..] } else { &exact };
    let ends = super::encode::frame(integers, skipped).filter(|ends| ends.1 - ends.0 <= u32::MAX.into())?;
    pack_ints(integers, ends, stored);
    let ends = [ends.0, ends.1].map(|end| (end as f64 / factor).to_bits());
    let extremes: Vec<_> =
        exceptions.iter().map(|&[_, bits]| bits).chain(ends).map(|bits| bits as i64).collect();
    (stored.encoding, stored.digits, stored.exceptions) = (Encoding::Scaled, digits as u8, exceptions);
    Some(bounds(&extremes, |bits| f64::from_bits(bits as u64)))
}
