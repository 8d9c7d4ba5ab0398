//! A pool that is partly in swap.

use std::fs;

use elasticbuf_harness::guest::{BOTH, Cgroup, Restore, in_guests};
use elasticbuf_harness::{Sql, field, wait_until};

use crate::{MB, assert_says, refusal, resize_to};

#[test]
fn a_shrink_leaves_its_losers_in_swap_and_the_figures_stay_true() {
    in_guests(BOTH, || {
        let _swap = Restore::shell(
            "fallocate -l 256M /swap; chmod 600 /swap; mkswap /swap; swapon /swap",
            "swapoff /swap; rm /swap",
        );
        let _no_readahead = Restore::sysctl("vm.page-cluster", 0);
        let cgroup = Cgroup::create();
        let server = cgroup.start_server(&["shared_buffers=48MB"]);
        let admin = &mut server.connect();
        admin.run("CREATE TABLE t (n int, s text)");
        admin.run("INSERT INTO t SELECT n, repeat('x', 5000) FROM generate_series(1, 6000) n");
        admin.run("CHECKPOINT");

        wait_until("the pool to go to swap", || {
            // It fails with EAGAIN if it gets less than was asked for.
            let _ = fs::write(cgroup.file("memory.reclaim"), "64M");
            cgroup.number("memory.swap.current") > 40 * MB && cgroup.stat("shmem") < 12 * MB
        });
        let pages = |sum: &str| format!("SELECT {sum} FROM pg_shmem_segments WHERE name = 'pages'");
        assert!(admin.number(&pages("swapped_size")) as u64 > 36 * MB);
        assert_eq!(admin.number(&pages("resident_size + swapped_size")) as u64, 48 * MB);
        assert_eq!(admin.value("SELECT pg_check_buffers()"), "t");

        // What is in swap still counts against the limit.
        cgroup.set("memory.max", 80 * MB);
        assert_says(&refusal(admin, 90), &["42MB needed, 23MB available"]);

        let swapped_in_bytes = || field("/proc/vmstat", "pswpin") * 4096;
        // The server's other memory is in swap too, as much of it as the kernel chose.
        let others_in_swap =
            cgroup.number("memory.swap.current") - admin.number(&pages("swapped_size")) as u64;
        let before = swapped_in_bytes();
        admin.run(&resize_to(2));
        // The pages that stay, the frames that they move to, descriptors and private memory.
        let read_bytes = swapped_in_bytes() - before;
        assert!(read_bytes < 10 * MB, "the shrink read {read_bytes} bytes from swap");
        assert_eq!(admin.number(&pages("resident_size + swapped_size")) as u64, 2 * MB);
        let in_swap = cgroup.number("memory.swap.current");
        println!("{in_swap} bytes are in swap; {others_in_swap} were not the pool's");
        assert!(in_swap < others_in_swap + 4 * MB);
        assert_eq!(admin.value("SELECT count(*), sum(n) FROM t"), "6000|18003000");
    });
}
