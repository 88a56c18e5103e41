//! Window functions whose result is another row's value.

use arrow::{
    array::{Array, ArrayRef, RecordBatch, UInt32Array, make_comparator, new_null_array},
    buffer::BooleanBuffer,
    compute::{SortOptions, concat, concat_batches, take},
    datatypes::{DataType as Arrow, SchemaRef},
};
use futures::{StreamExt, TryStreamExt};

use super::{
    Batches, generate,
    running::{Changes, with_columns},
};
use crate::query::{
    compile::{Compiled, evaluate},
    error::Result,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    First,
    Last,
    Least,
    Greatest,
}

/// FIRST_VALUE, LAST_VALUE, MIN or MAX of the rows from the partition's start to the current one.
pub struct Pick {
    argument: Compiled,
    choice: Choice,
    skips_nulls: bool,
    /// The value picked so far in the last batch's last partition, if there is one.
    kept: Option<ArrayRef>,
}

impl Pick {
    pub fn new(argument: Compiled, choice: Choice, ignores_nulls: bool) -> Self {
        let skips_nulls = ignores_nulls || matches!(choice, Choice::Least | Choice::Greatest);
        Self { argument, choice, skips_nulls, kept: None }
    }

    fn next(&mut self, batch: &RecordBatch, restarts: &BooleanBuffer) -> Result<ArrayRef> {
        let mut values = evaluate(&self.argument, batch)?;
        let mut picked = self.kept.as_ref().map(|_| values.len());
        if let Some(kept) = &self.kept {
            values = concat(&[&values, kept])?;
        }
        let compare = make_comparator(&values, &values, SortOptions::default())?;
        let rows = restarts.iter().enumerate().map(|(row, restarts)| {
            picked = picked.filter(|_| !restarts);
            let is_better = |old| match self.choice {
                Choice::First => false,
                Choice::Last => true,
                Choice::Least => compare(row, old).is_lt(),
                Choice::Greatest => compare(row, old).is_gt(),
            };
            if !(self.skips_nulls && values.is_null(row)) && picked.is_none_or(is_better) {
                picked = Some(row);
            }
            picked.map(|row| row as u32)
        });
        let rows: UInt32Array = rows.collect();
        self.kept = picked.map(|row| values.slice(row, 1));
        Ok(take(&values, &rows, None)?)
    }
}

pub fn pick(batches: Batches, mut partitions: Changes, mut picks: Vec<Pick>, schema: SchemaRef) -> Batches {
    let picked = batches.map(move |batch| {
        let batch = batch?;
        let restarts = partitions.find(&batch)?;
        let added = picks.iter_mut().map(|pick| pick.next(&batch, &restarts)).collect::<Result<_>>()?;
        with_columns(&schema, &batch, batch.num_columns(), added)
    });
    picked.boxed_local()
}

/// LEAD, or LAG if `offset` is negative.
pub struct Shift {
    argument: Compiled,
    offset: isize,
    default: ArrayRef,
}

impl Shift {
    pub fn new(argument: Compiled, offset: isize, default: Option<ArrayRef>, result: &Arrow) -> Self {
        Self { argument, offset, default: default.unwrap_or_else(|| new_null_array(result, 1)) }
    }
}

pub fn shift(
    mut batches: Batches,
    mut partitions: Changes,
    shifts: Vec<Shift>,
    schema: SchemaRef,
) -> Batches {
    let reach = |sign: isize| shifts.iter().map(|shift| shift.offset * sign).fold(0, isize::max) as usize;
    let (behind, ahead) = (reach(-1), reach(1));
    generate(|out| async move {
        // The rows within reach, the number of each one's partition, and how many of them are already out.
        let (mut near, mut numbers, mut done) = (Vec::<RecordBatch>::new(), Vec::new(), 0);
        let (mut number, mut more) = (0_u64, true);
        while more {
            let batch = batches.try_next().await?;
            more = batch.is_some();
            if let Some(batch) = batch {
                numbers.extend(partitions.find(&batch)?.iter().map(|restarts| {
                    number += u64::from(restarts);
                    number
                }));
                near.push(batch);
            }
            let end = numbers.len().saturating_sub(if more { ahead } else { 0 });
            if end <= done {
                continue;
            }
            let rows = concat_batches(near[0].schema_ref(), &near)?;
            let shifted = shifts.iter().map(|shift| {
                let values = concat(&[&evaluate(&shift.argument, &rows)?, &shift.default])?;
                let source = |row: usize| {
                    row.checked_add_signed(shift.offset)
                        .filter(|&other| numbers.get(other) == Some(&numbers[row]))
                };
                let sources = (done..end).map(|row| source(row).unwrap_or(numbers.len()) as u32);
                Ok(take(&values, &UInt32Array::from_iter_values(sources), None)?)
            });
            let added = shifted.collect::<Result<_>>()?;
            out.emit(with_columns(&schema, &rows.slice(done, end - done), rows.num_columns(), added)?).await;
            let passed = end.saturating_sub(behind);
            (near, done) = (vec![rows.slice(passed, numbers.len() - passed)], end - passed);
            numbers.drain(..passed);
        }
        Ok(())
    })
}
