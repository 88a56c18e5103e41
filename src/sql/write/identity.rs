//! Identity numbers. Each AMP reserves a range durably and hands it out with no further message.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::Range;

use ampdb_engine::reserve_numbers;
use ampdb_rows::{Code, Column, Error, Result, Table, TableId};

use crate::schema::{self, Identity};

/// A reservation starts small and doubles, so that a small table has small gaps and a busy one rarely waits.
const FIRST_RESERVATION: u64 = 32;
const LARGEST_RESERVATION: u64 = 1 << 20;
/// Beyond this many tables the ranges are forgotten, which only leaves gaps.
const MAX_TABLES: usize = 4096;

thread_local! {
    /// What is left of each table's range, and the size of its last reservation.
    static RANGES: RefCell<HashMap<TableId, (Range<u64>, u64)>> = RefCell::default();
}

/// The values of one identity column.
pub(crate) struct Sequence {
    pub position: usize,
    pub always: bool,
    identity: Identity,
    /// How many values there are from the start to the limit, and in each later cycle.
    first_cycle: u128,
    cycle: u128,
    restart: i128,
}

impl Sequence {
    pub fn new(position: usize, column: &Column, identity: Identity) -> Result<Sequence> {
        let invalid = |why| Error::new(Code::BadDefinition, format!("identity column {} {why}", column.name));
        let range = column.data_type.range().filter(|_| column.data_type.scale() == Some(0));
        let range = range.ok_or_else(|| invalid("must hold whole numbers"))?;
        let lowest = i128::from(identity.minimum.unwrap_or(i64::MIN + 1));
        let (low, high) =
            (-*range.end().min(&-lowest), *range.end().min(&identity.maximum.unwrap_or(i64::MAX).into()));
        let (start, step) = (i128::from(identity.start), i128::from(identity.increment));
        if step == 0 || !(low..=high).contains(&start) {
            return Err(invalid("needs an increment other than 0, and a start between its limits"));
        }
        let (restart, limit) = if step > 0 { (low, high) } else { (high, low) };
        let length = |from: i128| ((limit - from) / step) as u128 + 1;
        let (first_cycle, cycle) = (length(start), length(restart));
        Ok(Sequence { position, always: identity.always, identity, first_cycle, cycle, restart })
    }

    /// `count` values that nobody else is given.
    pub async fn take(&self, table: &Table, count: usize) -> Result<Vec<i64>> {
        let mut values = Vec::with_capacity(count);
        let spent = u128::from(self.identity.spent);
        while values.len() < count {
            let wanted = (count - values.len()) as u64;
            let (numbers, last_reservation) = RANGES.with_borrow_mut(|ranges| {
                let (range, reserved) = ranges.entry(table.id).or_default();
                let taken = range.start..range.end.min(range.start + wanted);
                range.start = taken.end;
                (taken, *reserved)
            });
            if numbers.is_empty() {
                // A short sequence is not spent on ranges that go unused.
                let spare = (self.first_cycle / 1024).min(LARGEST_RESERVATION.into()) as u64;
                let size = wanted.max((2 * last_reservation).max(FIRST_RESERVATION).min(spare));
                let first = reserve_numbers(table, size).await?;
                RANGES.with_borrow_mut(|ranges| {
                    if ranges.len() > MAX_TABLES {
                        ranges.clear();
                    }
                    ranges.insert(table.id, (first..first + size, size));
                });
            }
            let mut numbers = u128::from(numbers.start) + spent..u128::from(numbers.end) + spent;
            while !numbers.is_empty() {
                let (first, left) = self.locate(numbers.start).ok_or_else(|| self.exhausted(table))?;
                let length = left.min(numbers.end - numbers.start);
                // Every value is between the limits, though a product on the way to it need not be.
                values.extend(
                    (0..length as i64).map(|n| first.wrapping_add(n.wrapping_mul(self.identity.increment))),
                );
                numbers.start += length;
            }
        }
        Ok(values)
    }

    /// The value with this number, and how many its cycle has from there on.
    fn locate(&self, number: u128) -> Option<(i64, u128)> {
        let (origin, steps, length) = match number.checked_sub(self.first_cycle) {
            None => (self.identity.start.into(), number, self.first_cycle),
            Some(later) => self.identity.cycle.then(|| (self.restart, later % self.cycle, self.cycle))?,
        };
        Some(((origin + steps as i128 * i128::from(self.identity.increment)) as i64, length - steps))
    }

    fn exhausted(&self, table: &Table) -> Error {
        let (column, table) = (&table.columns[self.position].name, schema::shown(&table.name));
        Error::new(
            Code::IdentityExhausted,
            format!("identity column {column} of {table} has no numbers left"),
        )
    }
}
