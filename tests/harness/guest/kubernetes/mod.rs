//! A real Kubernetes of one node in a guest, and the repository's manifests on it.
//!
//! It has etcd, the API server with RBAC, the scheduler, the controllers that a StatefulSet needs, the
//! kubelet and containerd. Pods use the guest's own network, which is only loopback.

mod database;
mod disk;
mod load;
mod pod;

use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;

pub use self::database::{Database, Host};
pub use self::disk::boot;
pub use self::load::Lookups;
pub use self::pod::Pod;
use super::shell;

/// Sets what Kubernetes' programs need in a line of the shell.
const ENVIRONMENT: &str = "export PATH=/bin:/kubernetes/bin KUBECONFIG=/kubernetes/kubeconfig";
/// The name that the manifests give.
const IMAGE: &str = concat!("docker.io/library/elasticbuf:", env!("CARGO_PKG_VERSION"));
/// Only a failing case waits this long.
const PATIENCE: Duration = Duration::from_secs(10 * 60);

/// If the case fails, the end of each log is printed.
pub struct Kubernetes {
    started: Instant,
}

impl Kubernetes {
    /// In a guest that [`boot`] started. The node may not be ready yet.
    pub fn start() -> Self {
        let kubernetes = Self { started: Instant::now() };
        kubernetes.shell(&format!("timeout {} /kubernetes/start {IMAGE}", PATIENCE.as_secs()));
        kubernetes.note("the API server is ready");
        kubernetes
    }

    /// A line of the shell, in which `kubectl` acts as the administrator.
    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        shell(&format!("{ENVIRONMENT}; {line}"))
    }

    /// Applies the manifests as the manual does, and waits until each database is ready for its sidecar.
    pub fn deploy<const N: usize>(&self, databases: [Database; N]) -> [Pod<'_>; N] {
        let manifests = databases.map(|database| database.manifest());
        self.apply(&manifests.join("---\n"));
        self.note("the manifests are applied");
        databases.map(|database| Pod::once_running(self, database))
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        fs::write("/tmp/manifest.yaml", manifest).unwrap();
        // The API server checks the fields, which is far quicker here than kubectl's own check.
        self.shell("kubectl apply --server-side --validate=false --filename=/tmp/manifest.yaml");
    }

    /// An object in the default namespace, such as `pods/db-0`, or null. Far quicker than `kubectl get`.
    pub fn get(&self, path: &str) -> Value {
        let address = format!("http://127.0.0.1:8001/api/v1/namespaces/default/{path}");
        let output = Command::new("wget").args(["-qO-", &address]).output().unwrap();
        serde_json::from_slice(&output.stdout).unwrap_or_default()
    }

    /// As [`crate::wait_for`], at a pace and with a patience that suit an emulated cluster.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
        let started = Instant::now();
        loop {
            if let Some(value) = probe() {
                self.note(what);
                return value;
            }
            assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
            thread::sleep(Duration::from_secs(1));
        }
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        self.wait_for(what, || condition().then_some(()));
    }

    /// As [`Kubernetes::wait_until`], but it repeats `work` and does not sleep.
    #[track_caller]
    pub fn work_until<T>(
        &self,
        what: &str,
        mut work: impl FnMut() -> T,
        is_done: impl Fn() -> bool,
    ) {
        let started = Instant::now();
        while !is_done() {
            assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
            work();
        }
        self.note(what);
    }

    fn note(&self, what: &str) {
        println!("{:4} s: {what}", self.started.elapsed().as_secs());
    }
}

impl Drop for Kubernetes {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = "tail -n 25 $(find /var/log -type f) | cut -c -400";
            let _ = Command::new("sh").args(["-c", logs]).status();
        }
    }
}
