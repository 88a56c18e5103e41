//! Encodes one column of a page.

use std::ops::Range;

use arrow::{array::ArrayRef, buffer::BooleanBuffer};
use multiversion::multiversion;
use rkyv::{rancor, util::AlignedVec};

use super::{
    Chunk,
    chunk::{Encoding, Stored},
    floats,
    packed::pack,
    source::{Arranged, Part, Source},
    text::{Dictionary, StringAt, concatenate, store_words},
};
use crate::{cache::Block, dead::is_set, disk::IoBuffer};

/// Chunks start on cache lines.
const ALIGNMENT: usize = 64;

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

impl Encoder {
    pub(crate) fn integers(&mut self, values: impl Iterator<Item = i64>) -> Encoded {
        self.reset();
        self.ints.extend(values);
        let bounds = self.pack(Encoding::Integers);
        self.finish(self.ints.len(), bounds)
    }

    pub(crate) fn column(&mut self, source: &Source<'_>, rows: Range<usize>) -> Encoded {
        self.reset();
        self.take_validity(source.valid.get(rows.clone()).unwrap_or_default());
        let count = rows.len();
        match &source.values {
            Arranged::Offsets { base, offsets } => {
                self.ints.extend(offsets[rows].iter().map(|&offset| base.wrapping_add(offset.into())))
            }
            Arranged::Integers(values) => self.ints.extend_from_slice(&values[rows]),
            Arranged::Wide(values) => {
                self.ints.extend(values[rows.clone()].iter().map_while(|&value| i64::try_from(value).ok()));
                if self.ints.len() < count {
                    return self.wide_integers(values[rows].to_vec());
                }
            }
            Arranged::Reals(bits) => {
                self.ints.extend(bits[rows].iter().copied().map(i64::from));
                return self.plain_floats(Encoding::Reals, |bits| f32::from_bits(bits as u32).into());
            }
            Arranged::Floats(bits) => {
                self.ints.extend_from_slice(&bits[rows]);
                return match floats::pack_scaled(&self.ints, &mut self.scaled, &mut self.stored) {
                    None => self.plain_floats(Encoding::Floats, |bits| f64::from_bits(bits as u64)),
                    bounds => self.finish(count, bounds),
                };
            }
            Arranged::Words { codes, words } => return self.words(&codes[rows], words),
            Arranged::Strings { data, spans } => return self.strings(data, &spans[rows]),
        }
        let bounds = self.pack(Encoding::Integers);
        self.finish(count, bounds)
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

    fn take_validity(&mut self, valid: &[bool]) {
        if valid.contains(&false) {
            let bits = BooleanBuffer::collect_bool(valid.len(), |row| valid[row]);
            self.stored.validity.extend(bits.bit_chunks().iter_padded().take(valid.len().div_ceil(64)));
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

    fn words<C: Copy + Into<usize>>(&mut self, codes: &[C], words: &[StringAt<'_>]) -> Encoded {
        store_words(codes, words, &mut self.ints, &mut self.stored);
        self.pack(Encoding::Dictionary);
        self.finish(codes.len(), None)
    }

    fn strings(&mut self, data: &[&[u8]], spans: &[[u32; 3]]) -> Encoded {
        let string =
            |&[part, start, end]: &[u32; 3]| StringAt::new(data[part as usize], start as usize, end as usize);
        let mut strings: Vec<_> = spans.iter().map(string).collect();
        let validity = &self.stored.validity;
        if !validity.is_empty() {
            (0..strings.len())
                .filter(|&row| !is_set(validity, row))
                .for_each(|row| strings[row] = StringAt::default());
        }
        if let Some((codes, words)) = self.dictionary.number(&strings, validity) {
            return self.words(&codes, &words);
        }
        self.stored.encoding = Encoding::Strings;
        concatenate(strings.iter().copied(), &mut self.stored.offsets, &mut self.stored.bytes);
        self.finish(spans.len(), None)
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
        let parts = [Part { columns: vec![array.clone()], rows: (0..array.len() as u32).collect() }];
        let mut encoder = Encoder::default();
        encoder.column(&Source::new(&parts, 0, &parts[0].rows), 0..array.len());
        Self::validate(&Block::new(IoBuffer::concat(&[&encoder.out])), 0, encoder.out.len())
            .expect("it was just encoded")
    }
}
