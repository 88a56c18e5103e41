//! A hash table that numbers its keys from 0, a page of keys at a time.
//!
//! A mispredicted branch throws away the cache misses behind it. So known keys are found in two passes
//! that have no branch, and only the rest are looked at one by one.

use ampdb_storage::prefetch;
use multiversion::multiversion;

use crate::scan::vector::Buffer;

const WAYS: usize = 8;
/// The table grows when its buckets hold this many keys on average.
const MOST_FILLED: usize = 5;
/// How many keys ahead a bucket is asked for.
const PREFETCH_DISTANCE: usize = 24;
/// So few that what one pass brings into the nearest cache is still there for the next.
const PASS_ROWS: usize = 128;

/// Where the keys are kept, and the page of keys that is being numbered.
pub trait Store {
    fn prefetch(&self, number: usize);
    fn matches(&self, row: usize, number: usize) -> bool;
    /// Keeps a row's key under the next number.
    fn push(&mut self, row: usize);
}

/// One cache line. It fills from the front, and a full one overflows into the next.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Bucket {
    hashes: [u32; WAYS],
    /// Each key's number plus one, or 0.
    numbers: [u32; WAYS],
}

impl Bucket {
    /// A bit for each place that has this hash.
    #[inline(always)]
    fn ways_with(&self, hash: u32) -> u32 {
        let mut ways = 0;
        for way in 0..WAYS {
            ways |= u32::from(self.hashes[way] == hash) << way;
        }
        ways
    }

    /// The number of the first key with this hash, or else of any key. Choosing among the numbers
    /// themselves would compile to branches.
    #[inline(always)]
    fn guess(&self, hash: u32) -> usize {
        self.numbers[self.ways_with(hash).trailing_zeros() as usize % WAYS].saturating_sub(1) as usize
    }

    #[inline(always)]
    fn try_push(&mut self, hash: u32, number: u32) -> bool {
        let filled = self.numbers.iter().map(|&number| u32::from(number != 0)).sum::<u32>() as usize;
        if filled < WAYS {
            (self.hashes[filled], self.numbers[filled]) = (hash, number);
        }
        filled < WAYS
    }
}

#[derive(Default)]
pub struct Table {
    buckets: Vec<Bucket>,
    len: usize,
}

impl Table {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.buckets[..])
    }

    /// Numbers the keys with these hashes.
    pub fn number(&mut self, hashes: &[u32], store: &mut impl Store) -> Buffer<i32> {
        Buffer::build(hashes.len(), |numbers| {
            for (first, numbers) in (0..).step_by(PASS_ROWS).zip(numbers.chunks_mut(PASS_ROWS)) {
                let wanted = (self.len + numbers.len()).div_ceil(MOST_FILLED).next_power_of_two();
                if wanted > self.buckets.len() {
                    self.buckets = rehashed(&self.buckets, wanted);
                }
                number_some(self, hashes, first, numbers, store);
            }
        })
    }

    #[inline(always)]
    fn find_or_push(&mut self, hash: u32, row: usize, store: &mut impl Store) -> usize {
        let (last, mut at) = (self.buckets.len() - 1, hash as usize);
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
fn number_some<S: Store>(
    table: &mut Table,
    hashes: &[u32],
    first: usize,
    numbers: &mut [i32],
    store: &mut S,
) {
    let (buckets, last) = (&table.buckets[..], table.buckets.len() - 1);
    for (row, number) in (first..).zip(&mut *numbers) {
        prefetch(&buckets[hashes[(row + PREFETCH_DISTANCE).min(hashes.len() - 1)] as usize & last]);
        let guess = buckets[hashes[row] as usize & last].guess(hashes[row]);
        store.prefetch(guess);
        *number = guess as i32;
    }
    let (mut missed, mut count) = ([0; PASS_ROWS], 0);
    for (place, &guess) in numbers.iter().enumerate() {
        missed[count] = place;
        count += usize::from(table.len == 0 || !store.matches(first + place, guess as usize));
    }
    for &place in &missed[..count] {
        numbers[place] = table.find_or_push(hashes[first + place], first + place, store) as i32;
    }
}

fn rehashed(old: &[Bucket], buckets: usize) -> Vec<Bucket> {
    let mut new = vec![Bucket::default(); buckets];
    // Counted apart, because reading a whole bucket just after writing part of it stalls the CPU.
    let mut filled = vec![0u8; buckets];
    for bucket in old {
        for (&hash, &number) in
            bucket.hashes.iter().zip(&bucket.numbers).take_while(|&(_, &number)| number != 0)
        {
            let mut at = hash as usize & (buckets - 1);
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
