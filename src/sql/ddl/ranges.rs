//! The arithmetic of RANGE_N over whole numbers and dates.

use ampdb_rows::{DataType, Result};
use chrono::{Months, NaiveDate};
use datafusion::sql::sqlparser::ast::{DateTimeField, Expr};

use super::invalid;
use crate::compose;
use crate::schema::StoredRange;

pub(super) const MAX_PARTITIONS: usize = 65_535;

/// The values from `first` to `last`. The ends of `i128` stand for `*`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Span {
    pub first: i128,
    pub last: i128,
    pub each: Option<Stride>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stride {
    Units(u32),
    Months(u32),
}

impl Stride {
    pub fn of(each: &Expr, data_type: DataType) -> Result<Stride> {
        let count =
            |expr: &Expr| expr.to_string().trim_matches('\'').parse::<u32>().ok().filter(|&count| count > 0);
        let stride = match (each, data_type) {
            (Expr::Interval(interval), DataType::Date) if interval.last_field.is_none() => {
                count(&interval.value).and_then(|count| match interval.leading_field.as_ref()? {
                    DateTimeField::Day => Some(Stride::Units(count)),
                    DateTimeField::Month => Some(Stride::Months(count)),
                    DateTimeField::Year => count.checked_mul(12).map(Stride::Months),
                    _ => None,
                })
            }
            _ => count(each).map(Stride::Units),
        };
        stride.ok_or_else(|| {
            invalid(format!("EACH {each} must be a whole number above 0, or for dates an interval of days, months or years"))
        })
    }

    fn text(self, data_type: DataType) -> String {
        match self {
            Stride::Units(days) if data_type == DataType::Date => format!("INTERVAL '{days}' DAY"),
            Stride::Units(units) => units.to_string(),
            Stride::Months(months) => format!("INTERVAL '{months}' MONTH"),
        }
    }

    fn after(self, first: i128, strides: u32) -> Option<i128> {
        match self {
            Stride::Units(units) => Some(first + i128::from(units) * i128::from(strides)),
            Stride::Months(months) => {
                let date = NaiveDate::from_epoch_days(first.try_into().ok()?)?;
                Some(
                    date.checked_add_months(Months::new(months.checked_mul(strides)?))?
                        .to_epoch_days()
                        .into(),
                )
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
        let bound =
            |value| (value != i128::MIN && value != i128::MAX).then(|| compose::literal(value, data_type));
        StoredRange {
            start: bound(self.first),
            end: bound(self.last),
            each: self.each.map(|each| each.text(data_type)),
        }
    }
}

pub(super) fn check(spans: &[Span]) -> Result<()> {
    if spans.is_empty() {
        return Err(invalid("RANGE_N needs at least one range"));
    }
    if spans.iter().any(|span| span.first > span.last)
        || spans.windows(2).any(|pair| pair[0].last >= pair[1].first)
    {
        return Err(invalid("the ranges of RANGE_N must ascend and must not overlap"));
    }
    if spans.iter().any(|span| span.each.is_some() && (span.first == i128::MIN || span.last == i128::MAX)) {
        return Err(invalid("a range with EACH needs both its bounds"));
    }
    if spans.iter().flat_map(|span| span.starts()).nth(MAX_PARTITIONS).is_some() {
        return Err(invalid(format!("a table has at most {MAX_PARTITIONS} partitions")));
    }
    Ok(())
}

/// What is left when whole partitions are taken out.
pub(super) fn without(spans: &[Span], dropped: Span) -> Result<Vec<Span>> {
    let starts = |value| spans.iter().any(|span| span.starts().any(|start| start == value));
    let ends = |value| {
        spans.iter().any(|span| span.last == value || span.starts().skip(1).any(|start| start - 1 == value))
    };
    if !starts(dropped.first) || !ends(dropped.last) {
        return Err(invalid("DROP RANGE must begin where a partition begins and end where one ends"));
    }
    let mut left = Vec::new();
    for span in spans {
        if span.first < dropped.first {
            left.push(Span { last: span.last.min(dropped.first - 1), ..*span });
        }
        if span.last > dropped.last {
            left.push(Span { first: span.first.max(dropped.last + 1), ..*span });
        }
    }
    Ok(left)
}
