//! The server's certificate and key.

use std::fmt::Display;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{NoServerSessionStorage, WantsServerCert};
use rustls::{ConfigBuilder, ServerConfig, ServerConnection};

use crate::error::{Error, Result, SqlState};

/// Loaded by the postmaster and inherited by backends. It holds no random state to share by fork.
#[derive(Clone)]
pub struct TlsAcceptor(Arc<ServerConfig>);

impl TlsAcceptor {
    /// Reads a certificate chain and its unencrypted key, both in PEM.
    pub fn load(certificate_file: &Path, key_file: &Path) -> Result<Self> {
        let bad_certificate =
            |cause: &dyn Display| unusable("ssl_cert_file", certificate_file, cause);
        let bad_key = |cause: &dyn Display| unusable("ssl_key_file", key_file, cause);

        let chain: Vec<_> = CertificateDer::pem_file_iter(certificate_file)
            .and_then(Iterator::collect)
            .map_err(|cause| bad_certificate(&cause))?;
        if chain.is_empty() {
            return Err(bad_certificate(&"it holds no certificate"));
        }
        let metadata = fs::metadata(key_file).map_err(|cause| bad_key(&cause))?;
        // As in PostgreSQL, root may share a key with a group, which is how distributions do it.
        let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
        if metadata.mode() & forbidden != 0 {
            return Err(bad_key(&"it has group or world access")
                .with_hint(format!("Run: chmod 600 {}", key_file.display())));
        }
        let key = PrivateKeyDer::from_pem_file(key_file).map_err(|cause| bad_key(&cause))?;
        builder().with_single_cert(chain, key).map(Self::new).map_err(|cause| bad_key(&cause))
    }

    fn new(mut config: ServerConfig) -> Self {
        // A session would be remembered by a process that ends with it.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        Self(Arc::new(config))
    }

    #[cfg(test)]
    pub(super) fn without_certificate() -> Self {
        let resolver = rustls::server::ResolvesServerCertUsingSni::new();
        Self::new(builder().with_cert_resolver(Arc::new(resolver)))
    }

    pub(super) fn accept(&self) -> Result<ServerConnection> {
        ServerConnection::new(Arc::clone(&self.0)).map_err(|cause| {
            Error::new(SqlState::CONNECTION_FAILURE, format!("could not start TLS: {cause}"))
        })
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
fn builder() -> ConfigBuilder<ServerConfig, WantsServerCert> {
    ServerConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("ring supports TLS 1.2 and 1.3")
        .with_no_client_auth()
}

fn unusable(setting: &str, file: &Path, cause: &dyn Display) -> Error {
    let message = format!("could not use {setting} \"{}\": {cause}", file.display());
    Error::new(SqlState::CONFIG_FILE_ERROR, message)
        .with_hint("Give a PEM certificate and its unencrypted key, or set ssl = off.")
}
