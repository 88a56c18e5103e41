//! Text cut into chunks of whole records, and a chunk cut into cells. CSV and JSON Lines share both.

use std::io::Read;
use std::ops::Range;

use anyhow::{Result, ensure};
use memchr::{memchr, memchr_iter};

use super::input::Reader;

pub const CHUNK_BYTES: usize = 1 << 20;
const MAX_RECORD_BYTES: usize = 64 << 20;
pub const MAX_COLUMNS: usize = 2048;

pub struct Chunk {
    pub bytes: Vec<u8>,
    pub first_line: u64,
}

/// `last_end` gives the length of the whole records at the start of some bytes.
pub fn chunks<'a>(
    mut reader: Reader<'a>,
    last_end: impl Fn(&[u8]) -> Option<usize> + Send + 'a,
) -> impl Iterator<Item = Result<Chunk>> + Send + 'a {
    let (mut rest, mut line, mut ended) = (Vec::new(), 1, false);
    let mut next = move || {
        let mut bytes = std::mem::take(&mut rest);
        while !ended {
            ensure!(
                bytes.len() <= MAX_RECORD_BYTES,
                "line {line}: the record is over the limit of 64 MiB; perhaps a quote is never closed"
            );
            // Doubling keeps the search linear when one record is long.
            let wanted = CHUNK_BYTES.max(bytes.len());
            bytes.reserve(wanted + wanted / 16);
            ended = reader.by_ref().take(wanted as u64).read_to_end(&mut bytes)? < wanted;
            if let Some(end) = last_end(&bytes).filter(|_| !ended) {
                rest = bytes.split_off(end);
                break;
            }
        }
        let first_line = line;
        line += count_lines(&bytes);
        Ok((!bytes.is_empty()).then_some(Chunk { bytes, first_line }))
    };
    std::iter::from_fn(move || next().transpose())
}

/// LF, CRLF and a lone CR each end a line.
pub fn count_lines(bytes: &[u8]) -> u64 {
    let mut count = memchr_iter(b'\n', bytes).count();
    if memchr(b'\r', bytes).is_some() {
        count += memchr_iter(b'\r', bytes).filter(|at| bytes.get(at + 1) != Some(&b'\n')).count();
    }
    count as u64
}

#[derive(Clone, Copy, PartialEq)]
pub enum Quoting {
    None,
    Csv,
    /// A JSON string, which is never taken for a number when types are guessed.
    Json,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub start: u32,
    pub end: u32,
    pub quoting: Quoting,
}

impl Cell {
    pub const NULL: Cell = Cell { start: 0, end: 0, quoting: Quoting::None };

    pub fn new(start: usize, end: usize, quoting: Quoting) -> Cell {
        Cell { start: start as u32, end: end as u32, quoting }
    }

    #[inline]
    pub fn text(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.range()]
    }

    #[inline]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// Where a row came from: its line, or its number in a file that has no lines.
#[derive(Clone, Copy)]
pub struct Origin {
    pub line: u64,
    /// The record as it was written.
    pub record: Cell,
}

/// Why a row cannot be loaded.
pub struct Fault {
    pub line: u64,
    pub column: Option<String>,
    pub reason: String,
    pub record: String,
}

impl Origin {
    pub fn fault(self, bytes: &[u8], column: Option<&str>, reason: String) -> Fault {
        let record = String::from_utf8_lossy(self.record.text(bytes)).into_owned();
        Fault { line: self.line, column: column.map(str::to_owned), reason, record }
    }
}

#[derive(Default)]
pub struct Records {
    /// The chunk, and after it the values that had to be unescaped.
    pub bytes: Vec<u8>,
    pub names: Vec<String>,
    /// Row by row, one for each name.
    pub cells: Vec<Cell>,
    pub origins: Vec<Origin>,
    /// Records that could not be cut into cells.
    pub faults: Vec<Fault>,
    pub empty_rows: u64,
}

impl Records {
    /// A column's cells in some of the rows. `None` is NULL: an unquoted cell that is empty or spelt as `null` is.
    #[inline]
    pub fn column<'a>(
        &'a self,
        index: usize,
        rows: Range<usize>,
        null: &'a [u8],
    ) -> impl Iterator<Item = Option<Cell>> {
        let width = self.names.len();
        self.cells[rows.start * width..rows.end * width].chunks_exact(width).map(move |row| {
            let (cell, length) = (row[index], row[index].range().len());
            let is_null = length == 0 || (length == null.len() && cell.text(&self.bytes) == null);
            (!is_null || cell.quoting != Quoting::None).then_some(cell)
        })
    }

    pub fn rows(&self) -> Range<usize> {
        0..self.origins.len()
    }
}
