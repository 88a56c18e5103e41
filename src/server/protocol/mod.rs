//! PostgreSQL's protocol, version 3, as pure functions from bytes and to bytes.

pub mod arrays;
pub mod backend;
pub mod binary;
pub mod frontend;
pub mod fuzz;
pub mod rows;
pub mod scram;

use std::sync::Arc;

/// Which of a list of values are in binary form. The rest are text.
#[derive(Clone)]
pub enum Formats {
    Text,
    Binary,
    Each(Arc<[bool]>),
}

impl Formats {
    pub fn is_binary(&self, index: usize) -> bool {
        match self {
            Formats::Text => false,
            Formats::Binary => true,
            Formats::Each(binary) => binary[index],
        }
    }
}
