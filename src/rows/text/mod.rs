//! Values as text, in the forms that PostgreSQL's clients send and expect.

mod marks;
mod number;
mod time;
mod usual;

pub use marks::Marks;
pub(crate) use number::read_number;
pub use usual::parse_usual;

use crate::{
    DataType, Result, Rounding, Value,
    convert::{Misfit, fit_text, pad_binary},
};

/// Reads a value that fits the type, or says why it does not.
#[inline]
pub fn parse<'a>(
    text: &'a [u8],
    to: DataType,
    rounding: Rounding,
    scratch: &'a mut Vec<u8>,
) -> Result<Value<'a>> {
    read(text, to, rounding, scratch)
        .map_err(|misfit| misfit.error(&show(Value::Bytes(text), DataType::Text), to))
}

#[inline]
pub(crate) fn read<'a>(
    text: &'a [u8],
    to: DataType,
    rounding: Rounding,
    scratch: &'a mut Vec<u8>,
) -> Result<Value<'a>, Misfit> {
    use DataType as T;
    match to {
        T::Char(_) | T::Varchar(_) | T::Text => fit_text(text, to),
        T::Byte(_) | T::Varbyte(_) => {
            scratch.clear();
            read_binary(text, scratch).ok_or(Misfit::Malformed)?;
            pad_binary(scratch, to)
        }
        T::Boolean => read_boolean(text.trim_ascii()).ok_or(Misfit::Malformed),
        T::Date | T::Time(_) | T::Timestamp(_) | T::TimestampTz(_) => {
            time::read(text.trim_ascii(), to, rounding)
        }
        _ => read_number(text.trim_ascii(), to, rounding),
    }
}

fn read_boolean(text: &[u8]) -> Option<Value<'static>> {
    const SPELLINGS: [[&str; 6]; 2] =
        [["f", "false", "0", "n", "no", "off"], ["t", "true", "1", "y", "yes", "on"]];
    let spelt = |words: &[&str; 6]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
    SPELLINGS.iter().position(spelt).map(|truth| Value::Int(truth as i128))
}

/// `\x` and hex digits, or bytes with `\\` and `\ooo` escapes.
fn read_binary(mut text: &[u8], bytes: &mut Vec<u8>) -> Option<()> {
    let byte = |digits: &[u8], radix| {
        let value =
            digits.iter().try_fold(0, |sum, &digit| Some(sum * radix + char::from(digit).to_digit(radix)?));
        u8::try_from(value?).ok()
    };
    if let Some(mut hex) = text.strip_prefix(b"\\x") {
        while !hex.is_empty() {
            bytes.push(byte(hex.split_off(..2)?, 16)?);
        }
        return Some(());
    }
    while let Some(&first) = text.split_off_first() {
        bytes.push(match (first, text.first()) {
            (b'\\', Some(b'\\')) => *text.split_off_first()?,
            (b'\\', _) => byte(text.split_off(..3)?, 8)?,
            _ => first,
        });
    }
    Some(())
}

/// Appends a value's text. NULL has none, and CHAR is not padded.
#[inline]
pub fn write(value: Value<'_>, data_type: DataType, out: &mut Vec<u8>) {
    use DataType as T;
    match (value, data_type) {
        (Value::Null, _) => {}
        (Value::Bytes(bytes), T::Byte(_) | T::Varbyte(_)) => {
            out.extend_from_slice(b"\\x");
            let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            out.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
        }
        (Value::Bytes(text), _) => out.extend_from_slice(text),
        (Value::Float(float), _) => number::write_float(float, data_type, out),
        (Value::Int(truth), T::Boolean) => out.push(if truth == 0 { b'f' } else { b't' }),
        (Value::Int(int), T::Date | T::Time(_) | T::Timestamp(_) | T::TimestampTz(_)) => {
            time::write(int as i64, data_type, out);
        }
        (Value::Int(unscaled), _) => number::write_decimal(unscaled, data_type.scale().unwrap_or(0), out),
    }
}

/// A value for a message, cut short if it is long.
pub fn show(value: Value<'_>, data_type: DataType) -> String {
    const SHOWN_BYTES: usize = 100;
    let (value, rest) = match value {
        Value::Null => return "NULL".into(),
        Value::Bytes(bytes) if bytes.len() > SHOWN_BYTES => (Value::Bytes(&bytes[..SHOWN_BYTES]), "..."),
        _ => (value, ""),
    };
    let mut text = Vec::new();
    write(value, data_type, &mut text);
    // A NUL would end the message early on the wire.
    String::from_utf8_lossy(&text).replace('\0', "\\0") + rest
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::{Code, DataType as T};

    const MONEY: T = T::Decimal { precision: 5, scale: 2 };
    const WIDEST: T = T::Decimal { precision: 38, scale: 38 };

    fn respell(text: &str, to: T, rounding: Rounding) -> Result<String, Code> {
        parse(text.as_bytes(), to, rounding, &mut Vec::new())
            .map(|value| show(value, to))
            .map_err(|e| e.code())
    }

    #[test]
    fn usual_spellings_are_read() {
        for (text, to, expected) in [
            (" +12 ", T::ByteInt, "12"),
            ("12.0", T::Integer, "12"),
            ("-9223372036854775808", T::BigInt, "-9223372036854775808"),
            ("-.5", MONEY, "-0.50"),
            ("1.5e2", MONEY, "150.00"),
            ("1.500000000000000000000000000000000000000000000", MONEY, "1.50"),
            ("1e15", T::Float, "1e+15"),
            ("0.00001", T::Float, "1e-05"),
            ("1234567", T::Real, "1.234567e+06"),
            ("-inf", T::Real, "-Infinity"),
            ("Yes", T::Boolean, "t"),
            ("né  ", T::Char(2), "né"),
            ("a\\\\\\001", T::Varbyte(3), "\\x615c01"),
            ("2024/2/9", T::Date, "2024-02-09"),
            ("2024-02-29 +00", T::Date, "2024-02-29"),
            ("7:05", T::Time(0), "07:05:00"),
            ("2024-02-29", T::Timestamp(6), "2024-02-29 00:00:00"),
            ("1969-12-31T23:59:59.25", T::Timestamp(6), "1969-12-31 23:59:59.25"),
            ("2024-01-01 00:00:00+05:30", T::TimestampTz(6), "2023-12-31 18:30:00+00"),
        ] {
            assert_eq!(respell(text, to, Rounding::Refuse).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        for (text, to, expected) in [
            ("", T::Integer, Code::BadValue),
            ("1,200", MONEY, Code::BadValue),
            ("128", T::ByteInt, Code::NumericOverflow),
            ("1000", MONEY, Code::NumericOverflow),
            ("1.005", MONEY, Code::NumericOverflow),
            ("1e99999999999", MONEY, Code::NumericOverflow),
            ("1e39", T::Real, Code::NumericOverflow),
            ("1e-400", T::Float, Code::NumericOverflow),
            ("abc", T::Varchar(2), Code::Truncation),
            ("2023-02-29", T::Date, Code::BadDate),
            ("01/02/2024", T::Date, Code::BadDate),
            ("2024-01-01 10:00", T::Date, Code::BadDate),
            ("2024-01-01 10:00:00.5", T::Timestamp(0), Code::BadDate),
            ("2024-01-01 10:00+02", T::Timestamp(6), Code::BadDate),
            ("25:00", T::Time(6), Code::BadDate),
        ] {
            assert_eq!(respell(text, to, Rounding::Refuse), Err(expected), "{text}");
        }
    }

    #[test]
    fn assignments_round_half_away_from_zero() {
        assert_eq!(respell("-1.005", MONEY, Rounding::Nearest).unwrap(), "-1.01");
        assert_eq!(respell("1e-60", MONEY, Rounding::Nearest).unwrap(), "0.00");
        assert_eq!(respell("999.995", MONEY, Rounding::Nearest), Err(Code::NumericOverflow));
        assert_eq!(respell("10:00:00.5", T::Time(0), Rounding::Nearest).unwrap(), "10:00:01");
    }

    #[test]
    fn every_value_reads_back_from_its_text() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..2000 {
            let ints = [T::BigInt, MONEY, WIDEST, T::Date, T::Time(6), T::Timestamp(6), T::TimestampTz(6)]
                .map(|to| (Value::Int(random.random_range(to.range().unwrap())), to));
            let floats = [
                (Value::Float(f64::from_bits(random.random_range(0..0x7FF << 52))), T::Float),
                (Value::Float(f32::from_bits(random.random_range(0..0xFF << 23)).into()), T::Real),
            ];
            for (value, to) in ints.into_iter().chain(floats) {
                let text = show(value, to);
                assert_eq!(
                    parse(text.as_bytes(), to, Rounding::Refuse, &mut Vec::new()).unwrap(),
                    value,
                    "{text}"
                );
            }
        }
    }
}
