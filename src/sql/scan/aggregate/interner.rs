//! Numbers byte strings, so that a text key can be handled as a small integer.

use std::hash::BuildHasher;

use ampdb_storage::{StringAt, prefetch};
use foldhash::fast::RandomState;

use super::table::{ShortTable, Store};
use crate::scan::vector::Buffer;

const HEAD: usize = size_of::<u128>();

/// A short string is all in its head, so finding it takes one cache line and no call.
#[repr(align(32))]
struct Word {
    head: [u8; HEAD],
    length: usize,
    /// In `long`, if it is longer than its head.
    start: usize,
}

#[derive(Default)]
struct Words {
    words: Vec<Word>,
    long: Vec<u8>,
}

impl Words {
    #[inline(always)]
    fn get(&self, number: usize) -> &[u8] {
        let word = &self.words[number];
        word.head.get(..word.length).unwrap_or_else(|| &self.long[word.start..][..word.length])
    }
}

struct Incoming<'a, F> {
    known: &'a mut Words,
    string: F,
}

impl<'s, F: Fn(usize) -> StringAt<'s>> Store for Incoming<'_, F> {
    #[inline(always)]
    fn prefetch(&self, number: usize) {
        prefetch(self.known.words.as_ptr().wrapping_add(number));
    }

    #[inline(always)]
    fn matches(&self, row: usize, number: usize) -> bool {
        let (string, word) = ((self.string)(row), &self.known.words[number]);
        (u128::from_le_bytes(word.head) == string.head()) & (word.length == string.bytes().len())
            && (word.length <= HEAD || self.known.get(number) == string.bytes())
    }

    fn push(&mut self, row: usize) {
        let (string, Words { words, long }) = ((self.string)(row), &mut *self.known);
        let length = string.bytes().len();
        words.push(Word { head: string.head().to_le_bytes(), length, start: long.len() });
        if length > HEAD {
            long.extend_from_slice(string.bytes());
        }
    }
}

#[derive(Default)]
pub struct Interner {
    table: ShortTable,
    hasher: RandomState,
    known: Words,
}

impl Interner {
    pub fn len(&self) -> usize {
        self.known.words.len()
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.known.words.capacity() * size_of::<Word>() + self.known.long.capacity()
    }

    pub fn get(&self, number: usize) -> &[u8] {
        self.known.get(number)
    }

    pub fn number<'s>(&mut self, count: usize, string: impl Fn(usize) -> StringAt<'s>) -> Buffer<i32> {
        let hash = |string: StringAt| match string.bytes() {
            bytes if bytes.len() > HEAD => self.hasher.hash_one(bytes),
            _ => self.hasher.hash_one(string.head()),
        };
        let hashes = Buffer::collect((0..count).map(|row| hash(string(row)) as u32));
        self.table.number(&hashes, &mut Incoming { known: &mut self.known, string })
    }
}
