//! A model of a least-recently-used pool under lookups, for the tests of the policy.

use super::headroom::Headroom;
use super::{AUTOSIZE_INTERVAL, LimitSource, MemoryReading, Traffic};

pub const MB: u64 = 1 << 20;
const SAMPLING: u64 = 32;
/// What one followed page stands for.
const SAMPLE_BYTES: u64 = SAMPLING * 8192;

/// Lookups by key: each makes three references that always hit, and one to a table.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub per_second: u64,
    pub table_mb: u64,
    /// 1 is uniform.
    pub skew: i32,
}

pub const IDLE: Load = Load { per_second: 0, table_mb: 1, skew: 1 };

pub fn uniform(table_mb: u64) -> Load {
    Load { per_second: 20_000, table_mb, skew: 1 }
}

pub fn headroom(limit_bytes: u64, used_bytes: u64) -> Headroom {
    let reading = MemoryReading {
        limit_bytes,
        source: LimitSource::CgroupMax,
        available_bytes: limit_bytes.saturating_sub(used_bytes),
        excess_bytes: used_bytes.saturating_sub(limit_bytes),
    };
    Headroom { memory: Some(reading), free_hugetlb_bytes: None }
}

pub struct ModelPool {
    /// When each followed page was last used, or zero.
    last_uses: Vec<u64>,
    /// The same times in order. The pages of the last `cached` are in the pool.
    stack: Vec<u64>,
    cached: usize,
    random: fastrand::Rng,
    pub miss_ratio: f64,
}

impl ModelPool {
    pub fn new(seed: u64) -> Self {
        let last_uses = vec![0; (1024 * MB / SAMPLE_BYTES) as usize];
        Self {
            last_uses,
            stack: Vec::new(),
            cached: 0,
            random: fastrand::Rng::with_seed(seed),
            miss_ratio: 0.0,
        }
    }

    /// The traffic of one interval, and whether a page was evicted.
    pub fn serve(&mut self, size: u64, load: Load) -> (Traffic, bool) {
        let lookups = (load.per_second as f64 * AUTOSIZE_INTERVAL.as_secs_f64()) as u64;
        let mut traffic =
            Traffic { sampling: SAMPLING as u32, references: 4 * lookups, ..Traffic::default() };
        let capacity = (size / SAMPLE_BYTES) as usize;
        self.cached = self.cached.min(capacity);
        let mut misses = 0;
        for _ in 0..lookups.div_ceil(SAMPLING) {
            let unit = self.random.f64();
            let page = (unit.powi(load.skew) * (load.table_mb * MB / SAMPLE_BYTES) as f64) as u64;
            let now = self.stack.last().map_or(1, |latest| latest + 1);
            let last_use = std::mem::replace(&mut self.last_uses[page as usize], now);
            let depth =
                self.stack.binary_search(&last_use).ok().map(|at| self.stack.len() - 1 - at);
            if let Some(depth) = depth {
                self.stack.remove(self.stack.len() - 1 - depth);
                // The sampler keeps four significant bits.
                let step = 1 << (depth | 8).ilog2() >> 3;
                let middle = (depth as u64 / step * 2 + 1) * step * SAMPLE_BYTES / 2;
                traffic.reuses.push((middle, SAMPLING));
            } else {
                traffic.first_uses += SAMPLING;
            }
            self.stack.push(now);
            if depth.is_none_or(|depth| depth >= self.cached) {
                misses += SAMPLING;
                self.cached += 1;
            }
        }
        traffic.reads = misses;
        self.miss_ratio = misses as f64 / traffic.references.max(1) as f64;
        (traffic, self.cached > capacity)
    }
}
