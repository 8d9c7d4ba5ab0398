//! A running host of either kind. Only this file and `differences.rs` may ask which.

use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};
use std::{env, fs};

use elasticbuf_harness::{
    Cluster, Instance, MB, Pool, Server, Sql, elasticbuf_path, is_stopped, on_each_version, signal,
    wait_for, wait_until,
};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use postgres::error::DbError;
use postgres::{Client, NoTls};

pub const GROW: &str = "SELECT pg_resize_shared_buffers('128MB')";

#[derive(Clone, Copy)]
pub enum Host<'a> {
    Server,
    /// With PostgreSQL's `bin` directory.
    Extension(&'a Path),
}

pub fn on_each_host(case: impl Fn(Host)) {
    match env::var("ELASTICBUF_HOST").as_deref() {
        Ok("server") | Err(_) => case(Host::Server),
        Ok("extension") => on_each_version(|bin| case(Host::Extension(bin))),
        Ok(other) => panic!("ELASTICBUF_HOST is server or extension, and not {other}"),
    }
}

impl Host<'_> {
    /// A pool of 64MB that can grow to 256MB.
    pub fn start(self) -> Subject {
        self.start_with(&[])
    }

    /// With more lines for `postgresql.conf`, in which settings have the server's names.
    pub fn start_with(self, lines: &[&str]) -> Subject {
        let mut subject = self.prepare(&[&["max_shared_buffers = 256MB"], lines].concat());
        subject.launch();
        subject
    }

    /// Not yet running, and with no maximum set. Its cgroup is made of plain files, and has no limit.
    pub fn prepare(self, lines: &[&str]) -> Subject {
        let instance = match self {
            Self::Server => {
                // Its data directory does not exist yet.
                let mut server = Server::stopped(&[]);
                let file = server.root().join("postgresql.conf");
                server.settings.push(format!("config_file={}", file.display()));
                server.into()
            }
            Self::Extension(bin) => Cluster::stopped(bin, "").into(),
        };
        let subject = Subject { instance, is_extension: matches!(self, Self::Extension(_)) };
        let common = ["shared_buffers = 64MB", "huge_pages = off", "fsync = off"];
        subject.configure(&[&common, &["cgroup_directory = '../cgroup'"][..], lines].concat());
        fs::create_dir(subject.root().join("cgroup")).unwrap();
        subject.write("cgroup/memory.max", "max");
        subject.write("cgroup/memory.current", 0);
        subject
    }
}

pub struct Subject {
    instance: Instance,
    pub is_extension: bool,
}

impl Subject {
    pub fn launch(&mut self) {
        self.instance.launch();
        if self.is_extension {
            self.connect().run("CREATE EXTENSION IF NOT EXISTS pg_elasticbuf");
        }
        self.resizer();
    }

    /// Text that begins with a setting's name, as this host spells it.
    pub fn setting(&self, text: &str) -> String {
        let own = ["max_shared_buffers", "resize_timeout", "autosize", "memory_limit", "cgroup"];
        let is_prefixed = self.is_extension && own.iter().any(|name| text.starts_with(name));
        format!("{}{text}", if is_prefixed { "elasticbuf." } else { "" })
    }

    /// The setting that has the last word on the size.
    pub fn size_setting(&self) -> &'static str {
        if self.is_extension { "elasticbuf.shared_buffers" } else { "shared_buffers" }
    }

    /// Appends to `postgresql.conf`.
    pub fn configure(&self, lines: &[&str]) {
        let directory = if self.is_extension { self.data_dir() } else { self.root().to_owned() };
        let file = directory.join("postgresql.conf");
        let more: String = lines.iter().map(|line| self.setting(line) + "\n").collect();
        fs::write(&file, fs::read_to_string(&file).unwrap_or_default() + &more).unwrap();
    }

    /// A file beside the data directory. As with the kernel's, a reader never finds it half written.
    pub fn write(&self, name: &str, value: impl ToString) {
        let draft = self.root().join("draft");
        fs::write(&draft, value.to_string()).unwrap();
        fs::rename(draft, self.root().join(name)).unwrap();
    }

    pub fn connect_as(&self, role: &str) -> Client {
        self.config().user(role).connect(NoTls).unwrap()
    }

    /// A session, and the notices and warnings that it gets.
    pub fn connect_listening(&self) -> (Client, Receiver<DbError>) {
        let (sender, notices) = mpsc::channel();
        let mut config = self.config();
        config.notice_callback(move |notice| _ = sender.send(notice));
        (config.connect(NoTls).unwrap(), notices)
    }

    /// Runs a statement in a session of its own, and returns once that has asked for a resize.
    pub fn request(&self, sql: &str) -> JoinHandle<Result<(), postgres::Error>> {
        let (mut caller, mut watcher, sql) = (self.connect(), self.connect(), sql.to_owned());
        let call = thread::spawn(move || caller.batch_execute(&sql));
        let posted = "SELECT 1 FROM pg_stat_progress_resize WHERE requested_by IS NOT NULL";
        wait_until("the request", || !watcher.rows(posted).is_empty());
        call
    }

    /// `elasticbuf`, with arguments that are separated by spaces.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.client(elasticbuf_path());
        command.args(words.split(' ')).current_dir(self.root());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Makes the table `pages`, with one row on each page and a key `id` from 1.
    pub fn create_pages(&self, pages: i64) {
        if self.is_extension {
            return self.connect().create_pages("pages", pages);
        }
        self.connect().run(&format!(
            "CREATE TABLE pages (id int PRIMARY KEY, n int, filler text);
             INSERT INTO pages SELECT id, 0, repeat('x', 4100) FROM generate_series(1, {pages}) AS id"
        ));
    }

    pub fn resizer(&self) -> u32 {
        self.background_process(if self.is_extension { "elasticbuf resizer" } else { "resizer" })
    }

    /// Keeps any request from being taken. Autosize must be off, so that the resizer stays asleep.
    pub fn stop_resizer(&self) -> Stopped {
        Stopped::when_asleep(self.resizer())
    }

    /// Stops a session for which every resize has to wait. The pool is left at 64MB.
    pub fn hold_up_resizes(&self) -> Stopped {
        let mut holder = self.connect();
        let pid = holder.number("SELECT pg_backend_pid()") as u32;
        if self.is_extension {
            let mut stopped = Stopped::when_asleep(pid);
            stopped.session = Some(holder);
            return stopped;
        }
        // The server waits only for a session that holds a page, and it takes luck to stop it with one.
        self.create_pages(1000);
        thread::spawn(move || while holder.batch_execute("SELECT count(*) FROM pages").is_ok() {});
        let mut prober = self.connect();
        prober.run("SET resize_timeout = 200");
        wait_for("a resize to be held up", || {
            prober.run("SELECT pg_wait_for_resize(pg_start_resize('64MB', 60000))");
            let stopped = Stopped::now(pid);
            prober.batch_execute(GROW).is_err().then_some(stopped)
        })
    }
}

impl Deref for Subject {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.instance
    }
}

impl DerefMut for Subject {
    fn deref_mut(&mut self) -> &mut Instance {
        &mut self.instance
    }
}

/// A process that goes on when this is dropped.
pub struct Stopped {
    pub pid: u32,
    /// Keeps it from exiting, if it is a backend.
    session: Option<Client>,
}

impl Stopped {
    fn now(pid: u32) -> Self {
        signal(pid, SIGSTOP);
        wait_until("the process to stop", || is_stopped(pid));
        Self { pid, session: None }
    }

    /// It then holds no lock.
    pub fn when_asleep(pid: u32) -> Self {
        let stat = || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        wait_until("the process to sleep", || stat().contains(") S "));
        Self::now(pid)
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        signal(self.pid, SIGCONT);
    }
}

/// The size in use, in megabytes, once no resize is under way. Every place that shows it must agree.
#[track_caller]
pub fn size_mb(client: &mut Client) -> i64 {
    let status = "SELECT * FROM pg_get_buffer_resize_status()";
    wait_until("the resize to end", || {
        client.rows("SELECT 1 FROM pg_stat_progress_resize").is_empty()
    });
    let buffers = client.number("SELECT setting FROM pg_settings WHERE name = 'shared_buffers'");
    assert_eq!(client.value(status), format!("{buffers}|{buffers}|{buffers}|0"));
    assert_eq!(client.number("SELECT size FROM pg_stat_autosize"), buffers * 8192);
    let size = buffers * 8192 / MB;
    assert_eq!(client.value("SELECT current_setting('shared_buffers')"), format!("{size}MB"));
    assert_eq!(client.value("SELECT pg_check_buffers()"), "t");
    size
}

/// The cause, the outcome and the new size in megabytes, once no resize is under way.
pub fn last_resize(client: &mut Client) -> String {
    wait_until("the resize to end", || {
        client.rows("SELECT 1 FROM pg_stat_progress_resize").is_empty()
    });
    client.value(
        "SELECT cause, outcome, new_size / 1048576 FROM pg_resize_history ORDER BY id DESC LIMIT 1",
    )
}

/// `sql` fails with this SQLSTATE, with `cause` in its message and `remedy` in its hint.
#[track_caller]
pub fn assert_refused(client: &mut Client, sql: &str, code: &str, cause: &str, remedy: &str) {
    let error = client.error(sql);
    assert_eq!(error.code().code(), code, "{sql}: {error:?}");
    assert!(error.message().contains(cause), "{sql}: {error:?}");
    assert!(error.hint().is_some_and(|hint| hint.contains(remedy)), "{sql}: {error:?}");
}
