//! Unpacks a chunk into lanes, converting each block while it is in the nearest cache.

use std::ops::RangeInclusive;

use ampdb_storage::{BLOCK, Packed, Scaled, Selection, float_ordinal};
use bytemuck::Pod;
use multiversion::multiversion;

use super::vector::kernels::gather;
use super::vector::mask::byte;
use super::vector::{Buffer, Integers, Limits, Mask, fits_narrow};

/// With fewer than one row in this many, fetching each beats unpacking them all.
const SPARSE: usize = 12;

/// The rows of a page that have lanes.
#[derive(Clone, Copy)]
pub struct Rows<'a> {
    pub in_page: usize,
    /// `None` for all.
    pub chosen: Option<&'a [u32]>,
}

impl<'a> Rows<'a> {
    pub fn len(self) -> usize {
        self.chosen.map_or(self.in_page, <[u32]>::len)
    }

    pub fn selection(self) -> Selection<'a> {
        self.chosen.map_or(Selection::Range(0..self.in_page), Selection::Rows)
    }

    pub fn integers(self, packed: Packed, (min, max): (i64, i64)) -> Integers {
        let base = packed.base() as i32;
        if min == max {
            Integers::constant(self.len(), min)
        } else if fits_narrow(min, max) {
            Integers::narrow(self.low(packed, move |offset| base.wrapping_add(offset as i32)), min, max)
        } else {
            Integers::wide(self.wide(packed), min, max)
        }
    }

    /// The low 64 bits of each value.
    pub fn wide(self, packed: Packed) -> Buffer<i64> {
        let base = packed.base() as i64;
        self.both(packed, move |offset| base.wrapping_add(offset as i64))
    }

    pub fn reals(self, bits: Packed) -> Buffer<f64> {
        let base = bits.base() as u32;
        self.low(bits, move |offset| f32::from_bits(base.wrapping_add(offset)).into())
    }

    pub fn scaled(self, floats: Scaled) -> Buffer<f64> {
        let lanes = self.low(floats.integers, floats.decoder());
        lanes.changed(|lanes| floats.patch(&self.selection(), lanes, |float| float))
    }

    /// The values in a range, which must lie within their bounds.
    pub fn integers_within(self, packed: Packed, range: Limits) -> Mask {
        let [low, high] = [range.start(), range.end()].map(|&end| (i128::from(end) - packed.base()) as u64);
        Mask(match packed.width() {
            ..=32 => self.offsets_within(packed, low as u32..=high as u32),
            _ => self.both(packed, move |offset| byte(offset.wrapping_sub(low) <= high - low)),
        })
    }

    /// The floats whose ordinals are in a range. They rise with their integers, so those are tested.
    pub fn scaled_within(self, floats: Scaled, range: &Limits) -> Mask {
        let decode = floats.decoder();
        let count_while = |before: &dyn Fn(i64) -> bool| {
            (0..=floats.integers.width()).rfold(0u64, |count, bit| {
                let last = u32::try_from(count + (1 << bit) - 1);
                count + (u64::from(last.is_ok_and(|last| before(float_ordinal(decode(last))))) << bit)
            })
        };
        let start = count_while(&|ordinal| ordinal < *range.start());
        let end = count_while(&|ordinal| ordinal <= *range.end());
        let lanes = match start < end {
            true => self.offsets_within(floats.integers, start as u32..=(end - 1) as u32),
            false => Buffer::filled(self.len(), 0),
        };
        let test = |float| byte(range.contains(&float_ordinal(float)));
        Mask(lanes.changed(|lanes| floats.patch(&self.selection(), lanes, test)))
    }

    fn offsets_within(self, packed: Packed, range: RangeInclusive<u32>) -> Buffer<u8> {
        let (low, span) = (*range.start(), range.end() - range.start());
        self.low(packed, move |offset| byte(offset.wrapping_sub(low) <= span))
    }

    /// Converts the low 32 bits of each offset.
    fn low<R: Pod>(self, packed: Packed, convert: impl Fn(u32) -> R + Copy) -> Buffer<R> {
        self.read::<R, false>(packed, move |offset| convert(offset as u32))
    }

    /// Converts the low 64 bits of each offset.
    fn both<R: Pod>(self, packed: Packed, convert: impl Fn(u64) -> R + Copy) -> Buffer<R> {
        match packed.width() {
            ..=32 => self.read::<R, false>(packed, convert),
            _ => self.read::<R, true>(packed, convert),
        }
    }

    fn read<R: Pod, const WIDE: bool>(self, packed: Packed, convert: impl Fn(u64) -> R + Copy) -> Buffer<R> {
        let whole = || whole::<R, _, WIDE>(packed, self.in_page, convert);
        match self.chosen {
            Some(rows) if rows.len() * SPARSE < self.in_page => Buffer::collect(rows.iter().map(|&row| {
                let high = if WIDE { packed.get_plane(row as usize, 1) } else { 0 };
                convert(u64::from(high) << 32 | u64::from(packed.get_plane(row as usize, 0)))
            })),
            Some(rows) => gather(&whole(), bytemuck::cast_slice(rows)),
            None => whole(),
        }
    }
}

#[multiversion(targets = "simd")]
fn whole<R: Pod, F: Fn(u64) -> R, const WIDE: bool>(packed: Packed<'_>, len: usize, convert: F) -> Buffer<R> {
    #[repr(align(64))]
    struct Planes([u32; BLOCK], [u32; BLOCK]);
    let Planes(low, high) = &mut Planes([0; BLOCK], [0; BLOCK]);
    let values = Buffer::build(
        len.next_multiple_of(BLOCK),
        #[inline(always)]
        |out: &mut [R]| {
            for (block, out) in out.as_chunks_mut::<BLOCK>().0.iter_mut().enumerate() {
                packed.unpack(block, 0, low);
                if WIDE {
                    packed.unpack(block, 1, high);
                }
                for place in 0..BLOCK {
                    let high = if WIDE { high[place] } else { 0 };
                    out[place] = convert(u64::from(high) << 32 | u64::from(low[place]));
                }
            }
        },
    );
    values.truncated(len)
}
