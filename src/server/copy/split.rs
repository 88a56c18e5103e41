//! The rows of text and CSV COPY, by PostgreSQL's rules.

use ampdb_rows::{Result, text::Marks};
use ampdb_sql::{CopyFormat, CopyOptions};
use memchr::{memchr_iter, memchr3_iter, memrchr_iter};

use super::malformed;
use super::parse::{Field, Splitter};

/// The text format's letters for control characters.
pub const ESCAPES: [(u8, u8); 6] = [(b'b', 8), (b't', 9), (b'n', 10), (b'v', 11), (b'f', 12), (b'r', 13)];

pub fn last_row_end(bytes: &[u8], options: &CopyOptions) -> Option<usize> {
    let CopyOptions { quote, escape, .. } = *options;
    let mut newlines = memrchr_iter(b'\n', bytes);
    let newline = if options.format != CopyFormat::Csv {
        newlines.find(|&at| bytes[..at].iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 0)
    } else if quote == escape {
        // Every quote opens or closes, a doubled one both, so counting them is enough.
        let count = |bytes| memchr_iter(quote, bytes).count();
        let (mut quotes, mut end) = (count(bytes), bytes.len());
        newlines.find(|&at| {
            (quotes, end) = (quotes - count(&bytes[at..end]), at);
            quotes % 2 == 0
        })
    } else {
        let (mut quoted, mut escaped, mut found) = (false, usize::MAX, None);
        for at in memchr3_iter(b'\n', quote, escape, bytes) {
            match bytes[at] {
                _ if at == escaped => {}
                b'\n' if !quoted => found = Some(at),
                byte if byte == quote => quoted = !quoted,
                byte if byte == escape && quoted => escaped = at + 1,
                _ => {}
            }
        }
        found
    };
    newline.map(|at| at + 1)
}

pub struct Lines<'a> {
    bytes: &'a mut [u8],
    options: &'a CopyOptions,
    marks: Marks,
    at: usize,
    lines: u64,
}

impl<'a> Lines<'a> {
    pub fn new(bytes: &'a mut [u8], options: &'a CopyOptions, last_chunk: bool) -> Lines<'a> {
        let [quote, escape] =
            if options.format == CopyFormat::Csv { [options.quote, options.escape] } else { [b'\\'; 2] };
        let marks = Marks::new([options.delimiter, b'\n', b'\r', quote, escape]);
        let length = if last_chunk { without_end_marker(bytes).len() } else { bytes.len() };
        Lines { bytes: &mut bytes[..length], options, marks, at: 0, lines: 0 }
    }

    pub fn skip_row(&mut self) -> Result<()> {
        if !self.bytes.is_empty() {
            while self.field()?.1 {}
        }
        Ok(())
    }

    /// The next field, and whether another follows it in its row.
    #[inline(always)]
    fn field(&mut self) -> Result<(Field, bool)> {
        let start = self.at;
        let mut end = self.marks.next(self.bytes);
        let field = if self.ends_field(end) {
            self.field_or_null(start, end)
        } else if self.options.format == CopyFormat::Csv {
            self.quoted(start, &mut end)?
        } else {
            self.escaped(start, &mut end)?
        };
        self.at = end + 1;
        match self.bytes.get(end) {
            Some(b'\r') if self.bytes.get(end + 1) == Some(&b'\n') => {
                self.at = self.marks.next(self.bytes) + 1
            }
            Some(b'\r') => return Err(malformed("a carriage return is neither quoted nor escaped")),
            Some(b'\n') | None => {}
            Some(_) => return Ok((field, true)),
        }
        self.lines += 1;
        Ok((field, false))
    }

    #[inline(always)]
    fn ends_field(&self, at: usize) -> bool {
        self.bytes
            .get(at)
            .is_none_or(|&byte| byte == self.options.delimiter || byte == b'\n' || byte == b'\r')
    }

    #[inline(always)]
    fn field_or_null(&self, start: usize, end: usize) -> Field {
        let null = self.options.null.as_bytes();
        let is_null = end - start == null.len() && self.bytes[start..end].iter().eq(null);
        if is_null { Field::NULL } else { Field::new(start, end) }
    }

    /// A CSV field whose first mark, at `mark`, is not its end. Moves `mark` on to that.
    fn quoted(&mut self, mut start: usize, mark: &mut usize) -> Result<Field> {
        let CopyOptions { quote, escape, .. } = *self.options;
        let (mut written, mut quoted, mut had_quotes) = (*mark, false, false);
        while quoted || !self.ends_field(*mark) {
            let byte = *self.bytes.get(*mark).ok_or_else(|| malformed("a quoted field is never closed"))?;
            let escaped = self
                .bytes
                .get(*mark + 1)
                .filter(|&&next| quoted && byte == escape && (next == quote || next == escape));
            // The bytes from here to the next mark belong to the value.
            let kept = if escaped.is_some() {
                self.marks.next(self.bytes)
            } else if byte == quote {
                (quoted, had_quotes) = (!quoted, true);
                *mark + 1
            } else {
                self.lines += u64::from(byte == b'\n');
                *mark
            };
            *mark = self.marks.next(self.bytes);
            if written == start {
                (start, written) = (kept, kept);
            } else if written != kept && kept != *mark {
                self.bytes.copy_within(kept..*mark, written);
            }
            written += *mark - kept;
        }
        Ok(if had_quotes { Field::new(start, written) } else { self.field_or_null(start, written) })
    }

    /// A text field with a backslash at `mark`. Moves `mark` on to its end.
    fn escaped(&mut self, start: usize, mark: &mut usize) -> Result<Field> {
        let first = *mark;
        while !self.ends_field(*mark) {
            let next = *self.bytes.get(*mark + 1).ok_or_else(|| malformed("the data ends in a backslash"))?;
            if self.marks.is_mark(next) {
                self.marks.next(self.bytes);
                self.lines += u64::from(next == b'\n');
            }
            *mark = self.marks.next(self.bytes);
        }
        if self.field_or_null(start, *mark) == Field::NULL {
            return Ok(Field::NULL);
        }
        if &self.bytes[start..*mark] == b"\\." {
            return Err(malformed("data follows the end marker"));
        }
        Ok(Field::new(start, first + unescape(&mut self.bytes[first..*mark])))
    }
}

/// Older clients end their data with a line that holds `\.` alone.
fn without_end_marker(bytes: &[u8]) -> &[u8] {
    let line = bytes.strip_suffix(b"\r\n").or_else(|| bytes.strip_suffix(b"\n")).unwrap_or(bytes);
    line.strip_suffix(b"\\.").filter(|rows| matches!(rows, [] | [.., b'\n'])).unwrap_or(bytes)
}

/// Undoes backslash escapes in place, and gives the new length.
fn unescape(bytes: &mut [u8]) -> usize {
    // The value of up to `most` digits at the front, and how many there are.
    let number = |digits: &[u8], radix, most| {
        let digits = digits.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
        digits.fold((0, 0), |(sum, count), digit| (sum * radix + digit, count + 1))
    };
    let (mut read, mut written) = (0, 0);
    while read < bytes.len() {
        let (value, length) = match &bytes[read..] {
            [b'\\', b'0'..=b'7', ..] => number(&bytes[read + 1..], 8, 3),
            [b'\\', b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                let (value, digits) = number(&bytes[read + 2..], 16, 2);
                (value, digits + 1)
            }
            &[b'\\', next, ..] => {
                (ESCAPES.iter().find(|pair| pair.0 == next).map_or(next, |pair| pair.1).into(), 1)
            }
            _ => (bytes[read].into(), 0),
        };
        bytes[written] = value as u8;
        (read, written) = (read + 1 + length, written + 1);
    }
    written
}

impl Splitter for Lines<'_> {
    #[inline]
    fn next_row(&mut self, width: usize, fields: &mut Vec<Field>) -> Result<bool> {
        if self.at >= self.bytes.len() {
            return Ok(false);
        }
        for count in 1..=width {
            let (field, more) = self.field()?;
            fields.push(field);
            match (more, count == width) {
                (false, true) => return Ok(true),
                (false, false) => {
                    return Err(malformed(format!("the row has {count} of its {width} fields")));
                }
                (true, _) => {}
            }
        }
        Err(malformed(format!("the row has more than its {width} fields")))
    }

    fn lines(&self) -> u64 {
        self.lines
    }

    fn bytes(&self) -> &[u8] {
        self.bytes
    }
}
