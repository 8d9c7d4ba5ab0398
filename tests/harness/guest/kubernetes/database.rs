//! One of the manifests in `kubernetes/`, scaled down to fit a guest.

use std::fs;
use std::path::Path;

use crate::{Cluster, Instance, Pool, Server, Sql, postgresql_18};

/// Of the superuser, and of the sidecar's role.
pub(super) const PASSWORD: &str = "secret";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Host {
    Server,
    /// Version 18, with the extension.
    Postgresql,
}

impl Host {
    /// The name of the manifest, and of each object in it.
    pub fn name(self) -> &'static str {
        if self == Self::Server { "server" } else { "postgresql" }
    }

    fn port(self) -> u16 {
        if self == Self::Server { 5544 } else { 5432 }
    }

    fn manifest(self) -> &'static str {
        match self {
            Self::Server => include_str!("../../../../kubernetes/server.yaml"),
            Self::Postgresql => include_str!("../../../../kubernetes/postgresql.yaml"),
        }
    }

    /// A data directory with the table `t`, whose `id` runs from 1 to `pages`, one on each page.
    pub(super) fn make_data(self, directory: &Path, pages: u64) {
        let mut instance: Instance = match self {
            Self::Server => {
                let server = Server::start_with(&["fsync=off", "autoprewarm=off"]);
                server.connect().run(&format!(
                    "CREATE TABLE t (id int PRIMARY KEY, n int, filler text);
                     INSERT INTO t SELECT id, 0, repeat('x', 4100)
                     FROM generate_series(1, {pages}) AS id"
                ));
                server.into()
            }
            Self::Postgresql => {
                // The guest has neither time zone files nor LLVM.
                let settings = "timezone = GMT\nlog_timezone = GMT\njit = off\nmax_wal_size = 32MB";
                let cluster = Cluster::start_plain(&postgresql_18(), settings);
                cluster.connect().create_pages("t", pages as i64);
                cluster.into()
            }
        };
        instance.connect().run("VACUUM ANALYZE t");
        instance.shut_down();
        fs::rename(instance.data_dir(), directory).unwrap();
    }
}

/// Sizes are in MiB.
#[derive(Clone, Copy, Debug)]
pub struct Database {
    pub host: Host,
    /// Tells apart the databases of one host, in their names and ports.
    pub number: u16,
    pub min: u64,
    pub start: u64,
    pub max: u64,
    /// Both `autosize_shrink_delay` and the sidecar's `--delay`.
    pub delay_seconds: u64,
}

impl Database {
    pub fn name(&self) -> String {
        format!("{}{}", self.host.name(), self.number)
    }

    pub fn port(&self) -> u16 {
        self.host.port() + self.number
    }

    pub fn volume(&self) -> String {
        format!("/volumes/{}", self.name())
    }

    /// The repository's, after what the manual leaves to the user and the cluster: a Secret and a volume.
    pub(super) fn manifest(&self) -> String {
        let Self { host, min, start, max, delay_seconds, .. } = *self;
        let (name, volume) = (self.name(), self.volume());
        let mut manifest = host.manifest().to_owned();
        let mut change = |old: &str, new: &str| {
            assert!(manifest.contains(old), "{}.yaml has no {old:?}", host.name());
            manifest = manifest.replace(old, new);
        };
        change(host.name(), &name);
        change(&host.port().to_string(), &self.port().to_string());
        change("serviceAccountName:", "hostNetwork: true\n      serviceAccountName:");
        change("cpu: \"2\", memory: 2Gi", &format!("cpu: 300m, memory: {start}Mi"));
        change("--min=512Mi", &format!("--min={min}Mi"));
        change("--max=8Gi", &format!("--max={max}Mi"));
        change("--delay=1min", &format!("--delay={delay_seconds}s"));
        change("shrink_delay=5min", &format!("shrink_delay={delay_seconds}s"));
        if host == Host::Postgresql {
            change("max_shared_buffers=8GB", &format!("max_shared_buffers={max}MB"));
        }
        format!(
            "apiVersion: v1
kind: Secret
metadata: {{ name: {name} }}
stringData: {{ password: {PASSWORD}, scale-password: {PASSWORD} }}
---
apiVersion: v1
kind: PersistentVolume
metadata: {{ name: {name} }}
spec:
  accessModes: [ReadWriteOnce]
  capacity: {{ storage: 20Gi }}
  claimRef: {{ namespace: default, name: data-{name}-0 }}
  hostPath: {{ path: {volume} }}
---
{manifest}"
        )
    }
}
