//! Shows the pool to the library's [`Autosizer`], and posts the resizes that it wants.

mod views;

use std::time::Instant;

use elasticbuf::sizing::{AUTOSIZE_INTERVAL, Autosizer, Cache, StartingSize, Traffic};

use crate::advice::Counts;
use crate::bounds::Bounds;
use crate::job::Origin;
use crate::postgres::shmem::Inherited;
use crate::shared::Shared;
use crate::size::Size;
use crate::{resize, settings};

#[derive(Default)]
pub struct Autosize {
    /// With the time of its next step. `None` while the setting is off.
    running: Option<(Autosizer<Monitor>, Instant)>,
}

impl Autosize {
    /// Returns when to call again, if ever.
    pub fn step_if_due(&mut self) -> Option<Instant> {
        let Shared { mailbox, bounds, .. } = Shared::get();
        self.update(|autosizer, due| {
            if Instant::now() < *due {
                return;
            }
            *due = Instant::now() + AUTOSIZE_INTERVAL;
            if let Some(decision) = autosizer.step(&settings::autosize_config(&bounds)) {
                let target = bounds.clamp(Size::from_bytes(decision.target_bytes));
                let origin = Origin::Autosize(decision.reason);
                // A request that has just been posted goes first, and pauses autosize.
                _ = mailbox.post(origin, target, settings::resize_timeout());
            }
        });
        self.running.as_ref().map(|&(_, due)| due)
    }

    pub fn resized(&mut self) {
        self.update(|autosizer, _| autosizer.resized());
    }

    pub fn pause(&mut self) {
        self.update(|autosizer, _| autosizer.pause());
    }

    pub fn resume(&mut self) {
        self.update(|autosizer, _| _ = autosizer.resume());
    }

    /// Starts or stops with the setting, runs `change` if it is on, and publishes the status.
    fn update(&mut self, change: impl FnOnce(&mut Autosizer<Monitor>, &mut Instant)) {
        let shared = Shared::get();
        if settings::autosize() {
            let (autosizer, due) = self.running.get_or_insert_with(|| {
                let config = settings::autosize_config(&shared.bounds);
                let monitor = Monitor { taken: Counts::default() };
                (Autosizer::new(monitor, &config), Instant::now() + AUTOSIZE_INTERVAL)
            });
            change(autosizer, due);
        } else if let Some((autosizer, _)) = self.running.take() {
            autosizer.stop();
        }
        let status = self.running.as_ref().map(|(autosizer, _)| autosizer.status());
        shared.autosize.with(|published| *published = status);
    }
}

/// As much of `wanted` as fits, if autosize is on. The postmaster calls it at start and after a crash.
pub fn first_size(wanted: Size, bounds: &Bounds) -> Size {
    static KEPT: Inherited<Option<&StartingSize>> = Inherited::new(None);
    if !settings::autosize() {
        return wanted;
    }
    let start = StartingSize::choose(&settings::autosize_config(bounds), wanted.bytes(), None);
    let size = bounds.clamp(Size::from_bytes(start.bytes()));
    // The first is kept for good. Those after a crash would hold the same lock again.
    if KEPT.get().is_none() {
        KEPT.replace(Some(Box::leak(Box::new(start))));
    }
    size
}

struct Monitor {
    /// The totals when the traffic was last taken.
    taken: Counts,
}

impl Cache for Monitor {
    fn size_bytes(&self) -> u64 {
        Shared::get().lasting.size().bytes()
    }

    fn unbacked_bytes(&self) -> u64 {
        resize::unbacked_bytes(&Shared::get().pool).unwrap_or(0)
    }

    fn evictions(&self) -> u64 {
        Shared::get().advice.total().evictions as u64
    }

    fn take_traffic(&mut self) -> Traffic {
        let total = Shared::get().advice.total();
        let mut since = total;
        since.add(&std::mem::replace(&mut self.taken, total), -1.0);
        since.traffic(crate::advice::sampling())
    }
}
