//! Memory that direct I/O can use as it is.

use std::{
    alloc::{self, Layout},
    ops::{Deref, DerefMut},
    ptr::NonNull,
};

/// Every read and write starts and ends on a multiple of this, in memory and on disk.
pub const SECTOR: usize = 4096;

/// Whole, aligned sectors. Unlike glommio's DMA buffers it is `Send`, so Arrow arrays can point into it.
pub struct IoBuffer {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: it owns its bytes, as a `Box<[u8]>` does.
unsafe impl Send for IoBuffer {}
// SAFETY: as above.
unsafe impl Sync for IoBuffer {}

impl IoBuffer {
    /// At least `bytes` zeros.
    pub fn zeroed(bytes: usize) -> Self {
        Self::holding(&[], bytes)
    }

    /// The parts one after another, and zeros to the end of the sector.
    pub fn concat(parts: &[&[u8]]) -> Self {
        Self::holding(parts, parts.iter().map(|part| part.len()).sum())
    }

    fn holding(parts: &[&[u8]], bytes: usize) -> Self {
        let layout =
            Layout::from_size_align(bytes.max(1).next_multiple_of(SECTOR), SECTOR).expect("a sane size");
        // SAFETY: the size is not zero.
        let start = NonNull::new(unsafe { alloc::alloc(layout) })
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        let mut filled = 0;
        for part in parts {
            // SAFETY: the new allocation has room for all the parts, and overlaps none.
            unsafe { start.as_ptr().add(filled).copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            filled += part.len();
        }
        // SAFETY: this is the rest of the allocation.
        unsafe { start.add(filled).write_bytes(0, layout.size() - filled) };
        Self { start, layout }
    }
}

impl Deref for IoBuffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the allocation is ours, and all of it was initialized.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.layout.size()) }
    }
}

impl DerefMut for IoBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`, and the borrow is exclusive.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.layout.size()) }
    }
}

impl Drop for IoBuffer {
    fn drop(&mut self) {
        // SAFETY: it was allocated with this layout.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) }
    }
}
