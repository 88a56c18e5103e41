//! RANGE_N and CASE_N: which rows have a partition, and what ADD RANGE and DROP RANGE do to them.

use std::sync::Arc;

use ampdb_rows::{DataType, Result, Table, Value, fold};
use datafusion::sql::sqlparser::ast::Expr;

use super::alter::Work;
use super::design::Design;
use super::ranges::{self, Span, Stride, is_discrete};
use super::{Planner, Step, expressions, invalid};
use crate::formula::Binder;
use crate::parser::statement::{PartitionBy, Range};
use crate::parser::{self, unsupported};
use crate::schema::{Partitioning, Scheme, StoredRange, TableRules};
use crate::{compose, plan};

impl Partitioning {
    pub fn expressions(&self) -> &[String] {
        match &self.scheme {
            Scheme::Range { value, .. } => std::slice::from_ref(value),
            Scheme::Case { conditions } => conditions,
        }
    }

    /// SQL that is false for a row with no partition, and true for any other.
    pub fn condition(&self) -> String {
        let Partitioning { misses, unknown, .. } = self;
        match &self.scheme {
            Scheme::Range { value, ranges } => {
                let fits = if *misses { "TRUE".into() } else { within(value, ranges) };
                match unknown {
                    true => format!("({value}) IS NULL OR {fits}"),
                    false => format!("({value}) IS NOT NULL AND ({fits})"),
                }
            }
            Scheme::Case { conditions } => {
                let branch = |condition| {
                    format!("WHEN {condition} THEN TRUE WHEN ({condition}) IS NULL THEN {unknown} ")
                };
                format!("CASE {}ELSE {misses} END", conditions.iter().map(branch).collect::<String>())
            }
        }
    }
}

/// A range with no end reaches to the next one's start. Halving keeps the expression shallow.
fn within(value: &str, ranges: &[StoredRange]) -> String {
    let mut tests = Vec::new();
    let mut start = None;
    for (position, range) in ranges.iter().enumerate() {
        let from = start.get_or_insert(&range.start);
        if range.end.is_some() || position + 1 == ranges.len() {
            let from = from.as_ref().map_or("TRUE".into(), |from| format!("({value}) >= {from}"));
            tests.push(range.end.iter().fold(from, |from, to| format!("{from} AND ({value}) <= {to}")));
            start = None;
        }
    }
    any(&tests)
}

fn any(tests: &[String]) -> String {
    match tests.split_at(tests.len() / 2) {
        ([], only) => only.concat(),
        (left, right) => format!("({}) OR ({})", any(left), any(right)),
    }
}

impl Planner<'_> {
    pub(super) fn partitioning(&self, written: &PartitionBy, table: &Table) -> Result<Partitioning> {
        Ok(match written {
            PartitionBy::Case { conditions, no_case, unknown } => {
                let conditions =
                    conditions.iter().map(|condition| expressions::stored(condition, table)).collect();
                Partitioning { scheme: Scheme::Case { conditions }, misses: *no_case, unknown: *unknown }
            }
            PartitionBy::Range { value, ranges, no_range, unknown } => {
                let value = expressions::stored(value, table);
                let data_type = self.type_of(&value, table)?;
                let ranges = match is_discrete(data_type) {
                    true => stored(&self.spans(ranges, data_type)?, data_type)?,
                    false => self.continuous_ranges(ranges, data_type)?,
                };
                Partitioning { scheme: Scheme::Range { value, ranges }, misses: *no_range, unknown: *unknown }
            }
        })
    }

    fn type_of(&self, value: &str, table: &Table) -> Result<DataType> {
        let (table, value) = (Arc::new(table.clone()), parser::expression(value)?);
        Ok(Binder::new(self.scope, &[], false)
            .formula(&value, Some((&table, &table.name.table)), None)?
            .data_type)
    }

    /// A constant, as a discrete type stores it.
    pub(super) fn integer(&self, constant: &Expr, data_type: DataType) -> Result<i128> {
        let Value::Int(stored) = expressions::constant(self.scope, constant, data_type)?.get(0) else {
            unreachable!("the type is stored as an integer");
        };
        Ok(stored)
    }

    fn stride(&self, each: &Expr, data_type: DataType) -> Result<Stride> {
        let stride = match (each, data_type) {
            (Expr::Interval(interval), _) => Stride::of_interval(interval, data_type),
            (_, DataType::Date) => Some(Stride::Units(self.integer(each, DataType::Integer)?)),
            _ if data_type.scale().is_some() => Some(Stride::Units(self.integer(each, data_type)?)),
            _ => None,
        };
        stride.filter(|stride| !matches!(stride, Stride::Units(..=0))).ok_or_else(|| {
            invalid(format!("EACH {each} must be a number or an interval above 0 that suits a {data_type}"))
        })
    }

    fn spans(&self, ranges: &[Range], data_type: DataType) -> Result<Vec<Span>> {
        let bound =
            |bound: &Option<Expr>| bound.as_ref().map(|bound| self.integer(bound, data_type)).transpose();
        let mut spans: Vec<Span> = Vec::new();
        for range in ranges.iter().rev() {
            let before_next = spans.last().map_or(i128::MAX, |next| next.first.saturating_sub(1));
            spans.push(Span {
                first: bound(&range.start)?.unwrap_or(i128::MIN),
                last: bound(&range.end)?.map_or(before_next, |end| end + ranges::gap(data_type)),
                each: range.each.as_ref().map(|each| self.stride(each, data_type)).transpose()?,
            });
        }
        spans.reverse();
        Ok(spans)
    }

    pub(super) fn stored_spans(&self, ranges: &[StoredRange], data_type: DataType) -> Result<Vec<Span>> {
        let parse = |text: &Option<String>| text.as_deref().map(parser::expression).transpose();
        let range = |range: &StoredRange| {
            Ok(Range { start: parse(&range.start)?, end: parse(&range.end)?, each: parse(&range.each)? })
        };
        self.spans(&ranges.iter().map(range).collect::<Result<Vec<_>>>()?, data_type)
    }

    /// Ranges of text or of floats stay as they were written.
    fn continuous_ranges(&self, ranges: &[Range], data_type: DataType) -> Result<Vec<StoredRange>> {
        if ranges.iter().any(|range| range.each.is_some()) {
            return Err(invalid(format!("ranges of {data_type} cannot have EACH")));
        }
        let bounds = ranges.iter().flat_map(|range| [&range.start, &range.end]).flatten();
        let bounds = bounds
            .map(|bound| expressions::constant(self.scope, bound, data_type))
            .collect::<Result<Vec<_>>>()?;
        let ascends = bounds.is_sorted_by(|a, b| match (a.get(0), b.get(0)) {
            (Value::Float(a), Value::Float(b)) => a <= b,
            (Value::Bytes(a), Value::Bytes(b)) => {
                a <= b || fold(&String::from_utf8_lossy(a)) <= fold(&String::from_utf8_lossy(b))
            }
            _ => true,
        });
        if !ascends || ranges[1..].iter().any(|range| range.start.is_none()) {
            return Err(ranges::disordered());
        }
        let text = |bound: &Option<Expr>| bound.as_ref().map(compose::sql);
        Ok(ranges
            .iter()
            .map(|range| StoredRange { start: text(&range.start), end: text(&range.end), each: None })
            .collect())
    }

    /// The first level's ranges, which are the ones that can change, and their type.
    fn first_level(&self, table: &Table, rules: &TableRules) -> Result<(Vec<Span>, DataType)> {
        let Some(Partitioning { scheme: Scheme::Range { value, ranges }, .. }) = rules.partitioning.first()
        else {
            return Err(invalid(format!("{} is not partitioned by RANGE_N", table.name.table)));
        };
        match self.type_of(value, table)? {
            data_type if is_discrete(data_type) => Ok((self.stored_spans(ranges, data_type)?, data_type)),
            other => Err(unsupported(format!("adding or dropping ranges of {other}"))),
        }
    }

    pub(super) fn change_ranges(&self, design: &mut Design, given: &[Range], add: bool) -> Result<()> {
        let (mut spans, data_type) = self.first_level(&design.table, &design.rules)?;
        let given = self.spans(given, data_type)?;
        if add {
            spans.extend(given);
            spans.sort_by_key(|span| span.first);
        } else if given.iter().all(|&dropped| ranges::aligns(&spans, dropped)) {
            spans = given.iter().fold(spans, ranges::without);
        } else {
            return Err(invalid("DROP RANGE must begin where a partition begins and end where one ends"));
        }
        if let Scheme::Range { ranges, .. } = &mut design.rules.partitioning[0].scheme {
            *ranges = stored(&spans, data_type)?;
        }
        Ok(())
    }

    /// Deals with the rows that DROP RANGE leaves with no partition, after any ADD RANGE beside it.
    pub(super) fn displaced_rows(
        &mut self,
        design: &Design,
        old: &Arc<Table>,
        with_delete: bool,
    ) -> Result<Work> {
        let (kept, data_type) = self.first_level(&design.table, &design.rules)?;
        if kept.is_empty() {
            return Err(invalid("RANGE_N needs at least one range"));
        }
        let rules = TableRules::of(old)?;
        let lost = kept.iter().fold(self.first_level(old, &rules)?.0, ranges::without);
        if lost.is_empty() || rules.partitioning[0].misses {
            return Ok(Work::None);
        }
        if !with_delete {
            return Ok(Work::Verify);
        }
        let fits_64_bits = data_type.range().is_some_and(|range| *range.end() <= i64::MAX.into());
        if old.partitioning.is_some() && fits_64_bits && rules.subtables().next().is_none() {
            let narrow = |value: i128| value.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
            self.steps.extend(
                lost.iter()
                    .map(|span| Step::DeleteRange(old.clone(), narrow(span.first)..=narrow(span.last))),
            );
        } else {
            let lost: Vec<_> = lost.iter().map(|span| span.stored(data_type)).collect();
            let condition = parser::expression(&within(&rules.partitioning[0].expressions()[0], &lost))?;
            let deletion = plan::deletion(self.scope, old, condition)?;
            self.locks.write(&deletion.layout.target);
            self.steps.push(Step::Modify(deletion));
        }
        Ok(Work::None)
    }
}

fn stored(spans: &[Span], data_type: DataType) -> Result<Vec<StoredRange>> {
    ranges::check(spans)?;
    Ok(spans.iter().map(|span| span.stored(data_type)).collect())
}
