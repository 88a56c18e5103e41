//! Gathers one column of a page from Arrow arrays, straight into its encoded form.

use ampdb_rows::Slice;
use arrow::{
    array::{Array, ArrayRef},
    buffer::NullBuffer,
};
use multiversion::multiversion;
use rkyv::{rancor, util::AlignedVec};

use super::{
    Chunk,
    chunk::{Encoding, Stored},
    floats,
    packed::pack,
    text::{Dictionary, StringAt, concatenate},
};
use crate::{cache::Block, dead::is_set, disk::IoBuffer};

/// Chunks start on cache lines.
const ALIGNMENT: usize = 64;

/// One row of one of several batches.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pick {
    pub batch: u32,
    pub row: u32,
}

/// One column of several batches.
pub(crate) struct Sources<'a> {
    values: Vec<Slice<'a>>,
    /// Empty if no batch has a NULL.
    nulls: Vec<Option<&'a NullBuffer>>,
}

impl<'a> Sources<'a> {
    pub(crate) fn new(arrays: impl Iterator<Item = &'a ArrayRef> + Clone) -> Self {
        let any_nulls = arrays.clone().any(|array| array.null_count() > 0);
        let nulls = arrays.clone().filter(|_| any_nulls).map(|array| array.nulls()).collect();
        Self { values: arrays.map(|array| Slice::of(array)).collect(), nulls }
    }

    fn offsets(&self) -> impl Iterator<Item = &[i32]> {
        self.values
            .iter()
            .filter_map(|slice| if let Slice::Bytes { offsets, .. } = *slice { Some(offsets) } else { None })
    }

    /// Of its text or byte values, and 0 for other types.
    pub(crate) fn mean_length(&self) -> usize {
        let add = |(bytes, rows), offsets: &[i32]| {
            (bytes + (offsets[offsets.len() - 1] - offsets[0]) as usize, rows + offsets.len() - 1)
        };
        let (bytes, rows) = self.offsets().fold((0, 0), add);
        bytes / rows.max(1)
    }

    pub(crate) fn longest(&self) -> usize {
        let longest = |offsets: &[i32]| {
            offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start).fold(0, i32::max)
        };
        self.offsets().map(longest).max().unwrap_or(0) as usize
    }

    /// The length of a text or byte value, and 0 for others.
    #[inline]
    pub(crate) fn length(&self, pick: Pick) -> usize {
        match self.values[pick.batch as usize] {
            Slice::Bytes { offsets, .. } => {
                (offsets[pick.row as usize + 1] - offsets[pick.row as usize]) as usize
            }
            _ => 0,
        }
    }
}

/// Appends chunks to `out`, and keeps its other buffers from one chunk to the next.
#[derive(Default)]
pub(crate) struct Encoder {
    pub(crate) out: AlignedVec<ALIGNMENT>,
    stored: Stored,
    ints: Vec<i64>,
    scaled: Vec<i64>,
    dictionary: Dictionary,
}

/// Where an encoded chunk lies in `out`, and its least and greatest integer or float ordinal.
pub(crate) struct Encoded {
    pub(crate) start: usize,
    pub(crate) bounds: Option<(i64, i64)>,
}

/// Has `$into` hold `$convert` of each picked value, for batches that are all `Slice::$kind`.
macro_rules! gather {
    ($sources:expr, $picks:expr, $into:expr, $kind:ident, $convert:expr) => {{
        let batches: Vec<_> = $sources
            .values
            .iter()
            .map(|slice| if let Slice::$kind(values) = *slice { values } else { &[] })
            .collect();
        $into.extend($picks.iter().map(|pick| batches[pick.batch as usize][pick.row as usize]).map($convert));
    }};
}

impl Encoder {
    pub(crate) fn integers(&mut self, values: impl Iterator<Item = i64>) -> Encoded {
        self.reset();
        self.ints.extend(values);
        let bounds = self.pack(Encoding::Integers);
        self.finish(self.ints.len(), bounds)
    }

    pub(crate) fn column(&mut self, sources: &Sources<'_>, picks: &[Pick]) -> Encoded {
        self.reset();
        self.gather_validity(sources, picks);
        match sources.values[0] {
            Slice::Bits(_) => self.ints.extend(picks.iter().map(|pick| {
                i64::from(matches!(sources.values[pick.batch as usize], Slice::Bits(bits) if bits.value(pick.row as usize)))
            })),
            Slice::I8(_) => gather!(sources, picks, self.ints, I8, i64::from),
            Slice::I16(_) => gather!(sources, picks, self.ints, I16, i64::from),
            Slice::I32(_) => gather!(sources, picks, self.ints, I32, i64::from),
            Slice::I64(_) => gather!(sources, picks, self.ints, I64, i64::from),
            Slice::I128(_) => {
                let mut narrow = true;
                gather!(sources, picks, self.ints, I128, |value: i128| {
                    narrow &= i128::from(value as i64) == value;
                    value as i64
                });
                if !narrow {
                    let mut wide = Vec::new();
                    gather!(sources, picks, wide, I128, i128::from);
                    return self.wide_integers(wide);
                }
            }
            Slice::F32(_) => {
                gather!(sources, picks, self.ints, F32, |real: f32| i64::from(if real.is_nan() { f32::NAN } else { real }.to_bits()));
                return self.plain_floats(Encoding::Reals, |bits| f32::from_bits(bits as u32).into());
            }
            Slice::F64(_) => {
                gather!(sources, picks, self.ints, F64, |float: f64| floats::one_nan(float).to_bits() as i64);
                return match floats::pack_scaled(&self.ints, &mut self.scaled, &mut self.stored) {
                    None => self.plain_floats(Encoding::Floats, |bits| f64::from_bits(bits as u64)),
                    bounds => self.finish(picks.len(), bounds),
                };
            }
            Slice::Bytes { .. } => return self.strings(sources, picks),
        }
        let bounds = self.pack(Encoding::Integers);
        self.finish(picks.len(), bounds)
    }

    fn reset(&mut self) {
        let Stored { words, validity, base, offsets, bytes, exceptions, width, digits, .. } =
            &mut self.stored;
        (*base, *width, *digits) = (0, 0, 0);
        words.clear();
        validity.clear();
        offsets.clear();
        bytes.clear();
        exceptions.clear();
        self.ints.clear();
    }

    /// Packs `ints`, and returns the least and greatest unless all are NULL.
    fn pack(&mut self, encoding: Encoding) -> Option<(i64, i64)> {
        self.stored.encoding = encoding;
        let ends = frame(&mut self.ints, &self.stored.validity)?;
        pack_ints(&self.ints, ends, &mut self.stored);
        Some(ends)
    }

    fn plain_floats(&mut self, encoding: Encoding, float: impl Fn(i64) -> f64) -> Encoded {
        let bounds = self.pack(encoding).map(|(least, greatest)| {
            // Without a sign bit, floats sort as their bits do.
            let signed = float(least).is_sign_negative() || float(greatest).is_sign_negative();
            let ends = [least, greatest];
            floats::bounds(if signed { &self.ints } else { &ends }, float)
        });
        self.finish(self.ints.len(), bounds)
    }

    fn gather_validity(&mut self, sources: &Sources<'_>, picks: &[Pick]) {
        if sources.nulls.is_empty() {
            return;
        }
        let valid = |pick: &Pick| {
            sources.nulls[pick.batch as usize].is_none_or(|nulls| nulls.is_valid(pick.row as usize))
        };
        let word =
            |picks: &[Pick]| picks.iter().rev().fold(0, |word, pick| word << 1 | u64::from(valid(pick)));
        let validity = &mut self.stored.validity;
        validity.extend(picks.chunks(64).map(word));
        if validity.iter().map(|word| word.count_ones() as usize).sum::<usize>() == picks.len() {
            validity.clear();
        }
    }

    fn wide_integers(&mut self, mut values: Vec<i128>) -> Encoded {
        let (least, greatest) = frame(&mut values, &self.stored.validity).unwrap_or_default();
        (self.stored.base, self.stored.width) =
            (least, 128 - greatest.wrapping_sub(least).leading_zeros() as u8);
        let plane = |value: i128, bit| (value.wrapping_sub(least) as u128 >> bit) as u32;
        pack(&values, self.stored.width.into(), plane, &mut self.stored.words);
        self.stored.encoding = Encoding::Integers;
        self.finish(values.len(), None)
    }

    fn strings(&mut self, sources: &Sources<'_>, picks: &[Pick]) -> Encoded {
        let parts = |slice| {
            if let Slice::Bytes { offsets, data } = slice { (offsets, data) } else { (&[][..], &[][..]) }
        };
        let batches: Vec<_> = sources.values.iter().copied().map(parts).collect();
        // All the offsets first: those loads are independent, so their cache misses overlap.
        let mut strings: Vec<_> = (picks.iter())
            .map(|pick| {
                let ((offsets, data), row) = (batches[pick.batch as usize], pick.row as usize);
                StringAt::new(data, offsets[row] as usize, offsets[row + 1] as usize)
            })
            .collect();
        let validity = &self.stored.validity;
        if !validity.is_empty() {
            (0..strings.len())
                .filter(|&row| !is_set(validity, row))
                .for_each(|row| strings[row] = StringAt::default());
        }
        if self.dictionary.encode(&strings, &mut self.ints, &mut self.stored) {
            self.pack(Encoding::Dictionary);
        } else {
            self.stored.encoding = Encoding::Strings;
            concatenate(strings.iter().copied(), &mut self.stored.offsets, &mut self.stored.bytes);
        }
        self.finish(picks.len(), None)
    }

    fn finish(&mut self, rows: usize, bounds: Option<(i64, i64)>) -> Encoded {
        self.stored.rows = rows as u32;
        let start = self.align();
        rkyv::api::high::to_bytes_in::<_, rancor::Panic>(&self.stored, &mut self.out)
            .expect("it cannot fail");
        Encoded { start, bounds }
    }

    /// Pads `out` to where the next chunk may start.
    pub(crate) fn align(&mut self) -> usize {
        self.out.resize(self.out.len().next_multiple_of(ALIGNMENT), 0);
        self.out.len()
    }
}

/// The least and greatest value that is not NULL. Each NULL's place is given the least.
#[multiversion(targets = "simd")]
pub(super) fn frame<T: Copy + Ord + Default>(values: &mut [T], validity: &[u64]) -> Option<(T, T)> {
    let fill_nulls = |values: &mut [T], filler: T| {
        for (values, word) in values.chunks_mut(64).zip(validity) {
            values
                .iter_mut()
                .enumerate()
                .for_each(|(bit, value)| *value = if word >> bit & 1 == 1 { *value } else { filler });
        }
    };
    let first =
        (0..values.len()).find(|&row| validity.is_empty() || is_set(validity, row)).map(|row| values[row]);
    fill_nulls(values, first.unwrap_or_default());
    let (mut least, mut greatest) = (first?, first?);
    for &value in &*values {
        (least, greatest) = (least.min(value), greatest.max(value));
    }
    fill_nulls(values, least);
    Some((least, greatest))
}

#[multiversion(targets = "simd")]
pub(super) fn pack_ints(values: &[i64], ends: (i64, i64), stored: &mut Stored) {
    let (least, greatest) = ends;
    (stored.base, stored.width) = (least.into(), 64 - greatest.wrapping_sub(least).leading_zeros() as u8);
    pack(
        values,
        stored.width.into(),
        |value, bit| (value.wrapping_sub(least) as u64 >> bit) as u32,
        &mut stored.words,
    );
}

impl Chunk {
    /// A chunk of its own for an array of up to `PAGE_ROWS` values, at least one.
    pub fn of_array(array: &ArrayRef) -> Self {
        let picks: Vec<_> = (0..array.len() as u32).map(|row| Pick { batch: 0, row }).collect();
        let mut encoder = Encoder::default();
        encoder.column(&Sources::new([array].into_iter()), &picks);
        Self::validate(&Block::new(IoBuffer::concat(&[&encoder.out])), 0, encoder.out.len())
            .expect("it was just encoded")
    }
}
