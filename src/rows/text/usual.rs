//! A column's texts at a time, for as long as they are in the usual spellings. Each loop sees one type,
//! and reads eight digits at once. Whatever it stops at, valid or not, is left to `parse`.

use std::ops::Range;

use crate::{
    ColumnBuilder, DataType,
    convert::POWERS_OF_TEN,
    data_type::{FIRST_DAY, MICROS_PER_DAY},
};

const ONES: u64 = u64::MAX / 255;

/// Adds what `parse` would give for the leading fields of `bytes`, and gives their number.
#[inline]
pub fn parse_usual(
    bytes: &[u8],
    fields: impl Iterator<Item = Range<usize>>,
    to: &mut ColumnBuilder,
) -> usize {
    use DataType as T;
    match to.data_type() {
        T::Char(_) | T::Varchar(_) | T::Text => to.extend_text(bytes, fields),
        T::Date => to.extend_ints(fields.map_while(|field| date(bytes[field].try_into().ok()?))),
        T::Timestamp(digits) | T::TimestampTz(digits) => {
            to.extend_ints(fields.map_while(|field| timestamp(bytes, field, digits.into())))
        }
        T::ByteInt | T::SmallInt | T::Integer | T::BigInt => {
            to.extend_ints(fields.map_while(|field| signed(bytes, field, |field| whole(bytes, field))))
        }
        T::Decimal { scale: scale @ ..=18, .. } => to.extend_ints(
            fields.map_while(|field| signed(bytes, field, |field| decimal(bytes, field, scale.into()))),
        ),
        _ => 0,
    }
}

#[inline(always)]
fn signed(bytes: &[u8], field: Range<usize>, read: impl Fn(Range<usize>) -> Option<u64>) -> Option<i64> {
    let negative = *bytes[field.clone()].first()? == b'-';
    let magnitude = i64::try_from(read(field.start + usize::from(negative)..field.end)?).ok()?;
    Some(if negative { -magnitude } else { magnitude })
}

/// The last `count` bytes before `end`, from 1 to 8, each less `'0'`. Zeros fill the word before them.
#[inline(always)]
fn word(bytes: &[u8], end: usize, count: usize) -> Option<u64> {
    Some((u64::from_le_bytes(*bytes[..end].last_chunk()?) ^ (0x30 * ONES)) & (u64::MAX << (64 - 8 * count)))
}

/// Every other byte becomes the value of two digits.
#[inline(always)]
fn pairs(word: u64) -> Option<u64> {
    let all_digits = (word.wrapping_add(0x76 * ONES) | word) & (0x80 * ONES) == 0;
    all_digits.then(|| (word * 10 + (word >> 8)) & 0x00ff_00ff_00ff_00ff)
}

#[inline(always)]
fn digits(bytes: &[u8], end: usize, count: usize) -> Option<u64> {
    let pairs = pairs(word(bytes, end, count)?)?;
    let fours = (pairs * 100 + (pairs >> 16)) & 0x0000_ffff_0000_ffff;
    Some((fours & 0xffff) * 10_000 + (fours >> 32))
}

#[inline(always)]
fn whole(bytes: &[u8], field: Range<usize>) -> Option<u64> {
    const BASE: u64 = 100_000_000;
    let part = |skipped: usize, count: usize| digits(bytes, field.end - skipped, count);
    match field.len() {
        count @ 1..=8 => part(0, count),
        count @ 9..=16 => Some(part(8, count - 8)? * BASE + part(0, 8)?),
        count @ 17..=19 => Some((part(16, count - 16)? * BASE + part(8, 8)?) * BASE + part(0, 8)?),
        _ => None,
    }
}

#[inline(always)]
fn decimal(bytes: &[u8], field: Range<usize>, scale: usize) -> Option<u64> {
    // Of the bytes that a number can hold, only the point has this bit.
    let points = word(bytes, field.end, field.len().clamp(1, 8))? & (0x10 * ONES);
    let (end, fraction) = match points.leading_zeros() as usize / 8 {
        8 => (field.end, 0),
        count @ 1.. if bytes[field.end - count - 1] == b'.' => {
            (field.end - count - 1, fraction(bytes, field.end, count, scale)?)
        }
        _ => return None,
    };
    whole(bytes, field.start..end)?.checked_mul(POWERS_OF_TEN[scale] as u64)?.checked_add(fraction)
}

/// The `count` digits before `end`, which follow a point, unscaled.
#[inline(always)]
fn fraction(bytes: &[u8], end: usize, count: usize, scale: usize) -> Option<u64> {
    Some(POWERS_OF_TEN[scale.checked_sub(count)?] as u64 * digits(bytes, end, count)?)
}

/// `YYYY-MM-DD`, as days since 1970.
#[inline(always)]
fn date(text: &[u8; 10]) -> Option<i64> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text else { return None };
    let [century, _, year, _, month, _, day, _] = two_digit_numbers([a, b, c, d, e, f, g, h])?;
    // chrono's dates also work out the weekday, which is slow.
    const DAYS_BEFORE: [u32; 13] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365];
    let (years_before, day) = ((u32::from(century) * 100 + u32::from(year)).checked_sub(1)?, u32::from(day));
    let leap = (if year == 0 { century } else { year }) % 4 == 0;
    let &[first, next] = DAYS_BEFORE.get(usize::from(month).checked_sub(1)?..)?.first_chunk()?;
    let days = years_before * 365 + years_before / 4 - years_before / 100 + years_before / 400;
    (1..=next - first + u32::from(leap & (month == 2)))
        .contains(&day)
        .then(|| i64::from(days + first + u32::from(leap & (month > 2)) + day - 1) + FIRST_DAY as i64)
}

#[inline(always)]
fn two_digit_numbers(digits: [u8; 8]) -> Option<[u8; 8]> {
    pairs(u64::from_le_bytes(digits) ^ (0x30 * ONES)).map(u64::to_le_bytes)
}

/// A date and `HH:MM:SS`, with no more fractional digits than `most`, in UTC.
#[inline(always)]
fn timestamp(bytes: &[u8], field: Range<usize>, most: usize) -> Option<i64> {
    let text = &bytes[field.clone()];
    let text = text.strip_suffix(b"+00").or(text.strip_suffix(b"Z")).unwrap_or(text);
    let (day, &[b' ' | b'T', a, b, b':', c, d, b':', e, f, ref rest @ ..]) = text.split_first_chunk()? else {
        return None;
    };
    let [hours @ ..24, _, minutes @ ..60, _, seconds @ ..60, ..] =
        two_digit_numbers([a, b, c, d, e, f, b'0', b'0'])?
    else {
        return None;
    };
    let micros = match rest {
        [] => 0,
        [b'.', digits @ ..] if (1..=most).contains(&digits.len()) => {
            fraction(bytes, field.start + text.len(), digits.len(), 6)? as i64
        }
        _ => return None,
    };
    let seconds = (i64::from(hours) * 60 + i64::from(minutes)) * 60 + i64::from(seconds);
    Some(date(day)? * MICROS_PER_DAY + seconds * 1_000_000 + micros)
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;
    use crate::{DataType as T, Rounding, Value, text};

    #[test]
    fn usual_spellings_mean_what_they_mean_to_parse() {
        let decimal = |precision, scale| T::Decimal { precision, scale };
        let numbers = [T::ByteInt, T::Integer, T::BigInt, decimal(5, 2), decimal(18, 7), decimal(38, 18)];
        let samples: [(&[T], &[&str]); 4] = [
            (&numbers, &["7", "-128", "999.99", "-0.5", "12345678.1234567", "9223372036854775807"]),
            (&[T::Date], &["2024-02-29", "0001-01-01", "9999-12-31"]),
            (
                &[T::Timestamp(6), T::Timestamp(2), T::TimestampTz(0)],
                &["2024-02-29 23:59:59", "0001-01-01T00:00:00.25Z", "1969-12-31 19:09:00.000001+00"],
            ),
            (
                &[T::Char(3), T::Varchar(3), T::Text],
                &["", "ab ", "é", "longer than the bytes copied at once"],
            ),
        ];
        let mut random = StdRng::seed_from_u64(1);
        for (types, texts) in samples {
            let mut taken = 0;
            for _ in 0..20_000 {
                let to = *types.choose(&mut random).unwrap();
                let mut text = texts.choose(&mut random).unwrap().as_bytes().to_vec();
                for _ in 0..random.random_range(0..3) {
                    let at = random.random_range(0..=text.len());
                    let end = text.len().min(at + random.random_range(0..2));
                    let new = b"0012369.-+ :/e\x00\xa9\xff".choose(&mut random).copied();
                    text.splice(at..end, new.filter(|_| random.random_bool(0.7)));
                }
                let before = &b"1.2,-345."[..random.random_range(0..10)];
                let bytes = [before, &text, &[b'9'; 40][..random.random_range(0..=40)]].concat();
                let (mut builder, field) =
                    (ColumnBuilder::new(to, 0), before.len()..before.len() + text.len());
                if parse_usual(&bytes, std::iter::once(field), &mut builder) == 1 {
                    let (array, mut scratch) = (builder.finish(), Vec::new());
                    let expected = text::parse(&text, to, Rounding::Refuse, &mut scratch).ok();
                    assert_eq!(Some(Value::at(&array, 0)), expected, "{to} {}", text.escape_ascii());
                    taken += 1;
                }
            }
            assert!(taken > 2000, "{types:?} took only {taken}");
        }
    }

    #[test]
    fn dates_agree_with_chrono() {
        for year in [1, 4, 100, 400, 1900, 1970, 2000, 2023, 2024, 9999] {
            for (month, day) in (0..14).flat_map(|month| (0..33).map(move |day| (month, day))) {
                let text = format!("{year:04}-{month:02}-{day:02}");
                let expected = chrono::NaiveDate::from_ymd_opt(year, month, day);
                let found = date(text.as_bytes().try_into().unwrap());
                assert_eq!(found, expected.map(|date| date.to_epoch_days().into()), "{text}");
            }
        }
    }

    #[test]
    fn a_character_cut_between_two_fields_is_not_taken() {
        let mut builder = ColumnBuilder::new(T::Text, 0);
        assert_eq!(parse_usual("é".as_bytes(), [0..1, 1..2].into_iter(), &mut builder), 0);
        assert_eq!(builder.finish().len(), 0);
    }
}
