//! A segment's older tags, with no room between them.

use std::ops::Range;

use super::{Tags, prefetch};

/// The second and third bytes of a hash pick its group.
const GROUPS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Packed {
    /// Where each group starts, and where the last ends. Empty while there are no tags.
    starts: Box<[u32]>,
    /// For each entry, the last byte of its hash, and its tag.
    bytes: Vec<u8>,
    tags: Vec<u16>,
}

#[inline(always)]
fn group_of(hash: u32) -> usize {
    (hash >> 8) as usize % GROUPS
}

impl Packed {
    pub(super) fn len(&self) -> usize {
        self.tags.len()
    }

    /// With what an allocator adds, on average, when it rounds sizes up.
    pub(super) fn bytes(&self) -> usize {
        (size_of_val(&self.starts[..]) + 3 * self.len()) * 17 / 16
    }

    #[inline(always)]
    fn group(&self, hash: u32) -> Range<usize> {
        let ends = self.starts.get(group_of(hash)..group_of(hash) + 2);
        ends.map_or(0..0, |ends| ends[0] as usize..ends[1] as usize)
    }

    #[inline(always)]
    pub(super) fn prefetch_group(&self, hash: u32) {
        prefetch(self.starts.as_ptr().wrapping_add(group_of(hash)));
    }

    #[inline(always)]
    pub(super) fn prefetch_entries(&self, hash: u32) {
        prefetch(self.bytes.as_ptr().wrapping_add(self.group(hash).start));
    }

    #[inline(always)]
    pub(super) fn has(&self, hash: u32) -> bool {
        let group = self.group(hash);
        // Groups are short and of any length, so a loop over one would end on a mispredicted branch.
        match self.bytes[group.start..].first_chunk::<16>() {
            Some(bytes) if group.len() <= 16 => {
                let is_match = |(&byte, place): (&u8, u8)| (byte == hash as u8) & (place < group.len() as u8);
                bytes.iter().zip(0..16).fold(false, |any, entry| any | is_match(entry))
            }
            _ => !group.is_empty() && self.bytes[group].contains(&(hash as u8)),
        }
    }

    #[inline(always)]
    pub(super) fn add_tags(&self, hash: u32, tags: &mut Tags) {
        if self.has(hash) {
            tags.extend(self.group(hash).filter(|&at| self.bytes[at] == hash as u8).map(|at| self.tags[at]));
        }
    }

    pub(super) fn tags_mut(&mut self, hash: u32) -> impl Iterator<Item = &mut u16> {
        let group = self.group(hash);
        (self.bytes[group.clone()].iter().zip(&mut self.tags[group]))
            .filter_map(move |(&byte, tag)| (byte == hash as u8).then_some(tag))
    }

    /// Each new entry goes to the end of its group, so a hash's tags keep their order.
    pub(super) fn fold(&mut self, entries: impl Iterator<Item = (u32, u16)> + Clone) {
        if self.starts.is_empty() {
            self.starts = vec![0; GROUPS + 1].into();
        }
        // First how many come before each group, and then how many of its own were placed too.
        let mut added = vec![0u32; GROUPS + 1];
        entries.clone().for_each(|(hash, _)| added[group_of(hash) + 1] += 1);
        added.iter_mut().fold(0, |before, count| {
            *count += before;
            *count
        });
        let mut sorted = vec![(0, 0); added[GROUPS] as usize];
        let old_starts = self.starts.clone();
        self.starts.iter_mut().zip(&added).for_each(|(start, before)| *start += before);
        entries.for_each(|entry| {
            sorted[added[group_of(entry.0)] as usize] = entry;
            added[group_of(entry.0)] += 1;
        });
        let len = self.len() + sorted.len();
        let (mut bytes, mut tags, mut copied) = (Vec::with_capacity(len), Vec::with_capacity(len), 0);
        for (hash, tag) in sorted {
            let end = old_starts[group_of(hash) + 1] as usize;
            bytes.extend_from_slice(&self.bytes[copied..end]);
            tags.extend_from_slice(&self.tags[copied..end]);
            bytes.push(hash as u8);
            tags.push(tag);
            copied = end;
        }
        bytes.extend_from_slice(&self.bytes[copied..]);
        tags.extend_from_slice(&self.tags[copied..]);
        (self.bytes, self.tags) = (bytes, tags);
    }
}
