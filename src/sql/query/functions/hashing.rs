//! HASHROW, HASHBUCKET, HASHAMP and ROWID.

use std::sync::Arc;

use ampdb_rows::{BUCKETS, Code, DataType, RowHash, Value, hash};
use arrow::{
    array::{ArrayRef, AsArray, BinaryArray},
    datatypes::{DataType as Arrow, UInt64Type},
};
use datafusion::logical_expr::Expr;

use super::{Native, bytes, int};
use crate::query::error::fail;

pub fn row(values: Vec<Expr>) -> Expr {
    let kernel = |arrays: &[ArrayRef], _| {
        let hashes = hash::of_arrays(arrays).into_iter().map(|hash| hash.0.to_be_bytes());
        Ok(Arc::new(BinaryArray::from_iter_values(hashes)) as ArrayRef)
    };
    Native::new("hashrow", Arrow::Binary, kernel).taking_nulls().call(values)
}

pub fn bucket(hash: Expr) -> Expr {
    let function = Native::by_row("hashbucket", DataType::Integer, |values, column| {
        let Ok(hash) = bytes(values[0]).try_into() else {
            return fail(Code::BadParameter, "HASHBUCKET takes the 4 bytes of a row hash");
        };
        column.push(Value::Int(RowHash(u32::from_be_bytes(hash)).bucket().into()));
        Ok(())
    });
    function.call(vec![hash])
}

pub fn amp(bucket: Expr) -> Expr {
    let map = ampdb_engine::bucket_map();
    let function = Native::by_row("hashamp", DataType::Integer, move |values, column| {
        let Ok(bucket) = int(values[0]).try_into() else {
            return fail(Code::BadParameter, format!("HASHAMP takes a bucket from 0 to {}", BUCKETS - 1));
        };
        column.push(Value::Int(map.amp_of_bucket(bucket) as i128));
        Ok(())
    });
    function.call(vec![bucket])
}

/// A scan's Row IDs as the bytes that users see.
pub fn row_id(number: Expr) -> Expr {
    let kernel = |arrays: &[ArrayRef], _| {
        let ids = arrays[0].as_primitive::<UInt64Type>().iter().map(|id| id.map(u64::to_be_bytes));
        Ok(Arc::new(ids.collect::<BinaryArray>()) as ArrayRef)
    };
    Native::new("rowid", Arrow::Binary, kernel).call(vec![number])
}
