//! The row hash. It is part of the file format: the golden values below must never change.
//!
//! A key hashes to a 64-bit *fingerprint*, whose high half is the row hash. Values that can compare
//! equal have one row hash, whatever their width, scale, letter case or trailing blanks. The low half
//! tells most synonyms apart, and is never stored.

use arrow::array::{Array, ArrayRef};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Column, DataType, RowHash, Slice, Value, fold, unpadded};

pub fn of_values<'a>(values: impl IntoIterator<Item = (Value<'a>, DataType)>) -> RowHash {
    let digests = values.into_iter().map(|(value, data_type)| digest(value, data_type).0);
    RowHash::of_fingerprint(digests.fold(0, combine))
}

/// Row hashes for arrays whose types are each some `DataType::arrow()`.
pub fn of_arrays(arrays: &[ArrayRef]) -> Vec<RowHash> {
    let typed = arrays.iter().map(|array| {
        (array, DataType::from_arrow(array.data_type()).expect("the array has a column's type"), false)
    });
    hash_columns(typed).into_iter().map(RowHash::of_fingerprint).collect()
}

pub fn fingerprint<'a>(key: impl IntoIterator<Item = (Value<'a>, &'a Column)>) -> u64 {
    let (hash, spelling) = key.into_iter().fold((0, 0), |(hash, spelling), (value, column)| {
        let (digest, spelt) = digest(value, column.data_type);
        (combine(hash, digest), add_spelling(spelling, if column.case_specific { spelt } else { 0 }))
    });
    hash ^ u64::from(spelling)
}

/// The same as `fingerprint`, for every row of a batch.
pub fn fingerprints<'a>(key: impl IntoIterator<Item = (&'a ArrayRef, &'a Column)>) -> Vec<u64> {
    hash_columns(key.into_iter().map(|(array, column)| (array, column.data_type, column.case_specific)))
}

fn hash_columns<'a>(columns: impl Iterator<Item = (&'a ArrayRef, DataType, bool)>) -> Vec<u64> {
    fn integers<T: Copy + Into<i64>>(hashes: &mut [u64], values: &[T]) {
        hashes.iter_mut().zip(values).for_each(|(hash, &value)| *hash = combine(*hash, value.into() as u64));
    }
    let (mut hashes, mut spellings) = (Vec::new(), Vec::new());
    for (array, data_type, case_specific) in columns {
        hashes.resize(array.len(), 0);
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        match (Slice::of(array), nulls) {
            (Slice::I32(values), None) => integers(&mut hashes, values),
            (Slice::I64(values), None) => integers(&mut hashes, values),
            (values, _) => {
                for (row, hash) in hashes.iter_mut().enumerate() {
                    let null = nulls.is_some_and(|nulls| nulls.is_null(row));
                    let (digest, spelt) = if null { (0, 0) } else { digest(values.get(row), data_type) };
                    *hash = combine(*hash, digest);
                    if spelt != 0 && case_specific {
                        spellings.resize(array.len(), 0);
                        spellings[row] = add_spelling(spellings[row], spelt);
                    }
                }
            }
        }
    }
    hashes.iter_mut().zip(spellings).for_each(|(hash, spelling)| *hash ^= u64::from(spelling));
    hashes
}

/// A bijection that keeps 0, so NULL, zero and the empty string hash to 0, as in Teradata.
#[inline(always)]
fn mix(mut bits: u64) -> u64 {
    bits = (bits ^ bits >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    bits ^ bits >> 31
}

#[inline(always)]
fn combine(hash: u64, digest: u64) -> u64 {
    mix(hash.wrapping_add(digest))
}

fn add_spelling(spelling: u32, spelt: u32) -> u32 {
    if spelt == 0 { spelling } else { spelling.rotate_left(7) ^ spelt }
}

/// 64 bits for a value, and for text that folding changes, 32 more for how it is spelt.
#[inline(always)]
fn digest(value: Value<'_>, data_type: DataType) -> (u64, u32) {
    match value {
        Value::Null | Value::Bytes([]) => (0, 0),
        Value::Int(unscaled) => (number(unscaled, data_type.scale().unwrap_or(0)), 0),
        Value::Float(float) if float.is_nan() => (u64::MAX << 51, 0),
        Value::Float(float) if (float as i64) as f64 == float => (float as i64 as u64, 0),
        Value::Float(float) => (float.to_bits(), 0),
        Value::Bytes(bytes) if data_type.is_text() => text(bytes),
        Value::Bytes(bytes) => (xxh3_64(bytes), 0),
    }
}

#[inline]
fn number(mut unscaled: i128, mut scale: u8) -> u64 {
    while scale > 0 && i64::try_from(unscaled).map_or_else(|_| unscaled % 10 == 0, |small| small % 10 == 0) {
        unscaled = i64::try_from(unscaled).map_or_else(|_| unscaled / 10, |small| (small / 10).into());
        scale -= 1;
    }
    let beyond_64_bits = (unscaled.wrapping_sub((unscaled as i64).into()) >> 64) as u64;
    unscaled as u64 ^ mix(beyond_64_bits) ^ mix(u64::from(scale) << 56)
}

fn text(bytes: &[u8]) -> (u64, u32) {
    const SHORT: usize = 128;
    let plain = |byte: u8| byte.is_ascii() & !byte.is_ascii_uppercase();
    if bytes.iter().fold(true, |all, &byte| all & plain(byte)) && !bytes.ends_with(b" ") {
        return (xxh3_64(bytes), 0);
    }
    let of_folded = |folded: &[u8]| if folded.is_empty() { 0 } else { xxh3_64(folded) };
    let digest = if bytes.len() <= SHORT && bytes.is_ascii() {
        let length = unpadded(bytes).len();
        let mut folded = [0; SHORT];
        folded[..length].copy_from_slice(&bytes[..length]);
        // Whole vectors, which the hash can read back at once.
        for vector in &mut folded.as_chunks_mut::<16>().0[..length.div_ceil(16)] {
            *vector = vector.map(|byte| byte.to_ascii_lowercase());
        }
        of_folded(&folded[..length])
    } else {
        of_folded(fold(&String::from_utf8_lossy(bytes)).to_ascii_lowercase().as_bytes())
    };
    (digest, xxh3_64(bytes) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ColumnBuilder;

    const MONEY: DataType = DataType::Decimal { precision: 38, scale: 2 };

    fn one(value: Value<'_>, data_type: DataType) -> u32 {
        of_values([(value, data_type)]).0
    }

    fn of_text(text: &str) -> u32 {
        one(Value::Bytes(text.as_bytes()), DataType::Text)
    }

    #[test]
    fn golden_values() {
        let hashes = [
            one(Value::Int(1), DataType::Integer),
            one(Value::Int(-7), DataType::BigInt),
            one(Value::Int(1999), MONEY),
            one(Value::Int(1 << 100), MONEY),
            one(Value::Float(0.1), DataType::Float),
            one(Value::Float(f64::NAN), DataType::Float),
            one(Value::Bytes(b"Ab"), DataType::Varbyte(2)),
            of_text("Ab"),
            of_text("Жук"),
            of_values([(Value::Int(1), DataType::Integer), (Value::Bytes(b"x"), DataType::Text)]).0,
        ];
        let golden =
            "5692161D DB9C3218 65916CDF AC573F4B 21B06322 9E876CB0 D3FD66FC 30E14301 1F48B736 3CD6577F";
        assert_eq!(hashes.map(|hash| format!("{hash:08X}")).join(" "), golden);
    }

    #[test]
    fn values_that_compare_equal_hash_equal() {
        let seven = one(Value::Int(7), DataType::ByteInt);
        assert_eq!([one(Value::Int(700), MONEY), one(Value::Float(7.0), DataType::Real)], [seven; 2]);
        assert_eq!(
            one(Value::Int(150), MONEY),
            one(Value::Int(15), DataType::Decimal { precision: 2, scale: 1 })
        );
        assert_eq!(
            [one(Value::Float(-0.0), DataType::Float), one(Value::Null, MONEY), of_text("  ")],
            [0; 3]
        );
        assert_eq!(of_text("ampdb"), of_text("AmpDB  "));
        assert_eq!(of_text("żółw"), of_text("ŻÓŁW "));
        assert_eq!(of_text(&"a".repeat(200)), of_text(&"A".repeat(200)));
    }

    #[test]
    fn batches_hash_as_their_rows_do() {
        let columns = [Column::new(1, "n", DataType::Integer), Column::new(2, "s", DataType::Text)];
        for first in [Value::Int(0), Value::Null] {
            let rows =
                [[first, Value::Bytes(b"ab")], [first, Value::Bytes(b"AB")], [Value::Int(-3), Value::Null]];
            let arrays = [0, 1].map(|position| {
                let mut builder = ColumnBuilder::new(columns[position].data_type, 3);
                rows.iter().for_each(|row| builder.push(row[position]));
                builder.finish()
            });
            let batch = fingerprints(arrays.iter().zip(&columns));
            assert_eq!(batch, rows.map(|row| fingerprint(row.into_iter().zip(&columns))));
            assert_ne!(batch[0], batch[1], "case-specific keys differ in their low half");
            assert_eq!(of_arrays(&arrays), [batch[0], batch[0], batch[2]].map(RowHash::of_fingerprint));
        }
    }
}
