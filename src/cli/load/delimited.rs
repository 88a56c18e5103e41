//! Delimited text, by a spreadsheet's rules: a quote is special only at the start of a field.
//!
//! The csv crate does not say whether a field was quoted, which is what tells NULL from the empty string,
//! and it lets an unclosed quote swallow the rest of a file without a word.

use ampdb_rows::text::Marks;
use anyhow::{Result, bail};
use memchr::{memchr, memrchr2_iter};

use super::records::{Cell, Chunk, Origin, Quoting, Records};

#[derive(Clone, Copy)]
pub struct Dialect {
    pub delimiter: u8,
    /// A space follows each delimiter, and is no part of the value.
    pub spaced: bool,
}

/// What the rows of one file look like.
pub struct Layout {
    pub dialect: Dialect,
    /// Empty for a column that the header leaves unnamed.
    pub names: Vec<String>,
    /// Lines before this one are the header, or above it.
    pub first_data_line: u64,
}

impl Dialect {
    /// The end of the last whole record.
    pub fn last_end(self, bytes: &[u8]) -> Option<usize> {
        // A CR at the very end may be half of a CRLF.
        let line_end = |from: usize, to: usize| {
            let mut ends = memrchr2_iter(b'\n', b'\r', &bytes[from..to]).map(|at| from + at + 1);
            ends.find(|end| *end < bytes.len() || bytes[end - 1] == b'\n')
        };
        let (mut unquoted, mut from, mut at) = (Vec::new(), 0, 0);
        while let Some(quote) = memchr(b'"', &bytes[at..]).map(|found| at + found) {
            at = quote + 1;
            let before = bytes[..quote].iter().rfind(|byte| !(self.spaced && **byte == b' '));
            if before.is_none_or(|byte| [self.delimiter, b'\n', b'\r'].contains(byte)) {
                unquoted.push((from, quote));
                at = closing_quote(bytes, at).map_or(bytes.len(), |close| close + 1);
                from = at;
            }
        }
        unquoted.push((from, bytes.len()));
        unquoted.into_iter().rev().find_map(|(from, to)| line_end(from, to))
    }
}

/// Where a quoted field ends.
fn closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr(b'"', &bytes[at..])?;
        if bytes.get(at + 1) != Some(&b'"') {
            return Some(at);
        }
        at += 2;
    }
}

pub struct Scanner<'a> {
    dialect: Dialect,
    bytes: &'a [u8],
    marks: Marks,
    at: usize,
    line: u64,
    /// Belongs after `bytes`.
    pub unescaped: Vec<u8>,
}

impl<'a> Scanner<'a> {
    pub fn new(dialect: Dialect, bytes: &'a [u8], line: u64) -> Scanner<'a> {
        let marks = Marks::new([dialect.delimiter, b'\n', b'\r', b'"', b'"']);
        Scanner { dialect, bytes, marks, at: 0, line, unescaped: Vec::new() }
    }

    pub fn line(&self) -> u64 {
        self.line
    }

    /// Appends the next record's cells. The flag says that text follows a closing quote in it.
    #[inline]
    pub fn record(&mut self, cells: &mut Vec<Cell>) -> Result<Option<(Origin, bool)>> {
        let (bytes, start, line) = (self.bytes, self.at, self.line);
        if start >= bytes.len() {
            return Ok(None);
        }
        let (mut at, mut stray_text) = (start, false);
        loop {
            while self.dialect.spaced && bytes.get(at) == Some(&b' ') {
                at += 1;
            }
            let end;
            if bytes.get(at) == Some(&b'"') {
                at = self.quoted(at + 1, cells)?;
                end = self.field_end();
                stray_text |= !bytes[at..end].trim_ascii().is_empty();
            } else {
                end = self.field_end();
                cells.push(Cell::new(at, end, Quoting::None));
            }
            at = end + 1;
            if bytes.get(end) != Some(&self.dialect.delimiter) {
                self.at = if bytes[end..].starts_with(b"\r\n") { self.marks.next(bytes) + 1 } else { at };
                self.line += 1;
                return Ok(Some((Origin { line, record: Cell::new(start, end, Quoting::None) }, stray_text)));
            }
        }
    }

    /// Returns the place after the closing quote.
    fn quoted(&mut self, start: usize, cells: &mut Vec<Cell>) -> Result<usize> {
        let (bytes, line, mut doubled) = (self.bytes, self.line, false);
        self.marks.next(bytes);
        let close = loop {
            let at = self.marks.next(bytes);
            match bytes[at..] {
                [] => bail!("line {line}: a quote is opened and never closed"),
                [b'"', b'"', ..] => (doubled, _) = (true, self.marks.next(bytes)),
                [b'"', ..] => break at,
                [b'\r', b'\n', ..] => {}
                [b'\r' | b'\n', ..] => self.line += 1,
                _ => {}
            }
        };
        let text = &bytes[start..close];
        cells.push(if doubled {
            let start = self.bytes.len() + self.unescaped.len();
            let mut is_second = true;
            self.unescaped.extend(text.iter().filter(|byte| {
                is_second ^= **byte == b'"';
                **byte != b'"' || is_second
            }));
            Cell::new(start, self.bytes.len() + self.unescaped.len(), Quoting::Csv)
        } else {
            Cell::new(start, close, Quoting::Csv)
        });
        Ok(close + 1)
    }

    /// The next delimiter or line end.
    #[inline(always)]
    fn field_end(&mut self) -> usize {
        loop {
            let at = self.marks.next(self.bytes);
            if self.bytes.get(at) != Some(&b'"') {
                return at;
            }
        }
    }
}

impl Layout {
    pub fn records(&self, chunk: Chunk, keep_empty_rows: bool) -> Result<Records> {
        let Chunk { mut bytes, first_line } = chunk;
        let width = self.names.len();
        // A row may leave out unnamed columns at the end, which a delimiter at the end of the header makes.
        let least = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let cells = Vec::with_capacity(bytes.len() / 6);
        let mut records = Records { names: self.names.clone(), cells, ..Records::default() };
        let mut scanner = Scanner::new(self.dialect, &bytes, first_line);
        let is_blank =
            |cell: &Cell| cell.quoting == Quoting::None && cell.text(&bytes).trim_ascii().is_empty();
        let mut start = 0;
        while let Some((origin, stray_text)) = scanner.record(&mut records.cells)? {
            let row = &records.cells[start..];
            if origin.line < self.first_data_line {
            } else if row.iter().all(is_blank) && !(keep_empty_rows && row.len() >= least) {
                records.empty_rows += 1;
            } else if stray_text {
                let reason = "text follows a closing quote; a quote inside a quoted value must be doubled";
                records.faults.push(origin.fault(&bytes, None, reason.into()));
            } else if row.len() < least || !row.iter().skip(width).all(is_blank) {
                let reason = format!("the row has {} fields, and should have {least}", row.len());
                records.faults.push(origin.fault(&bytes, None, reason));
            } else {
                records.origins.push(origin);
                start += width;
            }
            records.cells.resize(start, Cell::NULL);
        }
        let unescaped = scanner.unescaped;
        bytes.extend(unescaped);
        Ok(Records { bytes, ..records })
    }
}

#[cfg(test)]
mod tests {
    use rand::rngs::SmallRng;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn agrees_with_the_csv_crate_wherever_the_text_is_cut() {
        let (mut random, dialect) = (SmallRng::seed_from_u64(1), Dialect { delimiter: b',', spaced: false });
        for _ in 0..300 {
            let field = |random: &mut SmallRng| -> Vec<u8> {
                (0..random.random_range(0..12)).map(|_| b"abc,\"\n\r "[random.random_range(0..8)]).collect()
            };
            let rows: Vec<[Vec<u8>; 3]> =
                (0..5).map(|_| std::array::from_fn(|_| field(&mut random))).collect();
            let terminator = [csv::Terminator::CRLF, csv::Terminator::Any(b'\n')][random.random_range(0..2)];
            let mut writer = csv::WriterBuilder::new().terminator(terminator).from_writer(Vec::new());
            rows.iter().for_each(|row| writer.write_record(row).unwrap());
            let text = writer.into_inner().unwrap();

            let cut = dialect.last_end(&text[..random.random_range(0..text.len())]).unwrap_or(0);
            let layout = Layout { dialect, names: vec!["c".into(); 3], first_data_line: 1 };
            let mut found = Vec::new();
            for bytes in [&text[..cut], &text[cut..]] {
                let records = layout.records(Chunk { bytes: bytes.to_vec(), first_line: 1 }, true).unwrap();
                assert!(records.faults.is_empty() && records.empty_rows == 0);
                found.extend(records.cells.iter().map(|cell| cell.text(&records.bytes).to_vec()));
            }
            assert_eq!(found, rows.concat());
        }
    }
}
