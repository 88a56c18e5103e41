//! Finds many hashes in a page at once.

use ampdb_rows::{RowHash, RowId};

use super::{Page, Selection};

/// With a wanted hash for this many rows or fewer, unpacking them all beats a search for each.
const DENSE: usize = 128;
const STRIDE: usize = 32;

impl Page {
    /// The live rows that share a hash with one of some sorted Row IDs or fingerprints, and their Row IDs.
    pub fn rows_among(&self, sorted: &[u64]) -> impl Iterator<Item = (usize, RowId)> + use<> {
        let (sorted, [hashes, uniquenesses]) = (&sorted[self.among(sorted)], self.id_parts());
        let wanted = sorted.chunk_by(|a, b| a >> 32 == b >> 32).map(|keys| RowHash::of_fingerprint(keys[0]));
        let mut rows = Vec::with_capacity(sorted.len());
        if sorted.len() * DENSE < self.rows() {
            wanted.for_each(|hash| rows.extend(self.rows_with(hash).map(|row| row as u32)));
        } else {
            let (all, mut row) = (hashes.decode(Selection::Range(0..self.rows()), |hash| hash as u32), 0);
            for RowHash(hash) in wanted {
                while all.get(row + STRIDE).is_some_and(|&ahead| ahead < hash) {
                    row += STRIDE;
                }
                row += all[row..].iter().take(STRIDE).map(|&other| u32::from(other < hash)).sum::<u32>()
                    as usize;
                while all.get(row) == Some(&hash) {
                    rows.push(row as u32);
                    row += 1;
                }
            }
        }
        if self.dead.is_some() {
            rows.retain(|&row| self.is_live(row as usize));
        }
        let [hashes, uniquenesses] =
            [hashes, uniquenesses].map(|part| part.decode(Selection::Rows(&rows), |value| value as u32));
        let ids =
            hashes.into_iter().zip(uniquenesses).map(|(hash, number)| RowId::new(RowHash(hash), number));
        rows.into_iter().map(|row| row as usize).zip(ids)
    }
}
