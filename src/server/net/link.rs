//! Reads and writes, plain or through TLS, that give way to the session's interrupt.

use std::io::{self, IoSlice};
use std::pin::pin;

use ampdb_engine::Interrupt;
use ampdb_rows::{Code, Error, Result};
use futures::future::{Either, select};
use futures::io::Cursor;
use futures::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, FutureExt};

use super::{Socket, Tls};

trait Transport: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Transport for T {}

/// Whether the error closes the connection, and not just its statement.
pub fn ends_connection(error: &Error) -> bool {
    matches!(error.code(), Code::Terminated | Code::ConnectionLost | Code::BrokenStream)
}

pub struct Link {
    transport: Box<dyn Transport>,
    /// Absent until the client has logged in.
    interrupt: Option<Interrupt>,
}

impl Link {
    pub fn new(socket: Socket) -> Link {
        Link { transport: Box::new(socket), interrupt: None }
    }

    /// If the handshake fails, the socket is closed.
    pub async fn encrypt(&mut self, tls: &Tls) -> Result<()> {
        let plain = std::mem::replace(&mut self.transport, Box::new(Cursor::new(Vec::new())));
        self.transport = Box::new(tls.acceptor().accept(plain).await.map_err(lost)?);
        Ok(())
    }

    pub fn obey(&mut self, interrupt: Interrupt) {
        self.interrupt = Some(interrupt);
    }

    pub fn check(&self) -> Result<()> {
        self.interrupt.as_ref().map_or(Ok(()), Interrupt::check)
    }

    /// Reads at least one byte. Any interrupt ends the wait, and no input is lost by it.
    pub async fn read(&mut self, into: &mut [u8]) -> Result<usize> {
        self.check()?;
        let read = self.transport.read(into);
        let read = match &self.interrupt {
            None => read.await,
            Some(interrupt) => match select(read, pin!(interrupt.wait())).await {
                Either::Left((read, _)) => read,
                Either::Right((error, _)) => return Err(error),
            },
        };
        match read.map_err(lost)? {
            0 => Err(lost(io::ErrorKind::UnexpectedEof.into())),
            count => Ok(count),
        }
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        let transport = &mut self.transport;
        let write = async {
            transport.write_all(bytes).await?;
            transport.flush().await
        };
        finish(write, self.interrupt.as_ref()).await
    }

    /// Writes without first gathering the slices in one buffer. None may be empty.
    pub async fn write_slices(&mut self, mut slices: &mut [IoSlice<'_>]) -> Result<()> {
        let transport = &mut self.transport;
        let write = async {
            while !slices.is_empty() {
                let count = transport.write_vectored(slices).await?;
                IoSlice::advance_slices(&mut slices, count);
            }
            transport.flush().await
        };
        finish(write, self.interrupt.as_ref()).await
    }

    /// Sends what the socket takes of these last bytes without waiting, and closes it.
    pub fn close(mut self, bytes: &[u8]) {
        let farewell = async {
            self.transport.write_all(bytes).await?;
            self.transport.close().await
        };
        // The client may well be gone already.
        let _ = farewell.now_or_never();
    }
}

/// A write that stopped half way would break the framing. So a cancel request is put off until it
/// is done, and any other interrupt loses the connection.
async fn finish(write: impl Future<Output = io::Result<()>>, interrupt: Option<&Interrupt>) -> Result<()> {
    let mut write = pin!(write);
    let Some(interrupt) = interrupt else { return write.await.map_err(lost) };
    let mut put_off = None;
    loop {
        match select(write.as_mut(), pin!(interrupt.wait())).await {
            Either::Left((written, _)) => {
                if let Some(error) = put_off {
                    interrupt.raise(error);
                }
                return written.map_err(lost);
            }
            Either::Right((error, _)) if ends_connection(&error) => {
                return Err(Error::new(Code::ConnectionLost, "a reply was cut short").with_source(error));
            }
            Either::Right((error, _)) => {
                interrupt.clear();
                put_off = Some(error);
            }
        }
    }
}

fn lost(cause: io::Error) -> Error {
    Error::new(Code::ConnectionLost, "the connection to the client was lost").with_source(cause)
}
