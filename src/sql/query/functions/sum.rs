//! SUM of integers and decimals, which never wraps.

use std::sync::Arc;

use ampdb_rows::{DataType, Slice};
use arrow::{
    array::{Array, ArrayRef, BooleanArray, Decimal128Array, Int64Array},
    buffer::NullBuffer,
    datatypes::{DataType as Arrow, Field, FieldRef},
};
use datafusion::{
    common::ScalarValue,
    error::Result as FusionResult,
    logical_expr::{
        Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
        function::{AccumulatorArgs, StateFieldsArgs},
        utils::AggregateOrderSensitivity,
    },
};

use super::arithmetic::overflow;
use crate::query::error::Result;

pub const NAME: &str = "checked_sum";

/// `result` is BIGINT or a DECIMAL of the argument's scale. A partial sum has the same type.
pub fn function(result: DataType) -> Arc<AggregateUDF> {
    Arc::new(AggregateUDF::new_from_impl(Sum { result, signature: Signature::any(1, Volatility::Immutable) }))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Sum {
    result: DataType,
    signature: Signature,
}

impl AggregateUDFImpl for Sum {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[Arrow]) -> FusionResult<Arrow> {
        Ok(self.result.arrow())
    }

    fn state_fields(&self, call: StateFieldsArgs) -> FusionResult<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(call.name, self.result.arrow(), true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> FusionResult<Box<dyn Accumulator>> {
        Ok(Box::new(Total { result: self.result, sum: 0, count: 0 }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> FusionResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Totals { result: self.result, sums: Vec::new() }))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

/// Stands for the sum of no values. It is outside every type's range.
pub const NOTHING: i128 = i128::MIN;

/// Calls `add` with each row that is not NULL, and its value. `add` says whether the sum overflowed.
#[inline]
fn add_each(array: &ArrayRef, result: DataType, add: impl FnMut(usize, i128) -> bool) -> Result<()> {
    fn each<N: Copy + Into<i128>>(
        values: &[N],
        array: &ArrayRef,
        mut add: impl FnMut(usize, i128) -> bool,
    ) -> bool {
        match array.nulls() {
            Some(nulls) => nulls.valid_indices().fold(false, |any, row| any | add(row, values[row].into())),
            None => values.iter().enumerate().fold(false, |any, (row, &value)| any | add(row, value.into())),
        }
    }
    let overflowed = match Slice::of(array) {
        Slice::I8(values) => each(values, array, add),
        Slice::I16(values) => each(values, array, add),
        Slice::I32(values) => each(values, array, add),
        Slice::I64(values) => each(values, array, add),
        Slice::I128(values) => each(values, array, add),
        _ => unreachable!("the binder sums only integers and decimals here"),
    };
    if overflowed { Err(overflow("SUM", result)) } else { Ok(()) }
}

pub fn to_array(sums: Vec<i128>, result: DataType) -> Result<ArrayRef> {
    let range = result.range().expect("sums are exact numbers");
    if sums.iter().any(|sum| *sum != NOTHING && !range.contains(sum)) {
        return Err(overflow("SUM", result));
    }
    let nulls =
        sums.contains(&NOTHING).then(|| sums.iter().map(|&sum| sum != NOTHING).collect::<NullBuffer>());
    Ok(match result {
        DataType::BigInt => Arc::new(Int64Array::new(sums.iter().map(|&sum| sum as i64).collect(), nulls)),
        _ => Arc::new(Decimal128Array::new(sums.into(), nulls).with_data_type(result.arrow())),
    })
}

#[derive(Debug)]
struct Total {
    result: DataType,
    sum: i128,
    count: isize,
}

impl Total {
    fn add(&mut self, array: &ArrayRef, sign: i8) -> FusionResult<()> {
        self.count += isize::from(sign) * (array.len() - array.null_count()) as isize;
        Ok(add_each(array, self.result, |_, value| {
            let overflowed;
            (self.sum, overflowed) = self.sum.overflowing_add(value * i128::from(sign));
            overflowed | (self.sum == NOTHING)
        })?)
    }
}

impl Accumulator for Total {
    fn update_batch(&mut self, values: &[ArrayRef]) -> FusionResult<()> {
        self.add(&values[0], 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> FusionResult<()> {
        self.add(&states[0], 1)
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> FusionResult<()> {
        self.add(&values[0], -1)
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> FusionResult<ScalarValue> {
        ScalarValue::try_from_array(
            &to_array(vec![if self.count == 0 { NOTHING } else { self.sum }], self.result)?,
            0,
        )
    }

    fn state(&mut self) -> FusionResult<Vec<ScalarValue>> {
        Ok(vec![self.evaluate()?])
    }

    fn size(&self) -> usize {
        size_of::<Self>()
    }
}

/// The binder turns FILTER into CASE, so no filter arrives here.
struct Totals {
    result: DataType,
    sums: Vec<i128>,
}

impl GroupsAccumulator for Totals {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        _: Option<&BooleanArray>,
        count: usize,
    ) -> FusionResult<()> {
        self.merge_batch(values, groups, count)
    }

    fn merge_batch(&mut self, values: &[ArrayRef], groups: &[usize], count: usize) -> FusionResult<()> {
        self.sums.resize(count, NOTHING);
        Ok(add_each(&values[0], self.result, |row, value| {
            let (sum, overflowed);
            sum = &mut self.sums[groups[row]];
            (*sum, overflowed) = if *sum == NOTHING { 0 } else { *sum }.overflowing_add(value);
            overflowed | (*sum == NOTHING)
        })?)
    }

    fn evaluate(&mut self, emit_to: EmitTo) -> FusionResult<ArrayRef> {
        Ok(to_array(emit_to.take_needed(&mut self.sums), self.result)?)
    }

    fn state(&mut self, emit_to: EmitTo) -> FusionResult<Vec<ArrayRef>> {
        Ok(vec![self.evaluate(emit_to)?])
    }

    fn convert_to_state(&self, values: &[ArrayRef], _: Option<&BooleanArray>) -> FusionResult<Vec<ArrayRef>> {
        Ok(vec![arrow::compute::cast(&values[0], &self.result.arrow())?])
    }

    fn size(&self) -> usize {
        self.sums.capacity() * size_of::<i128>()
    }
}
