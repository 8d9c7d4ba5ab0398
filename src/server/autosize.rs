//! When the resizer asks [`Autosizer`] for a decision: between jobs, while the setting is on.

use std::time::{Duration, Instant};

use super::child::Child;
use super::pool_setup::{autosize_config, autosize_range};
use crate::pool::{Pool, PoolMonitor};
use crate::sizing::{AUTOSIZE_INTERVAL, AutosizeStatus, Autosizer, Decision};

/// What the resizer is to do when it has no job.
pub enum Next {
    Resize(Decision),
    /// `None` is until the latch is set.
    Sleep(Option<Duration>),
}

pub struct Autosize<'a> {
    child: &'a Child,
    pool: &'a Pool,
    /// `None` while the setting is off.
    autosizer: Option<Autosizer<PoolMonitor>>,
    due: Instant,
}

impl<'a> Autosize<'a> {
    pub fn new(child: &'a Child, pool: &'a Pool) -> Self {
        Self { child, pool, autosizer: None, due: Instant::now() }
    }

    pub fn next(&mut self) -> Next {
        self.follow_setting();
        let (Some(autosizer), now) = (&mut self.autosizer, Instant::now()) else {
            return Next::Sleep(None);
        };
        if now < self.due {
            return Next::Sleep(Some(self.due - now));
        }
        self.due = now + AUTOSIZE_INTERVAL;
        let decision = autosizer.step(&autosize_config(&self.child.settings()));
        decision.map_or(Next::Sleep(Some(AUTOSIZE_INTERVAL)), Next::Resize)
    }

    /// `None` while the setting is off.
    pub fn status(&self) -> Option<AutosizeStatus> {
        self.autosizer.as_ref().map(Autosizer::status)
    }

    /// A resize has ended, one way or another.
    pub fn resized(&mut self) {
        self.autosizer.iter_mut().for_each(Autosizer::resized);
    }

    /// A resize that someone asked for has succeeded.
    pub fn pause(&mut self) {
        self.follow_setting();
        if let Some(autosizer) = &mut self.autosizer {
            tracing::info!("autosize is paused by a manual resize, until the next reload");
            autosizer.pause();
        }
    }

    pub fn reloaded(&mut self) {
        self.follow_setting();
        if self.autosizer.as_mut().is_some_and(Autosizer::resume) {
            self.announce();
        }
    }

    fn follow_setting(&mut self) {
        let settings = self.child.settings();
        if !settings.autosize() {
            self.autosizer.take().into_iter().for_each(Autosizer::stop);
        } else if self.autosizer.is_none() {
            self.announce();
            self.autosizer = Some(Autosizer::new(self.pool.monitor(), &autosize_config(&settings)));
            self.due = Instant::now() + AUTOSIZE_INTERVAL;
        }
    }

    fn announce(&self) {
        let [min, max] = autosize_range(&self.child.settings());
        tracing::info!("autosize keeps shared_buffers between {min} and {max}");
    }
}
