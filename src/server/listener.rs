//! The listening socket.

use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use ampdb_bynet::{sleep, yield_if_needed};
use rustix::net::sockopt;

use crate::clients::Clients;
use crate::connection::Access;
use crate::net::readable;
use crate::{StartError, Tls};

const BACKLOG: i32 = 4096;
/// A client whose machine has vanished is given up after about two minutes, with its locks.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(60);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(7);

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    access: Access,
}

impl Listener {
    /// On any address but loopback, TLS must be given and every client must use it.
    pub fn bind(address: SocketAddr, tls: Option<Tls>) -> Result<Listener, StartError> {
        let access = match (tls, address.ip().to_canonical().is_loopback()) {
            (None, true) => Access::Plain,
            (None, false) => return Err(StartError::NeedsTls(address)),
            (Some(tls), loopback) => Access::Tls { tls, required: !loopback },
        };
        let (socket, address) = bind(address)?;
        Ok(Listener { socket, address, access })
    }

    /// With the port that the kernel chose, if 0 was asked for.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub(crate) async fn run(self, clients: Arc<Clients>) {
        loop {
            let (stream, peer) = accept(&self.socket).await;
            if let Err(error) = clients.deal(stream.into(), self.access.clone(), peer.to_string()) {
                tracing::warn!(%peer, %error, "cannot serve a connection");
            }
        }
    }
}

pub fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), StartError> {
    let bind = || {
        let socket = TcpListener::bind(address)?;
        socket.set_nonblocking(true)?;
        rustix::net::listen(&socket, BACKLOG)?;
        // Accepted sockets inherit these.
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, KEEPALIVE_IDLE)?;
        sockopt::set_tcp_keepintvl(&socket, KEEPALIVE_INTERVAL)?;
        let bound = socket.local_addr()?;
        Ok((socket, bound))
    };
    bind().map_err(|cause| StartError::Listen { address, cause })
}

pub async fn accept(socket: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        yield_if_needed().await;
        let waited = match socket.accept() {
            Ok(accepted) => return accepted,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => readable(socket).await,
            Err(error) => Err(error),
        };
        // Most often the process is out of descriptors, and trying again at once would only spin.
        if let Err(error) = waited {
            tracing::warn!(%error, "cannot accept a connection");
            sleep(Duration::from_millis(100)).await;
        }
    }
}
