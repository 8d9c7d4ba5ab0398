//! Either host with pgbench's tables, in a container of 500MB with no swap.

use clap::ValueEnum;
use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::guest::{
    Burst, Cgroup, Contents, Guest, Linux, cluster_on_the_data, server_on_the_data,
};
use elasticbuf_harness::{Cluster, Instance, Pgbench, Server, Sql, pg_programs, wait_until};
use postgres::Client;

use crate::Options;

pub const LIMIT_MB: u64 = 500;
/// With their part of the index.
pub const ACCOUNTS_PER_MB: u64 = 6700;
pub const METRICS_ADDRESS: &str = "127.0.0.1:9187";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Host {
    Server,
    Extension,
}

impl Host {
    pub const BOTH: [Self; 2] = [Self::Server, Self::Extension];

    pub fn name(self) -> &'static str {
        if self == Self::Server { "server" } else { "extension" }
    }
}

/// Makes `data_mb` of accounts here, and runs a measure on them in a guest.
pub fn measure_in_guest(options: &Options, measure: &str, host: Host, data_mb: u64) -> Figures {
    let bin = pg_programs("postgres").remove(0).parent().unwrap().to_owned();
    let mut instance: Instance = match host {
        Host::Server => Server::start_with(&["fsync=off"]).into(),
        Host::Extension => {
            let cluster = Cluster::start(&bin, "max_connections = 40\nautovacuum = off");
            cluster.connect().run("CREATE EXTENSION pg_prewarm");
            cluster.into()
        }
    };
    Pgbench::initialize(&instance, (data_mb * ACCOUNTS_PER_MB).div_ceil(100_000) as u32);
    instance.connect().run(Burst::TABLE);
    instance.shut_down();
    let postgresql = (host == Host::Extension).then_some(&*bin);
    let guest =
        &mut Guest::boot(Linux::V6_1, Contents { data: Some(&instance.data_dir()), postgresql });
    drop(instance);
    let mut figures = Figures::default();
    options.run_in(guest, &[measure, "--host", host.name()], "", &mut figures);
    figures
}

pub struct Subject {
    pub instance: Instance,
    pub cgroup: Cgroup,
    pub host: Host,
    common_settings: usize,
}

impl Subject {
    /// In a guest. It is stopped.
    pub fn new(options: &Options) -> Self {
        let (host, cgroup) = (options.host.unwrap(), Cgroup::create());
        cgroup.set("memory.max", LIMIT_MB << 20);
        let metrics = format!("metrics_address={METRICS_ADDRESS}");
        let (mut instance, own): (Instance, _) = match host {
            Host::Server => (server_on_the_data().into(), [&*metrics, "autoprewarm=off"]),
            Host::Extension => {
                (cluster_on_the_data().into(), ["huge_pages=try", "full_page_writes=off"])
            }
        };
        let common = ["fsync=off", "max_wal_size=2GB", "checkpoint_timeout=1h"];
        instance.settings.extend(own.iter().chain(&common).map(ToString::to_string));
        let mut subject = Self { common_settings: 0, instance, cgroup, host };
        subject.instance.settings.push(subject.own("max_shared_buffers=1GB"));
        subject.common_settings = subject.instance.settings.len();
        subject
    }

    /// A setting of the pool's, as this host spells it.
    pub fn own(&self, setting: &str) -> String {
        format!("{}{setting}", if self.host == Host::Extension { "elasticbuf." } else { "" })
    }

    /// Ends it if it is running, whatever state it is in.
    pub fn start(&mut self, settings: &[String]) -> Client {
        if self.instance.data_dir().join("postmaster.pid").exists() {
            self.instance.kill();
        }
        self.cgroup.wait_until_empty();
        self.instance.settings.truncate(self.common_settings);
        self.instance.settings.extend_from_slice(settings);
        self.instance.launch_as(|serve| self.cgroup.enter(&serve));
        let mut admin = self.instance.connect();
        wait_until("the pool", || admin.rows("SELECT 1 FROM pg_stat_progress_resize").is_empty());
        admin
    }

    pub fn set_autosize(&self, admin: &mut Client, is_on: bool) {
        admin.run(&format!("ALTER SYSTEM SET {} = {is_on}", self.own("autosize")));
        admin.run("SELECT pg_reload_conf()");
        wait_until("the reload", || {
            (admin.value("SELECT state FROM pg_stat_autosize") != "off") == is_on
        });
    }
}

pub fn size_mb(admin: &mut Client) -> u64 {
    admin.number("SELECT size FROM pg_stat_autosize") as u64 >> 20
}
