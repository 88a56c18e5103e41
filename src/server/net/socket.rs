//! A non-blocking stream socket on a glommio executor.

use std::io::{self, IoSlice};
use std::os::fd::{AsRawFd, OwnedFd};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{AsyncRead, AsyncWrite};
use glommio::io::{PollState, PollableFd};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown};

/// Waits until a listening socket or an epoll instance has something to give.
pub async fn readable(descriptor: &impl AsRawFd) -> io::Result<()> {
    Ok(PollableFd::new(descriptor.as_raw_fd())?.readable().await?)
}

/// TCP or Unix. Reads go straight into the caller's buffer, and io_uring only reports readiness.
pub struct Socket {
    // Declared first, so that the polls are cancelled before the descriptor is closed.
    read_poll: PollState,
    write_poll: PollState,
    /// The last read emptied the socket, so trying again at once would waste a system call.
    drained: bool,
    descriptor: PollableFd<OwnedFd>,
}

impl Socket {
    pub fn new(descriptor: OwnedFd) -> io::Result<Socket> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        Ok(Socket {
            read_poll: PollState::new(),
            write_poll: PollState::new(),
            drained: false,
            descriptor: PollableFd::new(descriptor)?,
        })
    }

    fn poll_send(
        &mut self,
        context: &mut Context<'_>,
        send: impl Fn(&OwnedFd) -> Result<usize, Errno>,
    ) -> Poll<io::Result<usize>> {
        loop {
            match send(self.descriptor.get_ref()) {
                Err(Errno::AGAIN) => ready!(self.descriptor.poll_writable(context, &mut self.write_poll))?,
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
                ready!(socket.descriptor.poll_readable(context, &mut socket.read_poll))?;
            }
            match rustix::net::recv(socket.descriptor.get_ref(), &mut *into, RecvFlags::empty()) {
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
        Poll::Ready(Ok(rustix::net::shutdown(self.descriptor.get_ref(), Shutdown::Write)?))
    }
}
