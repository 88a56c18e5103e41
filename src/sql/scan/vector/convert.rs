//! Between vectors and Arrow's types and arrays.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryBuilder, BooleanArray, Float32Array, StringArray, make_array,
};
use arrow::buffer::{Buffer as ArrowBuffer, NullBuffer};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, TimeUnit};
use arrow::error::ArrowError;

use super::kernels::{fold, map};
use super::{ANY, Buffer, Data, Integers, Limits, Mask, Vector, float_order};
use crate::scan::error_of;

/// How the values of a type are held.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Integer,
    Float,
    Boolean,
    /// A decimal that may pass 64 bits: integers where they fit, and otherwise coded.
    LongDecimal,
    Bytes,
    Other,
}

impl Class {
    pub fn of(data_type: &DataType) -> Self {
        match data_type {
            DataType::Decimal128(19.., _) => Self::LongDecimal,
            DataType::Float32 | DataType::Float64 => Self::Float,
            DataType::Boolean => Self::Boolean,
            DataType::Utf8 | DataType::Binary => Self::Bytes,
            _ if limits(data_type).is_some() => Self::Integer,
            _ => Self::Other,
        }
    }
}

/// The values of a type that lanes can hold, if it is stored as integers.
pub fn limits(data_type: &DataType) -> Option<Limits> {
    Some(match data_type {
        DataType::Int8 => i8::MIN.into()..=i8::MAX.into(),
        DataType::Int16 => i16::MIN.into()..=i16::MAX.into(),
        DataType::Int32 | DataType::Date32 => i32::MIN.into()..=i32::MAX.into(),
        DataType::Int64 | DataType::Time64(_) | DataType::Timestamp(TimeUnit::Microsecond, _) => ANY,
        DataType::Decimal128(precision, _) => {
            10i64.checked_pow((*precision).into()).map_or(ANY, |limit| 1 - limit..=limit - 1)
        }
        _ => return None,
    })
}

/// The digits after the point, if the type is an exact number.
pub fn scale(data_type: &DataType) -> Option<u32> {
    match data_type {
        DataType::Decimal128(_, scale) => u32::try_from(*scale).ok(),
        _ => data_type.is_signed_integer().then_some(0),
    }
}

impl Vector {
    pub fn from_array(array: &ArrayRef) -> Self {
        let valid = Mask::validity(array);
        let data = match array.data_type() {
            DataType::Boolean => {
                Data::Booleans(Mask::from_bits(&array.as_boolean().values().sliced(), array.len()))
            }
            DataType::Float32 => {
                let values = array.as_primitive::<Float32Type>().values();
                Data::Floats(Buffer::collect(values.iter().map(|&value| value.into())))
            }
            DataType::Float64 => {
                Data::Floats(Buffer::collect(array.as_primitive::<Float64Type>().values().iter().copied()))
            }
            _ => integers(array, valid.as_ref()).map_or_else(|| Data::uncoded(array.clone()), Data::Integers),
        };
        Self { data, valid }
    }
}

impl Data {
    /// Gives each row a word of its own.
    pub fn uncoded(words: ArrayRef) -> Self {
        let rows = words.len() as i32;
        Self::Coded { codes: Integers::narrow(Buffer::collect(0..rows), 0, (rows - 1).into()), words }
    }
}

fn integers(array: &ArrayRef, valid: Option<&Mask>) -> Option<Integers> {
    fn read<T: arrow::datatypes::ArrowNativeType + Into<i64>>(data: &ArrayData) -> Buffer<i64> {
        map(&data.buffer::<T>(0)[..data.len()], Into::into)
    }
    limits(array.data_type())?;
    let lanes = match array.data_type().primitive_width()? {
        1 => read::<i8>(&array.to_data()),
        2 => read::<i16>(&array.to_data()),
        4 => read::<i32>(&array.to_data()),
        8 => read::<i64>(&array.to_data()),
        _ => {
            let decimals = array.as_primitive::<Decimal128Type>();
            let is_long = |value: i128| (value >> 64) as i64 != value as i64 >> 63;
            let any_long = fold(decimals.values(), false, |any, value| any | is_long(value));
            if any_long && decimals.iter().flatten().any(is_long) {
                return None;
            }
            Buffer::collect(decimals.values().iter().map(|&value| value as i64))
        }
    };
    let Some(valid) = valid else { return Some(Integers::measure(lanes)) };
    // What lies under a NULL must not widen the bounds.
    let filler = valid.iter().position(|&set| set != 0).map_or(0, |row| lanes[row]);
    Some(Integers::measure(super::kernels::zip(
        &lanes,
        valid,
        move |value, set| if set != 0 { value } else { filler },
    )))
}

/// Builds an array of text or of bytes.
pub fn text_array<'a>(
    data_type: &DataType,
    words: impl ExactSizeIterator<Item = Option<&'a [u8]>> + Clone,
) -> ampdb_rows::Result<ArrayRef> {
    let mut builder =
        BinaryBuilder::with_capacity(words.len(), words.clone().flatten().map(<[u8]>::len).sum());
    builder.extend(words);
    Ok(match data_type {
        DataType::Utf8 => Arc::new(StringArray::try_from_binary(builder.finish()).map_err(error_of)?),
        _ => Arc::new(builder.finish()),
    })
}

/// Builds an array of a fixed-width type from [ordinals](Vector::ordinals).
pub fn to_array(
    data_type: &DataType,
    ordinals: impl ExactSizeIterator<Item = i64>,
    nulls: Option<NullBuffer>,
) -> Result<ArrayRef, ArrowError> {
    let len = ordinals.len();
    let values: ArrowBuffer = match (data_type, data_type.primitive_width()) {
        (DataType::Boolean, _) => {
            return Ok(Arc::new(BooleanArray::new(ordinals.map(|value| value != 0).collect(), nulls)));
        }
        (DataType::Float32, _) => {
            let floats = ordinals.map(|value| f64::from_bits(float_order(value) as u64) as f32);
            return Ok(Arc::new(Float32Array::new(floats.collect(), nulls)));
        }
        (DataType::Float64, _) => ordinals.map(float_order).collect::<Vec<_>>().into(),
        (_, Some(1)) => ordinals.map(|value| value as i8).collect::<Vec<_>>().into(),
        (_, Some(2)) => ordinals.map(|value| value as i16).collect::<Vec<_>>().into(),
        (_, Some(4)) => ordinals.map(|value| value as i32).collect::<Vec<_>>().into(),
        (_, Some(8)) => ordinals.collect::<Vec<_>>().into(),
        _ => ordinals.map(i128::from).collect::<Vec<_>>().into(),
    };
    Ok(make_array(ArrayData::builder(data_type.clone()).len(len).add_buffer(values).nulls(nulls).build()?))
}
