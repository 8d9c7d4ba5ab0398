//! TLS and passwords, as libpq speaks them.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use elasticbuf_harness::{Server, Sql, pg_programs, stdout_of};
use postgres::NoTls;

/// Returns the files of the certificate and the key.
fn give_certificate(server: &mut Server) -> [PathBuf; 2] {
    let [certificate, key] = ["cert.pem", "key.pem"].map(|name| server.root().join(name));
    let mut openssl = Command::new("openssl");
    openssl.args("req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1".split(' '));
    stdout_of(openssl.arg("-out").arg(&certificate).arg("-keyout").arg(&key).output().unwrap());
    server.settings.push(format!("ssl_cert_file={}", certificate.display()));
    server.settings.push(format!("ssl_key_file={}", key.display()));
    [certificate, key]
}

#[test]
#[ignore = "needs openssl"]
fn a_statement_times_out_while_its_client_is_not_reading() {
    let mut server = Server::stopped(&["ssl=on"]);
    give_certificate(&mut server);
    server.launch();
    let mut openssl = Command::new("openssl");
    openssl.args("s_client -quiet -starttls postgres -connect".split(' '));
    openssl.arg(format!("127.0.0.1:{}", server.port()));
    // It stops reading from the server once its own output is full.
    openssl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut client = openssl.spawn().unwrap();
    let framed = |body: &[u8]| [&(body.len() as u32 + 4).to_be_bytes(), body].concat();
    let startup = framed(b"\0\x03\0\0user\0postgres\0statement_timeout\x001s\0\0");
    let query = framed(b"SELECT repeat('x', 1000000) FROM generate_series(1, 1000000)\0");
    client.stdin.as_ref().unwrap().write_all(&[&startup, &b"Q"[..], &query].concat()).unwrap();
    server.wait_for_log("statement timeout");
    client.kill().unwrap();
    client.wait().unwrap();
}

#[test]
#[ignore = "needs psql and openssl"]
fn psql_verifies_the_certificate_and_logs_in_with_a_password() {
    let mut server = Server::stopped(&["auth_method=scram-sha-256", "ssl=on"]);
    let [certificate, key] = give_certificate(&mut server);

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

#[test]
#[ignore = "needs psql"]
fn psql_logs_in_with_any_password_and_finds_a_zone_in_any_case() {
    let server = Server::start_with(&["auth_method=scram-sha-256"]);
    let mut owner = postgres::Config::new();
    let mut owner =
        owner.host_path(server.root()).port(server.port()).user("postgres").connect(NoTls).unwrap();
    // Unassigned in Unicode 3.2, normalised, prohibited until normalised, mapped to a space or to
    // nothing, and of one direction only until normalised.
    for password in ["passᵃ", "ﬁⅨ", "a\u{340}", "a\u{200b}b\u{ad}", "\u{ad}", "א™א", "aא"]
    {
        owner.run(&format!("ALTER ROLE postgres PASSWORD '{password}'"));
        for psql in pg_programs("psql") {
            let mut psql = server.client(&psql);
            psql.env("PGPASSWORD", password).env("PGTZ", "europe/paris");
            let output = psql.args(["-XAtc", "SHOW TimeZone"]).output().unwrap();
            assert_eq!(output.stdout, b"Europe/Paris\n", "{password:?}: {output:?}");
        }
    }
}
