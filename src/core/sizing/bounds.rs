//! The sizes among which the load may choose. Plain sizes are bytes.

use std::time::Duration;

use super::config::{AutosizeConfig, SAFE_PERCENT};
use super::headroom::GRAIN;
use super::observation::Observation;
use super::policy::Decision;
use super::reason::Rule;
use super::recent_peak::RecentPeak;

/// How much of a pool of this size statements may ask to pin.
pub fn pinnable_in(size: u64) -> u64 {
    size / 2
}

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub min: u64,
    pub max: u64,
    /// What sets each.
    min_rule: Rule,
    max_rule: Rule,
    /// The room that a grow leaves for other memory to return to its recent peak.
    pub lent: u64,
}

impl Bounds {
    /// The grow that brings a pool of `size` into range, if it can be of `largest`.
    pub fn raise(&self, size: u64, largest: u64) -> Option<Decision> {
        (size < self.min && self.min <= largest).then(|| Decision::new(self.min, self.min_rule))
    }

    pub fn lower(&self, size: u64) -> Option<Decision> {
        (size > self.max).then(|| Decision::new(self.max, self.max_rule))
    }
}

/// What sessions have taken within the shrink delay.
#[derive(Clone, Debug, Default)]
pub struct SessionPeaks {
    pinned: RecentPeak,
    other: RecentPeak,
    is_other_of_machine: bool,
}

impl SessionPeaks {
    pub fn bounds(&mut self, now: Duration, config: &AutosizeConfig, seen: &Observation) -> Bounds {
        let Observation { headroom, circumstances, .. } = seen;
        let pinned = self.pinned.note(now, circumstances.pinned_bytes, config.shrink_delay);
        if std::mem::replace(&mut self.is_other_of_machine, headroom.is_of_machine())
            != headroom.is_of_machine()
        {
            self.other = RecentPeak::default();
        }
        let other = self.other.note(now, seen.most_other.max(seen.other()), config.shrink_delay);

        let share = headroom.share(config.max_percent).max(config.min);
        let max = config.max.min(share);
        // A statement that needs more than this would fail in a pool of the usual size too.
        let usual = headroom.share(SAFE_PERCENT).min(headroom.affordable(seen.size)).min(max);
        let for_pins = (pinned / 2 * 5).next_multiple_of(GRAIN).min(usual);
        let above_share = Rule::AboveShare { percent: config.max_percent };
        Bounds {
            min: config.min.max(for_pins),
            max,
            min_rule: if for_pins > config.min {
                Rule::Pins { pinned }
            } else {
                Rule::BelowMinimum
            },
            max_rule: if share < config.max { above_share } else { Rule::AboveMaximum },
            lent: other - seen.other(),
        }
    }
}
