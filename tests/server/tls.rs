//! TLS and passwords, as libpq speaks them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::common::{Server, pg_programs, stdout_of};

#[test]
#[ignore = "needs psql and openssl"]
fn psql_verifies_the_certificate_and_logs_in_with_a_password() {
    let mut server = Server::stopped(&["auth_method=scram-sha-256", "ssl=on"]);
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| server.root().join(name));
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1".split(' '));
    stdout_of(openssl.arg("-out").arg(&certificate).arg("-keyout").arg(&key).output().unwrap());
    server.settings.push(format!("ssl_cert_file={}", certificate.display()));
    server.settings.push(format!("ssl_key_file={}", key.display()));

    fs::set_permissions(&key, Permissions::from_mode(0o644)).unwrap();
    let refusal = server.serve().output().unwrap();
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("chmod 600"), "{refusal:?}");
    fs::set_permissions(&key, Permissions::from_mode(0o600)).unwrap();
    server.launch_as(|mut serve| {
        serve.env("ELASTICBUF_PASSWORD", "sesame");
        serve
    });

    // Long enough to span several TLS records in each direction.
    let text = "x".repeat(100_000);
    for psql in pg_programs("psql") {
        for version in ["TLSv1.2", "TLSv1.3"] {
            let echo = |password| {
                let mut psql = server.client(&psql);
                psql.env("PGSSLMODE", "verify-full").env("PGSSLROOTCERT", &certificate);
                psql.env("PGSSLMAXPROTOCOLVERSION", version).env("PGPASSWORD", password);
                psql.args(["-XAtc", &format!("SELECT '{text}'")]).output().unwrap()
            };
            assert_eq!(stdout_of(echo("sesame")).trim_end(), text);
            assert!(!echo("barley").status.success());
        }
    }
}
