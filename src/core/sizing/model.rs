//! Models of a pool under lookups and of the kernel's cache behind it, for the tests of the policy.

use std::collections::VecDeque;

use super::{AUTOSIZE_INTERVAL, Traffic, Workload};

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

const PAGES: usize = (4096 * MB / SAMPLE_BYTES) as usize;

/// A least-recently-used cache of the followed pages.
struct Lru {
    /// When each page was last used, or zero.
    last_uses: Vec<u64>,
    /// The same times in order, with their pages. The last `cached` are in the cache.
    stack: Vec<(u64, usize)>,
    cached: usize,
}

impl Lru {
    fn new() -> Self {
        Self { last_uses: vec![0; PAGES], stack: Vec::new(), cached: 0 }
    }

    /// Returns how many other pages have been used since this one, and whether it was cached.
    fn touch(&mut self, page: usize) -> (Option<usize>, bool) {
        let now = self.stack.last().map_or(1, |latest| latest.0 + 1);
        let last_use = std::mem::replace(&mut self.last_uses[page], now);
        let place = self.stack.binary_search(&(last_use, page)).ok();
        let depth = place.map(|place| self.stack.len() - 1 - place);
        place.map(|place| self.stack.remove(place));
        self.stack.push((now, page));
        let is_hit = depth.is_some_and(|depth| depth < self.cached);
        self.cached += usize::from(!is_hit);
        (depth, is_hit)
    }

    fn evict_down_to(&mut self, bytes: u64) -> Option<usize> {
        (self.cached > (bytes / SAMPLE_BYTES) as usize).then(|| {
            self.cached -= 1;
            self.stack[self.stack.len() - 1 - self.cached].1
        })
    }
}

/// Running totals of the followed pages.
#[derive(Clone, Copy, Default)]
pub struct Io {
    pub lookups: u64,
    /// Reads and writes through the kernel's cache.
    pub copies: u64,
    pub disk_reads: u64,
    pub disk_writes: u64,
}

pub struct ModelPool {
    pool: Lru,
    kernel: Lru,
    pub kernel_cache: u64,
    /// Whether each lookup changes its page.
    pub is_updating: bool,
    /// Those that the kernel has yet to write, oldest first.
    dirty: VecDeque<usize>,
    random: fastrand::Rng,
    pub miss_ratio: f64,
    pub io: Io,
}

impl ModelPool {
    pub fn new(seed: u64) -> Self {
        Self {
            pool: Lru::new(),
            kernel: Lru::new(),
            kernel_cache: 0,
            is_updating: false,
            dirty: VecDeque::new(),
            random: fastrand::Rng::with_seed(seed),
            miss_ratio: 0.0,
            io: Io::default(),
        }
    }

    /// The workload of one interval, and whether a page was evicted.
    pub fn serve(&mut self, size: u64, load: Load) -> (Workload, bool) {
        let lookups = (load.per_second as f64 * AUTOSIZE_INTERVAL.as_secs_f64()) as u64;
        let traffic =
            Traffic { sampling: SAMPLING as u32, references: 4 * lookups, ..Traffic::default() };
        let (mut workload, mut is_full) = (Workload::from(traffic), false);
        // The sampler keeps four significant bits.
        let sample = |depth: u32| {
            let step = 1 << (depth | 8).ilog2() >> 3;
            ((u64::from(depth) / step * 2 + 1) * step * SAMPLE_BYTES / 2, SAMPLING)
        };
        self.evict(size);
        for _ in 0..lookups.div_ceil(SAMPLING) {
            let unit = self.random.f64();
            let page = (unit.powi(load.skew) * (load.table_mb * MB / SAMPLE_BYTES) as f64) as usize;
            let (depth, is_hit) = self.pool.touch(page);
            self.io.lookups += 1;
            if let Some(depth) = depth {
                workload.traffic.reuses.push(sample(depth as u32));
                workload.rewrites.extend(self.is_updating.then(|| sample(depth as u32)));
            } else {
                workload.traffic.first_uses += SAMPLING;
            }
            if !is_hit {
                workload.traffic.reads += SAMPLING;
                self.io.disk_reads += u64::from(!self.pass_through_kernel(page));
            }
            is_full |= self.evict(size);
        }
        self.miss_ratio = workload.traffic.reads as f64 / (4 * lookups).max(1) as f64;
        (workload, is_full)
    }

    fn evict(&mut self, size: u64) -> bool {
        let mut has_evicted = false;
        while let Some(page) = self.pool.evict_down_to(size) {
            has_evicted = true;
            if self.is_updating {
                self.pass_through_kernel(page);
                self.write(page);
            }
        }
        has_evicted
    }

    /// Returns whether the kernel had the page.
    fn pass_through_kernel(&mut self, page: usize) -> bool {
        self.io.copies += 1;
        let is_hit = self.kernel_cache > 0 && self.kernel.touch(page).1;
        while self.kernel.evict_down_to(self.kernel_cache).is_some() {}
        is_hit
    }

    fn write(&mut self, page: usize) {
        if !self.dirty.contains(&page) {
            self.dirty.push_back(page);
        }
        while self.dirty.len() as u64 > self.kernel_cache / 10 / SAMPLE_BYTES {
            self.dirty.pop_front();
            self.io.disk_writes += 1;
        }
    }
}
