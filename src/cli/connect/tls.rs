//! TLS with libpq's `sslmode`s and files.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ClientConfig;
use rustls::sign::SingleCertAndKey;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::conninfo::Keywords;
use super::verifier::{Roots, ServerVerifier};
use crate::error::{Error, Result, SqlState};
use crate::wire::certificates::{self, LoadError};

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub struct TlsSettings {
    pub mode: SslMode,
    /// `None` stands for the system's roots.
    roots_file: Option<PathBuf>,
    certificate_file: PathBuf,
    key_file: PathBuf,
}

impl TlsSettings {
    /// Removes its own keywords from `keywords`.
    pub fn take(keywords: &mut Keywords, home: &Path) -> Result<Self, String> {
        let mut file = |keyword: &str, default: &str| {
            keywords.remove(keyword).map_or(home.join(".postgresql").join(default), PathBuf::from)
        };
        let roots_file = Some(file("sslrootcert", "root.crt")).filter(|file| file != "system");
        let (certificate_file, key_file) =
            (file("sslcert", "postgresql.crt"), file("sslkey", "postgresql.key"));
        let mode = match keywords.remove("sslmode").as_deref() {
            None if roots_file.is_none() => SslMode::VerifyFull,
            Some("disable") => SslMode::Disable,
            Some("allow") => SslMode::Allow,
            Some("prefer") | None => SslMode::Prefer,
            Some("require") => SslMode::Require,
            Some("verify-ca") => SslMode::VerifyCa,
            Some("verify-full") => SslMode::VerifyFull,
            Some(other) => {
                return Err(format!(
                    "sslmode is {other:?}: use disable, allow, prefer, require, verify-ca or verify-full"
                ));
            }
        };
        // Anyone can get a public authority to sign a certificate for a name of their own.
        if roots_file.is_none() && mode != SslMode::VerifyFull {
            return Err("sslrootcert=system needs sslmode=verify-full".into());
        }
        Ok(Self { mode, roots_file, certificate_file, key_file })
    }

    /// Reads the files.
    pub fn connector(&self) -> Result<MakeRustlsConnect> {
        let provider = certificates::provider();
        let verifier = ServerVerifier {
            roots: self.roots()?,
            check_name: self.mode == SslMode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring supports TLS 1.2 and 1.3")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = if self.certificate_file.exists() {
            let identity = certificates::load_identity(&self.certificate_file, &self.key_file);
            let identity = identity.map_err(|error| match error {
                LoadError::Certificate(cause) => unusable("sslcert", &self.certificate_file, cause),
                LoadError::Key(cause) => unusable("sslkey", &self.key_file, cause),
            })?;
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        } else {
            builder.with_no_client_auth()
        };
        config.alpn_protocols = vec![certificates::ALPN_PROTOCOL.to_vec()];
        Ok(MakeRustlsConnect::new(config))
    }

    /// As in libpq, a file of roots is used in every mode if it exists.
    fn roots(&self) -> Result<Option<Roots>> {
        let certificates = match &self.roots_file {
            None => rustls_native_certs::load_native_certs().certs,
            Some(file) if self.mode < SslMode::VerifyCa && !file.exists() => return Ok(None),
            Some(file) => certificates::load_certificates(file).map_err(|cause| {
                unusable("sslrootcert", file, cause).with_hint(
                    "Name the certificate of the server's authority in PGSSLROOTCERT, or use \
                     sslrootcert=system.",
                )
            })?,
        };
        Ok(Some(Roots::new(certificates)))
    }
}

fn unusable(keyword: &str, file: &Path, cause: impl Display) -> Error {
    let message = format!("could not use {keyword} \"{}\": {cause}", file.display());
    Error::new(SqlState::CONFIG_FILE_ERROR, message)
}
