//! Every setting that both servers have, with the values that PostgreSQL takes for it.

use elasticbuf_harness::{Cluster, Server, Sql};
use postgres::Client;

use super::postgresql::outcome;

const BOOLEANS: &str = "on|OFF|of|true|t|False|f|yes|y|no|n|1|0";
const NUMBERS: &str = "2|+3|-1|-0|0100|+0100|0x40|0X1.8|64.5|65.5|0.4|-0.4|1e2|.5e3| 100 ";
const AMOUNTS: &str = "65536B|200kB|200 kB |0100MB|0x10MB|1.5GB|30.1GB|1.0001MB|1e2MB|+5MB|1TB|0GB\
    |100us|1500us|45000ms|2.5s|90s|1.01min|1.01h|0.5d|010min|0x2min|-0.1ms";

/// What `pg_settings` does not list.
fn unlisted(name: &str) -> &'static str {
    match name {
        "client_min_messages" | "log_min_messages" => "debug|info|DEBUG1",
        "client_encoding" => "utf-8|Unicode|SQL_ASCII|LATIN1",
        "DateStyle" => "iso|ISO, DMY|ymd|european|NonEuro|US, iso|default|SQL, DMY|German|Postgres",
        "search_path" => "public|pg_catalog|elsewhere",
        "TimeZone" => {
            "utc|europe/paris|EST5EDT|-7|5.5|UTC+3|A3|3:30|<+03>-3|AAA3BBB|interval ''90 minutes''"
        }
        "unix_socket_directories" => "/tmp|/tmp, /run|@name",
        _ => "text",
    }
}

/// The values that this server cannot honour, and words from the cause that it must give.
fn cause(name: &str, value: &str) -> Option<&'static str> {
    Some(match (name, value) {
        ("unix_socket_directories", "@name") => "abstract namespace",
        ("client_encoding", "LATIN1") => "converts no text",
        ("DateStyle", "SQL, DMY" | "German" | "Postgres") => "only in ISO style",
        ("default_transaction_isolation", "serializable") => "not supported",
        ("IntervalStyle", "postgres_verbose" | "sql_standard" | "iso_8601") => {
            "only in the postgres"
        }
        ("password_encryption", "md5") => "only as SCRAM",
        ("shared_memory_type", "sysv") => "cannot be resized",
        ("standard_conforming_strings", "OFF" | "of" | "False" | "f" | "no" | "n" | "0") => {
            "E'...'"
        }
        // PostgreSQL takes these too, and then does not start.
        ("max_connections" | "superuser_reserved_connections", "262143") => "range is",
        ("superuser_reserved_connections", "1e2" | ".5e3" | " 100 ") => "less than max_connections",
        _ => return None,
    })
}

fn candidates(postgresql: &mut Client, name: &str) -> Vec<String> {
    let listed = format!(
        "SELECT concat_ws('|', min_val, max_val, array_to_string(enumvals, '|'), reset_val) \
         FROM pg_settings WHERE name = '{name}'"
    );
    let all = [&postgresql.value(&listed), BOOLEANS, NUMBERS, AMOUNTS, unlisted(name)];
    let is_text = format!("SELECT vartype = 'string' FROM pg_settings WHERE name = '{name}'");
    let lists = if postgresql.value(&is_text) == "t" { &all[4..] } else { &all[..] };
    lists.iter().flat_map(|list| list.split('|')).map(str::to_owned).collect()
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn a_value_that_postgresql_takes_means_the_same_or_is_refused_with_the_cause() {
    let (server, postgresql) = (Server::start_with(&["max_shared_buffers=8TB"]), Cluster::oracle());
    let (mut ours, mut theirs) = (server.connect(), postgresql.connect());
    let names = "SELECT string_agg(name, ' ') FROM pg_settings WHERE context <> 'internal'";
    let mut compared = 0;
    for name in ours.value(names).split(' ') {
        if theirs.value(&format!("SELECT count(*) FROM pg_settings WHERE name = '{name}'")) == "0" {
            continue;
        }
        for value in candidates(&mut theirs, name) {
            let alter = format!("ALTER SYSTEM SET {name} = '{value}'");
            if theirs.batch_execute(&alter).is_err() {
                continue;
            }
            if let Some(cause) = cause(name, &value) {
                let error = ours.error(&alter);
                assert!(error.to_string().contains(cause), "{alter}: {error}");
                continue;
            }
            ours.run(&alter);
            let next_start = server.serve().args(["-C", name]).output().unwrap();
            assert!(next_start.status.success(), "{alter}: {next_start:?}");
            let set = format!("BEGIN; SET {name} = '{value}'; SHOW {name}");
            let [here, there] = [&mut ours, &mut theirs].map(|client| {
                let shown = outcome(client, &set);
                client.run("ROLLBACK");
                shown
            });
            assert_eq!(here, there, "{set}");
            compared += 1;
        }
        ours.run("ALTER SYSTEM RESET ALL");
    }
    assert!(compared > 400, "{compared}");
}

#[test]
fn the_server_starts_with_values_that_the_list_of_choices_leaves_out() {
    let server = Server::start_with(&[
        "client_min_messages=info",
        "log_min_messages=debug",
        "huge_pages=no",
        "default_transaction_isolation=read uncommitted",
        "default_transaction_read_only=yes",
        "DateStyle=SQL, DMY",
    ]);
    let mut client = server.connect();
    let shown = "SELECT current_setting('log_min_messages') || ' ' || '02/03/2024'::date";
    assert_eq!(client.value(shown), "debug2 2024-03-02");
    assert_eq!(client.error("CREATE TABLE t ()").code().code(), "25006");
}

#[test]
fn the_server_starts_with_room_for_the_most_connections() {
    let server = Server::start_with(&["max_connections=65535", "shared_buffers=1MB"]);
    assert_eq!(server.connect().value("SHOW max_connections"), "65535");
}

#[test]
fn only_a_superuser_can_set_what_its_session_logs() {
    let server = Server::start_with(&["auth_method=trust"]);
    let mut admin = server.connect();
    admin.run("CREATE USER ann; SET log_min_messages = fatal");
    admin.error("SELECT unlogged");
    admin.run("RESET ALL");
    admin.error("SELECT noted");
    assert!(server.log().contains("\"noted\"") && !server.log().contains("\"unlogged\""));

    let mut ann = server.config();
    let mut client = ann.user("ann").connect(postgres::NoTls).unwrap();
    assert_eq!(client.error("SET log_min_messages = fatal").code().code(), "42501");
    assert!(ann.options("-c log_min_messages=fatal").connect(postgres::NoTls).is_err());
}
