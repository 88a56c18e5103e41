//! Sorts rows by hash, which is random order, so a radix sort beats any that compares.

use std::ops::Range;

/// The indexes of `keys` in the order of their high halves. Equal ones keep their order.
pub fn by_hash(keys: &[u64]) -> Vec<u32> {
    const BITS: u32 = 11;
    // As are the rows that an UPDATE or an INSERT ... SELECT has read from one run.
    if keys.is_sorted_by_key(|key| key >> 32) {
        return (0..keys.len() as u32).collect();
    }
    let mut items: Vec<u64> =
        keys.iter().enumerate().map(|(index, key)| key & !0 << 32 | index as u64).collect();
    if items.len() < 1 << (BITS - 2) {
        items.sort_unstable();
        return items.iter().map(|&item| item as u32).collect();
    }
    // Two passes over the highest bits that differ leave few ties.
    let hashes = || keys.iter().map(|key| (key >> 32) as u32);
    let least = hashes().fold(u32::MAX, u32::min);
    let shift =
        32 + (u32::BITS - (hashes().fold(0, u32::max) - least).leading_zeros()).saturating_sub(2 * BITS);
    let prefix = |item: u64| ((item - (u64::from(least) << 32)) >> shift) as usize;
    let digit = |item: u64, pass: u32| (prefix(item) >> (pass * BITS)) % (1 << BITS);
    let mut starts = [[0u32; 1 << BITS]; 2];
    for &item in &items {
        starts[0][digit(item, 0)] += 1;
        starts[1][digit(item, 1)] += 1;
    }
    for counts in &mut starts {
        counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    }
    let mut pass = |pass: u32, from: &[u64], to: &mut [u64]| {
        for &item in from {
            let start = &mut starts[pass as usize][digit(item, pass)];
            to[std::mem::replace(start, *start + 1) as usize] = item;
        }
    };
    let mut other = vec![0; items.len()];
    pass(0, &items, &mut other);
    pass(1, &other, &mut items);
    sort_ties(&mut items, prefix, |items, ties| items[ties].sort_unstable());
    items.iter().map(|&item| item as u32).collect()
}

/// Calls `sort` for each stretch of items that share a prefix and are out of order.
#[inline(always)]
fn sort_ties(
    items: &mut [u64],
    prefix: impl Fn(u64) -> usize,
    mut sort: impl FnMut(&mut [u64], Range<usize>),
) {
    let mut next = 1;
    while let Some(found) =
        items.get(next - 1..).and_then(|rest| rest.windows(2).position(|pair| pair[0] > pair[1]))
    {
        let at = next + found;
        let is_tie = |&&item: &&u64| prefix(item) == prefix(items[at]);
        let start = at - items[..at].iter().rev().take_while(is_tie).count();
        next = at + items[at..].iter().take_while(is_tie).count();
        sort(items, start..next);
    }
}

/// Finishes a sort by Row ID of `ids` that are in hash order, moving `rows` with them.
pub fn within_hashes<T: Copy>(ids: &mut [u64], rows: &mut [T]) {
    let sort = |ids: &mut [u64], ties: Range<usize>| {
        let mut group: Vec<_> = ties.clone().map(|index| (ids[index], rows[index])).collect();
        group.sort_by_key(|&(id, _)| id);
        ties.zip(group).for_each(|(index, pair)| (ids[index], rows[index]) = pair);
    };
    sort_ties(ids, |id| (id >> 32) as usize, sort);
}

/// Row IDs in order, each with its index in `ids`.
pub fn by_row_id(ids: &[u64]) -> (Vec<u64>, Vec<u32>) {
    let mut order = by_hash(ids);
    let mut sorted: Vec<_> = order.iter().map(|&index| ids[index as usize]).collect();
    within_hashes(&mut sorted, &mut order);
    (sorted, order)
}

/// Each part's rows in order, given each row's part.
pub fn by_part(part_of_rows: &[u16], parts: usize) -> Vec<Vec<u32>> {
    const FEW_PARTS: usize = 6;
    if parts > FEW_PARTS {
        let expected = part_of_rows.len() / parts;
        let mut all: Vec<_> = (0..parts).map(|_| Vec::with_capacity(expected + expected / 8)).collect();
        part_of_rows.iter().zip(0..).for_each(|(&part, row)| all[usize::from(part)].push(row));
        return all;
    }
    // With few lists, one push would often wait for the one before. A pass for each does not.
    let rows_of = |wanted: u16| {
        let count = part_of_rows.iter().map(|&part| u32::from(part == wanted)).sum::<u32>() as usize;
        let (mut rows, mut next) = (vec![0; count + 1], 0);
        for (row, &part) in part_of_rows.iter().enumerate() {
            rows[next] = row as u32;
            next += usize::from(part == wanted);
        }
        rows.truncate(count);
        rows
    };
    (0..parts as u16).map(rows_of).collect()
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    #[test]
    fn it_is_a_stable_sort() {
        let mut random = StdRng::seed_from_u64(1);
        for (count, mask) in [(0, !0), (1, !0), (100, 3 << 32 | 3), (5000, !0), (5000, 0xC000_1001_0000_0007)]
        {
            let ids: Vec<u64> = (0..count).map(|_| random.random::<u64>() & mask).collect();
            let mut expected: Vec<_> = ids.iter().copied().zip(0..).collect();
            expected.sort();
            assert_eq!(super::by_row_id(&ids), expected.into_iter().unzip());
        }
    }
}
