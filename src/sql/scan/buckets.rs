//! Turns tests on `HASHBUCKET(HASHROW(primary index))` into a range of row hashes. Rows are stored in that
//! order, so the scan reads only the range's pages and has nothing left to test.

use std::ops::RangeInclusive;

use ampdb_rows::Result;
use datafusion::logical_expr::Operator;
use datafusion::physical_expr::ScalarFunctionExpr;
use datafusion::physical_expr::expressions::{BinaryExpr, CastExpr, Column, IsNotNullExpr, IsNullExpr};

use super::Request;
use super::expression::{Expression, Program};

/// The hashes that can pass the request's filters, if any can, and the filters that are still needed.
pub fn narrow(request: &Request) -> Result<(Option<RangeInclusive<u32>>, Vec<Expression>)> {
    let (mut low, mut high) = (i64::from(*request.hashes.start()), i64::from(*request.hashes.end()));
    let mut others = Vec::new();
    for filter in &request.filters {
        match buckets(filter, request)? {
            Some(buckets) => {
                low = low.max(buckets.start().saturating_mul(1 << 16));
                high = high.min(buckets.end().saturating_mul(1 << 16).saturating_add(0xFFFF));
            }
            None => others.push(filter.clone()),
        }
    }
    Ok(((low <= high).then_some(low as u32..=high as u32), others))
}

/// The buckets whose rows pass a filter, if nothing else decides it. A bucket is never NULL, but Spark's
/// first range allows for that.
fn buckets(filter: &Expression, request: &Request) -> Result<Option<RangeInclusive<i64>>> {
    let is_bucket = |expression| is_own_bucket(expression, request);
    if filter.downcast_ref::<IsNotNullExpr>().is_some_and(|test| is_bucket(test.arg())) {
        return Ok(Some(i64::MIN..=i64::MAX));
    }
    let Some(binary) = filter.downcast_ref::<BinaryExpr>() else { return Ok(None) };
    let never = binary.right().downcast_ref::<IsNullExpr>().is_some_and(|test| is_bucket(test.arg()));
    if never && *binary.op() == Operator::Or {
        return buckets(binary.left(), request);
    }
    if !is_bucket(binary.left()) && !is_bucket(binary.right()) {
        return Ok(None);
    }
    let mut program = Program::new(request.schema.clone());
    let test = program.add(filter)?;
    let range =
        program.as_range(test).filter(|(input, _)| is_own_bucket(program.expression(*input), request));
    Ok(range.map(|(_, range)| range.clone()))
}

fn arguments<'a>(expression: &'a Expression, function: &str) -> Option<&'a [Expression]> {
    let call = expression.downcast_ref::<ScalarFunctionExpr>()?;
    (call.name() == function).then(|| call.args())
}

fn is_own_bucket(expression: &Expression, Request { table, columns, .. }: &Request) -> bool {
    let widened = expression.downcast_ref::<CastExpr>().filter(|cast| cast.cast_type().is_integer());
    let Some([hash]) = arguments(widened.map_or(expression, CastExpr::expr), "hashbucket") else {
        return false;
    };
    let position =
        |argument: &Expression| argument.downcast_ref::<Column>().map(|column| columns[column.index()]);
    !table.primary_index.is_empty()
        && arguments(hash, "hashrow")
            .is_some_and(|key| key.iter().map(position).eq(table.primary_index.iter().copied().map(Some)))
}
