//! Hash tables that number their keys from 0, a page of keys at a time.

use std::hash::BuildHasher;

use ampdb_storage::prefetch;
use foldhash::fast::RandomState;

use crate::scan::vector::Buffer;

/// How many keys ahead a probe's first cache line is asked for.
const PREFETCH_DISTANCE: usize = 16;

/// Open addressing over keys that are stored elsewhere, under their numbers.
#[derive(Default)]
pub struct Table {
    /// The key's hash, then its number plus one. Zero is empty.
    entries: Vec<u64>,
    len: usize,
}

impl Table {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.entries[..])
    }

    /// Numbers the keys with these hashes. `resolve(i, Some(n))` returns whether key `i` is the one
    /// numbered `n`, and `resolve(i, None)` stores it under the next number.
    #[inline]
    pub fn number(
        &mut self,
        hashes: &[u32],
        mut resolve: impl FnMut(usize, Option<usize>) -> bool,
    ) -> Buffer<i32> {
        self.reserve(hashes.len());
        let (entries, len) = (&mut self.entries[..], &mut self.len);
        let last = entries.len() - 1;
        Buffer::build(hashes.len(), |numbers| {
            for (i, (&hash, number)) in hashes.iter().zip(numbers).enumerate() {
                if let Some(&ahead) = hashes.get(i + PREFETCH_DISTANCE) {
                    prefetch(&entries[ahead as usize & last]);
                }
                let mut at = hash as usize & last;
                *number = loop {
                    let entry = entries[at];
                    if entry == 0 {
                        resolve(i, None);
                        *len += 1;
                        entries[at] = u64::from(hash) << 32 | *len as u64;
                        break *len - 1;
                    }
                    let found = entry as u32 as usize - 1;
                    if (entry >> 32) as u32 == hash && resolve(i, Some(found)) {
                        break found;
                    }
                    at = (at + 1) & last;
                } as i32;
            }
        })
    }

    fn reserve(&mut self, more: usize) {
        let wanted = ((self.len + more) * 2).next_power_of_two();
        if wanted <= self.entries.len() {
            return;
        }
        let old = std::mem::replace(&mut self.entries, vec![0; wanted]);
        for entry in old.into_iter().filter(|&entry| entry != 0) {
            let mut at = (entry >> 32) as usize & (wanted - 1);
            while self.entries[at] != 0 {
                at = (at + 1) & (wanted - 1);
            }
            self.entries[at] = entry;
        }
    }
}

/// Numbers byte strings, so that a text key can be handled as a small integer.
pub struct Interner {
    table: Table,
    hasher: RandomState,
    offsets: Vec<usize>,
    text: Vec<u8>,
}

impl Default for Interner {
    fn default() -> Self {
        Self { table: Table::default(), hasher: RandomState::default(), offsets: vec![0], text: Vec::new() }
    }
}

impl Interner {
    pub fn len(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.offsets.capacity() * size_of::<usize>() + self.text.capacity()
    }

    pub fn get(&self, number: usize) -> &[u8] {
        &self.text[self.offsets[number]..self.offsets[number + 1]]
    }

    pub fn number<'a>(&mut self, count: usize, word: impl Fn(usize) -> &'a [u8]) -> Buffer<i32> {
        let hashes = Buffer::collect((0..count).map(|i| self.hasher.hash_one(word(i)) as u32));
        let Self { table, offsets, text, .. } = self;
        table.number(&hashes, |i, number| match number {
            Some(number) => &text[offsets[number]..offsets[number + 1]] == word(i),
            None => {
                text.extend_from_slice(word(i));
                offsets.push(text.len());
                true
            }
        })
    }
}
