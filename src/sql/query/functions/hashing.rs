//! HASHROW, HASHBUCKET, HASHAMP and ROWID.

use std::sync::Arc;

use ampdb_rows::{BUCKETS, Code, RowHash, hash};
use arrow::{
    array::{Array, ArrayRef, AsArray, BinaryArray, Int32Array},
    datatypes::{DataType as Arrow, Int32Type, UInt64Type},
};
use datafusion::logical_expr::Expr;

use super::Native;
use crate::query::error::{Result, fail};

pub fn row(values: Vec<Expr>) -> Expr {
    let kernel = |arrays: &[ArrayRef], _| {
        let hashes = hash::of_arrays(arrays).into_iter().map(|hash| hash.0.to_be_bytes());
        Ok(Arc::new(BinaryArray::from_iter_values(hashes)) as ArrayRef)
    };
    Native::new("hashrow", Arrow::Binary, kernel).taking_nulls().making_no_nulls().call(values)
}

pub fn bucket(hash: Expr) -> Expr {
    let kernel = |arrays: &[ArrayRef], _| {
        let hashes = arrays[0].as_binary::<i32>();
        let buckets = hashes.iter().map(|hash| match hash.unwrap_or(&[0; 4]).try_into() {
            Ok(hash) => Ok(i32::from(RowHash(u32::from_be_bytes(hash)).bucket())),
            Err(_) => fail(Code::BadParameter, "HASHBUCKET takes the 4 bytes of a row hash"),
        });
        let buckets = buckets.collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(Int32Array::new(buckets.into(), hashes.nulls().cloned())) as ArrayRef)
    };
    // So Spark's `bucket < 100 OR bucket IS NULL` is a plain range.
    Native::new("hashbucket", Arrow::Int32, kernel).making_no_nulls().call(vec![hash])
}

pub fn amp(bucket: Expr) -> Expr {
    let map = ampdb_engine::bucket_map();
    let kernel = move |arrays: &[ArrayRef], _| {
        let amps = arrays[0].as_primitive::<Int32Type>().try_unary::<_, Int32Type, _>(|bucket| match bucket
            .try_into()
        {
            Ok(bucket) => Ok(map.amp_of_bucket(bucket) as i32),
            Err(_) => fail(Code::BadParameter, format!("HASHAMP takes a bucket from 0 to {}", BUCKETS - 1)),
        });
        Ok(Arc::new(amps?) as ArrayRef)
    };
    Native::new("hashamp", Arrow::Int32, kernel).call(vec![bucket])
}

/// A scan's Row IDs as the bytes that users see.
pub fn row_id(number: Expr) -> Expr {
    let kernel = |arrays: &[ArrayRef], _| {
        let ids = arrays[0].as_primitive::<UInt64Type>().iter().map(|id| id.map(u64::to_be_bytes));
        Ok(Arc::new(ids.collect::<BinaryArray>()) as ArrayRef)
    };
    Native::new("rowid", Arrow::Binary, kernel).call(vec![number])
}
