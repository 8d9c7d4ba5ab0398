//! A server of the benchmark's own, elasticbuf or PostgreSQL, in a scratch directory.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid, User};
use postgres::types::ToSql;
use postgres::{Client, NoTls, SimpleQueryMessage};
use tempfile::TempDir;

use crate::{Options, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Elasticbuf,
    PostgreSQL,
}

pub struct Instance<'a> {
    pub kind: Kind,
    pub options: &'a Options,
    pub port: u16,
    postmaster: Option<Child>,
    root: TempDir,
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

/// Runs a command to its end, and returns what it printed.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output =
        command.stdin(Stdio::null()).output().map_err(|error| format!("{command:?}: {error}"))?;
    if !output.status.success() {
        let (stdout, stderr) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        return Err(format!("{command:?} failed: {stdout}{stderr}").into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// Polls until `probe` gives a value.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    while started.elapsed() < Duration::from_secs(300) {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        thread::sleep(
            (started.elapsed() / 50).clamp(Duration::from_micros(200), Duration::from_millis(20)),
        );
    }
    Err(format!("gave up waiting for {what}").into())
}

impl<'a> Instance<'a> {
    pub fn new(options: &'a Options, kind: Kind, settings: &[&str]) -> Result<Self> {
        let mut instance =
            Self { kind, options, port: free_port()?, postmaster: None, root: options.scratch()? };
        if kind == Kind::PostgreSQL {
            let arguments = [
                "--username=postgres",
                "--auth=trust",
                "--locale=C",
                "--data-checksums",
                "--no-sync",
            ];
            output_of(
                instance.postgres_command("initdb")?.args(arguments).arg(instance.data_dir()),
            )?;
        }
        instance.start(settings)?;
        Ok(instance)
    }

    /// One of each kind, with equal settings.
    pub fn pair(options: &'a Options, settings: &[&str]) -> Result<[Self; 2]> {
        Ok([
            Self::new(options, Kind::Elasticbuf, settings)?,
            Self::new(options, Kind::PostgreSQL, settings)?,
        ])
    }

    /// PostgreSQL refuses to run as root.
    fn postgres_command(&self, program: &str) -> Result<Command> {
        let mut command = Command::new(self.options.program(program));
        if Uid::effective().is_root() {
            let nobody =
                User::from_name("nobody")?.ok_or("there is no user nobody to run PostgreSQL as")?;
            nix::unistd::chown(self.root(), Some(nobody.uid), Some(nobody.gid))?;
            command.uid(nobody.uid.as_raw()).gid(nobody.gid.as_raw());
        }
        command.current_dir(self.root());
        Ok(command)
    }

    /// Returns the time from exec to the first answered query. elasticbuf is then left to finish
    /// allocating its pool.
    pub fn start(&mut self, settings: &[&str]) -> Result<Duration> {
        let mut command = match self.kind {
            Kind::Elasticbuf => {
                let mut command = Command::new(env!("CARGO_BIN_EXE_elasticbuf"));
                command.args([
                    "serve",
                    "-c",
                    "auth_method=trust",
                    "-c",
                    &format!("huge_pages={}", self.options.huge_pages),
                ]);
                command
            }
            Kind::PostgreSQL => self.postgres_command("postgres")?,
        };
        command.arg("-D").arg(self.data_dir()).args(["-p", &self.port.to_string()]);
        command.arg("-c").arg(format!("unix_socket_directories={}", self.root().display()));
        command.args(settings.iter().flat_map(|setting| ["-c", setting]));
        let log = File::create(self.root().join("log"))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);

        let started = Instant::now();
        self.postmaster = Some(command.spawn()?);
        let mut session = wait_for("the server to start", || {
            if self.postmaster.as_mut().is_some_and(|child| !matches!(child.try_wait(), Ok(None))) {
                self.postmaster = None;
                return Err(fs::read_to_string(self.root().join("log"))?.into());
            }
            Ok(self.connect().ok())
        })?;
        session.number("SELECT 1")?;
        let elapsed = started.elapsed();
        if self.kind == Kind::Elasticbuf {
            let busy = "SELECT resizer_pid + target_nbuffers - current_nbuffers FROM pg_get_buffer_resize_status()";
            wait_for("the pool to be allocated", || {
                Ok((session.number(busy)? == 0.0).then_some(()))
            })?;
        }
        Ok(elapsed)
    }

    /// A fast shutdown.
    pub fn stop(&mut self) -> Result<()> {
        self.end(Signal::SIGINT)
    }

    fn end(&mut self, signal: Signal) -> Result<()> {
        if let Some(mut postmaster) = self.postmaster.take() {
            kill(Pid::from_raw(postmaster.id() as i32), signal)?;
            postmaster.wait()?;
        }
        Ok(())
    }

    pub fn connect(&self) -> Result<Session> {
        Ok(Session(Client::connect(
            &format!("host=127.0.0.1 port={} user=postgres", self.port),
            NoTls,
        )?))
    }

    pub fn root(&self) -> &Path {
        self.root.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.root().join("data")
    }

    /// The postmaster and its children.
    pub fn pids(&self) -> Result<Vec<u32>> {
        let postmaster = self.postmaster.as_ref().ok_or("the server is stopped")?.id();
        let parent_is_postmaster = |pid: &u32| {
            crate::processes::field(&format!("/proc/{pid}/status"), "PPid:")
                == Some(postmaster.into())
        };
        let all = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(all.filter(parent_is_postmaster).chain([postmaster]).collect())
    }
}

impl Drop for Instance<'_> {
    fn drop(&mut self) {
        if let Err(error) = self.end(Signal::SIGQUIT) {
            eprintln!("could not stop the server: {error}");
        }
    }
}

pub struct Session(Client);

impl Session {
    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.numbers(sql).map(drop)
    }

    /// The first column of each row, where that is a number.
    pub fn numbers(&mut self, sql: &str) -> Result<Vec<f64>> {
        let messages = self.0.simple_query(sql).map_err(|error| format!("{sql}: {error:?}"))?;
        let first = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => row.get(0)?.parse().ok(),
            _ => None,
        };
        Ok(messages.iter().filter_map(first).collect())
    }

    /// The first column of each row of a statement that is parsed, bound and run once.
    pub fn bigints(&mut self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<f64>> {
        Ok(self.0.query(sql, parameters)?.iter().map(|row| row.get::<_, i64>(0) as f64).collect())
    }

    pub fn number(&mut self, sql: &str) -> Result<f64> {
        Ok(*self.numbers(sql)?.first().ok_or_else(|| format!("{sql} returned no number"))?)
    }

    /// A counter of `pg_stat_database`.
    pub fn count(&mut self, column: &str) -> Result<f64> {
        self.number(&format!("SELECT {column} FROM pg_stat_database WHERE datname = 'postgres'"))
    }

    /// Returns how long it took as the client sees it, in milliseconds.
    pub fn resize(&mut self, size: &str) -> Result<f64> {
        let started = Instant::now();
        self.run(&format!("SELECT pg_resize_shared_buffers('{size}')"))?;
        Ok(started.elapsed().as_secs_f64() * 1e3)
    }

    /// What the kernel holds for all of elasticbuf's segments.
    pub fn resident_bytes(&mut self) -> Result<f64> {
        self.number("SELECT sum(resident_size) FROM pg_shmem_segments")
    }
}
