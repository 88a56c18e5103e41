//! Aligned buffers that a COPY receives into. They are reused, because fresh memory is slow to touch.

use std::ops::{Deref, DerefMut};

use ampdb_engine::{Reservation, memory};
use ampdb_rows::Result;
use arrow::buffer::Buffer;
use parking_lot::Mutex;

/// The allocator serves smaller buffers well enough.
const POOLED_BYTES: usize = 64 << 10;
const POOL_BYTES: usize = 32 << 20;

/// Arrow's widest value, which sets the alignment.
type Word = u128;

/// Shared by the AMPs, since a block is often dropped on another than the one that filled it.
static POOL: Mutex<Vec<Box<[Word]>>> = Mutex::new(Vec::new());

/// Bytes that hold anything until they are written.
pub struct Block {
    words: Box<[Word]>,
    length: usize,
    _memory: Reservation,
}

impl Block {
    pub fn new(length: usize) -> Result<Block> {
        // Eight sizes for each power of two, so that batches of about one size share their blocks.
        let size = length.next_multiple_of((length.next_power_of_two() / 16).max(size_of::<Word>()));
        let memory = memory().reserve(size as _)?;
        let pooled = (size >= POOLED_BYTES).then(|| {
            let mut pool = POOL.lock();
            pool.iter().rposition(|words| size_of_val(&**words) == size).map(|index| pool.remove(index))
        });
        let words = pooled.flatten().unwrap_or_else(|| bytemuck::zeroed_slice_box(size / size_of::<Word>()));
        Ok(Block { words, length, _memory: memory })
    }

    pub fn truncate(&mut self, length: usize) {
        self.length = self.length.min(length);
    }

    /// The block returns to the pool when the last array over it is dropped.
    pub fn into_arrow(self) -> Buffer {
        bytes::Bytes::from_owner(self).into()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if (POOLED_BYTES..=POOL_BYTES).contains(&size_of_val(&*self.words)) {
            let mut pool = POOL.lock();
            pool.push(std::mem::take(&mut self.words));
            while pool.iter().map(|words| size_of_val(&**words)).sum::<usize>() > POOL_BYTES {
                pool.remove(0);
            }
        }
    }
}

impl Deref for Block {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &bytemuck::cast_slice(&self.words)[..self.length]
    }
}

impl DerefMut for Block {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.length]
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        self
    }
}
