//! Where a server is, and opening a socket to it.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use bytes::BytesMut;
use postgres_protocol::message::frontend;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use tokio_postgres::config::{Config, Host, SslMode};

use crate::{Error, Result};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// A server, and who to be there. Its `Display` leaves the password out.
#[derive(Clone)]
pub struct Address {
    config: Config,
    /// Reaches a server inside this process.
    local: Option<Arc<dyn Fn() -> io::Result<UnixStream> + Send + Sync>>,
}

impl Address {
    /// Reads a libpq URL. A password that it leaves out comes from `AMPDB_PASSWORD`.
    pub fn parse(url: &str) -> Result<Address> {
        let mut config: Config = url.parse().map_err(Error::Url)?;
        if let (None, Some(password)) = (config.get_password(), env::var_os("AMPDB_PASSWORD")) {
            config.password(password.into_vec());
        }
        Ok(Address { config, local: None })
    }

    pub fn local(open: impl Fn() -> io::Result<UnixStream> + Send + Sync + 'static) -> Address {
        Address { config: Config::new(), local: Some(Arc::new(open)) }
    }

    pub(crate) fn user(&self) -> &str {
        self.config.get_user().unwrap_or("dbc")
    }

    pub(crate) fn password(&self) -> Result<&[u8]> {
        self.config.get_password().ok_or(Error::NoPassword)
    }

    pub(crate) fn startup_parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        [
            ("user", Some(self.user())),
            ("database", self.config.get_dbname()),
            ("options", self.config.get_options()),
            ("application_name", self.config.get_application_name().or(Some("ampdb"))),
            ("client_encoding", Some("UTF8")),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
    }

    fn port(&self) -> u16 {
        self.config.get_ports().first().copied().unwrap_or(5425)
    }

    fn host(&self) -> Host {
        let numeric = self.config.get_hostaddrs().first().map(|address| Host::Tcp(address.to_string()));
        numeric.or(self.config.get_hosts().first().cloned()).unwrap_or(Host::Tcp("127.0.0.1".into()))
    }

    /// Opens a blocking socket, with TLS where both sides want it.
    pub(crate) fn open(&self) -> Result<Box<dyn Socket>> {
        let socket = match (&self.local, self.host()) {
            (Some(open), _) => open().map(|socket| Box::new(socket) as Box<dyn Socket>),
            (None, Host::Unix(directory)) => {
                UnixStream::connect(directory.join(format!(".s.PGSQL.{}", self.port())))
                    .map(|socket| Box::new(socket) as Box<dyn Socket>)
            }
            (None, Host::Tcp(host)) => self.open_tcp(host),
        };
        socket.map_err(|source| Error::Connect { address: self.to_string(), source })
    }

    fn open_tcp(&self, host: String) -> io::Result<Box<dyn Socket>> {
        let mut socket = TcpStream::connect((host.as_str(), self.port()))?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
        if self.config.get_ssl_mode() == SslMode::Disable {
            return Ok(Box::new(socket));
        }
        let (mut request, mut answer) = (BytesMut::new(), [0]);
        frontend::ssl_request(&mut request);
        socket.write_all(&request)?;
        socket.read_exact(&mut answer)?;
        match (answer, self.config.get_ssl_mode()) {
            ([b'S'], _) => start_tls(socket, host).map_err(|error| {
                let fix = "to trust a private certificate, name its file in SSL_CERT_FILE";
                io::Error::new(error.kind(), format!("TLS failed: {error}; {fix}"))
            }),
            ([b'N'], SslMode::Prefer) => Ok(Box::new(socket)),
            _ => Err(io::Error::other("the server does not offer TLS")),
        }
    }
}

fn start_tls(mut socket: TcpStream, host: String) -> io::Result<Box<dyn Socket>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    #[expect(deprecated, reason = "ring is the provider that builds with only a C compiler")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let name = ServerName::try_from(host).map_err(io::Error::other)?;
    let mut tls = ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)?;
    tls.complete_io(&mut socket)?;
    Ok(Box::new(StreamOwned::new(tls, socket)))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.local, self.host()) {
            (Some(_), _) => f.write_str("the engine in this process"),
            (None, Host::Tcp(host)) => write!(f, "{host}:{}", self.port()),
            (None, Host::Unix(directory)) => write!(f, "{}:{}", directory.display(), self.port()),
        }
    }
}

pub(crate) trait Socket: Read + Write + Send {
    fn descriptor(&self) -> BorrowedFd<'_>;

    /// Whether a read would return at once with something that has already left the descriptor.
    fn holds_input(&self) -> bool {
        false
    }
}

impl Socket for TcpStream {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Socket for UnixStream {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.as_fd()
    }
}

impl Socket for StreamOwned<ClientConnection, TcpStream> {
    fn descriptor(&self) -> BorrowedFd<'_> {
        self.sock.as_fd()
    }

    fn holds_input(&self) -> bool {
        !self.conn.wants_read()
    }
}
