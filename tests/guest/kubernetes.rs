//! The manifests in `kubernetes/`, and `elasticbuf scale`, on a real Kubernetes.

use std::cell::Cell;
use std::fs;

use elasticbuf_harness::guest::in_guest_with_kubernetes;
use elasticbuf_harness::guest::kubernetes::{Database, Host, Kubernetes, Lookups, Pod};
use elasticbuf_harness::{Sql, elasticbuf_path};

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
        // The second pass shows all that the load needs.
        while load.passes() < 2 {
            load.step();
        }
        let fits = |pod: &Pod| pod.limit() >= DATA_MB * 5 / 4;
        kubernetes.work_until("both limits fit the data", || load.step(), || pods.iter().all(fits));

        load.set_pages(PAGES / 100);
        let peaks = Cell::new([0; 2]);
        let has_fallen = || {
            let limits = pods.each_ref().map(Pod::limit);
            peaks.set([0, 1].map(|host| peaks.get()[host].max(limits[host])));
            limits.iter().zip(peaks.get()).all(|(&limit, peak)| limit < peak)
        };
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

/// A line that runs `scale` beside the cluster, with the administrator's kubeconfig.
fn from_outside(pod: &Pod, options: &str) -> String {
    let (program, name, port) = (elasticbuf_path(), &pod.name, pod.database.port());
    let database = format!("'host=127.0.0.1 port={port} user=scale password=secret'");
    format!("{} scale --pod={name} --container=db {options} {database}", program.display())
}

fn count_events(pod: &Pod, text: &str) -> usize {
    pod.events().iter().filter(|event| event.contains(text)).count()
}

/// One case, so that there is one boot. The node has under 6GB.
#[test]
#[ignore = "the long form"]
fn it_starts_on_empty_volumes_and_copes_with_what_a_cluster_does() {
    let databases = both_hosts(256, 256);
    in_guest_with_kubernetes(&databases, None, |kubernetes| {
        let pods = kubernetes.deploy(databases);
        let [server, postgresql] = &pods;
        let mut sessions = pods.each_ref().map(Pod::connect);
        let wait_for_events = |pod, text: &str, count| {
            let what = format!("event {count} says {text:?}");
            kubernetes.wait_until(&what, || count_events(pod, text) >= count);
        };

        // Someone else's resize stays, also after the sidecar has been killed.
        kubernetes.shell(
            r#"kubectl patch pod server1-0 --subresource=resize --patch='{"spec": {"containers": [
               {"name": "db", "resources": {"requests": {"memory": "300Mi"}, "limits": {"memory": "300Mi"}}}
               ]}}'"#,
        );
        wait_for_events(server, "kubectl-patch set the memory limit to 300Mi", 1);
        kubernetes.shell("kill -KILL $(ps | awk '/scale --pod=[s]erver1-0/ { print $1 }')");
        wait_for_events(server, "kubectl-patch set the memory limit to 300Mi", 2);
        assert_eq!((server.limit(), server.restarts("scale")), (300, 1));

        // One pod's service account has no right to the other pod.
        kubernetes.shell(
            "sed \"/^users/s/user: .*/user: { token: $(kubectl create token server1) } }]/\" \
             $KUBECONFIG >/kubernetes/restricted",
        );
        let restricted = "--min=1Gi --max=1Gi --kubeconfig=/kubernetes/restricted";
        let refusal = kubernetes.shell(&format!("! {} 2>&1", from_outside(postgresql, restricted)));
        assert_says(&refusal, &["is forbidden", "allows \"get\" on \"pods\""]);

        // It waits for the API server, and gets a part of a raise that is infeasible.
        kubernetes.shell("kill -KILL $(pidof kube-apiserver)");
        let start = |pod: &Pod, options| {
            let scale = from_outside(pod, options);
            kubernetes.shell(&format!("{scale} >/var/log/scale-{} 2>&1 &", pod.name));
        };
        start(postgresql, "--min=7Gi --max=7Gi");
        kubernetes.wait_until("half of 7Gi is enforced", || postgresql.limit() == 3712);
        wait_for_events(postgresql, "no room for more (Node didn't have enough capacity", 1);

        // It gets a part of a raise that is deferred.
        start(server, "--min=3Gi --max=3Gi --hold-off=0");
        kubernetes.wait_until("half of 3Gi is enforced", || server.limit() == 1680);
        wait_for_events(server, "no room for more (Node didn't have enough resource", 1);

        println!("{}", kubernetes.shell("cat /var/log/scale-*"));
        pods.iter().for_each(|pod| println!("{}", pod.log("scale")));
        sessions.iter_mut().for_each(|session| session.run("SELECT 1"));
        stop(kubernetes, &pods);
    });
}
