//! Grows that meet a limit on ordinary memory.

use std::process::Command;
use std::thread;

use elasticbuf_harness::guest::{BOTH, Cgroup, Linux, Restore, in_guests, meminfo, shell};
use elasticbuf_harness::{Load, Server, Sql, audit_bank, create_bank, stdout_of, wait_until};
use postgres::Client;

use crate::{MB, assert_says, refusal, refusal_to_start, resize_to};

fn segment_bytes(admin: &mut Client) -> u64 {
    let pool = "name IN ('pages', 'descriptors', 'lookup')";
    admin.number(&format!("SELECT sum(resident_size) FROM pg_shmem_segments WHERE {pool}")) as u64
}

/// Has another process take memory that the kernel cannot reclaim.
fn hoard(cgroup: &Cgroup, bytes: u64) -> Restore {
    let mut take = Command::new("fallocate");
    take.args(["-l", &bytes.to_string(), "/dev/shm/hoard"]);
    let hoard = Restore::shell("touch /dev/shm/hoard", "rm /dev/shm/hoard");
    stdout_of(cgroup.enter(&take).output().unwrap());
    hoard
}

#[test]
fn a_grow_past_memory_max_is_refused_even_if_the_memory_goes_halfway() {
    in_guests(BOTH, || {
        let parent = Cgroup::create();
        parent.set("memory.max", 1000 * MB);
        let (cgroup, neighbour) = (parent.child("server"), parent.child("neighbour"));
        let limit = format!("1000MB from {}", parent.file("memory.max"));
        assert_says(&refusal_to_start(&cgroup, &["shared_buffers=1GB"]), &["(1GB)", &limit]);

        let server = cgroup.start_server(&["shared_buffers=16MB"]);
        let admin = &mut server.connect();
        create_bank(admin);
        let (load, held) = (Load::start(&server, 2), segment_bytes(admin));
        assert_says(&refusal(admin, 1000), &[&limit, "986MB needed"]);

        // The grow is paused after 160MB, while a neighbour takes what it would still need.
        admin.run("SELECT fault_set('', 'allocating', 20)");
        let mut caller = server.connect();
        let call = thread::spawn(move || refusal(&mut caller, 900));
        wait_until("the grow to pause", || admin.value("SELECT fault_trapped_pid()") != "NULL");
        assert!(cgroup.stat("shmem") > 150 * MB);
        let _hoard = hoard(&neighbour, 150 * MB);
        admin.run("SELECT fault_clear()");
        assert_says(&call.join().unwrap(), &[&limit, "886MB needed"]);

        assert_eq!(segment_bytes(admin), held);
        wait_until("the memory to be uncharged", || cgroup.stat("shmem") < held + 8 * MB);
        load.advance();
        assert_eq!(load.finish(), audit_bank(admin));
        assert_eq!(parent.oom_kills(), 0);
    });
}

#[test]
fn a_grow_takes_the_place_of_file_cache() {
    in_guests(BOTH, || {
        let cgroup = Cgroup::create();
        cgroup.set("memory.max", 160 * MB);
        let server = cgroup.start_server(&["shared_buffers=8MB"]);
        let _file = Restore::shell("fallocate -l 160M /cached", "rm /cached");
        let mut read = Command::new("dd");
        read.args(["if=/cached", "of=/dev/null", "bs=1M"]);
        stdout_of(cgroup.enter(&read).output().unwrap());
        assert!(cgroup.number("memory.current") > 140 * MB);

        server.connect().run(&resize_to(110));
        assert_eq!(cgroup.oom_kills(), 0);
        assert_eq!(server.connect().value("SHOW small_pages_reason"), "");
    });
}

#[test]
fn a_pool_that_cannot_finish_its_start_names_all_that_it_lacks() {
    in_guests(&[Linux::V6_12], || {
        let cgroup = Cgroup::create();
        cgroup.set("memory.max", 600 * MB);
        let _hoard = hoard(&cgroup, 200 * MB);
        let server = cgroup.start_server(&["shared_buffers=590MB"]);
        server.wait_for_log("could not resize shared_buffers to 590MB");
        assert_says(&server.log(), &[&cgroup.file("memory.max"), "336MB needed"]);
        assert_eq!(server.connect().value("SHOW shared_buffers"), "256MB (pending: 590MB)");
        assert_eq!(cgroup.oom_kills(), 0);
    });
}

#[test]
fn a_v1_limit_is_kept_where_a_container_cannot_see_its_cgroup() {
    in_guests(&[Linux::V6_1WithCgroupV1], || {
        let parent = Cgroup::create();
        parent.set("memory.limit_in_bytes", 1024 * MB);
        let cgroup = parent.child("container");
        let named_in_refusal = |server: &Server, origin: &str| {
            let admin = &mut server.connect();
            assert_eq!(admin.value("SELECT pg_resize_shared_buffers('5%')"), "51MB");
            assert_says(&refusal(admin, 1500), &[&format!("1GB from {origin}")]);
        };
        let settings = ["shared_buffers=8MB"];
        named_in_refusal(&cgroup.start_server(&settings), &parent.file("memory.limit_in_bytes"));

        // As in a container, the only mount is of the server's own cgroup.
        let hide = "mount --bind $0 /sys/fs/cgroup; umount /cgroup; exec \"$@\"";
        let mut server = Server::stopped(&settings);
        server.launch_as(|serve| {
            let mut contained = Command::new("unshare");
            contained.args(["-m", "sh", "-ec", hide, cgroup.path()]);
            cgroup.enter(contained.arg(serve.get_program()).args(serve.get_args()))
        });
        named_in_refusal(&server, "hierarchical_memory_limit in /sys/fs/cgroup/memory.stat");
    });
}

#[test]
fn the_largest_grow_leaves_the_backends_room_below_commit_limit() {
    in_guests(BOTH, || {
        let _ratio = Restore::sysctl("vm.overcommit_ratio", 20);
        let _strict = Restore::sysctl("vm.overcommit_memory", 2);
        let server = Server::start_with(&["shared_buffers=16MB"]);
        let admin = &mut server.connect();
        let limit_megabytes = meminfo("CommitLimit") / MB;
        let said = refusal(admin, limit_megabytes);
        assert_says(&said, &["from CommitLimit"]);

        let available = said.strip_suffix("MB available").and_then(|rest| rest.rsplit(' ').next());
        let available: u64 = available.unwrap().parse().unwrap();
        assert!(available > limit_megabytes / 2);
        admin.run(&resize_to(16 + available - 6));
        for mut session in [(); 3].map(|()| server.connect()) {
            assert_eq!(session.value("SELECT length(repeat('x', 5000000))"), "5000000");
        }

        // A statement that wants more fails alone. No shared page is left to be refused meanwhile.
        let error = admin.error("SELECT length(repeat('x', 60000000) || 'y')");
        assert_eq!(error.code().code(), "53200");
        let unbacked = "SELECT count(*) FROM pg_shmem_segments WHERE resident_size < size";
        assert_eq!(admin.number(unbacked), 0);
    });
}

#[test]
fn a_small_dev_shm_is_named_with_the_whole_amount() {
    in_guests(&[Linux::V6_1], || {
        let _mount =
            Restore::shell("mount -t tmpfs -o size=64m none /dev/shm", "umount -l /dev/shm");
        let (cgroup, limit) = (Cgroup::create(), "64MB from the file system of /dev/shm");
        let said = refusal_to_start(&cgroup, &["shared_memory_type=posix", "shared_buffers=256MB"]);
        assert_says(&said, &[limit, "257MB needed, 64MB available"]);

        let server = cgroup.start_server(&["shared_memory_type=posix", "shared_buffers=32MB"]);
        let before = shell("df /dev/shm");
        assert_says(&refusal(&mut server.connect(), 256), &[limit, "224MB needed, 28MB available"]);
        assert_eq!(shell("df /dev/shm"), before);
    });
}
