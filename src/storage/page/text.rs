//! Text and bytes: a dictionary where values repeat, and otherwise one value after another.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use super::chunk::Stored;
use crate::dead::is_set;

/// Strings up to this long are compared as one number.
const HEAD: usize = size_of::<u128>();
/// Strings up to this long are copied without a call.
const SHORT: usize = 32;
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
    fn bytes(self) -> &'a [u8] {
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

/// Puts strings one after another. `offsets` gets one entry more than there are strings.
#[inline(always)]
pub(super) fn concatenate<'a>(
    strings: impl Iterator<Item = StringAt<'a>> + Clone,
    offsets: &mut Vec<u32>,
    bytes: &mut Vec<u8>,
) {
    let mut total = 0;
    offsets.push(0);
    offsets.extend(strings.clone().map(|string| {
        total += string.length;
        total as u32
    }));
    bytes.reserve(total + SHORT);
    for string in strings {
        match string.onward.first_chunk::<SHORT>() {
            Some(short) if string.length <= SHORT => {
                let end = bytes.len() + string.length;
                bytes.extend_from_slice(short);
                bytes.truncate(end);
            }
            _ => bytes.extend_from_slice(string.bytes()),
        }
    }
}

struct Word {
    head: u128,
    length: u32,
    /// The first row that has it.
    row: u32,
}

/// Keeps its tables from one chunk to the next.
#[derive(Default)]
pub(super) struct Dictionary {
    /// Open addressing. Each slot has a code plus one, or 0.
    slots: Vec<u16>,
    words: Vec<Word>,
    hasher: RandomState,
}

impl Dictionary {
    /// Gives `stored` the words and `codes` each row's, unless most values are distinct.
    pub(super) fn encode(
        &mut self,
        strings: &[StringAt<'_>],
        codes: &mut Vec<i64>,
        stored: &mut Stored,
    ) -> bool {
        codes.resize(strings.len(), 0);
        if !self.number(strings, &stored.validity, codes) {
            return false;
        }
        let mut words: Vec<_> = self.words.iter().map(|word| strings[word.row as usize]).zip(0..).collect();
        if words.len() <= MOST_SORTED {
            words.sort_unstable_by_key(|(word, _)| word.bytes());
            let mut ranks = [0; MOST_SORTED];
            (0..).zip(&words).for_each(|(rank, &(_, code))| ranks[code] = rank);
            codes.iter_mut().for_each(|code| *code = ranks[*code as usize % MOST_SORTED]);
        }
        // The code that NULLs hold must name a word.
        words.resize(words.len().max(1), Default::default());
        concatenate(words.iter().map(|&(word, _)| word), &mut stored.offsets, &mut stored.bytes);
        true
    }

    fn number(&mut self, strings: &[StringAt<'_>], validity: &[u64], codes: &mut [i64]) -> bool {
        let Self { slots, words, hasher } = self;
        slots.clear();
        slots.resize((2 * strings.len()).next_power_of_two(), 0);
        words.clear();
        let (last, mut seen) = (slots.len() - 1, 0);
        for (row, (&string, code)) in strings.iter().zip(codes).enumerate() {
            if !validity.is_empty() && !is_set(validity, row) {
                continue;
            }
            seen += 1;
            let (head, length, short) = (string.head(), string.length as u32, string.length <= HEAD);
            let mut at = if short { hasher.hash_one(head) } else { hasher.hash_one(string.bytes()) } as usize;
            *code = loop {
                let slot = &mut slots[at & last];
                let Some(word) = words.get(usize::from(*slot).wrapping_sub(1)) else {
                    if words.len() > strings.len() / 2 + 8 || seen >= SAMPLE && words.len() > seen - seen / 32
                    {
                        return false;
                    }
                    words.push(Word { head, length, row: row as u32 });
                    *slot = words.len() as u16;
                    break i64::from(*slot) - 1;
                };
                if (word.head == head) & (word.length == length)
                    && (short || strings[word.row as usize].bytes() == string.bytes())
                {
                    break i64::from(*slot) - 1;
                }
                at = at.wrapping_add(1);
            };
        }
        true
    }
}
