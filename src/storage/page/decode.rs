//! Turns some rows of a chunk into an Arrow array.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{
        Array, ArrayData, ArrayRef, BinaryArray, BooleanArray, DictionaryArray, Float64Array, StringArray,
        UInt16Array, make_array,
    },
    buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer},
    datatypes::{ArrowNativeType, DataType},
};
use multiversion::multiversion;

use super::{
    BLOCK, Chunk, Packed, Scaled, Strings, Values,
    text::{SHORT, concatenate},
};
use crate::dead::is_set;

#[derive(Clone, Debug)]
pub enum Selection<'a> {
    Range(Range<usize>),
    /// In rising order.
    Rows(&'a [u32]),
}

impl Selection<'_> {
    fn count(&self) -> usize {
        match self {
            Self::Range(range) => range.len(),
            Self::Rows(rows) => rows.len(),
        }
    }

    #[inline(always)]
    fn row(&self, index: usize) -> usize {
        match self {
            Self::Range(range) => range.start + index,
            Self::Rows(rows) => rows[index] as usize,
        }
    }
}

impl Packed<'_> {
    /// The selected values, each passed through `narrow`.
    pub fn decode<T>(&self, selection: Selection<'_>, narrow: impl Fn(i128) -> T + Copy) -> Vec<T> {
        decode(self, selection, narrow)
    }
}

#[multiversion(targets = "simd")]
fn decode<T, F: Fn(i128) -> T + Copy>(packed: &Packed<'_>, selection: Selection<'_>, narrow: F) -> Vec<T> {
    /// With fewer rows than this from a block, unpacking all of it costs more than it saves.
    const DENSE: usize = 12;
    let (count, base) = (selection.count(), packed.base());
    let mut values = Vec::with_capacity(count);
    let (mut low, mut high) = ([0; BLOCK], [0; BLOCK]);
    let value =
        |low: u32, high: u32| narrow(base.wrapping_add((u64::from(high) << 32 | u64::from(low)).into()));
    while values.len() < count {
        let (done, first) = (values.len(), selection.row(values.len()));
        let block_end = (first / BLOCK + 1) * BLOCK;
        let taken = match &selection {
            Selection::Range(range) => range.end.min(block_end) - first,
            Selection::Rows(rows) => rows[done..].partition_point(|&row| (row as usize) < block_end),
        };
        if taken < DENSE || packed.width() > 64 {
            values.extend((done..done + taken).map(|index| narrow(packed.get(selection.row(index)))));
            continue;
        }
        packed.unpack(first / BLOCK, 0, &mut low);
        if packed.width() > 32 {
            packed.unpack(first / BLOCK, 1, &mut high);
        }
        match &selection {
            Selection::Range(_) => {
                let pairs = low[first % BLOCK..][..taken].iter().zip(&high[first % BLOCK..][..taken]);
                values.extend(pairs.map(|(&low, &high)| value(low, high)));
            }
            Selection::Rows(rows) => {
                let places = rows[done..done + taken].iter().map(|&row| row as usize % BLOCK);
                values.extend(places.map(|place| value(low[place], high[place])));
            }
        }
    }
    values
}

impl Scaled<'_> {
    /// Puts the exceptions among what was made of some rows' integers.
    pub fn patch<T>(&self, selection: &Selection<'_>, lanes: &mut [T], convert: impl Fn(f64) -> T) {
        for &[row, bits] in self.exceptions {
            let place = match selection {
                Selection::Range(range) => (row as usize).checked_sub(range.start),
                Selection::Rows(rows) => rows.binary_search(&(row as u32)).ok(),
            };
            if let Some(lane) = place.and_then(|place| lanes.get_mut(place)) {
                *lane = convert(f64::from_bits(bits));
            }
        }
    }
}

impl Chunk {
    fn nulls(&self, selection: &Selection<'_>) -> Option<NullBuffer> {
        let (validity, count) = (self.validity()?, selection.count());
        Some(NullBuffer::new(match selection {
            Selection::Range(range) => {
                BooleanBuffer::new(Buffer::from_slice_ref(validity), range.start, count)
            }
            Selection::Rows(rows) => {
                BooleanBuffer::collect_bool(count, |index| is_set(validity, rows[index] as usize))
            }
        }))
    }

    /// For a `Part`: as `to_arrow`, but text of few words stays a dictionary.
    pub(crate) fn to_part(&self, data_type: &DataType, selection: Selection<'_>) -> ArrayRef {
        match self.values() {
            Values::Dictionary { codes, words } if 4 * words.count() <= selection.count() => {
                let nulls = self.nulls(&selection);
                let codes = UInt16Array::new(codes.decode(selection, |code| code as u16).into(), nulls);
                Arc::new(DictionaryArray::new(codes, words.to_arrow(data_type)))
            }
            _ => self.to_arrow(data_type, selection),
        }
    }

    /// `data_type` is the `DataType::arrow()` of the chunk's column.
    pub fn to_arrow(&self, data_type: &DataType, selection: Selection<'_>) -> ArrayRef {
        fn buffer<T: ArrowNativeType>(
            packed: Packed<'_>,
            selection: Selection<'_>,
            narrow: impl Fn(i128) -> T + Copy,
        ) -> Buffer {
            Buffer::from_vec(packed.decode(selection, narrow))
        }
        let (count, nulls) = (selection.count(), self.nulls(&selection));
        let packed = match self.values() {
            Values::Integers(packed) | Values::Floats(packed) | Values::Reals(packed) => packed,
            Values::Scaled(scaled) => {
                let (float, offsets) = (scaled.decoder(), Packed { base: 0, ..scaled.integers });
                let mut floats = offsets.decode(selection.clone(), move |offset| float(offset as u32));
                scaled.patch(&selection, &mut floats, |float| float);
                return Arc::new(Float64Array::new(floats.into(), nulls));
            }
            Values::Dictionary { codes, words } => {
                let codes = codes.decode(selection, |code| code as u32);
                return string_array(data_type, copy_strings(words, Selection::Rows(&codes)), nulls);
            }
            Values::Strings(strings) => {
                return string_array(data_type, copy_strings(strings, selection), nulls);
            }
        };
        let values = match data_type.primitive_width() {
            None => {
                return Arc::new(BooleanArray::new(
                    packed.decode(selection, |truth| truth as u8 != 0).into(),
                    nulls,
                ));
            }
            Some(1) => buffer(packed, selection, |value| value as i8),
            Some(2) => buffer(packed, selection, |value| value as i16),
            Some(4) => buffer(packed, selection, |value| value as i32),
            Some(8) => buffer(packed, selection, |value| value as i64),
            Some(_) => buffer(packed, selection, |value| value),
        };
        let data = ArrayData::builder(data_type.clone()).len(count).add_buffer(values).nulls(nulls);
        make_array(data.build().expect("the buffer has the type's width"))
    }
}

impl Strings<'_> {
    /// All of them, as an array of text or bytes.
    pub fn to_arrow(self, data_type: &DataType) -> ArrayRef {
        string_array(data_type, copy_strings(self, Selection::Range(0..self.count())), None)
    }
}

/// Some rows of an array, in any order: as Arrow's `take`, but quicker for short text. `None` if they would not
/// fit one array.
pub fn take_text(array: &StringArray, rows: &[u32]) -> Option<StringArray> {
    let (strings, most) = (Strings::of(array), i32::MAX as usize);
    let lengths = rows.iter().map(|&row| strings.get(row as usize).len());
    if strings.bytes().len() * rows.len() > most && lengths.sum::<usize>() > most {
        return None;
    }
    let is_valid =
        |nulls: &NullBuffer| BooleanBuffer::collect_bool(rows.len(), |at| nulls.is_valid(rows[at] as usize));
    let ((offsets, bytes), nulls) =
        (copy_strings(strings, Selection::Rows(rows)), array.nulls().map(is_valid));
    // SAFETY: each string is a whole copy of one that is UTF-8, and `nulls` has a bit for each.
    Some(unsafe { StringArray::new_unchecked(offsets, bytes, nulls.map(NullBuffer::new)) })
}

fn copy_strings(strings: Strings<'_>, selection: Selection<'_>) -> (OffsetBuffer<i32>, Buffer) {
    match selection {
        Selection::Range(range) => {
            let offsets = &strings.offsets()[range.start..=range.end];
            let bytes =
                Buffer::from_slice_ref(&strings.bytes()[offsets[0] as usize..offsets[range.len()] as usize]);
            (OffsetBuffer::new(offsets.iter().map(|offset| (offset - offsets[0]) as i32).collect()), bytes)
        }
        Selection::Rows(rows) => {
            // A few words would otherwise all be too near the end to be copied as short ones.
            let padded =
                (strings.bytes().len() <= rows.len()).then(|| [strings.bytes(), &[0; SHORT]].concat());
            let strings = padded.as_ref().map_or(strings, |padded| strings.with_bytes(padded));
            let (mut offsets, mut bytes) = Default::default();
            concatenate(rows.iter().map(|&row| strings.at(row as usize)), &mut offsets, &mut bytes);
            (OffsetBuffer::new(Buffer::from_vec(offsets).into()), Buffer::from_vec(bytes))
        }
    }
}

fn string_array(
    data_type: &DataType,
    (offsets, bytes): (OffsetBuffer<i32>, Buffer),
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    match data_type {
        DataType::Utf8 if bytes.is_ascii() && offsets[offsets.len() - 1] as usize <= bytes.len() => {
            // SAFETY: the offsets rise within the bytes, any part of ASCII is UTF-8, and `nulls` has a bit
            // for each string.
            Arc::new(unsafe { StringArray::new_unchecked(offsets, bytes, nulls) })
        }
        DataType::Utf8 => Arc::new(StringArray::new(offsets, bytes, nulls)),
        _ => Arc::new(BinaryArray::new(offsets, bytes, nulls)),
    }
}

#[cfg(test)]
mod tests {
    use ampdb_rows::{ColumnBuilder, DataType as T, Value};
    use arrow::{
        array::{AsArray, UInt32Array},
        compute::take,
    };
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn short_decimals_are_scaled_and_every_float_keeps_its_bits() {
        let mut random = StdRng::seed_from_u64(4);
        let odd = [f64::NAN, -0.0, f64::INFINITY, f64::MIN, 1e-300, std::f64::consts::PI, 2f64.powi(51)];
        for (digits, odd_share) in (0..9).flat_map(|digits| [0.0, 0.01, 0.5].map(|share| (digits, share))) {
            let float = |_| match random.random_range(0.0..1.0) {
                draw if draw < odd_share => Some(odd[random.random_range(0..odd.len())]),
                draw if draw > 0.9 && digits % 2 == 0 => None,
                _ => Some(f64::from(random.random_range(-900_000..900_000)) / 10f64.powi(digits)),
            };
            let floats: Float64Array = (0..1999).map(float).collect();
            let array: ArrayRef = Arc::new(floats.clone());
            let chunk = Chunk::of_array(&array);
            assert_eq!(matches!(chunk.values(), Values::Scaled(_)), odd_share < 0.1, "{digits} {odd_share}");
            assert_eq!(
                &chunk.to_arrow(array.data_type(), Selection::Range(70..1500)),
                &array.slice(70, 1430)
            );
            let some: Vec<u32> = (0..1999).step_by(3).collect();
            let picked = chunk.to_arrow(array.data_type(), Selection::Rows(&some));
            assert_eq!(&picked, &take(&array, &UInt32Array::from(some), None).unwrap());
            for (row, float) in floats.iter().enumerate() {
                let found = if let Value::Float(float) = chunk.value(row) { Some(float) } else { None };
                assert_eq!(found.map(f64::to_bits), float.map(f64::to_bits));
            }
        }
    }

    #[test]
    fn every_type_reads_back_whole_in_part_and_by_row() {
        let mut random = StdRng::seed_from_u64(3);
        let types = [
            T::Boolean,
            T::ByteInt,
            T::Date,
            T::BigInt,
            T::Decimal { precision: 38, scale: 0 },
            T::Real,
            T::Float,
            T::Text,
        ];
        for (round, data_type) in (0..20).flat_map(|round| types.map(|data_type| (round, data_type))) {
            let (rows, nulls, spread) =
                (random.random_range(1..1500), [0.0, 0.3, 1.0][round % 3], random.random_range(0..127));
            let mut builder = ColumnBuilder::new(data_type, rows);
            for _ in 0..rows {
                let number = random.random::<i128>() >> spread;
                let text = number.to_string();
                builder.push(match data_type.range() {
                    _ if random.random_bool(nulls) => Value::Null,
                    Some(range) => Value::Int(number.clamp(*range.start(), *range.end())),
                    None if data_type.is_float() => Value::Float((number as f32 / 7.0).into()),
                    None => Value::Bytes(text.as_bytes()),
                });
            }
            let array = builder.finish();
            let chunk = Chunk::of_array(&array);
            assert!((0..rows).all(|row| chunk.value(row) == Value::at(&array, row)), "{data_type}");
            let part = chunk.to_arrow(array.data_type(), Selection::Range(rows / 3..rows));
            assert_eq!(&part, &array.slice(rows / 3, rows - rows / 3));
            let some: Vec<u32> =
                (0..rows as u32).filter(|_| random.random_bool([0.01, 0.5][round % 2])).collect();
            let picked = chunk.to_arrow(array.data_type(), Selection::Rows(&some));
            if let Some(text) = array.as_string_opt() {
                assert_eq!(&take_text(text, &some).unwrap(), picked.as_string());
            }
            assert_eq!(&picked, &take(&array, &UInt32Array::from(some), None).unwrap());
        }
    }
}
