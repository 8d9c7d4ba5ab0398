//! The first process: it owns the directory and the sockets, and makes shared memory for the rest.
//!
//! It has one thread, touches no page of the pool and takes no shared lock, so nothing that a
//! child does or leaves undone can hang it.

mod children;
mod launch;
mod supervisor;

use std::cell::RefCell;
use std::io::{self, Write};
use std::path::{self, PathBuf};
use std::rc::Rc;
use std::time::SystemTime;

use nix::sys::stat::{Mode, umask};

use elasticbuf_core::jobs::SharedBuffersSizes;

use self::supervisor::{InstanceEnd, Supervisor};
use super::backend::Authenticator;
use super::directory::{DataDirectory, PidFile};
use super::instance::Instance;
use super::listeners::Listeners;
use super::settings::Settings;
use super::systemd::ServiceManager;
use super::{first_size, log, metrics, pool_setup};
use crate::error::{Error, Result, SqlState};
use crate::pool::Frames;
use crate::runtime::process::{self, Forker};
use crate::runtime::signal::SignalQueue;
use crate::runtime::socket::Listener;
use crate::sizing::format_size;

/// How many crashes in a row, each before recovery has ended, make the server give up.
const MAX_FAILED_RECOVERIES: u32 = 10;
/// What the limits on the nesting of SQL and of regular expressions count on.
const STACK_BYTES: usize = 8 << 20;

pub struct ServeOptions {
    pub dir: PathBuf,
    /// Settings from the command line, by name.
    pub overrides: Vec<(String, String)>,
}

/// Runs a server until it is shut down. The process must have only one thread.
pub fn serve(options: ServeOptions) -> Result<()> {
    log::install();
    Forker::with_stack(STACK_BYTES, |forker| Postmaster::start(options, forker)?.run())
        .map_err(|cause| Error::io("start the server", &cause))?
}

/// The value, without a unit, that a setting would have if the server were started now.
pub fn setting_at_start(options: &ServeOptions, name: &str) -> Result<String> {
    let (mut settings, _) = Settings::load(&options.dir, &options.overrides)?;
    let pages = pool_setup::hugetlb_pages(&settings, settings.shared_buffers());
    settings.record(pool_setup::HUGETLB_PAGES, &pages.to_string())?;
    let (name, _) = settings.show(name)?;
    if name == "shared_memory_size" {
        return Err(Error::unsupported("shared_memory_size before the server has started")
            .with_hint("Ask a running server with SHOW shared_memory_size."));
    }
    let row = settings.describe().into_iter().find(|row| row.name == name);
    Ok(row.expect("every setting is described").setting)
}

struct Postmaster {
    pid: u32,
    started: SystemTime,
    /// Each child takes over its own copy.
    settings: Rc<RefCell<Settings>>,
    authenticator: Authenticator,
    forker: Forker,
    /// `None` in a child, which has closed it.
    signals: Option<SignalQueue>,
    listeners: Listeners,
    /// Kept open here so that it outlasts a crash. Only the exporter accepts on it.
    metrics_listener: Option<Listener>,
    /// How often the server has become ready.
    times_ready: u32,
    manager: ServiceManager,
    // Dropped in this order: the file must be gone before another server can have the directory.
    pid_file: PidFile,
    _directory: DataDirectory,
}

impl Postmaster {
    fn start(options: ServeOptions, forker: Forker) -> Result<Self> {
        let started = SystemTime::now();
        let signals =
            SignalQueue::install().map_err(|cause| Error::io("handle signals", &cause))?;
        umask(Mode::S_IRWXG | Mode::S_IRWXO);
        process::raise_open_file_limit();
        let dir = path::absolute(&options.dir)
            .map_err(|cause| Error::io("find the data directory", &cause))?;

        // Whatever can be refused is looked at before anything is created.
        let claimed = dir.exists().then(|| DataDirectory::claim(&dir)).transpose()?;
        let (mut settings, warnings) = Settings::load(&dir, &options.overrides)?;
        log::configure(&settings);
        warnings.iter().for_each(log::warning);
        first_size::fit_to_limits(&mut settings)?;
        let listeners = Listeners::open(&settings)?;
        let metrics_listener = metrics::listen(&settings)?;
        let authenticator = Authenticator::new(&settings)?;

        let directory = claimed.map_or_else(|| DataDirectory::claim(&dir), Ok)?;
        directory.prepare()?;
        Ok(Self {
            pid_file: PidFile::create(&dir, started, &listeners)?,
            pid: std::process::id(),
            started,
            settings: Rc::new(RefCell::new(settings)),
            authenticator,
            metrics_listener,
            forker,
            signals: Some(signals),
            listeners,
            times_ready: 0,
            manager: ServiceManager::default(),
            _directory: directory,
        })
    }

    fn run(mut self) -> Result<()> {
        let size = self.settings.borrow().shared_buffers();
        let mut sizes = SharedBuffersSizes::at(size.bytes());
        let mut wanted_bytes =
            pool_setup::pool_settings(&self.settings.borrow()).size_before_restart(size.bytes());
        let mut failed_recoveries = 0;
        while failed_recoveries < MAX_FAILED_RECOVERIES {
            self.manager.recovering(self.times_ready + failed_recoveries > 0);
            let wanted = pool_setup::frames(wanted_bytes);
            let (size, _start) = first_size::choose(&self.settings.borrow(), wanted);
            let instance = Rc::new(self.create_instance(&mut sizes, size)?);
            tracing::info!(
                "starting elasticbuf {} with shared_buffers = {}, at most {}, on {} pages",
                env!("CARGO_PKG_VERSION"),
                format_size(sizes.settled),
                format_size(instance.pool.max_size().bytes()),
                instance.pool.page_kind(),
            );
            pool_setup::explain_pages(&self.settings.borrow(), &instance.pool);
            let times_ready = self.times_ready;
            if Supervisor::new(&mut self, &instance).run()? == InstanceEnd::Stopped {
                tracing::info!("database system is shut down");
                return Ok(());
            }
            failed_recoveries =
                if self.times_ready == times_ready { failed_recoveries + 1 } else { 0 };
            sizes = instance.mailbox.shared_buffers.sizes();
            wanted_bytes = sizes.settled;
            self.pid_file.set_status("starting");
            tracing::info!("all server processes have ended; recovering with fresh shared memory");
        }
        Err(Error::new(SqlState::CRASH_SHUTDOWN, "the server keeps crashing during recovery")
            .with_hint("The log names the process and the signal. Check for lack of memory."))
    }

    /// With autosize, a pool that meets a limit which could not be foreseen, such as the size of
    /// `/dev/shm`, is halved until it fits.
    fn create_instance(&self, sizes: &mut SharedBuffersSizes, size: Frames) -> Result<Instance> {
        if size.bytes() != sizes.settled {
            (sizes.settled, sizes.overtaken) = (size.bytes(), Some(sizes.configured));
        }
        let instance = Instance::new(&mut self.settings.borrow_mut(), *sizes);
        let half = Frames::from_bytes(size.bytes() >> 21 << 20);
        match (instance, half.filter(|_| self.settings.borrow().autosize())) {
            (Err(error), Some(half)) if error.code == SqlState::OUT_OF_MEMORY => {
                tracing::info!("{}; autosize tries {half} instead", error.message);
                self.create_instance(sizes, half)
            }
            (instance, _) => instance,
        }
    }

    fn announce_ready(&mut self) {
        tracing::info!("database system is ready to accept connections");
        if self.times_ready == 0 {
            // Nobody need be reading.
            let _ = writeln!(io::stdout(), "Connect with: {}", self.listeners.psql_command());
        }
        self.times_ready += 1;
        self.pid_file.set_status("ready");
        self.manager.ready();
    }
}
