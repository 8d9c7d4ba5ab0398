//! The pool changes size while clients keep working, and the kernel's view follows.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use elasticbuf_harness::{Load, Server, Sql, audit_bank, create_bank, pg_programs, stdout_of};
use postgres::Client;

const MB: u64 = 1 << 20;

fn resize(client: &mut Client, size: &str) {
    assert_eq!(client.value(&format!("SELECT pg_resize_shared_buffers('{size}')")), size);
    assert_eq!(client.value("SHOW shared_buffers"), size);
}

/// What the kernel holds for all of the postmaster's memory files.
fn kernel_bytes(server: &Server) -> u64 {
    let files = fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
    let files = files.map(|entry| entry.unwrap().path());
    let is_memory =
        |path: &_| fs::read_link(path).is_ok_and(|to| to.to_string_lossy().starts_with("/memfd:"));
    files.filter(is_memory).map(|path| fs::metadata(path).unwrap().blocks() * 512).sum()
}

#[test]
fn transactions_go_on_through_grows_and_shrinks_and_survive_a_kill() {
    let mut server = Server::start();
    let mut admin = server.connect();
    create_bank(&mut admin);
    let load = Load::start(&server, 4);
    for size in ["256MB", "1MB", "64MB", "128kB", "1000kB", "32MB"] {
        load.advance();
        resize(&mut admin, size);
        assert_eq!(admin.value("SELECT pg_check_buffers()"), "t");
    }
    load.advance();
    let committed = load.finish();
    assert_eq!(audit_bank(&mut admin), committed);

    server.kill();
    server.launch();
    let mut admin = server.connect();
    assert_eq!(audit_bank(&mut admin), committed);
    assert_eq!(admin.value("SHOW shared_buffers"), "32MB");
}

#[test]
fn the_kernels_count_follows_each_size() {
    for huge_pages in ["huge_pages=try", "huge_pages=off"] {
        let server = Server::start_with(&[huge_pages, "max_shared_buffers=1TB"]);
        let mut admin = server.connect();
        for megabytes in [300, 16, 149] {
            resize(&mut admin, &format!("{megabytes}MB"));
            let (size, held) = (megabytes * MB, kernel_bytes(&server));
            assert!((size..size + size / 50 + 48 * MB).contains(&held), "{held} for {megabytes}MB");
            let shown = admin.number("SELECT sum(resident_size) FROM pg_shmem_segments") as u64;
            assert!(shown.abs_diff(held) < MB, "the view says {shown}, the kernel {held}");
        }
    }
}

/// The permissions and length of each mapping of a segment, in address order.
fn mappings(pid: i64, segment: &str) -> Vec<(String, u64)> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    let mapping = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (start, end) = fields[0].split_once('-')?;
        let length = u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?;
        let file = fields.get(5)?.strip_prefix("/memfd:")?;
        file.ends_with(segment).then(|| (fields[1].to_owned(), length))
    };
    maps.lines().filter_map(mapping).collect()
}

#[test]
fn each_backend_has_the_live_prefix_open_and_the_rest_shut() {
    let server = Server::start_with(&["max_shared_buffers=64GB"]);
    let mut clients = [server.connect(), server.connect(), server.connect()];
    clients[1].run("BEGIN");
    for megabytes in [200, 6, 40] {
        resize(&mut clients[0], &format!("{megabytes}MB"));
        let segments = clients[0].rows(
            "SELECT name, size, reserved_size FROM pg_shmem_segments \
             WHERE name IN ('pages', 'descriptors', 'lookup') ORDER BY size DESC",
        );
        assert_eq!((segments.len(), &segments[0][1]), (3, &(megabytes * MB).to_string()));
        for client in &mut clients {
            // An idle backend is left alone, and catches up with its next statement.
            let pid = client.number("SELECT pg_backend_pid()");
            for row in &segments {
                let [size, reserved] =
                    [&row[1], &row[2]].map(|bytes| bytes.parse::<u64>().unwrap());
                let expected = [("rw-s".to_owned(), size), ("---s".to_owned(), reserved - size)];
                assert_eq!(mappings(pid, &row[0]), expected, "{}", row[0]);
            }
        }
    }
}

#[test]
fn a_shrink_keeps_the_pages_that_fit() {
    let server = Server::start();
    let mut admin = server.connect();
    create_bank(&mut admin);
    let pages = admin.number("SELECT pg_prewarm('pgbench_accounts')");
    assert!(pages > 200);
    let cached = "SELECT count(relfilenode) FROM pg_buffercache";
    let before = admin.number(cached);
    resize(&mut admin, "8MB");
    assert_eq!(admin.number("SELECT count(*) FROM pg_buffercache"), 1024);
    assert!(admin.number(cached) >= before && before >= pages);
    let reads = admin.number("SELECT blks_read FROM pg_stat_database");
    admin.run("SELECT sum(abalance) FROM pgbench_accounts");
    assert_eq!(admin.number("SELECT blks_read FROM pg_stat_database"), reads);
}

#[test]
#[ignore = "needs pgbench"]
fn pgbench_works_through_resizes_in_every_mode() {
    let modes: [&[&str]; 6] =
        [&[], &["-C"], &["-M", "extended"], &["-M", "prepared"], &["-S"], &["-N"]];
    for pgbench in pg_programs("pgbench") {
        let mut server = Server::start();
        stdout_of(server.client(&pgbench).args(["-i", "-q"]).output().unwrap());
        for mode in modes {
            let mut admin = server.connect();
            let mut command = server.client(&pgbench);
            // Without -n it would empty the history, and the sums would part.
            command.args(["-n", "-c", "4", "-j", "2", "-T", "3"]).args(mode);
            let mut run = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
            for size in ["256MB", "1MB", "32MB"].into_iter().cycle() {
                resize(&mut admin, size);
                if run.try_wait().unwrap().is_some() {
                    break;
                }
            }
            let report = stdout_of(run.wait_with_output().unwrap());
            assert!(report.contains("number of failed transactions: 0 "), "{report}");
            // -N leaves out tellers and branches, so it comes last.
            if mode == ["-S"] {
                let transactions = audit_bank(&mut admin);
                server.kill();
                server.launch();
                assert_eq!(audit_bank(&mut server.connect()), transactions);
            }
        }
        let mut admin = server.connect();
        let accounts = admin.number("SELECT sum(abalance) FROM pgbench_accounts");
        assert_eq!(admin.number("SELECT sum(delta) FROM pgbench_history"), accounts);
    }
}
