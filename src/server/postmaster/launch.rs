//! Starts each kind of child with the parts of the server that it needs.

use std::rc::Rc;

use crate::error::Result;
use crate::runtime::dynamic::DsmId;
use crate::runtime::socket::{Listener, Socket};
use crate::server::backend::{self, Authenticator};
use crate::server::child::Child;
use crate::server::instance::Instance;
use crate::server::interrupts::check_termination;
use crate::server::slots::BackendType;
use crate::server::{archive, autoprewarm, background, metrics, parallel, resize, startup};
use crate::storage::{Duty, StorageHandle};

/// All that a freshly forked child has from the postmaster.
pub struct Launch<'a> {
    pub child: &'a Child,
    pub instance: &'a Rc<Instance>,
    pub authenticator: &'a Authenticator,
    /// Closed in every child but the exporter.
    pub metrics_listener: Option<Listener>,
}

/// A background process, and its main function.
pub type BackgroundProcess = (BackendType, fn(Launch) -> Result<()>);

/// The pool grows to its size while recovery runs.
pub const DURING_RECOVERY: &[BackgroundProcess] = &[
    (BackendType::Startup, |launch| {
        startup::run_startup(launch.child, &launch.appear(BackendType::Startup)?)
    }),
    RESIZER,
];

pub const WHILE_RUNNING: &[BackgroundProcess] = &[
    RESIZER,
    (BackendType::Checkpointer, |launch| {
        launch.duty(BackendType::Checkpointer, Duty::Checkpointer)
    }),
    (BackendType::Writer, |launch| {
        let (Instance { pool, mailbox, .. }, kind) = (&**launch.instance, BackendType::Writer);
        let storage = &launch.appear(kind)?;
        autoprewarm::run(launch.child, storage, pool, mailbox);
        background::work(launch.child, storage, kind, Duty::Writer)
    }),
    (BackendType::WalWriter, |launch| launch.duty(BackendType::WalWriter, Duty::WalWriter)),
    (BackendType::Vacuum, |launch| launch.duty(BackendType::Vacuum, Duty::Vacuum)),
    (BackendType::Archiver, |launch| {
        archive::run_archiver(
            launch.child,
            &launch.appear(BackendType::Archiver)?,
            &launch.instance.archiver,
        )
    }),
    (BackendType::Exporter, |launch| {
        let listener = launch.metrics_listener.expect("metrics_address is set");
        metrics::run_exporter(launch.child, launch.instance, &listener)
    }),
];

const RESIZER: BackgroundProcess = (BackendType::Resizer, |launch| {
    let Instance { pool, mailbox, activity, .. } = &**launch.instance;
    let host = resize::ServerHost { child: launch.child, pool, mailbox };
    resize::run_resizer(host, &launch.appear(BackendType::Resizer)?, activity)
});

impl Launch<'_> {
    pub fn backend(self, socket: Socket) -> Result<()> {
        resize::with_memory_claimed(self.child, &self.instance.mailbox, || {
            backend::serve(self.child, self.instance, self.authenticator, socket)
        })
    }

    pub fn refusal(self, socket: Socket, state: &str) -> Result<()> {
        backend::refuse(self.child, &self.instance.activity, self.authenticator, socket, state)
    }

    pub fn parallel_worker(self, task: DsmId) -> Result<()> {
        resize::with_memory_claimed(self.child, &self.instance.mailbox, || {
            parallel::run_worker(self.child, self.connect()?, &self.instance.segments, task)
        })
    }

    /// Runs once every other child has gone. A request to exit does not interrupt it.
    pub fn last_checkpoint(self) -> Result<()> {
        let storage = self.instance.storage.connect(self.child.slot, Rc::new(|| Ok(())))?;
        archive::shut_down(self.child, &storage, &self.instance.archiver)
    }

    fn duty(self, kind: BackendType, duty: Duty) -> Result<()> {
        background::work(self.child, &self.appear(kind)?, kind, duty)
    }

    /// Shows the process in `pg_stat_activity`, and connects it.
    fn appear(&self, kind: BackendType) -> Result<StorageHandle> {
        self.child.activity().appear(self.child.pid, kind);
        self.connect()
    }

    /// Joins the pool and storage.
    fn connect(&self) -> Result<StorageHandle> {
        self.instance.storage.connect(self.child.slot, Rc::new(check_termination))
    }
}
