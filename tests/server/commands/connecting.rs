//! The commands connect as libpq does, and work through a pooler.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::{Command, Output};

use elasticbuf_harness::{
    Cluster, PgBouncer, Server, Sql, elasticbuf, free_address, postgresql_18, stdout_of,
    unprivileged_user, wait_for, wait_until, without_pg_environment,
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
        echo subjectAltName=IP:::1 >ipv6.ext
        signed ipv6 ignored -extfile ipv6.ext

        # The same authority, expired, and the same again, kept to other names.
        echo basicConstraints=critical,CA:true >ca.ext
        again() {
            openssl req -new -subj /CN=authority -key ca.key | openssl x509 -req -key ca.key "$@"
        }
        again -extfile ca.ext -out renewed-ca.crt
        again -extfile ca.ext -out expired-ca.crt -days -1
        echo 'nameConstraints=critical,permitted;DNS:elsewhere' >>ca.ext
        again -extfile ca.ext -out constrained-ca.crt

        # A directory with the authority's list of revoked certificates, before and after it has one.
        printf '[ca]\ndefault_ca=own\n[own]\ndatabase=index\ndefault_md=sha256\n' >ca.conf
        authority="openssl ca -config ca.conf -cert ca.crt -keyfile ca.key"
        touch index
        list() { mkdir $1; $authority -gencrl -crldays 1 -out $1/ca.crl; openssl rehash $1; }
        list none-revoked
        $authority -revoke named.crt
        list named-revoked

        new="-newkey ec -pkeyopt ec_paramgen_curve:secp521r1 -nodes"
        signed p521 ignored -extfile named.ext
    "#;
    stdout_of(Command::new("sh").args(["-c", script]).current_dir(&dir).output().unwrap());
    dir
}

/// Of `words`, those such as `PGPORT=1` go into the environment, and the rest into a connection string.
fn run_with(mut command: Command, home: &Path, words: &str) -> Output {
    let is_variable = |word: &&str| word.starts_with(|c: char| c.is_ascii_uppercase());
    let (variables, keywords): (Vec<_>, Vec<_>) = words.split(' ').partition(is_variable);
    command.envs(variables.iter().map(|variable| variable.split_once('=').unwrap()));
    command.arg(keywords.join(" ")).env("HOME", home).current_dir(home).output().unwrap()
}

fn status(home: &Path, words: &str) -> Output {
    let mut status = elasticbuf();
    status.arg("status");
    run_with(status, home, words)
}

/// Whether psql gets in with `words`, and what `elasticbuf status` then does.
fn psql_and_status(home: &Path, words: &str) -> (bool, Output) {
    let mut psql = without_pg_environment(Command::new(postgresql_18().join("psql")));
    psql.args(["-Xwc", ""]);
    (run_with(psql, home, words).status.success(), status(home, words))
}

#[test]
fn options_services_and_variables_choose_the_server_as_in_psql() {
    let servers =
        ["shared_buffers=1MB", "shared_buffers=2MB"].map(|size| Server::start_with(&[size]));
    let [one, two] = servers.each_ref().map(|server| server.port());
    let home = servers[0].root();
    let services = format!("[two]\nhost=127.0.0.1\nport={two}\n[stranger]\nuser=nobody\n");
    fs::write(home.join(".pg_service.conf"), services).unwrap();
    let socket = home.display();
    for (words, expected) in [
        (format!("PGHOST=127.0.0.1 PGPORT={one}"), "shared_buffers  1MB"),
        (format!("PGHOST=127.0.0.1 PGPORT={one} port={two}"), "shared_buffers  2MB"),
        (format!("PGPORT={one} postgresql://127.0.0.1:{two}"), "shared_buffers  2MB"),
        (format!("PGHOSTADDR=127.0.0.1 host={socket} port={two}"), "shared_buffers  2MB"),
        (format!("PGSERVICE=two PGHOST={socket} PGPORT={one}"), "shared_buffers  2MB"),
        (format!("PGHOST={socket} service=two"), "shared_buffers  2MB"),
        (format!("PGSERVICE=two port={one}"), "shared_buffers  1MB"),
        (format!("host={socket},127.0.0.1 port={two}"), "shared_buffers  2MB"),
        (format!("host={socket} port={one} PGCLIENTENCODING=LATIN1"), "shared_buffers  1MB"),
        (format!("host={socket} port={one} PGSERVICE=stranger"), "\"nobody\""),
        (format!("host={socket} port={one} PGSERVICE=three"), "service \"three\" not found"),
        (format!("host={socket} port={one} PGOPTIONS=--no_such=1"), "no_such"),
        (
            format!("host={socket} port={one} PGTARGETSESSIONATTRS=read-write"),
            "shared_buffers  1MB",
        ),
        (format!("host={socket} port={one} PGTARGETSESSIONATTRS=standby"), "not in hot standby"),
        (format!("host={socket} port={one} dbname=shop"), "\"shop\" does not exist"),
        (format!("host={socket} port={one} PGDATABASE=shop"), "shared_buffers  1MB"),
        (format!("host={socket} PGPORT="), ".s.PGSQL.5544"),
        (format!("host={socket} colour=red"), "\"colour\""),
    ] {
        let output = status(home, &words);
        let said = stderr_of(&output) + &String::from_utf8_lossy(&output.stdout);
        assert!(said.contains(expected), "{words}: {output:?}");
    }

    // Nothing listens at that address, so a command that ignores it resizes the wrong server.
    let mut resize = servers[0].client(env!("CARGO_BIN_EXE_elasticbuf"));
    resize.args(["resize", "3MB", "-h", "127.0.0.1"]).env("PGHOSTADDR", "127.0.0.3");
    assert!(!resize.output().unwrap().status.success());
    assert_eq!(servers[0].connect().value("SHOW shared_buffers"), "1MB");
}

#[test]
#[cfg(openssl_apart)]
fn the_server_carries_nothing_of_openssl() {
    use std::os::unix::fs::FileExt;

    use bstr::ByteSlice;

    let server = Server::start();
    let has_openssl = |pid: u32| {
        let memory = fs::File::open(format!("/proc/{pid}/mem")).unwrap();
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        maps.lines().filter(|line| line.ends_with("/elasticbuf")).any(|line| {
            let (start, end) = line.split(' ').next().unwrap().split_once('-').unwrap();
            let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap());
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).unwrap();
            bytes.contains_str("OpenSSL Default Provider")
        })
    };
    assert!(!has_openssl(server.pid()));

    let mut watcher = server.connect();
    let mut command = server.client(env!("CARGO_BIN_EXE_elasticbuf"));
    let mut top = command.args(["top", "-n", "1h"]).spawn().unwrap();
    let sessions = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'elasticbuf'";
    wait_until("top to connect", || !watcher.rows(sessions).is_empty());
    let in_command = has_openssl(top.id());
    top.kill().and_then(|()| top.wait()).unwrap();
    assert!(in_command);
}

#[test]
fn bench_keeps_to_one_server_of_several() {
    let servers = [Server::start(), Server::start()];
    servers.iter().for_each(|server| server.connect().run("CREATE TABLE t (n int)"));
    let [one, two] = servers.each_ref().map(|server| server.port());
    fs::write(servers[0].root().join("insert.sql"), "INSERT INTO t VALUES (1)").unwrap();
    let mut bench = elasticbuf();
    bench.args("bench -f insert.sql -c 20 -R 40 -T 1".split(' '));
    let hosts = format!("host=127.0.0.1,127.0.0.1 port={one},{two} load_balance_hosts=random");
    stdout_of(run_with(bench, servers[0].root(), &hosts));
    let has_rows = servers.map(|server| server.connect().number("SELECT count(*) FROM t") > 0);
    assert_ne!(has_rows[0], has_rows[1]);
}

#[test]
fn a_connection_works_on_a_descriptor_that_select_cannot_take() {
    let server = Server::start();
    let mut crowded = server.client("bash");
    let script = r#"ulimit -n 4096; for n in {1..3000}; do exec {fd}</dev/null; done
        exec 3<&0 4<&0 5<&0 6<&0 7<&0 8<&0 9<&0; exec "$0" status"#;
    stdout_of(crowded.args(["-c", script, env!("CARGO_BIN_EXE_elasticbuf")]).output().unwrap());
}

#[test]
#[ignore = "needs root, PostgreSQL 18 and openssl"]
fn the_systems_sockets_services_and_authorities_are_found_where_debian_keeps_them() {
    let dir = make_certificates();
    let home = dir.path();
    chown(home, Some(unprivileged_user().as_raw()), None).unwrap();
    // Only the command sees `own` in the system's place.
    let status_with = |own: &Path, system: &str, words: &str| {
        let mut status = without_pg_environment(Command::new("unshare"));
        status.args([
            "--mount",
            "sh",
            "-c",
            r#"mount --bind "$1" "$2" && exec "$3" status "$4""#,
            "sh",
        ]);
        status.arg(own).args([system, env!("CARGO_BIN_EXE_elasticbuf")]);
        status.env_remove("SSL_CERT_FILE").env_remove("SSL_CERT_DIR");
        run_with(status, home, words)
    };

    let files = [("ssl_cert_file", "crt"), ("ssl_key_file", "key")]
        .map(|(setting, extension)| format!("{setting}={}/named.{extension}", home.display()));
    let server = Server::start_with(&["ssl=on", &files[0], &files[1]]);
    let words = format!("host=localhost port={} sslrootcert=system", server.port());
    stdout_of(status_with(&home.join("ca.crt"), "/etc/ssl/certs/ca-certificates.crt", &words));
    let service = format!("[shop]\nhost=127.0.0.1\nport={}\n", server.port());
    fs::write(home.join("pg_service.conf"), service).unwrap();
    stdout_of(status_with(home, "/etc/postgresql-common", "service=shop"));

    let postgresql = Cluster::oracle();
    let mut admin = postgresql.connect();
    admin.run("CREATE USER bob PASSWORD 'sesame'");
    fs::write(postgresql.data_dir().join("pg_hba.conf"), "local all all scram-sha-256").unwrap();
    admin.run("SELECT pg_reload_conf()");
    let words = format!("port={} user=bob", postgresql.port());
    let said = || stderr_of(&status_with(postgresql.root(), "/var/run/postgresql", &words));
    wait_until("the reload", || said().contains("no password supplied"));
    write_private(&home.join(".pgpass"), "localhost:*:*:bob:sesame\n");
    assert!(said().contains("pg_elasticbuf is not installed"), "{}", said());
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
        ("named", "sslrootcert=system SSL_CERT_FILE=ca.crt", true),
        ("named", "sslmode=verify-full sslrootcert=renewed-ca.crt", true),
        ("named", "sslmode=verify-full sslrootcert=expired-ca.crt", false),
        ("named", "sslmode=verify-full sslrootcert=constrained-ca.crt", false),
        ("named", "sslmode=verify-ca sslrootcert=ca.crt PGSSLCRLDIR=none-revoked", true),
        ("named", "sslmode=verify-ca sslrootcert=ca.crt PGSSLCRLDIR=named-revoked", false),
        ("named", "sslmode=verify-ca sslrootcert=ca.crt sslcrl=named-revoked/ca.crl", false),
        ("ipv6", "sslmode=verify-full sslrootcert=ca.crt hostaddr=127.0.0.1 host=::1", true),
        ("expired", "sslmode=require", true),
        ("expired", "sslmode=verify-ca sslrootcert=ca.crt", false),
        ("misnamed", "sslmode=verify-full sslrootcert=ca.crt", false),
        ("own", "sslmode=verify-full sslrootcert=own.crt", true),
        ("own", "sslmode=verify-full sslrootcert=own.crt host=127.0.0.1", false),
        ("own", "sslmode=verify-ca sslrootcert=stranger.crt", false),
        // OpenSSL before 3.2 makes this one of X.509 version 1.
        ("plain", "sslmode=verify-full sslrootcert=ca.crt", true),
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
    for name in ["", "p521.key"] {
        chown(dir.path().join(name), Some(unprivileged_user().as_raw()), None).unwrap();
    }
    let address = free_address();
    let files = [
        ("hba_file", "hba"),
        ("ssl_ca_file", "ca.crt"),
        ("ssl_cert_file", "p521.crt"),
        ("ssl_key_file", "p521.key"),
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
            ("user=bob passfile=passwords sslmode=require sslnegotiation=direct", true),
            ("user=eve sslnegotiation=direct", false),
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
        command.arg("status").env("HOME", server.root()).output().unwrap()
    };
    stdout_of(status());
    fs::set_permissions(&file, Permissions::from_mode(0o644)).unwrap();
    let refused = status();
    assert!(!refused.status.success() && stderr_of(&refused).contains("0600"), "{refused:?}");
}

#[test]
fn connect_timeout_covers_a_server_that_accepts_and_says_nothing() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = silent.local_addr().unwrap().port();
    let conninfo = format!("host=127.0.0.1 port={port} connect_timeout=1");
    let output = elasticbuf().args(["status", &conninfo]).output().unwrap();
    assert!(stderr_of(&output).contains("timeout expired"), "{output:?}");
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
