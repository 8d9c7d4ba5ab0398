//! What a shrink keeps, what it writes, and when the memory goes back.

use std::fs;

use tempfile::TempDir;

use super::*;

const MB: u64 = 1 << 20;

/// A pool under a cgroup of plain files, which is full or empty as the test says.
struct Limited {
    cgroup: TempDir,
    pool: Pool,
    handle: Handle<Store>,
    store: Store,
}

impl Limited {
    const LIMIT: u64 = 1024 * MB;

    /// 64MB, all of it cached. Each page that `is_dirty` is dirty, and each 16th is hot.
    fn full_pool(huge_pages: HugePages, is_dirty: fn(&u32) -> bool) -> Self {
        let (cgroup, store) = (tempfile::tempdir().unwrap(), Store::default());
        fs::write(cgroup.path().join("memory.high"), Self::LIMIT.to_string()).unwrap();
        fs::write(cgroup.path().join("memory.current"), "0").unwrap();
        let pool = Pool::new(config(8192).huge_pages(huge_pages).cgroup(cgroup.path())).unwrap();
        let handle = pool.attach(store.clone()).unwrap();
        fill(&handle, 0..8192);
        handle.flush().unwrap();
        fill(&handle, (0..8192).filter(is_dirty));
        (0..4).for_each(|_| touch(&handle, hot()));
        Self { cgroup, pool, handle, store }
    }

    fn set_short(&self, is_short: bool) {
        let used = if is_short { 2 * Self::LIMIT } else { 0 };
        fs::write(self.cgroup.path().join("memory.current"), used.to_string()).unwrap();
    }

    fn held(&self) -> u64 {
        self.pool.segments()[0].resident_size
    }

    fn shrink(
        &self,
        mut goes_on: impl FnMut(&Progress) -> bool,
    ) -> Result<ResizeReport, ResizeError<io::Error>> {
        self.handle.resize(Frames(1024), Duration::from_millis(50), |progress| {
            if goes_on(progress) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
    }

    /// What the kernel holds when the shrink is about to write its first page.
    fn held_before_writing(&self) -> u64 {
        let mut held = 0;
        let observe = |progress: &Progress| {
            if progress.phase == Phase::Writing && progress.bytes_done == 0 {
                assert_eq!(progress.pages_written, 0);
                held = self.held();
            }
            true
        };
        self.shrink(observe).unwrap();
        held
    }

    #[track_caller]
    fn assert_nothing_is_lost(&self) {
        assert_eq!(reads_during(&self.pool, || assert_filled(&self.handle, hot())), 0);
        assert_filled(&self.handle, 0..8192);
        assert_eq!(self.handle.audit(), Ok(()));
    }
}

fn hot() -> impl Iterator<Item = u32> {
    (0..8192).step_by(16)
}

#[test]
fn a_shrink_keeps_the_hot_pages_wherever_they_lie_and_writes_none_of_them() {
    let (pool, handle, store) = pool(4096);
    let hot = || (0..4096).step_by(8);
    fill(&handle, 0..4096);
    // Every page was hot once, so only recency tells them apart.
    (0..4).for_each(|_| touch(&handle, 0..4096));
    (0..2).for_each(|_| touch(&handle, hot()));

    let report = resize(&handle, 1024);
    assert_eq!((report.pages_evicted, report.pages_written), (3072, 3072));
    assert!(hot().all(|block| store.value(id(block)) == 0));
    assert_eq!(reads_during(&pool, || assert_filled(&handle, hot())), 0);
    assert_filled(&handle, 0..4096);
}

#[test]
fn dirty_victims_are_written_in_sorted_runs() {
    let (_pool, handle, store) = pool(1024);
    fill(&handle, (0..1008).rev());
    (0..4).for_each(|_| touch(&handle, (2000..2016).cycle().take(256)));
    resize(&handle, 16);
    let runs = store.0.runs.lock();
    assert!(runs.is_sorted());
    assert_eq!(runs.len(), 1008_usize.div_ceil(32));
}

#[test]
fn neighbours_in_a_file_are_written_together_wherever_they_are_cached() {
    let (_pool, handle, store) = pool(8192);
    fill(&handle, (0..8160).map(|n| n * 2731 % 8160));
    (0..4).for_each(|_| touch(&handle, (9000..9032).cycle().take(256)));
    resize(&handle, 32);
    assert!(store.0.runs.lock().iter().all(|&(_, pages)| pages == 32));
    assert_filled(&handle, 0..8160);
}

#[test]
fn no_more_pages_move_than_the_pool_will_hold() {
    let (pool, handle, store) = pool(4096);
    let (other, mut next) = (pool.attach(store).unwrap(), 10_000..);
    touch(&handle, 0..4096);
    // Pages in the tail turn hot after the ranking, while new ones take the frames meant for them.
    let report = handle.resize(Frames(16), Duration::ZERO, |_| {
        (0..3).for_each(|_| touch(&other, 3000..4096));
        touch(&other, next.by_ref().take(16));
        ControlFlow::Continue(())
    });
    assert!((1..=16).contains(&report.as_ref().unwrap().pages_moved), "{report:?}");
}

#[test]
fn hot_pages_survive_when_others_take_every_vacancy_after_the_ranking() {
    let (pool, handle, store) = pool(8192);
    let other = pool.attach(store).unwrap();
    touch(&handle, 0..8192);
    (0..4).for_each(|_| touch(&handle, 1024..1536));
    let mut upstarts = Some(7168..8192);
    let observe = |progress: &Progress| {
        touch(&other, upstarts.take_if(|_| progress.phase == Phase::Moving).into_iter().flatten());
        ControlFlow::Continue(())
    };
    handle.resize(Frames(1024), Duration::ZERO, observe).unwrap();
    assert_eq!(reads_during(&pool, || touch(&handle, 1024..1536)), 0);
}

#[test]
fn a_busy_partition_costs_no_hot_page_of_another() {
    let limited = Limited::full_pool(HugePages::Off, |_| true);
    let (active, mut held) = (limited.handle.me.enter(), None);
    let observe = |progress: &Progress| {
        held = None;
        if progress.phase == Phase::Writing {
            held = Some(table::Partition::of_bucket(&active, 0));
        }
        true
    };
    limited.shrink(observe).unwrap();
    drop(held);
    drop(active);
    limited.assert_nothing_is_lost();
}

#[test]
fn the_memory_of_clean_pages_goes_back_before_anything_is_written() {
    for huge_pages in [HugePages::Off, HugePages::Try] {
        let limited = Limited::full_pool(huge_pages, |&block| (2048..3072).contains(&block));
        // The 8MB that stay have room for the hot pages and half of the dirty ones.
        assert_eq!(limited.held_before_writing(), 12 * MB);
        assert_eq!(limited.store.0.uncached_pages.load(Relaxed), 0);
        limited.assert_nothing_is_lost();
    }
}

#[test]
fn when_memory_is_short_scattered_dirty_pages_hold_none_back_and_bypass_the_cache() {
    for huge_pages in [HugePages::Off, HugePages::Try] {
        let limited = Limited::full_pool(huge_pages, |block| block % 4 == 1);
        limited.set_short(true);
        let written = limited.pool.stats().writes;
        // 16MB are dirty and 4MB hot.
        assert_eq!(limited.held_before_writing(), 20 * MB);
        let written = limited.pool.stats().writes - written;
        assert_eq!((limited.store.0.uncached_pages.load(Relaxed), written), (1536, 1536));
        limited.assert_nothing_is_lost();
    }
}

#[test]
fn memory_goes_back_between_writes_when_every_page_is_dirty() {
    let limited = Limited::full_pool(HugePages::Off, |_| true);
    let mut held = Vec::new();
    let observe = |progress: &Progress| {
        held.extend((progress.phase == Phase::Writing).then(|| limited.held() / MB));
        true
    };
    limited.shrink(observe).unwrap();
    assert_eq!(held, [64, 56, 48, 40, 32, 24, 16, 8]);
    limited.assert_nothing_is_lost();
}

#[test]
fn a_participant_that_sleeps_on_a_page_holds_back_only_its_extent() {
    let limited = Limited::full_pool(HugePages::Off, |_| false);
    let sleeper = limited.pool.attach(limited.store.clone()).unwrap();
    let (guard, mut least) = (sleeper.read(id(5001)).unwrap(), u64::MAX);
    let result = limited.shrink(|_| {
        least = least.min(limited.held());
        true
    });
    assert!(matches!(result, Err(ResizeError::TimedOut { .. })), "{result:?}");
    assert_eq!((least, limited.held(), get(&guard)), (10 * MB, 64 * MB, 5002));
    drop(guard);
    limited.assert_nothing_is_lost();
}

#[test]
fn a_shrink_that_is_cancelled_at_any_report_leaves_the_whole_pool() {
    let mut cancelled_in = Vec::new();
    for reports in (0..).step_by(3) {
        let limited = Limited::full_pool(HugePages::Try, |block| block % 2000 < 300);
        let mut left = 0..=reports;
        let result = limited.shrink(|progress| {
            cancelled_in.extend((left.next() == Some(reports)).then_some(progress.phase));
            !left.is_empty()
        });
        if result.is_ok() {
            break;
        }
        assert_eq!((limited.held(), limited.pool.sizes().active), (64 * MB, Frames(8192)));
        limited.assert_nothing_is_lost();
        assert_eq!(reads_during(&limited.pool, || touch(&limited.handle, 0..8192)), 0);
    }
    let phases = [Phase::Ranking, Phase::Moving, Phase::Writing];
    assert!(phases.iter().all(|phase| cancelled_in.contains(phase)), "{cancelled_in:?}");
}

#[test]
fn an_undo_takes_no_memory_past_the_limit_and_any_later_resize_mends_the_pool() {
    for next in [8192, 10_000, 5000, 1024, 512] {
        let limited = Limited::full_pool(HugePages::Try, |_| false);
        limited.set_short(true);
        let result = limited.shrink(|_| limited.held() > 32 * MB);
        assert!(matches!(result, Err(ResizeError::Cancelled)), "{result:?}");
        let Sizes { active, current, .. } = limited.pool.sizes();
        assert_eq!((active, current, limited.held()), (Frames(1024), Frames(8192), 32 * MB));
        limited.assert_nothing_is_lost();
        assert_eq!(limited.held(), 32 * MB);

        limited.set_short(false);
        resize(&limited.handle, next);
        assert_eq!(limited.pool.sizes().active, Frames(next));
        assert_eq!(limited.held(), limited.pool.segments()[0].size);
        assert_eq!(limited.handle.audit(), Ok(()));
        assert_filled(&limited.handle, 0..8192);
    }
}

#[test]
fn memory_that_a_failed_resize_has_restored_is_used() {
    let limited = Limited::full_pool(HugePages::Off, |_| false);
    limited.set_short(true);
    limited.shrink(|_| limited.held() > 32 * MB).unwrap_err();
    let used = Limited::LIMIT - 100 * MB;
    fs::write(limited.cgroup.path().join("memory.current"), used.to_string()).unwrap();
    let result = resize_within(&limited.handle, 30_000, Duration::ZERO);
    assert!(matches!(result, Err(ResizeError::Memory(_))), "{result:?}");
    assert_eq!((limited.held(), limited.pool.sizes().active), (64 * MB, Frames(8192)));
    limited.assert_nothing_is_lost();
}

#[test]
fn a_helper_writes_only_losers_and_only_while_memory_is_not_short() {
    for is_short in [false, true] {
        let limited = Limited::full_pool(HugePages::Off, |_| true);
        let helper = limited.pool.attach(limited.store.clone()).unwrap();
        limited.set_short(is_short);
        let before = limited.pool.stats().writes;
        let help = |progress: &Progress| {
            assert_eq!(helper.help_shrink().unwrap(), progress.wants_help);
            while helper.help_shrink().unwrap() {}
            true
        };
        let report = limited.shrink(help).unwrap();
        assert_eq!(report.pages_written, 7168);
        assert_eq!(limited.pool.stats().writes - before, 7168);
        assert_eq!(helper.stats().writes > 6000, !is_short, "{:?}", helper.stats());
        assert_eq!(helper.stats().writes == 0, is_short);
        limited.assert_nothing_is_lost();
    }
}

#[test]
fn a_helper_finds_no_work_after_a_shrink_is_cancelled() {
    let limited = Limited::full_pool(HugePages::Off, |_| true);
    assert!(limited.shrink(|progress| progress.phase != Phase::Writing).is_err());
    assert!(!limited.handle.help_shrink().unwrap());
    limited.assert_nothing_is_lost();
}
