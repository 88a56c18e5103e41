//! Any function of one column with few distinct values is a table lookup. DataFusion fills the table
//! from a page's dictionary or from its range of integers, so LIKE, IN, date parts and the like cost
//! one load a row and need no native code.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::datatypes::{DataType, Schema};

use super::{Expression, interpret};
use crate::scan::columns::Stored;
use crate::scan::selection::Selection;
use crate::scan::vector::{ANY, Data, Integers, Limits, Vector, limits, to_array};

/// Keeps a table within the CPU's cache.
const MOST_ENTRIES: u64 = 1 << 18;

enum Domain {
    Words(ArrayRef),
    Range(Limits),
}

struct Table {
    domain: Domain,
    /// The entry for NULL, which comes last, if a page has needed one.
    null_entry: Option<usize>,
    results: Vector,
}

#[derive(Default)]
struct State {
    table: Option<Table>,
    /// Rows seen less entries computed. Tables are built only out of this, so they never cost more
    /// than evaluating each row would.
    credit: u64,
    /// The function failed on some entry, perhaps one that no row has.
    failed: bool,
}

pub struct Lookup {
    column: usize,
    /// The function is constant on each aligned range of this many integers.
    granule: i64,
    state: RefCell<State>,
}

impl Lookup {
    pub fn new(column: usize, granule: i64) -> Self {
        Self { column, granule, state: RefCell::default() }
    }

    pub fn apply(&self, function: &Expression, schema: &Schema, selection: &Selection) -> Option<Vector> {
        let state = &mut *self.state.borrow_mut();
        let data_type = schema.field(self.column).data_type();
        let too_wide = |(min, max): (i64, i64)| max.abs_diff(min) / self.granule as u64 >= MOST_ENTRIES;
        let bounds = selection.stored(self.column).and_then(Stored::bounds);
        let has_codes = limits(data_type).is_some() || selection.has_dictionary(self.column);
        if state.failed || !has_codes || bounds.is_some_and(too_wide) {
            return None;
        }
        state.credit += selection.len() as u64;
        let Vector { data, valid } = selection.vector(self.column)?;
        let (codes, needed) = match data {
            Data::Coded { codes, words } if !data_type.is_numeric() => (codes, Domain::Words(words)),
            Data::Integers(values) if !too_wide((values.min, values.max)) => {
                let values = if self.granule > 1 { values.divide_down(self.granule) } else { values };
                let range = values.min..=values.max;
                (values, Domain::Range(range))
            }
            _ => return None,
        };

        let old = state.table.as_ref();
        if !old.is_some_and(|old| old.domain.covers(&needed) && (valid.is_none() || old.null_entry.is_some()))
        {
            let domain = match (needed, old.map(|old| &old.domain)) {
                (Domain::Range(new), Some(Domain::Range(old))) => {
                    Domain::Range(grow(old, new, &limits(data_type)?))
                }
                (needed, _) => needed,
            };
            state.credit = state.credit.checked_sub(domain.len())?;
            let with_null = valid.is_some() || old.is_some_and(|old| old.null_entry.is_some());
            state.table = self.build(function, schema, domain, with_null);
            state.failed = state.table.is_none();
        }

        let table = state.table.as_ref()?;
        let mut entries = match &table.domain {
            Domain::Range(range) => codes.linear(1, range.start().checked_neg()?, &ANY)?,
            Domain::Words(_) => codes,
        };
        if let (Some(valid), Some(null_entry)) = (valid, table.null_entry) {
            entries = entries.select(&valid, &Integers::constant(valid.len(), null_entry as i64));
        }
        Some(table.results.gather(&entries.to_narrow()))
    }

    fn build(
        &self,
        function: &Expression,
        schema: &Schema,
        domain: Domain,
        with_null: bool,
    ) -> Option<Table> {
        let data_type = schema.field(self.column).data_type();
        let mut inputs = domain.to_array(data_type, self.granule)?;
        let null_entry = with_null.then_some(inputs.len());
        if with_null {
            inputs = arrow::compute::concat(&[&inputs, &new_null_array(data_type, 1)]).ok()?;
        }
        let entries = inputs.len();
        let results = interpret(function, schema, [(self.column, inputs)], entries).ok()?;
        Some(Table { domain, null_entry, results: Vector::from_array(&results) })
    }
}

/// A range that holds both, with room to spare where it grew, or just `new` if that is too large.
fn grow(old: &Limits, new: Limits, limits: &Limits) -> Limits {
    let spare = (new.end() - new.start()) / 8;
    let low = if new.start() < old.start() { new.start().saturating_sub(spare) } else { *old.start() };
    let high = if new.end() > old.end() { new.end().saturating_add(spare) } else { *old.end() };
    if high.abs_diff(low) < MOST_ENTRIES { low.max(*limits.start())..=high.min(*limits.end()) } else { new }
}

impl Domain {
    fn len(&self) -> u64 {
        match self {
            Self::Words(words) => words.len() as u64,
            Self::Range(range) => range.end().abs_diff(*range.start()) + 1,
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Words(a), Self::Words(b)) => Arc::ptr_eq(a, b),
            (Self::Range(a), Self::Range(b)) => a.contains(b.start()) && a.contains(b.end()),
            _ => false,
        }
    }

    fn to_array(&self, data_type: &DataType, granule: i64) -> Option<ArrayRef> {
        match self {
            Self::Words(words) => Some(words.clone()),
            Self::Range(range) => {
                let values =
                    (0..self.len() as usize).map(|i| (range.start() + i as i64).saturating_mul(granule));
                to_array(data_type, values, None).ok()
            }
        }
    }
}
