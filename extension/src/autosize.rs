//! Shows the pool to the library's [`Autosizer`], and posts the resizes that it wants.

use std::time::Instant;

use elasticbuf::sizing::{AUTOSIZE_INTERVAL, Autosizer, Cache, Traffic};

use crate::advice::Counts;
use crate::job::Origin;
use crate::shared::Shared;
use crate::size::Size;
use crate::{resize, settings};

#[derive(Default)]
pub struct Autosize {
    running: Option<(Autosizer<Monitor>, Instant)>,
    /// Someone has chosen a size. It stands until the next reload.
    paused: bool,
}

impl Autosize {
    /// Returns when to call again, if ever.
    pub fn step_if_due(&mut self) -> Option<Instant> {
        if self.paused || !settings::autosize() {
            self.running = None;
            return None;
        }
        let (Shared { mailbox, bounds, .. }, now) = (Shared::get(), Instant::now());
        let (autosizer, due) = self.running.get_or_insert_with(|| {
            let monitor = Monitor { taken: Counts::default() };
            (Autosizer::new(monitor, settings::cgroup().as_deref()), now + AUTOSIZE_INTERVAL)
        });
        if now >= *due {
            *due = now + AUTOSIZE_INTERVAL;
            if let Some(decision) = autosizer.step(&settings::autosize_config(&bounds)) {
                let target = bounds.clamp(Size::from_bytes(decision.target_bytes));
                // A request that has just been posted goes first, and pauses autosize.
                _ = mailbox.post(
                    Origin::Autosize(decision.reason),
                    target,
                    settings::resize_timeout(),
                );
            }
        }
        Some(*due)
    }

    pub fn resized(&mut self) {
        self.running.iter_mut().for_each(|(autosizer, _)| autosizer.resized());
    }

    pub fn pause(&mut self) {
        self.paused = true;
    }

    pub fn resume(&mut self) {
        self.paused = false;
    }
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
