//! The pool on each kind of memory page.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::time::Duration;

use elasticbuf::pool::{
    Frames, Handle, HugePages, MemoryError, Page, PageId, PageKind, PageStore, Pool, PoolConfig,
    ResizeError,
};
use elasticbuf_harness::field;
use parking_lot::Mutex;

/// Both the switch for transparent huge pages and the count of hugetlb ones are shared.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

struct Numbered;

impl PageStore for Numbered {
    type Error = Infallible;

    fn read(&self, id: PageId, page: &mut Page) -> Result<(), Infallible> {
        page.fill(id.block as u8);
        Ok(())
    }

    fn write(&self, _: PageId, _: &mut [Page]) -> Result<(), Infallible> {
        Ok(())
    }
}

fn megabytes(count: u64) -> Frames {
    Frames::from_bytes(count << 20).unwrap()
}

fn config(huge_pages: HugePages) -> PoolConfig {
    PoolConfig::new(megabytes(3), megabytes(1 << 20)).huge_pages(huge_pages)
}

/// Resizes, has the audit check that all memory is backed, and then uses all of it.
fn resize(handle: &Handle<Numbered>, size: Frames) -> Result<(), ResizeError<Infallible>> {
    handle.resize(size, Duration::from_secs(60), |_| ControlFlow::Continue(()))?;
    handle.audit().unwrap();
    for block in 0..size.get() {
        assert_eq!(handle.read(PageId { file: 0, block }).unwrap()[8191], block as u8);
    }
    Ok(())
}

fn huge_mapped_kilobytes() -> u64 {
    field("/proc/self/smaps_rollup", "ShmemPmdMapped:")
}

/// With this set, the kernel refuses `MADV_COLLAPSE` just as one that lacks it does.
fn refuse_collapse(refuse: bool) {
    nix::sys::prctl::set_thp_disable(refuse).unwrap();
}

#[test]
fn small_pages_stand_in_where_collapsing_is_refused() {
    let _turn = ONE_AT_A_TIME.lock();
    let made_before = Pool::new(config(HugePages::Try)).unwrap();
    refuse_collapse(true);
    let made_after = Pool::new(config(HugePages::Try)).unwrap();
    assert_eq!(made_after.page_kind(), PageKind::Small);
    for pool in [made_before, made_after] {
        let handle = pool.attach(Numbered).unwrap();
        [37, 5].into_iter().for_each(|size| resize(&handle, megabytes(size)).unwrap());
    }
    refuse_collapse(false);
}

#[test]
#[ignore = "needs a kernel with MADV_COLLAPSE"]
fn collapsed_pages_are_mapped_as_huge_ones() {
    let _turn = ONE_AT_A_TIME.lock();
    let pool = Pool::new(config(HugePages::Try)).unwrap();
    assert_eq!(pool.page_kind(), PageKind::Transparent);
    let handle = pool.attach(Numbered).unwrap();
    resize(&handle, megabytes(64)).unwrap();
    assert!(huge_mapped_kilobytes() >= 32 << 10);
    resize(&handle, megabytes(5)).unwrap();
    assert!(huge_mapped_kilobytes() <= 10 << 10);
}

#[test]
#[ignore = "needs 32 hugetlb pages that nothing else is using"]
fn hugetlb_pages_are_taken_and_returned_exactly() {
    let _turn = ONE_AT_A_TIME.lock();
    let free = || field("/proc/meminfo", "HugePages_Free:");
    let (config, free_before) = (config(HugePages::On), free());
    let pool = Pool::new(config.clone()).unwrap();
    assert_eq!(pool.page_kind(), PageKind::Hugetlb);
    let handle = pool.attach(Numbered).unwrap();
    for size in [megabytes(41), Frames::MIN, megabytes(7)] {
        resize(&handle, size).unwrap();
        assert_eq!(free_before - free(), config.hugetlb_pages(size).unwrap());
    }

    let free_at_rest = free();
    let refusal = resize(&handle, megabytes(2 * free_before + 2));
    assert!(matches!(
        refusal,
        Err(ResizeError::Memory(MemoryError::Exhausted { resource: "hugetlb pages", .. }))
    ));
    assert_eq!((free(), pool.size()), (free_at_rest, megabytes(7)));
}

#[test]
#[ignore = "needs 32 hugetlb pages that nothing else is using"]
fn hugetlb_is_tried_only_if_it_covers_the_maximum() {
    let _turn = ONE_AT_A_TIME.lock();
    let kind = |max| Pool::new(PoolConfig::new(Frames::MIN, megabytes(max))).unwrap().page_kind();
    assert_eq!(kind(16), PageKind::Hugetlb);
    assert_ne!(kind(1 << 20), PageKind::Hugetlb);
}
