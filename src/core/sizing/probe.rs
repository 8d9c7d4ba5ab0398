//! Times reads of pages that the load uses, from the kernel's cache and from the disk.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use super::prices::{ReadTimes, USUAL_DISK_READ};

/// The median of so many reads counts, as soon as there are the fewer.
const READS: [usize; 2] = [3, 15];
/// Once there are that many, one more is timed this often.
const INTERVAL: Duration = Duration::from_secs(4);
/// A time stands until the median is off by this factor, so that noise moves no memory.
const CHANGE: f64 = 1.3;

/// Aligned for direct I/O.
#[repr(align(4096))]
struct Page([u8; 8192]);

#[derive(Debug, Default)]
struct Timings {
    latest: VecDeque<Duration>,
    time: Option<Duration>,
}

impl Timings {
    fn add(&mut self, time: Duration) {
        self.latest.truncate(READS[1] - 1);
        self.latest.push_front(time);
        let mut times = Vec::from(self.latest.clone());
        let median = *times.select_nth_unstable(self.latest.len() / 2).1;
        let is_near =
            |time: Duration| (1.0 / CHANGE..CHANGE).contains(&median.div_duration_f64(time));
        if self.latest.len() >= READS[0] && !self.time.is_some_and(is_near) {
            self.time = Some(median);
        }
    }
}

#[derive(Debug, Default)]
pub struct Probe {
    cached: Timings,
    disk: Timings,
    tries: usize,
    tried_at: Option<Instant>,
}

impl Probe {
    pub fn times(&self) -> ReadTimes {
        ReadTimes { cached: self.cached.time, disk: self.disk.time }
    }

    pub fn is_due(&self) -> bool {
        self.tries < READS[1] || self.tried_at.is_none_or(|at| at.elapsed() >= INTERVAL)
    }

    /// Reads the page that is at `offset` in a file. The file may have gone since, or have no direct I/O.
    pub fn time(&mut self, path: &Path, offset: u64, uses_direct_io: bool) {
        (self.tries, self.tried_at) = (self.tries + 1, Some(Instant::now()));
        let mut page = Page([0; 8192]);
        let mut read = |flags| {
            let file = File::options().read(true).custom_flags(flags).open(path).ok()?;
            let started = Instant::now();
            file.read_exact_at(&mut page.0, offset).ok().map(|()| started.elapsed())
        };
        read(libc::O_DIRECT).into_iter().for_each(|time| self.disk.add(time));
        // Beside direct writes, a copy in the kernel's cache could go stale.
        if !uses_direct_io {
            let disk = self.disk.time.unwrap_or(USUAL_DISK_READ);
            read(0)
                .filter(|&time| time < disk / 2)
                .into_iter()
                .for_each(|time| self.cached.add(time));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_follows_a_lasting_change_but_neither_noise_nor_an_outlier() {
        let mut timings = Timings::default();
        let mut after = |micros: &[u64]| {
            micros.iter().for_each(|&micros| timings.add(Duration::from_micros(micros)));
            timings.time.map(|time| time.as_micros())
        };
        assert_eq!([after(&[200, 9000]), after(&[190])], [None, Some(200)]);
        assert_eq!([after(&[220; 15]), after(&[900; 7]), after(&[900])], [200, 200, 900].map(Some));
    }
}
