//! Collects values into an Arrow array.

use std::{ops::Range, sync::Arc};

use arrow::{
    array::{
        ArrayData, ArrayRef, BinaryArray, BooleanBufferBuilder, NullBufferBuilder, StringArray, make_array,
    },
    buffer::{Buffer, OffsetBuffer},
};

use crate::{DataType, Value, convert::max_length};

/// Texts up to this length are copied with what follows them, which needs no call and no branch.
const SHORT_TEXT_BYTES: usize = 32;

pub struct ColumnBuilder {
    data_type: DataType,
    nulls: NullBufferBuilder,
    values: Values,
}

enum Values {
    Bits(BooleanBufferBuilder),
    I8(Vec<i8>),
    I16(Vec<i16>),
    I32(Vec<i32>),
    I64(Vec<i64>),
    I128(Vec<i128>),
    F32(Vec<f32>),
    F64(Vec<f64>),
    Bytes { offsets: Vec<i32>, data: Vec<u8> },
}

impl Values {
    fn new(data_type: DataType, rows: usize) -> Self {
        use DataType as T;
        match data_type {
            T::Boolean => Self::Bits(BooleanBufferBuilder::new(rows)),
            T::ByteInt => Self::I8(Vec::with_capacity(rows)),
            T::SmallInt => Self::I16(Vec::with_capacity(rows)),
            T::Integer | T::Date => Self::I32(Vec::with_capacity(rows)),
            T::BigInt | T::Time(_) | T::Timestamp(_) | T::TimestampTz(_) => {
                Self::I64(Vec::with_capacity(rows))
            }
            T::Decimal { .. } => Self::I128(Vec::with_capacity(rows)),
            T::Real => Self::F32(Vec::with_capacity(rows)),
            T::Float => Self::F64(Vec::with_capacity(rows)),
            T::Char(_) | T::Varchar(_) | T::Text | T::Byte(_) | T::Varbyte(_) => {
                let mut offsets = Vec::with_capacity(rows + 1);
                offsets.push(0);
                Self::Bytes { offsets, data: Vec::with_capacity(rows * 8) }
            }
        }
    }
}

#[inline]
fn offset(data: &[u8]) -> i32 {
    i32::try_from(data.len()).expect("a batch holds under 2 GiB in a column")
}

impl ColumnBuilder {
    pub fn new(data_type: DataType, capacity: usize) -> Self {
        Self { data_type, nulls: NullBufferBuilder::new(capacity), values: Values::new(data_type, capacity) }
    }

    /// Adds a value that fits the type, as `text::parse` and `convert::value` give them.
    #[inline]
    pub fn push(&mut self, value: Value<'_>) {
        self.nulls.append(!value.is_null());
        let (int, float, bytes): (i128, f64, &[u8]) = match value {
            Value::Null => (0, 0.0, &[]),
            Value::Int(int) => (int, 0.0, &[]),
            Value::Float(float) => (0, float, &[]),
            Value::Bytes(bytes) => (0, 0.0, bytes),
        };
        match &mut self.values {
            Values::Bits(bits) => bits.append(int != 0),
            Values::I8(values) => values.push(int as i8),
            Values::I16(values) => values.push(int as i16),
            Values::I32(values) => values.push(int as i32),
            Values::I64(values) => values.push(int as i64),
            Values::I128(values) => values.push(int),
            Values::F32(values) => values.push(float as f32),
            Values::F64(values) => values.push(float),
            Values::Bytes { offsets, data } => {
                data.extend_from_slice(bytes);
                offsets.push(offset(data));
            }
        }
    }

    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// Adds physical values up to the first that is out of the type's range, and gives their number.
    #[inline]
    pub fn extend_ints(&mut self, ints: impl Iterator<Item = i64>) -> usize {
        fn extend<T>(values: &mut Vec<T>, more: impl Iterator<Item = T>) -> usize {
            let before = values.len();
            more.for_each(|value| values.push(value));
            values.len() - before
        }
        let Some(range) = self.data_type.range() else { return 0 };
        let [least, most] =
            [*range.start(), *range.end()].map(|end| end.clamp(i64::MIN.into(), i64::MAX.into()) as i64);
        let ints = ints.take_while(|int| (least..=most).contains(int));
        let count = match &mut self.values {
            Values::I8(values) => extend(values, ints.map(|int| int as i8)),
            Values::I16(values) => extend(values, ints.map(|int| int as i16)),
            Values::I32(values) => extend(values, ints.map(|int| int as i32)),
            Values::I64(values) => extend(values, ints),
            Values::I128(values) => extend(values, ints.map(i128::from)),
            _ => 0,
        };
        self.nulls.append_n_non_nulls(count);
        count
    }

    /// Adds fields of `bytes` for as long as they plainly fit a text type, and gives their number.
    #[inline]
    pub fn extend_text(&mut self, bytes: &[u8], fields: impl Iterator<Item = Range<usize>>) -> usize {
        let Values::Bytes { offsets, data } = &mut self.values else { return 0 };
        let (longest, padded) = (max_length(self.data_type), matches!(self.data_type, DataType::Char(_)));
        let (first_offset, first_byte) = (offsets.len(), data.len());
        for field in fields {
            let mut text = &bytes[field.clone()];
            while padded && let [rest @ .., b' '] = text {
                text = rest;
            }
            // With no field starting inside a character, one check of all their bytes covers each.
            if text.len() > longest || text.first().is_some_and(|byte| byte & 0xc0 == 0x80) {
                break;
            }
            let end = data.len() + text.len();
            match bytes[field.start..].first_chunk::<SHORT_TEXT_BYTES>() {
                Some(short) if text.len() <= SHORT_TEXT_BYTES => data.extend_from_slice(short),
                _ => data.extend_from_slice(text),
            }
            data.truncate(end);
            offsets.push(offset(data));
        }
        if let Err(flaw) = simdutf8::compat::from_utf8(&data[first_byte..]) {
            offsets.truncate(offsets.partition_point(|&end| end as usize <= first_byte + flaw.valid_up_to()));
            data.truncate(offsets[offsets.len() - 1] as usize);
        }
        self.nulls.append_n_non_nulls(offsets.len() - first_offset);
        offsets.len() - first_offset
    }

    /// The array of all the values pushed since the last call.
    pub fn finish(&mut self) -> ArrayRef {
        let rows = self.nulls.len();
        let buffers = match std::mem::replace(&mut self.values, Values::new(self.data_type, 0)) {
            Values::Bits(mut bits) => vec![bits.finish().into_inner()],
            Values::I8(values) => vec![Buffer::from_vec(values)],
            Values::I16(values) => vec![Buffer::from_vec(values)],
            Values::I32(values) => vec![Buffer::from_vec(values)],
            Values::I64(values) => vec![Buffer::from_vec(values)],
            Values::I128(values) => vec![Buffer::from_vec(values)],
            Values::F32(values) => vec![Buffer::from_vec(values)],
            Values::F64(values) => vec![Buffer::from_vec(values)],
            Values::Bytes { offsets, data } => {
                // These check their values several times as fast as `ArrayData` does.
                let (offsets, data, nulls) =
                    (OffsetBuffer::new(offsets.into()), Buffer::from_vec(data), self.nulls.finish());
                return match self.data_type.is_text() {
                    true => Arc::new(StringArray::new(offsets, data, nulls)),
                    false => Arc::new(BinaryArray::new(offsets, data, nulls)),
                };
            }
        };
        let data = ArrayData::builder(self.data_type.arrow()).len(rows).buffers(buffers);
        make_array(data.nulls(self.nulls.finish()).build().expect("the values fit the type"))
    }

    /// An array that holds one value many times.
    pub fn repeat(value: Value<'_>, data_type: DataType, rows: usize) -> ArrayRef {
        let mut builder = Self::new(data_type, rows);
        (0..rows).for_each(|_| builder.push(value));
        builder.finish()
    }
}
