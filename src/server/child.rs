//! What every child of the postmaster does first and last.

use std::cell::{Ref, RefMut};
use std::rc::Rc;
use std::sync::atomic::Ordering::Release;

use super::activity::{Activity, Kind};
use super::instance::{Instance, background_slot};
use super::log;
use super::settings::Settings;
use super::site::Site;
use crate::error::Result;
use crate::runtime::signal::{self, Signal};
use crate::runtime::{Latch, SlotId, overflow, process};
use crate::storage::StorageHandle;

/// The exit status of a child that has reported an error and left shared memory in order.
pub const FAILED: i32 = 1;

#[derive(Clone)]
pub struct Child {
    pub site: Rc<Site>,
    pub instance: Rc<Instance>,
    pub slot: SlotId,
    pub pid: u32,
}

impl Child {
    /// Runs `main` in a freshly forked process, and exits.
    pub fn run(
        site: Rc<Site>,
        instance: Rc<Instance>,
        slot: SlotId,
        main: impl FnOnce(&Child) -> Result<()>,
    ) -> ! {
        if slot != background_slot(Kind::Exporter) {
            site.metrics_listener.take();
        }
        let child = Self { site, instance, slot, pid: std::process::id() };
        let processes = child.instance.processes.clone();
        processes.slot(slot).pid.store(child.pid, Release);
        // SAFETY: setting a latch is async-signal-safe.
        #[allow(unsafe_code)]
        unsafe {
            signal::deliver(move || processes.slot(slot).latch.set());
        }
        child.prepare_for_shortage();
        let result = main(&child);
        child.activity().disappear();
        process::exit(result.inspect_err(log::fatal).map_or(FAILED, |()| 0))
    }

    fn prepare_for_shortage(&self) {
        // Without it the process works as well, until an allocation fails.
        let _ = overflow::prepare(&self.site.dir);
        // Every child would say the same, so one that lives long speaks for all.
        if let Err(cause) = process::adjust_oom_score()
            && self.slot == background_slot(Kind::Resizer)
        {
            tracing::warn!("could not write PG_OOM_ADJUST_VALUE to PG_OOM_ADJUST_FILE: {cause}");
        }
    }

    pub fn settings(&self) -> Ref<'_, Settings> {
        self.site.settings.borrow()
    }

    pub fn settings_mut(&self) -> RefMut<'_, Settings> {
        self.site.settings.borrow_mut()
    }

    pub fn latch(&self) -> &Latch {
        &self.instance.processes.slot(self.slot).latch
    }

    pub fn activity(&self) -> &Activity {
        self.instance.activity.slot(self.slot)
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
            let _ = self.site.reload_settings();
        }
        reload
    }
}
