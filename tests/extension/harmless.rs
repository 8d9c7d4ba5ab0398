//! The extension neither takes the cluster down nor changes an error, and says so when it cannot work.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::thread;

use elasticbuf_harness::{
    Cluster, Pool, Repeater, Sql, is_running, on_each_version, stdout_of, unprivileged_user,
    wait_until,
};
use postgres::NoTls;

use crate::support::{assert_never_crashed, assert_refused, resize};

/// `RLIMIT_DATA` stands for strict overcommit.
#[test]
fn a_resizer_that_is_refused_memory_does_not_restart_the_cluster() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "shared_buffers = 2GB\nelasticbuf.shared_buffers = 40MB");
        let mut client = cluster.connect();
        client.run("CREATE EXTENSION pg_prewarm");
        client.create_pages("pages", 8000);
        let resizer = cluster.resizer();
        let limit = |bytes: &str| {
            let mut prlimit = Command::new("prlimit");
            prlimit.uid(unprivileged_user().as_raw());
            prlimit.args([format!("--pid={resizer}"), format!("--data={bytes}:")]).output().unwrap()
        };
        stdout_of(limit("4096"));
        let reader = Repeater::statements(
            &cluster,
            &["SELECT pg_prewarm('pages')", "TABLE pg_buffer_advice"],
        );
        reader.advance(10);
        for size in ["2GB", "32MB"] {
            if let Err(error) = client.batch_execute(&resize(size)) {
                assert!(
                    error.as_db_error().is_some_and(|error| error.severity() == "ERROR"),
                    "{error:?}"
                );
            }
            reader.advance(5);
        }
        reader.finish();
        if is_running(resizer) {
            limit("unlimited");
        }
        wait_until("a resize to work", || client.batch_execute(&resize("64MB")).is_ok());
        assert_eq!(client.size(), "64MB");
        assert_never_crashed(&cluster);
    });
}

#[test]
fn a_lock_on_the_views_of_settings_holds_up_nothing() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "");
        let (mut locker, mut admin) = (cluster.connect(), cluster.connect());
        locker.run("BEGIN; LOCK pg_settings, pg_file_settings");
        let admin = thread::spawn(move || {
            admin.run("ALTER SYSTEM SET elasticbuf.autosize = off");
            admin.run("ALTER SYSTEM SET elasticbuf.shared_buffers = '64MB'");
            assert_eq!(admin.value("SELECT pg_resize_shared_buffers()"), "t");
            admin.resize("+16MB")
        });
        wait_until("the statements to return", || admin.is_finished());
        assert_eq!(admin.join().unwrap(), "80MB");
    });
}

#[test]
fn errors_are_those_of_plain_postgresql() {
    const SCHEMA: &str = "
        CREATE EXTENSION pg_buffercache;
        CREATE FUNCTION refuse() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
            RAISE 'café' USING ERRCODE = 'U0001', DETAIL = 'thé', HINT = 'crème', TABLE = 'guarded', COLUMN = 'n';
        END $$;
        CREATE FUNCTION refuse_row() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM refuse(); END';
        CREATE TABLE guarded AS SELECT generate_series(1, 10) AS n;
        CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT ON guarded INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION refuse_row();
        ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
        CREATE POLICY refusing ON guarded USING (refuse());
        CREATE ROLE ann; GRANT SELECT ON guarded TO ann";
    const FAILING: [&str; 11] = [
        "SET ROLE ann; COPY guarded TO STDOUT",
        "SET ROLE ann; SELECT * FROM guarded",
        "BEGIN; INSERT INTO guarded VALUES (1); COMMIT",
        "SELECT refuse() FROM pg_buffercache",
        "SELECT * FROM pg_buffercache_pages() AS wrong (café int)",
        "SET ROLE ann; TABLE pg_buffercache",
        "ALTER SYSTEM SET shared_buffers = 'café'",
        "ALTER SYSTEM SET shared_buffers = '64kB'",
        "ALTER SYSTEM SET wal_buffers = 'café'",
        "BEGIN; ALTER SYSTEM SET shared_buffers = '64MB'",
        "LOAD 'café'",
    ];
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, "");
        cluster.connect().run("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0");
        let mut latin = cluster.config();
        latin.dbname("latin").connect(NoTls).unwrap().run(SCHEMA);
        let [plain, extended] = ["", "pg_elasticbuf"].map(|libraries| {
            cluster.configure(&format!("shared_preload_libraries = '{libraries}'"));
            cluster.shut_down();
            cluster.launch_as(|mut serve| {
                serve.env("RUST_BACKTRACE", "1");
                serve
            });
            FAILING.map(|sql| {
                let mut session = latin.connect(NoTls).unwrap();
                match sql.split_once("; COPY") {
                    Some((before, table)) => {
                        session.run(before);
                        let copied = session
                            .copy_out(&format!("COPY{table}"))
                            .map_err(std::io::Error::other);
                        let error = copied.and_then(std::io::read_to_string).unwrap_err();
                        error.downcast::<postgres::Error>().unwrap().as_db_error().unwrap().clone()
                    }
                    None => session.error(sql),
                }
            })
        });
        assert_eq!((plain[0].code().code(), plain[0].message()), ("U0001", "café"));
        plain.iter().zip(&extended).for_each(|(plain, extended)| assert_eq!(extended, plain));

        // An error in pg_buffercache has not left its session deaf to the barrier.
        let mut session = latin.connect(NoTls).unwrap();
        FAILING[3..5].iter().for_each(|sql| drop(session.error(sql)));
        assert_eq!(cluster.connect().resize("64MB"), "64MB");
    });
}

#[test]
fn without_a_worker_slot_everything_says_that_there_is_no_resizer() {
    on_each_version(|bin| {
        // The launcher of logical replication takes the one slot.
        let settings =
            "max_worker_processes = 1\nelasticbuf.autosize = on\nelasticbuf.shared_buffers = 64MB";
        let cluster = Cluster::start(bin, settings);
        let is_warning = |line: &str| line.contains("WARNING") && line.contains("resizer");
        assert!(cluster.log().lines().any(is_warning), "{}", cluster.log());
        let mut client = cluster.connect();
        assert_refused(&mut client, &resize("80MB"), "55000", "resizer", "max_worker_processes");
        assert_ne!(client.value("SELECT state FROM pg_stat_autosize"), "steady");
        assert_eq!(client.size(), "64MB");
        client.create_pages("pages", 10_000);
    });
}

#[test]
fn in_single_user_mode_the_size_holds_and_a_resize_is_refused_at_once() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 32MB");
        cluster.connect().create_pages("pages", 6000);
        cluster.shut_down();
        let script = cluster.root().join("script");
        let update = "UPDATE pages SET n = 1\nSHOW shared_buffers";
        fs::write(&script, format!("{}\n{update}\n", resize("64MB"))).unwrap();
        let mut single = cluster.program("postgres");
        single.args(["--single", "-c", "log_error_verbosity=verbose", "postgres"]);
        let output = single.stdin(File::open(script).unwrap()).output().unwrap();
        let log = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(log.contains("ERROR:  55000") && log.contains("single-user"), "{log}");
        assert!(stdout_of(output).contains("shared_buffers = \"32MB\""));
        cluster.launch();
        assert_eq!(cluster.connect().number("SELECT sum(n) FROM pages"), 6000);
    });
}
