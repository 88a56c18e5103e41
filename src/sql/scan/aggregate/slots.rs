//! Group numbers that are computed: while the keys' ranges multiply to a small number, a row's keys are
//! the digits of its group's number.

use super::keys::Key;
use crate::scan::vector::kernels::{map, zip};
use crate::scan::vector::{Buffer, Integers, Mask};

/// Up to this many slots, a layout leaves no room to spare, because changing it costs little.
pub const SMALL: u64 = 1 << 12;
/// The first room to spare is a range shifted right by this. It doubles with each change.
const FIRST_SPARE_SHIFT: u32 = 6;

/// One key's part in a number: `values` integers from `low`, then NULL if `nullable`.
#[derive(Clone, Copy)]
struct Digit {
    low: i64,
    values: u32,
    nullable: bool,
}

impl Digit {
    fn radix(self) -> u32 {
        self.values + u32::from(self.nullable)
    }

    fn high(self) -> i64 {
        self.low + i64::from(self.values - 1)
    }

    fn covers(self, key: &Key) -> bool {
        self.low <= key.values.min && key.values.max <= self.high() && (self.nullable || key.valid.is_none())
    }

    /// A digit for `key` and all that `old` covers, with room to spare where it grew.
    fn covering(key: &Key, old: Option<Self>, spare_shift: u32) -> Option<Self> {
        let (mut low, mut high, mut nullable) = (key.values.min, key.values.max, key.valid.is_some());
        if let Some(old) = old {
            let spare = i64::from(old.values) >> spare_shift;
            low = if low < old.low { low.saturating_sub(spare) } else { old.low };
            high = if high > old.high() { high.saturating_add(spare) } else { old.high() };
            nullable |= old.nullable;
        }
        let span = i32::try_from(high.abs_diff(low)).ok()?;
        Some(Self { low, values: span as u32 + 1, nullable })
    }
}

/// Slots count from 1.
#[derive(Default)]
pub struct Layout {
    digits: Vec<Digit>,
    changes: u32,
}

impl Layout {
    pub fn slots(&self) -> u64 {
        self.digits.iter().fold(1, |slots, digit| slots.saturating_mul(digit.radix().into()))
    }

    pub fn covers(&self, keys: &[Key]) -> bool {
        self.digits.len() == keys.len() && self.digits.iter().zip(keys).all(|(digit, key)| digit.covers(key))
    }

    /// A layout that also covers `keys`, if it can do with `limit` slots.
    pub fn widened(&self, keys: &[Key], limit: u64) -> Option<Self> {
        let is_small = self.slots() <= SMALL;
        let least_shift = if is_small { u32::BITS } else { FIRST_SPARE_SHIFT.saturating_sub(self.changes) };
        (least_shift..=least_shift.max(FIRST_SPARE_SHIFT)).find_map(|shift| {
            let wider = |(i, key)| Digit::covering(key, self.digits.get(i).copied(), shift);
            let digits = keys.iter().enumerate().map(wider).collect::<Option<_>>()?;
            Some(Self { digits, changes: self.changes + u32::from(!is_small) })
                .filter(|new| new.slots() <= limit)
        })
    }

    /// The slot of each of `len` rows.
    pub fn numbers(&self, keys: &[Key], len: usize) -> Integers {
        // Wrapping arithmetic gets the low bits right, and a slot has no others.
        let (mut lanes, mut offset, mut weight) = (None::<Buffer<i32>>, 1i32, 1);
        let (mut least, mut greatest) = (1, 1);
        let mut varying = Vec::new();
        for (digit, Key { values, valid }) in self.digits.iter().zip(keys) {
            let (low, step) = (digit.low as i32, weight as i32);
            let null = low.wrapping_add(digit.values as i32);
            least += (values.min - digit.low) * weight;
            greatest += if valid.is_some() { digit.values.into() } else { values.max - digit.low } * weight;
            offset = offset.wrapping_sub(low.wrapping_mul(step));
            match (valid, values.as_constant()) {
                (None, Some(value)) => offset = offset.wrapping_add((value as i32).wrapping_mul(step)),
                (None, None) => varying.push((values.to_narrow(), step)),
                (Some(valid), _) => {
                    let or_null = move |value: i32, set: u8| null ^ ((value ^ null) & i32::from(set as i8));
                    varying.push((zip(&values.to_narrow(), valid, or_null), step));
                }
            }
            weight *= i64::from(digit.radix());
        }
        for (values, step) in varying {
            let add = move |sum: i32, value: i32| sum.wrapping_add(value.wrapping_mul(step));
            lanes = Some(match lanes {
                None => map(&values, move |value| add(offset, value)),
                Some(sums) => zip(&sums, &values, add),
            });
        }
        lanes.map_or(Integers::constant(len, least), |lanes| Integers::narrow(lanes, least, greatest))
    }

    /// The keys of some slots.
    pub fn keys(&self, slots: &[u32]) -> Vec<Key> {
        let mut rest = Integers::narrow(map(slots, |slot| slot as i32 - 1), 0, self.slots() as i64 - 1);
        let key = |digit: &Digit| {
            let (radix, values, low) = (digit.radix() as i32, digit.values as i32, digit.low);
            let higher = rest.divide_down(radix.into());
            let places =
                zip(&rest.to_narrow(), &higher.to_narrow(), move |rest, higher| rest - higher * radix);
            rest = higher;
            let lanes = map(&places, move |place| low + i64::from(if place < values { place } else { 0 }));
            let valid = digit.nullable.then(|| Mask::test(&places, move |place| place < values));
            Key { values: Integers::wide(lanes, low, digit.high()), valid }
        };
        self.digits.iter().map(key).collect()
    }
}
