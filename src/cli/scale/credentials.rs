//! Turns what a kubeconfig names into certificates and a token.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde::Deserialize;
use serde_json::json;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};

use super::kubeconfig::{Cluster, Plugin, User, invalid, unreadable};
use crate::error::{Error, Result};

#[derive(Default)]
pub struct Credentials {
    pub tls: TlsConfig,
    token: Option<String>,
    token_file: Option<PathBuf>,
}

/// What a plugin prints, as its `status`. The certificate and the key are in PEM.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Issued {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
}

impl Credentials {
    pub fn load(cluster: &Cluster, user: &User) -> Result<Self> {
        let issued = user.exec.as_ref().map(run_plugin).transpose()?.unwrap_or_default();
        let certificate = pem(&user.client_certificate_data, &user.client_certificate)?;
        let certificate = certificate.or(issued.client_certificate_data.map(String::into_bytes));
        let key = pem(&user.client_key_data, &user.client_key)?;
        let key = key.or(issued.client_key_data.map(String::into_bytes));
        let identity = certificate.map(|it| identity(&it, &key.unwrap_or_default())).transpose()?;

        let mut tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(Arc::new(provider()))
            .disable_verification(cluster.insecure_skip_tls_verify)
            .client_cert(identity);
        if !cluster.insecure_skip_tls_verify {
            let own = pem(&cluster.certificate_authority_data, &cluster.certificate_authority)?;
            let system = || pem(&None, &openssl_probe::probe().cert_file);
            let roots = own.map_or_else(system, |own| Ok(Some(own)))?.unwrap_or_default();
            let roots = certificates("the cluster's certificate authority", &roots)?;
            tls = tls.root_certs(RootCerts::new_with_certs(&for_ureq(&roots)));
        }
        let token = user.token.clone().or(issued.token);
        Ok(Self { tls: tls.build(), token, token_file: user.token_file.clone() })
    }

    /// A file is read each time, because the kubelet replaces it well before its token expires.
    pub fn token(&self) -> Result<Option<String>> {
        let Some(path) = &self.token_file else { return Ok(self.token.clone()) };
        let token = fs::read_to_string(path).map_err(|cause| unreadable(path, &cause))?;
        Ok(Some(token.trim().to_owned()))
    }
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds in seconds")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// What is in the kubeconfig itself overrides a file.
fn pem(base64: &Option<String>, file: &Option<PathBuf>) -> Result<Option<Vec<u8>>> {
    let decode = |text: &String| {
        BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).map_err(|cause| {
            invalid(format!("a certificate or key in the kubeconfig is not base64: {cause}"))
        })
    };
    let read = |path: &Path| fs::read(path).map_err(|cause| unreadable(path, &cause));
    base64.as_ref().map(decode).or_else(|| file.as_deref().map(read)).transpose()
}

fn certificates(what: &str, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    let all = all.ok().filter(|all| !all.is_empty());
    all.ok_or_else(|| invalid(format!("{what} is not a certificate in PEM")))
}

fn for_ureq(certificates: &[CertificateDer]) -> Vec<Certificate<'static>> {
    certificates.iter().map(|der| Certificate::from_der(der).to_owned()).collect()
}

fn identity(certificate: &[u8], key: &[u8]) -> Result<ClientCert> {
    let chain = certificates("the client's certificate", certificate)?;
    let unusable = |cause: &dyn std::error::Error| {
        invalid(format!("the client's key cannot be used with its certificate: {cause}"))
    };
    // ureq would panic at a pair that rustls refuses.
    let der = PrivateKeyDer::from_pem_slice(key).map_err(|cause| unusable(&cause))?;
    CertifiedKey::from_der(chain.clone(), der, &provider()).map_err(|cause| unusable(&cause))?;
    let key = PrivateKey::from_pem(key).map_err(|cause| unusable(&cause))?;
    Ok(ClientCert::new_with_certs(&for_ureq(&chain), key))
}

fn run_plugin(plugin: &Plugin) -> Result<Issued> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: Issued,
    }
    let request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": { "interactive": false },
    });
    let name = format!("the kubeconfig's credential plugin {:?}", plugin.command);
    let mut command = Command::new(&plugin.command);
    command.args(plugin.args.iter().flatten()).env("KUBERNETES_EXEC_INFO", request.to_string());
    command.envs(plugin.env.iter().flatten().map(|variable| (&variable.name, &variable.value)));
    let output = command.stderr(Stdio::inherit()).output().map_err(|cause| {
        let mut error = Error::io(format_args!("run {name}"), &cause);
        error.hint = plugin.install_hint.clone();
        error
    })?;
    if !output.status.success() {
        return Err(invalid(format!("{name} failed with {}", output.status)));
    }
    // The parser's message could quote a secret.
    let answer = serde_json::from_slice::<ExecCredential>(&output.stdout);
    Ok(answer.map_err(|_| invalid(format!("{name} printed no ExecCredential")))?.status)
}
