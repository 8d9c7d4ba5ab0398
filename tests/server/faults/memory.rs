//! Memory runs out while a resize is under way.

use std::{fs, thread};

use elasticbuf_harness::{Load, Sql, audit_bank, wait_until};

use super::{LARGE, Rig, SMALL, ended, grow, shrink};

#[test]
fn a_grow_that_loses_its_headroom_says_how_much_it_lacks_and_keeps_nothing() {
    const LIMIT: u64 = 1 << 30;
    let cgroup = tempfile::tempdir().unwrap();
    let write = |name, bytes: u64| fs::write(cgroup.path().join(name), bytes.to_string()).unwrap();
    write("memory.max", LIMIT);
    write("memory.current", 0);
    let mut rig = Rig::new(&[&format!("cgroup_directory={}", cgroup.path().display())]);
    let load = Load::start(&rig.server, 2);
    // The last report comes when there is nothing left to allocate.
    let point = grow("allocating", 3);
    for _ in 0..3 {
        rig.arm(point);
        let mut caller = rig.server.connect();
        let call = thread::spawn(move || caller.error(&point.request()));
        rig.wait_for_pause();
        write("memory.current", LIMIT);
        rig.resume();
        let error = call.join().unwrap();
        assert_eq!(error.code().code(), "53200");
        assert!(
            error.message().contains("needed, ") && error.message().ends_with("available"),
            "{error}"
        );
        assert_eq!(rig.settle(), ended("failed", SMALL));
        load.advance();
        write("memory.current", 0);
    }
    assert_eq!(rig.admin.value(&point.request()), point.to);
    assert_eq!(load.finish(), audit_bank(&mut rig.admin));
}

#[test]
fn a_shrink_that_is_cancelled_over_the_limit_takes_nothing_back_and_says_so() {
    const LIMIT: u64 = 1 << 30;
    let cgroup = tempfile::tempdir().unwrap();
    let write = |name, bytes: u64| fs::write(cgroup.path().join(name), bytes.to_string()).unwrap();
    write("memory.high", LIMIT);
    write("memory.current", 0);
    let mut rig = Rig::new(&[&format!("cgroup_directory={}", cgroup.path().display())]);
    let load = Load::start(&rig.server, 2);
    let point = shrink("rehashing", 1);
    rig.arm(point);
    // The next shrink writes past the page cache, beside the load's buffered reads and writes.
    rig.admin.run("UPDATE ballast SET touched = 7");
    write("memory.current", 2 * LIMIT);
    rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{SMALL}', false)"));
    rig.wait_for_pause();
    rig.admin.run("SELECT pg_cancel_backend(pid) FROM pg_stat_progress_resize");
    assert_eq!(rig.settle(), ended("cancelled", LARGE));
    rig.server.wait_for_log("only 2MB of shared_buffers = 20MB takes new pages");
    let held = "SELECT resident_size / 1048576 FROM pg_shmem_segments WHERE name = 'pages'";
    load.advance();
    assert_eq!(rig.admin.number("SELECT sum(touched) FROM ballast"), 7 * 4000);
    assert_eq!(rig.admin.number(held), 2);

    write("memory.current", 0);
    rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{LARGE}')"));
    assert_eq!((rig.settle(), rig.admin.number(held)), (ended("done", LARGE), 20));
    assert_eq!(load.finish(), audit_bank(&mut rig.admin));
}

#[test]
fn autosize_finishes_a_shrink_that_was_cancelled_over_the_limit() {
    let cgroup = tempfile::tempdir().unwrap();
    let write = |name, bytes: u64| fs::write(cgroup.path().join(name), bytes.to_string()).unwrap();
    write("memory.high", 1 << 30);
    write("memory.current", 0);
    let mut rig = Rig::new(&[&format!("cgroup_directory={}", cgroup.path().display())]);
    rig.arm(shrink("rehashing", 1));
    write("memory.current", 2 << 30);
    rig.admin.run(&format!("SELECT pg_resize_shared_buffers('{SMALL}', false)"));
    rig.wait_for_pause();
    rig.admin.run("SELECT pg_cancel_backend(pid) FROM pg_stat_progress_resize");
    assert_eq!(rig.settle(), ended("cancelled", LARGE));

    rig.admin.run("ALTER SYSTEM SET autosize = on");
    rig.admin.run("SELECT pg_reload_conf()");
    wait_until("the shrink to be finished", || {
        rig.admin.value("SELECT current_setting('shared_buffers')") == SMALL
    });
}
