//! Sorts rows by hash, which is random order, so a radix sort beats any that compares.

/// The indexes of `keys` in the order of their high halves. Equal ones keep their order.
pub fn by_hash(keys: &[u64]) -> Vec<u32> {
    const BITS: usize = 11;
    let mut items: Vec<u64> = keys.iter().zip(0..).map(|(key, index)| key & !0 << 32 | index).collect();
    if items.len() < 1 << (BITS - 2) {
        items.sort_unstable();
        return items.iter().map(|&item| item as u32).collect();
    }
    let digit = |item: u64, pass: usize| (item >> (32 + pass * BITS)) as usize % (1 << BITS);
    let mut starts = [[0u32; 1 << BITS]; 3];
    for &item in &items {
        (0..3).for_each(|pass| starts[pass][digit(item, pass)] += 1);
    }
    for counts in &mut starts {
        counts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
    }
    let mut next = |item, pass: usize| {
        let start = &mut starts[pass][digit(item, pass)];
        std::mem::replace(start, *start + 1) as usize
    };
    let (mut other, mut order) = (vec![0; items.len()], vec![0; items.len()]);
    items.iter().for_each(|&item| other[next(item, 0)] = item);
    other.iter().for_each(|&item| items[next(item, 1)] = item);
    items.iter().for_each(|&item| order[next(item, 2)] = item as u32);
    order
}

/// Finishes a sort by Row ID of `ids` that are in hash order, moving `rows` with them.
pub fn within_hashes<T: Copy>(ids: &mut [u64], rows: &mut [T]) {
    let mut next = 1;
    while let Some(found) =
        ids.get(next - 1..).and_then(|rest| rest.windows(2).position(|pair| pair[0] > pair[1]))
    {
        let (at, hash) = (next + found, ids[next + found] >> 32);
        let start = at - ids[..at].iter().rev().take_while(|&&id| id >> 32 == hash).count();
        let end = at + ids[at..].iter().take_while(|&&id| id >> 32 == hash).count();
        let mut group: Vec<_> = (start..end).map(|index| (ids[index], rows[index])).collect();
        group.sort_by_key(|&(id, _)| id);
        (start..).zip(group).for_each(|(index, pair)| (ids[index], rows[index]) = pair);
        next = end;
    }
}

/// Row IDs in order, each with its index in `ids`.
pub fn by_row_id(ids: &[u64]) -> (Vec<u64>, Vec<u32>) {
    let mut order = by_hash(ids);
    let mut sorted: Vec<_> = order.iter().map(|&index| ids[index as usize]).collect();
    within_hashes(&mut sorted, &mut order);
    (sorted, order)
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
