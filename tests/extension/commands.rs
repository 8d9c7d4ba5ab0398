//! The `elasticbuf` commands, against the extension.

use std::process::Output;

use elasticbuf_harness::{Cluster, MB, Pool, Sql, elasticbuf, on_each_version, stdout_of};
use postgres::NoTls;
use serde_json::Value;

use crate::stopping::hold_pins;

fn run(cluster: &Cluster, words: &str) -> Output {
    let mut command = elasticbuf();
    command.args(words.split(' ')).args(["-p", "5432", "-h"]).arg(cluster.root());
    command.current_dir(cluster.root()).output().unwrap()
}

fn json(cluster: &Cluster, words: &str) -> Value {
    serde_json::from_str(&stdout_of(run(cluster, &format!("{words} --json")))).unwrap()
}

#[track_caller]
fn assert_fails(output: Output, reason: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && stderr.contains(reason), "{output:?}");
}

#[test]
fn the_commands_work_as_they_do_against_the_server() {
    on_each_version(|bin| {
        let cluster = Cluster::start(bin, "elasticbuf.shared_buffers = 64MB");
        assert!(stdout_of(run(&cluster, "resize 128MB")).contains("grew from 64MB to 128MB"));
        assert_fails(run(&cluster, "resize 1GB"), "above the ceiling");

        let holder = hold_pins(&cluster);
        assert_fails(run(&cluster, "resize 40MB --timeout 200ms"), "pinned");
        assert_eq!(json(&cluster, "resize 40MB --no-wait")["target_size_bytes"], 40 * MB);
        let status = json(&cluster, "status");
        assert_eq!(status["resize"]["target_size_bytes"], 40 * MB);
        assert_eq!(status["shared_buffers_bytes"], 128 * MB);
        assert_eq!(status["max_shared_buffers_bytes"], 256 * MB);
        assert_eq!(status["last_resize"]["outcome"], "timed out");
        assert!(status["resident_bytes"].as_i64().unwrap() > 20 * MB);
        assert_eq!(json(&cluster, "resize --cancel")["outcome"], "cancelled");
        drop(holder);

        let bench = stdout_of(run(&cluster, "bench -s 1 -c 2 -T 2 --resize 0.5s:40MB,1s:+8MB"));
        assert!(bench.contains("0 failed") && bench.contains("agree with every commit"), "{bench}");
        assert_eq!(cluster.connect().size(), "48MB");
        let screen = stdout_of(run(&cluster, "top -n 100ms"));
        assert!(screen.contains("48MB of 256MB") && screen.contains("checkpointer"), "{screen}");
        let advice = json(&cluster, "advise");
        assert_eq!(advice["curve"].as_array().unwrap().last().unwrap()["size_bytes"], 256 * MB);

        cluster.connect().run("CREATE DATABASE shop");
        assert_fails(run(&cluster, "status -d shop"), "CREATE EXTENSION pg_elasticbuf");
        let mut shop = cluster.config().dbname("shop").connect(NoTls).unwrap();
        shop.run("CREATE EXTENSION pg_elasticbuf");
        assert_eq!(json(&cluster, "status -d shop")["shared_buffers_bytes"], 48 * MB);
    });
}
