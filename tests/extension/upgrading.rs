//! From the oldest PostgreSQL in `ELASTICBUF_PG_BIN` to the newest, as `docs/upgrading.md` says.
//! `tests/packages` has the upgrade from the last release of the extension.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use elasticbuf_harness::{Cluster, Pgbench, Pool, Sql, pg_programs, stdout_of};

use crate::support::version_in_status;

/// Their `bin` directories. They are the same if there is only one.
fn oldest_and_newest() -> (PathBuf, PathBuf) {
    let mut programs = pg_programs("postgres");
    programs.sort_by_cached_key(|it| stdout_of(Command::new(it).arg("-V").output().unwrap()));
    let bin = |program: Option<&PathBuf>| program.unwrap().parent().unwrap().to_owned();
    (bin(programs.first()), bin(programs.last()))
}

#[test]
fn pg_upgrade_keeps_the_size_when_the_settings_are_copied() {
    let (old_bin, new_bin) = oldest_and_newest();
    // A resize is saved in one setting where the ceiling has its own, and otherwise in another.
    for (settings, ceiling) in [("elasticbuf.max_shared_buffers = 512MB", "512MB"), ("", "256MB")] {
        let mut old = Cluster::stopped(&old_bin, settings);
        old.launch();
        old.connect().run("CREATE EXTENSION pg_elasticbuf VERSION '0.1.0'");
        // No table: pg_upgrade refuses those of Debian's 15.20 for 18.6, with or without the extension.
        old.connect().resize("40MB");
        old.shut_down();

        let mut new = Cluster::stopped(&new_bin, settings);
        let auto_file = |cluster: &Cluster| cluster.data_dir().join("postgresql.auto.conf");
        fs::copy(auto_file(&old), auto_file(&new)).unwrap();
        let mut upgrade = new.program("pg_upgrade");
        upgrade.args(["--no-sync", "--link", "-D", "data", "-d"]).arg(old.data_dir());
        upgrade.arg("-b").arg(&old_bin).env_remove("PGHOST");
        stdout_of(upgrade.output().unwrap());

        new.launch();
        let mut client = new.connect();
        assert_eq!(client.size(), "40MB");
        assert_eq!(client.value("SHOW elasticbuf.max_shared_buffers"), ceiling);
        assert!(version_in_status(&new).contains("the SQL objects are older"));
        client.run("ALTER EXTENSION pg_elasticbuf UPDATE");
        assert_eq!(client.resize(ceiling), ceiling);
        Pgbench::initialize(&new, 1);
        Pgbench::run(&new, &["--transactions=100"]);
        new.verify();
    }
}

#[test]
fn a_dump_brings_rights_and_views_but_not_the_size() {
    let (old_bin, new_bin) = oldest_and_newest();
    let mut old = Cluster::stopped(&old_bin, "");
    old.launch();
    old.connect().run(
        "CREATE EXTENSION pg_elasticbuf VERSION '0.1.0';
         CREATE VIEW sizes AS SELECT new_size / 1048576 AS megabytes FROM pg_resize_history;
         CREATE USER ann; ALTER USER ann SET elasticbuf.resize_timeout = '5min';
         GRANT ALTER SYSTEM ON PARAMETER shared_buffers TO ann; GRANT SELECT ON sizes TO ann",
    );
    old.connect().resize("40MB");

    let mut new = Cluster::stopped(&new_bin, "");
    new.launch();
    let dump = new.run("pg_dumpall", &["--host", old.host()]);
    fs::write(new.root().join("dump"), dump.replace("CREATE ROLE postgres;", "")).unwrap();
    new.run("psql", &["--set=ON_ERROR_STOP=1", "--file=dump"]);
    assert_eq!(new.connect().size(), "256MB");
    assert!(!version_in_status(&new).contains("older"));
    let mut ann = new.config().user("ann").connect(postgres::NoTls).unwrap();
    ann.resize("64MB");
    let seen = "SELECT megabytes, current_setting('elasticbuf.resize_timeout') FROM sizes";
    assert_eq!(ann.value(seen), "64|5min");
}
