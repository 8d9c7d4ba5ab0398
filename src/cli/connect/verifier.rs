//! Checks a server's certificate by libpq's rules.
//!
//! rustls's own rules are the web's. They refuse what PostgreSQL's manual tells people to make: a
//! certificate that is its own root, that has its name only in the Common Name, or that is of
//! X.509 version 1.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use x509_cert::der::Decode;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::{Certificate, TbsCertificate, Version};

use crate::wire::certificates;

#[derive(Debug)]
pub struct Roots {
    certificates: Vec<CertificateDer<'static>>,
    store: RootCertStore,
}

impl Roots {
    pub fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Self { certificates, store }
    }
}

#[derive(Debug)]
pub struct ServerVerifier {
    /// With `None`, any certificate will do.
    pub roots: Option<Roots>,
    pub check_name: bool,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let fields = Certificate::from_der(certificate).map_err(bad_encoding)?.tbs_certificate;
        if roots.certificates.contains(certificate) {
            check_dates(&fields, now)?;
        } else if fields.issuer == fields.subject {
            return Err(CertificateError::UnknownIssuer.into());
        } else if fields.version == Version::V1 {
            return Err(Error::General(
                "the server's certificate is of X.509 version 1, so its issuer cannot be checked; \
                 issue it again with a subjectAltName, or add it to the sslrootcert file"
                    .into(),
            ));
        } else {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let (store, algorithms) = (&roots.store, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                store,
                intermediates,
                now,
                algorithms,
            )?;
        }
        if self.check_name && !is_for_host(&fields, host)? {
            return Err(CertificateError::NotValidForName.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(bad_encoding)?;
        // In TLS 1.2 a scheme does not fix the curve, so it may stand for several algorithms.
        let of_scheme =
            self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        of_scheme
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(
            message,
            &public_key(certificate)?,
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn bad_encoding<T>(_cause: T) -> Error {
    CertificateError::BadEncoding.into()
}

fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    certificates::public_key(certificate).map_err(bad_encoding)
}

fn check_dates(fields: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    if now.as_secs() < fields.validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > fields.validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// The Common Name counts only if no alternative name is of the host's kind: a name or an address.
fn is_for_host(fields: &TbsCertificate, host: &ServerName) -> Result<bool, Error> {
    let text = host.to_str();
    let address = match host {
        ServerName::IpAddress(rustls::pki_types::IpAddr::V4(address)) => {
            Some(&address.as_ref()[..])
        }
        ServerName::IpAddress(rustls::pki_types::IpAddr::V6(address)) => {
            Some(&address.as_ref()[..])
        }
        _ => None,
    };
    let extension = fields.get::<SubjectAltName>().map_err(bad_encoding)?;
    let mut has_name_of_kind = false;
    for name in extension.map_or(Vec::new(), |(_critical, names)| names.0) {
        let (matches, is_address) = match &name {
            GeneralName::DnsName(pattern) => (name_matches(pattern.as_bytes(), &text), false),
            GeneralName::IpAddress(octets) => (Some(octets.as_bytes()) == address, true),
            _ => continue,
        };
        if matches {
            return Ok(true);
        }
        has_name_of_kind |= is_address == address.is_some();
    }
    let mut attributes = fields.subject.0.iter().flat_map(|names| names.0.iter());
    let common_name = attributes.find(|attribute| attribute.oid == COMMON_NAME);
    Ok(!has_name_of_kind && common_name.is_some_and(|name| name_matches(name.value.value(), &text)))
}

/// A leading `*.` stands for exactly one label.
fn name_matches(pattern: &[u8], host: &str) -> bool {
    match (pattern.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest.as_bytes()),
        _ => pattern.eq_ignore_ascii_case(host.as_bytes()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wildcard_covers_one_label() {
        for (host, expected) in
            [("DB.example.org", true), ("example.org", false), ("a.db.example.org", false)]
        {
            assert_eq!(name_matches(b"*.example.org", host), expected, "{host}");
        }
    }
}
