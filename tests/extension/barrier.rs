//! Processes that do not answer the barrier, or that come and go in unusual ways.

use std::io::Read;
use std::os::unix::fs::chown;
use std::os::unix::net::UnixStream;
use std::{fs, thread};

use elasticbuf_harness::{
    Cluster, MB, Pool, Sql, children_of, is_running, on_each_version, unprivileged_user, wait_for,
    wait_until,
};
use postgres::Client;

use crate::support::{
    assert_never_crashed, backend_pid, build_library, create_function, reload, resize,
    wait_for_size,
};

const WAITING_FOR: &str = "SELECT waiting_for_pid FROM pg_stat_progress_resize";

/// A session with the functions `block_signal` and `take_over_signal`.
fn session_that_can_miss_the_signal(cluster: &Cluster) -> Client {
    let (mut session, library) = (cluster.connect(), build_library(cluster, "signals"));
    for name in ["block_signal", "take_over_signal"] {
        create_function(&mut session, &library, &format!("{name}(boolean) RETURNS void"));
    }
    session
}

/// A DROP looks for the table's pages only below its own process's `NBuffers`. A page that it missed
/// would fail every later checkpoint.
#[test]
fn a_grow_gives_out_no_buffer_until_every_process_counts_it() {
    on_each_version(|bin| {
        let cluster =
            Cluster::start(bin, "elasticbuf.shared_buffers = 32MB\nbgwriter_lru_maxpages = 0");
        let (mut client, mut deaf) =
            (cluster.connect(), session_that_can_miss_the_signal(&cluster));
        client.run("CREATE EXTENSION pg_buffercache");
        let pid = backend_pid(&mut deaf).to_string();
        deaf.run("SELECT block_signal(true)");
        let id = client.number("SELECT pg_start_resize('64MB')");
        wait_until("the grow to wait, or to end", || {
            client.rows(WAITING_FOR).iter().all(|row| row[0] == pid)
        });

        client.create_pages("dropped", 6000);
        let file = client.value("SELECT pg_relation_filenode('dropped')");
        deaf.run("DROP TABLE dropped");
        let was_waiting = !client.rows(WAITING_FOR).is_empty();
        deaf.run("SELECT block_signal(false)");
        client.run(&format!("SELECT pg_wait_for_resize({id})"));
        let missed = format!("SELECT count(*) FROM pg_buffercache WHERE relfilenode = {file}");
        assert_eq!(client.number(&missed), 0, "the DROP has left pages in the pool");
        client.run("CHECKPOINT");
        assert!(was_waiting);
        assert_eq!(client.size(), "64MB");
    });
}

/// A grow and a shrink of a 64MB pool both give up on the process, and name it.
#[track_caller]
fn assert_holds_up_resizes(client: &mut Client, pid: u32) {
    for size in ["200MB", "32MB"] {
        let id = client.number(&format!("SELECT pg_start_resize('{size}')"));
        wait_until("the process to show", || client.value(WAITING_FOR) == pid.to_string());
        client.run(&format!("SELECT pg_cancel_resize({id})"));
        assert_eq!(
            client.error(&format!("SELECT pg_wait_for_resize({id})")).code().code(),
            "57014"
        );

        let error = client.error(&format!("SET elasticbuf.resize_timeout = 300; {}", resize(size)));
        assert_eq!(error.code().code(), "55P03", "{error:?}");
        assert!(error.to_string().contains(&pid.to_string()), "{error:?}");
        assert_eq!(client.size(), "64MB");
    }
}

/// The conformance tests have the process that is stopped.
#[test]
fn a_process_that_does_not_answer_fails_a_resize_and_is_named() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 64MB\nautovacuum = off");
        let (mut client, mut deaf) =
            (cluster.connect(), session_that_can_miss_the_signal(&cluster));
        client.run("CREATE EXTENSION pg_buffercache; CREATE EXTENSION pg_prewarm");
        client.create_pages("pages", 6000);
        let pid = backend_pid(&mut deaf);
        let assert_recovers = |client: &mut Client| {
            client.run("SELECT pg_prewarm('pages')");
            assert_eq!(client.cached("pages"), 6000);
            for size in ["200MB", "32MB", "64MB"] {
                assert_eq!(client.resize(size), size);
            }
        };
        for function in ["block_signal", "take_over_signal"] {
            deaf.run(&format!("SELECT {function}(true)"));
            assert_holds_up_resizes(&mut client, pid);
            assert_eq!(deaf.number("SELECT sum(id + n) FROM pages"), 18_003_000);
            deaf.run(&format!("SELECT {function}(false)"));
            assert_recovers(&mut client);
        }

        // Ending the process is the other remedy.
        deaf.run("SELECT block_signal(true)");
        let id = client.number("SELECT pg_start_resize('128MB')");
        wait_until("the process to show", || client.value(WAITING_FOR) == pid.to_string());
        client.run(&format!("SELECT pg_terminate_backend({pid}), pg_wait_for_resize({id})"));
        assert_eq!(client.size(), "128MB");
        cluster.assert_log_is_clean();
    });
}

/// PostgreSQL blocks nearly every signal in a child that has yet to hear from its client.
#[test]
fn a_silent_client_or_a_slow_program_holds_up_nothing() {
    on_each_version(|bin| {
        let settings = "authentication_timeout = 10min\nelasticbuf.resize_timeout = 10s";
        let cluster = Cluster::start(bin, settings);
        let _silent = UnixStream::connect(cluster.root().join(".s.PGSQL.5432")).unwrap();
        // The postmaster forks in the order in which clients have come.
        let (mut client, mut copier) = (cluster.connect(), cluster.connect());
        let copy = thread::spawn(move || {
            copier.run(
                "COPY (SELECT 1) TO PROGRAM 'cat >held; while [ -e held ]; do sleep 0.02; done'",
            )
        });
        let held = cluster.data_dir().join("held");
        wait_until("the program to start", || held.exists());
        for size in ["40MB", "200MB"] {
            assert_eq!(client.resize(size), size);
        }
        fs::remove_file(held).unwrap();
        copy.join().unwrap();
    });
}

/// A child that times out before its client has said anything leaves by `_exit`, and runs no exit handler.
#[test]
fn a_connection_that_never_starts_holds_up_nothing() {
    on_each_version(|bin| {
        let cluster =
            Cluster::start(bin, "authentication_timeout = 1s\nelasticbuf.resize_timeout = 10s");
        let mut client = cluster.connect();
        let socket = cluster.root().join(".s.PGSQL.5432");
        // In all, several times as many children as the server can have at once.
        for size in ["40MB", "200MB", "64MB"] {
            let silent: Vec<_> = (0..80).map(|_| UnixStream::connect(&socket).unwrap()).collect();
            assert_eq!(client.resize(size), size);
            for mut connection in silent {
                connection.read_to_end(&mut Vec::new()).unwrap();
            }
        }
        let mut late = cluster.connect();
        assert_eq!(client.resize("128MB"), "128MB");
        late.run("CREATE EXTENSION pg_buffercache");
        assert_eq!(late.number("SELECT count(*) FROM pg_buffercache"), 16_384);
        assert_never_crashed(&cluster);
    });
}

/// It detaches from shared memory, and is the one child that outlives a crash.
#[test]
fn the_log_collector_lives_through_reloads_resizes_and_a_crash() {
    on_each_version(|bin| {
        let settings = "logging_collector = on\nlog_directory = '..'\nlog_filename = log";
        let mut cluster = Cluster::stopped(bin, settings);
        fs::write(cluster.root().join("log"), "").unwrap();
        chown(cluster.root().join("log"), Some(unprivileged_user().as_raw()), None).unwrap();
        cluster.launch();
        let is_collector = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/cmdline"))
                .is_ok_and(|title| title.contains("logger"))
        };
        let collector =
            wait_for("the collector", || children_of(cluster.pid()).into_iter().find(is_collector));
        let mut client = cluster.connect();
        client.run("CREATE EXTENSION pg_elasticbuf");
        client.create_pages("pages", 8000);
        for size in ["1%", "128MB"] {
            cluster.configure(&format!("elasticbuf.shared_buffers = '{size}'"));
            reload(&cluster);
        }
        wait_for_size(&mut client, "128MB");

        cluster.crash(backend_pid(&mut client));
        let mut client = cluster.connect();
        for size in ["200MB", "32MB"] {
            assert_eq!(client.resize(size), size);
            assert_eq!(client.number("SELECT sum(id + n) FROM pages"), 32_004_000);
        }
        reload(&cluster);
        assert!(is_running(collector));
        // It keeps no pool from before the crash alive.
        for entry in fs::read_dir(format!("/proc/{collector}/fd")).unwrap() {
            let path = entry.unwrap().path();
            if path
                .read_link()
                .is_ok_and(|target| target.to_string_lossy().contains("elasticbuf-pages"))
            {
                assert!(fs::metadata(path).unwrap().len() as i64 <= 32 * MB);
            }
        }
        assert_eq!(cluster.log().matches("terminated by").count(), 1);
    });
}
