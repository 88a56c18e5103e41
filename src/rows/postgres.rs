//! The types as PostgreSQL's clients know them.

use crate::{DataType, MAX_DECIMAL_DIGITS, MAX_VALUE_BYTES};

pub struct Type {
    pub oid: u32,
    pub array_oid: u32,
    pub name: &'static str,
    /// Bytes in binary form, or -1 where that varies.
    pub size: i16,
    /// What a value is taken as when only its OID is known.
    pub data_type: DataType,
}

const fn pg([oid, array_oid]: [u32; 2], name: &'static str, size: i16, data_type: DataType) -> Type {
    Type { oid, array_oid, name, size, data_type }
}

const BOOL: Type = pg([16, 1000], "bool", 1, DataType::Boolean);
const BYTEA: Type = pg([17, 1001], "bytea", -1, DataType::Varbyte(MAX_VALUE_BYTES));
const NAME: Type = pg([19, 1003], "name", 64, DataType::Text);
const INT8: Type = pg([20, 1016], "int8", 8, DataType::BigInt);
const INT2: Type = pg([21, 1005], "int2", 2, DataType::SmallInt);
const INT4: Type = pg([23, 1007], "int4", 4, DataType::Integer);
const TEXT: Type = pg([25, 1009], "text", -1, DataType::Text);
pub const OID: Type = pg([26, 1028], "oid", 4, DataType::Integer);
const FLOAT4: Type = pg([700, 1021], "float4", 4, DataType::Real);
const FLOAT8: Type = pg([701, 1022], "float8", 8, DataType::Float);
const BPCHAR: Type = pg([1042, 1014], "bpchar", -1, DataType::Text);
const VARCHAR: Type = pg([1043, 1015], "varchar", -1, DataType::Text);
const DATE: Type = pg([1082, 1182], "date", 4, DataType::Date);
const TIME: Type = pg([1083, 1183], "time", 8, DataType::Time(6));
const TIMESTAMP: Type = pg([1114, 1115], "timestamp", 8, DataType::Timestamp(6));
const TIMESTAMPTZ: Type = pg([1184, 1185], "timestamptz", 8, DataType::TimestampTz(6));
const NUMERIC: Type =
    pg([1700, 1231], "numeric", -1, DataType::Decimal { precision: MAX_DECIMAL_DIGITS, scale: 0 });

pub const TYPES: &[Type] = &[
    BOOL,
    BYTEA,
    NAME,
    INT8,
    INT2,
    INT4,
    TEXT,
    OID,
    FLOAT4,
    FLOAT8,
    BPCHAR,
    VARCHAR,
    DATE,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    NUMERIC,
];

impl Type {
    pub fn of(data_type: DataType) -> &'static Type {
        use DataType as T;
        match data_type {
            T::Boolean => &BOOL,
            T::ByteInt | T::SmallInt => &INT2,
            T::Integer => &INT4,
            T::BigInt => &INT8,
            T::Real => &FLOAT4,
            T::Float => &FLOAT8,
            T::Decimal { .. } => &NUMERIC,
            T::Char(_) => &BPCHAR,
            T::Varchar(_) => &VARCHAR,
            T::Text => &TEXT,
            T::Byte(_) | T::Varbyte(_) => &BYTEA,
            T::Date => &DATE,
            T::Time(_) => &TIME,
            T::Timestamp(_) => &TIMESTAMP,
            T::TimestampTz(_) => &TIMESTAMPTZ,
        }
    }

    pub fn with_oid(oid: u32) -> Option<&'static Type> {
        TYPES.iter().find(|pg_type| pg_type.oid == oid)
    }

    pub fn is_array(oid: u32) -> bool {
        TYPES.iter().any(|pg_type| pg_type.array_oid == oid)
    }
}

/// The type modifier, which carries a length, a precision and scale, or a time's digits.
pub fn modifier(data_type: DataType) -> i32 {
    use DataType as T;
    match data_type {
        T::Char(length) | T::Varchar(length) => length as i32 + 4,
        T::Decimal { precision, scale } => (i32::from(precision) << 16 | i32::from(scale)) + 4,
        T::Time(digits @ ..6) | T::Timestamp(digits @ ..6) | T::TimestampTz(digits @ ..6) => digits.into(),
        _ => -1,
    }
}

/// The type that a client takes a column to have. BYTEINT and the lengths of byte strings do not show.
pub fn data_type(oid: u32, modifier: i32) -> Option<DataType> {
    use DataType as T;
    let plain = Type::with_oid(oid)?.data_type;
    let Ok(modifier) = u32::try_from(modifier) else { return Some(plain) };
    let size = modifier.saturating_sub(4);
    Some(match plain {
        T::Text if oid == BPCHAR.oid => T::Char(size),
        T::Text => T::Varchar(size),
        T::Decimal { .. } => {
            let precision = u8::try_from(size >> 16).ok().filter(|digits| *digits <= MAX_DECIMAL_DIGITS)?;
            T::Decimal { precision, scale: size as u8 }
        }
        T::Time(_) => T::Time(modifier as u8),
        T::Timestamp(_) => T::Timestamp(modifier as u8),
        T::TimestampTz(_) => T::TimestampTz(modifier as u8),
        _ => plain,
    })
}
