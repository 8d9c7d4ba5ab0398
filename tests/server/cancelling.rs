//! Statements that would run for minutes inside one operation stop when their time is up.

use elasticbuf_harness::{Server, Sql};

#[test]
fn a_timeout_reaches_into_every_long_operation() {
    let server = Server::start_with(&["statement_timeout=200ms"]);
    let client = &mut server.connect();
    for sql in [
        "SELECT repeat('a', 2000000) ~ '(a{1,100}){1,100}[^a]'",
        "SELECT substring(repeat('a', 2000000) from '(a{1,100}){1,100}[^a]')",
        "SELECT repeat('a', 2000000) LIKE '%' || repeat('a', 1000000) || 'b'",
        "SELECT ltrim(repeat('é', 2000000), repeat('è', 2000000) || 'é')",
        "SELECT count(*) FROM generate_series(1, 100000) a, generate_series(1, 100000) b WHERE a + b < 0",
        "SELECT split_part(repeat('a', 60000000), 'a', -1)",
        "SELECT g FROM generate_series(1, 10000000000) g ORDER BY -g LIMIT 1",
    ] {
        assert_eq!(client.error(sql).code().code(), "57014", "{sql}");
    }
}

#[test]
fn what_could_not_be_cancelled_is_refused() {
    let server = Server::start();
    let client = &mut server.connect();
    for (sql, code) in [
        ("SELECT 'a' ~ repeat('a', (128 << 10) + 1)", "54000"),
        ("SELECT 'a' ~ '((a{200}){200}){200}'", "2201B"),
        ("SELECT repeat('1', 2000000)::int", "54000"),
        ("SELECT repeat(' ', 2000000)::date", "54000"),
        ("SELECT quote_ident(repeat('a', 2000000))", "54000"),
    ] {
        assert_eq!(client.error(sql).code().code(), code, "{sql}");
    }
}
