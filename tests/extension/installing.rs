//! The SQL objects: their update, and a server that has the library but does not preload it.

use std::path::Path;

use elasticbuf_harness::{Cluster, Pool, Sql, elasticbuf, on_each_version, stdout_of};
use postgres::Client;

use crate::support::{assert_refused, major_version, resize, version_in_status};

/// Each member of the extension, with its definition, rights and comment.
const OBJECTS: &str = "
    SELECT pg_describe_object(classid, objid, 0), pg_get_functiondef(p.oid), pg_get_viewdef(c.oid),
           coalesce(p.proacl, c.relacl), obj_description(objid)
    FROM pg_depend
        LEFT JOIN pg_proc AS p ON classid = 'pg_proc'::regclass AND p.oid = objid
        LEFT JOIN pg_class AS c ON classid = 'pg_class'::regclass AND c.oid = objid
    WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_elasticbuf') AND deptype = 'e'
    ORDER BY 1";

/// A query of each view, and of each function that takes no argument.
fn reads_of_every_object(client: &mut Client) -> Vec<String> {
    let reads = client.rows(
        "SELECT 'SELECT * FROM ' || identity
         FROM pg_depend, pg_identify_object(classid, objid, 0)
         WHERE refobjid = (SELECT oid FROM pg_extension WHERE extname = 'pg_elasticbuf')
             AND deptype = 'e' AND (type = 'view' OR identity LIKE '%()')",
    );
    assert!(reads.len() > 15, "{reads:?}");
    reads.concat()
}

#[test]
fn the_released_objects_work_and_an_update_gives_the_new_ones() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 64MB");
        let mut client = cluster.connect();
        let fresh = client.rows(OBJECTS);
        client.run("DROP EXTENSION pg_elasticbuf; CREATE EXTENSION pg_elasticbuf VERSION '0.1.0'");
        assert_ne!(client.rows(OBJECTS), fresh);
        assert_eq!(client.resize("80MB"), "80MB");
        assert_eq!(client.value("SELECT pg_wait_for_resize(pg_start_resize('96MB', 60000))"), "t");
        assert_eq!(client.value("SELECT pg_cancel_resize(1)"), "f");
        for read in reads_of_every_object(&mut client) {
            client.run(&read);
        }
        let last = "SELECT outcome, old_size / 1048576, new_size / 1048576 FROM pg_resize_history WHERE id = 2";
        assert_eq!(client.value(last), "done|80|96");

        // A user's own views must neither stop the update nor be lost in it.
        let views = "SELECT viewname FROM pg_views WHERE schemaname = 'public'";
        let views = client.rows(views).concat();
        for view in &views {
            client.run(&format!("CREATE VIEW my_{view} AS TABLE {view}"));
        }
        client.run("ALTER EXTENSION pg_elasticbuf UPDATE");
        assert_eq!(client.rows(OBJECTS), fresh);
        let version = "SELECT extversion FROM pg_extension WHERE extname = 'pg_elasticbuf'";
        assert_eq!(client.value(version), "0.3.0");
        views.iter().for_each(|view| client.run(&format!("TABLE my_{view}")));
        for read in reads_of_every_object(&mut client) {
            client.run(&read);
        }
    });
}

#[test]
fn every_place_gives_the_same_version() {
    on_each_version(|bin| {
        let said = stdout_of(elasticbuf().arg("--version").output().unwrap());
        let version = said.trim().strip_prefix("elasticbuf ").unwrap();
        let cluster = Cluster::start(bin, "");
        let mut client = cluster.connect();
        let available = "SELECT default_version, installed_version FROM pg_available_extensions
                         WHERE name = 'pg_elasticbuf'";
        assert_eq!(client.value(available), format!("{version}|{version}"));
        assert_eq!(client.value("SHOW elasticbuf.version"), version);
        if major_version(&mut client) >= 18 {
            let loaded = "SELECT version FROM pg_get_loaded_modules()
                          WHERE module_name = 'pg_elasticbuf'";
            assert_eq!(client.value(loaded), version);
        }
        cluster
            .wait_for_log(&format!("starting pg_elasticbuf {version} with shared_buffers = 256MB"));
        assert_eq!(version_in_status(&cluster), format!("pg_elasticbuf {version}"));

        client.run("DROP EXTENSION pg_elasticbuf; CREATE EXTENSION pg_elasticbuf VERSION '0.1.0'");
        let said = version_in_status(&cluster);
        assert!(said.contains("the SQL objects are older, 0.2.0: run ALTER EXTENSION"), "{said}");
    });
}

#[test]
fn the_packages_have_this_version_too() {
    let version = env!("CARGO_PKG_VERSION");
    let changelog = include_str!("../../debian/changelog");
    assert!(changelog.starts_with(&format!("elasticbuf ({version}) ")), "{changelog}");
    let meta: serde_json::Value = include_str!("../../extension/META.json").parse().unwrap();
    let provided = &meta["provides"]["pg_elasticbuf"];
    assert_eq!([&meta["version"], &provided["version"]], [version; 2]);
    for file in [&provided["file"], &provided["docfile"]] {
        assert!(
            Path::new(env!("CARGO_MANIFEST_DIR")).join(file.as_str().unwrap()).is_file(),
            "{file}"
        );
    }
}

#[track_caller]
fn assert_names_the_remedy(cluster: &Cluster) {
    let mut client = cluster.connect();
    for sql in reads_of_every_object(&mut client).into_iter().chain([resize("64MB")]) {
        assert_refused(&mut client, &sql, "55000", "not loaded", "shared_preload_libraries");
    }
    // Loading the library late has changed nothing.
    let row = "SELECT setting, context FROM pg_settings WHERE name = 'shared_buffers'";
    assert_eq!(client.value(row), "16384|postmaster");
}

#[test]
fn a_restore_and_an_upgrade_work_without_the_preload() {
    const WITHOUT: &str = "huge_pages = off";
    on_each_version(|bin| {
        let mut old = Cluster::start(bin, "");
        old.connect().resize("40MB");
        let dump = old.root().join("dump");
        old.run("pg_dump", &["--format=custom", "--file=dump"]);
        old.shut_down();

        let restored = Cluster::start_plain(bin, WITHOUT);
        restored
            .run("pg_restore", &["--exit-on-error", "--dbname=postgres", dump.to_str().unwrap()]);
        assert_names_the_remedy(&restored);

        let mut new = Cluster::stopped_plain(bin, WITHOUT);
        let (bin, old_data) = (bin.to_str().unwrap(), old.data_dir());
        let data = ["-d", old_data.to_str().unwrap(), "-D", "data"];
        let mut upgrade = new.program("pg_upgrade");
        upgrade.args(["--no-sync", "--link", "-b", bin, "-B", bin]).args(data).env_remove("PGHOST");
        stdout_of(upgrade.output().unwrap());
        new.launch();
        assert_names_the_remedy(&new);

        new.configure("shared_preload_libraries = 'pg_elasticbuf'");
        new.restart();
        assert_eq!(new.connect().resize("64MB"), "64MB");
    });
}
