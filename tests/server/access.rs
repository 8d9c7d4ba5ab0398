//! Who gets in, and what each role may do to the server.

use std::net::{Shutdown, TcpListener};
use std::{io, thread};

use elasticbuf_harness::{RawClient, Server, Sql, wait_for};
use postgres::{Client, Config, NoTls};

const PASSWORDS: &str = "auth_method=scram-sha-256";

fn through_unix_socket(server: &Server) -> Client {
    Config::new()
        .host_path(server.root())
        .port(server.port())
        .user("postgres")
        .connect(NoTls)
        .unwrap()
}

#[track_caller]
fn refusal(config: &Config) -> String {
    config.connect(NoTls).err().expect("it connected").code().unwrap().code().to_owned()
}

#[test]
fn tcp_needs_a_password_which_the_owner_sets_through_the_unix_socket() {
    let server = Server::start_with(&[PASSWORDS]);
    assert_eq!(refusal(server.config().password("guess")), "28P01");
    let mut owner = through_unix_socket(&server);
    owner.run("ALTER ROLE postgres PASSWORD 'sesame-1'");
    owner.run("CREATE ROLE shut NOLOGIN PASSWORD 'sesame-2'");
    owner.error("ALTER ROLE postgres 'sesame-3'");
    server.config().password("sesame-1").connect(NoTls).unwrap();
    assert_eq!(refusal(server.config().password("sesame-2")), "28P01");
    assert_eq!(refusal(server.config().user("nobody").password("sesame-1")), "28P01");
    assert_eq!(refusal(server.config().user("shut").password("sesame-2")), "28000");
    assert_eq!(refusal(server.config().dbname("other").password("sesame-1")), "3D000");
    assert!(!server.log().contains("sesame"));
}

#[test]
fn the_environment_gives_only_the_first_password() {
    let mut server = Server::stopped(&[PASSWORDS]);
    for password in ["first", "second"] {
        server.launch_as(|mut serve| {
            serve.env("ELASTICBUF_PASSWORD", password);
            serve
        });
        server.config().password("first").connect(NoTls).unwrap();
        assert!(server.config().password("second").connect(NoTls).is_err());
        server.stop(nix::sys::signal::Signal::SIGINT);
    }
}

#[test]
fn trust_is_refused_beyond_loopback() {
    let output = Server::stopped(&["listen_addresses=localhost,*"]).serve().output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8(output.stderr).unwrap().contains("trust cannot be used"));
}

#[test]
fn an_ordinary_role_cannot_steer_the_server_or_watch_others() {
    let server = Server::start();
    let mut admin = server.connect();
    admin.run("CREATE ROLE app LOGIN; CREATE TABLE secrets (n int)");
    let pid = admin.number("SELECT pg_backend_pid()");
    let resizer = server.background_process("resizer");
    let [mut app, mut twin] = [(); 2].map(|()| server.config().user("app").connect(NoTls).unwrap());
    let forbidden = [
        "SELECT pg_resize_shared_buffers('1MB')",
        "SELECT pg_resize_shared_buffers()",
        "ALTER SYSTEM SET fsync = off",
        "SELECT pg_reload_conf()",
        "SELECT count(*) FROM pg_buffercache",
        "SELECT pg_prewarm('secrets')",
        &format!("SELECT pg_cancel_backend({pid})"),
        &format!("SELECT pg_terminate_backend({pid})"),
        &format!("SELECT pg_cancel_backend({resizer})"),
    ];
    for sql in forbidden {
        assert_eq!(app.error(sql).code().code(), "42501", "{sql}");
    }
    let seen = app.value(&format!("SELECT query, state FROM pg_stat_activity WHERE pid = {pid}"));
    assert_eq!(seen, "<insufficient privilege>|NULL");
    assert_eq!(admin.value(&format!("SELECT pg_terminate_backend({})", server.pid())), "f");

    let twin_pid = twin.number("SELECT pg_backend_pid()");
    assert_eq!(app.value(&format!("SELECT pg_terminate_backend({twin_pid})")), "t");
    assert!(twin.simple_query("SELECT 1").is_err());
}

#[test]
fn a_superuser_can_resize_when_the_connections_are_used_up() {
    let server = Server::start_with(&["max_connections=3", "superuser_reserved_connections=1"]);
    let mut first = server.connect();
    first.run("CREATE ROLE app LOGIN");
    let _app = server.config().user("app").connect(NoTls).unwrap();
    assert_eq!(refusal(server.config().user("app")), "53300");
    let mut last = server.connect();
    assert_eq!(refusal(&server.config()), "53300");
    assert_eq!(last.value("SELECT pg_resize_shared_buffers('1MB')"), "1MB");
    drop(last);
    wait_for("the seat to be given back", || server.config().connect(NoTls).ok());
}

#[test]
fn silent_connections_time_out_and_cannot_lock_the_owner_out() {
    let server = Server::start_with(&["max_connections=5"]);
    let _crowd: Vec<_> = (0..60).map(|_| RawClient::silent(&server)).collect();
    assert_eq!(through_unix_socket(&server).value("SELECT pg_resize_shared_buffers('1MB')"), "1MB");
    assert!(!server.log().contains("timeout"));

    let server = Server::start_with(&["authentication_timeout=1s"]);
    assert_eq!(RawClient::silent(&server).until_ready(), "E:57014 closed");
}

#[test]
fn a_clients_text_cannot_begin_a_log_line() {
    let server = Server::start();
    assert_eq!(refusal(server.config().user("x\nforged")), "28000");
    server.connect().error("SELECT * FROM \"y\nforged\"");
    server.wait_for_log("x\\nforged");
    server.wait_for_log("y\\nforged");
    assert!(!server.log().contains("\nforged"));
}

#[test]
fn a_role_reaches_only_its_own_tables_and_manages_no_other_role() {
    let server = Server::start();
    let mut admin = server.connect();
    admin.run("CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN");
    let [mut ann, mut bob] =
        ["ann", "bob"].map(|user| server.config().user(user).connect(NoTls).unwrap());
    ann.run("CREATE TABLE diary (n int); INSERT INTO diary VALUES (1)");
    let forbidden = [
        "SELECT * FROM diary",
        "SELECT (SELECT n FROM diary)",
        "INSERT INTO diary VALUES (2)",
        "UPDATE diary SET n = 2",
        "DELETE FROM diary",
        "COPY diary TO STDOUT",
        "TRUNCATE diary",
        "CREATE INDEX ON diary (n)",
        "DROP TABLE diary",
        "CREATE ROLE eve",
        "ALTER ROLE bob SUPERUSER",
        "ALTER ROLE ann PASSWORD 'mine'",
        "DROP ROLE ann",
    ];
    for sql in forbidden {
        assert_eq!(bob.error(sql).code().code(), "42501", "{sql}");
    }
    assert_eq!(admin.value("SELECT n FROM diary"), "1");
}

#[test]
fn a_value_cannot_add_a_line_to_the_settings_file() {
    let mut server = Server::start();
    let value = "x'\nfsync = off\n#\\";
    let set = format!("ALTER SYSTEM SET ssl_cert_file = '{}'", value.replace('\'', "''"));
    server.connect().run(&set);
    server.restart();
    let mut admin = server.connect();
    assert_eq!(admin.value("SHOW fsync"), "on");
    assert_eq!(admin.value("SHOW ssl_cert_file"), value);
}

#[test]
fn a_statement_past_a_limit_gets_an_error_and_its_session_lives_on() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (x text)");
    let deep = 100_000;
    let cases = [
        (format!("SELECT {}1{}", "(".repeat(deep), ")".repeat(deep)), "54001"),
        (format!("SELECT {}1{}", "(SELECT ".repeat(deep), ")".repeat(deep)), "54001"),
        (format!("SELECT 1{}", "+1".repeat(deep)), "54001"),
        (format!("SELECT {}true", "NOT ".repeat(deep)), "54001"),
        (format!("SELECT 1{}", ",1".repeat(deep)), "54011"),
        ("INSERT INTO t VALUES (repeat('x', 9000))".to_owned(), "54000"),
        ("SELECT repeat('x', 2000000000)".to_owned(), "54000"),
    ];
    for (sql, code) in cases {
        assert_eq!(client.error(&sql).code().code(), code, "{}", &sql[..30]);
    }
    assert_eq!(client.value(&format!("SELECT 1{}", "+1".repeat(300))), "301");
}

#[test]
fn a_secret_setting_reaches_neither_an_ordinary_role_nor_the_log() {
    let server = Server::start();
    let mut admin = server.connect();
    admin.run("CREATE ROLE app LOGIN");
    let mut app = server.config().user("app").connect(NoTls).unwrap();
    for name in ["archive_command", "restore_command", "ssl_key_file"] {
        admin.run(&format!("ALTER SYSTEM SET {name} = 'sesame'"));
        admin.run("SELECT pg_reload_conf()");
        assert_eq!(admin.value(&format!("SHOW {name}")), "sesame");
        server.wait_for_log(&format!("\"{name}\" changed"));
        for sql in [format!("SHOW {name}"), format!("SELECT current_setting('{name}', true)")] {
            assert_eq!(app.error(&sql).code().code(), "42501", "{sql}");
        }
    }
    assert_eq!(app.error("SHOW config_file").code().code(), "42501");
    for sql in ["SHOW ALL", "SELECT * FROM pg_settings"] {
        assert_eq!(app.rows(sql).len() + 4, admin.rows(sql).len(), "{sql}");
    }
    assert!(!server.log().contains("sesame"));
}

#[test]
fn a_role_is_judged_as_it_is_when_its_password_has_been_checked() {
    let server = Server::start_with(&[PASSWORDS]);
    let mut owner = through_unix_socket(&server);
    owner.run("CREATE ROLE app");
    for (change, code) in [("NOLOGIN", "28000"), ("PASSWORD 'new'", "28P01")] {
        owner.run("ALTER ROLE app LOGIN PASSWORD 'old'");
        // A relay holds back the server's challenge while the role changes.
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut config = Config::new();
        config.host("127.0.0.1").port(relay.local_addr().unwrap().port());
        config.user("app").password("old").dbname("postgres");
        let login = thread::spawn(move || refusal(&config));
        let (client, backend) = (relay.accept().unwrap().0, RawClient::silent(&server).0);
        thread::scope(|scope| {
            scope.spawn(|| {
                let _ = io::copy(&mut &client, &mut &backend);
                let _ = backend.shutdown(Shutdown::Write);
            });
            backend.peek(&mut [0]).unwrap();
            owner.run(&format!("ALTER ROLE app {change}"));
            let _ = io::copy(&mut &backend, &mut &client);
        });
        assert_eq!(login.join().unwrap(), code);
    }
}
