//! One row in one allocation, for statements that touch a few rows. The log stores these bytes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Value;

const NULL: u8 = 0;
const INT32: u8 = 1;
const INT64: u8 = 2;
const INT128: u8 = 3;
const FLOAT: u8 = 4;
const BYTES: u8 = 5;

/// Values one after another, each a tag and its little-endian bytes.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Row(Vec<u8>);

impl Row {
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    #[inline]
    pub fn push(&mut self, value: Value<'_>) {
        if self.0.capacity() == 0 {
            self.0.reserve(64);
        }
        let mut put = |tag, bytes: &[u8]| {
            self.0.push(tag);
            self.0.extend_from_slice(bytes);
        };
        match value {
            Value::Null => put(NULL, &[]),
            Value::Int(int) => match (i32::try_from(int), i64::try_from(int)) {
                (Ok(int), _) => put(INT32, &int.to_le_bytes()),
                (_, Ok(int)) => put(INT64, &int.to_le_bytes()),
                _ => put(INT128, &int.to_le_bytes()),
            },
            Value::Float(float) => put(FLOAT, &float.to_le_bytes()),
            Value::Bytes(bytes) => {
                put(BYTES, &(bytes.len() as u32).to_le_bytes());
                self.0.extend_from_slice(bytes);
            }
        }
    }

    #[inline]
    pub fn values(&self) -> impl Iterator<Item = Value<'_>> + Clone {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || next(&mut rest))
    }

    /// Walks the row, so prefer `values` for more than a few columns.
    #[inline]
    pub fn get(&self, index: usize) -> Value<'_> {
        self.values().nth(index).expect("the row has this column")
    }

    /// Keeps only the first `count` values.
    pub fn truncate(&mut self, count: usize) {
        let mut rest = &self.0[..];
        (0..count).for_each(|_| _ = next(&mut rest));
        self.0.truncate(self.0.len() - rest.len());
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// The row whose `as_bytes` these are.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(bytes.to_vec())
    }
}

#[inline]
fn next<'a>(rest: &mut &'a [u8]) -> Option<Value<'a>> {
    fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
        rest.split_off(..N)?.try_into().ok()
    }
    Some(match *rest.split_off_first()? {
        NULL => Value::Null,
        INT32 => Value::Int(i32::from_le_bytes(take(rest)?).into()),
        INT64 => Value::Int(i64::from_le_bytes(take(rest)?).into()),
        INT128 => Value::Int(i128::from_le_bytes(take(rest)?)),
        FLOAT => Value::Float(f64::from_le_bytes(take(rest)?)),
        _ => {
            let length = u32::from_le_bytes(take(rest)?);
            Value::Bytes(rest.split_off(..length as usize)?)
        }
    })
}

impl<'a> FromIterator<Value<'a>> for Row {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut row = Self::new();
        values.into_iter().for_each(|value| row.push(value));
        row
    }
}

impl fmt::Debug for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.values()).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_come_back_as_they_went_in() {
        let ints = [0, -1, i32::MAX.into(), 1 << 31, i64::MIN.into(), 1 << 63, i128::MIN].map(Value::Int);
        let others = [Value::Null, Value::Float(-2.5), Value::Bytes(b""), Value::Bytes(b"\0\x05ab")];
        let values = [&ints[..], &others].concat();
        let row: Row = values.iter().copied().collect();
        assert_eq!(Row::from_bytes(row.as_bytes()).values().collect::<Vec<_>>(), values);
    }
}
