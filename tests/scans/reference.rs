//! Grouping and aggregating in the plainest way, on values as the daemon prints them.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use super::random::{Aggregate, Kind, decimal};

pub type Row = Vec<Option<String>>;

/// Each group's keys and results, or `None` if a sum may pass 38 digits on its way. A row has `keys`
/// keys, and then each aggregate's argument.
pub fn aggregate(rows: Vec<Row>, keys: usize, aggregates: &[Aggregate]) -> Option<Vec<Row>> {
    let mut groups = BTreeMap::<Row, Vec<Row>>::new();
    if keys == 0 {
        groups.insert(Vec::new(), Vec::new());
    }
    for mut row in rows {
        let arguments = row.split_off(keys);
        groups.entry(row).or_default().push(arguments);
    }
    let finish = |(mut group, rows): (Row, Vec<Row>)| {
        for (place, Aggregate { function, kind, .. }) in aggregates.iter().enumerate() {
            let values: Vec<_> = rows.iter().filter_map(|row| row[place].as_deref()).collect();
            let order = |a: &&str, b: &&str| compare(*kind, a, b);
            group.push(match *function {
                "COUNT" => Some(values.len().to_string()),
                _ if values.is_empty() => None,
                "MIN" => values.into_iter().min_by(order).map(Into::into),
                "MAX" => values.into_iter().max_by(order).map(Into::into),
                _ => Some(sum(*kind, &values)?),
            });
        }
        Some(group)
    };
    groups.into_iter().map(finish).collect()
}

fn unscaled(text: &str) -> i128 {
    text.replace('.', "").parse().expect("an exact number")
}

/// Every NaN is the same, and greater than any number.
fn float(text: &str) -> f64 {
    text.parse().expect("a float")
}

fn compare(kind: Kind, a: &str, b: &str) -> Ordering {
    match kind {
        Kind::Integer | Kind::Decimal => unscaled(a).cmp(&unscaled(b)),
        Kind::Float => float(a).total_cmp(&float(b)),
        _ => a.cmp(b),
    }
}

fn sum(kind: Kind, values: &[&str]) -> Option<String> {
    if kind == Kind::Float {
        let sum: f64 = values.iter().map(|value| float(value)).sum();
        return Some((sum + 0.0).to_string().replace("inf", "Infinity"));
    }
    let mut sizes = values.iter().map(|value| unscaled(value).abs());
    sizes.try_fold(0, i128::checked_add).filter(|&total| total < 10i128.pow(38))?;
    let scale = values[0].split_once('.').map_or(0, |(_, fraction)| fraction.len());
    Some(decimal(values.iter().map(|value| unscaled(value)).sum(), scale))
}
