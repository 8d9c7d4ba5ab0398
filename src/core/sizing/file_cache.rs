//! Drops the kernel's cache of the data files, to bring a cgroup under a limit that is only wanted.
//!
//! The kubelet lowers a limit only when `memory.current` is below it, and that counts file cache. The
//! kernel drops none by itself until it enforces the limit, and a container may not write to
//! `memory.reclaim`.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use super::headroom::reserve_under;
use super::limits::CgroupUsage;

/// One step spends at most this long, and the next goes on from there.
const TIME_SLICE: Duration = Duration::from_millis(200);
/// Links are followed, as to a tablespace, so a loop needs an end.
const DEEPEST: u32 = 6;
/// A pass only starts the writing of dirty pages, and a later one drops them. Cache that outlasts so
/// many passes belongs to other files.
const PASSES: u32 = 6;

#[derive(Debug, Default)]
pub struct FileCache {
    /// What the present pass has yet to visit, each with its depth.
    pending: Vec<(PathBuf, u32)>,
    fruitless_passes: u32,
    kept_bytes: u64,
}

impl FileCache {
    /// The file cache that could not be dropped. It has to count as memory in use.
    pub fn kept_bytes(&self) -> u64 {
        self.kept_bytes
    }

    /// If less than half the reserve is free under `limit_bytes`, drops cache until the reserve is.
    pub fn trim(&mut self, root: &Path, limit_bytes: u64, usage: impl Fn() -> CgroupUsage) {
        let (reserve, before) = (reserve_under(limit_bytes), usage());
        self.kept_bytes = self.kept_bytes.min(before.file_cache_bytes);
        if before.total_bytes < limit_bytes - reserve / 2 || before.file_cache_bytes == 0 {
            self.fruitless_passes = 0;
            return;
        }
        if self.pending.is_empty() {
            self.pending.push((root.to_owned(), 0));
        }
        let started = Instant::now();
        while let Some((path, depth)) = self.pending.pop() {
            // Measuring costs more than dropping a small file.
            if self.visit(&path, depth) > 1 << 20 && usage().total_bytes < limit_bytes - reserve {
                self.fruitless_passes = 0;
                return;
            }
            if started.elapsed() > TIME_SLICE && !self.pending.is_empty() {
                return;
            }
        }
        let after = usage();
        let is_over = after.total_bytes >= limit_bytes - reserve / 2;
        self.fruitless_passes = if is_over { self.fruitless_passes + 1 } else { 0 };
        if self.fruitless_passes >= PASSES {
            self.kept_bytes = after.file_cache_bytes;
        }
    }

    /// Returns the length of the file that it dropped. Files come and go, so an error means nothing.
    fn visit(&mut self, path: &Path, depth: u32) -> u64 {
        match path.metadata() {
            Ok(directory) if directory.is_dir() && depth < DEEPEST => {
                let entries = fs::read_dir(path).into_iter().flatten().flatten();
                self.pending.extend(entries.map(|entry| (entry.path(), depth + 1)));
                0
            }
            Ok(regular) if regular.is_file() => {
                let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
                let advice = PosixFadviseAdvice::POSIX_FADV_DONTNEED;
                let is_dropped = file.is_ok_and(|file| posix_fadvise(&file, 0, 0, advice).is_ok());
                if is_dropped { regular.len() } else { 0 }
            }
            _ => 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cache_that_will_not_go_counts_as_used_until_it_does() {
        let (root, mut cache) = (tempfile::tempdir().unwrap(), FileCache::default());
        std::os::unix::fs::symlink(root.path(), root.path().join("loop")).unwrap();
        let mut kept_mb = |total_mb: u64, cache_mb: u64| {
            let usage =
                CgroupUsage { total_bytes: total_mb << 20, file_cache_bytes: cache_mb << 20 };
            cache.trim(root.path(), 200 << 20, || usage);
            cache.kept_bytes() >> 20
        };
        assert_eq!([(); 6].map(|()| kept_mb(230, 60)), [0, 0, 0, 0, 0, 60]);
        assert_eq!([kept_mb(170, 60), kept_mb(120, 10), kept_mb(150, 40)], [60, 10, 10]);
    }
}
