//! Values in PostgreSQL's binary forms.

use std::ops::Range;

use ampdb_rows::{
    Code, ColumnBuilder, DataType, Error, MAX_DECIMAL_DIGITS, Result, Rounding, Value, convert,
};

/// PostgreSQL counts from 2000-01-01, and ampdb from 1970-01-01.
const EPOCH_DAYS: i64 = 10_957;
const EPOCH_MICROS: i64 = EPOCH_DAYS * 86_400_000_000;
const NEGATIVE: u16 = 0x4000;

/// Reads a value that fits the type, or says why it does not.
#[inline]
pub fn read<'a>(
    bytes: &'a [u8],
    to: DataType,
    rounding: Rounding,
    scratch: &'a mut Vec<u8>,
) -> Result<Value<'a>> {
    use DataType as T;
    fn sized<const N: usize>(bytes: &[u8], to: DataType) -> Result<[u8; N]> {
        bytes
            .try_into()
            .map_err(|_| malformed(format!("{to} takes {N} bytes in binary form, not {}", bytes.len())))
    }
    let int4 = || sized(bytes, to).map(|bytes| i128::from(i32::from_be_bytes(bytes)));
    let int8 = || sized(bytes, to).map(|bytes| i128::from(i64::from_be_bytes(bytes)));
    let (value, from) = match to {
        T::Integer => return Ok(Value::Int(int4()?)),
        T::BigInt => return Ok(Value::Int(int8()?)),
        T::Boolean => return Ok(Value::Int((sized(bytes, to)? != [0]).into())),
        T::Real => return Ok(Value::Float(f32::from_be_bytes(sized(bytes, to)?).into())),
        T::Float => return Ok(Value::Float(f64::from_be_bytes(sized(bytes, to)?))),
        T::ByteInt | T::SmallInt => (Value::Int(i16::from_be_bytes(sized(bytes, to)?).into()), T::SmallInt),
        T::Char(_) | T::Varchar(_) | T::Text | T::Byte(_) | T::Varbyte(_) => (Value::Bytes(bytes), to),
        T::Date => (Value::Int(int4()? + i128::from(EPOCH_DAYS)), to),
        T::Time(_) => (Value::Int(int8()?), to),
        T::Timestamp(_) | T::TimestampTz(_) => (Value::Int(int8()? + i128::from(EPOCH_MICROS)), to),
        T::Decimal { .. } => {
            let (unscaled, scale) = read_numeric(bytes)?;
            (Value::Int(unscaled), T::Decimal { precision: MAX_DECIMAL_DIGITS, scale })
        }
    };
    convert::value(value, from, to, rounding, scratch)
}

/// The type with the same OID that holds this value: for a numeric, one with its scale.
pub fn exact_type(bytes: &[u8], data_type: DataType) -> Result<DataType> {
    let DataType::Decimal { precision, .. } = data_type else { return Ok(data_type) };
    Ok(DataType::Decimal { precision, scale: read_numeric(bytes)?.1 })
}

/// Adds what `read` would give for the leading fields of `bytes`, for the types that need no more than
/// a check of their range. Gives their number.
#[inline]
pub fn read_usual(bytes: &[u8], fields: impl Iterator<Item = Range<usize>>, to: &mut ColumnBuilder) -> usize {
    use DataType as T;
    let int4 = |field: Range<usize>| Some(i64::from(i32::from_be_bytes(bytes[field].try_into().ok()?)));
    let int8 = |field: Range<usize>| Some(i64::from_be_bytes(bytes[field].try_into().ok()?));
    match to.data_type() {
        T::Char(_) | T::Varchar(_) | T::Text => to.extend_text(bytes, fields),
        T::Integer => to.extend_ints(fields.map_while(int4)),
        T::BigInt => to.extend_ints(fields.map_while(int8)),
        T::Date => to.extend_ints(fields.map_while(|field| Some(int4(field)? + EPOCH_DAYS))),
        T::Timestamp(6) | T::TimestampTz(6) => {
            to.extend_ints(fields.map_while(|field| int8(field)?.checked_add(EPOCH_MICROS)))
        }
        _ => 0,
    }
}

#[cold]
fn malformed(message: impl Into<String>) -> Error {
    Error::new(Code::BadBinary, message)
}

/// A numeric is a count of digits, the first one's weight, a sign, a scale to show, and then the
/// digits in base 10,000. This gives the unscaled value at the least scale that holds it.
#[inline]
fn read_numeric(bytes: &[u8]) -> Result<(i128, u8)> {
    let broken = || malformed("a numeric value is malformed");
    let too_long = || Error::new(Code::NumericOverflow, "a numeric value has more than 38 digits");
    let ([count, weight, sign, _, digits @ ..], []) = bytes.as_chunks() else { return Err(broken()) };
    let sign = match u16::from_be_bytes(*sign) {
        0 => 1,
        NEGATIVE => -1,
        _ => return Err(Error::new(Code::NumericOverflow, "a DECIMAL cannot be NaN or infinite")),
    };
    let digit = |digit: &[u8; 2]| u16::from_be_bytes(*digit);
    if usize::from(digit(count)) != digits.len() || digits.iter().any(|each| digit(each) > 9999) {
        return Err(broken());
    }
    let Some(last) = digits.iter().rposition(|each| digit(each) != 0) else { return Ok((0, 0)) };
    let mut exponent = 4 * (i32::from(i16::from_be_bytes(*weight)) - last as i32);
    let (mut tail, mut tail_base) = (digit(&digits[last]), 10_000);
    while tail % 10 == 0 {
        (tail, tail_base, exponent) = (tail / 10, tail_base / 10, exponent + 1);
    }
    let append = |sum: u128, base: u128, digit: u16| sum.checked_mul(base)?.checked_add(digit.into());
    let magnitude = digits[..last]
        .iter()
        .try_fold(0, |sum, each| append(sum, 10_000, digit(each)))
        .and_then(|sum| append(sum, tail_base, tail))
        .and_then(|sum| (0..exponent).try_fold(sum, |sum, _| sum.checked_mul(10)))
        .and_then(|sum| i128::try_from(sum).ok())
        .filter(|_| -exponent <= MAX_DECIMAL_DIGITS.into())
        .ok_or_else(too_long)?;
    Ok((sign * magnitude, (-exponent).max(0) as u8))
}

/// Appends a value's binary form. NULL has none, and CHAR is not padded.
#[inline]
pub fn write(value: Value<'_>, data_type: DataType, out: &mut Vec<u8>) {
    use DataType as T;
    let mut put = |bytes: &[u8]| out.extend_from_slice(bytes);
    match (value, data_type) {
        (Value::Null, _) => {}
        (Value::Bytes(bytes), _) => put(bytes),
        (Value::Float(float), T::Real) => put(&(float as f32).to_be_bytes()),
        (Value::Float(float), _) => put(&float.to_be_bytes()),
        (Value::Int(truth), T::Boolean) => put(&[truth as u8]),
        (Value::Int(int), T::ByteInt | T::SmallInt) => put(&(int as i16).to_be_bytes()),
        (Value::Int(int), T::Integer) => put(&(int as i32).to_be_bytes()),
        (Value::Int(days), T::Date) => put(&(days as i32).saturating_sub(EPOCH_DAYS as i32).to_be_bytes()),
        (Value::Int(micros), T::Timestamp(_) | T::TimestampTz(_)) => {
            put(&(micros as i64).saturating_sub(EPOCH_MICROS).to_be_bytes());
        }
        (Value::Int(unscaled), T::Decimal { scale, .. }) => write_numeric(unscaled, scale, out),
        (Value::Int(int), _) => put(&(int as i64).to_be_bytes()),
    }
}

fn write_numeric(unscaled: i128, scale: u8, out: &mut Vec<u8>) {
    let mut rest = unscaled.unsigned_abs();
    // The lowest digit is short unless the scale is a multiple of four.
    let mut base = [10_000, 10, 100, 1000][usize::from(scale % 4)];
    let (mut digits, mut count) = ([0u16; 11], 0);
    while rest != 0 {
        let quotient = match u64::try_from(rest) {
            Ok(small) => u128::from(small / u64::from(base)),
            Err(_) => rest / u128::from(base),
        };
        digits[count] = (rest - quotient * u128::from(base)) as u16 * (10_000 / base);
        (rest, base, count) = (quotient, 10_000, count + 1);
    }
    let weight = if count == 0 { 0 } else { count as i16 - i16::from(scale.div_ceil(4)) - 1 };
    let digits = &digits[digits[..count].iter().take_while(|&&digit| digit == 0).count()..count];
    let head = [digits.len() as u16, weight as u16, if unscaled < 0 { NEGATIVE } else { 0 }, scale.into()];
    out.extend_from_slice(head.map(u16::to_be_bytes).as_flattened());
    digits.iter().rev().for_each(|digit| out.extend_from_slice(&digit.to_be_bytes()));
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    fn decimal(scale: u8) -> DataType {
        DataType::Decimal { precision: 38, scale }
    }

    fn written(unscaled: i128, scale: u8) -> Vec<u8> {
        let mut bytes = Vec::new();
        write(Value::Int(unscaled), decimal(scale), &mut bytes);
        bytes
    }

    #[test]
    fn numerics_are_in_base_ten_thousand() {
        let words = |words: &[u16]| words.iter().flat_map(|word| word.to_be_bytes()).collect::<Vec<_>>();
        assert_eq!(written(1_234_567, 2), words(&[3, 1, 0, 2, 1, 2345, 6700]));
        assert_eq!(written(-5, 6), words(&[1, -2i16 as u16, NEGATIVE, 6, 500]));
        assert_eq!(written(100_000_000, 0), words(&[1, 2, 0, 0, 1]));
        assert_eq!(written(0, 3), words(&[0, 0, 0, 3]));
    }

    #[test]
    fn numerics_come_back_at_every_scale_and_size() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..20_000 {
            let limit = 10i128.pow(random.random_range(0..=38));
            let (unscaled, scale) = (random.random_range(1 - limit..limit), random.random_range(0..=38));
            let (bytes, mut scratch) = (written(unscaled, scale), Vec::new());
            let value = read(&bytes, decimal(scale), Rounding::Refuse, &mut scratch);
            assert_eq!(value.unwrap(), Value::Int(unscaled), "scale {scale}");
        }
    }

    #[test]
    fn values_that_do_not_fit_are_refused() {
        let code = |bytes: &[u8], to| read(bytes, to, Rounding::Refuse, &mut Vec::new()).unwrap_err().code();
        assert_eq!(code(&written(1005, 3), decimal(2)), Code::NumericOverflow);
        assert_eq!(code(&[0, 1, 0x7f, 0xff, 0, 0, 0, 0, 0, 1], decimal(0)), Code::NumericOverflow);
        assert_eq!(code(&[0, 0, 0, 0, 0xc0, 0, 0, 0], decimal(0)), Code::NumericOverflow);
        assert_eq!(code(&[0, 128], DataType::ByteInt), Code::NumericOverflow);
        assert_eq!(code(&[0, 0, 0], DataType::Integer), Code::BadBinary);
        assert_eq!(code(&i32::MAX.to_be_bytes(), DataType::Date), Code::BadDate);
        assert_eq!(code(&i64::MAX.to_be_bytes(), DataType::Timestamp(6)), Code::BadDate);
        assert_eq!(code(&[0xff], DataType::Text), Code::BadEncoding);
    }
}
