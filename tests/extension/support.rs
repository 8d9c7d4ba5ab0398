//! What the tests of this directory share.

use std::path::Path;
use std::process::Command;

use elasticbuf_harness::{Cluster, Sql, elasticbuf_path, field, stdout_of, wait_until};
use postgres::Client;

pub fn resize(size: &str) -> String {
    format!("SELECT pg_resize_shared_buffers('{size}')")
}

pub fn major_version(client: &mut Client) -> i64 {
    client.number("SHOW server_version_num") / 10_000
}

/// What `elasticbuf status` says of the extension's version.
pub fn version_in_status(cluster: &Cluster) -> String {
    let status = stdout_of(cluster.client(elasticbuf_path()).arg("status").output().unwrap());
    status
        .lines()
        .find_map(|line| line.strip_prefix("extension "))
        .expect(&status)
        .trim()
        .to_owned()
}

pub fn backend_pid(client: &mut Client) -> u32 {
    client.number("SELECT pg_backend_pid()") as u32
}

#[track_caller]
pub fn assert_refused(client: &mut Client, sql: &str, code: &str, cause: &str, remedy: &str) {
    let error = client.error(sql);
    assert_eq!(error.code().code(), code, "{error:?}");
    assert!(error.to_string().contains(cause), "{error:?}");
    assert!(error.hint().is_some_and(|hint| hint.contains(remedy)), "{error:?}");
}

/// Waits until the pool has this size, and no resize is running.
#[track_caller]
pub fn wait_for_size(client: &mut Client, size: &str) {
    let settled = "SELECT current_setting('shared_buffers'), count(*) FROM pg_stat_progress_resize";
    wait_until(&format!("a size of {size}"), || client.value(settled) == format!("{size}|0"));
}

/// Waits until the standby has replayed all that its primary has written.
#[track_caller]
pub fn catch_up(standby: &Cluster, primary: &Cluster) {
    let end = primary.connect().value("SELECT pg_current_wal_lsn()");
    let has_replayed = format!("SELECT pg_last_wal_replay_lsn() >= '{end}'");
    let mut client = standby.connect();
    wait_until("the standby to catch up", || client.value(&has_replayed) == "t");
}

/// How often a process has gone to sleep.
pub fn sleeps(pid: u32) -> u64 {
    field(&format!("/proc/{pid}/status"), "voluntary_ctxt_switches:")
}

/// Whether a process waits in the extension's code, where it holds no lock.
pub fn is_waiting(client: &mut Client, pid: u32) -> bool {
    let event = format!("SELECT wait_event_type FROM pg_stat_activity WHERE pid = {pid}");
    client.value(&event) == "Extension"
}

/// Reloads the files, and waits until the resizer has done what they ask.
pub fn reload(cluster: &Cluster) {
    let (mut client, resizer) = (cluster.connect(), cluster.resizer());
    wait_until("the resizer to sleep", || is_waiting(&mut client, resizer));
    let before = sleeps(resizer);
    client.run("SELECT pg_reload_conf()");
    wait_until("the reload", || {
        sleeps(resizer) > before
            && is_waiting(&mut client, resizer)
            && client.rows("TABLE pg_stat_progress_resize").is_empty()
    });
}

#[track_caller]
pub fn assert_never_crashed(cluster: &Cluster) {
    let log = cluster.log();
    let is_crash = |line: &&str| line.contains("terminated by") || line.contains("reinitializing");
    assert_eq!(log.lines().find(is_crash), None);
}

/// Builds `libraries/NAME.c` in the cluster's directory, and returns the library's path.
pub fn build_library(cluster: &Cluster, name: &str) -> String {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    let source = checkout.join("tests/extension/libraries").join(name);
    let library = cluster.root().join(name).with_extension("so");
    let headers = cluster.run("pg_config", &["--includedir-server"]);
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-pthread", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]);
    cc.args(["-isystem", headers.trim(), "-idirafter"]).arg(checkout.join("extension/compat"));
    cc.arg(source.with_extension("c")).arg("-o").arg(&library);
    stdout_of(cc.output().unwrap());
    library.to_str().unwrap().to_owned()
}

/// `signature` is such as `f(text) RETURNS text`.
pub fn create_function(client: &mut Client, library: &str, signature: &str) {
    client.run(&format!("CREATE FUNCTION {signature} LANGUAGE c STRICT AS '{library}'"));
}
