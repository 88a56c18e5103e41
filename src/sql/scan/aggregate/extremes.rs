//! MIN or MAX of text or bytes, for every group.

use ampdb_rows::{Result, Slice};
use ampdb_storage::StringAt;
use arrow::array::ArrayRef;
use arrow::datatypes::DataType;

use super::entries::Renumbering;
use crate::scan::vector::{Integers, text_array};

/// Has an entry for each group number.
#[derive(Default)]
pub struct Extremes {
    /// Each best value's head, complemented for a maximum. It rules most rows out in one comparison.
    heads: Vec<u128>,
    values: Vec<Option<Vec<u8>>>,
    value_bytes: usize,
}

impl Extremes {
    pub fn bytes(&self) -> usize {
        self.values.capacity() * (size_of::<u128>() + size_of::<Vec<u8>>()) + self.value_bytes
    }

    /// `numbers` has each row's group, which is 0 if the row does not count.
    pub fn add(&mut self, greatest: bool, codes: &Integers, words: &ArrayRef, numbers: &[i32], end: usize) {
        let Slice::Bytes { offsets, data } = Slice::of(words) else { unreachable!("only text comes here") };
        self.heads.resize(end, u128::MAX);
        self.values.resize(end, None);
        let flip = if greatest { u128::MAX } else { 0 };
        let word = |code: usize| StringAt::new(data, offsets[code] as usize, offsets[code + 1] as usize);
        for (&code, &group) in codes.to_narrow().iter().zip(numbers) {
            let (code, group) = (code as usize, group as usize);
            let head = word(code).head().swap_bytes() ^ flip;
            if head > self.heads[group] || group == 0 {
                continue;
            }
            let word = word(code).bytes();
            let best = &mut self.values[group];
            if best.as_deref().is_none_or(|best| if greatest { word > best } else { word < best }) {
                let best = best.get_or_insert_default();
                self.value_bytes -= best.capacity();
                word.clone_into(best);
                self.value_bytes += best.capacity();
                self.heads[group] = head;
            }
        }
    }

    pub fn renumber(&mut self, renumbering: &Renumbering) {
        renumbering.apply(&mut self.heads, u128::MAX);
        renumbering.apply(&mut self.values, None);
    }

    pub fn finish(&self, data_type: &DataType, numbers: &[u32]) -> Result<ArrayRef> {
        text_array(data_type, numbers.iter().map(|&number| self.values.get(number as usize)?.as_deref()))
    }
}
