//! The commands connect as libpq does, and work through a pooler.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::{Command, Output};

use elasticbuf_harness::{
    Cluster, PgBouncer, Server, Sql, elasticbuf, free_address, pg_programs, postgresql_18,
    stdout_of, unprivileged_user, wait_for, without_pg_environment,
};
use tempfile::TempDir;

fn stderr_of(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

fn write_private(file: &Path, contents: impl AsRef<[u8]>) {
    fs::write(file, contents).unwrap();
    fs::set_permissions(file, Permissions::from_mode(0o600)).unwrap();
}

/// Makes `NAME.crt` and `NAME.key` for each kind of certificate that people use.
fn make_certificates() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let script = r#"
        set -e
        new="-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
        own() { openssl req -x509 $new -subj "/CN=$2" -keyout $1.key -out $1.crt; }
        signed() {
            name=$1 subject=$2; shift 2
            openssl req $new -subj "/CN=$subject" -keyout $name.key |
                openssl x509 -req -CA ca.crt -CAkey ca.key -out $name.crt "$@"
        }
        own ca authority
        own stranger localhost
        own own localhost
        echo subjectAltName=DNS:localhost,IP:127.0.0.2 >named.ext
        signed named ignored -extfile named.ext
        signed expired ignored -extfile named.ext -days -1
        echo subjectAltName=DNS:elsewhere >misnamed.ext
        signed misnamed localhost -extfile misnamed.ext
        signed plain localhost
        signed client ann
    "#;
    stdout_of(Command::new("sh").args(["-c", script]).current_dir(&dir).output().unwrap());
    dir
}

/// Whether psql gets in with `conninfo`, and what `elasticbuf status` then does.
fn psql_and_status(dir: &Path, conninfo: &str) -> (bool, Output) {
    let mut psql = without_pg_environment(Command::new(&pg_programs("psql")[0]));
    let psql = psql.args(["-Xwc", "", conninfo]).env("HOME", dir).current_dir(dir);
    let mut status = elasticbuf();
    status.args(["status", conninfo]).env("HOME", dir).current_dir(dir);
    (psql.output().unwrap().status.success(), status.output().unwrap())
}

#[test]
#[ignore = "needs psql and openssl"]
fn each_sslmode_accepts_the_certificates_that_psql_does() {
    let dir = make_certificates();
    let server = Server::start();
    let mut admin = server.connect();
    let check = |options: &str, expected: bool| {
        let conninfo = format!("host=localhost port={} user=postgres {options}", server.port());
        let (psql, status) = psql_and_status(dir.path(), &conninfo);
        assert_eq!((psql, status.status.success()), (expected, expected), "{options}: {status:?}");
    };
    check("sslmode=prefer", true);
    check("sslmode=require", false);
    check(&format!("host={} sslmode=verify-full", server.root().display()), true);

    for (certificate, options, expected) in [
        ("named", "sslmode=disable", true),
        ("named", "sslmode=allow", true),
        ("named", "sslmode=require", true),
        ("named", "sslmode=require channel_binding=require", false),
        ("named", "sslmode=verify-ca", false),
        ("named", "sslmode=verify-full sslrootcert=ca.crt", true),
        ("named", "sslmode=verify-full sslrootcert=ca.crt hostaddr=127.0.0.1 host=127.0.0.2", true),
        ("named", "sslmode=verify-full sslrootcert=ca.crt host=127.0.0.1", false),
        ("named", "sslmode=verify-ca sslrootcert=ca.crt host=127.0.0.1", true),
        ("named", "sslmode=require sslrootcert=stranger.crt", false),
        ("named", "sslmode=prefer sslrootcert=stranger.crt", true),
        ("named", "sslrootcert=system", false),
        ("expired", "sslmode=require", true),
        ("expired", "sslmode=verify-ca sslrootcert=ca.crt", false),
        ("misnamed", "sslmode=verify-full sslrootcert=ca.crt", false),
        ("own", "sslmode=verify-full sslrootcert=own.crt", true),
        ("own", "sslmode=verify-full sslrootcert=own.crt host=127.0.0.1", false),
        ("own", "sslmode=verify-ca sslrootcert=stranger.crt", false),
        // OpenSSL before 3.2 makes this one of X.509 version 1.
        ("plain", "sslmode=require", true),
    ] {
        for (setting, extension) in [("ssl_cert_file", "crt"), ("ssl_key_file", "key")] {
            let file = dir.path().join(certificate).with_extension(extension);
            admin.run(&format!("ALTER SYSTEM SET {setting} = '{}'", file.display()));
        }
        admin.run("ALTER SYSTEM SET ssl = on");
        admin.run("SELECT pg_reload_conf()");
        println!("with the certificate {certificate}");
        check(options, expected);
    }

    let wrong_key = dir.path().join("own.key");
    admin.run(&format!("ALTER SYSTEM SET ssl_key_file = '{}'", wrong_key.display()));
    admin.run("SELECT pg_reload_conf()");
    server.wait_for_log("it is not the key of");
}

#[test]
#[ignore = "needs PostgreSQL 18 and openssl"]
fn the_commands_log_in_to_postgresql_and_say_what_it_lacks() {
    let dir = make_certificates();
    let rules = "local all all trust\n\
                 hostssl all ann 127.0.0.0/8 cert\n\
                 hostssl all bob 127.0.0.0/8 scram-sha-256\n\
                 hostnossl all eve 127.0.0.0/8 trust\n";
    fs::write(dir.path().join("hba"), rules).unwrap();
    for name in ["", "named.key"] {
        chown(dir.path().join(name), Some(unprivileged_user().as_raw()), None).unwrap();
    }
    let address = free_address();
    let files = [
        ("hba_file", "hba"),
        ("ssl_ca_file", "ca.crt"),
        ("ssl_cert_file", "named.crt"),
        ("ssl_key_file", "named.key"),
    ];
    let lines = files.map(|(name, file)| format!("{name} = '{}/{file}'\n", dir.path().display()));
    let mut postgresql = Cluster::stopped_plain(&postgresql_18(), &(lines.concat() + "ssl = on"));
    postgresql.listen_on(address);
    postgresql.launch();
    let local =
        format!("host={} port={} user=postgres", postgresql.root().display(), address.port());
    let mut admin = postgres::Client::connect(&local, postgres::NoTls).unwrap();
    admin.run("CREATE USER ann; CREATE USER bob PASSWORD 'a:b'; CREATE USER eve");
    admin.run("CREATE DATABASE \"my shop\"");
    write_private(&dir.path().join("passwords"), "*:*:my shop:bob:a\\:b\n");

    let socket = format!("host={} user=postgres sslmode=require", postgresql.root().display());
    for version in ["TLSv1.3", "TLSv1.2"] {
        admin.run(&format!("ALTER SYSTEM SET ssl_max_protocol_version = '{version}'"));
        admin.run("SELECT pg_reload_conf()");
        wait_for("the reload", || {
            (admin.value("SHOW ssl_max_protocol_version") == version).then_some(())
        });
        for (options, expected) in [
            ("user=ann sslcert=client.crt sslkey=client.key", true),
            ("user=ann", false),
            ("user=bob passfile=passwords channel_binding=require", true),
            ("user=bob passfile=passwords sslmode=verify-full sslrootcert=ca.crt", true),
            ("user=bob passfile=passwords sslmode=allow", true),
            ("user=bob passfile=passwords sslmode=disable", false),
            ("user=bob", false),
            ("user=eve", true),
            ("user=eve sslmode=require", false),
            ("user=eve channel_binding=require", false),
            (&socket, true),
        ] {
            let conninfo =
                format!("host={} port={} dbname='my shop' {options}", address.ip(), address.port());
            let (psql, status) = psql_and_status(dir.path(), &conninfo);
            let lacks = stderr_of(&status)
                .contains("pg_elasticbuf is not installed in database \"my shop\"");
            assert_eq!((psql, lacks), (expected, expected), "{options}: {status:?}");
        }
    }
}

#[test]
fn a_password_comes_from_pgpass_unless_others_can_read_it() {
    let mut server = Server::stopped(&["auth_method=scram-sha-256"]);
    server.launch_as(|mut serve| {
        serve.env("ELASTICBUF_PASSWORD", "sesame");
        serve
    });
    let file = server.root().join(".pgpass");
    write_private(&file, "elsewhere:*:*:*:barley\r\n127.0.0.1:*:*:postgres:sesame\r\n");
    let status = || {
        let mut command = server.client(env!("CARGO_BIN_EXE_elasticbuf"));
        // A name that is meant for some other server does not keep the command out.
        command.arg("status").env("HOME", server.root()).env("PGDATABASE", "shop").output().unwrap()
    };
    stdout_of(status());
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    let refused = status();
    assert!(!refused.status.success() && stderr_of(&refused).contains("chmod 600"), "{refused:?}");
}

#[test]
fn connect_timeout_covers_a_server_that_accepts_and_says_nothing() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let conninfo = format!("host=127.0.0.1 port={port} connect_timeout=1");
    let output = elasticbuf().args(["status", &conninfo]).output().unwrap();
    assert!(stderr_of(&output).contains("no answer within 1 s"), "{output:?}");
}

#[test]
#[ignore = "needs pgbouncer"]
fn the_commands_work_through_a_pooler_and_leave_nothing_behind() {
    let server = Server::start_with(&["shared_buffers=8MB"]);
    server.connect().run("CREATE TABLE t (n int)");
    let two_backends = ["default_pool_size = 2", "min_pool_size = 2", "server_round_robin = 1"];
    let pooler =
        PgBouncer::start(&server, &[&["pool_mode = transaction"], &two_backends[..]].concat());
    let uri = pooler.uri();
    // Two open transactions hold both backends, which the commands then get in turn.
    let mut clients = [pooler.connect(), pooler.connect()];
    let mut timeouts = || {
        clients.iter_mut().for_each(|client| client.run("BEGIN"));
        clients.each_mut().map(|client| client.value("SHOW resize_timeout; COMMIT"))
    };
    assert_eq!(timeouts(), ["1min", "1min"]);

    for (words, expected) in [
        ("resize 16MB --timeout 5min", "grew from 8MB to 16MB"),
        ("resize 4MB", "shrank from 16MB to 4MB"),
        ("status", "shared_buffers  4MB"),
        ("dump", "The dump is complete"),
        ("dump", "COPY public.t (n)"),
        ("advise", "too little traffic"),
        ("top -n 100ms", "4MB of"),
        ("resize 6MB --no-wait --timeout 5min", "to 6MB"),
    ] {
        let output = stdout_of(elasticbuf().args(words.split(' ')).arg(&uri).output().unwrap());
        assert!(output.contains(expected), "{words}: {output}");
    }
    assert_eq!(timeouts(), ["1min", "1min"]);
}
