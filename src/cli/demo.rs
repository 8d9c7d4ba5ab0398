//! `elasticbuf demo`: a temporary server, grown and shrunk under load, then verified.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use clap::{Args, value_parser};
use nix::sys::signal::Signal;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use tempfile::TempDir;

use super::bench::{self, LoadSource, OutputFiles, RunPlan, RunReport, ScheduledResize, Workload};
use super::connect::{self, Client, Endpoint};
use super::resize::{self, Size};
use super::{check, interrupt, output};
use crate::error::{Error, Result, SqlState};
use crate::runtime::process::{end_with_this_thread, send};
use crate::sizing::{approximate_size, format_size};

const DEFAULT_OUTPUT: &str = "elasticbuf-demo";
const CLIENTS: u32 = 8;
/// Of pgbench's tables, roughly, with the indexes.
const BYTES_PER_SCALE: u64 = 15 << 20;
/// For the server to start, and to stop.
const PATIENCE: Duration = Duration::from_secs(60);
const LOG_FILE: &str = "log";

#[derive(Args)]
pub struct DemoOptions {
    /// Size of the tables, in units of 100,000 accounts; the pool's sizes follow from it
    #[arg(short, long, value_name = "N", default_value_t = 16, value_parser = value_parser!(u32).range(1..=bench::MAX_SCALE))]
    scale: u32,
    /// Length of the load
    #[arg(short = 'T', long, value_name = "TIME", default_value = "30s", value_parser = bench::run_length)]
    duration: Duration,
    /// Write PREFIX.json and PREFIX.svg [default: elasticbuf-demo]
    #[arg(short, long, value_name = "PREFIX")]
    output: Option<PathBuf>,
}

/// What must not outlive the demo. It is global so that a signal can clear it away at any moment,
/// whatever the main thread is waiting for.
static SCRATCH: Mutex<Scratch> = Mutex::new(Scratch { server: None, dir: None });

struct Scratch {
    server: Option<Child>,
    dir: Option<TempDir>,
}

fn scratch() -> MutexGuard<'static, Scratch> {
    SCRATCH.lock().expect("nothing panics while it holds the lock")
}

impl Scratch {
    fn clear(&mut self) {
        if let Some(mut server) = self.server.take()
            && matches!(server.try_wait(), Ok(None))
        {
            // After an immediate shutdown no child is left to write into the directory.
            send(server.id(), Signal::SIGQUIT);
            let _ = server.wait();
        }
        self.dir = None;
    }
}

pub fn run(options: &DemoOptions) -> Result<()> {
    let files = match &options.output {
        Some(prefix) => OutputFiles::new(prefix)?,
        None => OutputFiles::new(Path::new(DEFAULT_OUTPUT)).or_else(|_| {
            OutputFiles::new(&env::temp_dir().join(format!("{DEFAULT_OUTPUT}-{}", process::id())))
        })?,
    };
    connect::ignore_environment();
    interrupt::on_signal(&[Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP], || {
        // The locks are kept, so no other thread gets to report the server's going as a fault.
        let (mut scratch, _stdout, _stderr) = (scratch(), io::stdout().lock(), io::stderr().lock());
        scratch.clear();
        output::progress("\ninterrupted; the temporary server and its files are gone");
        process::exit(1);
    });
    let dir = make_directory()?;
    let outcome = demonstrate(options, &dir, &files).map_err(|error| with_log(error, &dir));
    scratch().clear();
    outcome
}

fn demonstrate(options: &DemoOptions, dir: &Path, files: &OutputFiles) -> Result<()> {
    let data_bytes = u64::from(options.scale) * BYTES_PER_SCALE;
    // Far too small for the data; room for all of it; and room for the part that is used most.
    let all = data_bytes.next_power_of_two();
    let (small, large, medium) = (all / 16, all * 2, all / 2);
    let size = |bytes| Size::parse(&format_size(bytes)).expect("a printed size reads back");

    let direct_io = supports_direct_io(dir);
    output::progress(format!("starting a temporary server in {}", dir.display()));
    if !direct_io {
        output::progress(
            "its file system has no direct I/O, so the kernel's cache will hide misses",
        );
    }
    let endpoint = Endpoint::local(dir);
    let mut client = start_server(dir, direct_io, &endpoint)?;
    bench::create_tables(&mut client, options.scale)?;
    client.execute("CHECKPOINT")?;
    resize::attempt(&mut client, &size(small), resize::ResizeManner::default(), |_| {}).1?;

    let [data, small_text, large_text, medium_text] =
        [data_bytes, small, large, medium].map(approximate_size);
    output::progress(format!(
        "{CLIENTS} clients work on about {data} of data while the pool goes from {small_text} to \
         {large_text} to {medium_text}"
    ));
    let duration = options.duration;
    let schedule = vec![
        ScheduledResize { at: duration / 5, size: size(large) },
        ScheduledResize { at: duration * 7 / 10, size: size(medium) },
    ];
    let (load, scale) = (LoadSource::BuiltIn(Workload::Skewed), options.scale);
    let plan = RunPlan { load, scale, clients: CLIENTS, rate: None, duration, schedule };
    let report = bench::execute(&mut client, &plan)?;
    output::result(format!("\n{report}"))?;
    let verified = verify(&report, client, dir);
    files.write(&report)?;
    verified
}

fn verify(report: &RunReport, mut client: Client, dir: &Path) -> Result<()> {
    report.verdict()?;
    client.execute("SELECT pg_check_buffers()")?;
    output::result("pool          its frames, lookup table and counts pass their audit")?;
    drop(client);
    stop_server()?;
    output::result(format!("data files    {}", check::verify(&dir.join("data"))?))
}

fn make_directory() -> Result<PathBuf> {
    // Files in a tmpfs are memory themselves, and would show nothing of what a pool is for.
    let usual = env::temp_dir();
    let in_memory = statfs(&usual).is_ok_and(|found| found.filesystem_type() == TMPFS_MAGIC);
    let make = |parent: &Path| tempfile::Builder::new().prefix("elasticbuf-").tempdir_in(parent);

    let mut scratch = scratch();
    let on_disk = (in_memory && env::var_os("TMPDIR").is_none()).then(|| make("/var/tmp".as_ref()));
    let dir = on_disk.and_then(Result::ok).map_or_else(|| make(&usual), Ok).map_err(|cause| {
        Error::io("make a temporary directory", &cause).with_hint("Set TMPDIR to a writable one.")
    })?;
    Ok(scratch.dir.insert(dir).path().to_owned())
}

fn supports_direct_io(dir: &Path) -> bool {
    let mut options = File::options();
    options.write(true).create(true).custom_flags(libc::O_DIRECT).open(dir.join("probe")).is_ok()
}

/// It listens only on a socket in `dir`, so it needs no free port and admits no other user.
fn start_server(dir: &Path, direct_io: bool, endpoint: &Endpoint) -> Result<Client> {
    let spawn = || -> io::Result<()> {
        let mut command = Command::new(env::current_exe()?);
        command.arg("serve").arg("-D").arg(dir.join("data"));
        for setting in [
            "listen_addresses=".to_owned(),
            format!("unix_socket_directories=\"{}\"", dir.display()),
            format!("direct_io={direct_io}"),
        ] {
            command.args(["-c", &setting]);
        }
        let mut scratch = scratch();
        let log = File::create(dir.join(LOG_FILE))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // In a group of its own it does not see the terminal's Ctrl-C, which is the demo's to handle.
        end_with_this_thread(command.process_group(0), Signal::SIGQUIT);
        scratch.server = Some(command.spawn()?);
        Ok(())
    };
    spawn().map_err(|cause| Error::io("start the server", &cause))?;
    wait_for("start", |exit| match exit {
        Some(status) => Some(Err(failure(format!("the server did not start ({status})")))),
        None => endpoint.connect().ok().map(Ok),
    })
}

fn stop_server() -> Result<()> {
    if let Some(server) = &scratch().server {
        send(server.id(), Signal::SIGINT);
    }
    wait_for("stop", |exit| match exit? {
        status if status.success() => Some(Ok(())),
        status => Some(Err(failure(format!("the server did not stop cleanly ({status})")))),
    })
}

/// Repeats `probe`, telling it whether the server has exited, until it has an answer.
fn wait_for<T>(
    event: &str,
    mut probe: impl FnMut(Option<process::ExitStatus>) -> Option<Result<T>>,
) -> Result<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        let exit = scratch().server.as_mut().and_then(|server| server.try_wait().ok()?);
        if let Some(answer) = probe(exit) {
            return answer;
        }
        thread::sleep(interrupt::TICK);
    }
    Err(failure(format!("the server did not {event} within {PATIENCE:?}")))
}

fn failure(message: String) -> Error {
    Error::new(SqlState::SYSTEM_ERROR, message)
}

/// The log is about to be deleted, and may be all that explains a failure.
fn with_log(error: Error, dir: &Path) -> Error {
    let log = fs::read_to_string(dir.join(LOG_FILE)).unwrap_or_default();
    let lines: Vec<_> = log.lines().collect();
    if lines.is_empty() {
        return error;
    }
    let detail = error.detail.as_ref().map_or(String::new(), |detail| format!("{detail} "));
    let tail = lines[lines.len().saturating_sub(10)..].join("\n  ");
    error.with_detail(format!("{detail}The server's log ends:\n  {tail}"))
}
