//! Seeded choices, and how long a test goes on.

use std::env;

use fastrand::Rng;

/// `quick`, or `long` if `ELASTICBUF_LONG` is set.
pub fn rounds(quick: u64, long: u64) -> u64 {
    if env::var_os("ELASTICBUF_LONG").is_some() { long } else { quick }
}

/// Takes its seed from `ELASTICBUF_SEED` or else at random, and prints it.
pub fn seeded_rng() -> Rng {
    let chosen = env::var("ELASTICBUF_SEED").map(|seed| seed.parse().unwrap());
    let seed = chosen.unwrap_or_else(|_| fastrand::u64(..));
    println!("ELASTICBUF_SEED={seed}");
    Rng::with_seed(seed)
}
