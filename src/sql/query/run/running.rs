//! Window functions that need only the rows so far, and so hold no partition.

use std::{collections::VecDeque, sync::Arc};

use ampdb_rows::{DataType, Slice, Value};
use arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanBufferBuilder, Float64Array, Int64Array, RecordBatch, UInt32Array,
        UInt64Array,
    },
    buffer::BooleanBuffer,
    compute::{kernels::cmp::distinct, take},
    datatypes::{Float64Type, SchemaRef},
};
use datafusion::common::float_semantics::normalize_floats;
use futures::{StreamExt, TryStreamExt};

use super::{Batches, generate, spool::SpoolWriter};
use crate::query::{
    compile::{Compiled, batch_of, evaluate, evaluate_all},
    error::Result,
    functions::{arithmetic::overflow, sum},
};

pub const RANKINGS: [&str; 3] = ["row_number", "rank", "dense_rank"];

/// Finds the rows whose keys differ from those of the row before, across batches.
pub struct Changes {
    keys: Vec<Compiled>,
    last: Option<Vec<ArrayRef>>,
}

impl Changes {
    pub fn new(keys: Vec<Compiled>) -> Self {
        Self { keys, last: None }
    }

    /// `batch` is not empty.
    pub fn find(&mut self, batch: &RecordBatch) -> Result<BooleanBuffer> {
        let rows = batch.num_rows();
        let keys: Vec<_> = evaluate_all(&self.keys, batch)?.iter().map(normalize_floats).collect();
        let (mut first, mut rest) = (self.last.is_none(), BooleanBuffer::new_unset(rows - 1));
        for (position, key) in keys.iter().enumerate() {
            rest = &rest | distinct(&key.slice(0, rows - 1), &key.slice(1, rows - 1))?.values();
            if let Some(last) = &self.last {
                first |= distinct(&last[position], &key.slice(0, 1))?.value(0);
            }
        }
        self.last = Some(keys.iter().map(|key| key.slice(rows - 1, 1)).collect());
        let mut changes = BooleanBufferBuilder::new(rows);
        changes.append(first);
        changes.append_buffer(&rest);
        Ok(changes.finish())
    }
}

/// `batch` with `added` in place of its columns from `first` on.
pub fn with_columns(
    schema: &SchemaRef,
    batch: &RecordBatch,
    first: usize,
    added: Vec<ArrayRef>,
) -> Result<RecordBatch> {
    batch_of(schema, [&batch.columns()[..first], &added].concat(), batch.num_rows())
}

/// `wanted` holds positions in `RANKINGS`.
pub fn rank(
    batches: Batches,
    mut partitions: Changes,
    mut peers: Changes,
    wanted: Vec<usize>,
    schema: SchemaRef,
) -> Batches {
    let mut state = [0_u64; 3];
    let ranked = batches.map(move |batch| {
        let batch = batch?;
        let (partitions, peers) = (partitions.find(&batch)?, peers.find(&batch)?);
        if wanted == [0] && partitions.count_set_bits() == 0 {
            let first = state[0] + 1;
            state[0] += batch.num_rows() as u64;
            let numbers = Arc::new(UInt64Array::from_iter_values(first..state[0] + 1));
            return with_columns(&schema, &batch, batch.num_columns(), vec![numbers]);
        }
        let states = partitions.iter().zip(&peers).map(|(restarts, moves_on)| {
            state = match (restarts, moves_on, state) {
                (true, ..) => [1; 3],
                (_, true, [number, _, dense]) => [number + 1, number + 1, dense + 1],
                (_, _, [number, rank, dense]) => [number + 1, rank, dense],
            };
            state
        });
        let states: Vec<_> = states.collect();
        let column = |&ranking: &usize| {
            Arc::new(UInt64Array::from_iter_values(states.iter().map(|state| state[ranking]))) as ArrayRef
        };
        with_columns(&schema, &batch, batch.num_columns(), wanted.iter().map(column).collect())
    });
    ranked.boxed_local()
}

/// COUNT or SUM of the rows up to the current one.
pub struct Running {
    argument: Compiled,
    /// The type of a SUM.
    result: Option<DataType>,
    /// The rows in a moving frame. Floats have none, because subtracting them again is not exact.
    width: Option<usize>,
    frame: VecDeque<i128>,
    count: i64,
    sum: i128,
    float_sum: f64,
}

impl Running {
    pub fn new(argument: Compiled, result: Option<DataType>, width: Option<usize>) -> Self {
        Self { argument, result, width, frame: VecDeque::new(), count: 0, sum: 0, float_sum: 0.0 }
    }

    fn next(&mut self, batch: &RecordBatch, restarts: &BooleanBuffer) -> Result<ArrayRef> {
        let array = evaluate(&self.argument, batch)?;
        if self.result == Some(DataType::Float) {
            let sums = array.as_primitive::<Float64Type>().iter().zip(restarts).map(|(value, restarts)| {
                if restarts {
                    (self.count, self.float_sum) = (0, 0.0);
                }
                self.count += i64::from(value.is_some());
                self.float_sum += value.unwrap_or(0.0);
                (self.count > 0).then_some(self.float_sum)
            });
            return Ok(Arc::new(sums.collect::<Float64Array>()));
        }
        let (values, nulls) = (self.result.map(|_| Slice::of(&array)), array.logical_nulls());
        let mut overflowed = false;
        let totals = restarts.iter().enumerate().map(|(row, restarts)| {
            let value = match values.map(|values| values.get(row)) {
                _ if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => sum::NOTHING,
                Some(Value::Int(value)) => value,
                _ => 0,
            };
            if restarts {
                (self.count, self.sum) = (0, 0);
                self.frame.clear();
            }
            if let Some(width) = self.width {
                if self.frame.len() == width
                    && let Some(oldest) = self.frame.pop_front()
                {
                    overflowed |= self.add(oldest, -1);
                }
                self.frame.push_back(value);
            }
            overflowed |= self.add(value, 1);
            (self.count, self.sum)
        });
        let totals: Vec<_> = totals.collect();
        match self.result {
            None => Ok(Arc::new(Int64Array::from_iter_values(totals.iter().map(|(count, _)| *count)))),
            Some(result) if overflowed => Err(overflow("SUM", result)),
            Some(result) => sum::to_array(
                totals.iter().map(|&(count, sum)| if count > 0 { sum } else { sum::NOTHING }).collect(),
                result,
            ),
        }
    }

    /// Says whether the sum overflowed.
    fn add(&mut self, value: i128, sign: i8) -> bool {
        if value == sum::NOTHING {
            return false;
        }
        let overflowed;
        (self.sum, overflowed) = self.sum.overflowing_add(value * i128::from(sign));
        self.count += i64::from(sign);
        overflowed || self.sum == sum::NOTHING
    }
}

pub fn add_up(
    batches: Batches,
    mut partitions: Changes,
    mut totals: Vec<Running>,
    schema: SchemaRef,
) -> Batches {
    let added = batches.map(move |batch| {
        let batch = batch?;
        let restarts = partitions.find(&batch)?;
        let added = totals.iter_mut().map(|total| total.next(&batch, &restarts)).collect::<Result<_>>()?;
        with_columns(&schema, &batch, batch.num_columns(), added)
    });
    added.boxed_local()
}

/// Gives all rows of a group the values that its last row has in the columns from `first` on.
/// A group that spans batches waits in a spool.
pub fn spread(mut batches: Batches, mut groups: Changes, first: usize) -> Batches {
    let from = move |batch: &RecordBatch, source: &RecordBatch, rows: Vec<u32>| {
        let rows = UInt32Array::from(rows);
        let added = source.columns()[first..].iter().map(|column| take(column, &rows, None));
        with_columns(batch.schema_ref(), batch, first, added.collect::<Result<_, _>>()?)
    };
    generate(|out| async move {
        let (mut waiting, mut last) = (SpoolWriter::new(), None::<RecordBatch>);
        loop {
            let batch = batches.try_next().await?;
            let starts: Vec<_> = match &batch {
                Some(batch) => groups.find(batch)?.set_indices().collect(),
                None => vec![0],
            };
            // The rows before the first start belong to the group that is waiting.
            let head = starts.first().copied().or(batch.as_ref().map(RecordBatch::num_rows)).unwrap_or(0);
            if let Some(batch) = batch.as_ref().filter(|_| head > 0) {
                waiting.push(batch.slice(0, head))?;
                last = Some(batch.slice(head - 1, 1));
            }
            let Some(&open) = starts.last() else { continue };
            if let Some(last) = last.take() {
                let mut ended = std::mem::replace(&mut waiting, SpoolWriter::new()).finish()?.read();
                while let Some(rows) = ended.try_next().await? {
                    out.emit(from(&rows, &last, vec![0; rows.num_rows()])?).await;
                }
            }
            let Some(batch) = batch else { return Ok(()) };
            let lasts =
                starts.windows(2).flat_map(|ends| std::iter::repeat_n(ends[1] as u32 - 1, ends[1] - ends[0]));
            out.emit(from(&batch.slice(head, open - head), &batch, lasts.collect())?).await;
            waiting.push(batch.slice(open, batch.num_rows() - open))?;
            last = Some(batch.slice(batch.num_rows() - 1, 1));
        }
    })
}
