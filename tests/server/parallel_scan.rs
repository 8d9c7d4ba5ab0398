//! Aggregates that parallel workers help with, and the dynamic shared memory that they use.

use std::fs;
use std::path::{Path, PathBuf};
use std::thread;

use elasticbuf_harness::{
    RawClient, Server, Sql, children_of, is_running, signal, wait_for, wait_until,
};
use nix::sys::signal::Signal;
use postgres::{Client, NoTls};

const KINDS: [&str; 3] = ["posix", "sysv", "mmap"];
const TOTALS: &str = "SELECT count(*), sum(id) FROM big";
const EXPECTED: &str = "9000|40504500";
const SERIAL: &str = "SET max_parallel_workers_per_gather = 0";
/// Every process that takes part is busy for minutes.
const ENDLESS: &str = "SELECT count(md5(repeat(pad, 5000))) FROM big";
const WORKERS: &str = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'parallel worker'";

/// With a table of 18 MB, which is enough for two workers.
fn start(settings: &[&str]) -> (Server, Client) {
    let server = Server::start_with(&[&["fsync=off"], settings].concat());
    let mut client = server.connect();
    client.run(
        "CREATE TABLE big (id int, amount numeric(9, 2), balance int, pad text);
         INSERT INTO big SELECT n, nullif(n % 1000, 0) / 8.0, 0, repeat('x', 1950)
         FROM generate_series(1, 9000) n;
         CREATE INDEX big_id ON big (id)",
    );
    (server, client)
}

fn workers(observer: &mut Client) -> Vec<u32> {
    observer.rows(WORKERS).iter().map(|row| row[0].parse().unwrap()).collect()
}

fn wait_for_workers(observer: &mut Client, count: usize) -> Vec<u32> {
    wait_for("parallel workers", || Some(workers(observer)).filter(|pids| pids.len() == count))
}

/// A session in the middle of [`ENDLESS`], with two workers.
struct Running {
    session: RawClient,
    leader: u32,
    workers: Vec<u32>,
    segment: Segment,
}

fn begin_endless(server: &Server) -> Running {
    let (mut session, mut observer) = (RawClient::connect(server), server.connect());
    wait_for_workers(&mut observer, 0);
    let answer = session.query("SELECT pg_backend_pid()").until_ready();
    let leader = answer.split(' ').find_map(|m| m.strip_prefix("D:")).unwrap().parse().unwrap();
    session.query(ENDLESS);
    let workers = wait_for_workers(&mut observer, 2);
    let segment = Segment::mapped_by(leader);
    assert!(segment.exists());
    Running { session, leader, workers, segment }
}

/// A dynamic segment, as the kernel knows it.
enum Segment {
    File(PathBuf),
    Sysv { id: String },
}

impl Segment {
    fn mapped_by(pid: u32) -> Self {
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let mut segments = maps.lines().filter_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let path = *fields.get(5)?;
            if path.starts_with("/SYSV") {
                return Some(Self::Sysv { id: fields[4].to_owned() });
            }
            let named = path.starts_with("/dev/shm/elasticbuf.") || path.contains("dynshmem/mmap.");
            named.then(|| Self::File(path.into()))
        });
        segments.next().expect("the process has a dynamic segment")
    }

    fn exists(&self) -> bool {
        match self {
            Self::File(path) => path.exists(),
            Self::Sysv { id } => {
                let all = fs::read_to_string("/proc/sysvipc/shm").unwrap();
                all.lines().any(|line| line.split_whitespace().nth(1) == Some(id))
            }
        }
    }

    fn kind(&self) -> &str {
        match self {
            Self::File(path) if path.parent() == Some(Path::new("/dev/shm")) => "posix",
            Self::File(_) => "mmap",
            Self::Sysv { .. } => "sysv",
        }
    }

    #[track_caller]
    fn wait_until_gone(&self) {
        wait_until("the segment to go", || !self.exists());
    }
}

#[test]
fn explain_shows_which_aggregates_get_workers() {
    let (_server, mut client) = start(&[]);
    let plan = client.rows("EXPLAIN SELECT sum(amount) FROM big WHERE balance = 0").concat();
    let expected = [
        "Finalize Aggregate",
        "  ->  Gather",
        "        Workers Planned: 2",
        "        ->  Partial Aggregate",
        "              ->  Parallel Seq Scan on big",
        "                    Filter: (balance = 0)",
    ];
    assert_eq!(plan, expected);
    client.run("CREATE TABLE small (id int)");
    for serial in [
        "SELECT count(*) FROM small",
        "SELECT count(*) FROM big WHERE id < 5",
        "SELECT count(DISTINCT id) FROM big",
        "SELECT string_agg(pad, '') FROM big",
        "SELECT count(pg_backend_pid()) FROM big",
        "SELECT count(now()) FROM big",
        "SELECT count(*) FROM big WHERE balance IN (SELECT id FROM small)",
        "SELECT count(*) FROM big, small",
    ] {
        assert_eq!(client.rows(&format!("EXPLAIN {serial}"))[0], ["Aggregate"], "{serial}");
    }
    client.run(SERIAL);
    assert_eq!(client.rows(&format!("EXPLAIN {TOTALS}"))[0], ["Aggregate"]);
}

#[test]
fn workers_give_the_answers_that_one_process_gives() {
    let queries = [
        "SELECT count(amount), sum(amount), avg(id), min(md5(pad)), max(id::text), sum(id::float8),
                bool_or(id = 8999), max('2020-01-01'::date + id), sum(id::int8 << 40) FROM big",
        "SELECT id % 7, count(*), avg(amount), max(md5(pad)) FROM big
         WHERE amount IS NULL OR id % 10 IN (1, 2, 3) GROUP BY 1 HAVING min(id) > 1 ORDER BY 1",
        "SELECT amount, sum(CASE WHEN id + 0 BETWEEN 5 AND 8000 THEN greatest(-id, -99) ELSE 1 END)
         FROM big GROUP BY amount ORDER BY amount",
        "SELECT count(*), sum(id) FROM big WHERE balance > 0",
        "SELECT n, (SELECT sum(id) FROM big WHERE id % 3 = n) FROM generate_series(0, 2) n",
    ];
    for kind in KINDS {
        let (server, mut client) = start(&[&format!("dynamic_shared_memory_type={kind}")]);
        let mut alone = server.connect();
        alone.run(SERIAL);
        for query in queries {
            assert!(client.rows(&format!("EXPLAIN {query}")).concat().concat().contains("Gather"));
            assert_eq!(client.rows(query), alone.rows(query), "{query}");
        }
        let counted = client.query_one("SELECT count(*) FROM big WHERE id % $1 = 0", &[&9]);
        assert_eq!(counted.unwrap().get::<_, i64>(0), 1000);
        // A worker that fails says so, and its leader would still have got every answer right.
        assert!(!server.log().contains("WARNING"));
    }
}

#[test]
fn workers_see_their_leaders_uncommitted_work_and_wait_for_no_lock() {
    let (server, mut client) = start(&[]);
    let (mut other, mut dropper) = (server.connect(), RawClient::connect(&server));
    other.run("BEGIN; DELETE FROM big WHERE id BETWEEN 4001 AND 6000");
    client.run(
        "BEGIN; DELETE FROM big WHERE id > 8000; UPDATE big SET balance = 1 WHERE id <= 500;
         CREATE TABLE fresh (id int, pad text); INSERT INTO fresh SELECT id, pad FROM big",
    );
    dropper.query("DROP TABLE big");
    let queued = "SELECT pid FROM pg_stat_activity WHERE query = 'DROP TABLE big'";
    let mut observer = server.connect();
    wait_until("the DROP to start", || !observer.rows(queued).is_empty());
    for _ in 0..3 {
        assert_eq!(client.value("SELECT count(md5(pad)), sum(balance) FROM big"), "8000|500");
        assert_eq!(client.value("SELECT count(md5(pad)), max(id) FROM fresh"), "8000|8000");
    }
    assert!(!server.log().contains("WARNING"));
}

#[test]
fn an_error_in_a_worker_is_the_statements_error() {
    let (server, mut client) = start(&[]);
    let failing = "SELECT count(md5(pad)), sum(1 / (id - 6000)) FROM big";
    wait_until("a worker to be the one that meets the row", || {
        assert_eq!(client.error(failing).code().code(), "22012");
        server.log().contains("starts again without parallel workers")
    });
    assert_eq!(client.value(TOTALS), EXPECTED);
}

#[test]
fn groups_beyond_work_mem_are_spilled_by_the_leader() {
    let (server, mut client) = start(&["work_mem=64kB"]);
    let query = "SELECT id % 4000, count(*), max(md5(pad)) FROM big GROUP BY 1 ORDER BY 1";
    let plan = client.rows(&format!("EXPLAIN ANALYZE {query}")).concat().join("\n");
    assert!(plan.contains("Parallel Seq Scan") && plan.contains("written="), "{plan}");
    let together = client.rows(query);
    client.run(&format!("{SERIAL}; SET work_mem = '1GB'"));
    assert_eq!(together, client.rows(query));
    assert!(!server.log().contains("WARNING"));
}

#[test]
fn a_terminated_worker_costs_only_time() {
    let (server, mut client) = start(&[]);
    let mut observer = server.connect();
    wait_until("a worker to be terminated in mid-scan", || {
        thread::scope(|scope| {
            let query = scope.spawn(|| client.value("SELECT count(md5(pad)), sum(id) FROM big"));
            wait_until("the query to end", || {
                workers(&mut observer).into_iter().for_each(|pid| signal(pid, Signal::SIGTERM));
                query.is_finished()
            });
            assert_eq!(query.join().unwrap(), EXPECTED);
        });
        server.log().contains("starts again without parallel workers")
    });
    assert!(!server.log().contains("stopping all server processes"));
}

#[test]
fn a_leader_that_gets_no_worker_does_it_all() {
    let (server, mut client) = start(&["dynamic_shared_memory_type=mmap"]);
    // Nothing is forked, and the first four statements use up the workers' slots.
    signal(server.pid(), Signal::SIGSTOP);
    for _ in 0..6 {
        assert_eq!(client.value(TOTALS), EXPECTED);
    }
    signal(server.pid(), Signal::SIGCONT);

    let dir = server.data_dir().join("pg_dynshmem");
    let away = server.root().join("away");
    fs::rename(&dir, &away).unwrap();
    wait_until("a segment to be refused", || {
        assert_eq!(client.value(TOTALS), EXPECTED);
        server.log().contains("could not create a dynamic shared memory segment")
    });
    fs::rename(&away, &dir).unwrap();

    // The requests that came to nothing have given their slots back.
    let mut observer = server.connect();
    wait_until("every worker to be reaped", || {
        let listed = observer.number("SELECT count(*) FROM pg_stat_activity");
        children_of(server.pid()).len() as i64 == listed && workers(&mut observer).is_empty()
    });
    let mut sessions = [(); 4].map(|()| RawClient::connect(&server));
    for session in &mut sessions {
        session.query(ENDLESS);
    }
    wait_for_workers(&mut observer, 8);
    assert_eq!(client.value(TOTALS), EXPECTED);
}

#[test]
fn sums_stay_right_through_resizes_and_transfers() {
    let (server, mut client) = start(&["shared_buffers=8MB"]);
    let (mut resizer, mut teller) = (server.connect(), server.connect());
    thread::scope(|scope| {
        let resizes = scope.spawn(|| {
            for size in ["128kB", "40MB", "1MB", "13MB"].repeat(6) {
                resizer.run(&format!("SELECT pg_resize_shared_buffers('{size}')"));
                assert_eq!(resizer.value("SELECT count(*), sum(balance) FROM big"), "9000|0");
            }
        });
        let mut from = 1;
        thread::scope(|scope| {
            let sums = scope.spawn(|| {
                while !resizes.is_finished() {
                    assert_eq!(client.value("SELECT count(*), sum(balance) FROM big"), "9000|0");
                }
            });
            while !sums.is_finished() {
                from = from * 37 % 8999;
                teller.run(&format!(
                    "UPDATE big SET balance = balance - {from} WHERE id = {from};
                     UPDATE big SET balance = balance + {from} WHERE id = 9000 - {from}"
                ));
            }
        });
    });
    assert_eq!(client.value("SELECT pg_check_buffers()"), "t");
    assert!(!server.log().contains("parallel worker"));
}

#[test]
fn segments_go_with_their_statement_their_backend_and_their_server() {
    for kind in KINDS {
        let (mut server, mut client) = start(&[&format!("dynamic_shared_memory_type={kind}")]);

        let mut cancelled = begin_endless(&server);
        assert_eq!(cancelled.segment.kind(), kind);
        client.run(&format!("SELECT pg_cancel_backend({})", cancelled.leader));
        assert!(cancelled.session.until_ready().ends_with("E:57014 Z:I"));
        cancelled.segment.wait_until_gone();
        wait_until("the workers to exit", || !cancelled.workers.iter().copied().any(is_running));

        let mut terminated = begin_endless(&server);
        client.run(&format!("SELECT pg_terminate_backend({})", terminated.leader));
        assert!(terminated.session.until_ready().ends_with("E:57P01 closed"));
        terminated.segment.wait_until_gone();
        assert!(!server.log().contains("leftover"));

        let crashed = begin_endless(&server);
        signal(crashed.workers[0], Signal::SIGKILL);
        server.wait_for_log("recovering with fresh shared memory");
        crashed.segment.wait_until_gone();
        wait_until("recovery", || server.config().connect(NoTls).is_ok());

        for shutdown in [Signal::SIGINT, Signal::SIGQUIT] {
            let running = begin_endless(&server);
            server.stop(shutdown);
            assert!(!running.segment.exists(), "{kind}, {shutdown}");
            server.launch();
        }

        let killed = begin_endless(&server);
        server.kill();
        assert!(killed.segment.exists());
        // A copy of the directory lists the segment too, but it is another server's.
        let mut neighbour = Server::start();
        neighbour.stop(Signal::SIGINT);
        let control = |server: &Server| server.data_dir().join("pg_dynshmem/control");
        fs::copy(control(&server), control(&neighbour)).unwrap();
        neighbour.launch();
        assert!(killed.segment.exists());
        server.launch();
        assert!(!killed.segment.exists(), "{kind}");
        assert_eq!(server.connect().value(TOTALS), EXPECTED);
        server.stop(Signal::SIGINT);
    }
}

#[test]
fn a_segment_that_is_already_gone_is_logged() {
    let (mut server, mut client) = start(&[]);
    let remove = |running: &Running| match &running.segment {
        Segment::File(path) => fs::remove_file(path).unwrap(),
        Segment::Sysv { .. } => unreachable!("the default is posix"),
    };
    let running = begin_endless(&server);
    remove(&running);
    client.run(&format!("SELECT pg_cancel_backend({})", running.leader));
    server.wait_for_log("is already gone");

    let running = begin_endless(&server);
    server.kill();
    remove(&running);
    server.launch();
    assert_eq!(server.log().matches("is already gone").count(), 2);
}
