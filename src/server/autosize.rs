//! When the resizer asks [`Autosizer`] for a decision: between jobs, while the setting is on and no
//! manual resize has paused it.

use std::time::{Duration, Instant};

use super::child::Child;
use super::settings::Settings;
use crate::pool::{Frames, Pool, PoolMonitor};
use crate::sizing::{AUTOSIZE_INTERVAL, AutosizeConfig, Autosizer, Decision};

/// What the resizer is to do when it has no job.
pub enum Next {
    Resize(Decision),
    /// `None` is until the latch is set.
    Sleep(Option<Duration>),
}

enum AutosizeState {
    Off,
    /// Someone has chosen a size. It stands until the next reload.
    Paused,
    Running {
        due: Instant,
    },
}

pub struct Autosize<'a> {
    child: &'a Child,
    pool: &'a Pool,
    state: AutosizeState,
    /// Made at first use and then kept, so that what the system lacks is said only once.
    autosizer: Option<Autosizer<PoolMonitor>>,
}

impl<'a> Autosize<'a> {
    pub fn new(child: &'a Child, pool: &'a Pool) -> Self {
        Self { child, pool, state: AutosizeState::Off, autosizer: None }
    }

    pub fn next(&mut self) -> Next {
        let (settings, pool) = (self.child.settings(), self.pool);
        if !settings.autosize() {
            self.state = AutosizeState::Off;
            return Next::Sleep(None);
        }
        let ([min, max], now) = (range(&settings, pool.max_size()), Instant::now());
        let autosizer = self
            .autosizer
            .get_or_insert_with(|| Autosizer::new(pool.monitor(), settings.cgroup().as_deref()));
        let decision = match self.state {
            AutosizeState::Paused => return Next::Sleep(None),
            AutosizeState::Running { due } if now < due => return Next::Sleep(Some(due - now)),
            AutosizeState::Running { .. } => {
                let delay = settings.autosize_shrink_delay();
                autosizer.step(&AutosizeConfig::new(min.bytes(), max.bytes(), delay))
            }
            AutosizeState::Off => {
                tracing::info!("autosize keeps shared_buffers between {min} and {max}");
                autosizer.restart();
                None
            }
        };
        self.state = AutosizeState::Running { due: now + AUTOSIZE_INTERVAL };
        decision.map_or(Next::Sleep(Some(AUTOSIZE_INTERVAL)), Next::Resize)
    }

    /// The resize that `next` asked for has ended, one way or another.
    pub fn resized(&mut self) {
        self.autosizer.iter_mut().for_each(Autosizer::resized);
    }

    /// A resize that someone asked for has succeeded.
    pub fn pause(&mut self) {
        if self.child.settings().autosize() {
            tracing::info!("autosize is paused by a manual resize, until the next reload");
            self.state = AutosizeState::Paused;
        }
    }

    pub fn reloaded(&mut self) {
        if matches!(self.state, AutosizeState::Paused) {
            self.state = AutosizeState::Off;
        }
    }
}

/// The least and the greatest size that the settings allow.
fn range(settings: &Settings, reserved: Frames) -> [Frames; 2] {
    let max =
        settings.autosize_max().and_then(Frames::from_bytes).unwrap_or(reserved).min(reserved);
    [settings.autosize_min().min(max), max]
}
