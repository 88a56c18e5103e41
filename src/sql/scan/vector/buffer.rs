//! Aligned scratch memory for one page's values, reused so that it stays in the CPU's cache.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Deref;
use std::rc::Rc;

use bytemuck::{Pod, Zeroable};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct Line([u8; 64]);

/// Room for a page of 64-bit values.
const POOLED_LINES: usize = ampdb_storage::PAGE_ROWS * size_of::<u64>() / size_of::<Line>();
const POOL_LIMIT: usize = 64;

thread_local! {
    static POOL: RefCell<Vec<Vec<Line>>> = const { RefCell::new(Vec::new()) };
}

struct Memory(Vec<Line>);

impl Drop for Memory {
    fn drop(&mut self) {
        if self.0.len() == POOLED_LINES {
            // The pool is gone if the thread is ending, and then the memory is simply freed.
            let _ = POOL.try_with(|pool| {
                let mut pool = pool.borrow_mut();
                if pool.len() < POOL_LIMIT {
                    pool.push(std::mem::take(&mut self.0));
                }
            });
        }
    }
}

/// An immutable slice whose clones share their memory.
#[derive(Clone)]
pub struct Buffer<T> {
    memory: Rc<Memory>,
    len: usize,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    /// `write` gets `len` elements that hold stale values, and must set them all.
    #[inline(always)]
    pub fn build(len: usize, write: impl FnOnce(&mut [T])) -> Self {
        let mut lines = allocate((len * size_of::<T>()).div_ceil(size_of::<Line>()));
        write(&mut bytemuck::cast_slice_mut(&mut lines)[..len]);
        Self { memory: Rc::new(Memory(lines)), len, element: PhantomData }
    }

    pub fn filled(len: usize, value: T) -> Self {
        Self::build(len, |out| out.fill(value))
    }

    #[inline(always)]
    pub fn collect(values: impl ExactSizeIterator<Item = T>) -> Self {
        Self::build(values.len(), |out| out.iter_mut().zip(values).for_each(|(slot, value)| *slot = value))
    }

    /// Changes values in a buffer that has no clone.
    pub fn changed(mut self, change: impl FnOnce(&mut [T])) -> Self {
        let memory = Rc::get_mut(&mut self.memory).expect("it has no clone");
        change(&mut bytemuck::cast_slice_mut(&mut memory.0)[..self.len]);
        self
    }

    pub fn truncated(mut self, len: usize) -> Self {
        self.len = self.len.min(len);
        self
    }

    /// The same bits as another type of the same size.
    pub fn cast<U: Pod>(self) -> Buffer<U> {
        const { assert!(size_of::<T>() == size_of::<U>()) };
        Buffer { memory: self.memory, len: self.len, element: PhantomData }
    }
}

fn allocate(lines: usize) -> Vec<Line> {
    // A query may have thousands of constants.
    if lines <= 1 {
        return bytemuck::zeroed_vec(1);
    }
    let pooled = if lines <= POOLED_LINES { POOL.with_borrow_mut(Vec::pop) } else { None };
    pooled.unwrap_or_else(|| bytemuck::zeroed_vec(lines.max(POOLED_LINES)))
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline(always)]
    fn deref(&self) -> &[T] {
        &bytemuck::cast_slice(&self.memory.0)[..self.len]
    }
}
