//! When the resizer asks [`Autosizer`] for a decision: between jobs, while the setting is on.

use std::time::{Duration, Instant};

use super::host::Host;
use crate::settings::PoolSettings;
use crate::sizing::{AUTOSIZE_INTERVAL, AutosizeState, Autosizer, Cache, Decision, format_size};

/// What the resizer is to do when it has no job.
pub enum Next {
    Resize(Decision),
    /// `None` is until the latch is set.
    Sleep(Option<Duration>),
}

/// The methods that take a `cache` may find that the setting has been turned on, and call it then.
pub struct Autosize<'a, C> {
    host: &'a dyn Host,
    /// `None` while the setting is off.
    autosizer: Option<Autosizer<C>>,
    due: Instant,
}

impl<'a, C: Cache> Autosize<'a, C> {
    /// A pause outlasts the resizer in which it began.
    pub fn new(host: &'a dyn Host, cache: impl FnOnce() -> C) -> Self {
        let mut autosize = Self { host, autosizer: None, due: Instant::now() };
        let earlier = host.mailbox().published_autosize();
        if earlier.is_some_and(|status| status.state == AutosizeState::Paused) {
            autosize.pause(cache);
        }
        autosize
    }

    pub fn next(&mut self, cache: impl FnOnce() -> C) -> Next {
        let (settings, now) = (self.follow_setting(cache), Instant::now());
        let next = match &mut self.autosizer {
            None => Next::Sleep(None),
            Some(_) if now < self.due => Next::Sleep(Some(self.due - now)),
            Some(autosizer) => {
                self.due = now + AUTOSIZE_INTERVAL;
                let decision = autosizer.step(&settings.autosize_config());
                decision.map_or(Next::Sleep(Some(AUTOSIZE_INTERVAL)), Next::Resize)
            }
        };
        self.publish();
        next
    }

    /// A resize has ended, one way or another.
    pub fn resized(&mut self) {
        self.autosizer.iter_mut().for_each(Autosizer::resized);
    }

    /// A resize that someone asked for has succeeded.
    pub fn pause(&mut self, cache: impl FnOnce() -> C) {
        self.follow_setting(cache);
        if let Some(autosizer) = &mut self.autosizer {
            tracing::info!("autosize is paused by a manual resize, until the next reload");
            autosizer.pause();
        }
        self.publish();
    }

    pub fn reloaded(&mut self, cache: impl FnOnce() -> C) {
        let settings = self.follow_setting(cache);
        if self.autosizer.as_mut().is_some_and(Autosizer::resume) {
            announce(&settings);
        }
    }

    fn follow_setting(&mut self, cache: impl FnOnce() -> C) -> PoolSettings {
        let settings = self.host.settings();
        if !settings.autosize {
            self.autosizer.take().into_iter().for_each(Autosizer::stop);
        } else if self.autosizer.is_none() {
            announce(&settings);
            self.autosizer = Some(Autosizer::new(cache(), &settings.autosize_config()));
            self.due = Instant::now() + AUTOSIZE_INTERVAL;
        }
        settings
    }

    fn publish(&self) {
        self.host.mailbox().publish_autosize(self.autosizer.as_ref().map(Autosizer::status));
    }
}

fn announce(settings: &PoolSettings) {
    let [min, max] = settings.autosize_range().map(format_size);
    tracing::info!("autosize keeps shared_buffers between {min} and {max}");
}
