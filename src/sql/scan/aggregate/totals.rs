//! The aggregates of one argument, for every group.

use std::sync::Arc;

use ampdb_rows::{Code, Error, Result};
use ampdb_storage::one_nan;
use arrow::array::{ArrayRef, AsArray, Decimal128Array, Float64Array, Int64Array, UInt64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type};

use super::Function;
use super::entries::{Counts, Renumbering, picked, scatter, sized};
use super::extremes::Extremes;
use super::groups::{Assignment, Member};
use super::moments::Moments;
use super::passes::{least, sum_tagged};
use crate::scan::error_of;
use crate::scan::vector::kernels::{sum_floats, zip};
use crate::scan::vector::mask::count_tag;
use crate::scan::vector::{Data, Integers, Mask, Vector, for_lanes, to_array, widen};

/// Each array has an entry for every group number below some `end`, or is empty until needed.
#[derive(Default)]
pub struct Totals {
    pub wants_sum: bool,
    pub wants_min: bool,
    pub wants_max: bool,
    wants_moments: bool,
    nulls: Vec<i64>,
    /// An exact sum is `short + long`. Most need only `short`, which takes half the cache.
    short: Vec<i64>,
    long: Vec<i128>,
    /// No entry of `short` is further than this from zero.
    short_bound: u128,
    floats: Vec<f64>,
    min: Vec<i64>,
    /// Complemented, so that it is kept as a minimum.
    max: Vec<i64>,
    /// The minimum and the maximum of text.
    texts: [Extremes; 2],
    moments: Vec<Moments>,
}

fn overflow() -> Error {
    Error::new(Code::NumericOverflow, "numeric overflow in SUM")
}

impl Totals {
    pub fn want(&mut self, function: Function) {
        match function {
            Function::Count => {}
            Function::Sum => self.wants_sum = true,
            Function::Min => self.wants_min = true,
            Function::Max => self.wants_max = true,
            Function::Mean | Function::SquaredDeviations => self.wants_moments = true,
        }
    }

    /// A constant that would do as well as a page's values, so that they need not be decoded. `bounds` are
    /// the page's, and are given only if all rows are in one group.
    pub fn stand_in(&self, bounds: impl FnOnce() -> Option<(i64, i64)>) -> Option<i64> {
        match (self.wants_sum || self.wants_moments, self.wants_min || self.wants_max) {
            (true, _) => None,
            (false, false) => Some(0),
            (false, true) => {
                let (least, greatest) = bounds()?;
                let stands = |wanted: bool, best: &[i64], bound| {
                    !wanted || best.get(1).is_some_and(|&best| best <= bound)
                };
                (stands(self.wants_min, &self.min, least) && stands(self.wants_max, &self.max, !greatest))
                    .then_some(least)
            }
        }
    }

    pub fn emptied(&self) -> Self {
        Self {
            wants_sum: self.wants_sum,
            wants_min: self.wants_min,
            wants_max: self.wants_max,
            wants_moments: self.wants_moments,
            ..Self::default()
        }
    }

    pub fn bytes(&self) -> usize {
        let words = [&self.nulls, &self.short, &self.min, &self.max].map(Vec::capacity).iter().sum::<usize>();
        (words + self.floats.capacity() + 2 * self.long.capacity()) * size_of::<i64>()
            + self.moments.capacity() * size_of::<Moments>()
            + self.texts.iter().map(Extremes::bytes).sum::<usize>()
    }

    /// About what each group will take.
    pub fn bytes_per_group(&self) -> usize {
        (1 + usize::from(self.wants_sum)
            + usize::from(self.wants_min)
            + usize::from(self.wants_max)
            + 3 * usize::from(self.wants_moments))
            * size_of::<i64>()
    }

    pub fn renumber(&mut self, renumbering: &Renumbering) {
        renumbering.apply(&mut self.nulls, 0);
        renumbering.apply(&mut self.short, 0);
        renumbering.apply(&mut self.long, 0);
        renumbering.apply(&mut self.floats, 0.0);
        renumbering.apply(&mut self.min, i64::MAX);
        renumbering.apply(&mut self.max, i64::MAX);
        renumbering.apply(&mut self.moments, Moments::default());
        self.texts.iter_mut().for_each(|texts| texts.renumber(renumbering));
    }

    /// Counts the NULLs, and returns the assignment without them.
    fn add_nulls(&mut self, valid: &Mask, assignment: &Assignment, end: usize) -> Assignment {
        let nulls = sized(&mut self.nulls, end, 0);
        match assignment {
            Assignment::Tagged { tags, members } => {
                let tags = zip(tags, valid, |tag, set| tag & set);
                let without_nulls = |member: &Member| {
                    let rows = count_tag(&tags, member.tag);
                    nulls[member.group] += (member.rows - rows) as i64;
                    Member { rows, ..*member }
                };
                Assignment::Tagged { members: members.iter().map(without_nulls).collect(), tags }
            }
            Assignment::Numbered(numbers) => {
                valid.not().positions().iter().for_each(|&row| nulls[numbers[row as usize] as usize] += 1);
                Assignment::Numbered(zip(numbers, valid, |number, set| number & i32::from(set as i8)))
            }
        }
    }

    pub fn add(&mut self, vector: &Vector, assignment: &Assignment, end: usize) -> Result<()> {
        let without_nulls = vector.valid.as_ref().map(|valid| self.add_nulls(valid, assignment, end));
        let assignment = without_nulls.as_ref().unwrap_or(assignment);
        if self.wants_sum {
            match &vector.data {
                Data::Integers(values) => self.add_integers(values, assignment, end)?,
                Data::Floats(values) => self.add_floats(values, assignment, end),
                Data::Coded { codes, words } => {
                    let words = words.as_primitive::<Decimal128Type>().values();
                    let values =
                        codes.to_narrow().iter().map(|&code| words[code as usize]).collect::<Vec<_>>();
                    self.add_long(values.into_iter(), assignment, end)?;
                }
                Data::Booleans(_) => unreachable!("booleans are not summed"),
            }
        }
        if let Some(values) = vector.floats().filter(|_| self.wants_moments) {
            scatter(
                sized(&mut self.moments, end, Moments::default()),
                &assignment.numbers(),
                values,
                Moments::add,
            );
        }
        if let Data::Coded { codes, words } = &vector.data {
            for ((texts, wanted), greatest) in
                self.texts.iter_mut().zip([self.wants_min, self.wants_max]).zip([false, true])
            {
                if wanted {
                    texts.add(greatest, codes, words, &assignment.numbers(), end);
                }
            }
        } else if self.wants_min || self.wants_max {
            let values = vector
                .ordinals()
                .ok_or_else(|| Error::new(Code::Internal, "a value does not fit its type"))?;
            if self.wants_min {
                least(sized(&mut self.min, end, i64::MAX), &values, 0, assignment);
            }
            if self.wants_max {
                least(sized(&mut self.max, end, i64::MAX), &values, -1, assignment);
            }
        }
        Ok(())
    }

    fn add_integers(&mut self, values: &Integers, assignment: &Assignment, end: usize) -> Result<()> {
        let bound = self.short_bound + u128::from(values.magnitude()) * values.len() as u128;
        match assignment {
            Assignment::Tagged { tags, members } if bound <= i64::MAX as u128 => {
                self.short_bound = bound;
                let short = sized(&mut self.short, end, 0);
                members
                    .iter()
                    .for_each(|member| short[member.group] += sum_tagged(values, tags, member) as i64);
            }
            Assignment::Tagged { tags, members } => {
                let long = sized(&mut self.long, end, 0);
                for member in members {
                    let sum = sum_tagged(values, tags, member);
                    long[member.group] = long[member.group].checked_add(sum).ok_or_else(overflow)?;
                }
            }
            Assignment::Numbered(numbers) => {
                if bound > i64::MAX as u128 {
                    return self.add_long(
                        values.to_wide().iter().map(|&value| value.into()),
                        assignment,
                        end,
                    );
                }
                self.short_bound = bound;
                let short = sized(&mut self.short, end, 0);
                for_lanes!(values, |values| scatter(short, numbers, &values, |sum, value| *sum +=
                    widen(value)));
            }
        }
        Ok(())
    }

    fn add_long(
        &mut self,
        values: impl Iterator<Item = i128>,
        assignment: &Assignment,
        end: usize,
    ) -> Result<()> {
        let numbers = assignment.numbers();
        let long = sized(&mut self.long, end, 0);
        for (&group, value) in numbers.iter().zip(values).filter(|(group, _)| **group != 0) {
            long[group as usize] = long[group as usize].checked_add(value).ok_or_else(overflow)?;
        }
        Ok(())
    }

    fn add_floats(&mut self, values: &[f64], assignment: &Assignment, end: usize) {
        let sums = sized(&mut self.floats, end, 0.0);
        match assignment {
            Assignment::Tagged { tags, members } => {
                members.iter().for_each(|member| sums[member.group] += sum_floats(values, tags, member.tag));
            }
            Assignment::Numbered(numbers) => scatter(sums, numbers, values, |sum, value| *sum += value),
        }
    }

    /// The function's result for the groups with these numbers.
    pub fn finish(
        &self,
        function: Function,
        result: &DataType,
        rows: &Counts,
        numbers: &[u32],
    ) -> Result<ArrayRef> {
        let counts = || rows.of(numbers).zip(picked(&self.nulls, numbers, 0)).map(|(all, nulls)| all - nulls);
        let nulls = (!self.nulls.is_empty()).then(|| counts().map(|count| count > 0).collect::<NullBuffer>());
        let exact = || {
            let parts = picked(&self.long, numbers, 0).zip(picked(&self.short, numbers, 0));
            parts.map(|(long, short)| long.saturating_add(short.into()))
        };
        let moments = |part: fn(Moments) -> f64| {
            Arc::new(Float64Array::from_iter_values(
                picked(&self.moments, numbers, Moments::default()).map(part),
            )) as ArrayRef
        };
        Ok(match (function, result) {
            (Function::Mean, _) => moments(|moments| moments.mean),
            (Function::SquaredDeviations, _) => moments(|moments| moments.squared_deviations),
            (Function::Count, DataType::UInt64) => {
                Arc::new(UInt64Array::from_iter_values(counts().map(|count| count as u64)))
            }
            (Function::Count, _) => Arc::new(Int64Array::from_iter_values(counts())),
            (_, DataType::Utf8 | DataType::Binary) => {
                self.texts[usize::from(function == Function::Max)].finish(result, numbers)?
            }
            (Function::Min, _) => to_array(result, picked(&self.min, numbers, 0), nulls).map_err(error_of)?,
            (Function::Max, _) => to_array(result, picked(&self.max, numbers, 0).map(|value| !value), nulls)
                .map_err(error_of)?,
            (Function::Sum, DataType::Float64) => {
                Arc::new(Float64Array::new(picked(&self.floats, numbers, 0.0).map(one_nan).collect(), nulls))
            }
            (Function::Sum, DataType::Int64)
                if self.long.is_empty() || exact().all(|sum| i64::try_from(sum).is_ok()) =>
            {
                Arc::new(Int64Array::new(exact().map(|sum| sum as i64).collect(), nulls))
            }
            (Function::Sum, DataType::Decimal128(precision, _)) => {
                let limit = 10u128.pow((*precision).into());
                let sums: Vec<_> = exact().collect();
                if sums.iter().any(|sum| sum.unsigned_abs() >= limit) {
                    return Err(overflow());
                }
                Arc::new(Decimal128Array::new(sums.into(), nulls).with_data_type(result.clone()))
            }
            (Function::Sum, _) => return Err(overflow()),
        })
    }
}
