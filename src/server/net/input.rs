//! The read buffer, and the framing of messages in it.

use std::ops::{Index, Range};

use ampdb_rows::{Code, Error, Result};

const FIRST_BYTES: usize = 8 << 10;
/// A client that fills the buffer gets a larger one, up to this size. Past it, only a message that
/// does not fit makes it grow, and only as its bytes arrive.
const KEPT_BYTES: usize = 256 << 10;
const HEADER_BYTES: usize = 5;

#[derive(Clone, Copy)]
pub struct Header {
    pub tag: u8,
    pub body_bytes: usize,
}

#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
    /// Bytes that have yet to arrive and that nobody wants.
    unwanted: usize,
}

impl Input {
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// The next message's header, if it has arrived.
    pub fn header(&self) -> Result<Option<Header>> {
        let Some(&[tag, length @ ..]) = self.unread().first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        match i32::from_be_bytes(length) {
            length @ 4.. => Ok(Some(Header { tag, body_bytes: length as usize - 4 })),
            length => Err(Error::new(Code::BrokenStream, format!("invalid message length {length}"))),
        }
    }

    /// Consumes the message if all of it has arrived. Its body stays in place until the next fill.
    pub fn body(&mut self, header: Header) -> Option<Range<usize>> {
        self.take(HEADER_BYTES, header.body_bytes)
    }

    pub fn take(&mut self, header_bytes: usize, body_bytes: usize) -> Option<Range<usize>> {
        let body = self.start + header_bytes..self.start + header_bytes + body_bytes;
        (body.end <= self.end).then(|| {
            self.start = body.end;
            body
        })
    }

    pub fn skip_header(&mut self) {
        self.skip(HEADER_BYTES);
    }

    /// Consumes bytes, those that are still on their way included.
    pub fn skip(&mut self, count: usize) {
        let here = count.min(self.end - self.start);
        self.start += here;
        self.unwanted += count - here;
    }

    /// Where the next read goes. Never empty.
    pub(super) fn space(&mut self) -> &mut [u8] {
        let (size, unread) = (self.bytes.len(), self.end - self.start);
        let grow = unread == size || (self.end == size && size < KEPT_BYTES);
        if self.start > 0 {
            self.bytes.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, unread);
        }
        if grow {
            self.bytes.resize((2 * size).max(FIRST_BYTES), 0);
        } else if unread == 0 && size > KEPT_BYTES {
            self.bytes = vec![0; KEPT_BYTES];
        }
        &mut self.bytes[self.end..]
    }

    pub(super) fn filled(&mut self, count: usize) {
        self.end += count;
        let unwanted = std::mem::take(&mut self.unwanted);
        self.skip(unwanted);
    }
}

impl Index<Range<usize>> for Input {
    type Output = [u8];

    fn index(&self, body: Range<usize>) -> &[u8] {
        &self.bytes[body]
    }
}
