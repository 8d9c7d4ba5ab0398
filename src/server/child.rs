//! What every child of the postmaster has, and what it does first and last.

use std::cell::{Ref, RefCell, RefMut};
use std::rc::Rc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::{Instant, SystemTime};

use super::activity::{Activity, ActivityTable};
use super::interrupts::check_termination;
use super::log;
use super::settings::Settings;
use super::slots::{BackendType, background_slot};
use crate::error::Result;
use crate::runtime::signal::{self, Signal};
use crate::runtime::{Latch, ProcessTable, SlotId, overflow, process};
use crate::storage::StorageHandle;

/// The exit status of a child that has reported an error and left shared memory in order.
pub const FAILED: i32 = 1;

/// This process: who it is, its own copy of the settings, and its slot in shared memory.
#[derive(Clone)]
pub struct Child {
    pub pid: u32,
    pub slot: SlotId,
    pub postmaster_pid: u32,
    pub postmaster_start: SystemTime,
    settings: Rc<RefCell<Settings>>,
    processes: ProcessTable,
    activity: ActivityTable,
}

impl Child {
    /// Call in a freshly forked process.
    pub fn new(
        slot: SlotId,
        postmaster_pid: u32,
        postmaster_start: SystemTime,
        settings: Rc<RefCell<Settings>>,
        processes: ProcessTable,
        activity: ActivityTable,
    ) -> Self {
        let pid = std::process::id();
        Self { pid, slot, postmaster_pid, postmaster_start, settings, processes, activity }
    }

    /// Takes up the slot, runs `main`, and exits.
    pub fn run(&self, main: impl FnOnce() -> Result<()>) -> ! {
        self.prepare_for_shortage();
        let (processes, slot) = (self.processes.clone(), self.slot);
        processes.slot(slot).pid.store(self.pid, Release);
        // SAFETY: setting a latch is async-signal-safe.
        #[allow(unsafe_code)]
        unsafe {
            signal::deliver(move || processes.slot(slot).latch.set());
        }
        let result = main();
        self.activity().disappear();
        process::exit(result.inspect_err(log::fatal).map_or(FAILED, |()| 0))
    }

    fn prepare_for_shortage(&self) {
        // Without it the process works as well, until an allocation fails.
        let _ = overflow::prepare(self.settings().data_directory());
        // Every child would say the same, so one that lives long speaks for all.
        if let Err(cause) = process::adjust_oom_score()
            && self.slot == background_slot(BackendType::Resizer)
        {
            tracing::warn!("could not write PG_OOM_ADJUST_VALUE to PG_OOM_ADJUST_FILE: {cause}");
        }
    }

    pub fn settings(&self) -> Ref<'_, Settings> {
        self.settings.borrow()
    }

    pub fn settings_mut(&self) -> RefMut<'_, Settings> {
        self.settings.borrow_mut()
    }

    /// Reads the settings files again, for this process. After an error nothing has changed.
    pub fn reload_settings(&self) -> Result<()> {
        let mut settings = self.settings_mut();
        settings.reload().map(|_| log::configure(&settings))
    }

    pub fn latch(&self) -> &Latch {
        &self.processes.slot(self.slot).latch
    }

    /// Sets the latch of the process in `slot`.
    pub fn wake(&self, slot: SlotId) {
        self.processes.slot(slot).latch.set();
    }

    /// Zero if the slot has no process.
    pub fn pid_in(&self, slot: SlotId) -> u32 {
        self.processes.slot(slot).pid.load(Acquire)
    }

    /// Returns early only if the process must exit.
    pub fn sleep_until(&self, end: Instant) {
        while let Some(left) = end.checked_duration_since(Instant::now())
            && check_termination().is_ok()
        {
            self.latch().wait(Some(left));
        }
    }

    pub fn activity(&self) -> &Activity {
        self.activity.slot(self.slot)
    }

    /// Answers the signals that ask for no more than housekeeping. No page may be pinned.
    /// Returns whether there has been a reload.
    #[inline]
    pub fn catch_up(&self, storage: &StorageHandle) -> bool {
        signal::take(Signal::SIGUSR1);
        storage.pool().safe_point();
        let reload = signal::take(Signal::SIGHUP);
        if reload {
            // The postmaster has read the same files, and has logged what is wrong with them.
            let _ = self.reload_settings();
        }
        reload
    }
}
