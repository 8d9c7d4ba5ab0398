//! A postmaster in a temporary directory: all that the server and PostgreSQL have in common.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use nix::sys::signal::Signal;
use postgres::{Client, Config, NoTls};
use tempfile::TempDir;

use crate::daemon::print_end_of_log;
use crate::{Sql, children_of, is_running, signal, wait_for, wait_until, without_pg_environment};

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// For `metrics_address`. Servers and outgoing connections take their ports on another host address.
pub fn free_address() -> SocketAddr {
    TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap()
}

/// What a [`Server`](crate::Server) or a [`Cluster`](crate::Cluster) dereferences to.
///
/// Ended when dropped. If the test is failing, the end of its log is printed.
pub struct Instance {
    root: TempDir,
    /// The program that serves, and its first arguments.
    pub(crate) program: Vec<OsString>,
    /// PostgreSQL's `bin` directory, or `None` for the server.
    pub(crate) bin: Option<PathBuf>,
    /// An address, or the directory of the socket.
    pub(crate) host: String,
    pub(crate) port: u16,
    postmaster: Option<Child>,
    /// `name=value`, each passed with `-c` at the next start.
    pub settings: Vec<String>,
}

impl Instance {
    /// Reached through a socket in its own directory, until `host` and `port` are changed.
    pub(crate) fn new(program: Vec<OsString>, bin: Option<PathBuf>) -> Self {
        let root = tempfile::tempdir().unwrap();
        let host = root.path().to_str().unwrap().to_owned();
        let settings = vec![format!("unix_socket_directories={host}")];
        Self { root, program, bin, host, port: 5432, postmaster: None, settings }
    }

    /// The command that starts the postmaster.
    pub fn serve(&self) -> Command {
        let mut command = without_pg_environment(Command::new(&self.program[0]));
        command.args(&self.program[1..]).current_dir(self.root());
        command.arg("-D").arg(self.data_dir()).arg("-p").arg(self.port.to_string());
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        command
    }

    /// Appends lines to `postgresql.conf`.
    pub fn configure(&self, lines: &str) {
        let path = self.data_dir().join("postgresql.conf");
        writeln!(File::options().append(true).open(path).unwrap(), "{lines}").unwrap();
    }

    /// Starts it, or starts it again, and waits until it is ready.
    #[track_caller]
    pub fn launch(&mut self) {
        self.launch_as(|serve| serve);
    }

    /// As [`Instance::launch`], with a changed command. It must exec the postmaster.
    #[track_caller]
    pub fn launch_as(&mut self, change: impl Fn(Command) -> Command) {
        assert!(self.try_launch_as(change), "the server did not start");
    }

    /// With more options for this start. False if it exits before it is ready.
    pub fn try_launch(&mut self, options: &[&str]) -> bool {
        self.try_launch_as(|mut serve| {
            serve.args(options);
            serve
        })
    }

    pub fn try_launch_as(&mut self, change: impl Fn(Command) -> Command) -> bool {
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
                return true;
            }
            self.postmaster = None;
            // Another test may have taken the port since it was found free.
            if !self.log()[earlier..].contains("already in use") {
                return false;
            }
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

    /// A fast shutdown, which must succeed.
    #[track_caller]
    pub fn shut_down(&mut self) {
        assert!(self.stop(Signal::SIGINT).success());
    }

    #[track_caller]
    pub fn restart(&mut self) {
        self.shut_down();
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

    /// The postmaster and its children.
    pub fn pids(&self) -> Vec<u32> {
        children_of(self.pid()).into_iter().chain([self.pid()]).collect()
    }

    /// The pid of the process with this `backend_type`.
    pub fn background_process(&self, kind: &str) -> u32 {
        let query = format!("SELECT pid FROM pg_stat_activity WHERE backend_type = '{kind}'");
        let mut client = self.connect();
        wait_for(kind, || client.rows(&query).pop()?.pop()?.parse().ok())
    }

    /// An address, or the directory of the socket.
    pub fn host(&self) -> &str {
        &self.host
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

    /// Reaches it as `postgres`.
    pub fn config(&self) -> Config {
        let mut config = Config::new();
        config.host(&self.host).port(self.port).user("postgres").dbname("postgres");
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
        let mut command = without_pg_environment(Command::new(program.as_ref()));
        command.env("PGHOST", &self.host).env("PGPORT", self.port.to_string());
        command.env("PGUSER", "postgres").stdin(Stdio::null());
        command
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if let Some(mut postmaster) = self.postmaster.take()
            && matches!(postmaster.try_wait(), Ok(None))
        {
            // After SIGKILL, PostgreSQL would leave its System V segment behind.
            let how = if self.bin.is_some() { Signal::SIGQUIT } else { Signal::SIGKILL };
            signal(postmaster.id(), how);
            let _ = postmaster.wait();
        }
        if thread::panicking() {
            print_end_of_log("server log", &self.log());
        }
    }
}
