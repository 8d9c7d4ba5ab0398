//! Which rows `FOR UPDATE` locks when it has to sort.

use std::thread;

use elasticbuf_harness::{Server, Sql};
use postgres::Client;

fn with_jobs() -> (Server, Client) {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE TABLE job (id int, rank int, note text);
         INSERT INTO job SELECT n, 3000 - n, 'new' FROM generate_series(1, 3000) n",
    );
    (server, client)
}

#[test]
fn a_limit_spares_the_rows_that_sort_after_it() {
    let (server, mut holder) = with_jobs();
    let taken = holder.rows("BEGIN; SELECT id FROM job ORDER BY rank LIMIT 2 FOR UPDATE");
    assert_eq!(taken.concat(), ["3000", "2999"]);
    let mut other = server.connect();
    other.run("SET statement_timeout = '60s'; UPDATE job SET note = 'free' WHERE id < 2999");
    other.run("SET statement_timeout = '200ms'");
    assert_eq!(other.error("DELETE FROM job WHERE id = 2999").code().code(), "57014");
}

#[test]
fn a_row_that_changed_after_the_sort_is_tested_again() {
    let (server, mut writer) = with_jobs();
    let mut taker = server.connect();
    writer.run(
        "BEGIN; DELETE FROM job WHERE id > 1000; UPDATE job SET note = 'done' WHERE id = 1000;
         UPDATE job SET note = 'newer', rank = 9999 WHERE id = 999",
    );
    // The first row proves that the snapshot and the sort are older than the commit.
    server.connect().run("INSERT INTO job VALUES (0, -1, 'new')");
    let mut transaction = taker.transaction().unwrap();
    let query = "SELECT id, note FROM job WHERE note <> 'done' ORDER BY rank LIMIT 3 FOR UPDATE";
    let portal = transaction.bind(query, &[]).unwrap();
    assert_eq!(transaction.query_portal(&portal, 1).unwrap()[0].get::<_, i32>(0), 0);
    let rest = thread::scope(|scope| {
        scope.spawn(|| writer.run("COMMIT"));
        transaction.query_portal(&portal, 0).unwrap()
    });
    let rest: Vec<(i32, &str)> = rest.iter().map(|row| (row.get(0), row.get(1))).collect();
    assert_eq!(rest, [(999, "newer"), (998, "new")]);
}
