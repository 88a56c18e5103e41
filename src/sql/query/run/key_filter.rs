//! The keys that a join holds, as a filter for the scans of its other side.

use std::{
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use ampdb_bynet::{Receiver, Sender};
use ampdb_rows::Slice;
use arrow::{
    array::{Array, ArrayRef, BooleanArray, RecordBatch},
    buffer::BooleanBuffer,
    datatypes::{DataType as Arrow, Schema},
};
use datafusion::{
    error::Result as FusionResult,
    logical_expr::ColumnarValue,
    physical_expr::{PhysicalExpr, expressions::Column},
};
use futures::StreamExt;

use super::{Links, Pass, hash_table::SPREADER};
use crate::query::{compile::Compiled, error::Result, steps::KeyLink};

/// A range of keys gets one bit for each value if that takes no more bits than this, or than this for each key.
const SMALL_BITMAP: u64 = 1 << 23;
const BITS_FOR_EXACTNESS: u64 = 128;
const BLOOM_BITS_PER_KEY: usize = 16;
/// A filter that would let more than this share of the rows through is not worth testing.
const LARGEST_USEFUL_SHARE: f64 = 0.6;

/// Whether values of this type fit an `i64`.
pub fn has_small_keys(data_type: &Arrow) -> bool {
    data_type.is_signed_integer() || matches!(data_type, Arrow::Date32 | Arrow::Timestamp(..))
}

/// The array's values, with anything in the places of NULLs. Its type must have small keys.
pub(super) fn small_keys(array: &ArrayRef) -> Vec<i64> {
    match Slice::of(array) {
        Slice::I8(values) => values.iter().map(|&value| value.into()).collect(),
        Slice::I16(values) => values.iter().map(|&value| value.into()).collect(),
        Slice::I32(values) => values.iter().map(|&value| value.into()).collect(),
        Slice::I64(values) => values.to_vec(),
        _ => unreachable!("the type has small keys"),
    }
}

/// A bitmap of the keys where their range is small, and otherwise a Bloom filter with three bits in one word.
#[derive(Debug)]
pub struct KeyFilter {
    least: i64,
    greatest: i64,
    exact: bool,
    words: Vec<u64>,
    /// The share of the scan's rows that are expected to pass.
    pub(super) share: f64,
}

impl KeyFilter {
    pub(super) fn if_useful(keys: &[i64], link: KeyLink) -> Option<Self> {
        Some(Self::new(keys, link.distinct)).filter(|filter| filter.share <= LARGEST_USEFUL_SHARE)
    }

    fn new(keys: &[i64], domain: usize) -> Self {
        let (least, greatest) =
            (keys.iter().copied().min().unwrap_or(0), keys.iter().copied().max().unwrap_or(0));
        let span = greatest.abs_diff(least);
        let exact = span < SMALL_BITMAP.max(keys.len() as u64 * BITS_FOR_EXACTNESS);
        let words = if exact {
            span as usize / 64 + 1
        } else {
            (keys.len() * BLOOM_BITS_PER_KEY).div_ceil(64).next_power_of_two()
        };
        let (mut filter, mut distinct) =
            (Self { least, greatest, exact, words: vec![0; words], share: 0.0 }, 0);
        for &key in keys {
            let (word, bits) = filter.place(key);
            distinct += usize::from(filter.words[word] & bits != bits);
            filter.words[word] |= bits;
        }
        Self { share: distinct as f64 / domain.max(1) as f64, ..filter }
    }

    #[inline(always)]
    fn place(&self, key: i64) -> (usize, u64) {
        let offset = key.wrapping_sub(self.least) as u64;
        if self.exact {
            return ((offset / 64) as usize, 1 << (offset % 64));
        }
        let hash = (offset ^ offset >> 32).wrapping_mul(SPREADER);
        (
            (hash >> 20) as usize & (self.words.len() - 1),
            1 << (hash >> 58) | 1 << (hash >> 52 & 63) | 1 << (hash >> 46 & 63),
        )
    }

    #[inline(always)]
    pub fn may_contain(&self, key: i64) -> bool {
        let (word, bits) = self.place(key);
        self.words.get(word).is_some_and(|word| word & bits == bits)
    }

    /// The least and the greatest key.
    pub fn bounds(&self) -> (i64, i64) {
        (self.least, self.greatest)
    }

    pub(super) fn into_test(self, column: usize, schema: &Schema) -> Compiled {
        Arc::new(KeyTest {
            column: Arc::new(Column::new(schema.field(column).name(), column)),
            filter: Arc::new(self),
        })
    }
}

/// The column and the filter, if `expr` is a test of a join's keys.
pub fn key_filter_of(expr: &Compiled) -> Option<(usize, &KeyFilter)> {
    let test = expr.downcast_ref::<KeyTest>()?;
    Some((test.column.downcast_ref::<Column>()?.index(), &test.filter))
}

impl Pass {
    pub(super) fn key_senders(&self, link: KeyLink) -> Vec<Sender<RecordBatch>> {
        let Links { senders, receivers } = self.links(link.number, |from, to| link.from_all || from == to);
        self.put_back(link.number, Links { senders: Vec::new(), receivers });
        senders
    }

    pub(super) fn key_receivers(&self, link: KeyLink) -> Vec<Receiver<RecordBatch>> {
        let Links { senders, receivers } = self.links(link.number, |from, to| link.from_all || from == to);
        self.put_back(link.number, Links { senders, receivers: Vec::new() });
        receivers
    }
}

pub(super) async fn send(senders: Vec<Sender<RecordBatch>>, keys: &ArrayRef) -> Result<()> {
    let keys = RecordBatch::try_from_iter([("keys", keys.clone())])?;
    for mut sender in senders {
        // A scan that has gone needs none.
        let _ = sender.send(keys.clone()).await;
    }
    Ok(())
}

/// Gives none if they are too many, or if a join sends none because they did not fit in memory.
pub(super) async fn receive(receivers: Vec<Receiver<RecordBatch>>, link: KeyLink) -> Option<Vec<i64>> {
    let mut keys = Vec::new();
    for mut receiver in receivers {
        let array = receiver.next().await?.column(0).clone();
        if keys.len() + array.len() > link.most_keys() {
            return None;
        }
        keys.extend(
            small_keys(&array)
                .into_iter()
                .enumerate()
                .filter(|(row, _)| array.is_valid(*row))
                .map(|(_, key)| key),
        );
    }
    Some(keys)
}

#[derive(Debug)]
struct KeyTest {
    column: Compiled,
    filter: Arc<KeyFilter>,
}

impl PhysicalExpr for KeyTest {
    fn data_type(&self, _: &Schema) -> FusionResult<Arrow> {
        Ok(Arrow::Boolean)
    }

    fn nullable(&self, _: &Schema) -> FusionResult<bool> {
        Ok(true)
    }

    fn evaluate(&self, batch: &RecordBatch) -> FusionResult<ColumnarValue> {
        let array = self.column.evaluate(batch)?.into_array(batch.num_rows())?;
        let keys = small_keys(&array);
        let verdicts = BooleanBuffer::collect_bool(keys.len(), |row| self.filter.may_contain(keys[row]));
        Ok(ColumnarValue::Array(Arc::new(BooleanArray::new(verdicts, array.nulls().cloned()))))
    }

    fn children(&self) -> Vec<&Compiled> {
        vec![&self.column]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Compiled>) -> FusionResult<Compiled> {
        Ok(Arc::new(Self { column: children.remove(0), filter: self.filter.clone() }))
    }

    fn fmt_sql(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for KeyTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is among a join's keys", self.column)
    }
}

impl PartialEq for KeyTest {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.filter, &other.filter) && self.column.eq(&other.column)
    }
}

impl Eq for KeyTest {}

impl Hash for KeyTest {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.filter.bounds().hash(state);
    }
}
