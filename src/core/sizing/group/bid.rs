//! What a member asks of the division, and how far its curve can be trusted. Plain sizes are bytes.

use super::curve::Curve;
use crate::sizing::headroom::GRAIN;
use crate::sizing::prices::USUAL_DISK_READ;

/// Memory moves only if the taker would save this many times the time that the giver loses.
const ADVANTAGE: f64 = 1.2;
/// A gain is taken to be this many standard deviations less than the sample says, and a loss more.
const DEVIATIONS: f64 = 3.0;
/// What a byte is worth, in microseconds a second, to a member that asks for it as a margin. To one that
/// merely holds it, it is worth half. Either is too little to outweigh a real read.
const MARGIN_WORTH: f64 = 1e-10;

#[derive(Clone, Debug, PartialEq)]
pub struct Bid {
    pub size: u64,
    pub min: u64,
    /// Above `size` only while the member wants to grow.
    pub max: u64,
    /// Paused, or waiting after a shrink that failed. It keeps its size unless memory is short.
    pub is_paused: bool,
    pub references_per_second: f64,
    /// The reads a second that one sampled reference stands for.
    pub sample_weight: f64,
    /// The seconds that each read on the curve costs, with the writes that go with it.
    pub read_seconds: f64,
    /// The reads that a larger size would save.
    pub curve: Curve,
}

/// How to read a curve.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Estimate {
    /// As it was sampled. This says where memory should go.
    Plain,
    /// In favour of the present size, by more than the noise. This says whether any should move.
    Cautious,
}

impl Bid {
    /// For a member that takes no part, and has to be left its memory.
    pub fn fixed(size: u64) -> Self {
        Self {
            size,
            min: size,
            max: size,
            is_paused: false,
            references_per_second: 0.0,
            sample_weight: 0.0,
            read_seconds: USUAL_DISK_READ.as_secs_f64(),
            curve: Curve::level(),
        }
    }

    /// The curve from `low` to `high` in microseconds a second, for the division.
    pub fn priced(&self, (low, high): (u64, u64), estimate: Estimate) -> Curve {
        let present = self.curve.reads_at(self.size);
        let marks = [low, high, self.size, self.size.saturating_sub(GRAIN)];
        let sizes = self.curve.between(low, high).map(|(size, _)| size);
        Curve::through(sizes.chain(marks.map(|size| size.clamp(low, high))), |size| {
            let difference = (self.curve.reads_at(size) - present).abs();
            let [gain, loss] = match estimate {
                Estimate::Plain => [difference; 2],
                Estimate::Cautious => self.cautiously(difference),
            };
            let [present, gain, loss] =
                [present, gain, loss].map(|it| it * self.read_seconds * 1e6);
            let margin = size.abs_diff(self.size) as f64 * MARGIN_WORTH;
            if size < self.size { present + loss + margin / 2.0 } else { present - gain - margin }
        })
    }

    /// The score interval of a Poisson count, as `[gain, loss]`. Samples fade exponentially, which
    /// halves the variance. References are counted exactly, and no loss can exceed them.
    fn cautiously(&self, reads: f64) -> [f64; 2] {
        let unit = DEVIATIONS.powi(2) * self.sample_weight / 2.0;
        let (middle, spread) = (reads + unit / 2.0, (unit * reads + unit * unit / 4.0).sqrt());
        let most = (middle + spread).min(self.references_per_second.max(reads));
        [(middle - spread).max(0.0), ADVANTAGE * most]
    }
}
