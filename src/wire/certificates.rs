//! Reading the server's certificate and key.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, SubjectPublicKeyInfoDer};
use rustls::sign::CertifiedKey;
use x509_cert::Certificate;
use x509_cert::der::{self, Decode, Encode};

pub const ALPN_PROTOCOL: &[u8] = b"postgresql";

/// Which file is at fault, and how.
pub enum LoadError {
    Certificate(String),
    Key(String),
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The certificates in a PEM file, of which there must be at least one.
fn load_certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let certificates: Vec<_> = CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|cause| cause.to_string())?;
    if certificates.is_empty() { Err("it holds no certificate".into()) } else { Ok(certificates) }
}

/// Reads a certificate chain and its unencrypted key, both in PEM.
pub fn load_identity(certificate_file: &Path, key_file: &Path) -> Result<CertifiedKey, LoadError> {
    let chain = load_certificates(certificate_file).map_err(LoadError::Certificate)?;
    let certified = public_key(&chain[0]).map_err(|cause| {
        LoadError::Certificate(format!("it is not an X.509 certificate: {cause}"))
    })?;
    let key = load_key(key_file).map_err(LoadError::Key)?;
    let key = provider().key_provider.load_private_key(key);
    let key = key.map_err(|cause| LoadError::Key(cause.to_string()))?;
    if key.public_key().is_some_and(|own| own != certified) {
        let cause = format!("it is not the key of \"{}\"", certificate_file.display());
        return Err(LoadError::Key(cause));
    }
    Ok(CertifiedKey::new(chain, key))
}

fn load_key(file: &Path) -> Result<PrivateKeyDer<'static>, String> {
    let metadata = fs::metadata(file).map_err(|cause| cause.to_string())?;
    // As in PostgreSQL, root may share a key with a group, which is how distributions do it.
    let forbidden = if metadata.uid() == 0 { 0o037 } else { 0o077 };
    if metadata.mode() & forbidden != 0 {
        return Err("it has group or world access; run chmod 600 on it".into());
    }
    PrivateKeyDer::from_pem_file(file).map_err(|cause| cause.to_string())
}

/// Unlike rustls's own parser, this takes X.509 version 1, which `openssl x509 -req` makes.
fn public_key(certificate: &CertificateDer) -> der::Result<SubjectPublicKeyInfoDer<'static>> {
    let fields = Certificate::from_der(certificate)?.tbs_certificate;
    Ok(fields.subject_public_key_info.to_der()?.into())
}
