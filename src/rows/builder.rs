//! Collects values into an Arrow array.

use arrow::{
    array::{ArrayData, ArrayRef, BooleanBufferBuilder, NullBufferBuilder, make_array},
    buffer::Buffer,
};

use crate::{DataType, Value};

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
                offsets.push(i32::try_from(data.len()).expect("a batch holds under 2 GiB in a column"));
            }
        }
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
            Values::Bytes { offsets, data } => vec![Buffer::from_vec(offsets), Buffer::from_vec(data)],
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
