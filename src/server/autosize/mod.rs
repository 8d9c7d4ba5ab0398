//! Lets the pool choose its own size. `design/autosize.md` gives the reasons for the rules.
//!
//! The resizer calls this between jobs. [`sensors`] looks at the pool and the kernel, and
//! [`policy`], which touches neither, decides.

mod demand;
mod policy;
mod reason;
mod sensors;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub use self::policy::Decision;
use self::policy::{Limits, Policy};
pub use self::reason::Reason;
use self::sensors::Sensors;
use super::child::Child;
use super::settings::Settings;
use crate::pool::Frames;
use crate::shmem::format_size;

/// The kernel gives no notice that a limit is near, so it has to be looked at.
const INTERVAL: Duration = Duration::from_millis(500);

/// What the resizer is to do when it has no job.
pub enum Next {
    Resize(Decision),
    /// `None` is until the latch is set.
    Sleep(Option<Duration>),
}

enum State {
    Off,
    /// Someone has chosen a size. It stands until the next reload.
    Paused,
    Running {
        policy: Box<Policy>,
        due: Instant,
    },
}

pub struct Autosize<'a> {
    child: &'a Child,
    state: State,
    /// Made at first use and then kept, so that what the system lacks is said only once.
    sensors: Option<Sensors>,
}

impl<'a> Autosize<'a> {
    pub fn new(child: &'a Child) -> Self {
        Self { child, state: State::Off, sensors: None }
    }

    pub fn next(&mut self) -> Next {
        let (settings, pool) = (self.child.site.settings.borrow(), &self.child.instance.pool);
        if !settings.autosize() {
            self.state = State::Off;
            return Next::Sleep(None);
        }
        let (limits, now) = (limits(&settings, pool.max_size()), Instant::now());
        let sensors =
            self.sensors.get_or_insert_with(|| Sensors::new(pool, settings.cgroup().as_deref()));
        match &mut self.state {
            State::Paused => Next::Sleep(None),
            State::Off => {
                let [min, max] = [limits.min, limits.max].map(|size| format_size(size.bytes()));
                tracing::info!("autosize keeps shared_buffers between {min} and {max}");
                sensors.start_afresh();
                self.state = State::Running { policy: Box::default(), due: now + INTERVAL };
                Next::Sleep(Some(INTERVAL))
            }
            State::Running { due, .. } if now < *due => Next::Sleep(Some(*due - now)),
            State::Running { policy, due } => {
                *due = now + INTERVAL;
                let observation = sensors.observe();
                tracing::trace!("autosize sees {observation}");
                let decision;
                (**policy, decision) = std::mem::take(&mut **policy).step(&limits, &observation);
                decision.map_or(Next::Sleep(Some(INTERVAL)), Next::Resize)
            }
        }
    }

    /// The resize that `next` asked for has ended, one way or another.
    pub fn resized(&mut self) {
        self.sensors.iter_mut().for_each(Sensors::overlook_resize);
    }

    /// A resize that someone asked for has succeeded.
    pub fn pause(&mut self) {
        if self.child.site.settings.borrow().autosize() {
            tracing::info!("autosize is paused by a manual resize, until the next reload");
            self.state = State::Paused;
        }
    }

    pub fn reloaded(&mut self) {
        if matches!(self.state, State::Paused) {
            self.state = State::Off;
        }
    }
}

fn limits(settings: &Settings, reserved: Frames) -> Limits {
    let max =
        settings.autosize_max().and_then(Frames::from_bytes).unwrap_or(reserved).min(reserved);
    Limits {
        min: settings.autosize_min().min(max),
        max,
        shrink_delay: settings.autosize_shrink_delay(),
    }
}
