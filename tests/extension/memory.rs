//! The pool's memory and the size of its pages, by the kernel's count.

use std::fs;

use elasticbuf_harness::{Cluster, MB, Pool, Sql, field, on_each_version, stdout_of, wait_until};
use postgres::Client;

use crate::commands::command;
use crate::support::{assert_never_crashed, backend_pid, resize};

const CEILING: &str = "elasticbuf.max_shared_buffers = 2GB\nshared_buffers = 32MB";

/// Reads every page of `pages` in the pool, and returns how much this backend has mapped as huge pages.
fn mapped_as_huge_pages(client: &mut Client) -> i64 {
    client
        .run("SET max_parallel_workers = 0; SELECT pg_prewarm('pages'); SELECT sum(n) FROM pages");
    let totals = format!("/proc/{}/smaps_rollup", backend_pid(client));
    field(&totals, "ShmemPmdMapped:") as i64 * 1024
}

#[track_caller]
fn assert_status_has_huge_pages(cluster: &Cluster, kind: &str) {
    let status = stdout_of(command(cluster, "status").output().unwrap());
    assert!(status.contains(&format!("huge pages      {kind}\n")), "{status}");
}

#[test]
fn by_default_the_pool_is_on_transparent_huge_pages_and_takes_them_as_it_is_used() {
    on_each_version(|bin| {
        let mut cluster = Cluster::start(bin, &format!("{CEILING}\nhuge_pages = try"));
        let mut client = cluster.connect();
        client.run("CREATE EXTENSION pg_prewarm");
        client.create_pages("pages", 8192);
        wait_until("the pool to be on huge pages", || mapped_as_huge_pages(&mut client) >= 16 * MB);
        assert_status_has_huge_pages(&cluster, "transparent");
        for grow in [
            &resize("512MB"),
            "SELECT pg_wait_for_resize(pg_start_resize('1GB'))",
            "SELECT pg_wait_for_resize(pg_start_resize_on_demand('2GB'))",
        ] {
            client.run(grow);
            assert!(client.resident() <= 128 * MB, "{}MB after {grow}", client.resident() / MB);
        }
        wait_until("the new part too", || mapped_as_huge_pages(&mut client) >= 60 * MB);
        assert!(client.resident() <= 192 * MB, "{}MB", client.resident() / MB);

        // This size ends within a huge page.
        client.resize("33MB");
        assert!(client.resident() <= 34 * MB, "{}MB", client.resident() / MB);
        assert_eq!(client.number("SELECT sum(id + n) FROM pages"), 8192 * 8193 / 2);

        cluster.configure("huge_pages = off");
        cluster.restart();
        let mut client = cluster.connect();
        client.resize("128MB");
        (0..3).for_each(|_| assert_eq!(mapped_as_huge_pages(&mut client), 0));
        assert_status_has_huge_pages(&cluster, "off");
    });
}

#[test]
#[ignore = "needs 40 free hugetlb pages of 2MB, and fewer than 1,000"]
fn hugetlb_pages_are_taken_for_the_size_in_use_only() {
    on_each_version(|bin| {
        let free = || {
            field("/proc/meminfo", "HugePages_Free:") - field("/proc/meminfo", "HugePages_Rsvd:")
        };
        let before = free();
        let mut cluster = Cluster::start(bin, &format!("{CEILING}\nhuge_pages = on"));
        let mut client = cluster.connect();
        client.create_pages("pages", 10_000);
        client.run("CREATE EXTENSION pg_prewarm");
        for (size, pages) in [("32MB", 16), ("80MB", 40), ("41MB", 21)] {
            assert_eq!(client.resize(size), size);
            assert_eq!(before - free(), pages);
            let error = client.error(&resize("2GB"));
            assert_eq!(error.code().code(), "53200", "{error:?}");
            assert_eq!((client.size().as_str(), before - free()), (size, pages));
            client.run("SELECT pg_prewarm('pages'); UPDATE pages SET n = n + 1");
        }
        assert!(client.number("SELECT hugetlb FROM pg_stat_memory WHERE pid IS NULL") >= 41 * MB);
        assert_status_has_huge_pages(&cluster, "on");
        assert_never_crashed(&cluster);

        cluster.crash(cluster.resizer());
        assert_eq!(cluster.connect().number("SELECT sum(n) FROM pages"), 30_000);
        assert_eq!(before - free(), 21);
        cluster.shut_down();
        assert_eq!(free(), before);
    });
}

/// The shared memory that a core dump of this backend would read, in bytes, with a pool of `size`.
fn shared_memory_in_a_dump(client: &mut Client, size: i64) -> i64 {
    let mappings = fs::read_to_string(format!("/proc/{}/smaps", backend_pid(client))).unwrap();
    let (mut dumped, mut bytes, mut is_pool) = (0, 0, false);
    for line in mappings.lines() {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Size:", kilobytes, _] => bytes = kilobytes.parse::<i64>().unwrap() * 1024,
            ["VmFlags:", ref flags @ ..] if flags.contains(&"sh") && !flags.contains(&"dd") => {
                // Beyond the end of its file, a mapping has nothing to read.
                dumped += if is_pool { bytes.min(size) } else { bytes };
            }
            [first, ..] if !first.ends_with(':') => is_pool = line.contains("elasticbuf-pages"),
            _ => {}
        }
    }
    dumped
}

/// A dump takes memory for each page of shared memory that it reads. A guest's test makes a real one.
#[test]
fn a_core_dump_would_leave_out_the_unused_part_of_the_ceiling() {
    on_each_version(|bin| {
        let primary = Cluster::start(bin, "shared_buffers = 1GB");
        let mut standby = primary.backup();
        standby.launch();
        for mut client in [primary.connect(), standby.connect()] {
            client.resize("80MB");
            let dumped = shared_memory_in_a_dump(&mut client, 80 * MB);
            assert!((8 * MB..200 * MB).contains(&dumped), "{}MB", dumped / MB);
        }
    });
}
