//! PARTITION BY, and the ranges of ALTER TABLE.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use datafusion::sql::sqlparser::parser::Parser;

use super::statement::{PartitionBy, Range};
use super::words::Words;
use super::{Parse, refuse};

pub(super) fn levels(parser: &mut Parser) -> Parse<Vec<PartitionBy>> {
    let levels =
        if parser.at("(") { parser.enclosed(|parser| parser.list(level))? } else { vec![level(parser)?] };
    Ok(levels.into_iter().flatten().collect())
}

/// COLUMN is no level, because every table is stored by column.
fn level(parser: &mut Parser) -> Parse<Option<PartitionBy>> {
    let partitioning = if parser.eat("COLUMN") {
        parser.eat_any(&["AUTO COMPRESS", "NO AUTO COMPRESS"]);
        None
    } else if parser.eat("RANGE_N (") {
        let value = Box::new(parser.parse_subexpr(PostgreSqlDialect {}.prec_value(Precedence::Between))?);
        parser.need("BETWEEN")?;
        let ranges = ranges(parser)?;
        let (no_range, unknown) = other_partitions(parser, "NO RANGE")?;
        Some(PartitionBy::Range { value, ranges, no_range, unknown })
    } else if parser.eat("CASE_N (") {
        let mut conditions = vec![parser.expr()?];
        while !parser.at_any(&[", NO CASE", ", UNKNOWN"]) && parser.eat(",") {
            conditions.push(parser.expr()?);
        }
        let (no_case, unknown) = other_partitions(parser, "NO CASE")?;
        Some(PartitionBy::Case { conditions, no_case, unknown })
    } else {
        return refuse("partitioning by anything but RANGE_N or CASE_N");
    };
    parser.after("ADD", Words::integer)?;

    Ok(partitioning)
}

pub(super) fn ranges(parser: &mut Parser) -> Parse<Vec<Range>> {
    fn bound(parser: &mut Parser) -> Parse<Option<Expr>> {
        let above_and = PostgreSqlDialect {}.prec_value(Precedence::Between);
        if parser.eat("*") { Ok(None) } else { Ok(Some(parser.parse_subexpr(above_and)?)) }
    }
    let mut ranges = Vec::new();
    loop {
        let start = bound(parser)?;
        let end = parser.after("AND", bound)?.flatten();
        ranges.push(Range { start, end, each: parser.after("EACH", bound)?.flatten() });
        if parser.at_any(&[", NO RANGE", ", UNKNOWN", ", ADD", ", DROP"]) || !parser.eat(",") {
            return Ok(ranges);
        }
    }
}

/// Whether there are partitions for values that fit no other, and for NULL.
fn other_partitions(parser: &mut Parser, misses: &str) -> Parse<(bool, bool)> {
    let for_misses = parser.eat(&format!(", {misses}"));
    let for_unknown = for_misses && parser.eat("OR UNKNOWN") || parser.eat(", UNKNOWN");
    parser.need(")")?;
    Ok((for_misses, for_unknown))
}
