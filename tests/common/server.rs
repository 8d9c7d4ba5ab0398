//! A server in a temporary directory.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use nix::sys::signal::Signal;
use postgres::{Client, Config, NoTls};
use tempfile::TempDir;

use super::{Sql, children_of, elasticbuf, is_running, signal, wait_for, wait_until};

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// For `metrics_address`. Servers and outgoing connections take their ports on another host address.
pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap()
}

/// Killed when dropped. If the test is failing, the end of its log is printed.
pub struct Server {
    root: TempDir,
    port: u16,
    postmaster: Option<Child>,
    /// `name=value`, each passed with `-c` at the next start.
    pub settings: Vec<String>,
}

impl Server {
    /// A running server that trusts every client.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// As [`Server::start`], with more `name=value` settings.
    pub fn start_with(settings: &[&str]) -> Self {
        let mut server = Self::stopped(settings);
        server.launch();
        server
    }

    /// A server that has never run. Its data directory does not exist yet.
    pub fn stopped(settings: &[&str]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let sockets = format!("unix_socket_directories={}", root.path().display());
        let settings = ["auth_method=trust", &sockets].into_iter().chain(settings.iter().copied());
        let settings = settings.map(str::to_owned).collect();
        Self { root, port: free_port(), postmaster: None, settings }
    }

    /// The `serve` command for this server.
    pub fn serve(&self) -> Command {
        let mut command = elasticbuf();
        command.arg("serve").arg("-D").arg(self.data_dir()).arg("-p").arg(self.port.to_string());
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        command
    }

    /// Starts the server, or starts it again, and waits until it is ready.
    pub fn launch(&mut self) {
        self.launch_as(|serve| serve);
    }

    /// As [`Server::launch`], with a changed command. It must exec the server.
    pub fn launch_as(&mut self, change: impl Fn(Command) -> Command) {
        assert!(self.postmaster.is_none(), "the server is running");
        loop {
            let log = File::options().create(true).append(true).open(self.log_path()).unwrap();
            let earlier = self.log().len();
            let mut command = change(self.serve());
            command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
            self.postmaster = Some(command.spawn().unwrap());
            let started = wait_for("the server to start", || {
                let exited = self.postmaster.as_mut()?.try_wait().unwrap().is_some();
                (exited || self.is_ready()).then_some(!exited)
            });
            if started {
                return;
            }
            self.postmaster = None;
            // Another test may have taken the port since it was found free.
            assert!(self.log()[earlier..].contains("already in use"), "the server did not start");
            self.port = free_port();
        }
    }

    fn is_ready(&self) -> bool {
        let file = fs::read_to_string(self.data_dir().join("postmaster.pid")).unwrap_or_default();
        let lines: Vec<_> = file.lines().map(str::trim).collect();
        lines.first() == Some(&self.pid().to_string().as_str()) && lines.get(7) == Some(&"ready")
    }

    /// Signals the postmaster and waits for it to exit.
    pub fn stop(&mut self, how: Signal) -> ExitStatus {
        signal(self.pid(), how);
        self.wait_for_exit()
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let status =
            wait_for("the server to exit", || self.postmaster.as_mut()?.try_wait().ok()?);
        self.postmaster = None;
        status
    }

    /// A fast shutdown, then a start.
    pub fn restart(&mut self) {
        assert!(self.stop(Signal::SIGINT).success());
        self.launch();
    }

    /// `kill -9` of every process.
    pub fn kill(&mut self) {
        // Stopped first, so that it neither forks nor reaps between the listing and the kills.
        signal(self.pid(), Signal::SIGSTOP);
        let children = children_of(self.pid());
        children.iter().for_each(|&child| signal(child, Signal::SIGKILL));
        self.stop(Signal::SIGKILL);
        wait_until("the children to die", || !children.iter().copied().any(is_running));
    }

    /// The postmaster's.
    pub fn pid(&self) -> u32 {
        self.postmaster.as_ref().expect("the server is stopped").id()
    }

    /// The pid of the process with this `backend_type`.
    pub fn background_process(&self, kind: &str) -> u32 {
        let query = format!("SELECT pid FROM pg_stat_activity WHERE backend_type = '{kind}'");
        let mut client = self.connect();
        wait_for(kind, || client.rows(&query).pop()?.pop()?.parse().ok())
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Holds the Unix socket and the data directory, and whatever else a test puts there.
    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.root().join("data")
    }

    /// Does what an ALTER SYSTEM that has been stopped half way does, until the file is dropped.
    pub fn lock_auto_file(&self) -> File {
        let file = File::create(self.data_dir().join("postgresql.auto.conf.lock")).unwrap();
        file.lock().unwrap();
        file
    }

    fn log_path(&self) -> PathBuf {
        self.root().join("log")
    }

    /// Standard output and error of every run so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_until(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    /// Reaches the server over TCP as `postgres`.
    pub fn config(&self) -> Config {
        let mut config = Config::new();
        config.host("127.0.0.1").port(self.port).user("postgres").dbname("postgres");
        config
    }

    /// Waits for the end of any recovery.
    #[track_caller]
    pub fn connect(&self) -> Client {
        let is_starting = |error: &postgres::Error| {
            error.as_db_error().is_some_and(|error| error.message().ends_with("starting up"))
        };
        let attempt = || {
            Some(self.config().connect(NoTls))
                .filter(|result| !result.as_ref().is_err_and(is_starting))
        };
        wait_for("recovery to end", attempt).unwrap()
    }

    /// A client program, such as psql or `elasticbuf`, whose environment points at this server.
    pub fn client(&self, program: impl AsRef<Path>) -> Command {
        let mut command = super::without_pg_environment(Command::new(program.as_ref()));
        command.env("PGHOST", "127.0.0.1").env("PGPORT", self.port.to_string());
        command.env("PGUSER", "postgres").stdin(Stdio::null());
        command
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(mut postmaster) = self.postmaster.take() {
            let _ = postmaster.kill();
            let _ = postmaster.wait();
        }
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("server log:\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        }
    }
}
