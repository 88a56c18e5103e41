//! The kinds of file, and writing rows as CSV or JSON Lines for `export` and `sql`.

use std::path::Path;

use ampdb_rows::{DataType, Value, text};
use anyhow::{Result, bail};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    /// Delimited text.
    Csv,
    /// JSON Lines: one object a line.
    Jsonl,
    Parquet,
    /// Arrow's IPC file format.
    Arrow,
    /// Arrow's IPC stream format.
    Arrows,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Compression {
    Gzip,
    Zstd,
}

/// What a file's name says about it.
pub struct Extension {
    pub format: Option<Format>,
    pub compression: Option<Compression>,
    pub tabs: bool,
}

impl Extension {
    pub fn of(path: &Path) -> Extension {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let mut endings = name.rsplit('.').peekable();
        let compression = match endings.next_if(|ending| ["gz", "zst"].contains(ending)) {
            Some("gz") => Some(Compression::Gzip),
            ending => ending.and(Some(Compression::Zstd)),
        };
        let ending = endings.next();
        let format = match ending {
            Some("csv" | "tsv") => Some(Format::Csv),
            Some("jsonl" | "ndjson" | "json") => Some(Format::Jsonl),
            Some("parquet") => Some(Format::Parquet),
            Some("arrow" | "feather") => Some(Format::Arrow),
            Some("arrows") => Some(Format::Arrows),
            _ => None,
        };
        Extension { format, compression, tabs: ending == Some("tsv") }
    }
}

pub fn parse_delimiter(text: &str) -> Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => bail!("a delimiter is `tab`, or one ASCII character other than a quote"),
    }
}

/// How CSV is written.
#[derive(Clone)]
pub struct CsvStyle {
    pub delimiter: u8,
    pub null: String,
    /// Puts an apostrophe before text that a spreadsheet would run as a formula.
    pub for_spreadsheet: bool,
}

/// Writes rows as lines of text.
pub struct LineWriter {
    types: Vec<DataType>,
    style: Style,
}

enum Style {
    Csv {
        style: CsvStyle,
        names: Vec<String>,
    },
    /// Each column's `"name":`.
    Json {
        keys: Vec<String>,
    },
}

impl LineWriter {
    pub fn csv(columns: Vec<(String, DataType)>, style: CsvStyle) -> LineWriter {
        let (names, types) = columns.into_iter().unzip();
        LineWriter { types, style: Style::Csv { style, names } }
    }

    pub fn json(columns: Vec<(String, DataType)>) -> Result<LineWriter> {
        let mut keys = Vec::new();
        for (name, _) in &columns {
            let key = serde_json::to_string(name)? + ":";
            if keys.contains(&key) {
                bail!("two columns are named {name}, and JSON would keep only one; rename one with AS");
            }
            keys.push(key);
        }
        Ok(LineWriter {
            types: columns.into_iter().map(|column| column.1).collect(),
            style: Style::Json { keys },
        })
    }

    pub fn header(&self, out: &mut Vec<u8>) {
        if let Style::Csv { style, names } = &self.style {
            style.line(names.iter().map(|name| (Value::Bytes(name.as_bytes()), DataType::Text)), out);
        }
    }

    /// A value of any type but a byte string may also come as its text, in `Value::Bytes`.
    #[inline]
    pub fn row<'a>(&self, values: impl Iterator<Item = Value<'a>>, out: &mut Vec<u8>) {
        let values = values.zip(self.types.iter().copied());
        match &self.style {
            Style::Csv { style, .. } => style.line(values, out),
            Style::Json { keys } => {
                for (index, (key, (value, data_type))) in keys.iter().zip(values).enumerate() {
                    out.push(if index == 0 { b'{' } else { b',' });
                    out.extend_from_slice(key.as_bytes());
                    write_json(value, data_type, out);
                }
                out.extend_from_slice(b"}\n");
            }
        }
    }
}

#[inline]
fn write_plain(value: Value, data_type: DataType, out: &mut Vec<u8>) {
    match (data_type, value) {
        (DataType::Boolean, Value::Int(1) | Value::Bytes(b"t")) => out.extend_from_slice(b"true"),
        (DataType::Boolean, _) => out.extend_from_slice(b"false"),
        _ => text::write(value, data_type, out),
    }
}

impl CsvStyle {
    #[inline]
    fn line<'a>(&self, values: impl Iterator<Item = (Value<'a>, DataType)>, out: &mut Vec<u8>) {
        // With the usual delimiters, only text can need quotes.
        let check_all = !b",;\t|".contains(&self.delimiter) || !self.null.is_empty();
        for (value, data_type) in values {
            let start = out.len();
            if value.is_null() {
                out.extend_from_slice(self.null.as_bytes());
            } else {
                write_plain(value, data_type, out);
                if data_type.is_text() || check_all {
                    self.protect(out, start, data_type);
                }
            }
            out.push(self.delimiter);
        }
        out.pop();
        out.push(b'\n');
    }

    /// Quotes the value at the end of `out` if a reader would take it for anything else.
    fn protect(&self, out: &mut Vec<u8>, start: usize, data_type: DataType) {
        let is_formula = out.get(start).is_some_and(|first| b"=+-@\t\r".contains(first));
        if self.for_spreadsheet && data_type.is_text() && is_formula {
            out.insert(start, b'\'');
        }
        let value = &out[start..];
        let special =
            |byte: u8| (byte == self.delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
        if value.iter().fold(false, |any, byte| any | special(*byte))
            || value.first().is_none_or(u8::is_ascii_whitespace)
            || value == self.null.as_bytes()
        {
            let value = out.split_off(start);
            out.push(b'"');
            for piece in value.split_inclusive(|byte| *byte == b'"') {
                out.extend_from_slice(piece);
                out.extend(piece.last().filter(|byte| **byte == b'"'));
            }
            out.push(b'"');
        }
    }
}

fn write_json(value: Value, data_type: DataType, out: &mut Vec<u8>) {
    if value.is_null() {
        return out.extend_from_slice(b"null");
    }
    let start = out.len();
    write_plain(value, data_type, out);
    // JSON has no numbers for NaN and the infinities.
    if !(data_type == DataType::Boolean
        || data_type.is_number() && out.last().is_some_and(u8::is_ascii_digit))
    {
        let text = out.split_off(start);
        serde_json::to_writer(out, &String::from_utf8_lossy(&text)).expect("a Vec takes any write");
    }
}
