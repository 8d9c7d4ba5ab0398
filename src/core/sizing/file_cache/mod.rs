//! Drops the kernel's cache of the data files, to bring a cgroup under a limit that is not enforced yet.
//!
//! The kubelet lowers a limit only when `memory.current` is below it, and that counts file cache. The
//! kernel drops none by itself until it enforces the limit, and a container may not write to
//! `memory.reclaim`.

mod hot_pages;
mod walk;

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};

use self::hot_pages::HotPages;
pub use self::hot_pages::PageInPool;
use self::walk::Walk;
use super::headroom::reserve_under;
use super::limits::CgroupUsage;
use crate::sys::mapping::cached_bytes;
use crate::sys::process::with_own_descriptors;

/// One step spends at most this long, and the next goes on from there.
const TIME_SLICE: Duration = Duration::from_millis(200);
/// A pass only starts the writing of dirty pages, and a later one drops them. Cache that outlasts so
/// many passes belongs to other files.
const PASSES: u32 = 6;
/// Reading the cgroup's use costs more than dropping a smaller file.
const SMALL_FILE_BYTES: u64 = 1 << 20;
/// A file is dropped in so many pieces, and only as far as is needed, since the load may be using it.
const PIECES: u64 = 64;
/// The kernel drops no folio that lies partly outside the range.
const LARGEST_FOLIO_BYTES: u64 = 2 << 20;

/// The cache that an earlier container of the pod has read. It counts against the pod's limit, but does
/// not show in this container's use.
#[derive(Clone, Copy, Debug)]
enum Inherited {
    /// So much of the files is cached, of those that the pass has come to.
    Counting(u64),
    Known(u64),
}

/// For one value of the limit file.
#[derive(Debug)]
pub struct FileCache {
    limit_bytes: u64,
    walk: Walk,
    hot_pages: HotPages,
    /// Whether this pass leaves alone each piece that has any of those. If that is not enough, the next does not.
    is_sparing: bool,
    inherited: Inherited,
    fruitless_passes: u32,
    kept_bytes: u64,
}

impl FileCache {
    /// `is_in_cgroup` says that a cgroup has a higher limit, which is to be lowered to this one.
    pub fn new(limit_bytes: u64, is_in_cgroup: bool) -> Self {
        let inherited = if is_in_cgroup { Inherited::Counting(0) } else { Inherited::Known(0) };
        Self {
            limit_bytes,
            walk: Walk::default(),
            hot_pages: HotPages::default(),
            is_sparing: false,
            inherited,
            fruitless_passes: 0,
            kept_bytes: 0,
        }
    }

    pub fn limit_bytes(&self) -> u64 {
        self.limit_bytes
    }

    /// The file cache that could not be dropped. It has to count as memory in use.
    pub fn kept_bytes(&self) -> u64 {
        self.kept_bytes
    }

    /// If less than half the reserve is free, drops cache until the reserve is.
    #[allow(unsafe_code)]
    pub fn trim(
        &mut self,
        root: &Path,
        page_in_pool: PageInPool,
        usage: impl Fn() -> CgroupUsage + Sync,
    ) -> io::Result<()> {
        let (before, deadline) = (usage(), Instant::now() + TIME_SLICE);
        self.kept_bytes = self.kept_bytes.min(before.file_cache_bytes);
        // Closing a file would release the `fcntl` locks that the process has on it.
        if let Inherited::Counting(cached) = self.inherited {
            // SAFETY: the walk and `usage` open their files by name, and close them.
            unsafe { with_own_descriptors(|| self.count(root, deadline, cached, &usage))? };
        }
        let Inherited::Known(inherited) = self.inherited else { return Ok(()) };
        if !self.is_over(before, inherited, 2) || before.file_cache_bytes + inherited == 0 {
            self.fruitless_passes = 0;
            return Ok(());
        }
        if !self.walk.is_under_way() {
            self.hot_pages = HotPages::sample(page_in_pool, deadline);
            self.is_sparing = !self.hot_pages.is_empty();
        }
        // SAFETY: as above.
        unsafe { with_own_descriptors(|| self.drop_cache(root, deadline, inherited, &usage)) }
    }

    /// Whether less than one of so many parts of the reserve is free.
    fn is_over(&self, usage: CgroupUsage, inherited: u64, parts: u64) -> bool {
        usage.total_bytes + inherited >= self.limit_bytes - reserve_under(self.limit_bytes) / parts
    }

    fn count(
        &mut self,
        root: &Path,
        deadline: Instant,
        mut cached: u64,
        usage: impl Fn() -> CgroupUsage,
    ) {
        self.walk.begin_unless_under_way(root);
        while let Some((file, metadata)) = self.walk.next_file(deadline) {
            cached += cached_bytes(&file, metadata.len());
        }
        self.inherited = match self.walk.is_under_way() {
            true => Inherited::Counting(cached),
            false => Inherited::Known(cached.saturating_sub(usage().file_cache_bytes)),
        };
    }

    fn drop_cache(
        &mut self,
        root: &Path,
        deadline: Instant,
        mut inherited: u64,
        usage: &impl Fn() -> CgroupUsage,
    ) {
        self.walk.begin_unless_under_way(root);
        while let Some((file, metadata)) = self.walk.next_file(deadline) {
            inherited = self.drop_pieces(&file, &metadata, inherited, usage);
            self.inherited = Inherited::Known(inherited);
            if metadata.len() > SMALL_FILE_BYTES && !self.is_over(usage(), inherited, 1) {
                self.walk = Walk::default();
            }
        }
        if self.walk.is_under_way() {
            return;
        }
        if !self.is_over(usage(), inherited, 1) {
            self.fruitless_passes = 0;
        } else if std::mem::take(&mut self.is_sparing) {
            self.drop_cache(root, deadline, inherited, usage);
        } else {
            // Whatever is read from now on is charged to this container.
            self.inherited = Inherited::Known(0);
            let after = usage();
            self.fruitless_passes =
                if self.is_over(after, 0, 2) { self.fruitless_passes + 1 } else { 0 };
            if self.fruitless_passes >= PASSES {
                self.kept_bytes = after.file_cache_bytes;
            }
        }
    }

    /// Returns what is left of the inherited cache.
    fn drop_pieces(
        &self,
        file: &File,
        metadata: &Metadata,
        inherited: u64,
        usage: impl Fn() -> CgroupUsage,
    ) -> u64 {
        let length = metadata.len();
        let look = || [cached_bytes(file, length), usage().file_cache_bytes];
        let before = (length > SMALL_FILE_BYTES && inherited > 0).then(look);
        // What is inherited shows only when it has gone, and is costly to count.
        let piece = if inherited > 0 { length } else { length.div_ceil(PIECES) };
        let piece = piece.max(1).next_multiple_of(LARGEST_FOLIO_BYTES);
        let heat = |&start: &u64| self.hot_pages.count_in(metadata, start..start + piece);
        // In any fixed order, a load on the first pieces would lose all its cache at each lowering.
        let shuffled: HashSet<u64> = (0..length).step_by(piece as usize).collect();
        let mut starts = Vec::from_iter(shuffled);
        starts.retain(|start| !self.is_sparing || heat(start) == 0);
        starts.sort_by_cached_key(heat);
        for (dropped, start) in starts.into_iter().enumerate() {
            if dropped > 0 && !self.is_over(usage(), 0, 1) {
                break;
            }
            let advice = PosixFadviseAdvice::POSIX_FADV_DONTNEED;
            _ = posix_fadvise(file, start as i64, piece as i64, advice);
        }
        let Some([cached, own]) = before else { return inherited };
        let [cached_now, own_now] = look();
        let dropped = cached.saturating_sub(cached_now);
        inherited.saturating_sub(dropped.saturating_sub(own.saturating_sub(own_now)))
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use nix::fcntl::{FcntlArg, fcntl};

    use super::*;

    fn usage(total_mb: u64, cache_mb: u64) -> CgroupUsage {
        CgroupUsage { total_bytes: total_mb << 20, file_cache_bytes: cache_mb << 20 }
    }

    #[test]
    fn cache_that_will_not_go_counts_as_used_until_it_does() {
        let (root, mut cache) = (tempfile::tempdir().unwrap(), FileCache::new(200 << 20, true));
        std::os::unix::fs::symlink(root.path(), root.path().join("loop")).unwrap();
        let mut kept_mb = |total_mb: u64, cache_mb: u64| {
            cache.trim(root.path(), &|| None, || usage(total_mb, cache_mb)).unwrap();
            cache.kept_bytes() >> 20
        };
        assert_eq!([(); 6].map(|()| kept_mb(230, 60)), [0, 0, 0, 0, 0, 60]);
        assert_eq!([kept_mb(170, 60), kept_mb(120, 10), kept_mb(150, 40)], [60, 10, 10]);
    }

    /// Trims a file of 64MB that is all cached, beside other memory. Each page of the pool is from the first
    /// so many megabytes, for one of `spans_mb`. Returns the megabytes left of the file, and of its first 20.
    fn left_after_trimming(other_mb: u64, spans_mb: &[u64]) -> [u64; 2] {
        // A tmpfs would drop nothing.
        let root =
            tempfile::tempdir_in(std::env::current_exe().unwrap().parent().unwrap()).unwrap();
        let path = root.path().join("data");
        fs::write(&path, vec![1; 64 << 20]).unwrap();
        File::open(&path).unwrap().sync_all().unwrap();
        let cached_mb = |of_mb: u64| cached_bytes(&File::open(&path).unwrap(), of_mb << 20) >> 20;
        let page_in_pool =
            || fastrand::choice(spans_mb).map(|span| (path.clone(), fastrand::u64(..span << 20)));
        let usage = || usage(other_mb + cached_mb(64), cached_mb(64));
        FileCache::new(200 << 20, false).trim(root.path(), &page_in_pool, usage).unwrap();
        [64, 20].map(cached_mb)
    }

    #[test]
    fn no_more_of_a_file_is_dropped_than_the_limit_needs() {
        let [whole, first] = left_after_trimming(135, &[]);
        assert_eq!(whole, 44);
        assert_ne!(first, 0, "it went in order");
    }

    #[test]
    fn the_pieces_that_the_load_is_using_go_last() {
        assert_eq!(left_after_trimming(155, &[20]), [24, 20]);
        assert_eq!(left_after_trimming(155, &[20, 64]), [24, 20]);
        assert_eq!(left_after_trimming(165, &[20]), [14, 14]);
    }

    #[test]
    fn the_process_keeps_its_locks_on_the_files() {
        let root = tempfile::tempdir().unwrap();
        let [holder, other] = [(); 2].map(|()| File::create(root.path().join("data")).unwrap());
        let whole_file =
            libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
        fcntl(&holder, FcntlArg::F_SETLK(&whole_file)).unwrap();
        let mut cache = FileCache::new(200 << 20, true);
        (0..PASSES).for_each(|_| cache.trim(root.path(), &|| None, || usage(230, 60)).unwrap());
        assert!(cache.kept_bytes() > 0, "the passes were made");
        assert!(fcntl(&other, FcntlArg::F_OFD_SETLK(&whole_file)).is_err());
    }
}
