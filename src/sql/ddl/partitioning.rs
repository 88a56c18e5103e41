//! RANGE_N and CASE_N: which rows have a partition, and where the engine keeps runs apart.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;

use ampdb_rows::{DataType, Result, Row, Table, Value};
use datafusion::sql::sqlparser::ast::{BinaryOperator, Expr, visit_expressions};

use super::alter::Work;
use super::design::Design;
use super::ranges::{self, Span, Stride};
use super::{Planner, Step, expressions, invalid};
use crate::formula::Binder;
use crate::parser::statement::{PartitionBy, Range};
use crate::parser::{self, unsupported};
use crate::plan;
use crate::schema::{Partitioning, Scheme, StoredRange, TableRules};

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

fn is_discrete(data_type: DataType) -> bool {
    data_type == DataType::Date || data_type.scale() == Some(0)
}

fn parsed(range: &StoredRange) -> Result<Range> {
    let parse = |text: &Option<String>| text.as_deref().map(parser::expression).transpose();
    Ok(Range { start: parse(&range.start)?, end: parse(&range.end)?, each: parse(&range.each)? })
}

fn integer(constant: &Row) -> Option<i128> {
    if let Value::Int(value) = constant.get(0) { Some(value) } else { None }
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

    fn spans(&self, ranges: &[Range], data_type: DataType) -> Result<Vec<Span>> {
        let bound = |expr: &Option<Expr>| match expr {
            Some(expr) => {
                expressions::constant(self.scope, expr, data_type).map(|constant| integer(&constant))
            }
            None => Ok(None),
        };
        let mut spans: Vec<Span> = Vec::new();
        for range in ranges.iter().rev() {
            let before_next = spans.last().map_or(i128::MAX, |next| next.first.saturating_sub(1));
            spans.push(Span {
                first: bound(&range.start)?.unwrap_or(i128::MIN),
                last: bound(&range.end)?.unwrap_or(before_next),
                each: range.each.as_ref().map(|each| Stride::of(each, data_type)).transpose()?,
            });
        }
        spans.reverse();
        Ok(spans)
    }

    /// Ranges of text, times or fractions stay as they were written.
    fn continuous_ranges(&self, ranges: &[Range], data_type: DataType) -> Result<Vec<StoredRange>> {
        let bounds = ranges.iter().flat_map(|range| [&range.start, &range.end]).flatten();
        let bounds: Vec<_> =
            bounds.map(|bound| expressions::constant(self.scope, bound, data_type)).collect::<Result<_>>()?;
        if !bounds.iter().filter_map(integer).is_sorted()
            || ranges[1..].iter().any(|range| range.start.is_none())
        {
            return Err(invalid("the ranges of RANGE_N must ascend and must not overlap"));
        }
        let text = |expr: &Option<Expr>| expr.as_ref().map(crate::compose::sql);
        let stored = |range: &Range| StoredRange {
            start: text(&range.start),
            end: text(&range.end),
            each: text(&range.each),
        };
        Ok(ranges.iter().map(stored).collect())
    }

    /// Replaces a table's ranges with what `change` makes of them and of the `given` ones.
    fn change_ranges(
        &self,
        design: &mut Design,
        given: &[Range],
        change: impl FnOnce(Vec<Span>, &[Span]) -> Result<Vec<Span>>,
    ) -> Result<Vec<StoredRange>> {
        let Some(Partitioning { scheme: Scheme::Range { value, ranges }, .. }) =
            &mut design.rules.partitioning
        else {
            return Err(invalid(format!("{} is not partitioned by RANGE_N", design.table.name.table)));
        };
        let data_type = self.type_of(value, &design.table)?;
        if !is_discrete(data_type) {
            return Err(unsupported(format!("adding or dropping ranges of {data_type}")));
        }
        let known = self.spans(&ranges.iter().map(parsed).collect::<Result<Vec<_>>>()?, data_type)?;
        let given = self.spans(given, data_type)?;
        *ranges = stored(&change(known, &given)?, data_type)?;
        stored(&given, data_type)
    }

    pub(super) fn add_ranges(&self, design: &mut Design, added: &[Range]) -> Result<()> {
        let add = |mut spans: Vec<Span>, added: &[Span]| {
            spans.extend(added);
            spans.sort_by_key(|span| span.first);
            Ok(spans)
        };
        self.change_ranges(design, added, add).map(drop)
    }

    pub(super) fn drop_ranges(
        &mut self,
        design: &mut Design,
        old: &Arc<Table>,
        dropped: &[Range],
        with_delete: bool,
    ) -> Result<Work> {
        let subtract = |spans: Vec<Span>, dropped: &[Span]| {
            dropped.iter().try_fold(spans, |spans, &span| ranges::without(&spans, span))
        };
        let dropped = self.change_ranges(design, dropped, subtract)?;
        let partitioning = design.rules.partitioning.as_ref().expect("its ranges were changed");
        // Under NO RANGE the rows of a dropped range still have a partition.
        if partitioning.misses {
            return Ok(Work::None);
        }
        if !with_delete {
            return Ok(Work::Verify);
        }
        let condition = parser::expression(&within(&partitioning.expressions()[0], &dropped))?;
        let deletion = plan::deletion(self.scope, old, condition)?;
        self.locks.write(&deletion.layout.target);
        self.steps.push(Step::Modify(deletion));
        Ok(Work::None)
    }

    /// Present if the partitions are ranges of one column that is stored as an integer.
    pub(super) fn boundaries(
        &self,
        table: &Table,
        rules: &TableRules,
    ) -> Result<Option<ampdb_rows::Partitioning>> {
        let Some(partitioning) = &rules.partitioning else { return Ok(None) };
        let columns = expressions::columns_of(&partitioning.condition())?;
        let [column] = &columns[..] else { return Ok(None) };
        let Some(column) = table.position(column.as_str()).map(|at| &table.columns[at]) else {
            return Ok(None);
        };
        let value = |expr: &Expr| integer(&expressions::constant(self.scope, expr, column.data_type).ok()?);
        let mut starts = BTreeSet::new();
        match &partitioning.scheme {
            Scheme::Range { value: text, ranges }
                if matches!(parser::expression(text)?, Expr::Identifier(_)) =>
            {
                for range in ranges {
                    let range = parsed(range)?;
                    let (first, last) =
                        (range.start.as_ref().and_then(value), range.end.as_ref().and_then(value));
                    starts.extend(first.into_iter().chain(last.map(|last| last + 1)));
                    if let (Some(first), Some(last), Some(each)) = (first, last, &range.each) {
                        let each =
                            Stride::of(each, column.data_type).ok().filter(|_| is_discrete(column.data_type));
                        starts.extend(Span { first, last, each }.starts());
                    }
                }
            }
            Scheme::Range { .. } => {}
            Scheme::Case { conditions } => {
                for condition in conditions {
                    let _ = visit_expressions(&parser::expression(condition)?, |part| {
                        starts.extend(
                            cuts(part).into_iter().filter_map(|(bound, past)| Some(value(bound)? + past)),
                        );
                        ControlFlow::<()>::Continue(())
                    });
                }
            }
        }
        let starts: Vec<i64> = starts.into_iter().filter_map(|start| start.try_into().ok()).collect();
        Ok((!starts.is_empty()).then_some(ampdb_rows::Partitioning { column: column.id, starts }))
    }
}

fn stored(spans: &[Span], data_type: DataType) -> Result<Vec<StoredRange>> {
    ranges::check(spans)?;
    Ok(spans.iter().map(|span| span.stored(data_type)).collect())
}

/// Where a test of a column changes its answer: at a bound, or 1 past it.
fn cuts(test: &Expr) -> Vec<(&Expr, i128)> {
    match test {
        Expr::BinaryOp { left, op, right } if matches!(**left, Expr::Identifier(_)) => match op {
            BinaryOperator::Lt | BinaryOperator::GtEq => vec![(right, 0)],
            BinaryOperator::Gt | BinaryOperator::LtEq => vec![(right, 1)],
            BinaryOperator::Eq | BinaryOperator::NotEq => vec![(right, 0), (right, 1)],
            _ => Vec::new(),
        },
        Expr::Between { expr, low, high, .. } if matches!(**expr, Expr::Identifier(_)) => {
            vec![(low, 0), (high, 1)]
        }
        _ => Vec::new(),
    }
}
