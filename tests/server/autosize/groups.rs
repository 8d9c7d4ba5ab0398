//! Servers that share a budget.

use elasticbuf_harness::{Sql, signal, wait_until};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{ROWS, Subject};

/// The budget holds one table and one minimum.
fn member(group: &TempDir, settings: &[&str]) -> Subject {
    let group = format!("autosize_group={}", group.path().display());
    Subject::start(&[&["autosize=on", "autosize_group_memory=24MB", &group], settings].concat())
}

fn states(member: &mut Subject) -> String {
    member.client.rows("SELECT state FROM pg_autosize_group WHERE NOT is_self").concat().join(",")
}

#[test]
fn the_memory_follows_the_load_and_the_sum_stays_within_the_budget() {
    let group = tempfile::tempdir().unwrap();
    let mut first = member(&group, &[]);
    assert_eq!(first.size_mb(), 24);
    let mut second = member(&group, &[]);
    assert_eq!([first.size_mb(), second.size_mb()], [20, 4]);

    let mut members = [second, first];
    for _ in 0..2 {
        let [busy, idle] = &mut members;
        busy.create_table();
        wait_until("the memory to move", || {
            busy.look_up(500, ROWS);
            // The taker first: whatever it has, the giver has given up before.
            let [taken, left] = [busy.size_mb(), idle.size_mb()];
            assert!(taken + left <= 24 && left >= 4, "{taken} and {left}");
            taken >= 16
        });
        members.reverse();
    }
    let advice = members[0].command("advise");
    assert!(advice.contains("of a budget of 24MB") && advice.contains(" (this)"), "{advice}");
    assert!(advice.contains(&format!(":{}", members[1].server.port())), "{advice}");

    assert!(members[0].server.stop(Signal::SIGINT).success());
    wait_until("the member to leave", || states(&mut members[1]).is_empty());
}

#[test]
fn a_stopped_member_keeps_its_memory_and_a_dead_one_leaves_it() {
    let group = tempfile::tempdir().unwrap();
    let mut stopped = member(&group, &["shared_buffers=16MB"]);
    let mut busy = member(&group, &["shared_buffers=4MB"]);
    let resizer = stopped.server.background_process("resizer");
    signal(resizer, Signal::SIGSTOP);
    busy.create_table();
    wait_until("the member to fall silent", || {
        busy.look_up(500, ROWS);
        let size = busy.size_mb();
        assert!(size <= 8);
        size == 8 && states(&mut busy) == "silent" && busy.state() == "wanting more"
    });

    stopped.server.kill();
    busy.wait_for_size(ROWS, |size| size >= 16);
    stopped.server.launch();
    let restarted = stopped.server.connect().number("SELECT size / 1048576 FROM pg_stat_autosize");
    assert!(restarted >= 4 && restarted + busy.size_mb() <= 24, "{restarted}");
}

#[test]
fn a_member_with_another_budget_or_no_directory_is_warned_once() {
    let group = tempfile::tempdir().unwrap();
    let mut first = member(&group, &["shared_buffers=16MB"]);
    let debug = "log_min_messages=debug2";
    let odd = member(&group, &["autosize_group_memory=1GB", debug]);
    let lost = member(&group, &["autosize_group=/dev/null/group", debug]);
    for (mut member, warning, size) in
        [(odd, "the group goes by 24MB", 8), (lost, "could not use autosize_group", 4)]
    {
        member.let_it_look();
        assert_eq!(member.server.log().matches(warning).count(), 1);
        assert_eq!((first.size_mb(), member.size_mb()), (16, size));
    }
}
