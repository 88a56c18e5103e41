//! One value, and a column of them, as they are physically held.

use arrow::{
    array::{Array, AsArray, downcast_primitive_array},
    buffer::BooleanBuffer,
    datatypes::DataType as Arrow,
};

/// Its meaning comes from the column's type: booleans are 0 and 1, decimals are unscaled, dates count
/// days and times count microseconds since 1970, and text is UTF-8.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Int(i128),
    Float(f64),
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// The value in one row of an array whose type is some `DataType::arrow()`.
    pub fn at(array: &'a dyn Array, row: usize) -> Self {
        if array.is_null(row) { Self::Null } else { Slice::of(array).get(row) }
    }

    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }
}

/// An array's values without their logical type, so that one loop serves dates and integers alike.
/// The places of NULLs hold anything.
#[derive(Clone, Copy)]
pub enum Slice<'a> {
    Bits(&'a BooleanBuffer),
    I8(&'a [i8]),
    I16(&'a [i16]),
    I32(&'a [i32]),
    I64(&'a [i64]),
    I128(&'a [i128]),
    F32(&'a [f32]),
    F64(&'a [f64]),
    Bytes { offsets: &'a [i32], data: &'a [u8] },
}

impl<'a> Slice<'a> {
    /// # Panics
    /// If the array's type is no `DataType::arrow()`.
    pub fn of(array: &'a dyn Array) -> Self {
        let data_type = array.data_type();
        let buffer = downcast_primitive_array! {
            array => array.values().inner(),
            Arrow::Boolean => return Self::Bits(array.as_boolean().values()),
            Arrow::Utf8 => {
                let array = array.as_string::<i32>();
                return Self::Bytes { offsets: array.value_offsets(), data: array.value_data() };
            }
            _ => {
                let array = array.as_binary::<i32>();
                return Self::Bytes { offsets: array.value_offsets(), data: array.value_data() };
            }
        };
        match data_type {
            Arrow::Int8 => Self::I8(buffer.typed_data()),
            Arrow::Int16 => Self::I16(buffer.typed_data()),
            Arrow::Int32 | Arrow::Date32 => Self::I32(buffer.typed_data()),
            Arrow::Int64 | Arrow::Time64(_) | Arrow::Timestamp(..) => Self::I64(buffer.typed_data()),
            Arrow::Decimal128(..) => Self::I128(buffer.typed_data()),
            Arrow::Float32 => Self::F32(buffer.typed_data()),
            Arrow::Float64 => Self::F64(buffer.typed_data()),
            other => panic!("{other} is no column's type"),
        }
    }

    #[inline(always)]
    pub fn get(self, row: usize) -> Value<'a> {
        match self {
            Self::Bits(bits) => Value::Int(bits.value(row).into()),
            Self::I8(values) => Value::Int(values[row].into()),
            Self::I16(values) => Value::Int(values[row].into()),
            Self::I32(values) => Value::Int(values[row].into()),
            Self::I64(values) => Value::Int(values[row].into()),
            Self::I128(values) => Value::Int(values[row]),
            Self::F32(values) => Value::Float(values[row].into()),
            Self::F64(values) => Value::Float(values[row]),
            Self::Bytes { offsets, data } => {
                Value::Bytes(&data[offsets[row] as usize..offsets[row + 1] as usize])
            }
        }
    }
}
