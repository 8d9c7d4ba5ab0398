//! Transparent huge pages, by the kernel's own count.

use elasticbuf_harness::guest::{BOTH, Cgroup, Restore, in_guests, meminfo};
use elasticbuf_harness::{Load, Server, Sql, audit_bank, create_bank, field};

use crate::{MB, assert_says, resize_to, status};

#[test]
fn a_pool_past_a_gigabyte_resizes_under_load_on_huge_pages() {
    in_guests(BOTH, || {
        let cgroup = Cgroup::create();
        cgroup.set("memory.max", 1600 * MB);
        let server = cgroup.start_server(&["shared_buffers=16MB"]);
        let admin = &mut server.connect();
        assert_eq!(admin.value("SHOW huge_pages_status"), "transparent");
        create_bank(admin);
        let load = Load::start(&server, 2);
        for megabytes in [1100, 2, 64] {
            admin.run(&resize_to(megabytes));
            load.advance();
            assert_eq!(admin.value("SHOW small_pages_reason"), "");
            let pool = "SELECT sum(size) FROM pg_shmem_segments WHERE page_size = 2097152";
            let pool_bytes = admin.number(pool) as u64;
            assert!(pool_bytes > megabytes * MB);
            assert_eq!(meminfo("ShmemHugePages"), pool_bytes);
            assert!(
                field(&format!("/proc/{}/smaps_rollup", load.backend()), "ShmemPmdMapped:") > 0
            );
        }
        assert_eq!(load.finish(), audit_bank(admin));
    });
}

#[test]
fn the_log_and_status_say_why_pages_are_small() {
    in_guests(BOTH, || {
        const SWITCH: &str = "/sys/kernel/mm/transparent_hugepage/shmem_enabled";
        let earlier = Server::start_with(&["shared_buffers=8MB"]);
        let admin = &mut earlier.connect();
        let denied =
            Restore::shell(&format!("echo deny >{SWITCH}"), &format!("echo never >{SWITCH}"));

        let later = Server::start_with(&["shared_buffers=8MB"]);
        for said in [later.log(), status(&later)] {
            assert_says(&said, &[" the pool is on small pages: ", "shmem_enabled = deny"]);
        }

        admin.run(&resize_to(20));
        for said in [earlier.log(), status(&earlier)] {
            assert_says(&said, &["12MB of the pool is on small pages: ", "shmem_enabled = deny"]);
        }

        drop(denied);
        admin.run(&resize_to(10));
        admin.run(&resize_to(20));
        assert_says(&admin.value("SHOW small_pages_reason"), &["2MB of the pool"]);
        assert_eq!(admin.value("SELECT pg_check_buffers()"), "t");
    });
}
