//! Every way in which the hosts differ, as the manual gives it, with the case that shows it.

use elasticbuf_harness::{MB, Pool, Sql, wait_until};
use postgres::error::SqlState;

use crate::subject::{GROW, Host, Stopped, assert_refused, last_resize, on_each_host, size_mb};

struct Difference {
    /// The topic, what the server does, and what the extension does.
    cells: [&'static str; 3],
    shown_by: fn(Host),
}

const DIFFERENCES: &[Difference] = &[
    Difference {
        cells: ["Settings that PostgreSQL lacks", "`autosize`", "`elasticbuf.autosize`, and so on"],
        shown_by: names_of_settings,
    },
    Difference {
        cells: [
            "A reload that finds a new `shared_buffers`",
            "Shows it as pending, until `pg_resize_shared_buffers()`",
            "Resizes",
        ],
        shown_by: reload,
    },
    Difference {
        cells: [
            "The default of `max_shared_buffers`",
            "The machine's memory",
            "`shared_buffers` at start",
        ],
        shown_by: default_maximum,
    },
    Difference {
        cells: ["`autosize_shrink_delay` without a unit", "Seconds", "Milliseconds"],
        shown_by: unit_of_the_shrink_delay,
    },
    Difference {
        cells: [
            "A resize, and then a start with `-c shared_buffers`",
            "The command line wins, and the resize warns of that",
            "The resize wins",
        ],
        shown_by: size_on_the_command_line,
    },
    Difference {
        cells: ["The smallest size", "128kB", "`pg_min_shared_buffers()`"],
        shown_by: minimum,
    },
    Difference {
        cells: [
            "Who may resize",
            "A superuser",
            "Also a role with `ALTER SYSTEM` on `shared_buffers`",
        ],
        shown_by: rights,
    },
    Difference {
        cells: ["A grow takes its memory", "At once, unless it is on demand", "As the pool fills"],
        shown_by: memory_of_a_grow,
    },
    Difference {
        cells: [
            "A hot page in the part that a shrink takes away",
            "Moves to the part that stays",
            "Is evicted, and read again at its next use",
        ],
        shown_by: hot_pages_in_the_tail,
    },
    Difference {
        cells: [
            "An idle session that is stopped, or has a cursor open",
            "Delays no resize",
            "Can hold one up until `elasticbuf.resize_timeout`. A cursor's session is not named",
        ],
        shown_by: idle_sessions,
    },
    Difference {
        cells: [
            "`pg_buffer_advice` with autosize off",
            "Always samples the load",
            "Samples it for ten minutes after it is read",
        ],
        shown_by: sampling,
    },
];

#[test]
fn the_manual_lists_exactly_these() {
    let page = include_str!("../../docs/extension.md");
    let (_, section) = page.split_once("\n## Differences from the server\n").unwrap();
    let section = section.split("\n## ").next().unwrap();
    let listed: Vec<_> = section.lines().filter(|line| line.starts_with('|')).skip(2).collect();
    let known =
        DIFFERENCES.iter().map(|difference| format!("| {} |", difference.cells.join(" | ")));
    assert_eq!(listed, Vec::from_iter(known));
}

#[test]
fn each_one_is_real() {
    for Difference { cells: [topic, ..], shown_by } in DIFFERENCES {
        println!("{topic}");
        on_each_host(shown_by);
    }
}

fn names_of_settings(host: Host) {
    let subject = host.start();
    let names = "SELECT name FROM pg_settings WHERE name IN ('autosize', 'elasticbuf.autosize')";
    let expected = if subject.is_extension { "elasticbuf.autosize" } else { "autosize" };
    assert_eq!(subject.connect().value(names), expected);
}

fn reload(host: Host) {
    let subject = host.start();
    let mut admin = subject.connect();
    subject.configure(&["shared_buffers = 48MB"]);
    admin.run("SELECT pg_reload_conf()");
    if subject.is_extension {
        wait_until("the resize", || admin.value("SHOW shared_buffers") == "48MB");
        assert_eq!(last_resize(&mut admin), "request|done|48");
        assert_eq!(admin.value("SELECT requested_by FROM pg_resize_history"), "NULL");
    } else {
        assert_eq!(admin.value("SHOW shared_buffers"), "64MB (pending: 48MB)");
        assert_eq!(size_mb(&mut admin), 64);
    }
}

fn default_maximum(host: Host) {
    let mut subject = host.prepare(&[]);
    subject.launch();
    let show = format!(
        "SELECT pg_size_bytes(current_setting('{}'))",
        subject.setting("max_shared_buffers")
    );
    let machine_bytes = nix::sys::sysinfo::sysinfo().unwrap().ram_total() as i64;
    let expected_mb = if subject.is_extension { 64 } else { machine_bytes / MB };
    assert_eq!(subject.connect().number(&show), expected_mb * MB);
}

fn unit_of_the_shrink_delay(host: Host) {
    let subject = host.start_with(&["autosize_shrink_delay = 2000"]);
    let shown =
        subject.connect().value(&format!("SHOW {}", subject.setting("autosize_shrink_delay")));
    assert_eq!(shown, if subject.is_extension { "2s" } else { "2000s" });
}

fn size_on_the_command_line(host: Host) {
    let mut subject = host.prepare(&["max_shared_buffers = 256MB"]);
    subject.settings.push("shared_buffers=48MB".to_owned());
    subject.launch();
    let (mut admin, notices) = subject.connect_listening();
    admin.run(GROW);
    assert_eq!(notices.try_recv().is_err(), subject.is_extension);
    subject.restart();
    assert_eq!(size_mb(&mut subject.connect()), if subject.is_extension { 128 } else { 48 });
}

fn minimum(host: Host) {
    let subject = host.start();
    let mut admin = subject.connect();
    let least = if subject.is_extension { admin.minimum() } else { 128 << 10 };
    let below = format!("SELECT pg_resize_shared_buffers('{}B')", least - 8192);
    assert_refused(&mut admin, &below, "22023", "below the minimum", "Ask for a size from");
    admin.resize(&format!("{least}B"));
    assert_eq!(admin.number("SELECT size FROM pg_stat_autosize"), least);
}

fn rights(host: Host) {
    let subject = host.start();
    let mut admin = subject.connect();
    admin.run("CREATE ROLE ann LOGIN");
    let granted = admin.batch_execute("GRANT ALTER SYSTEM ON PARAMETER shared_buffers TO ann");
    let resized = subject.connect_as("ann").batch_execute(GROW);
    assert_eq!([granted.is_ok(), resized.is_ok()], [subject.is_extension; 2], "{resized:?}");
}

fn memory_of_a_grow(host: Host) {
    let subject = host.start();
    let mut admin = subject.connect();
    admin.resize("256MB");
    let resident_mb = admin.resident() / MB;
    assert!(
        if subject.is_extension { resident_mb < 64 } else { resident_mb == 256 },
        "{resident_mb}"
    );
}

fn hot_pages_in_the_tail(host: Host) {
    let subject = host.start();
    subject.create_pages(7000);
    let mut admin = subject.connect();
    (6800..7000)
        .cycle()
        .take(1000)
        .for_each(|id| admin.run(&format!("SELECT n FROM pages WHERE id = {id}")));
    admin.resize("32MB");
    let moved = admin.number("SELECT pages_moved FROM pg_resize_history");
    assert!(if subject.is_extension { moved == 0 } else { moved >= 200 }, "{moved}");
}

fn idle_sessions(host: Host) {
    let subject = host.start();
    subject.create_pages(7000);
    let (mut admin, mut idle) = (subject.connect(), subject.connect());
    // The server must not be failed by a busy machine.
    let timeout_ms = if subject.is_extension { 500 } else { 60_000 };
    let pid = idle.number("SELECT pg_backend_pid()") as u32;
    // If it fails: its SQLSTATE, and whether it names the session.
    let mut failure_of = |size: &str| {
        let resize = format!("SELECT pg_wait_for_resize(pg_start_resize('{size}', {timeout_ms}))");
        let error = admin.batch_execute(&resize).err()?.as_db_error().unwrap().clone();
        Some((error.code().clone(), error.message().contains(&format!("process {pid}"))))
    };
    let expected =
        |is_named| subject.is_extension.then_some((SqlState::LOCK_NOT_AVAILABLE, is_named));

    let stopped = Stopped::when_asleep(pid);
    assert_eq!(failure_of("72MB"), expected(true));
    drop(stopped);

    let mut transaction = idle.transaction().unwrap();
    let cursor = transaction.bind("SELECT n FROM pages WHERE id > 6900", &[]).unwrap();
    assert_eq!(transaction.query_portal(&cursor, 1).unwrap().len(), 1);
    assert_eq!(failure_of("32MB"), expected(false));
}

fn sampling(host: Host) {
    let subject = host.start();
    subject.create_pages(2000);
    let mut admin = subject.connect();
    (1..=2000).for_each(|id| admin.run(&format!("SELECT n FROM pages WHERE id = {id}")));
    let samples = admin.number("SELECT pg_buffer_advice_samples()");
    assert_eq!(samples == 0, subject.is_extension, "{samples}");
}
