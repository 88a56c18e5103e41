//! The daemon's certificate.

use std::path::Path;
use std::sync::Arc;

use futures_rustls::TlsAcceptor;
use futures_rustls::pki_types::pem::PemObject;
use futures_rustls::pki_types::{CertificateDer, PrivateKeyDer};
use futures_rustls::rustls::ServerConfig;

use crate::StartError;

#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Reads a certificate chain and its private key, both in PEM form.
    pub fn load(certificate: &Path, key: &Path) -> Result<Tls, StartError> {
        let unreadable = |path: &Path, cause| StartError::Pem { path: path.to_owned(), cause };
        let chain = CertificateDer::pem_file_iter(certificate)
            .and_then(Iterator::collect)
            .map_err(|cause| unreadable(certificate, cause))?;
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable(key, cause))?;
        #[expect(deprecated, reason = "ring is the provider that builds with only a C compiler")]
        let mut config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key)?;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Ok(Tls(Arc::new(config).into()))
    }

    pub(super) fn acceptor(&self) -> &TlsAcceptor {
        &self.0
    }
}
