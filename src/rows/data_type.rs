//! SQL types and the Arrow types that carry them.

use std::{fmt, ops::RangeInclusive};

use arrow::datatypes::{DataType as Arrow, TimeUnit};
use serde::{Deserialize, Serialize};

pub const MAX_DECIMAL_DIGITS: u8 = 38;
/// The longest text or byte string.
pub const MAX_VALUE_BYTES: u32 = 16 << 20;
/// The zone of every TIMESTAMP WITH TIME ZONE array.
pub const UTC: &str = "UTC";

pub(crate) const MICROS_PER_DAY: i64 = 86_400_000_000;
/// 0001-01-01 and 9999-12-31, in days since 1970.
pub(crate) const FIRST_DAY: i128 = -719_162;
const LAST_DAY: i128 = 2_932_896;

/// Lengths count characters for text and bytes for byte strings. Times carry their fractional digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DataType {
    Boolean,
    ByteInt,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Float,
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Held without its trailing blanks, and padded on output.
    Char(u32),
    Varchar(u32),
    Text,
    /// Held padded with zeros.
    Byte(u32),
    Varbyte(u32),
    Date,
    Time(u8),
    Timestamp(u8),
    TimestampTz(u8),
}

impl DataType {
    pub fn arrow(self) -> Arrow {
        match self {
            Self::Boolean => Arrow::Boolean,
            Self::ByteInt => Arrow::Int8,
            Self::SmallInt => Arrow::Int16,
            Self::Integer => Arrow::Int32,
            Self::BigInt => Arrow::Int64,
            Self::Real => Arrow::Float32,
            Self::Float => Arrow::Float64,
            Self::Decimal { precision, scale } => Arrow::Decimal128(precision, scale as i8),
            Self::Char(_) | Self::Varchar(_) | Self::Text => Arrow::Utf8,
            Self::Byte(_) | Self::Varbyte(_) => Arrow::Binary,
            Self::Date => Arrow::Date32,
            Self::Time(_) => Arrow::Time64(TimeUnit::Microsecond),
            Self::Timestamp(_) => Arrow::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz(_) => Arrow::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
        }
    }

    /// The narrowest type meant for an Arrow type's values, if there is one.
    pub fn from_arrow(arrow: &Arrow) -> Option<Self> {
        Some(match arrow {
            Arrow::Boolean => Self::Boolean,
            Arrow::Int8 => Self::ByteInt,
            Arrow::Int16 | Arrow::UInt8 => Self::SmallInt,
            Arrow::Int32 | Arrow::UInt16 => Self::Integer,
            Arrow::Int64 | Arrow::UInt32 => Self::BigInt,
            Arrow::UInt64 => Self::Decimal { precision: 20, scale: 0 },
            Arrow::Float16 | Arrow::Float32 => Self::Real,
            Arrow::Float64 => Self::Float,
            Arrow::Decimal32(precision, scale)
            | Arrow::Decimal64(precision, scale)
            | Arrow::Decimal128(precision, scale)
            | Arrow::Decimal256(precision, scale) => {
                let digits = precision.saturating_add(scale.min(&0).unsigned_abs());
                let scale = scale.max(&0).unsigned_abs();
                if scale > MAX_DECIMAL_DIGITS {
                    return None;
                }
                Self::Decimal { precision: digits.clamp(scale.max(1), MAX_DECIMAL_DIGITS), scale }
            }
            Arrow::Null | Arrow::Utf8 | Arrow::LargeUtf8 | Arrow::Utf8View => Self::Text,
            Arrow::Binary | Arrow::LargeBinary | Arrow::BinaryView | Arrow::FixedSizeBinary(_) => {
                Self::Varbyte(MAX_VALUE_BYTES)
            }
            Arrow::Date32 | Arrow::Date64 => Self::Date,
            Arrow::Time32(_) | Arrow::Time64(_) => Self::Time(6),
            Arrow::Timestamp(_, None) => Self::Timestamp(6),
            Arrow::Timestamp(_, Some(_)) => Self::TimestampTz(6),
            Arrow::Dictionary(_, values) => return Self::from_arrow(values),
            Arrow::RunEndEncoded(_, values) => return Self::from_arrow(values.data_type()),
            _ => return None,
        })
    }

    pub fn is_text(self) -> bool {
        matches!(self, Self::Char(_) | Self::Varchar(_) | Self::Text)
    }

    pub fn is_binary(self) -> bool {
        matches!(self, Self::Byte(_) | Self::Varbyte(_))
    }

    pub fn is_number(self) -> bool {
        self.is_float() || self.scale().is_some()
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Real | Self::Float)
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::ByteInt | Self::SmallInt | Self::Integer | Self::BigInt)
    }

    /// Digits after the point, for integers and decimals.
    pub fn scale(self) -> Option<u8> {
        match self {
            Self::Decimal { scale, .. } => Some(scale),
            _ => self.is_integer().then_some(0),
        }
    }

    /// The physical values that it allows, for the types held as `Value::Int`.
    #[inline]
    pub fn range(self) -> Option<RangeInclusive<i128>> {
        let day = i128::from(MICROS_PER_DAY);
        Some(match self {
            Self::Boolean => 0..=1,
            Self::ByteInt => i8::MIN.into()..=i8::MAX.into(),
            Self::SmallInt => i16::MIN.into()..=i16::MAX.into(),
            Self::Integer => i32::MIN.into()..=i32::MAX.into(),
            Self::BigInt => i64::MIN.into()..=i64::MAX.into(),
            Self::Decimal { precision, .. } => {
                let limit = crate::convert::POWERS_OF_TEN[usize::from(precision)] - 1;
                -limit..=limit
            }
            Self::Date => FIRST_DAY..=LAST_DAY,
            Self::Time(_) => 0..=day - 1,
            Self::Timestamp(_) | Self::TimestampTz(_) => FIRST_DAY * day..=(LAST_DAY + 1) * day - 1,
            _ => return None,
        })
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => f.write_str("BOOLEAN"),
            Self::ByteInt => f.write_str("BYTEINT"),
            Self::SmallInt => f.write_str("SMALLINT"),
            Self::Integer => f.write_str("INTEGER"),
            Self::BigInt => f.write_str("BIGINT"),
            Self::Real => f.write_str("REAL"),
            Self::Float => f.write_str("FLOAT"),
            Self::Decimal { precision, scale } => write!(f, "DECIMAL({precision},{scale})"),
            Self::Char(length) => write!(f, "CHAR({length})"),
            Self::Varchar(length) => write!(f, "VARCHAR({length})"),
            Self::Text => f.write_str("TEXT"),
            Self::Byte(length) => write!(f, "BYTE({length})"),
            Self::Varbyte(length) => write!(f, "VARBYTE({length})"),
            Self::Date => f.write_str("DATE"),
            Self::Time(digits) => write!(f, "TIME({digits})"),
            Self::Timestamp(digits) => write!(f, "TIMESTAMP({digits})"),
            Self::TimestampTz(digits) => write!(f, "TIMESTAMP({digits}) WITH TIME ZONE"),
        }
    }
}
