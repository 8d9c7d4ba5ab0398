//! The extension under real cgroups and on each kind of page.

use std::fs;
use std::os::unix::fs::MetadataExt;

use elasticbuf_harness::guest::{BOTH, Cgroup, Restore, in_guests_with_cluster, meminfo, shell};
use elasticbuf_harness::{
    Cluster, Load, Pool, Sql, audit_bank, create_bank, field, limited, wait_until,
};
use nix::sys::signal::Signal;

use crate::{MB, assert_says, refusal, resize_to};

const SETTINGS: &str = "elasticbuf.max_shared_buffers = 1GB\nautovacuum = off";

/// The bank, and a table `pages` of 64MB.
fn fill(cluster: &Cluster) {
    let mut client = cluster.connect();
    create_bank(&mut client);
    client.create_pages("pages", 8192);
    client.run("CREATE EXTENSION pg_prewarm");
    client.run("VACUUM FREEZE");
}

fn start_in(cgroup: &Cgroup, cluster: &mut Cluster, huge_pages: &str, megabytes: u64) {
    cluster.configure(&format!("huge_pages = {huge_pages}"));
    fs::write(
        cluster.data_dir().join("postgresql.auto.conf"),
        format!("shared_buffers = {megabytes}MB"),
    )
    .unwrap();
    cluster.launch_as(|serve| cgroup.enter(&limited("-c unlimited", &serve)));
}

/// One boot serves all the parts.
#[test]
fn the_extension_keeps_to_real_limits_on_each_kind_of_page() {
    in_guests_with_cluster(BOTH, SETTINGS, fill, |mut cluster| {
        under_a_memory_limit(&mut cluster);
        on_hugetlb_pages(&mut cluster);
        assert!(!cluster.log().contains("terminated by"));
        through_a_core_dump(&mut cluster);
        under_strict_overcommit(&mut cluster);
    });
}

fn under_a_memory_limit(cluster: &mut Cluster) {
    let cgroup = Cgroup::create();
    cgroup.set("memory.max", 300 * MB);
    start_in(&cgroup, cluster, "try", 1024);
    let admin = &mut cluster.connect();
    let size = admin.number("SELECT pg_size_bytes(current_setting('shared_buffers'))") as u64;
    assert!((64 * MB..280 * MB).contains(&size), "{size}");
    assert_says(&cluster.log(), &["WARNING", "1GB"]);

    let load = Load::start(cluster, 2);
    admin.run(&resize_to(128));
    assert_says(&refusal(admin, 400), &[&format!("300MB from {}", cgroup.file("memory.max"))]);
    admin.run("SELECT pg_prewarm('pages')");
    wait_until("transparent huge pages", || meminfo("ShmemHugePages") >= 64 * MB);
    load.advance();
    assert!(field(&format!("/proc/{}/smaps_rollup", load.backend()), "ShmemPmdMapped:") > 0);

    let held = cgroup.stat("shmem");
    admin.run(&resize_to(16));
    wait_until("the memory to be uncharged", || cgroup.stat("shmem") < held - 48 * MB);
    load.advance();
    assert_eq!(load.finish(), audit_bank(admin));
    assert_eq!(cgroup.oom_kills(), 0);
    cluster.shut_down();
}

fn on_hugetlb_pages(cluster: &mut Cluster) {
    let free_pages = || field("/proc/meminfo", "HugePages_Free:");
    let _pages = Restore::sysctl("vm.nr_hugepages", 16);
    let cgroup = Cgroup::create();
    start_in(&cgroup, cluster, "on", 32);
    let admin = &mut cluster.connect();
    let load = Load::start(cluster, 2);
    assert_eq!(free_pages(), 0);
    assert_says(&refusal(admin, 48), &["nr_hugepages"]);

    shell("sysctl -w vm.nr_hugepages=50");
    cgroup.set("hugetlb.2MB.max", 48 * MB);
    assert_says(&refusal(admin, 64), &[&cgroup.file("hugetlb.2MB.max")]);
    // Every page that the limit allows is touched, and none raises SIGBUS.
    for (megabytes, pages) in [(48, 24), (16, 8)] {
        admin.run(&resize_to(megabytes));
        admin.run("SELECT pg_prewarm('pages')");
        assert_eq!(free_pages(), 50 - pages);
    }
    load.advance();
    load.stop().verify(admin);
    cluster.shut_down();
}

fn through_a_core_dump(cluster: &mut Cluster) {
    let cgroup = Cgroup::create();
    cgroup.set("memory.max", 300 * MB);
    start_in(&cgroup, cluster, "off", 32);
    let mut victim = cluster.connect();
    cluster.crash_by(Signal::SIGABRT, victim.number("SELECT pg_backend_pid()") as u32);
    let dumped = fs::metadata(cluster.data_dir().join("core")).unwrap().blocks() * 512;
    assert!(dumped < 150 * MB, "{dumped}");
    assert_eq!(cgroup.oom_kills(), 0);
    cluster.shut_down();
}

/// PostgreSQL's own mapping spans the ceiling, so `CommitLimit` must have room for that as it starts.
fn under_strict_overcommit(cluster: &mut Cluster) {
    let _ratio = Restore::sysctl("vm.overcommit_ratio", 45);
    let _strict = Restore::sysctl("vm.overcommit_memory", 2);
    let (cgroup, before) = (Cgroup::create(), meminfo("Committed_AS"));
    let committed_mb = || meminfo("Committed_AS").saturating_sub(before) / MB;
    start_in(&cgroup, cluster, "off", 32);
    let admin = &mut cluster.connect();
    let at_start = committed_mb();
    assert!((32..200).contains(&at_start), "{at_start}MB");

    admin.run(&resize_to(160));
    assert!(committed_mb() >= at_start + 120, "{}MB", committed_mb());
    assert_eq!(admin.resident() as u64, 160 * MB);
    let lowered = Restore::sysctl("vm.overcommit_ratio", 20);
    assert_says(&refusal(admin, 1024), &["CommitLimit"]);
    drop(lowered);
    admin.run(&resize_to(16));
    assert!(committed_mb() < at_start, "{}MB", committed_mb());

    cluster.crash(cluster.resizer());
    let admin = &mut cluster.connect();
    audit_bank(admin);
    assert_eq!(admin.size(), "16MB");
    assert!(committed_mb() < 200, "{}MB", committed_mb());
    cluster.shut_down();
}
