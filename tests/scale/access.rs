//! Finding the cluster, trusting it, and logging in.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use elasticbuf_harness::{stdout_of, wait_until};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

use crate::api_server::{Fault, GET, RESIZE};
use crate::{Scene, TO_4GI};

/// An authority, a stranger, and what the authority has signed for the server and for a client.
const CERTIFICATES: &str = "
    new='openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256'
    for name in ca stranger; do $new -keyout $name.key -out $name.crt -subj /CN=$name; done
    for name in server client; do
        $new -keyout $name.key -out $name.crt -subj /CN=$name -CA ca.crt -CAkey ca.key \
            -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
    done";
const TRUSTING: &str = "certificate-authority: ca.crt";

/// The certificates and keys are in `~/.kube`.
fn scene_with_tls(needs_client_certificate: bool) -> Scene {
    let directory = tempfile::tempdir().unwrap();
    let mut openssl = Command::new("sh");
    stdout_of(openssl.args(["-ec", CERTIFICATES]).current_dir(&directory).output().unwrap());
    let certificate = |name| CertificateDer::from_pem_file(directory.path().join(name)).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(certificate("ca.crt")).unwrap();
    #[expect(deprecated, reason = "ring is the provider that the crate is built with")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let clients = match needs_client_certificate {
        true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .build()
            .unwrap(),
        false => WebPkiClientVerifier::no_client_auth(),
    };
    let key = PrivateKeyDer::from_pem_file(directory.path().join("server.key")).unwrap();
    let tls = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let tls = tls.unwrap().with_client_cert_verifier(clients);
    let scene = Scene::with_tls(tls.with_single_cert(vec![certificate("server.crt")], key).ok());
    for file in fs::read_dir(&directory).unwrap().map(Result::unwrap) {
        scene.write(
            &format!(".kube/{}", file.file_name().display()),
            fs::read(file.path()).unwrap(),
        );
    }
    scene
}

#[test]
fn the_first_kubeconfig_that_has_a_name_defines_it_however_it_was_saved() {
    let scene = Scene::new();
    let windows = format!("\u{feff}{}", scene.kubeconfig("", "").replace('\n', "\r\n"));
    scene.write("first", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    scene.write("second", scene.kubeconfig("", "").replace("shop", "other"));
    scene.write("empty", "");
    scene.write("blank", r#"{"current-context": "", "contexts": null}"#);
    scene.write(".kube/config", "not read: [");
    let _scale =
        scene.spawn(scene.command(TO_4GI).env("KUBECONFIG", "missing:empty:blank:first:second"));
    scene.wait_for_limit("4Gi");
}

#[test]
fn options_override_the_kubeconfig_and_no_token_is_sent_in_the_clear() {
    let scene = Scene::new();
    let file = scene.kubeconfig("", "token: secret").replace("shop", "other");
    scene.write("named", file.replace("current-context: here", "current-context: gone"));
    let _scale = scene.start(&format!("{TO_4GI} --kubeconfig=named --context=here -n shop"));
    scene.wait_for_limit("4Gi");
    assert!(scene.api.state().requests.iter().all(|request| request.token.is_none()));
}

#[test]
fn a_kubeconfig_that_cannot_be_used_says_why() {
    let scene = Scene::new();
    let good = scene.kubeconfig("", "");
    for (file, says) in [
        (String::new(), "no cluster was found"),
        ("clusters: [".to_owned(), "is not a kubeconfig"),
        (good.replace("name: mock", "name: other"), "no cluster named \"mock\""),
        (good.replace("http://", ""), "is not an HTTPS URL"),
        (good.replace("shop", "a/b"), "\"a/b\" is not a namespace"),
        (scene.kubeconfig("", "as: root"), "\"as\" in user \"me\""),
        (scene.kubeconfig("insecure-skip-tls-verify: 7", ""), "cluster \"mock\" in"),
    ] {
        scene.write(".kube/config", file);
        scene.start(TO_4GI).assert_exits(1, &[says]);
    }
    scene.start(&format!("{TO_4GI} --kubeconfig=missing")).assert_exits(1, &["read \"missing\""]);
    assert!(scene.api.state().requests.is_empty());
}

#[test]
fn a_malformed_kubeconfig_is_not_quoted_in_the_log() {
    let scene = Scene::new();
    scene.write(".kube/config", scene.kubeconfig("", "token: hunter2 ]"));
    let log = String::from_utf8(scene.command(TO_4GI).output().unwrap().stderr).unwrap();
    assert!(log.contains("line 4") && !log.contains("hunter2"), "{log}");
}

#[test]
#[ignore = "needs openssl"]
fn a_rotated_token_is_taken_up_from_a_file_a_plugin_or_the_kubeconfig() {
    let plugin =
        "exec: { apiVersion: client.authentication.k8s.io/v1, command: sh, args: [plugin] }";
    for user in ["tokenFile: token", plugin, "token: TOKEN"] {
        let scene = scene_with_tls(false);
        let issue = |token| {
            scene.write(".kube/token", format!("{token}\n"));
            scene.write("plugin", format!(r#"echo '{{"status": {{"token": "{token}"}}}}'"#));
            scene.write(".kube/config", scene.kubeconfig(TRUSTING, &user.replace("TOKEN", token)));
        };
        issue("old");
        scene.api.state().token = Some("old");
        scene.api.state().faults.push((RESIZE, Fault::Change(|state| state.token = Some("new"))));
        let scale = scene.start(TO_4GI);
        scale.wait_for_log("Unauthorized");
        issue("new");
        scene.wait_for_limit("4Gi");
        scale.stop();
    }
}

#[test]
#[ignore = "needs openssl"]
fn it_stays_with_its_context_when_another_becomes_current() {
    let scene = scene_with_tls(false);
    let file = scene.kubeconfig(TRUSTING, "");
    scene.write(".kube/config", &file);
    let scale = scene.start(TO_4GI);
    scale.wait_for_log("the kernel enforces");
    scene.write(".kube/config", file.replace("current-context: here", "current-context: other"));
    scene.api.state().faults.push((GET, Fault::HangUp));
    wait_until("the connection to fail", || scene.api.state().faults.is_empty());
    scene.wait_for_two_reads();
}

#[test]
#[ignore = "needs openssl"]
fn each_side_checks_the_others_certificate() {
    let scene = scene_with_tls(true);
    let client = "client-certificate: client.crt, client-key: client.key";
    for (cluster, user, says) in [
        (
            "certificate-authority: stranger.crt",
            client,
            "Check the cluster's server and certificate",
        ),
        ("certificate-authority: ca.key", client, "is not a certificate in PEM"),
        (TRUSTING, "client-certificate: client.crt, client-key: ca.key", "key cannot be used"),
        (TRUSTING, "exec: { apiVersion: v1, command: ./none, installHint: Get it. }", "Get it."),
    ] {
        scene.write(".kube/config", scene.kubeconfig(cluster, user));
        scene.start(TO_4GI).assert_exits(1, &[says]);
    }
    assert!(scene.api.state().requests.is_empty());

    let data = |name| BASE64_STANDARD.encode(fs::read(scene.server.root().join(name)).unwrap());
    let [ca, crt, key] = [".kube/ca.crt", ".kube/client.crt", ".kube/client.key"].map(data);
    let user = format!("client-certificate-data: {crt}, client-key-data: {key}");
    scene.write(
        ".kube/config",
        scene.kubeconfig(&format!("certificate-authority-data: {ca}"), &user),
    );
    let _scale = scene.start(TO_4GI);
    scene.wait_for_limit("4Gi");
}
