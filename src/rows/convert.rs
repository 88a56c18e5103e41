//! Changes a value's or an array's type, and refuses whatever would not fit.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, Decimal128Array, make_array, new_null_array},
    compute::{CastOptions, cast_with_options},
    datatypes::{
        DataType as Arrow, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType,
        Int64Type, TimeUnit, i256,
    },
};

use crate::{
    Code, ColumnBuilder, DataType, Error, MAX_VALUE_BYTES, Result, Slice, Value, data_type::MICROS_PER_DAY,
    text, unpadded,
};

/// What happens to digits that the new type has no room for after the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounding {
    /// An error, as in a load.
    Refuse,
    /// Half away from zero, as in an SQL assignment.
    Nearest,
}

pub(crate) const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut digits = 1;
    while digits < powers.len() {
        powers[digits] = powers[digits - 1] * 10;
        digits += 1;
    }
    powers
};

/// Why a value does not fit a type.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Misfit {
    Malformed,
    Range,
    Digits,
    Length,
    Encoding,
    Type(DataType),
}

impl Misfit {
    #[cold]
    pub(crate) fn error(self, shown: &str, to: DataType) -> Error {
        let dated = matches!(
            to,
            DataType::Date | DataType::Time(_) | DataType::Timestamp(_) | DataType::TimestampTz(_)
        );
        let or_date = |code| if dated { Code::BadDate } else { code };
        let (code, message) = match self {
            Self::Malformed => (or_date(Code::BadValue), format!("'{shown}' is not a valid {to}")),
            Self::Range => (or_date(Code::NumericOverflow), format!("{shown} is out of range for {to}")),
            Self::Digits => (or_date(Code::NumericOverflow), format!("{shown} would lose digits as {to}")),
            Self::Length => (Code::Truncation, format!("'{shown}' is too long for {to}")),
            Self::Encoding => (Code::BadEncoding, format!("'{shown}' is not valid UTF-8")),
            Self::Type(from) => (Code::TypeMismatch, format!("cannot convert {from} to {to}")),
        };
        Error::new(code, message)
    }
}

#[inline]
pub fn value<'a>(
    value: Value<'a>,
    from: DataType,
    to: DataType,
    rounding: Rounding,
    scratch: &'a mut Vec<u8>,
) -> Result<Value<'a>> {
    change(value, from, to, rounding, scratch).map_err(|misfit| misfit.error(&text::show(value, from), to))
}

#[inline]
fn change<'a>(
    value: Value<'a>,
    from: DataType,
    to: DataType,
    rounding: Rounding,
    scratch: &'a mut Vec<u8>,
) -> Result<Value<'a>, Misfit> {
    use DataType as T;
    let day = i128::from(MICROS_PER_DAY);
    let exact = |data_type: DataType| data_type.scale().or((data_type == T::Boolean).then_some(0));
    let int = match (value, from, to) {
        (Value::Null, ..) => return Ok(Value::Null),
        (Value::Bytes(bytes), ..) if from.is_text() => return text::read(bytes, to, rounding, scratch),
        (Value::Bytes(bytes), ..) if to.is_text() || to.is_binary() => return fit_bytes(bytes, to, scratch),
        (Value::Bytes(_), ..) => return Err(Misfit::Type(from)),
        _ if to.is_text() => {
            scratch.clear();
            text::write(value, from, scratch);
            return fit_text(scratch, to);
        }
        (Value::Float(_), _, T::Float) | (Value::Float(_), T::Real, T::Real) => return Ok(value),
        // Between floats and the rest, a number is what its shortest text says: 0.1 stays 0.1.
        _ if from.is_number() && (to.is_float() || from.is_float()) => {
            return through_text(value, from, to, rounding, scratch);
        }
        (Value::Int(int), T::Date, T::Date) => int,
        (Value::Int(days), T::Date, T::Timestamp(_) | T::TimestampTz(_)) => days * day,
        (Value::Int(micros), T::Timestamp(_) | T::TimestampTz(_), T::Date) => {
            if rounding == Rounding::Refuse && micros % day != 0 {
                return Err(Misfit::Digits);
            }
            micros.div_euclid(day)
        }
        (Value::Int(micros), T::Time(_), T::Time(digits))
        | (
            Value::Int(micros),
            T::Timestamp(_) | T::TimestampTz(_),
            T::Timestamp(digits) | T::TimestampTz(digits),
        ) => round_micros(micros, digits, rounding)?,
        (Value::Int(int), ..) => match (exact(from), exact(to)) {
            (Some(from), Some(to)) => rescale(int, i32::from(to) - i32::from(from), rounding)?,
            _ => return Err(Misfit::Type(from)),
        },
        (Value::Float(_), ..) => return Err(Misfit::Type(from)),
    };
    fit_int(int, to)
}

fn through_text(
    value: Value<'_>,
    from: DataType,
    to: DataType,
    rounding: Rounding,
    scratch: &mut Vec<u8>,
) -> Result<Value<'static>, Misfit> {
    let mut respell = |value, from, to| {
        scratch.clear();
        text::write(value, from, scratch);
        text::read_number(scratch, to, rounding)
    };
    if !to.is_number() {
        return Err(Misfit::Type(from));
    }
    let converted = respell(value, from, to)?;
    let kept = converted == value || matches!(value, Value::Float(float) if float.is_nan());
    if to.is_float()
        && rounding == Rounding::Refuse
        && !kept
        && respell(converted, to, from).ok() != Some(value)
    {
        return Err(Misfit::Digits);
    }
    Ok(converted)
}

/// Multiplies by ten to the power of `shift`.
#[inline]
pub(crate) fn rescale(int: i128, shift: i32, rounding: Rounding) -> Result<i128, Misfit> {
    if shift == 0 || int == 0 {
        return Ok(int);
    }
    let power = POWERS_OF_TEN.get(shift.unsigned_abs() as usize).copied();
    if shift > 0 {
        return power.and_then(|power| int.checked_mul(power)).ok_or(Misfit::Range);
    }
    let (quotient, rest) = power.map_or((0, int), |power| divide(int, power));
    match rounding {
        Rounding::Refuse if rest != 0 => Err(Misfit::Digits),
        _ => Ok(quotient + if power.is_some_and(|power| rest.abs() >= power / 2) { int.signum() } else { 0 }),
    }
}

/// The quotient and the remainder. The divisor is positive. Where both are small, that is one instruction.
#[inline]
pub fn divide(dividend: i128, divisor: i128) -> (i128, i128) {
    match (i64::try_from(dividend), i64::try_from(divisor)) {
        (Ok(dividend), Ok(divisor)) => ((dividend / divisor).into(), (dividend % divisor).into()),
        _ => (dividend / divisor, dividend % divisor),
    }
}

#[inline]
pub(crate) fn round_micros(micros: i128, digits: u8, rounding: Rounding) -> Result<i128, Misfit> {
    let dropped = 6 - i32::from(digits.min(6));
    rescale(rescale(micros, -dropped, rounding)?, dropped, rounding)
}

#[inline]
pub(crate) fn fit_int(int: i128, to: DataType) -> Result<Value<'static>, Misfit> {
    to.range().filter(|range| range.contains(&int)).map(|_| Value::Int(int)).ok_or(Misfit::Range)
}

pub(crate) fn max_length(data_type: DataType) -> usize {
    use DataType as T;
    match data_type {
        T::Char(length) | T::Varchar(length) | T::Byte(length) | T::Varbyte(length) => length as usize,
        _ => MAX_VALUE_BYTES as usize,
    }
}

#[inline]
pub(crate) fn fit_text(bytes: &[u8], to: DataType) -> Result<Value<'_>, Misfit> {
    let bytes = if let DataType::Char(_) = to { unpadded(bytes) } else { bytes };
    let length = bytes.len();
    let characters = match bytes.is_ascii() {
        true => length,
        false => simdutf8::basic::from_utf8(bytes).map_err(|_| Misfit::Encoding)?.chars().count(),
    };
    if characters > max_length(to) || length > MAX_VALUE_BYTES as usize {
        return Err(Misfit::Length);
    }
    Ok(Value::Bytes(bytes))
}

fn fit_bytes<'a>(bytes: &'a [u8], to: DataType, scratch: &'a mut Vec<u8>) -> Result<Value<'a>, Misfit> {
    if to.is_text() {
        return fit_text(bytes, to);
    }
    scratch.clear();
    scratch.extend_from_slice(bytes);
    pad_binary(scratch, to)
}

pub(crate) fn pad_binary(bytes: &mut Vec<u8>, to: DataType) -> Result<Value<'_>, Misfit> {
    if bytes.len() > max_length(to) {
        return Err(Misfit::Length);
    }
    if let DataType::Byte(length) = to {
        bytes.resize(length as usize, 0);
    }
    Ok(Value::Bytes(bytes))
}

/// Converts any Arrow array to `to.arrow()`, with no copy where its values already fit.
pub fn array(array: &ArrayRef, to: DataType, rounding: Rounding) -> Result<ArrayRef> {
    if *array.data_type() == Arrow::Null {
        return Ok(new_null_array(&to.arrow(), array.len()));
    }
    let from = DataType::from_arrow(array.data_type()).ok_or_else(|| {
        Error::new(Code::TypeMismatch, format!("cannot convert Arrow type {} to {to}", array.data_type()))
    })?;
    let array = plain(array, from, rounding)?;
    let values = Slice::of(&array);
    if let Some(array) = fits_whole(&array, values, from, to) {
        return Ok(array);
    }
    if let (Slice::I128(values), Some(old), DataType::Decimal { scale, .. }) = (values, from.scale(), to) {
        let (shift, range) = (i32::from(scale) - i32::from(old), to.range().expect("decimals have one"));
        let fit = |int| rescale(int, shift, rounding).ok().filter(|int| range.contains(int));
        let mut rescaled = Vec::with_capacity(values.len());
        rescaled.extend(values.iter().map_while(|&int| fit(int)));
        if rescaled.len() == values.len() {
            let decimals = Decimal128Array::new(rescaled.into(), array.nulls().cloned());
            return Ok(Arc::new(decimals.with_data_type(to.arrow())));
        }
    }
    let (mut builder, mut scratch) = (ColumnBuilder::new(to, array.len()), Vec::new());
    let nulls = array.nulls();
    for row in 0..array.len() {
        let given = if nulls.is_some_and(|nulls| nulls.is_null(row)) { Value::Null } else { values.get(row) };
        builder.push(value(given, from, to, rounding, &mut scratch)?);
    }
    Ok(builder.finish())
}

/// Undoes dictionaries, views, unsigned integers and other units of time.
fn plain(array: &ArrayRef, from: DataType, rounding: Rounding) -> Result<ArrayRef> {
    let cast = |array: &ArrayRef, to: &Arrow| {
        cast_with_options(array, to, &CastOptions { safe: false, ..Default::default() }).map_err(|cause| {
            Error::new(Code::BadValue, format!("a value does not fit {from}")).with_source(cause)
        })
    };
    let (multiplier, divisor) = match array.data_type() {
        same if *same == from.arrow() => return Ok(array.clone()),
        Arrow::Dictionary(_, values) => return plain(&cast(array, values)?, from, rounding),
        Arrow::RunEndEncoded(_, values) => return plain(&cast(array, values.data_type())?, from, rounding),
        Arrow::Decimal32(..) => return decimals::<Decimal32Type>(array, from, |int| Some(int.into())),
        Arrow::Decimal64(..) => return decimals::<Decimal64Type>(array, from, |int| Some(int.into())),
        Arrow::Decimal128(..) => return decimals::<Decimal128Type>(array, from, Some),
        Arrow::Decimal256(..) => return decimals::<Decimal256Type>(array, from, i256::to_i128),
        Arrow::Date64 => (1, 86_400_000),
        Arrow::Timestamp(unit, _) | Arrow::Time32(unit) | Arrow::Time64(unit) => match unit {
            TimeUnit::Second => (1_000_000, 1),
            TimeUnit::Millisecond => (1000, 1),
            TimeUnit::Microsecond => return Ok(relabel(array, from)),
            TimeUnit::Nanosecond => (1, 1000),
        },
        _ => return cast(array, &from.arrow()),
    };
    // Arrow's own casts between units cut digits off and wrap without a word.
    let ticks = cast(array, &Arrow::Int64)?;
    let converted = ticks.as_primitive::<Int64Type>().try_unary::<_, Int64Type, _>(|ticks| {
        let misfit = |misfit: Misfit| misfit.error(&format!("{} value {ticks}", array.data_type()), from);
        let (whole, rest) =
            if divisor == 1 { (ticks, 0) } else { (ticks.div_euclid(divisor), ticks.rem_euclid(divisor)) };
        if rest != 0 && rounding == Rounding::Refuse {
            return Err(misfit(Misfit::Digits));
        }
        (whole + i64::from(rest * 2 >= divisor)).checked_mul(multiplier).ok_or_else(|| misfit(Misfit::Range))
    })?;
    let converted = make_array(converted.into_data());
    if from == DataType::Date { cast(&converted, &Arrow::Date32) } else { Ok(relabel(&converted, from)) }
}

/// Arrow's own casts trust a decimal to keep to its precision, and panic or wrap if it does not.
fn decimals<T: DecimalType>(
    array: &ArrayRef,
    to: DataType,
    widen: impl Fn(T::Native) -> Option<i128>,
) -> Result<ArrayRef> {
    let array = array.as_primitive::<T>();
    let shift = i32::from(array.scale().min(0).unsigned_abs());
    let converted = array.try_unary::<_, Decimal128Type, _>(|unscaled| {
        let wide = widen(unscaled).and_then(|wide| rescale(wide, shift, Rounding::Refuse).ok());
        wide.ok_or_else(|| Misfit::Range.error(&format!("{} value {unscaled:?}", array.data_type()), to))
    })?;
    Ok(make_array(converted.with_data_type(to.arrow()).into_data()))
}

/// The same buffers under another type of the same width.
fn relabel(array: &ArrayRef, to: DataType) -> ArrayRef {
    if *array.data_type() == to.arrow() {
        return array.clone();
    }
    make_array(array.to_data().into_builder().data_type(to.arrow()).build().expect("the widths are equal"))
}

/// The converted array, if one quick pass shows that every value fits as it is. What lies under a NULL
/// can only make the answer a cautious `None`.
fn fits_whole(array: &ArrayRef, values: Slice<'_>, from: DataType, to: DataType) -> Option<ArrayRef> {
    use DataType as T;
    fn within<N: Copy + PartialOrd + TryFrom<i128>>(values: &[N], to: DataType) -> Option<bool> {
        let range = to.range()?;
        let (low, high) = (N::try_from(*range.start()).ok()?, N::try_from(*range.end()).ok()?);
        Some(values.iter().fold(true, |all, &value| all & (low <= value) & (value <= high)))
    }
    let fits = match (values, from, to) {
        _ if from.is_integer() && to.is_integer() || from == T::Real && to == T::Float => {
            return cast_with_options(array, &to.arrow(), &CastOptions { safe: false, ..Default::default() })
                .ok();
        }
        (Slice::Bits(_) | Slice::F32(_) | Slice::F64(_), ..) => from == to,
        (Slice::I32(days), T::Date, T::Date) => within(days, to)?,
        (Slice::I128(unscaled), _, T::Decimal { .. }) => from.scale() == to.scale() && within(unscaled, to)?,
        (Slice::I64(micros), T::Time(_), T::Time(digits))
        | (
            Slice::I64(micros),
            T::Timestamp(_) | T::TimestampTz(_),
            T::Timestamp(digits) | T::TimestampTz(digits),
        ) => {
            let step = POWERS_OF_TEN[usize::from(6 - digits.min(6))] as i64;
            within(micros, to)? && (step == 1 || micros.iter().all(|micros| micros % step == 0))
        }
        (Slice::Bytes { offsets, data }, ..) if from.arrow() == to.arrow() => {
            let lengths = offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start);
            let longest = lengths.clone().fold(0, i32::max) as usize;
            longest <= max_length(to)
                && match to {
                    T::Char(_) => offsets
                        .windows(2)
                        .all(|ends| ends[0] == ends[1] || data[ends[1] as usize - 1] != b' '),
                    T::Byte(length) => lengths.fold(i32::MAX, i32::min) as u32 >= length,
                    _ => true,
                }
        }
        _ => false,
    };
    fits.then(|| relabel(array, to))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::{array::*, datatypes::Int8Type};

    use super::*;

    const MONEY: DataType = DataType::Decimal { precision: 5, scale: 2 };

    fn loaded(given: impl Array + 'static, to: DataType) -> Result<String, Code> {
        let converted =
            array(&(Arc::new(given) as ArrayRef), to, Rounding::Refuse).map_err(|error| error.code())?;
        assert_eq!(*converted.data_type(), to.arrow());
        Ok((0..converted.len())
            .map(|row| text::show(Value::at(&converted, row), to))
            .collect::<Vec<_>>()
            .join("|"))
    }

    #[test]
    fn arrays_convert_wherever_no_value_is_lost() {
        let words: DictionaryArray<Int8Type> = [Some("ab "), None, Some("é")].into_iter().collect();
        let nanos = TimestampNanosecondArray::from(vec![1000]).with_timezone("+02:00");
        let tens = Decimal32Array::from(vec![Some(-7), None]).with_precision_and_scale(2, -1).unwrap();
        for (result, expected) in [
            (loaded(tens, MONEY), "-70.00|NULL"),
            (loaded(Int64Array::from(vec![Some(-128), None]), DataType::ByteInt), "-128|NULL"),
            (loaded(UInt64Array::from(vec![7]), DataType::Integer), "7"),
            (loaded(Float64Array::from(vec![0.1, 999.99]), MONEY), "0.10|999.99"),
            (loaded(Float64Array::from(vec![0.1, 3.0]), DataType::Real), "0.1|3"),
            (loaded(Int32Array::from(vec![12]), MONEY), "12.00"),
            (loaded(words, DataType::Char(2)), "ab|NULL|é"),
            (loaded(StringViewArray::from(vec!["2024-02-29"]), DataType::Date), "2024-02-29"),
            (loaded(nanos, DataType::TimestampTz(6)), "1970-01-01 00:00:00.000001+00"),
            (loaded(Date64Array::from(vec![86_400_000]), DataType::Date), "1970-01-02"),
            (loaded(Time32SecondArray::from(vec![61]), DataType::Time(0)), "00:01:01"),
            (loaded(BinaryArray::from(vec![&b"\x01"[..]]), DataType::Byte(2)), "\\x0100"),
            (loaded(NullArray::new(1), MONEY), "NULL"),
        ] {
            assert_eq!(result.as_deref(), Ok(expected));
        }
    }

    #[test]
    fn arrays_that_would_lose_something_are_refused() {
        let wide = Decimal128Array::from(vec![100_000]).with_precision_and_scale(5, 2).unwrap();
        let widest = Decimal256Array::from(vec![i256::MAX]).with_precision_and_scale(5, 2).unwrap();
        let tens = Decimal128Array::from(vec![i128::MIN]).with_precision_and_scale(5, -1).unwrap();
        for (result, expected) in [
            (loaded(widest, MONEY), Code::NumericOverflow),
            (loaded(tens, MONEY), Code::NumericOverflow),
            (loaded(Int64Array::from(vec![128]), DataType::ByteInt), Code::NumericOverflow),
            (loaded(Int64Array::from(vec![(1 << 53) + 1]), DataType::Float), Code::NumericOverflow),
            (loaded(Float64Array::from(vec![0.125]), MONEY), Code::NumericOverflow),
            (loaded(Float64Array::from(vec![0.123_456_789_012]), DataType::Real), Code::NumericOverflow),
            (loaded(Float64Array::from(vec![f64::NAN]), MONEY), Code::BadValue),
            (loaded(wide, MONEY), Code::NumericOverflow),
            (loaded(StringArray::from(vec!["abc"]), DataType::Varchar(2)), Code::Truncation),
            (loaded(TimestampNanosecondArray::from(vec![1]), DataType::Timestamp(6)), Code::BadDate),
            (loaded(TimestampSecondArray::from(vec![i64::MAX]), DataType::Timestamp(6)), Code::BadDate),
            (loaded(TimestampMicrosecondArray::from(vec![1]), DataType::Timestamp(0)), Code::BadDate),
            (loaded(Date32Array::from(vec![i32::MAX]), DataType::Date), Code::BadDate),
            (loaded(Date32Array::from(vec![1]), DataType::Integer), Code::TypeMismatch),
        ] {
            assert_eq!(result, Err(expected));
        }
    }
}
