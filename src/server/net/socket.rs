//! A non-blocking stream socket on an AMP.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use ampdb_bynet::Readiness;
use futures::{AsyncRead, AsyncWrite};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};

/// Waits until a listening socket or an epoll instance has something to give.
pub async fn readable(descriptor: &impl AsRawFd) -> io::Result<()> {
    let readiness = Readiness::to_read(descriptor);
    poll_fn(|context| readiness.poll(context)).await
}

/// TCP or Unix. Reads go straight into the caller's buffer, and io_uring only reports readiness.
pub struct Socket {
    // Declared first, so that the polls are cancelled before the descriptor is closed.
    readable: Readiness,
    writable: Readiness,
    /// The last read emptied the socket, so trying again at once would waste a system call.
    drained: bool,
    descriptor: OwnedFd,
}

impl Socket {
    pub fn new(descriptor: OwnedFd) -> io::Result<Socket> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        let (readable, writable) = (Readiness::to_read(&descriptor), Readiness::to_write(&descriptor));
        Ok(Socket { readable, writable, drained: false, descriptor })
    }

    fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        send: impl Fn(&OwnedFd) -> Result<usize, Errno>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match send(&self.descriptor) {
                Err(Errno::AGAIN) => ready!(self.writable.poll(context))?,
                sent => return Poll::Ready(Ok(sent?)),
            }
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut [u8],
    ) -> Poll<io::Result<usize>> {
        let socket = self.get_mut();
        loop {
            if socket.drained {
                ready!(socket.readable.poll(context))?;
            }
            match rustix::net::recv(&socket.descriptor, &mut *into, RecvFlags::empty()) {
                Err(Errno::AGAIN) => socket.drained = true,
                received => {
                    let (count, _) = received?;
                    socket.drained = count < into.len();
                    return Poll::Ready(Ok(count));
                }
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.get_mut().poll_send(context, |socket| rustix::net::send(socket, bytes, SendFlags::NOSIGNAL))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.get_mut().poll_send(context, |socket| rustix::io::writev(socket, slices))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_close(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(rustix::net::shutdown(&self.descriptor, Shutdown::Write)?))
    }
}
