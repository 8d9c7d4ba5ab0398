//! Each mistake gets its cause and a remedy, and changes nothing.

use std::fs;

use elasticbuf_harness::{Cluster, MB, Pool, Sql, on_each_version};

use crate::support::{assert_refused, resize};

#[test]
fn alter_system_refuses_a_change_and_a_size_out_of_range() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "");
        for (size, cause, remedy) in [
            ("+8MB", "a change", "512MB"),
            ("257MB", "above elasticbuf.max_shared_buffers", "restart"),
            ("1MB", "below the", "max_connections"),
            ("big", "not a size", "512MB"),
        ] {
            let set = format!("ALTER SYSTEM SET elasticbuf.shared_buffers = '{size}'");
            assert_refused(&mut cluster.connect(), &set, "22023", cause, remedy);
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
        assert!(cluster.log().contains("1MB is below the"));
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
