//! Autosize. The cgroups are mocks: they show what it asks of the limits, and not what a kernel does.

use std::fs;

use elasticbuf_harness::{MB, Pool, Rng, Sql, stdout_of, wait_until};
use postgres::Client;

use crate::subject::{Subject, assert_refused, on_each_host};

fn state(client: &mut Client) -> String {
    client.value("SELECT state FROM pg_stat_autosize")
}

fn size_mb(client: &mut Client) -> i64 {
    client.number("SELECT size FROM pg_stat_autosize") / MB
}

/// Waits until autosize has had its chance to act, by changing a limit that is far above the pool.
fn let_it_look(subject: &Subject, client: &mut Client) {
    let seen = "SELECT memory_limit FROM pg_stat_autosize WHERE wanted_size IS NOT NULL";
    for limit in [900 * MB, 901 * MB, 902 * MB] {
        subject.write("cgroup/memory.max", limit);
        wait_until("autosize to look", || client.rows(seen) == [[limit.to_string()]]);
    }
}

/// Keeps up lookups among so many `pages` until the size is right. Returns the reason for that size.
#[track_caller]
fn wait_for_size(subject: &Subject, pages: u32, is_right: impl Fn(i64) -> bool) -> String {
    let (mut client, mut random) = (subject.connect(), Rng::with_seed(1));
    wait_until("the pool's size", || {
        for _ in 0..pages.min(500) {
            client.run(&format!("SELECT n FROM pages WHERE id = {}", random.u32(1..=pages)));
        }
        is_right(size_mb(&mut client))
            && client.rows("SELECT 1 FROM pg_stat_progress_resize").is_empty()
    });
    let last = "SELECT cause, requested_by, outcome, reason FROM pg_resize_history ORDER BY id DESC LIMIT 1";
    let last = client.value(last);
    let reason = last.strip_prefix("autosize|NULL|done|").expect(&last);
    subject.wait_for_log(reason);
    reason.to_owned()
}

#[test]
fn the_pool_follows_the_working_set_up_and_down() {
    on_each_host(|host| {
        let subject = host.start_with(&["shared_buffers = 32MB"]);
        subject.create_pages(8000);
        let mut admin = subject.connect();
        subject.write("cgroup/memory.max", 900 * MB);
        assert_eq!(
            admin.rows("SELECT * FROM pg_stat_autosize")[0][..8].join("|"),
            format!("off|{}|{}|memory.max|NULL|NULL|NULL|NULL", 32 * MB, 900 * MB)
        );
        subject.configure(&["autosize = on"]);
        admin.run("SELECT pg_reload_conf()");
        assert!(
            wait_for_size(&subject, 8000, |size| size >= 60).contains("would raise the hit ratio")
        );

        let wanted_limit = "SELECT wanted_limit / 1048576 FROM pg_stat_autosize";
        assert!(admin.number(wanted_limit) >= 64);
        assert!(stdout_of(subject.command("status").output().unwrap()).contains("limit wanted"));

        subject.configure(&["autosize_shrink_delay = 2s"]);
        admin.run("SELECT pg_reload_conf()");
        assert!(
            wait_for_size(&subject, 2000, |size| size <= 48).contains("would have done as well")
        );
        wait_for_size(&subject, 0, |size| size == 16);
        assert_eq!(crate::subject::size_mb(&mut admin), 16);
        // The least pool needs 64MB, and a wanted limit stands until a fifth of it is unneeded.
        wait_until("the least limit", || (64..=80).contains(&admin.number(wanted_limit)));
    });
}

#[test]
fn a_manual_resize_pauses_it_until_a_reload_which_does_not_bring_back_the_configured_size() {
    on_each_host(|host| {
        let subject = host.start_with(&["autosize = on", "autosize_max = 80MB"]);
        let (mut admin, notices) = subject.connect_listening();
        admin.resize("128MB");
        let notice = notices.try_recv().unwrap();
        assert!(notice.severity() == "NOTICE" && notice.message().contains("pauses autosize"));
        assert!(notice.hint().unwrap().contains(&subject.setting("autosize = off")), "{notice:?}");
        let_it_look(&subject, &mut admin);
        assert_eq!((state(&mut admin).as_str(), size_mb(&mut admin)), ("paused", 128));
        for command in ["status", "top -n 100ms"] {
            let text = stdout_of(subject.command(command).output().unwrap());
            assert!(text.contains("paused by a manual resize"), "{text}");
        }

        admin.run("SELECT pg_reload_conf()");
        assert!(wait_for_size(&subject, 0, |size| size == 80).contains("autosize_max"));
        assert!(subject.log().contains("a reload has ended the pause"));
        subject.configure(&["autosize_max = 200MB"]);
        admin.run("SELECT pg_reload_conf()");
        let_it_look(&subject, &mut admin);
        assert_eq!(admin.value("SHOW shared_buffers"), "80MB");
        assert_eq!(admin.number("SELECT count(*) FROM pg_resize_history"), 2);
    });
}

#[test]
fn a_shortage_shrinks_the_pool_even_in_a_pause() {
    on_each_host(|host| {
        let subject = host.start_with(&["autosize = on"]);
        let mut admin = subject.connect();
        admin.resize("160MB");
        subject.write("cgroup/memory.high", 100 * MB);
        assert!(wait_for_size(&subject, 0, |size| size <= 85).contains("memory is short"));
        wait_until("the pause to show again", || state(&mut admin) == "paused");
        admin.run("SELECT pg_reload_conf()");
        wait_until("the pause to end", || state(&mut admin) != "paused");
    });
}

#[test]
fn it_starts_within_the_limit_in_a_file_and_that_limit_outlasts_a_bad_file() {
    on_each_host(|host| {
        let mut subject = host.prepare(&[
            "shared_buffers = 256MB",
            "max_shared_buffers = 256MB",
            "autosize = on",
            "autosize_max_percent = 100",
            "memory_limit_file = '../wanted'",
        ]);
        subject.write("wanted", "200Mi\n");
        subject.launch();
        subject.wait_for_log("starts the pool at 148MB instead of 256MB");
        let mut admin = subject.connect();
        assert_eq!(admin.value("SHOW shared_buffers"), "148MB");

        subject.write("wanted", "100Mi");
        assert!(wait_for_size(&subject, 0, |size| size <= 85).contains("from memory_limit_file"));
        fs::remove_file(subject.root().join("wanted")).unwrap();
        subject.wait_for_log("the limit stays at 100MB");
        let limit = admin.value("SELECT memory_limit, limit_source FROM pg_stat_autosize");
        assert_eq!(limit, format!("{}|memory_limit_file", 100 * MB));
        let grow = "SELECT pg_resize_shared_buffers('200MB')";
        assert_refused(&mut admin, grow, "53200", "wanted", "smaller size");
        assert_eq!(admin.resize("40%"), "40MB");
    });
}

#[test]
fn a_member_of_a_group_keeps_to_the_budget_and_shows_itself() {
    on_each_host(|host| {
        let subject = host.start_with(&[
            "autosize = on",
            "autosize_group = '../group'",
            "autosize_group_memory = 48MB",
            "cluster_name = 'shop'",
        ]);
        let mut admin = subject.connect();
        assert_eq!(size_mb(&mut admin), 48);
        let members = "SELECT member, is_self, size / 1048576, min_size / 1048576, budget / 1048576
             FROM pg_autosize_group";
        let own = format!(":{} shop|t|48|16|48", subject.port());
        wait_until("its record", || admin.rows(members).concat().join("|").ends_with(&own));
    });
}

#[test]
fn by_default_the_pool_has_at_most_a_quarter_of_the_limit() {
    on_each_host(|host| {
        let mut subject = host.prepare(&["max_shared_buffers = 256MB", "autosize = on"]);
        subject.write("cgroup/memory.max", 200 * MB);
        subject.launch();
        assert_eq!(size_mb(&mut subject.connect()), 50);
        subject.write("cgroup/memory.max", 160 * MB);
        assert!(wait_for_size(&subject, 0, |size| size == 40).contains("above 25% of the memory"));
    });
}

#[test]
fn a_restart_begins_at_the_size_that_the_pool_had_unless_the_files_have_another() {
    on_each_host(|host| {
        let mut subject = host.start_with(&["shared_buffers = 16MB", "autosize = on"]);
        subject.create_pages(4000);
        wait_for_size(&subject, 4000, |size| size >= 32);
        subject.configure(&["autosize_max = 32MB"]);
        subject.connect().run("SELECT pg_reload_conf()");
        wait_for_size(&subject, 0, |size| size == 32);
        for (line, size) in [("autosize_max = 0", 32), ("shared_buffers = 20MB", 20)] {
            subject.shut_down();
            subject.configure(&[line]);
            subject.launch();
            assert_eq!(size_mb(&mut subject.connect()), size);
        }
    });
}
