//! What the `elasticbuf` commands do only against the extension.

use std::fs;
use std::process::Command;

use elasticbuf_harness::{Cluster, Sql, elasticbuf_path, on_each_version, stdout_of};

pub fn command(cluster: &Cluster, words: &str) -> Command {
    let mut command = cluster.client(elasticbuf_path());
    command.args(words.split(' ')).current_dir(cluster.root());
    command
}

#[track_caller]
fn assert_hint(cluster: &Cluster, expected: &str) {
    let refusal = command(cluster, "status").output().unwrap();
    let said = String::from_utf8_lossy(&refusal.stderr);
    let is_hinted = said.contains(&format!("hint: {expected}"));
    assert!(refusal.status.code() == Some(1) && is_hinted, "{said}");
}

#[test]
fn a_server_that_lacks_the_extension_is_told_only_the_steps_that_remain() {
    on_each_version(|bin| {
        assert_hint(
            &Cluster::start_plain(bin, ""),
            "Add pg_elasticbuf to shared_preload_libraries",
        );
        let mut cluster = Cluster::stopped(bin, "");
        cluster.launch();
        assert_hint(&cluster, "Run CREATE EXTENSION pg_elasticbuf");
        cluster.connect().run("CREATE SCHEMA aside; CREATE EXTENSION pg_elasticbuf SCHEMA aside");
        assert_hint(&cluster, "Set PGOPTIONS='-c search_path=aside'");
        let status = command(&cluster, "status").env("PGOPTIONS", "-c search_path=aside").output();
        assert!(stdout_of(status.unwrap()).contains("256MB"));
    });
}

#[test]
fn the_commands_work_before_and_after_the_sql_objects_are_updated() {
    on_each_version(|bin| {
        let mut cluster = Cluster::stopped(bin, "");
        cluster.launch();
        for sql in [
            "CREATE EXTENSION pg_elasticbuf VERSION '0.1.0'",
            "ALTER EXTENSION pg_elasticbuf UPDATE",
        ] {
            cluster.connect().run(sql);
            for (words, expected) in [
                ("resize 40MB --timeout 1min", "to 40MB"),
                ("resize 64MB --on-demand", "grew from 40MB to 64MB"),
                ("status", "shared_buffers  64MB, of at most 256MB"),
                ("status", "postgresql.auto.conf"),
                ("top -n 100ms", "64MB of 256MB"),
                ("advise --json", "\"curve\""),
                ("bench --watch -T 1 --resize 0s:48MB", "shrank from 64MB to 48MB"),
            ] {
                let said = stdout_of(command(&cluster, words).output().unwrap());
                assert!(said.contains(expected), "after {sql}, {words}: {said}");
            }
        }
    });
}

#[test]
fn a_scripts_text_is_in_the_client_encoding_as_in_pgbench() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "");
        let mut client = cluster.connect();
        client.run("CREATE DATABASE shop ENCODING UTF8 LOCALE 'C' TEMPLATE template0");
        let mut client = cluster.config().dbname("shop").connect(postgres::NoTls).unwrap();
        client.run("CREATE EXTENSION pg_elasticbuf; CREATE TABLE seen (word text)");
        let script = b"SELECT 'caf\xe9 \x80' AS word \\gset\nINSERT INTO seen VALUES (':word')";
        fs::write(cluster.root().join("script.sql"), script).unwrap();
        let mut bench = command(&cluster, "bench -d shop -f script.sql -c 1 -R 1 -T 1");
        stdout_of(bench.env("PGCLIENTENCODING", "WIN1252").output().unwrap());
        assert_eq!(client.value("SELECT word FROM seen"), "café €");
    });
}
