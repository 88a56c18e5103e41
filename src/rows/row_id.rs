//! The row hash and the Row ID built on it.

/// The 32-bit hash of a row's primary index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowHash(pub u32);

impl RowHash {
    #[inline]
    pub fn bucket(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// The row hash inside a key's fingerprint.
    #[inline]
    pub fn of_fingerprint(fingerprint: u64) -> Self {
        Self((fingerprint >> 32) as u32)
    }
}

/// The row hash in the high half and the uniqueness ID in the low half, so that it sorts as a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId(pub u64);

impl RowId {
    #[inline]
    pub fn new(hash: RowHash, uniqueness: u32) -> Self {
        Self(u64::from(hash.0) << 32 | u64::from(uniqueness))
    }

    #[inline]
    pub fn hash(self) -> RowHash {
        RowHash((self.0 >> 32) as u32)
    }

    #[inline]
    pub fn uniqueness(self) -> u32 {
        self.0 as u32
    }
}
