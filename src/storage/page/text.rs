//! Text and bytes: a dictionary where values repeat, and otherwise one value after another.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::chunk::Stored;
use crate::dead::is_set;

/// Strings up to this long are compared as one number.
const HEAD: usize = size_of::<u128>();
/// Strings up to this long are copied without a call.
pub(super) const SHORT: usize = 32;
/// How many rows it takes to see that nearly all values are distinct.
const SAMPLE: usize = 256;
/// A dictionary up to this size is sorted, so that pages with the same words have the same codes and a
/// scan can reuse its work on them.
const MOST_SORTED: usize = 256;

/// A string, with the bytes that follow it, so that it can be read in whole words.
#[derive(Clone, Copy, Default)]
pub struct StringAt<'a> {
    onward: &'a [u8],
    length: usize,
}

impl<'a> StringAt<'a> {
    #[inline(always)]
    pub fn new(data: &'a [u8], start: usize, end: usize) -> Self {
        Self { onward: &data[start..], length: end - start }
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.onward[..self.length]
    }

    /// Its first bytes and then zeros, in little-endian order.
    #[inline(always)]
    pub fn head(self) -> u128 {
        static MASKS: [u128; HEAD + 1] = {
            let (mut masks, mut length) = ([0; HEAD + 1], 1);
            while length <= HEAD {
                masks[length] = masks[length - 1] << 8 | 0xFF;
                length += 1;
            }
            masks
        };
        match self.onward.first_chunk() {
            Some(&head) => u128::from_le_bytes(head) & MASKS[self.length.min(HEAD)],
            None => self.bytes().iter().rfold(0, |head, &byte| head << 8 | u128::from(byte)),
        }
    }
}

/// Puts strings one after another into empty vectors. `offsets` gets one entry more than there are strings.
#[inline(always)]
pub(super) fn concatenate<'a>(
    strings: impl ExactSizeIterator<Item = StringAt<'a>> + Clone,
    offsets: &mut Vec<u32>,
    bytes: &mut Vec<u8>,
) {
    /// Apart, or the compiler would make the short copy a call too.
    #[inline(never)]
    fn copy_long(to: &mut [u8], from: &[u8]) {
        to[..from.len()].copy_from_slice(from);
    }
    offsets.resize(strings.len() + 1, 0);
    let mut total = 0;
    for (end, string) in offsets[1..].iter_mut().zip(strings.clone()) {
        total += string.length;
        *end = total as u32;
    }
    bytes.resize(total + SHORT, 0);
    let room = &mut bytes[..];
    for (&start, string) in offsets.iter().zip(strings) {
        match string.onward.first_chunk::<SHORT>() {
            Some(short) if string.length <= SHORT => room[start as usize..][..SHORT].copy_from_slice(short),
            _ => copy_long(&mut room[start as usize..], string.bytes()),
        }
    }
    bytes.truncate(total);
}

/// Gives strings codes. It keeps its tables from one chunk to the next.
#[derive(Default)]
pub(super) struct Dictionary {
    /// Open addressing. Each slot has a code plus one, or 0.
    slots: Vec<u16>,
    /// Each word's head and length.
    heads: Vec<(u128, usize)>,
    hasher: RandomState,
}

impl Dictionary {
    /// Forgets its words, and makes room for `most`.
    pub(super) fn reset(&mut self, most: usize) {
        self.slots.clear();
        self.slots.resize((2 * most).next_power_of_two(), 0);
        self.heads.clear();
    }

    /// A string's place among the words, to which a new one is added.
    #[inline(always)]
    pub(super) fn code<'a>(&mut self, string: StringAt<'a>, words: &mut Vec<StringAt<'a>>) -> u16 {
        let Self { slots, heads, hasher } = self;
        let (head, short, last) = (string.head(), string.length <= HEAD, slots.len() - 1);
        let mut at = if short { hasher.hash_one(head) } else { hasher.hash_one(string.bytes()) } as usize;
        loop {
            let code = slots[at & last].wrapping_sub(1);
            let Some(word) = heads.get(usize::from(code)) else {
                heads.push((head, string.length));
                words.push(string);
                slots[at & last] = words.len() as u16;
                return slots[at & last] - 1;
            };
            if (word.0 == head) & (word.1 == string.length)
                && (short || words[usize::from(code)].bytes() == string.bytes())
            {
                return code;
            }
            at = at.wrapping_add(1);
        }
    }

    /// The codes and the words of a page's strings, unless most are distinct.
    pub(super) fn number<'a>(
        &mut self,
        strings: &[StringAt<'a>],
        validity: &[u64],
    ) -> Option<(Vec<u16>, Vec<StringAt<'a>>)> {
        self.reset(strings.len());
        let (mut codes, mut words, mut seen) = (vec![0; strings.len()], Vec::new(), 0);
        for (row, (&string, code)) in strings.iter().zip(&mut codes).enumerate() {
            if validity.is_empty() || is_set(validity, row) {
                (*code, seen) = (self.code(string, &mut words), seen + 1);
                if words.len() > strings.len() / 2 + 8 || seen >= SAMPLE && words.len() > seen - seen / 32 {
                    return None;
                }
            }
        }
        Some((codes, words))
    }
}

/// Gives `stored` the words that some row has, and `out` each row's code among those.
pub(super) fn store_words<C: Copy + Into<usize>>(
    codes: &[C],
    words: &[StringAt<'_>],
    out: &mut Vec<i64>,
    stored: &mut Stored,
) {
    if words.len() > MOST_SORTED {
        out.extend(codes.iter().map(|&code| code.into() as i64));
        return concatenate(words.iter().copied(), &mut stored.offsets, &mut stored.bytes);
    }
    let (mut used, mut ranks) = ([false; MOST_SORTED], [0; MOST_SORTED]);
    // Not a NULL's word: readers take the packed offset for the code, so the least code must be 0.
    for (row, &code) in codes.iter().enumerate() {
        used[code.into() % MOST_SORTED] |= stored.validity.is_empty() || is_set(&stored.validity, row);
    }
    let mut kept: Vec<_> = words.iter().copied().zip(0..).filter(|&(_, code)| used[code]).collect();
    kept.sort_unstable_by_key(|(word, _)| word.bytes());
    (0..).zip(&kept).for_each(|(rank, &(_, code))| ranks[code] = rank);
    out.extend(codes.iter().map(|&code| ranks[code.into() % MOST_SORTED]));
    // The code that NULLs hold must name a word.
    kept.resize(kept.len().max(1), Default::default());
    concatenate(kept.iter().map(|&(word, _)| word), &mut stored.offsets, &mut stored.bytes);
}
