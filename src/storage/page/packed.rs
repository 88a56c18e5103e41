//! Bit-packing with a frame of reference, which every encoding is built on.
//!
//! A value is `base` plus an offset of `width` bits, cut into *planes* of up to 32 bits. A block holds
//! one plane after another for 512 values. Value `i` of a plane lies in lane `i % 16` of a run of
//! 16-word vectors, so that unpacking is the same shift and mask on a whole vector, whatever the width,
//! and one value is two loads.

use std::ops::Range;

use crate::prefetch;

/// Values in a block.
pub const BLOCK: usize = 512;
const LANES: usize = 16;
/// How far ahead unpacking asks for memory. The CPU's own guesses stop at every 4 KiB.
const PREFETCH_VECTORS: usize = 64;

type Vector = [u32; LANES];

#[derive(Clone, Copy)]
pub struct Packed<'a> {
    pub(super) base: i128,
    pub(super) width: u32,
    pub(super) vectors: &'a [Vector],
}

#[inline(always)]
fn mask(width: u32) -> u32 {
    u32::MAX >> (32 - width)
}

impl Packed<'_> {
    pub fn base(&self) -> i128 {
        self.base
    }

    /// Bits in an offset, from 0 to 128.
    pub fn width(&self) -> u32 {
        self.width
    }

    #[inline(always)]
    fn plane(&self, block: usize, plane: usize) -> &[Vector] {
        let width = self.width as usize;
        &self.vectors[block * width..][(plane * 32).min(width)..(plane * 32 + 32).min(width)]
    }

    /// 32 bits of each offset in a block. It is inlined, to get its caller's vector instructions.
    #[inline(always)]
    pub fn unpack(&self, block: usize, plane: usize, out: &mut [u32; BLOCK]) {
        let vectors = self.plane(block, plane);
        let Some(last) = vectors.len().checked_sub(1) else { return out.fill(0) };
        let (width, mask) = (vectors.len(), mask(vectors.len() as u32));
        for (row, out) in out.as_chunks_mut::<LANES>().0.iter_mut().enumerate() {
            let (word, shift) = (row * width / 32, (row * width % 32) as u32);
            prefetch(vectors.as_ptr().wrapping_add(word + PREFETCH_VECTORS));
            let (low, high) = (vectors[word], vectors[(word + 1).min(last)]);
            *out = std::array::from_fn(|lane| (low[lane] >> shift | high[lane] << 1 << (31 - shift)) & mask);
        }
    }

    /// 32 bits of one row's offset.
    #[inline(always)]
    pub fn get_plane(&self, row: usize, plane: usize) -> u32 {
        let vectors = self.plane(row / BLOCK, plane);
        if vectors.is_empty() {
            return 0;
        }
        let (bit, lane) = (row % BLOCK / LANES * vectors.len(), row % LANES);
        // If the value lies in one word, that is read twice: a branch here could not be predicted.
        let high = vectors[(bit + vectors.len() - 1) / 32][lane];
        ((u64::from(high) << 32 | u64::from(vectors[bit / 32][lane])) >> (bit % 32)) as u32
            & mask(vectors.len() as u32)
    }

    /// Asks for the memory that `get` will need first.
    #[inline]
    pub(crate) fn prefetch(&self, row: usize) {
        let (width, within) = (self.width as usize, row % BLOCK / LANES);
        prefetch(self.vectors.as_ptr().wrapping_add(row / BLOCK * width + within * width.min(32) / 32));
    }

    /// One row's value.
    #[inline]
    pub fn get(&self, row: usize) -> i128 {
        let planes = (0..self.width.div_ceil(32) as usize).rev();
        self.base.wrapping_add(
            planes.fold(0, |offset, plane| offset << 32 | i128::from(self.get_plane(row, plane))),
        )
    }

    /// Where a hash lies among the first `rows` values, which are sorted hashes. Hashes are spread
    /// evenly, so it gallops out from a guess and touches few cache lines.
    pub(crate) fn equal_range(&self, rows: usize, hash: u32) -> Range<usize> {
        let Ok(offset) = u32::try_from(i128::from(hash) - self.base) else { return 0..0 };
        let at = |row| self.get_plane(row, 0);
        let span = u64::from(at(rows - 1)) + 1;
        let mut guess = (u64::from(offset) * rows as u64 / span).min(rows as u64 - 1) as usize;
        let error = (i64::from(offset) - i64::from(at(guess))) * rows as i64 / span as i64;
        guess = guess.saturating_add_signed(error as isize).min(rows - 1);
        let start = gallop(rows, guess, |row| at(row) < offset);
        start..gallop(rows, start, |row| at(row) <= offset)
    }
}

/// The first of `0..rows` that is not `before`, searching outward from a guess.
#[inline]
pub(super) fn gallop(rows: usize, guess: usize, before: impl Fn(usize) -> bool) -> usize {
    let (mut low, mut high, mut step) = (guess, guess, 1);
    while high < rows && before(high) {
        (low, high, step) = (high + 1, (high + step).min(rows), step * 2);
    }
    while low > 0 && low <= guess && !before(low - 1) {
        (low, high, step) = (low.saturating_sub(step), low - 1, step * 2);
    }
    while low < high {
        let middle = low.midpoint(high);
        if before(middle) { low = middle + 1 } else { high = middle }
    }
    low
}

/// Appends blocks for `values`. `plane_of` gives 32 bits of a value's offset, from a given bit on.
#[inline(always)]
pub(super) fn pack<T: Copy>(
    values: &[T],
    width: u32,
    plane_of: impl Fn(T, u32) -> u32,
    words: &mut Vec<u32>,
) {
    let mut offsets = [0; BLOCK];
    for block in values.chunks(BLOCK) {
        for first_bit in (0..width).step_by(32) {
            offsets.iter_mut().zip(block).for_each(|(offset, &value)| *offset = plane_of(value, first_bit));
            offsets[block.len()..].fill(0);
            let width = (width - first_bit).min(32);
            let (mut pending, mut filled) = ([0; LANES], 0);
            for row in offsets.as_chunks::<LANES>().0 {
                pending = std::array::from_fn(|lane| pending[lane] | row[lane] << filled);
                if filled + width >= 32 {
                    words.extend_from_slice(&pending);
                    pending = std::array::from_fn(|lane| row[lane] >> 1 >> (31 - filled));
                }
                filled = (filled + width) % 32;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn every_width_reads_back() {
        let mut random = StdRng::seed_from_u64(1);
        for width in 0..=128 {
            let offsets: Vec<u128> =
                (0..700).map(|_| random.random::<u128>().unbounded_shr(128 - width)).collect();
            let mut words = Vec::new();
            pack(&offsets, width, |offset, bit| (offset >> bit) as u32, &mut words);
            let (packed, mut block) = (Packed { base: 0, width, vectors: words.as_chunks().0 }, [0; BLOCK]);
            assert!((0..700).all(|row| packed.get(row) as u128 == offsets[row]), "{width}");
            packed.unpack(1, 1, &mut block);
            assert!((BLOCK..700).all(|row| block[row - BLOCK] == (offsets[row] >> 32) as u32), "{width}");
        }
    }

    #[test]
    fn searches_agree_with_bisection_however_skewed() {
        let mut random = StdRng::seed_from_u64(2);
        for rows in [1, 2, 3, 50, 2000] {
            let mut hashes: Vec<u32> =
                (0..rows).map(|_| random.random::<u32>() >> random.random_range(0..32)).collect();
            hashes.sort();
            let mut words = Vec::new();
            pack(&hashes, 32, |hash, _| hash - hashes[0], &mut words);
            let packed = Packed { base: hashes[0].into(), width: 32, vectors: words.as_chunks().0 };
            for hash in hashes.iter().flat_map(|hash| [hash.wrapping_sub(1), *hash, hash.wrapping_add(1)]) {
                let expected = hashes.partition_point(|&other| other < hash)
                    ..hashes.partition_point(|&other| other <= hash);
                assert_eq!(packed.equal_range(rows, hash), expected);
            }
        }
    }
}
