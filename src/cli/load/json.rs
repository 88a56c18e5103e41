//! JSON Lines. Each value is kept as its text, so that a number never passes through a float, and a
//! nested value is loaded as JSON.

use std::borrow::Cow;
use std::collections::HashMap;

use anyhow::{Result, ensure};
use serde::de::IgnoredAny;
use serde_json::Deserializer;

use super::records::{Cell, Chunk, MAX_COLUMNS, Origin, Quoting, Records};

/// Bounds the memory of a chunk whose rows each have keys of their own.
const MAX_CELLS: usize = 32 << 20;
/// JSON has no such numbers, but Python and DuckDB write them.
const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

pub fn last_end(bytes: &[u8]) -> Option<usize> {
    memchr::memrchr(b'\n', bytes).map(|at| at + 1)
}

/// The columns are `names`, and then any further keys that the chunk has.
pub fn records(chunk: Chunk, names: &[String]) -> Result<Records> {
    let Chunk { mut bytes, first_line } = chunk;
    let mut records = Records { names: names.to_vec(), ..Records::default() };
    let mut columns: HashMap<String, usize> = names.iter().cloned().zip(0..).collect();
    let (mut found, mut members, mut unescaped, mut start) = (Vec::new(), Vec::new(), Vec::new(), 0);
    // The last row that each column was seen in.
    let mut seen = vec![u64::MAX; MAX_COLUMNS];
    for (line, text) in (first_line..).zip(bytes.split_inclusive(|byte| *byte == b'\n')) {
        let origin =
            Origin { line, record: Cell::new(start, start + text.trim_ascii_end().len(), Quoting::None) };
        let mut object =
            Object { bytes: &bytes, at: start, end: start + text.len(), unescaped: &mut unescaped };
        start += text.len();
        if text.trim_ascii().is_empty() {
            records.empty_rows += 1;
            continue;
        }
        members.clear();
        let mut reason = object.members(&mut members).is_none().then(|| why_not(text));
        let (row, kept) = (records.origins.len(), found.len());
        let read = if reason.is_none() { &members[..] } else { &[] };
        for (place, (key, cell)) in read.iter().enumerate() {
            // Most files have their keys in one order.
            let usual = records.names.get(place).is_some_and(|name| name == key).then_some(place);
            let column = usual.or_else(|| columns.get(key.as_ref()).copied()).unwrap_or_else(|| {
                columns.insert(key.to_string(), records.names.len());
                records.names.push(key.to_string());
                records.names.len() - 1
            });
            ensure!(column < MAX_COLUMNS, "line {line}: there are over {MAX_COLUMNS} different keys");
            if std::mem::replace(&mut seen[column], line) == line {
                reason = Some(format!("the key {key} comes twice"));
            }
            found.push((row, column, *cell));
        }
        match reason {
            Some(reason) => {
                found.truncate(kept);
                records.faults.push(origin.fault(&bytes, None, reason));
            }
            None => records.origins.push(origin),
        }
    }
    let width = records.names.len();
    ensure!(records.origins.len() * width <= MAX_CELLS, "the rows share too few of their {width} keys");
    records.cells = vec![Cell::NULL; records.origins.len() * width];
    found.into_iter().for_each(|(row, column, cell)| records.cells[row * width + column] = cell);
    drop(members);
    bytes.extend(unescaped);
    Ok(Records { bytes, ..records })
}

fn why_not(line: &[u8]) -> String {
    match serde_json::from_slice::<serde_json::Value>(line) {
        _ if line.trim_ascii_start().starts_with(b"[") => {
            "this is a JSON array, and JSON Lines has one object a line; `jq -c '.[]'` converts it".into()
        }
        Ok(_) => "the line is not a JSON object".into(),
        Err(error) => format!("the line is not valid JSON: {}", error.to_string().replace("line 1 ", "")),
    }
}

/// Steps over one object's punctuation. serde_json reads each key and value.
struct Object<'a, 'b> {
    bytes: &'a [u8],
    at: usize,
    end: usize,
    unescaped: &'b mut Vec<u8>,
}

impl<'a> Object<'a, '_> {
    fn members(&mut self, members: &mut Vec<(Cow<'a, str>, Cell)>) -> Option<()> {
        self.eat(b'{')?;
        while self.eat(b'}').is_none() {
            if !members.is_empty() {
                self.eat(b',')?;
            }
            let key = string(self.token()?)?;
            self.eat(b':')?;
            members.push((key, self.value()?));
        }
        self.rest().is_empty().then_some(())
    }

    fn rest(&mut self) -> &'a [u8] {
        let rest = self.bytes[self.at..self.end].trim_ascii_start();
        self.at = self.end - rest.len();
        rest
    }

    fn eat(&mut self, byte: u8) -> Option<()> {
        (self.rest().first() == Some(&byte)).then(|| self.at += 1)
    }

    fn token(&mut self) -> Option<&'a [u8]> {
        let rest = self.rest();
        let mut values = Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        let length = match values.next()? {
            Ok(_) => values.byte_offset(),
            Err(_) => NOT_FINITE.iter().find(|word| rest.starts_with(word.as_bytes()))?.len(),
        };
        self.at += length;
        Some(&rest[..length])
    }

    fn value(&mut self) -> Option<Cell> {
        let token = self.token()?;
        let start = self.at - token.len();
        Some(match token {
            b"null" => Cell::NULL,
            [b'"', ..] if !token.contains(&b'\\') => Cell::new(start + 1, self.at - 1, Quoting::Json),
            [b'"', ..] => {
                let start = self.bytes.len() + self.unescaped.len();
                self.unescaped.extend_from_slice(string(token)?.as_bytes());
                Cell::new(start, self.bytes.len() + self.unescaped.len(), Quoting::Json)
            }
            _ => Cell::new(start, self.at, Quoting::None),
        })
    }
}

fn string(token: &[u8]) -> Option<Cow<'_, str>> {
    match token {
        [b'"', text @ .., b'"'] if !text.contains(&b'\\') => str::from_utf8(text).ok().map(Cow::Borrowed),
        _ => serde_json::from_slice(token).ok().map(Cow::Owned),
    }
}
