//! Right answers to the built-in queries, worked out without the server.

use std::collections::BTreeMap;

use ampdb_client::Rows;

use super::table::LiveTable;
use super::values::{Cents, Values};

#[derive(Clone, Copy)]
pub enum Answer {
    FilteredSum,
    SumsByKind,
    /// A query's number. The reference answers are for scale 1.
    Tpch(i32),
}

/// Says whether rows are right for the numbers that were bound.
pub type Oracle = Box<dyn Fn(&[i64], &Rows) -> bool + Send + Sync>;

/// The values of a column of `events`, as numbers.
fn numbers<'a>(events: &'a LiveTable, name: &str) -> (&'a Values, impl Iterator<Item = i64> + use<'a>) {
    let (column, seed) =
        events.columns().find(|(column, _)| column.name == name).expect("a column of events");
    (&column.values, (0..events.len()).map(move |row| column.values.number(seed, row)))
}

pub fn filtered_sum(events: &LiveTable) -> Oracle {
    let mut by_account: Vec<Option<i128>> = Vec::new();
    for (account, amount) in numbers(events, "account").1.zip(numbers(events, "amount").1) {
        by_account.resize(by_account.len().max(account as usize + 1), None);
        *by_account[account as usize].get_or_insert(0) += i128::from(amount);
    }
    Box::new(move |bound, rows| {
        let sum = by_account.iter().take(bound[0] as usize).flatten().copied().reduce(|a, b| a + b);
        *rows == [[sum.map(|sum| Cents(sum).to_string())]]
    })
}

pub fn sums_by_kind(events: &LiveTable) -> Oracle {
    let (values, kinds) = numbers(events, "kind");
    let Values::Choice(words) = values else { unreachable!("kind is a choice") };
    let mut groups = vec![(0u64, 0i128); words.len()];
    for (kind, amount) in kinds.zip(numbers(events, "amount").1) {
        groups[kind as usize].0 += 1;
        groups[kind as usize].1 += i128::from(amount);
    }
    let sorted: BTreeMap<_, _> = words.iter().zip(groups).filter(|(_, (count, _))| *count > 0).collect();
    let right: Rows = sorted
        .into_iter()
        .map(|(word, (count, sum))| {
            [word.clone(), count.to_string(), Cents(sum).to_string()].map(Some).into()
        })
        .collect();
    Box::new(move |_, rows| *rows == right)
}

pub fn tpch(query: i32) -> Oracle {
    let right = super::tpch::answer(query);
    Box::new(move |_, rows| {
        let same_row = |(row, right): (&Vec<Option<String>>, &Vec<&str>)| {
            row.len() == right.len()
                && row
                    .iter()
                    .zip(right)
                    .all(|(value, right)| value.as_deref().is_some_and(|v| agrees(v, right)))
        };
        rows.len() == right.len() && rows.iter().zip(&right).all(same_row)
    })
}

/// The reference pads its text and rounds its numbers to two places.
fn agrees(value: &str, reference: &str) -> bool {
    match (value.parse::<f64>(), reference.parse::<f64>()) {
        (Ok(value), Ok(right)) if reference.contains('.') => (value - right).abs() <= 0.0101,
        (Ok(value), Ok(right)) => value == right,
        _ => value.trim() == reference || reference == super::tpch::ANY,
    }
}
