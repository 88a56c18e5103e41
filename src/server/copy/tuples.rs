//! The rows of binary COPY: a count of fields, then each field after its length.

use ampdb_rows::Result;

use super::malformed;
use super::parse::{Field, Splitter};

/// The signature, no flags and no extension.
pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
pub const TRAILER: &[u8] = &[0xff; 2];

enum Flaw {
    CutShort,
    Count(i16),
    Length(i32),
}

/// Passes on the fields of the row at `at`, and gives its end.
#[inline]
fn walk(bytes: &[u8], mut at: usize, width: usize, mut found: impl FnMut(Field)) -> Result<usize, Flaw> {
    let count = i16::from_be_bytes(*bytes[at..].first_chunk().ok_or(Flaw::CutShort)?);
    if count as usize != width {
        return Err(Flaw::Count(count));
    }
    at += 2;
    for _ in 0..width {
        let length =
            i32::from_be_bytes(*bytes.get(at..).and_then(<[u8]>::first_chunk).ok_or(Flaw::CutShort)?);
        at += 4;
        match length {
            0.. => {
                found(Field::new(at, at + length as usize));
                at += length as usize;
            }
            -1 => found(Field::NULL),
            _ => return Err(Flaw::Length(length)),
        }
    }
    if at <= bytes.len() { Ok(at) } else { Err(Flaw::CutShort) }
}

pub fn last_row_end(bytes: &[u8], width: usize) -> Option<usize> {
    let mut at = 0;
    loop {
        match walk(bytes, at, width, |_| ()) {
            Ok(end) => at = end,
            Err(Flaw::CutShort) => return (at > 0).then_some(at),
            // The parser will meet the same flaw, and knows its line.
            Err(_) => return Some(if at > 0 { at } else { bytes.len() }),
        }
    }
}

pub struct Tuples<'a> {
    bytes: &'a [u8],
    at: usize,
    rows: u64,
    last_chunk: bool,
}

impl Tuples<'_> {
    pub fn new(bytes: &[u8], last_chunk: bool) -> Tuples<'_> {
        Tuples { bytes, at: 0, rows: 0, last_chunk }
    }
}

impl Splitter for Tuples<'_> {
    #[inline]
    fn next_row(&mut self, width: usize, fields: &mut Vec<Field>) -> Result<bool> {
        let rest = &self.bytes[self.at..];
        // Some drivers leave the trailer out, and PostgreSQL lets them.
        if rest.is_empty() || self.last_chunk && rest == TRAILER {
            return Ok(false);
        }
        self.at =
            walk(self.bytes, self.at, width, |field| fields.push(field)).map_err(|flaw| match flaw {
                Flaw::CutShort => malformed("the data ends in the middle of a row"),
                Flaw::Count(-1) => malformed("data follows the end marker"),
                Flaw::Count(count) => {
                    malformed(format!("the row has {count} fields, and the COPY takes {width}"))
                }
                Flaw::Length(length) => malformed(format!("a field has the length {length}")),
            })?;
        self.rows += 1;
        Ok(true)
    }

    fn lines(&self) -> u64 {
        self.rows
    }

    fn bytes(&self) -> &[u8] {
        self.bytes
    }
}
