//! Bringing a database in with `pg_dump`, and taking it out with `elasticbuf dump`.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::{fs, io, thread};

use elasticbuf_harness::{
    Cluster, Load, Server, Sql, audit_bank, create_bank, pg_programs, signal, stdout_of, wait_until,
};
use nix::sys::signal::Signal;

const SHOP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/clients/shop.sql");
const ROLE: &str = "CREATE ROLE \"Shop Keeper\"";

fn start() -> Server {
    Server::start_with(&["shared_buffers=2MB", "fsync=off"])
}

fn dump(server: &Server) -> Command {
    let mut command = server.client(env!("CARGO_BIN_EXE_elasticbuf"));
    command.arg("dump");
    command
}

#[track_caller]
fn run(command: &mut Command) -> String {
    stdout_of(command.output().unwrap())
}

fn load(mut psql: Command, file: impl AsRef<Path>) {
    run(psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f"]).arg(file.as_ref()));
}

/// Grows and shrinks the pool at least once, and for as long as `work` takes.
fn while_resizing<T: Send>(server: &Server, work: impl FnOnce() -> T + Send) -> T {
    let mut admin = server.connect();
    thread::scope(|scope| {
        let working = scope.spawn(work);
        loop {
            admin.run("SELECT pg_resize_shared_buffers('8MB'), pg_resize_shared_buffers('256kB')");
            if working.is_finished() {
                return working.join().unwrap();
            }
        }
    })
}

/// PostgreSQL is the judge: it must dump the same after the trip as before.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_database_goes_from_postgresql_to_this_server_and_back_unchanged() {
    for postgres in pg_programs("postgres") {
        let postgresql = Cluster::start_plain(postgres.parent().unwrap(), "");
        let [psql, pg_dump] = ["psql", "pg_dump"].map(|name| postgres.with_file_name(name));
        let mut admin = postgresql.connect();
        admin.run(ROLE);
        load(postgresql.client(&psql), SHOP);
        let server = start();
        server.connect().run(ROLE);
        let file = server.root().join("dump.sql");
        // With --clean, the second load replaces the first.
        for options in [&[][..], &["--clean", "--if-exists", "--column-inserts"]] {
            run(postgresql.client(&pg_dump).args(options).arg("-f").arg(&file));
            while_resizing(&server, || load(server.client(&psql), &file));
        }

        while_resizing(&server, || run(dump(&server).arg("-f").arg(&file)));
        admin.run("CREATE DATABASE back");
        let in_back = |program| {
            let mut command = postgresql.client(program);
            command.env("PGDATABASE", "back");
            command
        };
        load(in_back(&psql), &file);
        // Neither of these is kept, and neither changes a result.
        admin.run("DROP EXTENSION pg_prewarm; ALTER TABLE customer RESET (fillfactor)");
        let [before, after] =
            [postgresql.client(&pg_dump), in_back(&pg_dump)].map(|mut command| {
                let text = run(&mut command);
                let lines = text.lines().filter(|line| !line.contains("restrict "));
                // PostgreSQL prints an IN list in another way once it has read its own form of it.
                lines
                    .filter(|line| !line.contains("customer_tier_check"))
                    .map(str::to_owned)
                    .collect::<Vec<_>>()
            });
        let differing = before.iter().zip(&after).find(|(before, after)| before != after);
        assert_eq!((differing, before.len()), (None, after.len()));

        let mut client = server.connect();
        assert_eq!(
            client.value("INSERT INTO customer (name) VALUES ('x') RETURNING id, tier"),
            "50|basic"
        );
        assert_eq!(client.error("UPDATE customer SET tier = 'lead'").code().code(), "23514");
        assert_eq!(client.error("DELETE FROM customer").code().code(), "23001");
        let refusal = server.client(&pg_dump).output().unwrap();
        assert!(
            String::from_utf8_lossy(&refusal.stderr).contains("elasticbuf dump"),
            "{refusal:?}"
        );
    }
}

#[test]
#[ignore = "needs psql"]
fn a_dump_under_load_is_one_snapshot_and_loads_into_an_equal_server() {
    let (server, copy, psql) = (start(), start(), &pg_programs("psql")[0]);
    [&server, &copy].iter().for_each(|server| server.connect().run(ROLE));
    load(server.client(psql), SHOP);
    create_bank(&mut server.connect());
    let transfers = Load::start(&server, 2);
    transfers.advance();
    let text = while_resizing(&server, || run(&mut dump(&server)));
    transfers.finish();

    let file = copy.root().join("dump.sql");
    fs::write(&file, &text).unwrap();
    load(copy.client(psql), &file);
    audit_bank(&mut copy.connect());
    let sorted = |text: &str| {
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        lines.sort();
        lines
    };
    assert!(sorted(&run(&mut dump(&copy))) == sorted(&text));
    assert!(text.contains("OWNER TO") && !run(dump(&copy).arg("--no-owner")).contains("OWNER TO"));
}

#[test]
fn a_dump_that_waits_for_a_truncate_has_the_rows_that_came_with_it() {
    let server = start();
    let (mut writer, mut observer) = (server.connect(), server.connect());
    writer.run("CREATE TABLE t (id serial); INSERT INTO t DEFAULT VALUES");
    writer.run(
        "BEGIN; TRUNCATE t; INSERT INTO t DEFAULT VALUES; CREATE TABLE later AS SELECT 7 AS n",
    );
    let text = thread::scope(|scope| {
        let dumping = scope.spawn(|| run(&mut dump(&server)));
        let waiting = "SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT section%'";
        wait_until("the dump to start", || !observer.rows(waiting).is_empty());
        writer.run("COMMIT");
        dumping.join().unwrap()
    });
    for part in ["t (id) FROM stdin;\n2\n\\.", "later (n) FROM stdin;\n7\n", "t_id_seq', 2, true"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn a_dump_that_fails_says_why_and_leaves_the_last_one() {
    let server = start();
    server.connect().run("CREATE TABLE t (n int); CREATE USER ann");
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("dump.sql");
    fs::write(&file, "the last dump").unwrap();
    for (user, path, reason) in [
        ("ann", &*file, "permission denied for table t"),
        ("postgres", Path::new("/dev/full"), "No space left"),
        ("postgres", &directory.path().join("missing/dump.sql"), "missing/dump.sql"),
    ] {
        let output = dump(&server).args(["-U", user, "-f"]).arg(path).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains(reason), "{output:?}");
    }

    let mut holder = server.connect();
    holder.run("BEGIN; TRUNCATE t");
    let mut waiting = dump(&server).arg("-f").arg(&file).stderr(Stdio::null()).spawn().unwrap();
    wait_until("the dump to start its file", || fs::read_dir(&directory).unwrap().count() == 2);
    signal(waiting.id(), Signal::SIGINT);
    assert_eq!(waiting.wait().unwrap().code(), Some(1));
    assert_eq!(fs::read_to_string(&file).unwrap(), "the last dump");
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn a_dump_goes_into_a_stream_where_it_stands_and_through_a_link() {
    let server = start();
    server.connect().run("CREATE TABLE t (n int)");
    let whole = run(&mut dump(&server));
    let shell = |script: &str| {
        let directory = tempfile::tempdir().unwrap();
        let mut shell = server.client("sh");
        let script = format!(r#"dump() {{ "$0" dump -f "$1"; }}; echo before >file; {script}"#);
        shell.args(["-ec", &script, env!("CARGO_BIN_EXE_elasticbuf")]).current_dir(&directory);
        (shell.output().unwrap(), fs::read_to_string(directory.path().join("file")).unwrap())
    };
    for (script, before, after) in [
        ("dump /dev/stdout >>file", "before\n", ""),
        ("dump /dev/stderr 2>>file", "before\n", ""),
        ("ln -s /proc/self/fd/1 link; dump link >>file", "before\n", ""),
        ("{ echo a; dump /dev/stdout; echo z; } >file", "a\n", "z\n"),
        ("exec 7>file; echo a >&7; dump /dev/fd/7; echo z >&7", "a\n", "z\n"),
        ("exec 7>>file; dump /proc/$$/fd/7", "before\n", ""),
        ("dump /dev/stdout | cat >>file", "before\n", ""),
        ("mkfifo fifo; cat fifo >>file & dump fifo; wait; test -p fifo", "before\n", ""),
        ("mkdir d; ln -s ../file d/link; dump d/link; test -L d/link", "", ""),
        ("rm file; ln -s file link; dump link; test -L link", "", ""),
    ] {
        let (output, file) = shell(script);
        stdout_of(output);
        assert_eq!(file, format!("{before}{whole}{after}"), "{script}");
    }
    for script in ["dump /dev/fd/3 3>&-", "dump /dev/stdin <file", "ln -s loop loop; dump loop"] {
        let (output, file) = shell(script);
        assert_eq!((output.status.code(), &*file), (Some(1), "before\n"), "{script}: {output:?}");
    }

    // As under systemd, whose journal is a socket.
    let (reader, writer) = UnixStream::pair().unwrap();
    run(dump(&server).args(["-f", "/dev/stdout"]).stdout(OwnedFd::from(writer)));
    assert_eq!(io::read_to_string(reader).unwrap(), whole);
}

#[test]
fn what_pg_dump_writes_for_other_schemas_is_refused_by_name() {
    let server = start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (a int, b text)");
    for (statement, name) in [
        ("CREATE SCHEMA app", "SCHEMA"),
        ("CREATE EXTENSION IF NOT EXISTS citext WITH SCHEMA public", "citext"),
        ("CREATE TYPE public.mood AS ENUM ('sad')", "TYPE"),
        ("CREATE FUNCTION public.f() RETURNS integer LANGUAGE sql AS $$SELECT 1$$", "FUNCTION"),
        ("CREATE VIEW public.v AS SELECT 1", "VIEW"),
        ("CREATE UNLOGGED TABLE public.u (a integer)", "UNLOGGED"),
        ("CREATE TABLE public.u (a public.mood)", "public.mood"),
        ("CREATE TABLE public.u (a jsonb)", "jsonb"),
        ("CREATE TABLE public.u (a integer[])", "integer[]"),
        ("CREATE TABLE public.u (a text DEFAULT to_char(now(), 'YYYY'::text))", "to_char"),
        ("CREATE TABLE public.u (a integer) INHERITS (public.t)", "INHERITS"),
        ("CREATE TABLE public.u (a integer) WITH (autovacuum_enabled='false')", "autovacuum"),
        ("SET default_tablespace = fast", "default_tablespace"),
        ("SELECT pg_catalog.lo_create('16400')", "lo_create"),
        ("ALTER TABLE ONLY public.t ADD CONSTRAINT c UNIQUE (a) DEFERRABLE", "DEFERRABLE"),
        ("ALTER TABLE ONLY public.t ADD CONSTRAINT c EXCLUDE USING btree (a WITH =)", "exclusion"),
        ("ALTER TABLE public.t ADD CONSTRAINT c CHECK ((a > 0)) NOT VALID", "NOT VALID"),
        ("ALTER TABLE public.t ENABLE ROW LEVEL SECURITY", "ENABLE"),
        ("CREATE INDEX i ON public.t USING btree (lower(b))", "expression"),
        ("CREATE INDEX i ON public.t USING hash (b)", "HASH"),
        ("CREATE TRIGGER g AFTER INSERT ON public.t EXECUTE FUNCTION public.f()", "TRIGGER"),
        ("GRANT SELECT ON TABLE public.t TO reader", "GRANT"),
    ] {
        let error = client.error(statement);
        assert!(
            error.code().code() == "0A000" && error.message().contains(name),
            "{statement}: {error}"
        );
    }
    // The preamble's empty path is honoured.
    client.run("SELECT pg_catalog.set_config('search_path', '', false); SELECT * FROM public.t");
    assert_eq!(client.error("SELECT * FROM t").code().code(), "42P01");
    assert_eq!(client.error("CREATE TABLE u ()").code().code(), "3F000");
}
