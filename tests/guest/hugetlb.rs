//! hugetlb pages, and the limits that count them.

use elasticbuf_harness::guest::{Cgroup, Linux, Restore, in_guests};
use elasticbuf_harness::{Load, Sql, audit_bank, create_bank, field};

use crate::{MB, assert_says, refusal, refusal_to_start, resize_to};

fn free_pages() -> u64 {
    field("/proc/meminfo", "HugePages_Free:")
}

#[test]
fn a_cgroups_limit_on_hugetlb_pages_is_kept_and_named() {
    in_guests(&[Linux::V6_1, Linux::V6_12, Linux::V6_1WithCgroupV1], || {
        let _pages = Restore::sysctl("vm.nr_hugepages", 100);
        let parent = Cgroup::create();
        let file = if parent.is_v1() { "hugetlb.2MB.limit_in_bytes" } else { "hugetlb.2MB.max" };
        parent.set(file, 60 * MB);
        let (cgroup, limit) = (parent.child("server"), format!("60MB from {}", parent.file(file)));

        let said = refusal_to_start(&cgroup, &["huge_pages=on", "shared_buffers=150MB"]);
        assert_says(&said, &[&limit, "77 pages or 154MB needed, 60MB available"]);

        let server = cgroup.start_server(&["huge_pages=on", "shared_buffers=20MB"]);
        let admin = &mut server.connect();
        assert_says(&refusal(admin, 100), &[&limit, "40 pages or 80MB needed, 36MB available"]);
        assert_eq!(free_pages(), 100 - 12);

        // Every page that the limit allows is touched, and none raises SIGBUS.
        admin.run(&resize_to(56));
        admin.run("CREATE TABLE t (s text)");
        admin.run("INSERT INTO t SELECT repeat('x', 5000) FROM generate_series(1, 7200)");
        assert_eq!(free_pages(), 100 - 30);
    });
}

#[test]
fn hugetlb_pages_count_as_memory_only_under_memory_hugetlb_accounting() {
    in_guests(&[Linux::V6_12], || {
        let _pages = Restore::sysctl("vm.nr_hugepages", 200);
        let cgroup = Cgroup::create();
        cgroup.set("memory.max", 160 * MB);
        let too_large = ["shared_buffers=200MB", "max_shared_buffers=300MB"];
        let server = cgroup.start_server(&too_large);
        assert_eq!(server.connect().value("SHOW huge_pages_status"), "on");
        server.connect().run(&resize_to(300));
        drop(server);
        cgroup.wait_until_empty();

        let remount = |option| format!("mount -t cgroup2 -o remount{option} none /sys/fs/cgroup");
        let _accounting = Restore::shell(&remount(",memory_hugetlb_accounting"), &remount(""));
        let limit = format!("160MB from {}", cgroup.file("memory.max"));
        assert_says(&refusal_to_start(&cgroup, &too_large), &[&limit]);
        let said = refusal_to_start(&cgroup, &["huge_pages=on", "shared_buffers=200MB"]);
        assert_says(&said, &[&limit, "204MB needed"]);

        let server = cgroup.start_server(&["huge_pages=on", "shared_buffers=20MB"]);
        let admin = &mut server.connect();
        create_bank(admin);
        let load = Load::start(&server, 2);
        assert_says(&refusal(admin, 300), &[&limit, "280MB needed"]);
        admin.run(&resize_to(110));
        assert!(cgroup.number("memory.current") > 110 * MB);

        // The pages that autosize gives back are no longer charged, so it makes room with them.
        admin.run("ALTER SYSTEM SET autosize = on");
        admin.run("ALTER SYSTEM SET autosize_min = '8MB'");
        admin.run("SELECT pg_reload_conf()");
        cgroup.set("memory.high", 135 * MB);
        server.wait_for_log("autosize is resizing shared_buffers from 110MB");
        load.advance();
        assert_eq!(load.finish(), audit_bank(admin));
        assert_eq!(cgroup.oom_kills(), 0);
    });
}

#[test]
fn try_says_what_would_use_the_pages_that_it_leaves() {
    in_guests(&[Linux::V6_1], || {
        let _pages = Restore::sysctl("vm.nr_hugepages", 50);
        let cgroup = Cgroup::create();
        let log_of = |settings: &[&str]| {
            let log = cgroup.start_server(settings).log();
            cgroup.wait_until_empty();
            log
        };
        let unused = "50 free hugetlb pages of 2MB go unused: ";
        let log = log_of(&["shared_buffers=20MB", "max_shared_buffers=1GB"]);
        assert_says(&log, &[unused, "wants 515, for max_shared_buffers = 1GB", "huge_pages = on"]);

        let covered = ["shared_buffers=20MB", "max_shared_buffers=40MB"];
        let log = log_of(&covered);
        assert!(log.contains("on hugetlb pages") && !log.contains("unused"), "{log}");

        cgroup.set("hugetlb.2MB.max", 0);
        assert_says(&log_of(&covered), &["on transparent pages", unused, "hugetlb.2MB.max"]);
    });
}
