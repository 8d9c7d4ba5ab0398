//! A primary and a replica under real Patroni and etcd, set up as `docs/failover.md` says.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use elasticbuf_harness::{
    Cluster, Daemon, Pool, Sql, free_address, http_get, pg_programs, stdout_of, unprivileged_user,
    wait_for, wait_until,
};
use postgres::NoTls;
use serde_json::{Value, json};

fn start_etcd(directory: &Path) -> (Daemon, SocketAddr) {
    let (address, peers) = (free_address(), format!("http://{}", free_address()));
    let mut etcd = Command::new("etcd");
    etcd.env_clear().env("PATH", "/usr/local/bin:/usr/bin").current_dir(directory);
    etcd.args(
        ["--listen-client-urls", "--advertise-client-urls"]
            .map(|it| format!("{it}=http://{address}")),
    );
    etcd.args(
        ["--listen-peer-urls", "--initial-advertise-peer-urls"].map(|it| format!("{it}={peers}")),
    );
    etcd.arg(format!("--initial-cluster=default={peers}"));
    let etcd = Daemon::start(&mut etcd, &directory.join("etcd.log"));
    etcd.wait_for_log("ready to serve client requests");
    (etcd, address)
}

struct Member {
    name: &'static str,
    _patroni: Daemon,
    api: SocketAddr,
    /// Only its directory and its address: Patroni starts and stops it.
    cluster: Cluster,
}

impl Member {
    fn start(name: &'static str, bin: &Path, etcd: SocketAddr) -> Self {
        let (mut cluster, api, address) =
            (Cluster::without_data(bin), free_address(), free_address());
        cluster.listen_on(address);
        let parameters = json!({
            "shared_preload_libraries": "pg_elasticbuf",
            "elasticbuf.max_shared_buffers": "512MB",
            "shared_buffers": "64MB",
            "wal_buffers": -1,
            "fsync": "off",
        });
        let login = json!({ "username": "postgres" });
        let settings = json!({
            "scope": "test",
            "name": name,
            "etcd3": { "host": etcd },
            "restapi": { "listen": api, "connect_address": api },
            "watchdog": { "mode": "off" },
            "bootstrap": {
                "dcs": { "loop_wait": 1, "retry_timeout": 40, "ttl": 90, "postgresql": { "parameters": parameters } },
                "initdb": ["no-sync", { "locale": "C" }, { "encoding": "UTF8" }],
            },
            "postgresql": {
                "bin_dir": bin,
                "data_dir": cluster.data_dir(),
                "listen": address,
                "connect_address": address,
                "pgpass": cluster.root().join("pgpass"),
                "parameters": { "unix_socket_directories": cluster.root() },
                "authentication": { "superuser": login, "replication": login },
                "pg_hba": ["host all,replication all 127.0.0.0/8 trust", "local all all trust"],
                "basebackup": ["no-sync", { "checkpoint": "fast" }],
            },
        });
        fs::write(cluster.root().join("patroni.yml"), settings.to_string()).unwrap();
        let mut patroni = program("patroni", &cluster);
        let patroni =
            Daemon::start(patroni.arg("patroni.yml"), &cluster.root().join("patroni.log"));
        Self { name, _patroni: patroni, api, cluster }
    }

    #[track_caller]
    fn patronictl(&self, words: &str) {
        let mut command = program("patronictl", &self.cluster);
        command.args(["-c", "patroni.yml"]).args(words.split(' ')).arg("--force");
        let said = stdout_of(command.output().unwrap());
        assert!(!said.to_lowercase().contains("failed"), "{said}");
    }

    /// Until this member's Patroni, and the state that it shares, have it running in this role.
    #[track_caller]
    fn wait_for_role(&self, role: &str) {
        wait_until(&format!("{} to be {role}", self.name), || {
            let listed = self.ask("/cluster")["members"].as_array().cloned().unwrap_or_default();
            let is_listed = listed.iter().any(|it| {
                let is_up = it["state"] == if role == "leader" { "running" } else { "streaming" };
                it["name"] == self.name && it["role"] == role && is_up
            });
            let check = if role == "leader" { "/primary" } else { "/replica" };
            is_listed && http_get(self.api, check).is_some_and(|(status, _)| status == 200)
        });
    }

    fn ask(&self, path: &str) -> Value {
        http_get(self.api, path).and_then(|(_, body)| body.parse().ok()).unwrap_or_default()
    }

    /// `None` while it takes no connections.
    fn value(&self, sql: &str) -> Option<String> {
        self.cluster.config().connect(NoTls).ok()?.query_one(sql, &[]).ok()?.get(0)
    }

    fn started_at(&self) -> String {
        wait_for("a connection", || self.value("SELECT pg_postmaster_start_time()::text"))
    }

    #[track_caller]
    fn wait_for_size(&self, size: &str) {
        let what = format!("{} to have {size}", self.name);
        wait_until(&what, || self.value("SHOW shared_buffers").is_some_and(|it| it == size));
    }

    /// Patroni looks for pending restarts after a reload, and before it next reads the shared state.
    fn is_restart_pending(&self) -> bool {
        let last_seen = || self.ask("/patroni")["dcs_last_seen"].as_u64().unwrap();
        let before = last_seen();
        wait_until("Patroni's next round", || last_seen() > before + 1);
        self.ask("/patroni")["pending_restart"] == true
    }
}

fn program(name: &str, cluster: &Cluster) -> Command {
    let mut command = Command::new(name);
    command.env_clear().env("PATH", "/usr/local/bin:/usr/bin").env("HOME", cluster.root());
    command.uid(unprivileged_user().as_raw()).current_dir(cluster.root());
    command
}

/// Changes the shared settings, and requires each member to take its size with no restart.
#[track_caller]
fn assert_resizes(members: [&Member; 2], settings: &str, sizes: [&str; 2]) {
    let started = members.map(Member::started_at);
    members[0].patronictl(&format!("edit-config {settings}"));
    members.iter().zip(sizes).for_each(|(member, size)| member.wait_for_size(size));
    assert_eq!(members.map(Member::is_restart_pending), [false; 2]);
    assert_eq!(members.map(Member::started_at), started);
}

#[test]
#[ignore = "needs Patroni and etcd"]
fn every_member_has_the_size_last_given_through_a_switchover_and_a_reinit() {
    // Most of its time is Patroni's own pauses, so only the long form takes every version.
    let versions = if env::var_os("ELASTICBUF_LONG").is_some() { usize::MAX } else { 1 };
    for postgres in pg_programs("postgres").iter().take(versions) {
        let bin = postgres.parent().unwrap();
        let directory = tempfile::tempdir().unwrap();
        let (_etcd, etcd) = start_etcd(directory.path());
        let ann = &Member::start("ann", bin, etcd);
        ann.wait_for_role("leader");
        ann.cluster.connect().run("CREATE EXTENSION pg_elasticbuf");
        let bob = &Member::start("bob", bin, etcd);
        bob.wait_for_role("replica");
        let both = [ann, bob];
        assert_resizes(both, "-p shared_buffers=192MB", ["192MB"; 2]);

        // A manual resize is one member's, and lasts through its change of role.
        ann.cluster.connect().resize("400MB");
        ann.patronictl("switchover --leader ann --candidate bob");
        bob.wait_for_role("leader");
        ann.wait_for_role("replica");
        ann.wait_for_size("400MB");
        bob.wait_for_size("192MB");

        // A new copy starts at its source's size.
        let reinit = |size| {
            let started = ann.started_at();
            bob.patronictl("reinit test ann");
            wait_until("the new copy", || ann.started_at() != started);
            ann.wait_for_role("replica");
            assert_eq!(ann.cluster.connect().size(), size);
        };
        bob.cluster.connect().resize("300MB");
        reinit("300MB");
        assert_resizes(both, "-p shared_buffers=96MB", ["96MB"; 2]);
        reinit("96MB");

        // Patroni compares a new value with the size in use, which here is the same on one member.
        bob.cluster.connect().resize("80MB");
        assert_resizes(both, "-p shared_buffers=80MB", ["80MB"; 2]);
        assert_resizes(both, "-p shared_buffers=96MB", ["96MB"; 2]);

        // Autosize keeps a standby ready to be promoted, here at its maximum.
        let autosize = "-p elasticbuf.autosize=on -p elasticbuf.autosize_min=128MB -p elasticbuf.autosize_max=160MB";
        assert_resizes(both, autosize, ["160MB", "128MB"]);
        assert_resizes(both, "-p shared_buffers=144MB", ["160MB", "144MB"]);
        let followed =
            "SELECT outcome FROM pg_resize_history WHERE new_size = pg_size_bytes('144MB')";
        wait_until("the standby's resize", || ann.value(followed).is_some_and(|it| it == "done"));
        let states = both.map(|member| member.value("SELECT state FROM pg_stat_autosize").unwrap());
        assert_eq!(states, ["steady"; 2]);

        bob.patronictl("edit-config -p elasticbuf.max_shared_buffers=1GB");
        wait_until("a pending restart", || both.iter().all(|member| member.is_restart_pending()));
    }
}
