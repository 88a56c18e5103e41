//! PostgreSQL's protocol, served on the AMPs' own executors.
//!
//! AMP 0 accepts connections and deals them out. Each then stays on its AMP as one task, which reads
//! messages, calls its SQL session and writes the replies.

mod clients;
mod connection;
mod copy;
mod limits;
mod listener;
mod metrics;
mod net;
mod protocol;
mod stream;

use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ampdb_bynet::{Priority, spawn};
use ampdb_engine::Engine;
use ampdb_rows::Result;
use futures::FutureExt;
use futures::future::{AbortHandle, abortable};
use futures_rustls::{pki_types, rustls};

use crate::clients::Clients;
use crate::connection::Access;
pub use crate::listener::Listener;
pub use crate::net::Tls;
#[doc(hidden)]
pub use crate::{copy::fuzz::fuzz_copy, protocol::fuzz::fuzz_protocol};

/// The first user, and the first database.
const DBC: &str = "dbc";

#[derive(Clone)]
pub struct Config {
    pub max_connections: usize,
    /// From a connection's start to its checked password.
    pub login_timeout: Duration,
    /// How long `stop` lets running statements and open transactions go on.
    pub drain_timeout: Duration,
}

impl Default for Config {
    fn default() -> Config {
        Config {
            max_connections: 2000,
            login_timeout: Duration::from_secs(10),
            drain_timeout: Duration::from_secs(10),
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}")]
    Listen {
        address: SocketAddr,
        #[source]
        cause: io::Error,
    },
    #[error("{0} is not a loopback address, so it needs TLS: give --tls-cert and --tls-key")]
    NeedsTls(SocketAddr),
    #[error("cannot read {}", path.display())]
    Pem {
        path: PathBuf,
        #[source]
        cause: pki_types::pem::Error,
    },
    #[error("cannot use the TLS certificate and key")]
    Tls(#[from] rustls::Error),
    #[error("cannot watch connections")]
    Watch(#[source] io::Error),
}

/// An engine and its connections. Its methods block, so they are not for an AMP's thread.
pub struct Server {
    engine: Engine,
    clients: Arc<Clients>,
    listeners: Vec<AbortHandle>,
}

impl Server {
    /// Nothing can reach it until `accept` or `connect_local` is called.
    pub fn start(engine: Engine, config: Config) -> Result<Server, StartError> {
        let clients = Arc::new(Clients::new(config, engine.amps()).map_err(StartError::Watch)?);
        let watched = clients.clone();
        engine.run_on(0, || async { spawn(Priority::Latency, watched.watch_hang_ups()) });
        Ok(Server { engine, clients, listeners: Vec::new() })
    }

    /// Whether `dbc` has yet to be given a password.
    pub fn needs_password(&self) -> bool {
        self.engine.run_on(0, || async { ampdb_sql::verifier(DBC).is_none() })
    }

    pub fn set_first_password(&self, password: &str) -> Result<()> {
        let password = password.to_owned();
        self.engine.run_on(0, || async move { ampdb_sql::set_first_password(&password).await })
    }

    pub fn accept(&mut self, listener: Listener) {
        let clients = self.clients.clone();
        self.listen(|| listener.run(clients));
    }

    /// Serves `/metrics` and `/health` over HTTP, and gives the address with its port.
    pub fn serve_metrics(&mut self, address: SocketAddr) -> Result<SocketAddr, StartError> {
        let ((socket, address), clients) = (listener::bind(address)?, self.clients.clone());
        self.listen(|| metrics::serve(socket, clients));
        Ok(address)
    }

    fn listen<F: Future<Output = ()> + 'static>(&mut self, start: impl FnOnce() -> F + Send + 'static) {
        self.listeners.push(self.engine.run_on(0, || async {
            let (task, handle) = abortable(start());
            spawn(Priority::Latency, task.map(drop));
            handle
        }));
    }

    /// A connection within the process, on which the login needs no password.
    pub fn connect_local(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let clients = self.clients.clone();
        self.engine.run_on(0, || async move { clients.deal(ours.into(), Access::Local, "local".into()) })?;
        Ok(theirs)
    }

    /// Stops listening, drains the connections, and stops the engine.
    pub fn stop(self) -> Result<()> {
        self.listeners.iter().for_each(AbortHandle::abort);
        let clients = self.clients;
        self.engine.run_on(0, || async move { clients.drain().await });
        self.engine.stop()
    }
}
