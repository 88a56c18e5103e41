//! A resident map from 32-bit hashes to short lists of 16-bit tags.
//!
//! New tags go into a *loose* table, where a probe reads one cache line, at about 9 bytes a tag. When
//! memory is short, that is folded into a *packed* one instead of growing, at about 3.5 bytes a tag.
//! Both keep hash order, so a sorted batch goes through them in one direction.

mod loose;
mod packed;

use loose::Loose;
use packed::Packed;
use smallvec::SmallVec;

/// The first byte of a hash picks its segment. Each grows by itself, so no step takes long.
const SEGMENTS: usize = 256;
/// Packing fewer tags than this would save nothing.
const LEAST_PACKED: usize = 48 << 10;

pub type Tags = SmallVec<u16, 4>;

#[derive(Default)]
pub struct KeyIndex {
    /// Empty until the first tag.
    segments: Vec<Segment>,
    loose_bytes: usize,
    packed_bytes: usize,
    len: u64,
    /// Whether to pack rather than grow.
    pub frugal: bool,
}

/// A hash's tags are its packed ones and then its loose ones.
#[derive(Default)]
struct Segment {
    packed: Packed,
    loose: Loose,
}

#[inline(always)]
fn segment_of(hash: u32) -> usize {
    (hash >> 24) as usize
}

impl KeyIndex {
    /// How many tags it holds.
    pub fn tag_count(&self) -> u64 {
        self.len
    }

    pub fn bytes(&self) -> u64 {
        (self.loose_bytes + self.packed_bytes + size_of_val(&self.segments[..])) as u64
    }

    /// Asks for the memory that probes will need: one that comes `soon`, and one that comes `later`.
    #[inline(always)]
    pub fn prefetch(&self, soon: u32, later: u32) {
        if let Some(segment) = self.segments.get(segment_of(later)) {
            segment.loose.prefetch(later);
            if self.packed_bytes > 0 {
                segment.packed.prefetch_group(later);
                self.segments[segment_of(soon)].packed.prefetch_entries(soon);
            }
        }
    }

    /// A hash's tags, oldest first.
    #[inline(always)]
    pub fn tags(&self, hash: u32) -> Tags {
        let mut tags = Tags::new();
        if let Some(Segment { packed, loose }) = self.segments.get(segment_of(hash)) {
            packed.add_tags(hash, &mut tags);
            loose.add_tags(hash, &mut tags);
        }
        tags
    }

    /// Adds a tag if its hash has none, which is nearly always so. False leaves it to `push` or `set`.
    #[inline(always)]
    pub fn push_first(&mut self, hash: u32, tag: u16) -> bool {
        let Some(Segment { packed, loose }) = self.segments.get_mut(segment_of(hash)) else { return false };
        let pushed = (self.packed_bytes == 0 || !packed.has(hash)) && loose.push_first(hash, tag);
        self.len += u64::from(pushed);
        pushed
    }

    pub fn push(&mut self, hash: u32, tag: u16) {
        self.segments.resize_with(SEGMENTS, Segment::default);
        let Segment { packed, loose } = &mut self.segments[segment_of(hash)];
        self.loose_bytes -= loose.bytes();
        if loose.is_full() {
            self.packed_bytes -= packed.bytes();
            let is_worth_packing =
                packed.len() + loose.len() >= LEAST_PACKED && loose.len() >= packed.len() / 32;
            if self.frugal && is_worth_packing {
                packed.fold(loose.entries());
                *loose = Loose::with_room(packed.len() / 32, hash);
            } else {
                loose.grow(hash);
            }
            self.packed_bytes += packed.bytes();
        }
        loose.push(hash, tag);
        self.loose_bytes += loose.bytes();
        self.len += 1;
    }

    /// Changes one of a hash's tags. If the list is too short, zeros fill the gap.
    #[inline(always)]
    pub fn set(&mut self, hash: u32, rank: usize, tag: u16) {
        if rank > 0 || !self.push_first(hash, tag) {
            self.set_among_others(hash, rank, tag);
        }
    }

    fn set_among_others(&mut self, hash: u32, rank: usize, tag: u16) {
        (self.tags(hash).len()..=rank).for_each(|_| self.push(hash, 0));
        let Segment { packed, loose } = &mut self.segments[segment_of(hash)];
        *packed.tags_mut(hash).chain(loose.tags_mut(hash)).nth(rank).expect("the gap was filled") = tag;
    }
}

#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is only a hint, and is harmless at any address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

#[cfg(test)]
mod tests {
    use foldhash::HashMap;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_in_both_its_forms() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut index, mut model) = (KeyIndex::default(), HashMap::<u32, Vec<u16>>::default());
        for round in 0..300_000 {
            index.frugal = round > 30_000;
            // Most are spread over one segment, and the rest crowd into a few lines of two.
            let mask = if random.random_bool(0.9) { 0x00FF_FFFF } else { 0x8000_807F };
            let (hash, tag) = (random.random::<u32>() & mask, random.random());
            let tags = model.entry(hash).or_default();
            assert_eq!(index.tags(hash)[..], tags[..]);
            let rank = if random.random_bool(0.9) { tags.len() % 8 } else { random.random_range(0..3) };
            tags.resize(tags.len().max(rank + 1), 0);
            tags[rank] = tag;
            index.set(hash, rank, tag);
        }
        assert!(model.iter().all(|(&hash, tags)| index.tags(hash)[..] == tags[..]));
        assert_eq!(index.tag_count(), model.values().map(|tags| tags.len() as u64).sum::<u64>());
        assert!(index.bytes() < 5 * index.tag_count());
    }
}
