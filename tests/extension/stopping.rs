//! A resize that does not finish leaves the old size.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use elasticbuf_harness::{Cluster, MB, Pool, Sql, on_each_version};

const SHRINK: &str = "SELECT pg_resize_shared_buffers('40MB')";

#[test]
fn a_page_that_cannot_be_written_stays_and_the_failed_shrink_takes_no_memory() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "bgwriter_lru_maxpages = 0");
        let mut client = cluster.connect();
        // One halving is done before the shrink meets the table, and has to be undone.
        client.create_pages("front", 8000);
        client.run("CHECKPOINT");
        client.create_pages("stuck", 6000);
        client.create_pages("top", 6000);
        let before = client.resident();

        let file = client.value("SELECT pg_relation_filepath('stuck')");
        let file = cluster.root().join("data").join(file);
        fs::set_permissions(&file, Permissions::from_mode(0o400)).unwrap();
        let error = client.error(SHRINK);
        assert_eq!(error.code().code(), "58030");
        assert!(error.message().contains("Permission denied"), "{error:?}");
        assert_eq!(client.size(), "256MB");
        assert!(client.resident() <= before + 2 * MB, "{}MB", client.resident() / MB);

        fs::set_permissions(&file, Permissions::from_mode(0o600)).unwrap();
        client.run(SHRINK);
        assert_eq!(client.number("SELECT sum(id + n) FROM stuck"), 18_003_000);
    });
}
