//! Numbers and dates as people write them, respelt in the plain forms that `ampdb_rows::text` reads.

use std::io::Write;

use chrono::{Month, NaiveDate};

/// What stands before a number's fraction.
#[derive(Clone, Copy, PartialEq, Debug, clap::ValueEnum)]
pub enum Mark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

#[derive(Clone, Copy, PartialEq, Debug, clap::ValueEnum)]
pub enum DateOrder {
    /// 31/01/2024
    DayFirst,
    /// 01/31/2024
    MonthFirst,
}

pub const MARKS: [Mark; 2] = [Mark::Point, Mark::Comma];
pub const DATE_ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// Writes a number with a leading minus, a point and no thousands marks, if that is what `text` is.
pub fn number(text: &str, mark: Mark, out: &mut Vec<u8>) -> Option<()> {
    out.clear();
    let text = text.trim();
    let negative = (text.strip_prefix(['-', '−']))
        .or_else(|| text.strip_suffix('-'))
        .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
    out.extend(negative.map(|_| b'-'));
    let text = negative.or(text.strip_prefix('+')).unwrap_or(text);
    let (mantissa, exponent) = text.split_at(text.find(['e', 'E']).unwrap_or(text.len()));
    let (point, thousands) = if mark == Mark::Point { ('.', ',') } else { (',', '.') };
    let (whole, fraction) = mantissa.split_once(point).map_or((mantissa, None), |(a, b)| (a, Some(b)));

    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    if is_digits(whole) {
        out.extend_from_slice(whole.as_bytes());
    } else {
        for (index, group) in whole.split([thousands, ' ', '\u{a0}', '\u{202f}', '\'', '’']).enumerate() {
            let fits = if index == 0 {
                (1..=3).contains(&group.len()) && !group.starts_with('0')
            } else {
                group.len() == 3
            };
            (fits && is_digits(group)).then(|| out.extend_from_slice(group.as_bytes()))?;
        }
    }
    if let Some(fraction) = fraction {
        is_digits(fraction).then(|| out.push(b'.'))?;
        out.extend_from_slice(fraction.as_bytes());
    }
    let power = exponent.get(1..).map(|power| power.strip_prefix(['+', '-']).unwrap_or(power));
    let is_valid =
        out.iter().any(u8::is_ascii_digit) && power.is_none_or(|power| !power.is_empty() && is_digits(power));
    is_valid.then(|| out.extend_from_slice(exponent.as_bytes()))
}

/// Writes a date, and any time after it, year first. A year of two digits is refused: its century is a guess.
pub fn date(text: &str, order: DateOrder, out: &mut Vec<u8>) -> Option<()> {
    out.clear();
    let mut rest = text.trim();
    let mut part = || {
        let is_number = rest.starts_with(|letter: char| letter.is_ascii_digit());
        let is_alike =
            |letter: char| if is_number { letter.is_ascii_digit() } else { letter.is_alphabetic() };
        let (part, after) = rest.split_at(rest.find(|letter| !is_alike(letter)).unwrap_or(rest.len()));
        rest = after.trim_start_matches(['/', '.', '-', ',', ' ']);
        part
    };
    let (first, second, third) = (part(), part(), part());
    let named = |part: &str| part.parse::<Month>().ok().map(|month| month.number_from_month());
    let month = |part: &str| named(part).or_else(|| part.parse().ok().filter(|_| part.len() <= 2));
    let (year, month, day) = match (named(first), named(second), order) {
        (None, ..) if first.len() == 4 => (first, month(second)?, third),
        (Some(_), ..) | (_, None, DateOrder::MonthFirst) => (third, month(first)?, second),
        _ => (third, month(second)?, first),
    };
    (year.len() == 4 && day.len() <= 2).then_some(())?;
    write!(out, "{}", NaiveDate::from_ymd_opt(year.parse().ok()?, month, day.parse().ok()?)?).ok()?;
    if !rest.is_empty() {
        out.push(b' ');
        time(rest.strip_prefix('T').unwrap_or(rest), out)?;
    }
    Some(())
}

/// Appends a time on the 24-hour clock.
pub fn time(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (hour, rest) = text.trim().split_once(':')?;
    let hour: u8 = hour.parse().ok().filter(|_| hour.len() <= 2)?;
    let (clock, half) = rest.split_at_checked(rest.len().saturating_sub(2))?;
    let (hour, rest) = match half.to_ascii_lowercase().as_str() {
        "am" | "pm" if !(1..=12).contains(&hour) => return None,
        "am" => (hour % 12, clock.trim_end()),
        "pm" => (hour % 12 + 12, clock.trim_end()),
        _ => (hour, rest),
    };
    write!(out, "{hour:02}:{rest}").ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respelt<T>(read: fn(&str, T, &mut Vec<u8>) -> Option<()>, text: &str, ways: [T; 2]) -> [String; 2] {
        ways.map(|way| {
            let mut out = Vec::new();
            read(text, way, &mut out).map_or(String::new(), |()| String::from_utf8(out).unwrap())
        })
    }

    #[test]
    fn numbers_under_each_mark() {
        for (text, point, comma) in [
            ("1,234", "1234", "1.234"),
            ("1.234,5", "", "1234.5"),
            ("1\u{a0}234\u{a0}567,89", "", "1234567.89"),
            ("0,123", "", "0.123"),
            ("(1,234.50)", "-1234.50", ""),
            ("7.25-", "-7.25", ""),
            ("−1,5E+3", "", "-1.5E+3"),
            ("1,23,456", "", ""),
            ("-", "", ""),
            ("12e", "", ""),
        ] {
            assert_eq!(respelt(number, text, MARKS), [point, comma], "{text}");
        }
    }

    #[test]
    fn dates_under_each_order() {
        for (text, day_first, month_first) in [
            ("3/4/2024", "2024-04-03", "2024-03-04"),
            ("31.01.2024 13:05", "2024-01-31 13:05", ""),
            ("1/31/2024 12:05:09 AM", "", "2024-01-31 00:05:09"),
            ("3-Feb-2024", "2024-02-03", "2024-02-03"),
            ("February 3, 2024 1:00pm", "2024-02-03 13:00", "2024-02-03 13:00"),
            ("2024-02-03T01:02:03+02:00", "2024-02-03 01:02:03+02:00", "2024-02-03 01:02:03+02:00"),
            ("3/4/24", "", ""),
            ("30/02/2024", "", ""),
            ("1.2.2024.7", "", ""),
        ] {
            assert_eq!(respelt(date, text, DATE_ORDERS), [day_first, month_first], "{text}");
        }
    }
}
