//! One truth value a row. Bytes cost more memory than bits, but every vector instruction set can
//! make and apply them without shuffling.

use std::ops::Deref;

use arrow::array::Array;
use multiversion::multiversion;

use super::Buffer;
use super::kernels::{fold, gather, map, select, zip};

pub const SET: u8 = 0xFF;

/// Each byte is 0 or [`SET`].
#[derive(Clone)]
pub struct Mask(pub Buffer<u8>);

#[inline(always)]
pub fn byte(condition: bool) -> u8 {
    u8::from(condition).wrapping_neg()
}

impl Mask {
    pub fn filled(len: usize, set: bool) -> Self {
        Self(Buffer::filled(len, byte(set)))
    }

    #[inline]
    pub fn test<A: Copy>(values: &[A], test: impl Fn(A) -> bool) -> Self {
        Self(map(values, move |value| byte(test(value))))
    }

    pub fn collect(values: impl ExactSizeIterator<Item = bool>) -> Self {
        Self(Buffer::collect(values.map(byte)))
    }

    /// From a little-endian bitmap.
    pub fn from_bits(bits: &[u8], len: usize) -> Self {
        const ONES: u64 = u64::MAX / 0xFF;
        let spread: Buffer<u64> = map(&bits[..len.div_ceil(8)], |bits| u64::from(bits).wrapping_mul(ONES));
        let singled = map(&spread, |copies| (copies & 0x8040_2010_0804_0201).to_le());
        Self::test(&bytemuck::cast_slice::<u64, u8>(&singled)[..len], |bit| bit != 0)
    }

    /// The rows that are not NULL, unless none is.
    pub fn validity(array: &dyn Array) -> Option<Self> {
        let nulls = array.logical_nulls().filter(|nulls| nulls.null_count() > 0)?;
        Some(Self::from_bits(&nulls.inner().sliced(), nulls.len()))
    }

    pub fn and(&self, other: &Self) -> Self {
        Self(zip(self, other, |a, b| a & b))
    }

    pub fn or(&self, other: &Self) -> Self {
        Self(zip(self, other, |a, b| a | b))
    }

    pub fn not(&self) -> Self {
        Self(map(self, |a| !a))
    }

    /// `self` where the mask is set, and `other` elsewhere.
    pub fn select(&self, mask: &Self, other: &Self) -> Self {
        Self(select::<i8>(mask, bytemuck::cast_slice(self), bytemuck::cast_slice(other)).cast())
    }

    /// The conjunction of two masks, where `None` has every row set.
    pub fn both(a: Option<&Self>, b: Option<&Self>) -> Option<Self> {
        match (a, b) {
            (Some(a), Some(b)) => Some(a.and(b)),
            _ => a.or(b).cloned(),
        }
    }

    pub fn gather(&self, indexes: &[i32]) -> Self {
        if self.len() <= u32::BITS as usize {
            let bits = self.iter().rfold(0, |bits, &set| bits << 1 | u32::from(set & 1));
            return Self::test(indexes, move |index| bits.wrapping_shr(index as u32) & 1 != 0);
        }
        // In a sorted dictionary, the words that equal or start with something lie side by side.
        if self.len() * 16 <= indexes.len() {
            let (first, count) = (memchr::memchr(SET, self).unwrap_or(0), self.count());
            if !self[first..first + count].contains(&0) {
                return Self::test(indexes, move |index| {
                    (index as u32).wrapping_sub(first as u32) < count as u32
                });
            }
        }
        Self(gather(self, indexes))
    }

    pub fn count(&self) -> usize {
        count_tag(self, SET)
    }

    /// The positions of the set rows, ascending.
    pub fn positions(&self) -> Buffer<u32> {
        let mut count = 0;
        Buffer::build(self.len() + 8, |out| count = write_positions(self, out)).truncated(count)
    }
}

impl Deref for Mask {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}

pub fn count_tag(tags: &[u8], tag: u8) -> usize {
    let count = |tags| usize::from(fold(tags, 0u16, move |count, t| count.wrapping_add(u16::from(t == tag))));
    tags.chunks(usize::from(u16::MAX)).map(count).sum()
}

/// For each byte, the positions of its set bits.
static SET_BITS: [[u32; 8]; 256] = {
    let mut table = [[0; 8]; 256];
    let mut bits = 0;
    while bits < table.len() {
        let (mut rest, mut found) = (bits, 0);
        while rest != 0 {
            table[bits][found] = rest.trailing_zeros();
            (rest, found) = (rest & (rest - 1), found + 1);
        }
        bits += 1;
    }
    table
};

/// Always writes eight positions for eight rows and keeps those that count, so no branch depends on
/// the mask.
#[multiversion(targets = "simd")]
fn write_positions(mask: &[u8], out: &mut [u32]) -> usize {
    let (eights, last) = mask.as_chunks::<8>();
    let mut padded = [0; 8];
    padded[..last.len()].copy_from_slice(last);
    let (mut count, mut first) = (0, 0);
    for part in [eights, &[padded]] {
        for eight in part {
            let bits =
                (u64::from_le_bytes(*eight) & 0x8040_2010_0804_0201).wrapping_mul(u64::MAX / 0xFF) >> 56;
            let mut positions = SET_BITS[bits as usize];
            for position in &mut positions {
                *position += first;
            }
            out[count..count + 8].copy_from_slice(&positions);
            count += bits.count_ones() as usize;
            first += 8;
        }
    }
    count
}
