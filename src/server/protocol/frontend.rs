//! Messages from the client. Each borrows from the read buffer.

use ampdb_rows::{Code, Error, Result};

use super::Formats;

pub mod tag {
    pub const BIND: u8 = b'B';
    pub const CLOSE: u8 = b'C';
    pub const COPY_DATA: u8 = b'd';
    pub const COPY_DONE: u8 = b'c';
    pub const COPY_FAIL: u8 = b'f';
    pub const DESCRIBE: u8 = b'D';
    pub const EXECUTE: u8 = b'E';
    pub const FLUSH: u8 = b'H';
    pub const FUNCTION_CALL: u8 = b'F';
    pub const PARSE: u8 = b'P';
    pub const PASSWORD: u8 = b'p';
    pub const QUERY: u8 = b'Q';
    pub const SYNC: u8 = b'S';
    pub const TERMINATE: u8 = b'X';
}

pub fn violation(message: impl Into<String>) -> Error {
    Error::new(Code::Protocol, message.into())
}

#[cold]
fn cut_short() -> Error {
    violation("a message ends before its contents do")
}

/// What is left of a message's body.
#[derive(Clone)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(cut_short)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (array, rest) = self.0.split_first_chunk().ok_or_else(cut_short)?;
        self.0 = rest;
        Ok(*array)
    }

    fn count(&mut self) -> Result<usize> {
        Ok(u16::from_be_bytes(self.array()?).into())
    }

    pub fn int(&mut self) -> Result<i32> {
        Ok(i32::from_be_bytes(self.array()?))
    }

    pub fn string(&mut self) -> Result<&'a str> {
        let length = memchr::memchr(0, self.0).ok_or_else(cut_short)?;
        str::from_utf8(&self.bytes(length + 1)?[..length])
            .map_err(|cause| Error::new(Code::BadEncoding, "the text is not UTF-8").with_source(cause))
    }

    /// A length and that many bytes, or `None` for NULL.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        match self.int()? {
            -1 => Ok(None),
            length => self.bytes(length as u32 as usize).map(Some),
        }
    }

    fn format_codes(&mut self) -> Result<FormatCodes<'a>> {
        let count = self.count()?;
        Ok(FormatCodes(self.bytes(2 * count)?.as_chunks().0))
    }

    fn end<T>(self, message: T) -> Result<T> {
        match self.0.len() {
            0 => Ok(message),
            extra => Err(violation(format!("a message has {extra} bytes after its contents"))),
        }
    }
}

/// A connection's first message, which has no tag.
pub enum Startup<'a> {
    Ssl,
    Gss,
    Cancel { session: u32, secret: u32 },
    Login { minor_version: i32, parameters: Vec<(&'a str, &'a str)> },
}

impl Startup<'_> {
    pub fn decode(body: &[u8]) -> Result<Startup<'_>> {
        let mut reader = Reader(body);
        let version = reader.int()?;
        let startup = match (version >> 16, version & 0xffff) {
            (1234, 5678) => Startup::Cancel { session: reader.int()? as u32, secret: reader.int()? as u32 },
            (1234, 5679) => Startup::Ssl,
            (1234, 5680) => Startup::Gss,
            (3, minor_version) => {
                let mut parameters = Vec::new();
                loop {
                    match reader.string()? {
                        "" => break Startup::Login { minor_version, parameters },
                        name => parameters.push((name, reader.string()?)),
                    }
                }
            }
            (major, minor) => {
                let message = format!("protocol {major}.{minor} is not supported, only 3.0");
                return Err(Error::new(Code::Unsupported, message));
            }
        };
        reader.end(startup)
    }
}

pub fn query(body: &[u8]) -> Result<&str> {
    let mut reader = Reader(body);
    let sql = reader.string()?;
    reader.end(sql)
}

pub struct Parse<'a> {
    pub name: &'a str,
    pub sql: &'a str,
    /// The parameters' types, with 0 where the client leaves one to the server.
    pub oids: Vec<u32>,
}

impl Parse<'_> {
    pub fn decode(body: &[u8]) -> Result<Parse<'_>> {
        let mut reader = Reader(body);
        let (name, sql, count) = (reader.string()?, reader.string()?, reader.count()?);
        let oids = reader.bytes(4 * count)?.as_chunks().0.iter().copied().map(u32::from_be_bytes).collect();
        reader.end(Parse { name, sql, oids })
    }
}

pub struct FormatCodes<'a>(&'a [[u8; 2]]);

impl FormatCodes<'_> {
    /// No code means text, and one code stands for all the values.
    pub fn for_values(&self, count: usize) -> Result<Formats> {
        let codes = self.0;
        if let Some(code) =
            codes.iter().map(|&code| i16::from_be_bytes(code)).find(|code| !matches!(code, 0 | 1))
        {
            return Err(violation(format!("format code {code} is neither text nor binary")));
        }
        if codes.len() > 1 && codes.len() != count {
            return Err(violation(format!("Bind has {} format codes for {count} values", codes.len())));
        }
        Ok(match codes.iter().filter(|code| code[1] == 1).count() {
            0 => Formats::Text,
            binary if binary == codes.len() => Formats::Binary,
            _ => Formats::Each(codes.iter().map(|code| code[1] == 1).collect()),
        })
    }
}

pub struct Bind<'a> {
    pub portal: &'a str,
    pub statement: &'a str,
    pub value_count: usize,
    pub value_formats: Formats,
    pub values: Reader<'a>,
    pub result_formats: FormatCodes<'a>,
}

impl Bind<'_> {
    pub fn decode(body: &[u8]) -> Result<Bind<'_>> {
        let mut reader = Reader(body);
        let (portal, statement, codes) = (reader.string()?, reader.string()?, reader.format_codes()?);
        let value_count = reader.count()?;
        let value_formats = codes.for_values(value_count)?;
        let values = reader.clone();
        for _ in 0..value_count {
            reader.value()?;
        }
        let result_formats = reader.format_codes()?;
        reader.end(Bind { portal, statement, value_count, value_formats, values, result_formats })
    }
}

/// What Describe or Close names.
pub enum Target<'a> {
    Statement(&'a str),
    Portal(&'a str),
}

impl Target<'_> {
    pub fn decode(body: &[u8]) -> Result<Target<'_>> {
        let mut reader = Reader(body);
        let target = match reader.array()? {
            [b'S'] => Target::Statement(reader.string()?),
            [b'P'] => Target::Portal(reader.string()?),
            [kind] => {
                return Err(violation(format!("{:?} means neither statement nor portal", kind as char)));
            }
        };
        reader.end(target)
    }
}

pub struct Execute {
    /// Owned, because a COPY reads further input. The usual empty name allocates nothing.
    pub portal: String,
    pub row_limit: usize,
}

impl Execute {
    pub fn decode(body: &[u8]) -> Result<Execute> {
        let mut reader = Reader(body);
        let portal = reader.string()?.to_owned();
        let row_limit = match reader.int()? {
            limit @ 1.. => limit as usize,
            _ => usize::MAX,
        };
        reader.end(Execute { portal, row_limit })
    }
}
