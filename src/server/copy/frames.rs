//! The bytes of a run of CopyData messages as one stream.

use ampdb_bynet::yield_if_needed;
use ampdb_rows::{Code, Error, Result};

use super::malformed;
use crate::limits;
use crate::net::Wire;
use crate::protocol::frontend::{Reader, tag};

/// From this size up, a system call of its own costs less than a copy out of the read buffer.
const DIRECT_BYTES: usize = 32 << 10;
/// How far to read ahead for a header between messages that large.
const PEEK_BYTES: usize = 2 << 10;

pub struct CopyStream<'a> {
    wire: &'a mut Wire,
    /// What is left of the current message.
    left: usize,
    read_ahead: usize,
    done: bool,
}

impl CopyStream<'_> {
    pub fn new(wire: &mut Wire) -> CopyStream<'_> {
        CopyStream { wire, left: 0, read_ahead: PEEK_BYTES, done: false }
    }

    /// Fills the buffer unless CopyDone comes first, and gives the number of bytes read.
    pub async fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < into.len() && !self.is_at_end().await? {
            let wanted = self.left.min(into.len() - filled);
            let target = &mut into[filled..filled + wanted];
            let buffered = self.wire.input.unread();
            let count = if !buffered.is_empty() {
                let count = wanted.min(buffered.len());
                target[..count].copy_from_slice(&buffered[..count]);
                self.wire.input.skip(count);
                count
            } else if wanted >= DIRECT_BYTES {
                self.wire.link.read(target).await?
            } else {
                self.wire.fill_at_most(wanted.saturating_add(self.read_ahead)).await?;
                0
            };
            filled += count;
            self.left -= count;
            yield_if_needed().await;
        }
        Ok(filled)
    }

    /// `what` names the bytes, for the error if the data ends first.
    pub async fn read_exact(&mut self, into: &mut [u8], what: &str) -> Result<()> {
        match self.read(into).await? == into.len() {
            true => Ok(()),
            false => Err(malformed(format!("the COPY data ends before {what} is complete"))),
        }
    }

    /// Waits for more data or for CopyDone, and tells which came.
    pub async fn is_at_end(&mut self) -> Result<bool> {
        while self.left == 0 && !self.done {
            if !self.next_message()? {
                self.wire.fill_at_most(self.read_ahead).await?;
                yield_if_needed().await;
            }
        }
        Ok(self.done)
    }

    /// Takes up the next message, if enough of it has arrived.
    fn next_message(&mut self) -> Result<bool> {
        let input = &mut self.wire.input;
        let Some(header) = input.header()? else { return Ok(false) };
        if header.tag == tag::COPY_DATA {
            input.skip_header();
            self.left = header.body_bytes;
            self.read_ahead = if self.left >= 2 * DIRECT_BYTES { PEEK_BYTES } else { usize::MAX };
            return Ok(true);
        }
        limits::check_message(header, limits::MESSAGE_BYTES)?;
        let Some(body) = input.body(header) else { return Ok(false) };
        match header.tag {
            tag::COPY_DONE => self.done = true,
            // Drivers send these after any statement, before they know that it is a COPY.
            tag::SYNC | tag::FLUSH => {}
            tag::COPY_FAIL => {
                let reason = Reader(&input[body]).string()?;
                return Err(Error::new(Code::Cancelled, format!("the client gave up the COPY: {reason}")));
            }
            other => {
                let message = format!("message {:?} came in the middle of a COPY", other as char);
                return Err(Error::new(Code::BrokenStream, message));
            }
        }
        Ok(true)
    }
}

impl Drop for CopyStream<'_> {
    /// After an error, the connection goes on from the next message.
    fn drop(&mut self) {
        self.wire.input.skip(self.left);
    }
}
