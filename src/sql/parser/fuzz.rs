//! Any text as statements: split, reduced to their shapes, and parsed both ways.

use super::{request, shape};

pub fn fuzz_sql(mut text: &str) {
    let mut shape = Vec::new();
    while let Some((statement, literals)) = shape::next_statement(&mut text, &mut shape) {
        drop(request(statement));
        if literals.is_some() {
            drop(request(&shape::template(&shape)));
        }
    }
}
