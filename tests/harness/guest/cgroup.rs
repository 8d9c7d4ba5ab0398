//! A real cgroup in the guest, of either version.

use std::fmt::Display;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::shell;
use crate::programs::after_shell_line;
use crate::{Instance, Server, field, wait_until};

const V1_ROOT: &str = "/cgroup";
const V2_ROOT: &str = "/sys/fs/cgroup";

/// Removed when dropped, so it must be declared before the servers that run in it.
pub struct Cgroup {
    path: String,
}

impl Cgroup {
    pub fn create() -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let root = if Path::new(V1_ROOT).join("tasks").exists() { V1_ROOT } else { V2_ROOT };
        Self::at(format!("{root}/case-{}-{}", std::process::id(), MADE.fetch_add(1, Relaxed)))
    }

    /// A cgroup below this one, which under v2 can then hold no process itself.
    pub fn child(&self, name: &str) -> Self {
        if !self.is_v1() {
            self.set("cgroup.subtree_control", "+memory +hugetlb");
        }
        Self::at(self.file(name))
    }

    fn at(path: String) -> Self {
        shell(&format!("mkdir {path}"));
        Self { path }
    }

    pub fn is_v1(&self) -> bool {
        self.path.starts_with(V1_ROOT)
    }

    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    #[track_caller]
    pub fn set(&self, file: &str, value: impl Display) {
        fs::write(self.file(file), value.to_string()).unwrap();
    }

    /// A file that holds one number, such as `memory.current`.
    #[track_caller]
    pub fn number(&self, file: &str) -> u64 {
        fs::read_to_string(self.file(file)).unwrap().trim().parse().unwrap()
    }

    /// A line of `memory.stat`.
    #[track_caller]
    pub fn stat(&self, name: &str) -> u64 {
        field(&self.file("memory.stat"), name)
    }

    /// Here and below, under v2.
    pub fn oom_kills(&self) -> u64 {
        field(&self.file("memory.events"), "oom_kill")
    }

    /// A dropped server's children outlive it for a moment, and hold its memory.
    pub fn wait_until_empty(&self) {
        wait_until("the cgroup to empty", || {
            fs::read(self.file("cgroup.procs")).unwrap().is_empty()
        });
    }

    /// `command`, made to run in this cgroup from its start.
    pub fn enter(&self, command: &Command) -> Command {
        after_shell_line(&format!("echo $$ >{}", self.file("cgroup.procs")), command)
    }

    /// Starts the server or PostgreSQL in this cgroup.
    #[track_caller]
    pub fn launch(&self, instance: &mut Instance) {
        instance.launch_as(|serve| self.enter(&serve));
    }

    /// A running server in this cgroup, with these `name=value` settings.
    pub fn start_server(&self, settings: &[&str]) -> Server {
        let mut server = Server::stopped(settings);
        self.launch(&mut server);
        server
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            wait_until("the cgroup to go", || fs::remove_dir(&self.path).is_ok());
        }
    }
}
