//! `elasticbuf metrics`, and a real Prometheus over both hosts.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;

use elasticbuf_harness::{
    Cluster, Daemon, Instance, MB, Pgbench, Pool, Server, Sql, elasticbuf_path, free_address,
    http_get, metric, on_each_version, pg_programs, scrape, stdout_of, wait_for, wait_until,
};
use serde_json::Value;

use crate::support::major_version;

const WITH_EVERY_SERIES: &str = "
    elasticbuf.autosize = on
    elasticbuf.autosize_group = 'group'
    archive_mode = on
";

fn command(instance: &Instance, address: SocketAddr) -> Command {
    let mut command = instance.client(elasticbuf_path());
    command.args(["metrics", "--listen", &address.to_string()]);
    command
}

fn start_exporter(cluster: &Cluster, role: &str) -> (Daemon, SocketAddr) {
    let (address, log) = (free_address(), cluster.root().join("metrics.log"));
    let exporter = Daemon::start(command(cluster, address).args(["-U", role]), &log);
    exporter.wait_for_log("serving metrics");
    (exporter, address)
}

fn start_server() -> (Server, SocketAddr) {
    let address = free_address();
    let listen = format!("metrics_address={address}");
    let settings = ["autosize=on", "autosize_group=group", "archive_mode=on", "fsync=off", &listen];
    (Server::start_with(&settings), address)
}

/// Each metric's type and help, and its series without the labels whose values are a host's own.
fn names(address: SocketAddr) -> BTreeSet<String> {
    let has_looked = |text: &String| {
        ["group_budget_bytes", "wanted_limit_bytes"].iter().all(|name| text.contains(name))
    };
    let text = wait_for("autosize to look", || Some(scrape(address)).filter(has_looked));
    let name = |line: &str| match line.split_once("=\"") {
        _ if line.starts_with('#') => line.to_owned(),
        Some((name, _)) if !name.ends_with("{outcome") && !name.ends_with("{state") => name.into(),
        _ => line.rsplit_once(' ').unwrap().0.to_owned(),
    };
    // Only a load has reads timed.
    text.lines().filter(|line| !line.contains("page_read_seconds")).map(name).collect()
}

#[test]
fn the_names_are_the_servers_and_the_manuals() {
    let (_server, address) = start_server();
    let expected = names(address);
    let page = include_str!("../../docs/prometheus.md");
    for name in expected.iter().filter_map(|line| line.strip_prefix("elasticbuf_")) {
        assert!(page.contains(&format!("`{}`", name.split('{').next().unwrap())), "{name}");
    }
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, WITH_EVERY_SERIES);
        let (_exporter, address) = start_exporter(&cluster, "postgres");
        let is_15 = major_version(&mut cluster.connect()) == 15;
        let is_uncounted = |name: &str| {
            name.contains("checkpoints_total{outcome=\"failed\"}")
                || is_15 && name.contains("pool_evictions")
        };
        let found = names(address);
        let differing = expected.symmetric_difference(&found).filter(|name| !is_uncounted(name));
        assert_eq!(Vec::from_iter(differing), [""; 0]);
    });
}

#[test]
fn the_values_follow_a_primary_and_its_standby() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, WITH_EVERY_SERIES);
        let mut client = cluster.connect();
        client.run("CREATE USER watcher IN ROLE pg_monitor");
        let (_exporter, address) = start_exporter(&cluster, "watcher");
        let before = scrape(address);
        // More than the history holds.
        (0..260).for_each(|round| _ = client.resize(["41MB", "40MB"][round % 2]));
        client.create_pages("pages", 100);
        client.run("SELECT pg_switch_wal(); CHECKPOINT");
        for (series, rise) in [
            ("resizes_total{outcome=\"done\"}", 260.0),
            ("autosize_state{state=\"paused\"}", 1.0),
            ("checkpoints_total{outcome=\"done\"}", 1.0),
            ("checkpoint_pages_total", 100.0),
            ("pool_writes_total", 100.0),
            ("pool_hits_total", 100.0),
            ("wal_bytes_total", 50_000.0),
            ("archiver_pending_segments", 1.0),
        ] {
            // PostgreSQL's processes report their counts in their own time.
            wait_until(series, || {
                metric(&scrape(address), series) >= metric(&before, series) + rise
            });
        }
        let after = scrape(address);
        for (series, megabytes) in [
            ("pool_size_bytes", 40),
            ("resize_target_bytes", 40),
            ("pool_max_size_bytes", 256),
            ("wal_max_size_bytes", 1024),
        ] {
            assert_eq!(metric(&after, series), (megabytes * MB) as f64, "{series}");
        }
        assert!(metric(&after, "wal_since_checkpoint_bytes") < MB as f64, "{after}");

        let mut standby = cluster.backup();
        standby.launch();
        let (_exporter, address) = start_exporter(&standby, "watcher");
        let position = metric(&after, "wal_bytes_total");
        wait_until("the replay", || metric(&scrape(address), "wal_bytes_total") >= position);
    });
}

#[test]
fn it_waits_for_what_is_missing_and_says_so_once() {
    on_each_version(|bin| {
        let mut cluster = Cluster::stopped(bin, "");
        let (mut exporter, address) = start_exporter(&cluster, "watcher");
        let assert_fails = |cause: &str| {
            (0..2).for_each(|_| assert_eq!(http_get(address, "/metrics").unwrap().0, 503));
            assert_eq!(exporter.log().matches(cause).count(), 1, "{cause}");
        };
        assert_fails("No such file");
        cluster.launch();
        cluster.connect().run("CREATE USER watcher");
        assert_fails("CREATE EXTENSION pg_elasticbuf");
        cluster.connect().run("CREATE EXTENSION pg_elasticbuf VERSION '0.1.0'");
        assert_fails("GRANT pg_monitor TO watcher");
        cluster.connect().run("GRANT pg_monitor TO watcher");
        assert!(!scrape(address).contains("resizes_total"));
        cluster.connect().run("ALTER EXTENSION pg_elasticbuf UPDATE");
        cluster.restart();
        assert!(scrape(address).contains("resizes_total"));
        assert!(exporter.stop().success());
    });
}

#[test]
fn it_refuses_the_server_and_an_address_that_it_cannot_use() {
    let (server, taken) = (Server::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    for (address, status, cause) in [
        (free_address(), 1, "Set its metrics_address"),
        (taken.local_addr().unwrap(), 1, "already in use"),
        ("127.0.0.1:0".parse().unwrap(), 2, "an address and a port"),
    ] {
        let output = command(&server, address).output().unwrap();
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && said.contains(cause), "{output:?}");
    }
}

fn start_prometheus(directory: &Path, targets: &[SocketAddr]) -> (Daemon, SocketAddr) {
    let (address, targets) =
        (free_address(), Vec::from_iter(targets.iter().map(|it| it.to_string())));
    let settings = serde_json::json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [concat!(env!("CARGO_MANIFEST_DIR"), "/docs/alerts.yml")],
        "scrape_configs": [{ "job_name": "elasticbuf", "static_configs": [{ "targets": targets }] }],
    });
    fs::write(directory.join("prometheus.yml"), settings.to_string()).unwrap();
    let mut command = Command::new("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=series"]);
    command.arg(format!("--web.listen-address={address}")).current_dir(directory);
    let prometheus = Daemon::start(&mut command, &directory.join("prometheus.log"));
    prometheus.wait_for_log("ready to receive web requests");
    (prometheus, address)
}

/// Whether a query gives a number.
fn has_data(prometheus: SocketAddr, query: &str) -> bool {
    let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
    let (status, body) = http_get(prometheus, &format!("/api/v1/query?query={escaped}")).unwrap();
    assert_eq!(status, 200, "{query}: {body}");
    let answer: Value = serde_json::from_str(&body).unwrap();
    answer["data"]["result"].as_array().unwrap().iter().any(|series| series["value"][1] != "NaN")
}

fn queries_of_the_dashboard() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(include_str!("../../docs/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let choices = dashboard["templating"]["list"][1]["query"].as_str().unwrap();
    let choices =
        choices.strip_prefix("label_values(").unwrap().strip_suffix(", instance)").unwrap();
    let queries = targets.map(|target| target["expr"].as_str().unwrap().to_owned());
    queries.chain([format!("{choices}{{instance=\"$instance\"}}")]).collect()
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_has_data_for_the_dashboard_and_the_alerts_from_both_hosts() {
    let (server, address) = start_server();
    let (mut hosts, mut exporters) = (vec![(Instance::from(server), address)], Vec::new());
    for postgres in pg_programs("postgres") {
        let cluster = Cluster::start(postgres.parent().unwrap(), WITH_EVERY_SERIES);
        let (exporter, address) = start_exporter(&cluster, "postgres");
        hosts.push((cluster.into(), address));
        exporters.push(exporter);
    }
    let targets = Vec::from_iter(hosts.iter().map(|(_, address)| *address));
    let (_prometheus, prometheus) = start_prometheus(hosts[0].0.root(), &targets);
    for (host, address) in &hosts {
        Pgbench::initialize(host, 1);
        let _load = Pgbench::start(host, &["--select-only", "--rate=100"]);
        for query in queries_of_the_dashboard() {
            assert!(query.contains("$instance"), "{query}");
            let query = query.replace("$instance", &address.to_string());
            let query = query.replace("$__rate_interval", "1m");
            wait_until(&query, || has_data(prometheus, &query));
        }

        let mut client = host.connect();
        wait_until("the view and the metrics to agree", || {
            let sql = "SELECT wanted_limit::float8, disk_read_ms / 1000 FROM pg_stat_autosize";
            let (row, text) = (client.query_one(sql, &[]).unwrap(), scrape(*address));
            let series = ["autosize_wanted_limit_bytes", "page_read_seconds{source=\"disk\"}"];
            series.iter().enumerate().all(|(column, series)| {
                row.get::<_, Option<f64>>(column)
                    .is_some_and(|value| value == metric(&text, series))
            })
        });

        client.resize("40MB");
        let alert =
            format!(r#"ALERTS{{alertname="ElasticbufAutosizePaused",instance="{address}"}}"#);
        wait_until(&alert, || has_data(prometheus, &alert));

        let path = host.root().join("metrics");
        fs::write(&path, scrape(*address)).unwrap();
        let mut lint = Command::new("promtool");
        stdout_of(
            lint.args(["check", "metrics"]).stdin(File::open(path).unwrap()).output().unwrap(),
        );
    }
}
