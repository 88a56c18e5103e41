//! A resident map from 32-bit hashes to short lists of 16-bit tags, at about 3.5 bytes a tag.
//!
//! Each of the 65,536 buckets has a packed, sorted part and a short unsorted one. An insert appends to
//! the second, which is folded into the first when it reaches about the square root of its size.

use foldhash::HashMap;
use smallvec::SmallVec;

/// Until it has this many hashes it is a plain map, as the buckets' own size would dwarf it.
const SMALL_HASHES: usize = 16 << 10;
/// The packed part counts its entries in 16 bits.
const MOST_PACKED: usize = u16::MAX as usize;
/// The packed part starts with the end of each of 256 groups, one for each third byte of a hash.
const GROUPS: usize = 256;

pub type Tags = SmallVec<[u16; 4]>;

#[derive(Default)]
pub struct KeyIndex {
    small: HashMap<u32, Tags>,
    /// Empty while `small` is in use. It covers the buckets from `first_bucket` on.
    buckets: Vec<Bucket>,
    first_bucket: usize,
    heap_bytes: usize,
    len: u64,
}

#[derive(Default, Clone)]
struct Bucket {
    /// The groups' ends, then a tag for each entry, then the hashes' last bytes, two to a word.
    packed: Box<[u16]>,
    /// Each is a hash's low half and a tag, oldest first.
    recent: Vec<u32>,
}

impl Bucket {
    fn count(&self) -> usize {
        self.packed.get(GROUPS - 1).map_or(0, |&count| count.into())
    }

    fn heap_bytes(&self) -> usize {
        // An allocator rounds sizes up, by a sixteenth on average.
        (self.packed.len() * 2 + self.recent.capacity() * 4) * 17 / 16
    }

    #[inline(always)]
    fn group(&self, low: u16) -> std::ops::Range<usize> {
        let group = usize::from(low >> 8);
        let end = |group: usize| self.packed.get(group).map_or(0, |&end| usize::from(end));
        group.checked_sub(1).map_or(0, end)..end(group)
    }

    /// The places of a hash's tags, among the packed ones and then on among the recent ones.
    #[inline(always)]
    fn places(&self, low: u16, mut each: impl FnMut(usize)) {
        let (group, count) = (self.group(low), self.count());
        if !group.is_empty() {
            let bytes = &bytemuck::cast_slice::<u16, u8>(&self.packed[GROUPS + count..])[group.clone()];
            bytes
                .iter()
                .zip(group)
                .filter(|(byte, _)| **byte == low as u8)
                .for_each(|(_, place)| each(place));
        }
        // Nearly always there is none, and this test is one that vectorizes.
        if self.recent.iter().fold(false, |any, entry| any | (entry >> 16 == u32::from(low))) {
            (count..)
                .zip(&self.recent)
                .filter(|(_, entry)| *entry >> 16 == u32::from(low))
                .for_each(|(place, _)| each(place));
        }
    }

    fn tag(&self, place: usize) -> u16 {
        place
            .checked_sub(self.count())
            .map_or_else(|| self.packed[GROUPS + place], |recent| self.recent[recent] as u16)
    }

    fn set_tag(&mut self, place: usize, tag: u16) {
        match place.checked_sub(self.count()) {
            Some(recent) => self.recent[recent] = self.recent[recent] & !0xFFFF | u32::from(tag),
            None => self.packed[GROUPS + place] = tag,
        }
    }

    #[cold]
    fn make_room(&mut self) {
        let (count, recent) = (self.count(), self.recent.len());
        if recent >= 64.max(count.isqrt() * 2) && count + recent <= MOST_PACKED {
            self.fold();
        } else {
            self.recent.reserve_exact(if recent < 64 { recent.max(8) } else { recent / 4 });
        }
    }

    /// Each recent entry goes to the end of its group, so a hash's tags keep their order.
    fn fold(&mut self) {
        let (old_count, count) = (self.count(), self.count() + self.recent.len());
        let mut packed = vec![0; GROUPS + count + count.div_ceil(2)].into_boxed_slice();
        let (ends, rest) = packed.split_at_mut(GROUPS);
        let (tags, bytes) = rest.split_at_mut(count);
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(bytes);
        let (old_tags, old_bytes) = self.packed.get(GROUPS..).unwrap_or_default().split_at(old_count);
        let old_bytes: &[u8] = bytemuck::cast_slice(old_bytes);

        self.recent.iter().for_each(|entry| ends[(entry >> 24) as usize] += 1);
        let (mut next, mut added, mut copied) = ([0u16; GROUPS], 0, 0);
        for (group, end) in ends.iter_mut().enumerate() {
            let (old_end, more) =
                (self.packed.get(group).map_or(0, |&end| usize::from(end)), usize::from(*end));
            if more > 0 || group == GROUPS - 1 {
                tags[copied + added..old_end + added].copy_from_slice(&old_tags[copied..old_end]);
                bytes[copied + added..old_end + added].copy_from_slice(&old_bytes[copied..old_end]);
                copied = old_end;
            }
            next[group] = (old_end + added) as u16;
            added += more;
            *end = (old_end + added) as u16;
        }
        for entry in self.recent.drain(..) {
            let place = &mut next[(entry >> 24) as usize];
            (tags[usize::from(*place)], bytes[usize::from(*place)]) = (entry as u16, (entry >> 16) as u8);
            *place += 1;
        }
        self.packed = packed;
    }
}

impl KeyIndex {
    /// How many tags it holds.
    pub fn tag_count(&self) -> u64 {
        self.len
    }

    pub fn bytes(&self) -> u64 {
        (self.heap_bytes + self.buckets.capacity() * size_of::<Bucket>() + self.small.capacity() * 33) as u64
    }

    #[inline(always)]
    fn bucket(&self, hash: u32) -> Option<&Bucket> {
        self.buckets.get((hash as usize >> 16).wrapping_sub(self.first_bucket))
    }

    /// Asks for the memory that a probe starts with. `step` 0 comes well before it, and 1 shortly before.
    #[inline(always)]
    pub fn prefetch(&self, hash: u32, step: usize) {
        let Some(bucket) = self.bucket(hash) else { return };
        if step == 0 {
            prefetch(bucket.packed.as_ptr().wrapping_add(usize::from(hash as u16 >> 8)));
            prefetch(bucket.packed.as_ptr().wrapping_add(GROUPS - 1));
            (0..=bucket.recent.len() / 16)
                .for_each(|line| prefetch(bucket.recent.as_ptr().wrapping_add(line * 16)));
        } else {
            prefetch(
                bucket
                    .packed
                    .as_ptr()
                    .wrapping_add(GROUPS + bucket.count() + bucket.group(hash as u16).start / 2),
            );
        }
    }

    /// A hash's tags, oldest first.
    #[inline(always)]
    pub fn tags(&self, hash: u32) -> Tags {
        if self.buckets.is_empty() {
            return self.small.get(&hash).cloned().unwrap_or_default();
        }
        let mut tags = Tags::new();
        self.bucket(hash).inspect(|bucket| bucket.places(hash as u16, |place| tags.push(bucket.tag(place))));
        tags
    }

    #[inline(always)]
    pub fn push(&mut self, hash: u32, tag: u16) {
        self.len += 1;
        if self.bucket(hash).is_none() && self.push_outside_buckets(hash, tag) {
            return;
        }
        let bucket = &mut self.buckets[(hash as usize >> 16) - self.first_bucket];
        if bucket.recent.len() == bucket.recent.capacity() {
            self.heap_bytes -= bucket.heap_bytes();
            bucket.make_room();
            self.heap_bytes += bucket.heap_bytes();
        }
        bucket.recent.push(hash << 16 | u32::from(tag));
    }

    /// True if the tag went into the small map. Otherwise there now is a bucket for it.
    #[cold]
    fn push_outside_buckets(&mut self, hash: u32, tag: u16) -> bool {
        if self.buckets.is_empty() && self.small.len() < SMALL_HASHES {
            self.small.entry(hash).or_default().push(tag);
            return true;
        }
        // An AMP owns only some buckets, so they are made as hashes call for them, 256 at a time.
        let wanted = hash as usize >> 24 << 8;
        self.first_bucket = if self.buckets.is_empty() { wanted } else { self.first_bucket };
        let before = self.first_bucket.saturating_sub(wanted);
        self.buckets.splice(..0, vec![Bucket::default(); before]);
        self.first_bucket -= before;
        self.buckets.resize(self.buckets.len().max(wanted + 256 - self.first_bucket), Bucket::default());
        for (hash, tags) in std::mem::take(&mut self.small) {
            self.len -= tags.len() as u64;
            tags.into_iter().for_each(|tag| self.push(hash, tag));
        }
        false
    }

    /// Changes one of a hash's tags. If the list is too short, zeros fill the gap.
    pub fn set(&mut self, hash: u32, rank: usize, tag: u16) {
        let count = self.tags(hash).len();
        if rank >= count {
            (count..rank).for_each(|_| self.push(hash, 0));
            self.push(hash, tag);
        } else if let Some(tags) = self.small.get_mut(&hash) {
            tags[rank] = tag;
        } else {
            let (bucket, mut places) =
                (&mut self.buckets[(hash as usize >> 16) - self.first_bucket], SmallVec::<[usize; 4]>::new());
            bucket.places(hash as u16, |place| places.push(place));
            bucket.set_tag(places[rank], tag);
        }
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
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn it_agrees_with_a_plain_map_in_both_its_forms() {
        let mut random = StdRng::seed_from_u64(1);
        let (mut index, mut model) = (KeyIndex::default(), HashMap::<u32, Vec<u16>>::default());
        for _ in 0..120_000 {
            let (hash, tag) = (random.random::<u32>() & 0x8102_FF3F, random.random());
            let tags = model.entry(hash).or_default();
            assert_eq!(index.tags(hash)[..], tags[..]);
            let rank = if random.random_bool(0.9) { tags.len() } else { random.random_range(0..4) };
            tags.resize(tags.len().max(rank + 1), 0);
            tags[rank] = tag;
            index.set(hash, rank, tag);
        }
        assert!(index.small.is_empty());
        assert_eq!(index.tag_count(), model.values().map(|tags| tags.len() as u64).sum::<u64>());
    }
}
