//! A hash table that numbers its keys from 0, a page of keys at a time.
//!
//! A mispredicted branch throws away the cache misses behind it. So known keys are found in two passes
//! that have no branch, and only the rest are looked at one by one.

use ampdb_storage::prefetch;
use multiversion::multiversion;

use crate::scan::vector::Buffer;

/// How many keys ahead a bucket is asked for.
const PREFETCH_DISTANCE: usize = 24;
/// So few that what one pass brings into the nearest cache is still there for the next.
const PASS_ROWS: usize = 128;

/// Where the keys are kept, and the page of keys that is being numbered.
pub trait Store {
    fn prefetch(&self, number: usize);
    /// Its answer counts only where the hashes are equal.
    fn matches(&self, row: usize, number: usize) -> bool;
    /// Keeps a row's key under the next number.
    fn push(&mut self, row: usize);
}

/// Short hashes make a table compact. Long ones can stand for a whole key, which saves a cache miss.
pub type ShortTable = Table<u32, 8>;
pub type LongTable = Table<u64, 5>;

pub trait Hash: Copy + Default + PartialEq + Into<u64> {
    /// The high 32 bits, of which the last pick a bucket.
    #[inline(always)]
    fn place(self) -> usize {
        (self.into() >> (8 * size_of::<Self>() - 32)) as usize
    }
}

impl Hash for u32 {}
impl Hash for u64 {}

/// One cache line. It fills from the front, and a full one overflows into the next.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Bucket<H, const WAYS: usize> {
    hashes: [H; WAYS],
    /// Each key's number plus one, or 0.
    numbers: [u32; WAYS],
}

impl<H: Hash, const WAYS: usize> Bucket<H, WAYS> {
    /// A bit for each place that has this hash.
    #[inline(always)]
    fn ways_with(&self, hash: H) -> u32 {
        let mut ways = 0;
        for (way, &held) in self.hashes.iter().enumerate() {
            ways |= u32::from(held == hash) << way;
        }
        ways
    }

    /// The number of the first key with this hash, or else -1. Choosing among the numbers themselves
    /// would compile to branches.
    #[inline(always)]
    fn guess(&self, hash: H) -> i32 {
        let ways = self.ways_with(hash);
        let number = self.numbers[(ways | 1 << (WAYS - 1)).trailing_zeros() as usize];
        number as i32 * i32::from(ways != 0) - 1
    }

    #[inline(always)]
    fn try_push(&mut self, hash: H, number: u32) -> bool {
        let filled = self.numbers.iter().map(|&number| u32::from(number != 0)).sum::<u32>() as usize;
        if filled < WAYS {
            (self.hashes[filled], self.numbers[filled]) = (hash, number);
        }
        filled < WAYS
    }
}

#[derive(Default)]
pub struct Table<H, const WAYS: usize> {
    buckets: Vec<Bucket<H, WAYS>>,
    len: usize,
}

impl<H: Hash, const WAYS: usize> Table<H, WAYS> {
    /// The table grows when its buckets hold this many keys on average.
    const MOST_FILLED: usize = WAYS * 5 / 8;

    pub fn bytes(&self) -> usize {
        size_of_val(&self.buckets[..])
    }

    /// Numbers the keys with these hashes.
    pub fn number(&mut self, hashes: &[H], store: &mut impl Store) -> Buffer<i32> {
        Buffer::build(hashes.len(), |numbers| {
            for (first, numbers) in (0..).step_by(PASS_ROWS).zip(numbers.chunks_mut(PASS_ROWS)) {
                let wanted = (self.len + numbers.len()).div_ceil(Self::MOST_FILLED).next_power_of_two();
                if wanted > self.buckets.len() {
                    self.buckets = rehashed(&self.buckets, wanted);
                }
                number_some(self, hashes, first, numbers, store);
            }
        })
    }

    #[inline(always)]
    fn find_or_push(&mut self, hash: H, row: usize, store: &mut impl Store) -> usize {
        let (last, mut at) = (self.buckets.len() - 1, hash.place());
        loop {
            let bucket = &mut self.buckets[at & last];
            let mut ways = bucket.ways_with(hash);
            while ways != 0 {
                let number = (bucket.numbers[ways.trailing_zeros() as usize] as usize).checked_sub(1);
                if let Some(number) = number.filter(|&number| store.matches(row, number)) {
                    return number;
                }
                ways &= ways - 1;
            }
            if bucket.try_push(hash, self.len as u32 + 1) {
                store.push(row);
                self.len += 1;
                return self.len - 1;
            }
            at += 1;
        }
    }
}

/// Numbers the rows from `first` on.
#[multiversion(targets = "simd")]
fn number_some<H: Hash, const WAYS: usize, S: Store>(
    table: &mut Table<H, WAYS>,
    hashes: &[H],
    first: usize,
    numbers: &mut [i32],
    store: &mut S,
) {
    let (buckets, last) = (&table.buckets[..], table.buckets.len() - 1);
    for (row, number) in (first..).zip(&mut *numbers) {
        prefetch(&buckets[hashes[(row + PREFETCH_DISTANCE).min(hashes.len() - 1)].place() & last]);
        *number = buckets[hashes[row].place() & last].guess(hashes[row]);
        store.prefetch((*number).max(0) as usize);
    }
    let (mut missed, mut count) = ([0; PASS_ROWS], 0);
    for (place, &guess) in numbers.iter().enumerate() {
        missed[count] = place;
        count +=
            usize::from(table.len == 0 || (guess < 0) | !store.matches(first + place, guess.max(0) as usize));
    }
    for &place in &missed[..count] {
        numbers[place] = table.find_or_push(hashes[first + place], first + place, store) as i32;
    }
}

fn rehashed<H: Hash, const WAYS: usize>(old: &[Bucket<H, WAYS>], buckets: usize) -> Vec<Bucket<H, WAYS>> {
    let mut new = vec![Bucket { hashes: [H::default(); WAYS], numbers: [0; WAYS] }; buckets];
    // Counted apart, because reading a whole bucket just after writing part of it stalls the CPU.
    let mut filled = vec![0u8; buckets];
    for bucket in old {
        for (&hash, &number) in
            bucket.hashes.iter().zip(&bucket.numbers).take_while(|&(_, &number)| number != 0)
        {
            let mut at = hash.place() & (buckets - 1);
            while usize::from(filled[at]) == WAYS {
                at = (at + 1) & (buckets - 1);
            }
            let way = usize::from(filled[at]);
            (new[at].hashes[way], new[at].numbers[way]) = (hash, number);
            filled[at] += 1;
        }
    }
    new
}
