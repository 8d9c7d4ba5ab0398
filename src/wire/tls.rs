//! The server's certificate and key.

use std::path::Path;
use std::sync::Arc;

use rustls::server::{NoServerSessionStorage, ResolvesServerCert};
use rustls::sign::SingleCertAndKey;
use rustls::{ServerConfig, ServerConnection};

use super::certificates::{self, LoadError};
use crate::error::{Error, Result, SqlState};

/// Loaded by the postmaster and inherited by backends. It holds no random state to share by fork.
#[derive(Clone)]
pub struct TlsAcceptor(Arc<ServerConfig>);

impl TlsAcceptor {
    /// Reads a certificate chain and its unencrypted key, both in PEM.
    pub fn load(certificate_file: &Path, key_file: &Path) -> Result<Self> {
        match certificates::load_identity(certificate_file, key_file) {
            Ok(identity) => Ok(Self::new(SingleCertAndKey::from(identity))),
            Err(LoadError::Certificate(cause)) => {
                Err(unusable("ssl_cert_file", certificate_file, &cause))
            }
            Err(LoadError::Key(cause)) => Err(unusable("ssl_key_file", key_file, &cause)),
        }
    }

    fn new(identity: impl ResolvesServerCert + 'static) -> Self {
        let mut config = ServerConfig::builder_with_provider(certificates::provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports TLS 1.2 and 1.3")
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(identity));
        // A session would be remembered by a process that ends with it.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config.alpn_protocols = vec![certificates::ALPN_PROTOCOL.to_vec()];
        Self(Arc::new(config))
    }

    #[cfg(test)]
    pub(super) fn without_certificate() -> Self {
        Self::new(rustls::server::ResolvesServerCertUsingSni::new())
    }

    pub(super) fn accept(&self) -> Result<ServerConnection> {
        ServerConnection::new(Arc::clone(&self.0)).map_err(|cause| {
            Error::new(SqlState::CONNECTION_FAILURE, format!("could not start TLS: {cause}"))
        })
    }
}

fn unusable(setting: &str, file: &Path, cause: &str) -> Error {
    let message = format!("could not use {setting} \"{}\": {cause}", file.display());
    Error::new(SqlState::CONFIG_FILE_ERROR, message)
        .with_hint("Give a PEM certificate and its unencrypted key, or set ssl = off.")
}
