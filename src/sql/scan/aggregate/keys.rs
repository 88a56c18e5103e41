//! Makes integers of group keys, and Arrow arrays of those integers again.

use std::sync::Arc;

use ampdb_rows::{Code, Error, Result, Slice};
use ampdb_storage::StringAt;
use arrow::array::{Array, ArrayRef, Decimal128Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;

use super::interner::Interner;
use crate::scan::error_of;
use crate::scan::vector::{Buffer, Class, Data, Integers, Mask, Vector, text_array, to_array};

/// One key of each of some rows or groups.
pub struct Key {
    pub values: Integers,
    pub valid: Option<Mask>,
}

pub struct KeyCodec {
    data_type: DataType,
    /// For types that fit no lane.
    interner: Option<Interner>,
    /// The last page's words, which the next page often has too, and their numbers.
    last: Option<(ArrayRef, Option<Integers>)>,
}

impl KeyCodec {
    pub fn new(data_type: DataType) -> Self {
        let interned = matches!(Class::of(&data_type), Class::Bytes | Class::LongDecimal);
        Self { data_type, interner: interned.then(Interner::default), last: None }
    }

    pub fn bytes(&self) -> usize {
        self.interner.as_ref().map_or(0, Interner::bytes)
    }

    pub fn encode(&mut self, vector: Vector) -> Result<Key> {
        let values = match (&mut self.interner, &vector.data) {
            (Some(interner), Data::Coded { codes, words }) => {
                if !self.last.as_ref().is_some_and(|(last, _)| Arc::ptr_eq(last, words)) {
                    let numbers = intern(interner, words);
                    let unchanged = numbers.iter().copied().eq(0..words.len() as i32);
                    self.last = Some((words.clone(), (!unchanged).then(|| numbered(numbers, interner))));
                }
                match &self.last {
                    Some((_, Some(numbers))) => numbers.gather(&codes.to_narrow()),
                    _ => codes.clone(),
                }
            }
            (Some(interner), Data::Integers(values)) => {
                let words =
                    to_array(&self.data_type, values.to_wide().iter().copied(), None).map_err(error_of)?;
                numbered(intern(interner, &words), interner)
            }
            _ => vector
                .ordinals()
                .ok_or_else(|| Error::new(Code::Internal, "a group key does not fit its type"))?,
        };
        Ok(Key { values, valid: vector.valid })
    }

    pub fn decode(&self, key: &Key) -> Result<ArrayRef> {
        let values = key.values.to_wide();
        let Some(interner) = &self.interner else {
            let nulls =
                key.valid.as_ref().map(|valid| valid.iter().map(|&set| set != 0).collect::<NullBuffer>());
            return to_array(&self.data_type, values.iter().copied(), nulls).map_err(error_of);
        };
        let is_valid = |place: usize| key.valid.as_ref().is_none_or(|valid| valid[place] != 0);
        let words =
            (0..values.len()).map(|place| is_valid(place).then(|| interner.get(values[place] as usize)));
        if self.data_type.is_numeric() {
            let values = words.map(|word| word.map(bytemuck::pod_read_unaligned::<i128>));
            return Ok(Arc::new(Decimal128Array::from_iter(values).with_data_type(self.data_type.clone())));
        }
        text_array(&self.data_type, words)
    }
}

fn intern(interner: &mut Interner, words: &ArrayRef) -> Buffer<i32> {
    match Slice::of(words) {
        Slice::Bytes { offsets, data } => interner
            .number(words.len(), |i| StringAt::new(data, offsets[i] as usize, offsets[i + 1] as usize)),
        Slice::I128(values) => interner
            .number(words.len(), |i| StringAt::new(bytemuck::bytes_of(&values[i]), 0, size_of::<i128>())),
        _ => unreachable!("only bytes and long decimals are interned"),
    }
}

fn numbered(numbers: Buffer<i32>, interner: &Interner) -> Integers {
    Integers::narrow(numbers, 0, interner.len() as i64 - 1)
}
