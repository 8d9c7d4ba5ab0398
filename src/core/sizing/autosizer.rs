//! Autosize for any cache.

use std::time::Duration;

use super::cache::{Cache, CacheState};
use super::config::AutosizeConfig;
use super::observation::Circumstances;
use super::policy::Decision;
use super::status::AutosizeStatus;
use super::steering::Steering;

/// How often to call [`Autosizer::step`]. The kernel gives no notice that a limit is near, so it has
/// to be looked at.
pub const AUTOSIZE_INTERVAL: Duration = Duration::from_millis(500);

/// Chooses a cache's size from its traffic and from the memory that is left. It only decides: the
/// caller keeps the time and does the resizing. It logs through `tracing`.
#[derive(Debug)]
pub struct Autosizer<C> {
    cache: C,
    steering: Steering,
}

impl<C: Cache> Autosizer<C> {
    /// Starts to watch the cache. What happened to it before does not count.
    pub fn new(mut cache: C, config: &AutosizeConfig) -> Self {
        cache.take_traffic();
        Self { steering: Steering::new(config, CacheState::of(&cache), 0), cache }
    }

    /// Looks at what has happened since the last step. If it decides on a resize, try that and then
    /// call [`resized`](Self::resized). A resize that fails is asked for less and less often.
    pub fn step(&mut self, config: &AutosizeConfig) -> Option<Decision> {
        let (state, workload) = (CacheState::of(&self.cache), self.cache.take_traffic().into());
        self.steering.look(config, state, workload, Circumstances::default(), 0, &|| None).decision
    }

    /// Says that a resize has ended, one way or another, whoever asked for it. A shrink evicts pages,
    /// and a grow stalls while the kernel compacts memory; neither is held against the next size.
    pub fn resized(&mut self) {
        self.steering.resized(CacheState::of(&self.cache));
    }

    /// Lets the present size stand, unless memory runs short. Go on calling [`step`](Self::step).
    pub fn pause(&mut self) {
        self.steering.pause();
    }

    /// Ends a pause, and returns whether there was one.
    pub fn resume(&mut self) -> bool {
        self.steering.resume()
    }

    /// As of the last step.
    pub fn status(&self) -> AutosizeStatus {
        self.steering.status()
    }

    /// Leaves the group, so that the cache's memory no longer counts against its budget. Without this,
    /// it counts for as long as this autosizer or the cache's [`StartingSize`](super::StartingSize) lives.
    pub fn stop(self) {
        self.steering.stop();
    }
}
