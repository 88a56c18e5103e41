//! Bulk loads: keys, memory and partitions, at sizes that reach run files and merges.

mod keys;
mod memory;
mod partitions;

use std::fmt::{Display, Write};

/// One line for each item.
fn lines<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().fold(String::new(), |mut text, item| {
        writeln!(text, "{item}").unwrap();
        text
    })
}
