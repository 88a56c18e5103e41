//! What window functions make of a row's place, counted from 1, and the size of its partition.

use ampdb_rows::{Code, DataType, Value};
use datafusion::logical_expr::Expr;

use super::{Native, int};
use crate::query::error::fail;

/// NTILE. The first tiles take the rows that are left over.
pub fn tile(place: Expr, size: Expr, tiles: Expr) -> Expr {
    let function = Native::by_row("ntile", DataType::BigInt, |values, column| {
        let [place, size, tiles] = [0, 1, 2].map(|at| int(values[at]) as i64);
        if tiles < 1 {
            return fail(Code::BadParameter, "NTILE needs at least one tile");
        }
        let (rows, larger) = (size / tiles, size % tiles);
        let before =
            if place <= larger * (rows + 1) { (place - 1) / (rows + 1) } else { (place - 1 - larger) / rows };
        column.push(Value::Int((before + 1).into()));
        Ok(())
    });
    function.call(vec![place, size, tiles])
}

/// CUME_DIST, or PERCENT_RANK, which leaves the row itself out.
pub fn fraction(place: Expr, size: Expr, of_others: bool) -> Expr {
    let name = if of_others { "percent_rank" } else { "cume_dist" };
    let function = Native::by_row(name, DataType::Float, move |values, column| {
        let [place, size] = [0, 1].map(|at| (int(values[at]) - i128::from(of_others)) as f64);
        column.push(Value::Float(place / size.max(1.0)));
        Ok(())
    });
    function.call(vec![place, size])
}
