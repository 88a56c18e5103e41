//! Splits a text into statements and finds each one's shape: its tokens with the literals taken out.
//!
//! Statements of one shape share one plan, so a client that sends literals pays for this pass and not for
//! the parser. The rows of a long VALUES list count as repeats of the first.

use ampdb_rows::{DataType, Rounding, Row, Value, text};
use smallvec::SmallVec;

const MAX_SHAPE_BYTES: usize = 16 << 10;
const HOLE: u8 = b'?';

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Number,
    Text,
    /// Text with a doubled quote in it.
    Escaped,
    /// `DATE '..'` or `TIMESTAMP '..'` as an item of a list, where the next tuple may have NULL.
    Date,
    Timestamp,
    Boolean,
    Null,
}

#[derive(Clone, Copy)]
struct Literal {
    kind: Kind,
    start: u32,
    end: u32,
}

/// What a plan wants a literal as.
#[derive(Clone, Copy)]
pub(crate) struct Slot {
    pub data_type: DataType,
    pub rounding: Rounding,
}

/// One row of parameters for each repeat of a VALUES tuple, or else one in all.
pub(crate) type Arguments = SmallVec<Row, 1>;

#[derive(Default)]
pub(crate) struct Literals {
    all: SmallVec<Literal, 8>,
    /// Literals in one tuple, and tuples after the first.
    width: usize,
    repeats: usize,
}

impl Literals {
    /// `None` if some literal is not exactly what its slot wants. The full parser then has the last word.
    pub fn bind(&self, statement: &str, slots: &[Slot]) -> Option<Arguments> {
        let (tuples, trailing) = self.all.split_at(self.width * (self.repeats + 1));
        if self.width + trailing.len() != slots.len() {
            return None;
        }
        let (mut scratch, mut unescaped) = (Vec::new(), String::new());
        let mut arguments = Arguments::with_capacity(self.repeats + 1);
        for tuple in 0..=self.repeats {
            let mut row = Row::new();
            for (literal, slot) in
                tuples[tuple * self.width..][..self.width].iter().chain(trailing).zip(slots)
            {
                let mut given = &statement[literal.start as usize..literal.end as usize];
                match literal.kind {
                    Kind::Null => {
                        row.push(Value::Null);
                        continue;
                    }
                    Kind::Number if slot.data_type.scale().is_none() && !slot.data_type.is_float() => {
                        return None;
                    }
                    Kind::Boolean if slot.data_type != DataType::Boolean => return None,
                    Kind::Date if slot.data_type != DataType::Date => return None,
                    Kind::Timestamp if !matches!(slot.data_type, DataType::Timestamp(_)) => return None,
                    Kind::Escaped => {
                        unescaped.clear();
                        unescaped.push_str(&given.replace("''", "'"));
                        given = &unescaped;
                    }
                    _ => {}
                }
                row.push(text::parse(given.as_bytes(), slot.data_type, slot.rounding, &mut scratch).ok()?);
            }
            arguments.push(row);
        }
        Some(arguments)
    }
}

/// The shape as SQL, with a parameter in each literal's place.
pub(crate) fn template(shape: &[u8]) -> String {
    let shape = String::from_utf8_lossy(shape);
    let pieces = shape.split(HOLE as char).enumerate();
    pieces.map(|(n, piece)| if n == 0 { piece.into() } else { format!(" ${n} {piece}") }).collect()
}

/// Takes the next statement off `rest`. If it has literals and a shape, that is left in `shape`.
pub(crate) fn next_statement<'a>(
    rest: &mut &'a str,
    shape: &mut Vec<u8>,
) -> Option<(&'a str, Option<Literals>)> {
    while !rest.is_empty() {
        shape.clear();
        let text = rest.trim_ascii_start();
        let scanner = Scanner::over(text, shape);
        *rest = text.get(scanner.at + 1..).unwrap_or("");
        if !scanner.shaped || !scanner.shape.is_empty() {
            let has_shape = scanner.shaped && !scanner.literals.all.is_empty();
            return Some((&text[..scanner.at], has_shape.then_some(scanner.literals)));
        }
    }
    None
}

pub(crate) fn bytes_outside_strings(statement: &str) -> usize {
    statement.len() - Scanner::over(statement, &mut Vec::new()).string_bytes
}

struct Scanner<'a> {
    text: &'a [u8],
    at: usize,
    shape: &'a mut Vec<u8>,
    shaped: bool,
    literals: Literals,
    depth: u32,
    /// Where in the shape the first tuple after VALUES lies, and where the latest parenthesis opened.
    first_tuple: Option<(usize, usize)>,
    tuple_start: usize,
    string_bytes: usize,
}

fn in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'#' | 0x80..)
}

impl<'a> Scanner<'a> {
    /// Scans the text's first statement.
    fn over(text: &'a str, shape: &'a mut Vec<u8>) -> Self {
        let mut scanner = Scanner {
            text: text.as_bytes(),
            at: 0,
            shape,
            shaped: u32::try_from(text.len()).is_ok(),
            literals: Literals::default(),
            depth: 0,
            first_tuple: None,
            tuple_start: 0,
            string_bytes: 0,
        };
        scanner.scan();
        scanner
    }

    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    fn run(&self, from: usize, belongs: impl Fn(u8) -> bool) -> usize {
        from + self.text[from..].iter().take_while(|&&byte| belongs(byte)).count()
    }

    /// Stops at a semicolon or the end.
    fn scan(&mut self) {
        while self.at < self.text.len() {
            let (start, next) = (self.at, self.byte(self.at + 1));
            let previous = self.shape.last().copied().unwrap_or(b',');
            match self.text[start] {
                b';' => return,
                b'\'' => self.string(false),
                b'0'..=b'9' => self.number(),
                b'.' if next.is_ascii_digit() => self.number(),
                b'-' if next.is_ascii_digit() && matches!(previous, b'(' | b',' | b'=') => self.number(),
                b'-' if next == b'-' => self.space(self.run(start, |byte| byte != b'\n'), previous),
                b'/' if next == b'*' => self.block_comment(previous),
                b' ' | b'\t' | b'\n' | b'\r' => self.space(start + 1, previous),
                b'"' => {
                    let end = self.text.len().min(self.run(start + 1, |byte| byte != b'"') + 1);
                    self.shaped &= !self.text[start..end].contains(&HOLE);
                    self.copy(end);
                }
                b'$' => self.dollar(),
                b'e' | b'E' if next == b'\'' => {
                    self.at += 1;
                    self.string(true);
                }
                byte if in_word(byte) => self.word(previous),
                byte => self.punctuation(byte),
            }
            if !self.shaped || self.shape.len() > MAX_SHAPE_BYTES {
                self.shaped = false;
                self.first_tuple = None;
                self.shape.clear();
                self.literals.all.clear();
            }
        }
    }

    fn copy(&mut self, end: usize) {
        self.shape.extend_from_slice(&self.text[self.at..end]);
        self.at = end;
    }

    fn hole(&mut self, kind: Kind, start: usize, end: usize) {
        self.literals.all.push(Literal { kind, start: start as u32, end: end as u32 });
        self.shape.push(HOLE);
    }

    fn space(&mut self, end: usize, previous: u8) {
        if !matches!(previous, b' ' | b'(' | b')' | b',' | b'=' | HOLE) {
            self.shape.push(b' ');
        }
        self.at = end;
    }

    fn block_comment(&mut self, previous: u8) {
        let (mut end, mut depth) = (self.at + 2, 1);
        while depth > 0 && end < self.text.len() {
            let step = match (self.text[end], self.byte(end + 1)) {
                (b'/', b'*') => 1,
                (b'*', b'/') => -1,
                _ => 0,
            };
            depth += step;
            end += if step == 0 { 1 } else { 2 };
        }
        self.shaped &= depth == 0;
        self.space(end, previous);
    }

    fn word(&mut self, previous: u8) {
        let (start, end) = (self.at, self.run(self.at, in_word));
        let is = |word: &str| self.text[start..end].eq_ignore_ascii_case(word.as_bytes());
        let kind = match previous {
            b'(' | b',' if is("null") => Kind::Null,
            b'(' | b',' if is("true") || is("false") => Kind::Boolean,
            b'(' | b',' if (is("date") || is("timestamp")) && self.text[end..].starts_with(b" '") => {
                let (kind, count) =
                    (if is("date") { Kind::Date } else { Kind::Timestamp }, self.literals.all.len());
                self.at = end + 1;
                self.string(false);
                self.literals.all[count..].iter_mut().for_each(|literal| literal.kind = kind);
                return;
            }
            _ => {
                // A prefix, as in X'00' or U&'..', changes what the string means.
                self.shaped &= !matches!(self.byte(end), b'\'' | b'&');
                return self.copy(end);
            }
        };
        self.hole(kind, start, end);
        self.at = end;
    }

    fn number(&mut self) {
        let mut end = self.run(self.at + 1, |byte| byte.is_ascii_digit() || byte == b'.');
        if matches!(self.byte(end), b'e' | b'E') {
            let digits = end + 1 + usize::from(matches!(self.byte(end + 1), b'+' | b'-'));
            if self.byte(digits).is_ascii_digit() {
                end = self.run(digits, |byte| byte.is_ascii_digit());
            }
        }
        self.shaped &= !in_word(self.byte(end));
        self.hole(Kind::Number, self.at, end);
        self.at = end;
    }

    fn string(&mut self, backslashes: bool) {
        let (start, mut kind) = (self.at + 1, Kind::Text);
        let mut end = start;
        loop {
            let rest = self.text.get(end..).unwrap_or_default();
            let found =
                if backslashes { memchr::memchr2(b'\'', b'\\', rest) } else { memchr::memchr(b'\'', rest) };
            let Some(found) = found else {
                (self.shaped, self.at) = (false, self.text.len());
                return;
            };
            end += found;
            if self.text[end] == b'\'' && self.byte(end + 1) != b'\'' {
                break;
            }
            (kind, end) = (Kind::Escaped, end + 2);
        }
        self.shaped &= !backslashes && !in_word(self.byte(end + 1));
        self.hole(kind, start, end);
        self.string_bytes += end - start;
        self.at = end + 1;
    }

    /// A parameter, or a string between two equal `$tag$`.
    fn dollar(&mut self) {
        self.shaped = false;
        let end = self.run(self.at + 1, |byte| in_word(byte) && byte != b'$');
        self.at = if self.byte(end) == b'$' && !self.byte(self.at + 1).is_ascii_digit() {
            let tag = &self.text[self.at..=end];
            memchr::memmem::find(&self.text[end + 1..], tag)
                .map_or(self.text.len(), |at| end + 1 + at + tag.len())
        } else {
            end
        };
    }

    fn punctuation(&mut self, byte: u8) {
        self.shaped &= byte != HOLE;
        self.at += 1;
        if byte == b'(' {
            if self.depth == 0 {
                self.tuple_start = self.shape.len();
            }
            self.depth += 1;
        }
        self.shape.push(byte);
        if byte == b')' {
            self.depth = self.depth.saturating_sub(1);
            if self.depth == 0 && self.shaped {
                self.close_tuple();
            }
        }
    }

    fn close_tuple(&mut self) {
        let (before, tuple) = self.shape.split_at(self.tuple_start);
        match self.first_tuple {
            None => {
                let keyword = before.trim_ascii_end().last_chunk::<6>();
                if keyword.is_some_and(|word| word.eq_ignore_ascii_case(b"values")) && !before.contains(&HOLE)
                {
                    self.first_tuple = Some((self.tuple_start, self.shape.len()));
                    self.literals.width = self.literals.all.len();
                }
            }
            Some((start, end)) if before[end.min(before.len())..] == *b"," => {
                if *tuple == self.shape[start..end] {
                    self.shape.truncate(end);
                    self.literals.repeats += 1;
                } else {
                    self.shaped &= self.literals.repeats == 0;
                }
            }
            Some(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statements(mut text: &str) -> Vec<(&str, Option<String>)> {
        let mut shape = Vec::new();
        std::iter::from_fn(|| {
            let (statement, literals) = next_statement(&mut text, &mut shape)?;
            Some((statement, literals.map(|_| String::from_utf8_lossy(&shape).into_owned())))
        })
        .collect()
    }

    #[test]
    fn semicolons_inside_quotes_and_comments_end_nothing() {
        let found =
            statements("a ';'; b \";\" /* ; /* ; */ ; */; ; c $x$;$x$ -- ;\n; d E'\\';'; -- only this");
        let texts: Vec<_> = found.iter().map(|(text, _)| *text).collect();
        assert_eq!(texts, ["a ';'", "b \";\" /* ; /* ; */ ; */", "c $x$;$x$ -- ;\n", "d E'\\';'"]);
    }

    #[test]
    fn literals_leave_holes_and_equal_tuples_collapse() {
        let shape = |text| statements(text).remove(0).1;
        assert_eq!(shape("sel c1 from t where id = -5").unwrap(), "sel c1 from t where id =?");
        assert_eq!(
            shape("ins t values (1, 'a''b'), (-2.5e3,NULL) , (3, true)").unwrap(),
            "ins t values (?,?)"
        );
        assert_eq!(shape("ins t values (DATE '2024-01-05'), (NULL)").unwrap(), "ins t values (?)");
        assert_eq!(shape("ins t values (1), (1 + 2)").unwrap(), "ins t values (?),(?+ ?)");
        for unshaped in
            ["ins t values (1), (2), (1 + 2)", "sel X'00', 1", "sel '00'XB", "sel $1, 2", "sel 'open"]
        {
            assert_eq!(shape(unshaped), None, "{unshaped}");
        }
    }
}
