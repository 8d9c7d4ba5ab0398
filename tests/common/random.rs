//! Seeded choices, and how long a test goes on.

use std::env;
use std::time::{SystemTime, UNIX_EPOCH};

/// `quick`, or `long` if `ELASTICBUF_LONG` is set.
pub fn rounds(quick: u64, long: u64) -> u64 {
    if env::var_os("ELASTICBUF_LONG").is_some() { long } else { quick }
}

pub struct Random(pub u64);

impl Random {
    /// Takes its seed from `ELASTICBUF_SEED` or else the clock, and prints it.
    pub fn seeded() -> Self {
        let clock = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().subsec_nanos().into();
        let seed =
            env::var("ELASTICBUF_SEED").map_or_else(|_| clock(), |seed| seed.parse().unwrap());
        println!("ELASTICBUF_SEED={seed}");
        Self(seed)
    }

    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % limit
    }
}
