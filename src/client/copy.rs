//! COPY in both directions.

use std::io::{self, Read};

use bytes::BufMut;

use crate::{Connection, Error, Message, Result, frontend};

/// Large enough that framing costs nothing, and far below any server's limit on a message.
const MESSAGE_BYTES: usize = 1 << 20;
/// Less data than this waits for more, to save system calls.
const GATHERED_BYTES: usize = 48 << 10;

impl Connection {
    /// Starts a `COPY ... FROM STDIN`. After any error the copy is over and the connection usable.
    pub fn copy_in(&mut self, sql: &str) -> Result<()> {
        match self.start_copy(sql)? {
            Message::CopyInResponse(_) => Ok(()),
            _ => Err(Error::Unexpected("did not start to copy in")),
        }
    }

    pub fn copy_data(&mut self, data: &[u8]) -> Result<()> {
        for piece in data.chunks(MESSAGE_BYTES) {
            self.output.put_u8(b'd');
            self.output.put_u32(piece.len() as u32 + 4);
            if piece.len() + self.output.len() < GATHERED_BYTES {
                self.output.extend_from_slice(piece);
                return Ok(());
            }
            self.send_all(piece)?;
        }
        // The server refuses bad data at once, so there is no need to send it the rest.
        self.read_some()?;
        self.buffered().map(drop).map_err(|error| {
            frontend::copy_done(&mut self.output);
            self.recover(error)
        })
    }

    /// Ends the copy, and returns the server's count of rows.
    pub fn copy_done(&mut self) -> Result<u64> {
        frontend::copy_done(&mut self.output);
        self.copy_count()
    }

    /// Ends the copy with an error, so that it stores nothing.
    pub fn copy_fail(&mut self) -> Result<()> {
        frontend::copy_fail("the client gave up", &mut self.output)?;
        match self.finish(drop) {
            Ok(()) | Err(Error::Server(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Starts a `COPY ... TO STDOUT`.
    pub fn copy_out(&mut self, sql: &str) -> Result<CopyOut<'_>> {
        match self.start_copy(sql)? {
            Message::CopyOutResponse(_) => Ok(CopyOut { connection: self, unread: 0, rows: None }),
            _ => Err(Error::Unexpected("did not start to copy out")),
        }
    }

    fn start_copy(&mut self, sql: &str) -> Result<Message> {
        frontend::query(sql, &mut self.output)?;
        self.receive().map_err(|error| self.recover(error))
    }

    fn copy_count(&mut self) -> Result<u64> {
        let mut count = None;
        self.finish(|message| {
            if let Message::CommandComplete(body) = message {
                count = body.tag().ok().and_then(crate::tag_count);
            }
        })?;
        count.ok_or(Error::Unexpected("did not say how many rows it copied"))
    }
}

/// The data of a `COPY ... TO STDOUT`. A long message goes from the socket straight to the reader's buffer.
pub struct CopyOut<'a> {
    connection: &'a mut Connection,
    /// What is left of the current message.
    unread: usize,
    rows: Option<u64>,
}

impl CopyOut<'_> {
    /// False once the statement has succeeded.
    fn has_more(&mut self) -> Result<bool> {
        while self.unread == 0 && self.rows.is_none() {
            match self.connection.start_copy_data() {
                Ok(Some(length)) => self.unread = length,
                Ok(None) => self.rows = Some(self.connection.copy_count()?),
                Err(error) => return Err(self.connection.recover(error)),
            }
        }
        Ok(self.unread > 0)
    }

    /// Skips what is left, and returns the server's count of rows.
    pub fn finish(mut self) -> Result<u64> {
        while self.has_more()? {
            self.unread -= self.connection.read_raw(&mut [0; 4096][..self.unread.min(4096)])?;
        }
        Ok(self.rows.unwrap_or_default())
    }
}

impl Read for CopyOut<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() || !self.has_more().map_err(io::Error::other)? {
            return Ok(0);
        }
        let most = buffer.len().min(self.unread);
        let count = self.connection.read_raw(&mut buffer[..most]).map_err(io::Error::other)?;
        self.unread -= count;
        Ok(count)
    }
}
