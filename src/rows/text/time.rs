//! Dates and times as text: ISO 8601, year first, so that no spelling is ambiguous.

use chrono::{Datelike, NaiveDate};

use crate::{
    DataType, Rounding, Value,
    convert::{Misfit, fit_int, rescale, round_micros},
    data_type::MICROS_PER_DAY,
};

const MICROS_PER_SECOND: i64 = 1_000_000;

#[inline]
pub(super) fn read(text: &[u8], to: DataType, rounding: Rounding) -> Result<Value<'static>, Misfit> {
    let mut cursor = Cursor(text);
    let days = if let DataType::Time(_) = to { 0 } else { cursor.date().ok_or(Misfit::Malformed)? };
    if cursor.0.is_empty() && to == DataType::Date {
        return fit_int(days.into(), to);
    }
    let (nanos, zone_seconds) =
        cursor.time_and_zone(matches!(to, DataType::Time(_))).ok_or(Misfit::Malformed)?;
    let micros = if nanos % 1000 == 0 { (nanos / 1000).into() } else { rescale(nanos.into(), -3, rounding)? };
    let local = i128::from(days * MICROS_PER_DAY) + micros;
    // Drivers send their zone with every time. SQL ignores it where the type has none; a load may not.
    let strict = rounding == Rounding::Refuse;
    let int = match to {
        DataType::TimestampTz(digits) => {
            round_micros(local - i128::from(zone_seconds * MICROS_PER_SECOND), digits, rounding)?
        }
        _ if strict && zone_seconds != 0 => return Err(Misfit::Digits),
        DataType::Time(digits) | DataType::Timestamp(digits) => round_micros(local, digits, rounding)?,
        _ if strict && nanos != 0 => return Err(Misfit::Digits),
        _ => days.into(),
    };
    fit_int(int, to)
}

struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline(always)]
    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let byte = *self.0.first().filter(|byte| any_of.contains(byte))?;
        self.0 = &self.0[1..];
        Some(byte)
    }

    /// A number of `fewest` to `most` digits.
    #[inline(always)]
    fn number(&mut self, fewest: usize, most: usize) -> Option<i64> {
        let count = self.0.iter().take(most).take_while(|byte| byte.is_ascii_digit()).count();
        let digits = self.0.split_off(..count).filter(|_| count >= fewest)?;
        Some(digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
    }

    /// Days since 1970.
    #[inline]
    fn date(&mut self) -> Option<i64> {
        let year = self.number(4, 4)?;
        let separator = self.eat(b"-/.");
        let fewest = if separator.is_some() { 1 } else { 2 };
        let month = self.number(fewest, 2)?;
        if let Some(separator) = separator {
            self.eat(&[separator])?;
        }
        let date = NaiveDate::from_ymd_opt(year as i32, month as u32, self.number(fewest, 2)? as u32)?;
        Some(date.to_epoch_days().into())
    }

    /// The rest of the text: nanoseconds since midnight, and the zone's seconds east of UTC.
    fn time_and_zone(&mut self, time_only: bool) -> Option<(i64, i64)> {
        let timed = time_only || self.eat(b" Tt").is_some() && self.0.first().is_some_and(u8::is_ascii_digit);
        let nanos = if timed { self.time()? } else { 0 };
        self.0 = self.0.trim_ascii_start();
        if ["", "Z", "UTC", "GMT"].iter().any(|name| name.as_bytes().eq_ignore_ascii_case(self.0)) {
            return Some((nanos, 0));
        }
        let sign = if self.eat(b"+-")? == b'-' { -1 } else { 1 };
        let mut seconds = self.number(1, 2).filter(|&hours| hours < 24)? * 3600;
        for unit in [60, 1] {
            if !self.0.is_empty() {
                self.eat(b":");
                seconds += self.number(2, 2).filter(|&part| part < 60)? * unit;
            }
        }
        self.0.is_empty().then_some((nanos, sign * seconds))
    }

    fn time(&mut self) -> Option<i64> {
        let hours = self.number(1, 2).filter(|&hours| hours < 24)?;
        self.eat(b":")?;
        let minutes = self.number(2, 2).filter(|&minutes| minutes < 60)?;
        let (mut seconds, mut nanos) = (0, 0);
        if self.eat(b":").is_some() {
            seconds = self.number(2, 2).filter(|&seconds| seconds < 60)?;
            if self.eat(b".").is_some() {
                let before = self.0.len();
                nanos = self.number(1, 9)? * 10i64.pow((9 - (before - self.0.len())) as u32);
            }
        }
        Some(((hours * 60 + minutes) * 60 + seconds) * 1_000_000_000 + nanos)
    }
}

pub(super) fn write(int: i64, data_type: DataType, out: &mut Vec<u8>) {
    match data_type {
        DataType::Date => write_date(int, out),
        DataType::Time(_) => write_time(int, out),
        _ => {
            write_date(int.div_euclid(MICROS_PER_DAY), out);
            out.push(b' ');
            write_time(int.rem_euclid(MICROS_PER_DAY), out);
            if let DataType::TimestampTz(_) = data_type {
                out.extend_from_slice(b"+00");
            }
        }
    }
}

fn two_digits(number: u32) -> [u8; 2] {
    [b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

fn write_date(days: i64, out: &mut Vec<u8>) {
    match i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days) {
        Some(date) if (0..=9999).contains(&date.year()) => {
            let year = date.year() as u32;
            let [[a, b], [c, d], [e, f], [g, h]] =
                [year / 100, year % 100, date.month(), date.day()].map(two_digits);
            out.extend_from_slice(&[a, b, c, d, b'-', e, f, b'-', g, h]);
        }
        Some(date) => out.extend_from_slice(date.to_string().as_bytes()),
        None => out.extend_from_slice(format!("day {days}").as_bytes()),
    }
}

fn write_time(micros: i64, out: &mut Vec<u8>) {
    let (seconds, fraction) = ((micros / MICROS_PER_SECOND) as u32, (micros % MICROS_PER_SECOND) as u32);
    let [[a, b], [c, d], [e, f]] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(two_digits);
    out.extend_from_slice(&[a, b, b':', c, d, b':', e, f]);
    if fraction != 0 {
        out.push(b'.');
        out.extend_from_slice(
            [fraction / 10_000, fraction / 100 % 100, fraction % 100].map(two_digits).as_flattened(),
        );
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}
