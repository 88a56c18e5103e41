//! The rows that a join holds, found by their keys.
//!
//! Each key has a 64-bit code. Where keys fit in 64 bits the code is the key, and otherwise it is a hash,
//! so that rows with equal codes still have to be compared. Rows with one bucket form a chain.

use arrow::{
    array::{Array, ArrayRef, RecordBatch},
    buffer::NullBuffer,
    datatypes::DataType as Arrow,
};
use datafusion::{
    common::{
        float_semantics::normalize_floats,
        hash_utils::{RandomState, create_hashes},
    },
    physical_expr::expressions::Column,
};

use super::{
    hold::concatenate,
    key_filter::{has_small_keys, small_keys},
};
use crate::query::{
    compile::{Compiled, evaluate_all},
    error::Result,
};

/// An odd number near 2^64 divided by the golden ratio, which spreads neighbouring keys far apart.
pub const SPREADER: u64 = 0x9E37_79B9_7F4A_7C15;
/// What a row costs here: its code, its link, its mark and up to four buckets.
pub const ROW_BYTES: usize = 32;
/// Codes are their own bucket numbers if that takes no more buckets than this for each row.
const DENSE_BUCKETS: u64 = 8;
const ROWS_BETWEEN_YIELDS: usize = 1 << 16;
/// Links are one more than row numbers, so that fresh memory is an empty table.
const END: u32 = 0;

pub struct Keys {
    pub arrays: Vec<ArrayRef>,
    pub codes: Vec<u64>,
    /// Whether equal codes mean equal keys.
    pub exact: bool,
    /// The rows that can match at all.
    valid: Option<NullBuffer>,
}

/// A hash of each row of at least one array.
pub fn hashes(arrays: &[ArrayRef]) -> Result<Vec<u64>> {
    let (arrays, mut hashes) =
        (arrays.iter().map(normalize_floats).collect::<Vec<_>>(), vec![0; arrays[0].len()]);
    create_hashes(&arrays, &RandomState::default(), &mut hashes)?;
    Ok(hashes)
}

impl Keys {
    /// As `new`, for so many rows that other work has to run meanwhile.
    pub async fn of_many(exprs: &[Compiled], nulls_match: &[bool], rows: &RecordBatch) -> Result<Self> {
        let count = rows.num_rows();
        if count <= ROWS_BETWEEN_YIELDS {
            return Self::new(exprs, nulls_match, rows);
        }
        let (mut codes, mut exact, mut computed) = (Vec::with_capacity(count), true, Vec::new());
        for start in (0..count).step_by(ROWS_BETWEEN_YIELDS) {
            let piece =
                Self::new(exprs, nulls_match, &rows.slice(start, ROWS_BETWEEN_YIELDS.min(count - start)))?;
            codes.extend(piece.codes);
            exact = piece.exact;
            computed.push(piece.arrays);
            ampdb_bynet::yield_if_needed().await;
        }
        let mut arrays = Vec::new();
        for (position, expr) in exprs.iter().enumerate() {
            arrays.push(match expr.downcast_ref::<Column>().map(|column| rows.column(column.index())) {
                Some(column) => normalize_floats(column),
                None => {
                    concatenate(computed.iter().map(|piece| piece[position].clone()).collect(), count).await?
                }
            });
        }
        Ok(Self { valid: valid_rows(&arrays, nulls_match), arrays, codes, exact })
    }
    pub fn new(exprs: &[Compiled], nulls_match: &[bool], batch: &RecordBatch) -> Result<Self> {
        let arrays: Vec<_> = evaluate_all(exprs, batch)?.iter().map(normalize_floats).collect();
        let valid = valid_rows(&arrays, nulls_match);
        let narrow = |array: &ArrayRef| {
            matches!(array.data_type(), Arrow::Int8 | Arrow::Int16 | Arrow::Int32 | Arrow::Date32)
        };
        let (codes, exact) = match arrays.as_slice() {
            [] => (vec![0; batch.num_rows()], true),
            [only] if has_small_keys(only.data_type()) && !nulls_match[0] => {
                (small_keys(only).into_iter().map(|key| key as u64).collect(), true)
            }
            [high, low] if narrow(high) && narrow(low) && !nulls_match.contains(&true) => {
                let pairs = small_keys(high).into_iter().zip(small_keys(low));
                (pairs.map(|(high, low)| (high as u64) << 32 | u64::from(low as u32)).collect(), true)
            }
            _ => (hashes(&arrays)?, false),
        };
        Ok(Self { arrays, codes, exact, valid })
    }

    fn is_valid(&self, row: usize) -> bool {
        self.valid.as_ref().is_none_or(|valid| valid.is_valid(row))
    }
}

fn valid_rows(arrays: &[ArrayRef], nulls_match: &[bool]) -> Option<NullBuffer> {
    let strict = arrays.iter().zip(nulls_match).filter(|(_, nulls_match)| !**nulls_match);
    strict.fold(None, |valid, (array, _)| NullBuffer::union(valid.as_ref(), array.logical_nulls().as_ref()))
}

enum Buckets {
    /// A bucket for each code from this one on.
    Dense(u64),
    /// The top bits of the spread code: all but this many.
    Hashed(u32),
}

pub struct HashTable {
    pub rows: RecordBatch,
    pub keys: Keys,
    buckets: Buckets,
    first: Vec<u32>,
    next: Vec<u32>,
    /// Whether any chain has a second row.
    has_chains: bool,
}

/// A row that is being looked up, and how far along its chain it is.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub row: u32,
    at: u32,
}

impl HashTable {
    pub async fn new(rows: RecordBatch, keys: Keys) -> Self {
        let count = rows.num_rows();
        let signed = || keys.codes.iter().map(|&code| code as i64);
        let (least, greatest) = (signed().min().unwrap_or(0), signed().max().unwrap_or(0));
        let (buckets, size) = match greatest.abs_diff(least) {
            span if span < (count as u64 * DENSE_BUCKETS).max(1 << 12) => {
                (Buckets::Dense(least as u64), span as usize + 1)
            }
            _ => {
                let size = (count * 2).max(1 << 8).next_power_of_two();
                (Buckets::Hashed(64 - size.ilog2()), size)
            }
        };
        let mut table =
            Self { rows, keys, buckets, first: vec![END; size], next: vec![END; count], has_chains: false };
        for start in (0..count).step_by(ROWS_BETWEEN_YIELDS).rev() {
            for row in (start..count.min(start + ROWS_BETWEEN_YIELDS)).rev() {
                if table.keys.is_valid(row) {
                    let bucket = table.bucket(table.keys.codes[row]);
                    table.next[row] = std::mem::replace(&mut table.first[bucket], row as u32 + 1);
                    table.has_chains |= table.next[row] != END;
                }
            }
            ampdb_bynet::yield_if_needed().await;
        }
        table
    }

    #[inline(always)]
    fn bucket(&self, code: u64) -> usize {
        match self.buckets {
            Buckets::Dense(least) => code.wrapping_sub(least) as usize,
            Buckets::Hashed(shift) => ((code ^ code >> 29).wrapping_mul(SPREADER) >> shift) as usize,
        }
    }

    /// A cursor for each of `keys` whose bucket is not empty.
    pub fn start(&self, keys: &Keys) -> Vec<Cursor> {
        let (mut cursors, mut count) = (vec![Cursor { row: 0, at: END }; keys.codes.len()], 0);
        for (row, &code) in keys.codes.iter().enumerate() {
            let at = self.first.get(self.bucket(code)).copied().unwrap_or(END);
            cursors[count] = Cursor { row: row as u32, at };
            count += usize::from(at != END);
        }
        cursors.truncate(count);
        if keys.valid.is_some() {
            cursors.retain(|cursor| keys.is_valid(cursor.row as usize));
        }
        cursors
    }

    /// Moves every cursor one row on, and adds the pairs with equal codes: first the held row, then the
    /// cursor's. With no branch that depends on the data, the reads of many rows overlap.
    pub fn advance(&self, cursors: &mut Vec<Cursor>, keys: &Keys, pairs: &mut [Vec<u32>; 2]) {
        let (mut found, mut going) = (pairs[0].len(), 0);
        pairs.iter_mut().for_each(|rows| rows.resize(found + cursors.len(), 0));
        let dense = matches!(self.buckets, Buckets::Dense(_));
        for position in 0..cursors.len() {
            let (row, at) = (cursors[position].row, cursors[position].at - 1);
            (pairs[0][found], pairs[1][found]) = (at, row);
            found += usize::from(dense || self.keys.codes[at as usize] == keys.codes[row as usize]);
            let at = if self.has_chains { self.next[at as usize] } else { END };
            cursors[going] = Cursor { row, at };
            going += usize::from(at != END);
        }
        pairs.iter_mut().for_each(|rows| rows.truncate(found));
        cursors.truncate(going);
    }
}
