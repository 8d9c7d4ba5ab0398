//! A data directory that a released version wrote must open for ever.
//!
//! If this fails, mend the program or give it a new format version and a way to read this one.
//! Never make a fixture again.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, SystemTime};

use elasticbuf_harness::{Server, Sql, elasticbuf, stdout_of};
use nix::sys::signal::Signal;
use postgres::NoTls;

/// A line `file PATH SIZE` makes a file of zeroes. Each `OFFSET HEX` or `OFFSET HEX REPETITIONS`
/// after it fills in a part.
fn unpack(listing: &str, dir: &Path) {
    let mut files = Vec::new();
    for line in listing.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["file", name, size] => {
                let path = dir.join(name);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                files.push(File::create(path).unwrap());
                files.last().unwrap().set_len(size.parse().unwrap()).unwrap();
            }
            [offset, hex, ref repetitions @ ..] => {
                let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
                let bytes: Vec<u8> = (0..hex.len()).step_by(2).map(byte).collect();
                let bytes = bytes.repeat(repetitions.first().map_or(1, |n| n.parse().unwrap()));
                files.last().unwrap().write_all_at(&bytes, offset.parse().unwrap()).unwrap();
            }
            _ => panic!("bad line {line:?}"),
        }
    }
    // Files that were written as soon as they were made are a copy's.
    for file in files {
        file.set_modified(SystemTime::now() + Duration::from_secs(1)).unwrap();
    }
}

fn stop_and_check(server: &mut Server) {
    assert!(server.stop(Signal::SIGINT).success());
    stdout_of(elasticbuf().arg("check").arg("-D").arg(server.data_dir()).output().unwrap());
}

#[test]
fn a_crashed_directory_recovers_answers_and_checks_clean() {
    let mut server = Server::stopped(&[]);
    unpack(include_str!("../fixtures/format_version_1.txt"), &server.data_dir());
    server.launch();
    assert!(server.log().contains("WAL records from"), "there was nothing to replay");
    let mut client = server.connect();
    assert_eq!(
        client.value("SELECT * FROM kinds WHERE code = 'ab' AND exact = -1234.5"),
        "1|t|-7|5000000000|1.5|-2.25|-1234.50|Zoë|ab |\\x0001ff|2024-02-29|1999-12-31 23:59:59.5|\
         2029-12-31 22:00:00+00|"
            .to_owned()
            + &".".repeat(200)
    );
    assert_eq!(client.value("SELECT small, name, note FROM kinds WHERE id > 1"), "2|nobody|NULL");
    assert_eq!(client.rows("SELECT n FROM later ORDER BY n").concat(), ["2", "4", "30"]);
    assert_eq!(client.value("INSERT INTO kinds DEFAULT VALUES RETURNING id, name"), "4|nobody");
    let sequence = "SELECT pg_get_serial_sequence('kinds', 'id'), last_value FROM kinds_id_seq";
    assert_eq!(client.value(sequence), "public.kinds_id_seq|4");
    for (statement, code) in [
        ("INSERT INTO later VALUES (30)", "23505"),
        ("INSERT INTO kinds (code, exact) VALUES ('ab', -1234.5)", "23505"),
        ("INSERT INTO kinds (name) VALUES (NULL)", "23502"),
        ("INSERT INTO kinds (name) VALUES ('far too long')", "22001"),
        ("SELECT * FROM dropped", "42P01"),
    ] {
        assert_eq!(client.error(statement).code().code(), code, "{statement}");
    }
    stop_and_check(&mut server);

    server.settings.retain(|setting| !setting.starts_with("auth_method"));
    server.launch();
    assert_eq!(server.log().matches("upgraded the definitions").count(), 1);
    let mut reader = server.config().user("reader").password("open sesame").connect(NoTls).unwrap();
    assert_eq!(reader.error("SELECT * FROM kinds").code().code(), "42501");
}

/// Directories that `format_version_1_busy.sql` made, by version. In version 2 that was a part of
/// `format_version_2.sql`.
const CRASHED: [(u32, &str); 2] = [
    (1, include_str!("../fixtures/format_version_1_busy_crashed.txt")),
    (2, include_str!("../fixtures/format_version_2_crashed.txt")),
];
const CLEAN: [(u32, &str); 2] = [
    (1, include_str!("../fixtures/format_version_1_busy_clean.txt")),
    (2, include_str!("../fixtures/format_version_2_clean.txt")),
];

fn assert_opens_whole((version, listing): (u32, &str), crashed: bool) {
    let mut server = Server::stopped(&[]);
    unpack(listing, &server.data_dir());
    server.launch();
    assert_eq!(server.log().contains("WAL records from"), crashed, "{}", server.log());
    assert_has_the_committed_work(server, version);
}

/// Expects all that the script committed, and nothing else.
fn assert_has_the_committed_work(mut server: Server, version: u32) {
    let mut client = server.connect();
    assert!(!server.log().contains("is a copy"), "{}", server.log());
    if version == 2 {
        assert_eq!(client.value("SELECT * FROM children"), "70|1");
        assert!(client.number("SELECT nextval('tickets')") > 70);
        assert_eq!(client.error("DELETE FROM parents WHERE id = 1").code().code(), "23503");
        assert_eq!(client.error("INSERT INTO parents VALUES (0)").code().code(), "23514");
        client.run("DELETE FROM parents WHERE id = 2");
    }

    let name = |n: i32| format!("{}{}", "k".repeat(1500), 100 + n);
    let item = |n: i32| {
        let (id, stock) = (if n == 1 { 99 } else { n }, if n % 5 == 0 { n * 10 } else { 0 });
        vec![id.to_string(), name(n), stock.to_string()]
    };
    let items: Vec<_> = (1..=10).chain(25..=40).map(item).collect();
    assert!(client.rows("SELECT * FROM items ORDER BY name || ''") == items);
    for item in &items {
        let by_name = format!("SELECT id FROM items WHERE name = '{}'", item[1]);
        assert_eq!(client.value(&by_name), item[0]);
    }
    for (query, expected) in [
        ("SELECT id FROM items WHERE id > 38 ORDER BY id", &["39", "40", "99"][..]),
        ("SELECT id FROM items WHERE stock > 250 ORDER BY stock", &["30", "35", "40"]),
        ("SELECT * FROM emptied", &["3", "new"]),
        ("INSERT INTO emptied (note) VALUES ('next') RETURNING id", &["4"]),
        ("SELECT n FROM created ORDER BY n", &["1", "2", "3", "4", "5", "6"]),
        ("SELECT n FROM spared ORDER BY n", &["1", "2"]),
    ] {
        assert_eq!(client.rows(query).concat(), expected, "{query}");
    }
    for (statement, code) in [
        ("INSERT INTO created VALUES (6)", "23505"),
        (&format!("INSERT INTO items VALUES (0, '{}', 0)", name(40)), "23505"),
        ("SELECT * FROM dropped", "42P01"),
        ("SELECT * FROM uncommitted", "42P01"),
    ] {
        assert_eq!(client.error(statement).code().code(), code, "{statement}");
    }
    // The keys and rows of the transaction that never ended are free.
    client.batch_execute(&format!("INSERT INTO items VALUES (60, '{}', 0)", name(60))).unwrap();
    client.batch_execute("DELETE FROM items WHERE id IN (30, 40)").unwrap();
    client.batch_execute("VACUUM").unwrap();
    assert_eq!(client.value("SELECT count(*) FROM items"), "25");
    stop_and_check(&mut server);
}

#[test]
fn splits_and_definitions_that_are_only_in_the_wal_are_recovered() {
    CRASHED.into_iter().for_each(|directory| assert_opens_whole(directory, true));
}

#[test]
fn a_directory_that_was_shut_down_cleanly_opens_without_replay() {
    CLEAN.into_iter().for_each(|directory| assert_opens_whole(directory, false));
}

#[test]
fn a_copy_is_known_whether_or_not_it_keeps_the_times_of_its_files() {
    for options in ["-r", "-a"] {
        let mut server = Server::stopped(&[]);
        let original = server.root().join("original");
        unpack(CLEAN[1].1, &original);
        let control = File::options().write(true).open(original.join("control")).unwrap();
        control.set_modified(SystemTime::now() - Duration::from_secs(60)).unwrap();
        let mut cp = Command::new("cp");
        stdout_of(cp.args([options, "-T"]).arg(original).arg(server.data_dir()).output().unwrap());
        server.launch();
        assert!(server.log().contains("is a copy"), "{options}: {}", server.log());
    }
}

#[test]
fn an_upgrade_that_is_killed_later_and_later_loses_nothing() {
    CRASHED.into_iter().for_each(kill_upgrades);
}

fn kill_upgrades((version, listing): (u32, &str)) {
    let mut server = Server::stopped(&["shared_buffers=1MB"]);
    unpack(listing, &server.data_dir());
    let mut delay = Duration::from_millis(2);
    loop {
        let mut postmaster =
            server.serve().stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(postmaster.stderr.take().unwrap()).lines().map(Result::unwrap);
        assert!(log.any(|line| line.contains("starting elasticbuf")));
        thread::sleep(delay);
        postmaster.kill().unwrap();
        postmaster.wait().unwrap();
        if log.any(|line| line.contains("ready to accept")) {
            break;
        }
        delay = delay * 3 / 2;
    }
    server.launch();
    assert_has_the_committed_work(server, version);
}

#[test]
fn an_old_backup_rolls_forward_through_its_archive_and_never_harms_it() {
    let listing = include_str!("../fixtures/format_version_2_archive.txt");
    for (setting, rows) in [("restore_command=cp ../archive/%f %p", 3), ("restore_command=", 1)] {
        // The server cannot tell where this command writes.
        let archiving = "archive_command=cp %p \"$(echo ../archive/%f)\"";
        let mut server = Server::stopped(&["archive_mode=on", archiving, setting]);
        unpack(listing, server.root());
        let archive = server.root().join("archive");
        let segments = || [1, 2].map(|n| fs::read(archive.join(format!("{n:016}"))).unwrap());
        let before = segments();
        server.launch();
        assert_eq!(server.connect().number("SELECT count(*) FROM t"), rows);
        stop_and_check(&mut server);
        assert!(segments() == before && fs::read_dir(&archive).unwrap().count() == 3);
    }
}
