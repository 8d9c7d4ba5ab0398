//! The random draws of the workloads and of scripts.

use std::f64::consts::TAU;

use fastrand::Rng;

pub struct Draws(pub Rng);

impl Draws {
    /// A fixed seed would ask each run for the very pages that the last one left in the pool.
    pub fn seeded() -> Self {
        Self(Rng::new())
    }

    /// From 0 up to but not including `count`, like the three distributions below.
    pub fn below(&mut self, count: u64) -> u64 {
        self.0.u64(..count)
    }

    /// The first value is e to the power `rate` times as likely as the last.
    pub fn exponential(&mut self, count: u64, rate: f64) -> u64 {
        scaled(-(self.0.f64() * (-rate).exp_m1()).ln_1p() / rate, count)
    }

    /// A bell that is cut off `deviations` from the middle.
    pub fn gaussian(&mut self, count: u64, deviations: f64) -> u64 {
        loop {
            let normal = (-2.0 * (-self.0.f64()).ln_1p()).sqrt() * (TAU * self.0.f64()).cos();
            if normal.abs() < deviations {
                return scaled((normal / deviations + 1.0) / 2.0, count);
            }
        }
    }

    /// Zipf's law with an exponent above 1, by Devroye's rejection method.
    pub fn zipfian(&mut self, count: u64, exponent: f64) -> u64 {
        let (excess, bound) = (exponent - 1.0, (exponent - 1.0).exp2());
        loop {
            let rank = self.0.f64().powf(-1.0 / excess).floor();
            let ratio = (1.0 + 1.0 / rank).powf(excess);
            if rank <= count as f64
                && self.0.f64() * rank * (ratio - 1.0) / (bound - 1.0) <= ratio / bound
            {
                return (rank as u64).min(count) - 1;
            }
        }
    }

    /// From 1 to `count`.
    pub fn uniform(&mut self, count: u32) -> i32 {
        self.below(count.into()) as i32 + 1
    }

    /// From 1 to `count`; at every scale, the lowest eighth gets half of the draws. Neighbours are
    /// about equally popular, so that pages, and not only rows, are hot or cold.
    pub fn skewed(&mut self, count: u32) -> i32 {
        scaled(self.0.f64().powi(3), count.into()) as i32 + 1
    }
}

fn scaled(fraction: f64, count: u64) -> u64 {
    ((fraction * count as f64) as u64).min(count - 1)
}

/// The place of `index` in a shuffle of the numbers below `count`. A Feistel network shuffles a range of
/// up to four times as many, and is applied again until the result is below `count`.
pub fn permute(index: u64, count: u64, seed: u64) -> u64 {
    let half_bits = (count.ilog2() + 1).div_ceil(2);
    let mask = (1 << half_bits) - 1;
    let shuffle = |number: u64| {
        let mut keys = Rng::with_seed(seed);
        let (high, low) = (0..4).fold((number >> half_bits, number & mask), |(high, low), _| {
            (low, high ^ Rng::with_seed(keys.u64(..) ^ low).u64(..) & mask)
        });
        high << half_bits | low
    };
    let mut place = shuffle(index);
    while place >= count {
        place = shuffle(place);
    }
    place
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn draws_cover_their_range_with_the_stated_shape() {
        type Draw = fn(&mut Draws) -> u64;
        // The share of the lowest eighth of 80 values, from each distribution's formula.
        let cases: [(Draw, f64); 5] = [
            (|random| random.uniform(80) as u64 - 1, 0.125),
            (|random| random.skewed(80) as u64 - 1, 0.5),
            (|random| random.exponential(80, 3.0), 0.329),
            (|random| random.gaussian(80, 2.0), 0.046),
            (|random| random.zipfian(80, 1.5), 0.835),
        ];
        let mut random = Draws(fastrand::Rng::with_seed(1));
        for (draw, expected) in cases {
            let draws: Vec<_> = (0..50_000).map(|_| draw(&mut random)).collect();
            assert_eq!((draws.iter().min(), draws.iter().max()), (Some(&0), Some(&79)));
            let low = draws.iter().filter(|&&draw| draw < 10).count() as f64 / 50_000.0;
            assert!((low - expected).abs() < 0.01, "{low} is not {expected}");
        }
    }

    #[test]
    fn a_permutation_gives_each_place_once() {
        for count in [1, 2, 7, 64, 1000] {
            let mut places = Vec::from_iter((0..count).map(|index| permute(index, count, 5)));
            assert!(count < 10 || !places.is_sorted());
            places.sort_unstable();
            assert_eq!(places, Vec::from_iter(0..count));
        }
    }
}
