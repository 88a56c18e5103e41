//! Arithmetic on dates, times and intervals, and their formats.

use std::{fmt::Write, sync::Arc};

use ampdb_rows::{Code, ColumnBuilder, DataType, Error, Value};
use arrow::{
    array::{ArrayRef, AsArray, StringArray, timezone::Tz},
    compute::{binary, try_binary},
    datatypes::{
        DataType as Arrow, Decimal128Type, Int64Type, IntervalMonthDayNano as Interval,
        IntervalMonthDayNanoType, IntervalUnit, TimestampMicrosecondType,
    },
    error::ArrowError,
};
use chrono::{
    DateTime, Datelike, Months, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone, Timelike,
    format::{Parsed, StrftimeItems},
};
use datafusion::logical_expr::Expr;

use super::{Native, int, string};
use crate::query::error::{Failure, Result, fail, unsupported};

pub const INTERVAL: Arrow = Arrow::Interval(IntervalUnit::MonthDayNano);
pub const TIMES: &str = "interval_times";
const MICROS_PER_DAY: i64 = 86_400_000_000;

fn moment(value: Value<'_>, data_type: DataType) -> Option<NaiveDateTime> {
    let unit = if data_type == DataType::Date { MICROS_PER_DAY } else { 1 };
    Some(DateTime::from_timestamp_micros((int(value) as i64).checked_mul(unit)?)?.naive_utc())
}

fn push_moment(moment: Option<NaiveDateTime>, data_type: DataType, column: &mut ColumnBuilder) -> Result<()> {
    let number = moment.map(|moment| moment.and_utc().timestamp_micros()).map(|micros| match data_type {
        DataType::Date => micros.div_euclid(MICROS_PER_DAY),
        DataType::Time(_) => micros.rem_euclid(MICROS_PER_DAY),
        _ => micros,
    });
    match number
        .map(i128::from)
        .filter(|number| data_type.range().is_some_and(|range| range.contains(number)))
    {
        Some(number) => column.push(Value::Int(number)),
        None => {
            return fail(Code::BadDate, format!("the result is not a {data_type} in the years 1 to 9999"));
        }
    }
    Ok(())
}

/// A day past the end of the new month becomes its last.
fn months_later(moment: NaiveDateTime, months: i128) -> Option<NaiveDateTime> {
    let count = Months::new(months.unsigned_abs().try_into().ok()?);
    if months < 0 { moment.checked_sub_months(count) } else { moment.checked_add_months(count) }
}

/// A function from a date or timestamp, and perhaps a number, to another of its type.
fn moving(
    name: &'static str,
    data_type: DataType,
    arguments: Vec<Expr>,
    step: fn(NaiveDateTime, i128) -> Option<NaiveDateTime>,
) -> Expr {
    let function = Native::by_row(name, data_type, move |values, column| {
        let by = values.get(1).map_or(0, |&by| int(by));
        push_moment(moment(values[0], data_type).and_then(|from| step(from, by)), data_type, column)
    });
    function.call(arguments)
}

pub fn add_months(from: Expr, months: Expr, data_type: DataType) -> Expr {
    moving("add_months", data_type, vec![from, months], months_later)
}

pub fn add_days(from: Expr, days: Expr) -> Expr {
    moving("add_days", DataType::Date, vec![from, days], |from, days| {
        from.checked_add_signed(TimeDelta::try_days(days as i64)?)
    })
}

pub fn last_day(of: Expr, data_type: DataType) -> Expr {
    moving("last_day", data_type, vec![of], |of, _| of.with_day(of.num_days_in_month().into()))
}

pub fn add_interval(from: Expr, interval: Expr, data_type: DataType) -> Expr {
    let kernel = move |arrays: &[ArrayRef], rows| {
        let mut column = ColumnBuilder::new(data_type, rows);
        for (row, interval) in arrays[1].as_primitive::<IntervalMonthDayNanoType>().iter().enumerate() {
            let from = Value::at(&arrays[0], row);
            let Some(interval) = interval.filter(|_| !from.is_null()) else {
                column.push(Value::Null);
                continue;
            };
            let rest = TimeDelta::days(interval.days.into()) + TimeDelta::nanoseconds(interval.nanoseconds);
            let moved = moment(from, data_type).and_then(|from| months_later(from, interval.months.into()));
            push_moment(moved.and_then(|moved| moved.checked_add_signed(rest)), data_type, &mut column)?;
        }
        Ok(column.finish())
    };
    Native::new("add_interval", data_type.arrow(), kernel).call(vec![from, interval])
}

/// The interval from the second timestamp to the first.
pub fn difference(later: Expr, earlier: Expr) -> Expr {
    let kernel = |arrays: &[ArrayRef], _| {
        let [later, earlier] = [0, 1].map(|side| arrays[side].as_primitive::<TimestampMicrosecondType>());
        let intervals = binary::<_, _, _, IntervalMonthDayNanoType>(later, earlier, |later, earlier| {
            let micros = later.wrapping_sub(earlier);
            Interval::new(0, (micros / MICROS_PER_DAY) as i32, micros % MICROS_PER_DAY * 1000)
        });
        Ok(Arc::new(intervals?) as ArrayRef)
    };
    Native::new("difference", INTERVAL, kernel).call(vec![later, earlier])
}

pub fn times(interval: Expr, factor: Expr) -> Expr {
    let kernel = |arrays: &[ArrayRef], _| {
        let intervals = arrays[0].as_primitive::<IntervalMonthDayNanoType>();
        let factors = arrays[1].as_primitive::<Int64Type>();
        let product = |of: Interval, factor: i64| {
            let part = |part: i32| i64::from(part).checked_mul(factor)?.try_into().ok();
            Some(Interval::new(part(of.months)?, part(of.days)?, of.nanoseconds.checked_mul(factor)?))
        };
        let products = try_binary::<_, _, _, IntervalMonthDayNanoType>(intervals, factors, |of, factor| {
            product(of, factor)
                .ok_or_else(|| ArrowError::ArithmeticOverflow("the interval is too long".into()))
        });
        Ok(Arc::new(products?) as ArrayRef)
    };
    Native::new(TIMES, INTERVAL, kernel).call(vec![interval, factor])
}

/// The length by which intervals are compared. A month counts as 30 days.
pub fn length(interval: Expr) -> Expr {
    let kernel = |arrays: &[ArrayRef], _| {
        let nanos = arrays[0].as_primitive::<IntervalMonthDayNanoType>().unary::<_, Decimal128Type>(|of| {
            let days = i128::from(of.months) * 30 + i128::from(of.days);
            days * i128::from(MICROS_PER_DAY) * 1000 + i128::from(of.nanoseconds)
        });
        Ok(Arc::new(nanos.with_precision_and_scale(38, 0)?) as ArrayRef)
    };
    Native::new("interval_length", Arrow::Decimal128(38, 0), kernel).call(vec![interval])
}

/// An interval as PostgreSQL writes it: `1 year 2 mons 3 days 04:05:06.7`.
pub fn interval_text(interval: Expr) -> Expr {
    let write = |of: Interval| {
        let units = [(of.months / 12, "year"), (of.months % 12, "mon"), (of.days, "day")];
        let units = units.into_iter().filter(|(count, _)| *count != 0);
        let mut parts: Vec<_> = units
            .map(|(count, unit)| format!("{count} {unit}{}", if count == 1 { "" } else { "s" }))
            .collect();
        if of.nanoseconds != 0 || parts.is_empty() {
            let (sign, micros) =
                (if of.nanoseconds < 0 { "-" } else { "" }, of.nanoseconds.unsigned_abs() / 1000);
            let (seconds, fraction) = (micros / 1_000_000, format!(".{:06}", micros % 1_000_000));
            let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
            parts.push(format!(
                "{sign}{:02}:{:02}:{:02}{fraction}",
                seconds / 3600,
                seconds / 60 % 60,
                seconds % 60
            ));
        }
        parts.join(" ")
    };
    let kernel = move |arrays: &[ArrayRef], _| {
        let texts = arrays[0].as_primitive::<IntervalMonthDayNanoType>().iter().map(|of| of.map(write));
        Ok(Arc::new(texts.collect::<StringArray>()) as ArrayRef)
    };
    Native::new("interval_text", Arrow::Utf8, kernel).call(vec![interval])
}

/// What the clocks of `zone` show at a moment, or unless `to_local` the reverse. A time that they show twice or
/// skip is taken to be on the side of the change with the smaller offset, as in PostgreSQL.
pub fn in_zone(value: Expr, zone: &str, to_local: bool) -> Result<Expr> {
    let Ok(clocks) = zone.parse::<Tz>() else {
        return fail(Code::BadParameter, format!("there is no time zone '{zone}'"));
    };
    let to = if to_local { DataType::Timestamp(6) } else { DataType::TimestampTz(6) };
    let function = Native::by_row("at_time_zone", to, move |values, column| {
        let offset = |at: NaiveDateTime| {
            TimeDelta::seconds(clocks.offset_from_utc_datetime(&at).fix().local_minus_utc().into())
        };
        let moved = moment(values[0], to).map(|given| match clocks.from_local_datetime(&given).latest() {
            _ if to_local => given + offset(given),
            Some(found) => found.naive_utc(),
            None => given - offset(given - TimeDelta::days(1)),
        });
        push_moment(moved, to, column)
    });
    Ok(function.with_detail(zone).call(vec![value]))
}

/// Whole months between the same day, or the last days, of two months. Other days count as 1/31 of one.
pub fn months_between(later: Expr, earlier: Expr) -> Expr {
    let function = Native::by_row("months_between", DataType::Float, |values, column| {
        let [later, earlier] =
            [0, 1].map(|side| moment(values[side], DataType::Timestamp(6)).unwrap_or_default());
        let months = |of: NaiveDateTime| f64::from(of.year() * 12 + of.month() as i32);
        let days =
            |of: NaiveDateTime| f64::from(of.day()) + f64::from(of.num_seconds_from_midnight()) / 86_400.0;
        let is_last = |of: NaiveDateTime| of.day() == u32::from(of.num_days_in_month());
        let whole = later.day() == earlier.day() || (is_last(later) && is_last(earlier));
        let part = if whole { 0.0 } else { (days(later) - days(earlier)) / 31.0 };
        column.push(Value::Float(months(later) - months(earlier) + part));
        Ok(())
    });
    function.call(vec![later, earlier])
}

pub fn time_of_day(timestamp: Expr) -> Expr {
    moving("time_of_day", DataType::Time(6), vec![timestamp], |moment, _| Some(moment))
}

/// Teradata's number for a date: (year - 1900) * 10000 + month * 100 + day.
pub fn to_number(date: Expr) -> Expr {
    let function = Native::by_row("date_number", DataType::Integer, |values, column| {
        let number =
            |date: NaiveDateTime| (date.year() - 1900) * 10_000 + (date.month() * 100 + date.day()) as i32;
        column.push(
            moment(values[0], DataType::Date).map_or(Value::Null, |date| Value::Int(number(date).into())),
        );
        Ok(())
    });
    function.call(vec![date])
}

/// If `lenient`, a number that is no date gives NULL.
pub fn from_number(number: Expr, lenient: bool) -> Expr {
    let function = Native::by_row("number_date", DataType::Date, move |values, column| {
        let number = int(values[0]) as i32;
        let (year, rest) = (number.div_euclid(10_000) + 1900, number.rem_euclid(10_000) as u32);
        let date = NaiveDate::from_ymd_opt(year, rest / 100, rest % 100).map(Into::into);
        match push_moment(date, DataType::Date, column) {
            Err(_) if lenient => column.push(Value::Null),
            pushed => pushed?,
        }
        Ok(())
    });
    function.with_detail(lenient).call(vec![number])
}

/// The elements of FORMAT phrases and of TO_CHAR's and TO_DATE's formats, each before its own prefixes.
#[rustfmt::skip]
const ELEMENTS: [(&str, &str); 37] = [
    ("YYYY", "%Y"), ("Y4", "%Y"), ("YY", "%y"),
    ("MONTH", "%B"), ("MMMM", "%B"), ("M4", "%B"), ("MON", "%b"), ("MMM", "%b"), ("M3", "%b"), ("MM", "%m"),
    ("DDD", "%j"), ("DD", "%d"), ("DAY", "%A"), ("EEEE", "%A"), ("E4", "%A"), ("DY", "%a"), ("EEE", "%a"), ("E3", "%a"),
    ("HH24", "%H"), ("HH12", "%I"), ("HH", "%H"), ("MI", "%M"), ("SS", "%S"), ("Q", "%q"), ("IW", "%V"),
    (".S(3)", "%.3f"), (".FF3", "%.3f"), (".S(6)", "%.6f"), ("DS(6)", "%.6f"), (".FF6", "%.6f"), (".FF", "%.f"),
    (".S(F)", "%.f"), ("AM", "%p"), ("PM", "%p"), ("T", "%p"), ("B", " "), ("%", "%%"),
];

fn strftime_pattern(format: &str) -> Result<String> {
    let (capitals, mut pattern) = (format.to_ascii_uppercase(), String::new());
    let mut rest = capitals.as_str();
    while let Some(first) = rest.chars().next() {
        match ELEMENTS.iter().find_map(|(element, item)| Some((rest.strip_prefix(element)?, item))) {
            Some((after, item)) => {
                pattern.push_str(item);
                rest = after;
            }
            None if first == '"'
                && let Some(length) = rest[1..].find('"') =>
            {
                pattern.push_str(&format[format.len() - rest.len() + 1..][..length].replace('%', "%%"));
                rest = &rest[length + 2..];
            }
            None if first.is_alphanumeric() => {
                return unsupported(format!("'{rest}' in the date format '{format}'"));
            }
            None => {
                pattern.push(first);
                rest = &rest[first.len_utf8()..];
            }
        }
    }
    Ok(if pattern.contains("%p") { pattern.replace("%H", "%I") } else { pattern })
}

pub fn format(value: Expr, from: DataType, format: &str) -> Result<Expr> {
    // TO_CHAR's names are in capitals if the format's are.
    let in_capitals = ["MON", "DAY", "DY"].iter().any(|name| format.contains(name));
    let pattern = strftime_pattern(format)?;
    let function = Native::by_row("to_char", DataType::Text, move |values, column| {
        let mut text = String::new();
        let written =
            moment(values[0], from).and_then(|moment| write!(text, "{}", moment.format(&pattern)).ok());
        if in_capitals {
            text.make_ascii_uppercase();
        }
        column.push(written.map_or(Value::Null, |()| Value::Bytes(text.as_bytes())));
        Ok(())
    });
    Ok(function.with_detail(format).call(vec![value]))
}

/// Parts that the format leaves out are the earliest possible. If `lenient`, bad text gives NULL.
pub fn parse(text: Expr, to: DataType, format: &str, lenient: bool) -> Result<Expr> {
    let (pattern, shown) = (strftime_pattern(format)?, format.to_owned());
    let function = Native::by_row("to_date", to, move |values, column| {
        let (text, mut parts) = (string(values[0]), Parsed::new());
        let read =
            chrono::format::parse(&mut parts, text.trim(), StrftimeItems::new(&pattern)).and_then(|()| {
                // A setter refuses to change a part that the text gave.
                let _ = (parts.set_minute(0), parts.hour_mod_12().is_none().then(|| parts.set_hour(0)));
                if matches!(to, DataType::Time(_)) {
                    return Ok(NaiveDate::default().and_time(parts.to_naive_time()?));
                }
                let _ = parts.ordinal().is_none().then(|| (parts.set_month(1), parts.set_day(1)));
                Ok(parts.to_naive_date()?.and_time(parts.to_naive_time()?))
            });
        match read {
            Ok(moment) => push_moment(Some(moment), to, column)?,
            Err(_) if lenient => column.push(Value::Null),
            Err(cause) => {
                let message = format!("'{text}' is not a valid {to} in the format '{shown}'");
                return Err(Failure(Error::new(Code::BadDate, message).with_source(cause)));
            }
        }
        Ok(())
    });
    Ok(function.with_detail(format!("{format} {lenient}")).call(vec![text]))
}
