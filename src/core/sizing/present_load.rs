//! The load of the last several seconds.

use super::demand::Demand;

/// A rate of references that has changed by this factor for two windows is another load.
const CHANGE: f64 = 5.0;
/// A window is one regular look, or several that an alarm has cut short.
const WINDOW_SECONDS: f64 = 0.45;

/// A steady load is averaged over as long as it takes to gather so many samples, within these half-lives.
const SAMPLES: f64 = 4000.0;
const HALF_LIFE_SECONDS: [f64; 2] = [3.0, 30.0];

#[derive(Clone, Debug, Default)]
pub struct PresentLoad {
    demand: Demand,
    window: Demand,
    last_window: Demand,
}

impl PresentLoad {
    pub fn demand(&self) -> &Demand {
        &self.demand
    }

    /// Whether it has been seen for long enough to have a rate.
    pub fn is_known(&self) -> bool {
        self.demand.seconds >= WINDOW_SECONDS
    }

    /// Returns whether a much lighter load has just taken the place of the last.
    pub fn observe(&mut self, look: &Demand, sampling: u32) -> bool {
        let enough = SAMPLES * f64::from(sampling);
        self.observe_keeping(look, self.demand.share_to_keep(look, enough, HALF_LIFE_SECONDS))
    }

    /// The same, where the earlier looks keep the share `kept` of their weight.
    pub fn observe_keeping(&mut self, look: &Demand, kept: f64) -> bool {
        self.demand.add(look, kept);
        self.window.add(look, 1.0);
        if self.window.seconds < WINDOW_SECONDS {
            return false;
        }
        let mut latest = std::mem::replace(&mut self.last_window, self.window);
        latest.add(&std::mem::take(&mut self.window), 1.0);
        let [now, usual] = [&latest, &self.demand].map(|it| it.rate_of(it.references));
        let has_fallen = now * CHANGE < usual;
        if has_fallen || now > usual * CHANGE {
            self.demand = latest;
        }
        has_fallen
    }
}
