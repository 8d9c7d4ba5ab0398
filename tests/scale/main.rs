//! `elasticbuf scale` between a real server and a stand-in for Kubernetes' API server.
//!
//! Its policy is tested by simulation, and `tests/guest/kubernetes.rs` runs it on a real Kubernetes.
#![cfg(feature = "server")]

mod access;
mod api_server;
mod database;
mod faults;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};

use elasticbuf_harness::{Server, signal, wait_for, wait_until};
use nix::sys::signal::Signal;
use rustls::ServerConfig;

use self::api_server::ApiServer;

/// Whatever the database wants, the pod's 128Mi must become 4Gi.
const TO_4GI: &str = "--min=4Gi --max=4Gi";

struct Scene {
    api: ApiServer,
    /// Its directory is also the home directory.
    server: Server,
}

impl Scene {
    /// The database is stopped, and `~/.kube/config` leads to the API server.
    fn new() -> Self {
        Self::with_tls(None)
    }

    fn with_tls(tls: Option<ServerConfig>) -> Self {
        let scene = Self { api: ApiServer::start(tls), server: Server::stopped(&[]) };
        scene.write(".kube/config", scene.kubeconfig("", ""));
        scene
    }

    /// `cluster` and `user` are more fields of those.
    fn kubeconfig(&self, cluster: &str, user: &str) -> String {
        format!(
            "current-context: here
contexts: [{{ name: here, context: {{ cluster: mock, user: me, namespace: shop }} }}]
clusters: [{{ name: mock, cluster: {{ server: '{}', {cluster} }} }}]
users: [{{ name: me, user: {{ {user} }} }}]
",
            self.api.url
        )
    }

    /// Replaces a file in the home directory at one stroke.
    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let [draft, path] = ["draft", name].map(|name| self.server.root().join(name));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, contents).unwrap();
        fs::rename(draft, path).unwrap();
    }

    /// It can find no cluster but the stand-in, and no database but its own.
    fn command(&self, options: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_elasticbuf"));
        let home = self.server.root();
        command.env_clear().env("HOME", home).env("PATH", "/usr/bin:/bin").current_dir(home);
        command.env("PGHOST", home).env("PGPORT", self.server.port().to_string());
        command.arg("scale").args(options.split(' '));
        command.arg("--container=db").args((!options.contains("--pod")).then_some("--pod=db-0"));
        command
    }

    fn start(&self, options: &str) -> Scale {
        self.spawn(&mut self.command(options))
    }

    fn spawn(&self, command: &mut Command) -> Scale {
        let log = self.server.root().join("scale.log");
        Scale { process: command.stderr(File::create(&log).unwrap()).spawn().unwrap(), log }
    }

    #[track_caller]
    fn wait_for_limit(&self, limit: &str) {
        wait_until(&format!("a limit of {limit}"), || self.api.state().limit() == limit);
    }

    /// Until it has read the pod twice more, and so has acted on the first of those.
    fn wait_for_two_reads(&self) {
        let reads = || self.api.state().requests(api_server::GET).len();
        let enough = reads() + 2;
        wait_until("two more reads of the pod", || reads() >= enough);
    }
}

/// Killed when dropped.
struct Scale {
    process: Child,
    log: PathBuf,
}

impl Scale {
    fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    #[track_caller]
    fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    #[track_caller]
    fn assert_exits(mut self, code: i32, says: &[&str]) {
        let status = wait_for("scale to exit", || self.process.try_wait().unwrap());
        assert_eq!(status.code(), Some(code));
        for text in says {
            assert!(self.log().contains(text), "{text:?} is not in the log");
        }
    }

    /// It must still be running.
    #[track_caller]
    fn stop(self) {
        signal(self.process.id(), Signal::SIGTERM);
        self.assert_exits(0, &[]);
    }
}

impl Drop for Scale {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("scale's log:\n{}", self.log());
        }
    }
}
