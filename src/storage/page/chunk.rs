//! One column of one page: its stored form, and access to it in place.

use std::{
    ptr::NonNull,
    sync::{Arc, Weak},
};

use ampdb_rows::Value;
use arrow::{
    array::{ArrayRef, BinaryArray, StringArray},
    buffer::{Buffer, OffsetBuffer},
};
use rkyv::{Archive, Serialize, rancor, vec::ArchivedVec};

use super::{BLOCK, Packed, Scaled, floats::POWERS_OF_TEN, text::StringAt};
use crate::{cache::Block, dead::is_set, prefetch};

const _: () = assert!(cfg!(target_endian = "little"), "pages are read in place as little-endian words");

#[derive(Archive, Serialize, Default)]
pub(super) struct Stored {
    /// First, so that it starts where the chunk does: on a cache line.
    pub words: Vec<u32>,
    /// A bit for each row that is not NULL. Empty if no row is NULL. A NULL's offset or code is 0.
    pub validity: Vec<u64>,
    pub base: i128,
    pub offsets: Vec<u32>,
    pub bytes: Vec<u8>,
    /// As in `Scaled`.
    pub exceptions: Vec<[u64; 2]>,
    pub rows: u32,
    pub width: u8,
    /// The power of ten that scaled floats are divided by.
    pub digits: u8,
    pub encoding: Encoding,
}

/// New encodings go at the end, so that old tags keep their meaning.
#[derive(Archive, Serialize, Default, Clone, Copy)]
pub(super) enum Encoding {
    #[default]
    Integers,
    Floats,
    Reals,
    Dictionary,
    Strings,
    Scaled,
}

/// Keeps its block in memory.
#[derive(Clone)]
pub struct Chunk {
    block: Arc<Block>,
    start: u32,
    end: u32,
}

/// A chunk that does not keep its block in memory.
#[derive(Default)]
pub(crate) struct WeakChunk {
    block: Weak<Block>,
    start: u32,
    end: u32,
}

#[derive(Clone, Copy)]
pub enum Values<'a> {
    Integers(Packed<'a>),
    /// The bits of 64-bit floats.
    Floats(Packed<'a>),
    /// 64-bit floats that are short decimals.
    Scaled(Scaled<'a>),
    /// The bits of 32-bit floats.
    Reals(Packed<'a>),
    Dictionary {
        codes: Packed<'a>,
        words: Strings<'a>,
    },
    Strings(Strings<'a>),
}

#[derive(Clone, Copy)]
pub struct Strings<'a> {
    offsets: &'a [u32],
    bytes: &'a [u8],
}

impl<'a> Strings<'a> {
    pub(super) fn of(array: &'a StringArray) -> Self {
        Self { offsets: bytemuck::cast_slice(array.value_offsets()), bytes: array.value_data() }
    }

    /// One more than there are strings.
    pub fn offsets(&self) -> &'a [u32] {
        self.offsets
    }

    /// Strings of the same lengths, in other bytes.
    pub fn with_bytes(self, bytes: &'a [u8]) -> Self {
        Self { bytes, ..self }
    }

    pub fn count(&self) -> usize {
        self.offsets.len() - 1
    }

    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    #[inline(always)]
    pub(super) fn at(&self, index: usize) -> StringAt<'a> {
        StringAt::new(self.bytes, self.offsets[index] as usize, self.offsets[index + 1] as usize)
    }

    #[inline]
    pub fn get(&self, index: usize) -> &'a [u8] {
        &self.bytes[self.offsets[index] as usize..self.offsets[index + 1] as usize]
    }
}

#[inline(always)]
fn native<T: bytemuck::Pod + Archive>(archived: &ArchivedVec<T::Archived>) -> &[T] {
    const { assert!(size_of::<T>() == size_of::<T::Archived>() && align_of::<T>() <= align_of::<T::Archived>()) };
    // SAFETY: size and alignment agree, an archived integer has no padding, and any bits are a `T`.
    unsafe { std::slice::from_raw_parts(archived.as_ptr().cast(), archived.len()) }
}

impl Chunk {
    /// The chunk in part of a block, if it is well formed.
    pub(crate) fn validate(block: &Arc<Block>, start: usize, length: usize) -> Option<Self> {
        let stored =
            rkyv::access::<ArchivedStored, rancor::Failure>(block.get(start..start + length)?).ok()?;
        let rows = stored.rows.to_native() as usize;
        let sound = stored.width <= 128
            && usize::from(stored.digits) < POWERS_OF_TEN.len()
            && stored.words.len() == rows.div_ceil(BLOCK) * usize::from(stored.width) * 16
            && (stored.validity.is_empty() || stored.validity.len() == rows.div_ceil(64));
        let (start, end) = (start.try_into().ok()?, (start + length).try_into().ok()?);
        sound.then(|| Self { block: block.clone(), start, end })
    }

    #[inline(always)]
    fn stored(&self) -> &ArchivedStored {
        // SAFETY: these bytes passed `validate`, the only way to a chunk, and blocks never change.
        unsafe { rkyv::access_unchecked(&self.block[self.start as usize..self.end as usize]) }
    }

    pub(crate) fn block(&self) -> &Arc<Block> {
        &self.block
    }

    /// The first `rows` values of a chunk of plain strings, as a binary array without NULLs. Nothing is
    /// copied, so it keeps the whole block in memory, and should not be held for long.
    pub fn strings_in_place(&self, rows: usize) -> ArrayRef {
        let stored = self.stored();
        let shared = |part: &[u8]| {
            // SAFETY: the part lies in the block, which never changes and which the buffer keeps alive.
            unsafe {
                Buffer::from_custom_allocation(NonNull::from(part).cast(), part.len(), self.block.clone())
            }
        };
        let offsets = shared(bytemuck::cast_slice(&native::<u32>(&stored.offsets)[..=rows]));
        Arc::new(BinaryArray::new(OffsetBuffer::new(offsets.into()), shared(&stored.bytes), None))
    }

    /// Asks for its header, which is last, and for its first values.
    pub(crate) fn prefetch(&self) {
        let bytes = &self.block[self.start as usize..self.end as usize];
        let header = bytes.len() - size_of::<ArchivedStored>();
        [header, bytes.len() - 1, 0, 64, 128]
            .into_iter()
            .for_each(|at| prefetch(bytes.as_ptr().wrapping_add(at)));
    }

    pub(crate) fn downgrade(&self) -> WeakChunk {
        WeakChunk { block: Arc::downgrade(&self.block), start: self.start, end: self.end }
    }

    pub fn rows(&self) -> usize {
        self.stored().rows.to_native() as usize
    }

    /// A bit for each row that is not NULL, unless no row is.
    #[inline]
    pub fn validity(&self) -> Option<&[u64]> {
        Some(native::<u64>(&self.stored().validity)).filter(|words| !words.is_empty())
    }

    #[inline]
    pub(crate) fn packed(&self) -> Packed<'_> {
        let stored = self.stored();
        Packed {
            base: stored.base.to_native(),
            width: stored.width.into(),
            vectors: native::<u32>(&stored.words).as_chunks().0,
        }
    }

    #[inline]
    pub fn values(&self) -> Values<'_> {
        let stored = self.stored();
        let strings = || Strings { offsets: native::<u32>(&stored.offsets), bytes: &stored.bytes };
        match stored.encoding {
            ArchivedEncoding::Integers => Values::Integers(self.packed()),
            ArchivedEncoding::Floats => Values::Floats(self.packed()),
            ArchivedEncoding::Scaled => Values::Scaled(Scaled {
                integers: self.packed(),
                divisor: POWERS_OF_TEN[usize::from(stored.digits)],
                exceptions: native::<[u64; 2]>(&stored.exceptions),
            }),
            ArchivedEncoding::Reals => Values::Reals(self.packed()),
            ArchivedEncoding::Dictionary => Values::Dictionary { codes: self.packed(), words: strings() },
            ArchivedEncoding::Strings => Values::Strings(strings()),
        }
    }

    #[inline]
    pub fn value(&self, row: usize) -> Value<'_> {
        if self.validity().is_some_and(|validity| !is_set(validity, row)) {
            return Value::Null;
        }
        match self.values() {
            Values::Integers(values) => Value::Int(values.get(row)),
            Values::Floats(bits) => Value::Float(f64::from_bits(bits.get(row) as u64)),
            Values::Scaled(floats) => Value::Float(floats.get(row)),
            Values::Reals(bits) => Value::Float(f32::from_bits(bits.get(row) as u32).into()),
            Values::Dictionary { codes, words } => Value::Bytes(words.get(codes.get_plane(row, 0) as usize)),
            Values::Strings(strings) => Value::Bytes(strings.get(row)),
        }
    }
}

impl WeakChunk {
    #[inline]
    pub(crate) fn upgrade(&self) -> Option<Chunk> {
        Some(Chunk { block: self.block.upgrade()?, start: self.start, end: self.end })
    }
}
