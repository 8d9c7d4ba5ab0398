//! The manifests in `kubernetes/`, and `elasticbuf scale`, on a real Kubernetes.

use std::fs;

use elasticbuf_harness::guest::in_guest_with_kubernetes;
use elasticbuf_harness::guest::kubernetes::{Database, Host, Kubernetes, Lookups, Pod};

use crate::assert_says;

fn both_hosts(min: u64, max: u64) -> [Database; 2] {
    let database = |host| Database { host, number: 1, min, start: min, max, delay_seconds: 3 };
    [Host::Server, Host::Postgresql].map(database)
}

/// Each database must say that it stopped cleanly, although it has a session.
fn stop(kubernetes: &Kubernetes, pods: &[Pod]) {
    let _sessions: Vec<_> = pods.iter().map(Pod::connect).collect();
    for pod in pods {
        assert_eq!((pod.restarts("db"), pod.oom_kills()), (0, 0));
    }
    kubernetes.shell("kubectl scale statefulset --all --replicas=0");
    for pod in pods {
        let lock_file = format!("{}/db/postmaster.pid", pod.database.volume());
        kubernetes.wait_until(&format!("{} has stopped cleanly", pod.name), || {
            let is_gone = pod.object().is_null();
            let is_clean = !fs::exists(&lock_file).unwrap();
            assert!(is_clean || !is_gone, "{} was killed", pod.name);
            is_clean
        });
    }
}

#[test]
fn the_limit_rises_and_falls_with_the_load_and_nothing_restarts() {
    const DATA_MB: u64 = 128;
    const PAGES: u64 = DATA_MB * 128;
    let databases = both_hosts(DATA_MB, 512);
    in_guest_with_kubernetes(&databases, Some(PAGES), |kubernetes| {
        let pods = kubernetes.deploy(databases);
        let mut load = Lookups::new(&pods, PAGES);
        let fits = |pod: &Pod| pod.limit() >= DATA_MB * 3 / 2;
        kubernetes.work_until("both limits fit the data", || load.step(), || pods.iter().all(fits));

        load.set_pages(PAGES / 100);
        let has_fallen = || !pods.iter().any(fits);
        kubernetes.work_until("both limits have fallen", || load.step(), has_fallen);
        for pod in &pods {
            let events = pod.events().join("\n");
            println!("{events}");
            assert_says(&events, &["MemoryRaised: raising", "the load calls for", "MemoryLowered"]);
            assert_eq!(pod.object()["status"]["qosClass"], "Guaranteed");
            assert_eq!(pod.restarts("scale"), 0);
        }
        stop(kubernetes, &pods);
    });
}
