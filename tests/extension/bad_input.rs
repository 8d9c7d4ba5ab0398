//! Each mistake gets its cause and a remedy, and changes nothing.

use std::fs;

use elasticbuf_harness::{Cluster, MB, Pool, Sql, on_each_version};
use postgres::{Client, NoTls};

#[track_caller]
fn assert_refused(client: &mut Client, sql: &str, code: &str, cause: &str, remedy: &str) {
    let error = client.error(sql);
    assert_eq!(error.code().code(), code, "{error:?}");
    assert!(error.to_string().contains(cause), "{error:?}");
    assert!(error.hint().unwrap().contains(remedy), "{error:?}");
}

fn resize(size: &str) -> String {
    format!("SELECT pg_resize_shared_buffers('{size}')")
}

#[test]
fn a_change_is_no_setting_and_the_right_to_set_the_size_is_the_right_to_resize() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 64MB");
        let mut client = cluster.connect();
        let change = "ALTER SYSTEM SET elasticbuf.shared_buffers = '+8MB'";
        assert_refused(&mut client, change, "22023", "a change", "512MB");

        if client.number("SHOW server_version_num") >= 180_000 {
            client.run("CREATE EXTENSION pg_buffercache");
            for report in ["TABLE pg_shmem_allocations_numa", "TABLE pg_buffercache_numa"] {
                assert_refused(&mut client, report, "55000", "NUMA report", "to its ceiling");
            }
        }

        client.run("CREATE ROLE ann LOGIN");
        let mut ann = cluster.config().user("ann").connect(NoTls).unwrap();
        client.run("GRANT ALTER SYSTEM ON PARAMETER elasticbuf.shared_buffers TO ann");
        assert_eq!(ann.resize("80MB"), "80MB");
    });
}

#[test]
fn a_missing_preload_is_named() {
    on_each_version(|bin| {
        let mut cluster = Cluster::stopped(bin, "shared_preload_libraries = ''");
        cluster.launch();
        let (mut client, create) = (cluster.connect(), "CREATE EXTENSION pg_elasticbuf");
        for _ in 0..2 {
            assert_refused(&mut client, create, "55000", "not loaded", "shared_preload_libraries");
        }
    });
}

#[test]
fn at_start_a_malformed_size_is_fatal_and_one_out_of_range_is_brought_in() {
    on_each_version(|bin| {
        let mut cluster = Cluster::stopped(bin, "elasticbuf.shared_buffers = 'lots'");
        assert!(!cluster.try_launch(&[]));
        assert!(cluster.log().contains("elasticbuf.shared_buffers: \"lots\" is not a size"));

        cluster.configure("elasticbuf.shared_buffers = 1MB");
        cluster.launch();
        assert!(cluster.log().contains("1MB is below the safe minimum"));
        let mut client = cluster.connect();
        client.run("CREATE EXTENSION pg_elasticbuf");
        assert_eq!(client.size(), format!("{}MB", client.minimum() / MB));
        // Parallel workers take every setting from their leader.
        client.create_pages("scanned", 2000);
        client.run("SET cpu_tuple_cost = 10");
        let plan = client.rows("EXPLAIN ANALYZE SELECT sum(n) FROM scanned").concat().concat();
        assert!(plan.contains("Workers Launched"), "{plan}");
    });
}

/// The cgroup is a mock. It shows what is asked of the limits, and not what a kernel does.
#[test]
fn a_grow_counts_the_memory_that_the_pool_has_yet_to_take() {
    on_each_version(|bin| {
        let settings = "elasticbuf.shared_buffers = 64MB\nelasticbuf.cgroup_directory = '..'";
        let cluster = Cluster::start(bin, settings);
        for (file, megabytes) in [("memory.max", 320), ("memory.current", 150)] {
            fs::write(cluster.root().join(file), (megabytes * MB).to_string()).unwrap();
        }
        let mut client = cluster.connect();
        assert_eq!(client.resize("40%"), "128MB");
        assert_refused(&mut client, &resize("+64MB"), "53200", "limit of 320MB", "smaller size");
        assert_eq!(client.size(), "128MB");
    });
}

#[test]
#[ignore = "needs 40 free hugetlb pages of 2MB"]
fn hugetlb_pages_are_left_alone() {
    on_each_version(|bin| {
        let settings = "huge_pages = on\nshared_buffers = 48MB\nelasticbuf.shared_buffers = 40MB";
        let cluster = Cluster::start(bin, settings);
        assert!(cluster.log().contains("the pool is on hugetlb pages"));
        let mut client = cluster.connect();
        assert_refused(&mut client, &resize("40MB"), "55000", "hugetlb", "huge_pages = off");
        assert_eq!(client.size(), "48MB");
        assert!(client.number("SELECT hugetlb FROM pg_stat_memory WHERE pid IS NULL") > 0);
    });
}
