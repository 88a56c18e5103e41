//! Finds many hashes in a page at once.

use ampdb_rows::{RowHash, RowId};

use super::{Page, Selection};

/// With a wanted hash for this many rows or fewer, unpacking them all beats a search for each.
const DENSE: usize = 256;

impl Page {
    /// The live rows that share a hash with one of some sorted Row IDs or fingerprints, and their Row IDs.
    pub fn rows_among(&self, sorted: &[u64]) -> (Vec<u32>, impl Iterator<Item = RowId> + use<>) {
        let (sorted, [hashes, uniquenesses]) = (&sorted[self.entry.among(sorted)], self.id_parts());
        let wanted = sorted.chunk_by(|a, b| a >> 32 == b >> 32).map(|keys| RowHash::of_fingerprint(keys[0]));
        let (mut rows, mut found) = (Vec::with_capacity(sorted.len()), Vec::with_capacity(sorted.len()));
        let mut add = |hash: RowHash, row: usize| {
            if self.is_live(row) {
                rows.push(row as u32);
                found.push(hash);
            }
        };
        if sorted.len() * DENSE < self.rows() {
            wanted.for_each(|hash| self.rows_with(hash).for_each(|row| add(hash, row)));
        } else {
            let all = hashes.decode(Selection::Range(0..self.rows()), |hash| hash as u32);
            for (hash, mut row) in bisect_together(&all, wanted) {
                while all.get(row) == Some(&hash.0) {
                    add(hash, row);
                    row += 1;
                }
            }
        }
        let uniquenesses = uniquenesses.decode(Selection::Rows(&rows), |value| value as u32);
        (rows, found.into_iter().zip(uniquenesses).map(|(hash, number)| RowId::new(hash, number)))
    }
}

/// Each hash with its first place in `all`, if it is there. Taking a step for all at a time needs no branch.
fn bisect_together(all: &[u32], wanted: impl Iterator<Item = RowHash>) -> Vec<(RowHash, usize)> {
    let (mut searches, mut span): (Vec<_>, _) = (wanted.map(|hash| (hash, 0)).collect(), all.len());
    while span > 1 {
        let half = span / 2;
        for (hash, start) in &mut searches {
            *start = std::hint::select_unpredictable(all[*start + half - 1] < hash.0, *start + half, *start);
        }
        span -= half;
    }
    searches
}
