//! The postmaster's loop, for the life of one shared memory.

use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Duration, Instant};

use super::Postmaster;
use super::children::{ChildKind, Children};
use super::launch::{self, BackgroundProcess, Launch};
use crate::error::{Error, Result, SqlState};
use crate::runtime::SlotId;
use crate::runtime::process::{self, Ending, Side};
use crate::runtime::signal::Signal;
use crate::runtime::socket::{self, Listener, Socket};
use crate::server::child::{self, Child};
use crate::server::instance::Instance;
use crate::server::log;
use crate::server::settings::SettingSource;
use crate::server::slots::{BackendType, background_slot};

/// The last free slots go only to the server's own user, on the Unix socket. Strangers who connect
/// and then say nothing cannot keep the administrator out.
const LOCAL_SLOTS: usize = 4;
/// The pause after the system has refused a process or a descriptor.
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// Most recoveries end sooner, and their clients need not try again. `pg_isready` waits longer.
const QUEUE_TIME: Duration = Duration::from_secs(2);
/// A container's runtime follows SIGTERM with SIGKILL: Docker after 10 s, and Kubernetes after 30 s.
const CONTAINER_DRAIN_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceEnd {
    Stopped,
    Crashed,
}

#[derive(Debug, PartialEq, Eq)]
enum PostmasterState {
    /// Connections wait in the kernel's queue for `QUEUE_TIME`, and from then on are refused.
    Recovering,
    Running,
    /// Smart shutdown: no new sessions, and the old ones end when they will.
    Draining,
    /// Every child has been told to exit.
    Stopping,
    /// The last checkpoint is being written.
    Checkpointing,
    /// Every child has ended or has been killed.
    Ending(Result<InstanceEnd>),
}

pub struct Supervisor<'a> {
    postmaster: &'a mut Postmaster,
    instance: &'a Rc<Instance>,
    children: Children,
    state: PostmasterState,
    /// Whether a background process may need to be started.
    background_missing: bool,
    /// No process is started before this.
    retry_at: Option<Instant>,
    /// During recovery, no connection is accepted before this.
    queue_until: Option<Instant>,
    /// A smart shutdown becomes a fast one at this time.
    drain_until: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub fn new(postmaster: &'a mut Postmaster, instance: &'a Rc<Instance>) -> Self {
        let children = Children::new(instance.processes.clone());
        let state = PostmasterState::Recovering;
        let queue_until = Some(Instant::now() + QUEUE_TIME);
        Self {
            postmaster,
            instance,
            children,
            state,
            background_missing: true,
            retry_at: None,
            queue_until,
            drain_until: None,
        }
    }

    /// Returns once no child is left.
    pub fn run(mut self) -> Result<InstanceEnd> {
        loop {
            self.retry_at.take_if(|at| *at <= Instant::now());
            self.queue_until
                .take_if(|at| self.state != PostmasterState::Recovering || *at <= Instant::now());
            self.advance();
            if self.children.is_empty()
                && let PostmasterState::Ending(end) = self.state
            {
                return end;
            }
            self.wait().map_err(|cause| Error::io("wait for connections", &cause))?;
        }
    }

    /// Starts the processes that the state calls for, and moves on from a state that is over.
    fn advance(&mut self) {
        let is_overdue = self.drain_until.take_if(|at| *at <= Instant::now()).is_some();
        if self.state == PostmasterState::Draining {
            if !self.children.any(ChildKind::Session) {
                self.stop_children();
            } else if is_overdue {
                tracing::info!("smart_shutdown_timeout has passed; ending the remaining sessions");
                self.stop_children();
            }
        }
        if self.retry_at.is_some() {
            return;
        }
        let needed = match self.state {
            PostmasterState::Recovering => launch::DURING_RECOVERY,
            PostmasterState::Running | PostmasterState::Draining => launch::WHILE_RUNNING,
            PostmasterState::Stopping if self.children.is_empty() => {
                let slot = background_slot(BackendType::Checkpointer);
                if self.spawn(ChildKind::LastCheckpoint, slot, |launch| launch.last_checkpoint()) {
                    self.state = PostmasterState::Checkpointing;
                }
                return;
            }
            _ => return,
        };
        if self.background_missing {
            self.background_missing = !needed.iter().all(|&process| self.keep_running(process));
        }
    }

    fn keep_running(&mut self, (kind, main): BackgroundProcess) -> bool {
        let is_wanted = match kind {
            BackendType::Archiver => self.postmaster.settings.borrow().archive_mode(),
            BackendType::Exporter => self.postmaster.metrics_listener.is_some(),
            _ => true,
        };
        let child_kind = ChildKind::Background(kind);
        !is_wanted
            || self.children.any(child_kind)
            || self.spawn(child_kind, background_slot(kind), main)
    }

    /// A request that cannot be met is dropped: its leader is doing the work anyway.
    fn start_parallel_workers(&mut self) {
        let requests = &self.instance.worker_requests;
        for (slot, task) in requests.posted() {
            let child_kind = ChildKind::ParallelWorker(slot);
            let running = self.children.any(child_kind)
                || self.retry_at.is_none()
                    && self.spawn(child_kind, slot, |launch| launch.parallel_worker(task));
            if !running {
                requests.clear(slot);
            }
        }
    }

    fn spawn(
        &mut self,
        child_kind: ChildKind,
        slot: SlotId,
        main: impl FnOnce(Launch) -> Result<()>,
    ) -> bool {
        match self.postmaster.forker.fork() {
            Ok(Side::Parent { child }) => {
                self.children.add(child, child_kind, slot);
                true
            }
            Ok(Side::Child) => self.become_child(child_kind, slot, main),
            Err(cause) => {
                self.back_off(&Error::io(format_args!("fork a {}", child_kind.name()), &cause));
                false
            }
        }
    }

    fn become_child(
        &mut self,
        child_kind: ChildKind,
        slot: SlotId,
        main: impl FnOnce(Launch) -> Result<()>,
    ) -> ! {
        let (postmaster, instance) = (&mut *self.postmaster, self.instance);
        postmaster.listeners.close_inherited();
        postmaster.signals = None;
        let metrics_listener = postmaster
            .metrics_listener
            .take()
            .filter(|_| child_kind == ChildKind::Background(BackendType::Exporter));
        let child = &Child::new(
            slot,
            postmaster.pid,
            postmaster.started,
            Rc::clone(&postmaster.settings),
            instance.processes.clone(),
            instance.activity.clone(),
        );
        let authenticator = &postmaster.authenticator;
        child.run(|| main(Launch { child, instance, authenticator, metrics_listener }))
    }

    fn back_off(&mut self, error: &Error) {
        log::error(error);
        self.retry_at = Some(Instant::now() + RETRY_DELAY);
    }

    /// Sleeps until a signal or a connection comes, and deals with it.
    fn wait(&mut self) -> io::Result<()> {
        let signals = self.postmaster.signals.as_ref().expect("only children close the queue");
        let listeners = self.postmaster.listeners.sockets();
        let open: Vec<_> =
            (0..listeners.len()).filter(|&i| self.may_accept(&listeners[i])).collect();
        let sockets = open.iter().map(|&index| listeners[index].as_fd());
        let fds: Vec<_> = [signals.as_fd()].into_iter().chain(sockets).collect();
        let timers = [self.retry_at, self.queue_until, self.drain_until];
        let ready = socket::readable(&fds, timers.into_iter().flatten().min())?;
        if let Some(signal) = ready[0].then(|| signals.pop()).flatten() {
            self.on_signal(signal);
        }
        for (&index, _) in open.iter().zip(&ready[1..]).filter(|(_, ready)| **ready) {
            self.accept(index);
        }
        Ok(())
    }

    /// While there is no slot, connections wait in the kernel's queue. Sessions cannot hold every
    /// slot, so the wait lasts only as long as someone else's authentication.
    fn may_accept(&self, listener: &Listener) -> bool {
        let kept = if listener.is_local() { 0 } else { LOCAL_SLOTS };
        let is_open = match self.state {
            PostmasterState::Recovering => self.queue_until.is_none(),
            PostmasterState::Running | PostmasterState::Draining => true,
            _ => false,
        };
        is_open && self.retry_at.is_none() && self.children.free_slots().len() > kept
    }

    /// Whose a local connection is shows only once it is accepted, so a stranger's cannot wait.
    fn has_slot_for(&self, socket: &Socket) -> bool {
        let authenticator = &self.postmaster.authenticator;
        self.children.free_slots().len() > LOCAL_SLOTS
            || !authenticator.knows_owner()
            || socket.peer().is_ok_and(|peer| authenticator.is_owner(peer))
    }

    fn accept(&mut self, index: usize) {
        // A signal or another connection may have changed things since the wait.
        let listener = self.postmaster.listeners.sockets().get(index);
        let Some(listener) = listener.filter(|listener| self.may_accept(listener)) else { return };
        let slot = *self.children.free_slots().last().expect("there is a free slot");
        match listener.accept() {
            Ok(Some(socket)) if !self.has_slot_for(&socket) => {}
            Ok(Some(socket)) if self.state == PostmasterState::Running => {
                self.spawn(ChildKind::Session, slot, |launch| launch.backend(socket));
            }
            Ok(Some(socket)) => {
                let is_recovering = self.state == PostmasterState::Recovering;
                let state = if is_recovering { "starting up" } else { "shutting down" };
                self.spawn(ChildKind::Refusal, slot, |launch| launch.refusal(socket, state));
            }
            Ok(None) => {}
            Err(cause) => self.back_off(&Error::io("accept a connection", &cause)),
        }
    }

    fn on_signal(&mut self, signal: Signal) {
        let serving = matches!(self.state, PostmasterState::Running | PostmasterState::Draining);
        match signal {
            Signal::SIGCHLD => {
                while let Some((pid, ending)) = process::reap() {
                    if let Some(child_kind) = self.children.remove(pid) {
                        self.on_exit(pid, child_kind, ending);
                    }
                }
            }
            Signal::SIGUSR2 if serving => self.start_parallel_workers(),
            Signal::SIGHUP => self.reload(),
            Signal::SIGTERM | Signal::SIGINT | Signal::SIGQUIT => {
                let manner = match signal {
                    Signal::SIGTERM => "smart",
                    Signal::SIGINT => "fast",
                    _ => "immediate",
                };
                tracing::info!("received {manner} shutdown request");
                self.postmaster.pid_file.set_status("stopping");
                self.postmaster.manager.stopping(manner);
                match (signal, &self.state) {
                    (_, PostmasterState::Ending(Err(_))) => {}
                    // Recovery has nothing to save: the next start does it again.
                    (Signal::SIGQUIT, _)
                    | (_, PostmasterState::Recovering | PostmasterState::Ending(_)) => {
                        self.kill_children(Ok(InstanceEnd::Stopped));
                    }
                    (Signal::SIGTERM, _) if serving => self.drain(),
                    _ if serving => self.stop_children(),
                    _ => {}
                }
            }
            _ => {}
        }
    }

    fn on_exit(&mut self, pid: u32, child_kind: ChildKind, ending: Ending) {
        const DONE: Ending = Ending::Exited(0);
        const FAILED: Ending = Ending::Exited(child::FAILED);
        let give_up = |what: &str| {
            let message = format!("{what}: the {} process {ending}", child_kind.name());
            Err(Error::new(SqlState::CRASH_SHUTDOWN, message).with_hint("The log has the cause."))
        };
        match (child_kind, ending) {
            _ if matches!(self.state, PostmasterState::Ending(_)) => {}
            (ChildKind::Session | ChildKind::Refusal, DONE | FAILED) => {}
            (ChildKind::ParallelWorker(slot), DONE | FAILED) => {
                self.instance.worker_requests.clear(slot)
            }
            (ChildKind::Background(BackendType::Startup), DONE) => {
                (self.state, self.background_missing) = (PostmasterState::Running, true);
                self.postmaster.announce_ready();
            }
            (ChildKind::Background(BackendType::Startup), FAILED) => {
                self.kill_children(give_up("could not start"))
            }
            (ChildKind::Background(_), DONE) => self.background_missing = true,
            (ChildKind::LastCheckpoint, DONE) => {
                self.state = PostmasterState::Ending(Ok(InstanceEnd::Stopped))
            }
            _ => {
                tracing::info!(
                    "{} (PID {pid}) {ending}; stopping all server processes",
                    child_kind.name()
                );
                self.kill_children(match self.state {
                    PostmasterState::Recovering | PostmasterState::Running => {
                        Ok(InstanceEnd::Crashed)
                    }
                    _ => give_up("could not shut down cleanly"),
                });
            }
        }
    }

    fn drain(&mut self) {
        let timeout = match self.postmaster.settings.borrow().smart_shutdown_timeout() {
            -1 => (self.postmaster.pid == 1).then_some(CONTAINER_DRAIN_TIME),
            seconds => Some(Duration::from_secs(seconds as u64)),
        };
        self.drain_until = self.drain_until.or(timeout.map(|timeout| Instant::now() + timeout));
        self.state = PostmasterState::Draining;
    }

    fn stop_children(&mut self) {
        self.postmaster.listeners.close();
        self.children.signal_all(Signal::SIGTERM);
        // A stopped child would never see it.
        self.children.signal_all(Signal::SIGCONT);
        self.state = PostmasterState::Stopping;
    }

    /// SIGKILL, because a child may be stopped, or waiting for a lock whose holder has died.
    fn kill_children(&mut self, end: Result<InstanceEnd>) {
        self.children.signal_all(Signal::SIGKILL);
        self.state = PostmasterState::Ending(end);
    }

    fn reload(&mut self) {
        tracing::info!("received SIGHUP, reloading configuration files");
        self.postmaster.manager.reloading();
        let Instance { counters, mailbox, .. } = &**self.instance;
        let asked = counters.reloads_asked.load(Acquire);
        let configured = mailbox.shared_buffers.sizes().configured;
        let mut settings = self.postmaster.settings.borrow_mut();
        match settings.reload() {
            Ok(reloaded) => {
                log::configure(&settings);
                reloaded.warnings.iter().for_each(log::warning);
                for (name, value) in reloaded.changed {
                    match value {
                        Some(value) => {
                            tracing::info!("parameter \"{name}\" changed to \"{value}\"")
                        }
                        None => tracing::info!("parameter \"{name}\" changed"),
                    }
                }
                self.instance.tune(&settings);
                // The command line gives the size at start. It does not take back a resize.
                if settings.source("shared_buffers") != Ok(&SettingSource::CommandLine) {
                    mailbox
                        .shared_buffers
                        .reconfigure(configured, settings.shared_buffers().bytes());
                }
                if let Err(error) = self.postmaster.authenticator.load_tls(&settings) {
                    log::error(&error.with_detail("The old TLS settings stay in force."));
                }
                self.children.signal_all(Signal::SIGHUP);
            }
            Err(error) => {
                log::error(&error);
                tracing::info!(
                    "the configuration was not reloaded; the old settings stay in force"
                );
            }
        }
        self.postmaster.manager.reloaded();
        counters.reloads_done.store(asked, Release);
        self.children.wake_all();
    }
}
