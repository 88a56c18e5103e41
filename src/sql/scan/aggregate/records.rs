//! Group numbers that are given out in turn, and found again by hashing.

use std::hash::BuildHasher;

use ampdb_storage::prefetch;
use foldhash::fast::RandomState;

use super::keys::Key;
use super::table::{LongTable, ShortTable, Store};
use crate::scan::vector::kernels::{gather, map, zip};
use crate::scan::vector::{Buffer, Integers, Mask};

pub struct Records {
    /// Each group's keys, with 0 for a NULL.
    words: Vec<i64>,
    /// For each group up to the last one with a NULL, a bit for each key that is.
    nulls: Vec<u64>,
    width: usize,
    index: Index,
    seed: u64,
}

enum Index {
    /// Each row is a new group.
    None,
    /// No two values of one key share a 64-bit hash.
    OneKey(LongTable),
    ManyKeys(ShortTable),
}

/// A page's keys, on their way into the records.
struct Incoming<'a> {
    words: &'a mut Vec<i64>,
    nulls: &'a mut Vec<u64>,
    keys: Vec<&'a [i64]>,
    /// Empty if no key is NULL.
    key_nulls: &'a [u64],
    /// Whether equal hashes mean equal keys.
    is_exact: bool,
}

impl Store for Incoming<'_> {
    #[inline(always)]
    fn prefetch(&self, number: usize) {
        if !self.is_exact {
            prefetch(self.words.as_ptr().wrapping_add(number.wrapping_mul(self.keys.len())));
        }
    }

    #[inline(always)]
    fn matches(&self, row: usize, number: usize) -> bool {
        self.is_exact || {
            let mut words = self.words[number * self.keys.len()..].iter().zip(&self.keys);
            words.all(|(&word, key)| word == key[row])
                & (self.nulls.get(number).unwrap_or(&0) == self.key_nulls.get(row).unwrap_or(&0))
        }
    }

    #[inline(always)]
    fn push(&mut self, row: usize) {
        if let Some(&nulls) = self.key_nulls.get(row).filter(|&&nulls| nulls != 0) {
            self.nulls.resize(self.words.len() / self.keys.len(), 0);
            self.nulls.push(nulls);
        }
        self.words.extend(self.keys.iter().map(|key| key[row]));
    }
}

impl Records {
    /// For at least one key.
    pub fn new(width: usize, grouping: bool) -> Self {
        let index = match width {
            _ if !grouping => Index::None,
            1 => Index::OneKey(LongTable::default()),
            _ => Index::ManyKeys(ShortTable::default()),
        };
        Self {
            words: Vec::new(),
            nulls: Vec::new(),
            width,
            index,
            seed: RandomState::default().hash_one(width),
        }
    }

    pub fn len(&self) -> usize {
        self.words.len() / self.width
    }

    pub fn bytes(&self) -> usize {
        let table = match &self.index {
            Index::None => 0,
            Index::OneKey(table) => table.bytes(),
            Index::ManyKeys(table) => table.bytes(),
        };
        (self.words.capacity() + self.nulls.capacity()) * size_of::<i64>() + table
    }

    /// Each row's group, or 0 where `mask` is not set.
    pub fn numbers(&mut self, keys: &[Key], mask: Option<&Mask>) -> Buffer<i32> {
        let (mut words, mut nulls) = (Vec::with_capacity(keys.len()), None::<Buffer<u64>>);
        for (i, Key { values, valid }) in keys.iter().enumerate() {
            let mut values = values.to_wide();
            if let Some(valid) = valid {
                values = zip(&values, valid, |value, set| value & i64::from(set as i8));
                let before = nulls.unwrap_or_else(|| Buffer::filled(valid.len(), 0));
                nulls = Some(zip(&before, valid, move |nulls, set| nulls | u64::from(set == 0) << i));
            }
            words.push(values);
        }
        let Some(mask) = mask else { return self.number(&words, nulls) };
        let rows = mask.positions().cast();
        words.iter_mut().for_each(|values| *values = gather(values, &rows));
        let numbers = self.number(&words, nulls.map(|nulls| gather(&nulls, &rows)));
        Buffer::filled(mask.len(), 0).changed(|all| {
            rows.iter().zip(&*numbers).for_each(|(&row, &number)| all[row as usize] = number);
        })
    }

    fn number(&mut self, keys: &[Buffer<i64>], nulls: Option<Buffer<u64>>) -> Buffer<i32> {
        let (first, rows, seed) = (self.len() as i32 + 1, keys[0].len(), self.seed);
        let mut incoming = Incoming {
            is_exact: self.width == 1 && self.nulls.is_empty() && nulls.is_none(),
            words: &mut self.words,
            nulls: &mut self.nulls,
            keys: keys.iter().map(|key| &key[..]).collect(),
            key_nulls: nulls.as_deref().unwrap_or_default(),
        };
        if let Index::None = self.index {
            (0..rows).for_each(|row| incoming.push(row));
            return Buffer::collect(first..first + rows as i32);
        }
        let mut hashes = map(&keys[0], move |word| mix(seed, word));
        for key in &keys[1..] {
            hashes = zip(&hashes, key, mix);
        }
        if let Some(nulls) = &nulls {
            hashes = zip(&hashes, nulls, |hash, nulls| hash.wrapping_add(nulls.wrapping_mul(SPREADERS[0])));
        }
        let spread = |hash: u64| hash.wrapping_mul(SPREADERS[1]);
        let numbers = match &mut self.index {
            Index::OneKey(table) => table.number(&map(&hashes, spread), &mut incoming),
            Index::ManyKeys(table) => {
                table.number(&map(&hashes, |hash| (spread(hash) >> 32) as u32), &mut incoming)
            }
            Index::None => unreachable!("it has returned"),
        };
        map(&numbers, |number| number + 1)
    }

    /// The keys of some groups.
    pub fn keys(&self, numbers: &[u32]) -> Vec<Key> {
        let places = || numbers.iter().map(|&number| number as usize - 1);
        let key = |i: usize| {
            let is_valid = |place| self.nulls.get(place).is_none_or(|nulls: &u64| nulls >> i & 1 == 0);
            let lanes = Buffer::collect(places().map(|place| self.words[place * self.width + i]));
            let valid = (!self.nulls.is_empty()).then(|| Mask::collect(places().map(is_valid)));
            Key { values: Integers::wide(lanes, i64::MIN, i64::MAX), valid }
        };
        (0..self.width).map(key).collect()
    }
}

const SPREADERS: [u64; 2] = [0x9E37_79B9_7F4A_7C15, 0xD6E8_FEB8_6659_FD93];

/// For one `hash`, no two words give the same result.
#[inline(always)]
fn mix(hash: u64, word: i64) -> u64 {
    let product = (hash ^ word as u64).wrapping_mul(SPREADERS[0]);
    product ^ product >> 32
}
