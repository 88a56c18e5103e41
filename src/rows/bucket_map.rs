//! Teradata's hash map: which AMP owns each bucket of row hashes.

use crate::RowHash;

pub const BUCKETS: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketMap {
    owners: Box<[u16; BUCKETS]>,
    amps: usize,
}

impl BucketMap {
    /// Gives each AMP one contiguous range, so that a range of buckets is a range of Row IDs.
    pub fn even(amps: usize) -> Self {
        let owners = (0..BUCKETS).map(|bucket| (bucket * amps / BUCKETS) as u16).collect();
        Self::from_owners(owners).expect("there are between 1 and 65,536 AMPs")
    }

    /// A stored map, unless it lacks a bucket or leaves an AMP with none.
    pub fn from_owners(owners: Vec<u16>) -> Option<Self> {
        let amps = usize::from(*owners.iter().max()?) + 1;
        let mut owns = vec![false; amps];
        owners.iter().for_each(|&amp| owns[usize::from(amp)] = true);
        let owners = owners.into_boxed_slice().try_into().ok()?;
        owns.iter().all(|&owns| owns).then_some(Self { owners, amps })
    }

    pub fn owners(&self) -> &[u16] {
        &self.owners[..]
    }

    pub fn amps(&self) -> usize {
        self.amps
    }

    #[inline]
    pub fn amp_of(&self, hash: RowHash) -> usize {
        self.amp_of_bucket(hash.bucket())
    }

    #[inline]
    pub fn amp_of_bucket(&self, bucket: u16) -> usize {
        self.owners[usize::from(bucket)].into()
    }

    /// The lowest row hash that an AMP owns.
    pub fn first_hash(&self, amp: usize) -> RowHash {
        let bucket = self.owners.iter().position(|&owner| usize::from(owner) == amp);
        RowHash((bucket.expect("every AMP owns a bucket") as u32) << 16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_differ_by_one_bucket_at_most() {
        for amps in [1, 2, 3, 7, 16, 1000] {
            let map = BucketMap::even(amps);
            assert_eq!(map.amps(), amps);
            let ranges = map.owners().chunk_by(|a, b| a == b);
            assert!(ranges.map(<[u16]>::len).all(|share| share.abs_diff(BUCKETS / amps) <= 1));
        }
    }
}
