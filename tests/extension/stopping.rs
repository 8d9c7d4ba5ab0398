//! A resize that does not finish leaves the old size.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::thread;

use elasticbuf_harness::{
    Cluster, MB, Pool, Sql, is_stopped, on_each_version, signal, wait_for, wait_until,
};
use nix::sys::signal::Signal;
use postgres::Client;

pub const SHRINK: &str = "SELECT pg_resize_shared_buffers('40MB')";
const LAST_OUTCOME: &str = "SELECT outcome FROM pg_resize_history ORDER BY id DESC LIMIT 1";

/// A session whose cursors pin more than half of 40MB, so that a shrink to that size has to wait.
pub fn hold_pins(cluster: &Cluster) -> Client {
    let mut holder = cluster.connect();
    holder.create_pages("pinned", 2600);
    holder.run(
        "BEGIN; DO $$ DECLARE page refcursor; BEGIN
             FOR wanted IN 1..2600 LOOP
                 page := 'page' || wanted;
                 OPEN page FOR SELECT n FROM pinned WHERE ctid = format('(%s,1)', wanted - 1)::tid;
                 MOVE page;
             END LOOP;
         END $$",
    );
    holder
}

#[test]
fn a_shrink_that_pins_hold_up_can_be_stopped_in_every_way() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 128MB");
        let (mut holder, mut client) = (hold_pins(&cluster), cluster.connect());
        for (limit, code, outcome) in [
            ("elasticbuf.resize_timeout", "55P03", "timed out"),
            ("statement_timeout", "57014", "cancelled"),
        ] {
            let error = cluster.connect().error(&format!("SET {limit} = 500; {SHRINK}"));
            assert_eq!(error.code().code(), code);
            assert_eq!(error.detail(), Some("elasticbuf.shared_buffers stands at 128MB."));
            assert_eq!(client.value(LAST_OUTCOME), outcome);
        }
        for (stop, code) in [
            ("pg_cancel_resize(id)", "57014"),
            ("pg_cancel_backend(pid)", "57014"),
            ("pg_terminate_backend(pid)", "57014"),
            ("pg_terminate_backend(requested_by)", "57P01"),
        ] {
            // The driver drops a fatal error if it reads the end of the connection with it. psql does not.
            let mut psql = cluster.program("psql");
            psql.args(["--no-psqlrc", "--set=VERBOSITY=sqlstate", "--command", SHRINK]);
            let caller = thread::spawn(move || psql.output().unwrap().stderr);
            let running = "SELECT 1 FROM pg_stat_progress_resize WHERE phase <> 'starting'";
            wait_until("the shrink to begin", || !client.rows(running).is_empty());
            assert_eq!(client.error(SHRINK).code().code(), "55006");
            client.run(&format!("SELECT {stop} FROM pg_stat_progress_resize"));
            let error = String::from_utf8(caller.join().unwrap()).unwrap();
            assert!(error.contains(code), "{error}");
            wait_until("the shrink to end", || client.rows(running).is_empty());
            assert_eq!([client.value(LAST_OUTCOME), client.size()], ["cancelled", "128MB"]);
        }
        let id = client.number("SELECT pg_start_resize('40MB')");
        assert_eq!(client.value(&format!("SELECT pg_wait_for_resize({id}, 50)")), "f");
        // Another session's wait can be interrupted without harm to the resize.
        let wait = format!("SELECT pg_wait_for_resize({id})");
        cluster.connect().error(&format!("SET statement_timeout = 100; {wait}"));
        holder.run("COMMIT");
        assert_eq!([cluster.connect().value(&wait), client.size()], ["t", "40MB"]);
        assert_eq!(client.value(&format!("SELECT pg_cancel_resize({id})")), "f");
        assert_eq!(client.error("SELECT pg_wait_for_resize(999)").code().code(), "55000");
    });
}

#[test]
fn a_page_that_cannot_be_written_stays_and_the_failed_shrink_takes_no_memory() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "bgwriter_lru_maxpages = 0");
        let mut client = cluster.connect();
        client.run("CREATE EXTENSION pg_prewarm");
        // The first shrink leaves released buffers below the live ones.
        client.create_pages("cold", 8000);
        client.create_pages("clean", 11_000);
        client.run("CHECKPOINT");
        client.create_pages("stuck", 6000);
        client.run("SELECT pg_prewarm('clean'), pg_prewarm('stuck') FROM generate_series(1, 5)");
        client.resize("140MB");

        let file = client.value("SELECT pg_relation_filepath('stuck')");
        let file = cluster.root().join("data").join(file);
        fs::set_permissions(&file, Permissions::from_mode(0o400)).unwrap();
        let error = client.error(SHRINK);
        assert_eq!(error.code().code(), "58030");
        assert!(error.message().contains("Permission denied"), "{error:?}");
        assert_eq!(client.size(), "140MB");

        fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        client.run("SELECT pg_prewarm('cold'), pg_prewarm('clean')");
        assert!(client.resident() < 143 * MB, "{}MB", client.resident() / MB);
        client.run(SHRINK);
        assert_eq!(client.number("SELECT sum(id + n) FROM stuck"), 18_003_000);
    });
}

#[test]
fn a_request_that_no_resizer_takes_times_out() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.resize_timeout = 200");
        let resizer = cluster.resizer();
        wait_for("the resizer to sleep", || {
            let event = format!("SELECT wait_event FROM pg_stat_activity WHERE pid = {resizer}");
            (cluster.connect().value(&event) == "Extension").then_some(())
        });
        signal(resizer, Signal::SIGSTOP);
        wait_until("the resizer to stop", || is_stopped(resizer));
        let error = cluster.connect().error(SHRINK);
        signal(resizer, Signal::SIGCONT);
        assert_eq!(error.code().code(), "55P03");
        assert!(error.message().contains("the resizer is stopped"));
        assert_eq!(cluster.connect().size(), "256MB");
    });
}
