//! A hash table that numbers its keys from 0, a page of keys at a time.

use ampdb_storage::prefetch;

use crate::scan::vector::Buffer;

/// How many keys ahead its entry is asked for. Halfway there, what the entry names is asked for.
const PREFETCH_DISTANCE: usize = 32;

/// Where the keys are kept, and the page of keys that is being numbered.
pub trait Store {
    /// Only a hint, which may name no key.
    fn prefetch(&self, number: usize);
    fn matches(&self, row: usize, number: usize) -> bool;
    /// Keeps a row's key under the next number.
    fn push(&mut self, row: usize);
}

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

    /// Numbers the keys with these hashes.
    pub fn number(&mut self, hashes: &[u32], store: &mut impl Store) -> Buffer<i32> {
        self.reserve(hashes.len());
        let (entries, len) = (&mut self.entries[..], &mut self.len);
        let last = entries.len() - 1;
        Buffer::build(hashes.len(), |numbers| {
            for (i, (&hash, number)) in hashes.iter().zip(numbers).enumerate() {
                if let Some(&ahead) = hashes.get(i + PREFETCH_DISTANCE) {
                    prefetch(&entries[ahead as usize & last]);
                    let entry = entries[hashes[i + PREFETCH_DISTANCE / 2] as usize & last];
                    store.prefetch((entry as u32).saturating_sub(1) as usize);
                }
                let mut at = hash as usize & last;
                *number = loop {
                    let entry = entries[at];
                    if entry == 0 {
                        store.push(i);
                        *len += 1;
                        entries[at] = u64::from(hash) << 32 | *len as u64;
                        break *len - 1;
                    }
                    let found = entry as u32 as usize - 1;
                    if (entry >> 32) as u32 == hash && store.matches(i, found) {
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
