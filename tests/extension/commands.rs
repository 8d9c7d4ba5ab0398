//! What the `elasticbuf` commands do only against the extension.

use elasticbuf_harness::{Cluster, Sql, elasticbuf_path, on_each_version, stdout_of};
use postgres::NoTls;

#[test]
fn a_database_that_lacks_the_extension_is_told_to_create_it() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "");
        let status =
            || cluster.client(elasticbuf_path()).args(["status", "-d", "shop"]).output().unwrap();
        cluster.connect().run("CREATE DATABASE shop");
        let refusal = status();
        let said = String::from_utf8_lossy(&refusal.stderr);
        assert!(
            refusal.status.code() == Some(1) && said.contains("CREATE EXTENSION pg_elasticbuf"),
            "{said}"
        );
        cluster
            .config()
            .dbname("shop")
            .connect(NoTls)
            .unwrap()
            .run("CREATE EXTENSION pg_elasticbuf");
        assert!(stdout_of(status()).contains("256MB"));
    });
}
