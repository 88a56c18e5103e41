//! One connection. Its socket never blocks, so an event loop can drive many; the calls that wait use `poll`.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, BytesMut};
use postgres_protocol::message::backend::{DataRowBody, RowDescriptionBody};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio_postgres::fallible_iterator::FallibleIterator;

use crate::address::Socket;
use crate::{Address, Error, Message, Notice, Result, frontend};

const READ_BYTES: usize = 256 * 1024;
/// How often a waiting call looks at the interrupt flag, and repeats its request to cancel.
const INTERRUPT_CHECK: Duration = Duration::from_millis(100);

/// A result in text form. `None` is NULL.
pub type Rows = Vec<Vec<Option<String>>>;

/// A column of a result, with its type as PostgreSQL names it.
pub struct Field {
    pub name: String,
    pub oid: u32,
    pub modifier: i32,
}

impl Field {
    pub fn list(description: &RowDescriptionBody) -> Result<Vec<Field>> {
        let fields = description.fields().map(|field| {
            Ok(Field {
                name: field.name().to_owned(),
                oid: field.type_oid(),
                modifier: field.type_modifier(),
            })
        });
        Ok(fields.collect()?)
    }
}

pub struct Connection {
    /// Messages that are yet to be sent. Append to it with [`frontend`].
    pub output: BytesMut,
    pub(crate) key: (i32, i32),
    address: Address,
    socket: Box<dyn Socket>,
    input: BytesMut,
    read_buffer: Box<[u8]>,
    /// TLS holds bytes that the socket has not taken yet.
    unflushed: bool,
    in_transaction: bool,
    notices: Vec<Notice>,
    interrupt: Option<Arc<AtomicBool>>,
    cancelled_at: Option<Instant>,
}

impl Connection {
    pub(crate) fn new(address: &Address) -> Result<Connection> {
        let socket = address.open()?;
        rustix::io::ioctl_fionbio(socket.descriptor(), true).map_err(io::Error::from)?;
        Ok(Connection {
            output: BytesMut::new(),
            key: (0, 0),
            address: address.clone(),
            socket,
            input: BytesMut::new(),
            read_buffer: vec![0; READ_BYTES].into(),
            unflushed: false,
            in_transaction: false,
            notices: Vec::new(),
            interrupt: None,
            cancelled_at: None,
        })
    }

    /// While `flag` is set, a call that waits asks the server to cancel the statement.
    pub fn cancel_on(&mut self, flag: Option<Arc<AtomicBool>>) {
        self.interrupt = flag;
    }

    /// Asks the server, over a second socket, to cancel the running statement.
    pub fn cancel(&self) -> Result<()> {
        let mut request = BytesMut::new();
        frontend::cancel_request(self.key.0, self.key.1, &mut request);
        let mut socket = self.address.open()?;
        socket.write_all(&request)?;
        socket.flush()?;
        // The server hangs up once it has acted. Without the wait, the next statement could be the one hit.
        let _ = socket.read(&mut [0]);
        Ok(())
    }

    pub fn in_transaction(&self) -> bool {
        self.in_transaction
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    /// Runs statements and returns their rows.
    pub fn query(&mut self, sql: &str) -> Result<Rows> {
        frontend::query(sql, &mut self.output)?;
        let mut rows = Rows::new();
        self.finish(|message| {
            if let Message::DataRow(row) = message {
                let text = |field: &[u8]| String::from_utf8_lossy(field).into_owned();
                rows.push(fields(&row).map(|field| field.map(text)).collect());
            }
        })?;
        Ok(rows)
    }

    /// Runs a query for a single value.
    pub fn value(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.query(sql)?.into_iter().flatten().next().flatten())
    }

    /// The columns that a query would return.
    pub fn describe(&mut self, sql: &str) -> Result<Vec<Field>> {
        frontend::parse("", sql, [], &mut self.output)?;
        frontend::describe(b'S', "", &mut self.output)?;
        frontend::sync(&mut self.output);
        let mut fields = Ok(Vec::new());
        self.finish(|message| {
            if let Message::RowDescription(body) = message {
                fields = Field::list(&body);
            }
        })?;
        fields
    }

    /// Passes on messages until the server is ready again. An error is returned only then, so that
    /// the connection stays usable.
    pub fn finish(&mut self, mut each: impl FnMut(Message)) -> Result<()> {
        loop {
            match self.receive() {
                Ok(Message::ReadyForQuery(_)) => return Ok(()),
                Ok(message) => each(message),
                Err(error) => return Err(self.recover(error)),
            }
        }
    }

    /// After a server's error, skips to where the server is ready again. Returns the same error.
    pub fn recover(&mut self, error: Error) -> Error {
        // A fatal error is followed by a closed socket, and says more than that does.
        while matches!(error, Error::Server(_))
            && !matches!(self.receive(), Ok(Message::ReadyForQuery(_)) | Err(Error::Lost(_)))
        {}
        error
    }

    /// Sends the output and waits for one message.
    pub fn receive(&mut self) -> Result<Message> {
        loop {
            if let Some(message) = self.buffered()? {
                return Ok(message);
            }
            self.send_some()?;
            self.wait()?;
        }
    }

    /// The next message that has already been read. An ErrorResponse comes as [`Error::Server`].
    pub fn buffered(&mut self) -> Result<Option<Message>> {
        while let Some(message) = Message::parse(&mut self.input)? {
            if let Some(message) = self.filter(message)? {
                return Ok(Some(message));
            }
        }
        Ok(None)
    }

    /// Keeps back the messages that can come at any time.
    fn filter(&mut self, message: Message) -> Result<Option<Message>> {
        match &message {
            Message::ErrorResponse(body) => return Err(Notice::parse(body.fields())?.into()),
            Message::NoticeResponse(body) => self.notices.push(Notice::parse(body.fields())?),
            Message::ParameterStatus(_) | Message::NotificationResponse(_) => {}
            Message::ReadyForQuery(ready) => {
                self.in_transaction = ready.status() != b'I';
                return Ok(Some(message));
            }
            _ => return Ok(Some(message)),
        }
        Ok(None)
    }

    /// Takes the header of the next CopyData and gives its length, or gives `None` at the end of the data.
    pub(crate) fn start_copy_data(&mut self) -> Result<Option<usize>> {
        loop {
            match self.input[..] {
                [b'd', a, b, c, d, ..] => {
                    self.input.advance(5);
                    return Ok(Some((u32::from_be_bytes([a, b, c, d]) as usize).saturating_sub(4)));
                }
                [] | [b'd', ..] => self.wait()?,
                _ => {
                    match Message::parse(&mut self.input)?.map(|message| self.filter(message)).transpose()? {
                        Some(Some(_)) => return Ok(None),
                        Some(None) => {}
                        None => self.wait()?,
                    }
                }
            }
        }
    }

    /// Waits for some bytes of a message whose header has been taken.
    pub(crate) fn read_raw(&mut self, buffer: &mut [u8]) -> Result<usize> {
        while self.input.is_empty() {
            match without_waiting(self.socket.read(buffer))? {
                Some(count @ 1..) => return Ok(count),
                _ => self.wait()?,
            }
        }
        let count = buffer.len().min(self.input.len());
        self.input.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }

    /// Reads what has arrived, without waiting.
    pub fn read_some(&mut self) -> Result<()> {
        match without_waiting(self.socket.read(&mut self.read_buffer))? {
            Some(0) => return Err(io::Error::from(ErrorKind::UnexpectedEof).into()),
            Some(count) => self.input.extend_from_slice(&self.read_buffer[..count]),
            None => {}
        }
        Ok(())
    }

    /// Sends as much of the output as the socket takes without waiting.
    pub fn send_some(&mut self) -> Result<()> {
        while !self.output.is_empty() {
            let Some(count @ 1..) = without_waiting(self.socket.write(&self.output))? else { break };
            self.output.advance(count);
        }
        self.unflushed = without_waiting(self.socket.flush())?.is_none();
        Ok(())
    }

    /// Sends the output and then `data`, which is not copied.
    pub(crate) fn send_all(&mut self, mut data: &[u8]) -> Result<()> {
        loop {
            self.send_some()?;
            if self.output.is_empty() && !data.is_empty() {
                data = &data[without_waiting(self.socket.write(data))?.unwrap_or(0)..];
            }
            if self.output.is_empty() && data.is_empty() {
                return Ok(());
            }
            self.unflushed = true;
            self.wait()?;
        }
    }

    /// What an event loop should wait for.
    pub fn interest(&self) -> PollFd<'_> {
        let sending = self.unflushed || !self.output.is_empty();
        let flags = if sending { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        PollFd::from_borrowed_fd(self.socket.descriptor(), flags)
    }

    /// Reads while it waits to write, so that two full sockets cannot deadlock.
    fn wait(&mut self) -> Result<()> {
        let interrupted = self.interrupt.as_ref().is_some_and(|flag| flag.load(Ordering::Relaxed));
        if interrupted && self.cancelled_at.is_none_or(|at| at.elapsed() >= INTERRUPT_CHECK) {
            self.cancel()?;
            self.cancelled_at = Some(Instant::now());
        }
        // TLS decrypts whole records, so `read_raw` can leave bytes behind that `poll` does not see.
        if !self.socket.holds_input() {
            let timeout = self.interrupt.as_ref().and_then(|_| Timespec::try_from(INTERRUPT_CHECK).ok());
            without_waiting(poll(&mut [self.interest()], timeout.as_ref()).map_err(io::Error::from))?;
        }
        self.read_some()
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        frontend::terminate(&mut self.output);
        // A courtesy: a closed socket ends the session just as well.
        let _ = self.send_some();
    }
}

fn without_waiting<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        result => result.map(Some),
    }
}

/// A row's values. `None` is NULL.
pub fn fields(row: &DataRowBody) -> impl Iterator<Item = Option<&[u8]>> {
    row.ranges().iterator().map_while(Result::ok).map(|range| range.map(|range| &row.buffer()[range]))
}
