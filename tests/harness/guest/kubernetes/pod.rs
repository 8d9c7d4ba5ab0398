//! A running database's pod, as its clients, the API server and the kernel see it.

use std::fs;
use std::path::PathBuf;

use postgres::{Client, Config, NoTls};
use serde_json::Value;

use super::database::PASSWORD;
use super::{Database, Host, Kubernetes};
use crate::{Sql, field};

pub struct Pod<'a> {
    kubernetes: &'a Kubernetes,
    pub database: Database,
    pub name: String,
    /// Of the database's container, so it goes if that restarts.
    cgroup: PathBuf,
}

impl<'a> Pod<'a> {
    /// Also takes the manual's last step, which gives the sidecar its role.
    pub(super) fn once_running(kubernetes: &'a Kubernetes, database: Database) -> Self {
        let name = format!("{}-0", database.name());
        let mut pod = Self { kubernetes, database, name, cgroup: PathBuf::new() };
        let mut admin = kubernetes
            .wait_for(&format!("{} answers", pod.name), || pod.config().connect(NoTls).ok());
        if database.host == Host::Postgresql {
            admin.run("CREATE EXTENSION pg_elasticbuf");
        }
        admin.run(&format!("CREATE ROLE scale LOGIN PASSWORD '{PASSWORD}'"));
        pod.cgroup = kubernetes.wait_for(&format!("{} has a status", pod.name), || {
            let object = pod.object();
            let id = container_status(&object, "db")["containerID"].as_str()?;
            let (id, uid) =
                (id.strip_prefix("containerd://")?, object["metadata"]["uid"].as_str()?);
            // This is where a pod of the class Guaranteed is.
            Some(format!("/sys/fs/cgroup/kubepods/pod{uid}/{id}").into())
        });
        pod
    }

    fn config(&self) -> Config {
        let mut config = Config::new();
        config.host("127.0.0.1").port(self.database.port()).user("postgres").password(PASSWORD);
        config
    }

    /// As the superuser.
    #[track_caller]
    pub fn connect(&self) -> Client {
        self.config().connect(NoTls).unwrap()
    }

    pub fn object(&self) -> Value {
        self.kubernetes.get(&format!("pods/{}", self.name))
    }

    pub fn restarts(&self, container: &str) -> u64 {
        container_status(&self.object(), container)["restartCount"].as_u64().unwrap()
    }

    /// `reason: message` of each Event that `scale` has recorded, oldest first.
    pub fn events(&self) -> Vec<String> {
        let selector = format!("involvedObject.name={},source=elasticbuf-scale", self.name);
        let list = self.kubernetes.get(&format!("events?fieldSelector={selector}"));
        let mut events: Vec<_> = list["items"].as_array().into_iter().flatten().collect();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        events.sort_by_key(|it| text(&it["metadata"]["resourceVersion"]).parse::<u64>().unwrap());
        events
            .iter()
            .map(|it| format!("{}: {}", text(&it["reason"]), text(&it["message"])))
            .collect()
    }

    /// Of every run of the container.
    pub fn log(&self, container: &str) -> String {
        let files = format!("/var/log/pods/default_{}_*/{container}/*.log", self.name);
        self.kubernetes.shell(&format!("cat {files} | cut -d ' ' -f 1,4-"))
    }

    /// The limit that the kernel enforces on the database, in MiB.
    #[track_caller]
    pub fn limit(&self) -> u64 {
        self.read("memory.max").trim().parse::<u64>().unwrap() >> 20
    }

    /// The MiB of the database's processes and of the kernel's own work for them.
    pub fn private_memory(&self) -> u64 {
        let stat = self.cgroup.join("memory.stat");
        ["anon", "kernel"].map(|name| field(stat.to_str().unwrap(), name)).iter().sum::<u64>() >> 20
    }

    /// The 8 kB pages that the database has read from the disk.
    #[track_caller]
    pub fn disk_reads(&self) -> u64 {
        let devices = self.read("io.stat");
        let bytes = devices.split_whitespace().filter_map(|word| word.strip_prefix("rbytes="));
        bytes.map(|bytes| bytes.parse::<u64>().unwrap()).sum::<u64>() / 8192
    }

    /// In any of its containers.
    pub fn oom_kills(&self) -> u64 {
        field(self.cgroup.with_file_name("memory.events").to_str().unwrap(), "oom_kill")
    }

    #[track_caller]
    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.cgroup.join(file)).expect("the container has gone")
    }
}

fn container_status<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let mut statuses = pod["status"]["containerStatuses"].as_array().into_iter().flatten();
    statuses.find(|status| status["name"] == name).unwrap_or(&Value::Null)
}
