//! The arithmetic of RANGE_N over the types that are stored as integers: numbers, dates and times.

use ampdb_rows::{DataType, Result, Value, text};
use chrono::{Months, NaiveDate};
use datafusion::sql::sqlparser::ast::{DateTimeField, Interval};

use super::invalid;
use crate::schema::StoredRange;

const MAX_PARTITIONS: usize = 65_535;
const SECOND: i128 = 1_000_000;
const DAY: i128 = 86_400 * SECOND;
const UNITS: [(DateTimeField, i128); 4] = [
    (DateTimeField::Day, DAY),
    (DateTimeField::Hour, 3600 * SECOND),
    (DateTimeField::Minute, 60 * SECOND),
    (DateTimeField::Second, SECOND),
];

/// The stored values from `first` to `last`. The ends of `i128` stand for `*`.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub first: i128,
    pub last: i128,
    pub each: Option<Stride>,
}

#[derive(Clone, Copy)]
pub(super) enum Stride {
    Units(i128),
    /// With the stored units in a day.
    Months(u32, i128),
}

pub(super) fn is_discrete(data_type: DataType) -> bool {
    data_type.range().is_some() && data_type != DataType::Boolean
}

/// The microseconds in one stored unit of a date or time.
fn unit(data_type: DataType) -> Option<i128> {
    (data_type.scale().is_none()).then_some(if data_type == DataType::Date { DAY } else { 1 })
}

/// How many stored units lie between one value and the next that the type can hold.
pub(super) fn gap(data_type: DataType) -> i128 {
    match data_type {
        DataType::Time(digits) | DataType::Timestamp(digits) | DataType::TimestampTz(digits) => {
            10_i128.pow(6 - u32::from(digits)) - 1
        }
        _ => 0,
    }
}

impl Stride {
    pub fn of_interval(interval: &Interval, data_type: DataType) -> Option<Stride> {
        let count: u32 =
            interval.value.to_string().trim_matches('\'').parse().ok().filter(|&count| count > 0)?;
        let unit = unit(data_type).filter(|_| interval.last_field.is_none())?;
        match interval.leading_field.as_ref()? {
            DateTimeField::Year => Some(Stride::Months(count.checked_mul(12)?, DAY / unit)),
            DateTimeField::Month => Some(Stride::Months(count, DAY / unit)),
            field => {
                let micros = UNITS.iter().find(|(known, _)| known == field)?.1 * i128::from(count);
                (micros % unit == 0).then_some(Stride::Units(micros / unit))
            }
        }
    }

    fn text(self, data_type: DataType) -> String {
        match (self, unit(data_type)) {
            (Stride::Months(months, _), _) => format!("INTERVAL '{months}' MONTH"),
            (Stride::Units(units), None) => text::show(Value::Int(units), data_type),
            (Stride::Units(units), Some(unit)) => {
                let (field, size) =
                    UNITS.iter().find(|(_, size)| units * unit % size == 0).unwrap_or(&UNITS[3]);
                format!("INTERVAL '{}' {field}", units * unit / size)
            }
        }
    }

    fn after(self, first: i128, strides: u32) -> Option<i128> {
        match self {
            Stride::Units(units) => first.checked_add(units.checked_mul(strides.into())?),
            Stride::Months(months, day) => {
                let date = NaiveDate::from_epoch_days(first.div_euclid(day).try_into().ok()?)?;
                let later = date.checked_add_months(Months::new(months.checked_mul(strides)?))?;
                Some(i128::from(later.to_epoch_days()) * day + first.rem_euclid(day))
            }
        }
    }
}

impl Span {
    /// The first value of each partition.
    pub fn starts(self) -> impl Iterator<Item = i128> {
        let later = (1..).map_while(move |strides| self.each?.after(self.first, strides));
        std::iter::once(self.first).chain(later.take_while(move |&start| start <= self.last))
    }

    pub fn stored(self, data_type: DataType) -> StoredRange {
        let literal = |value| {
            let shown = text::show(Value::Int(value), data_type);
            match data_type {
                DataType::Date => format!("DATE '{shown}'"),
                _ if data_type.scale().is_none() => format!("'{shown}'"),
                _ => shown,
            }
        };
        StoredRange {
            start: (self.first != i128::MIN).then(|| literal(self.first)),
            end: (self.last != i128::MAX).then(|| literal(self.last - gap(data_type))),
            each: self.each.map(|each| each.text(data_type)),
        }
    }
}

pub(super) fn disordered() -> ampdb_rows::Error {
    invalid("the ranges of RANGE_N must ascend and must not overlap")
}

pub(super) fn check(spans: &[Span]) -> Result<()> {
    if spans.iter().any(|span| span.first > span.last)
        || spans.windows(2).any(|pair| pair[0].last >= pair[1].first)
    {
        return Err(disordered());
    }
    if spans.iter().any(|span| span.each.is_some() && (span.first == i128::MIN || span.last == i128::MAX)) {
        return Err(invalid("a range with EACH needs both its bounds"));
    }
    if spans.iter().flat_map(|span| span.starts()).nth(MAX_PARTITIONS).is_some() {
        return Err(invalid(format!("a table has at most {MAX_PARTITIONS} partitions")));
    }
    Ok(())
}

/// Whether `part` is a whole number of the partitions.
pub(super) fn aligns(spans: &[Span], part: Span) -> bool {
    let ends =
        |span: &Span| span.last == part.last || span.starts().skip(1).any(|start| start - 1 == part.last);
    spans.iter().any(|span| span.starts().any(|start| start == part.first)) && spans.iter().any(ends)
}

pub(super) fn without(spans: Vec<Span>, taken: &Span) -> Vec<Span> {
    let rest = |span: Span| {
        let before =
            (span.first < taken.first).then(|| Span { last: span.last.min(taken.first - 1), ..span });
        let after = (span.last > taken.last).then(|| Span { first: span.first.max(taken.last + 1), ..span });
        before.into_iter().chain(after)
    };
    spans.into_iter().flat_map(rest).collect()
}
