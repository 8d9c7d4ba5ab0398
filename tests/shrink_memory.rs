//! The private memory that a shrink takes, as the allocator sees it.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::time::Duration;

use elasticbuf::pool::{Frames, Page, PageId, PageStore, Pool, PoolConfig};

thread_local! {
    static HELD: Cell<isize> = const { Cell::new(0) };
    static PEAK: Cell<isize> = const { Cell::new(0) };
}

struct PeakAllocator;

// SAFETY: it passes every call on unchanged.
unsafe impl GlobalAlloc for PeakAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        PEAK.set(PEAK.get().max(HELD.get()));
        // SAFETY: the caller's promises are the ones that `System` needs.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: as above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: PeakAllocator = PeakAllocator;

struct Nowhere;

impl PageStore for Nowhere {
    type Error = Infallible;

    fn read(&self, _: PageId, _: &mut Page) -> Result<(), Infallible> {
        Ok(())
    }

    fn write(&self, _: PageId, _: &mut [Page]) -> Result<(), Infallible> {
        Ok(())
    }
}

#[test]
fn a_shrink_of_a_full_and_dirty_pool_takes_a_few_kilobytes_whatever_its_size() {
    for frames in [4096, 65_536] {
        let size = Frames::new(frames).unwrap();
        let handle = Pool::new(PoolConfig::new(size, size)).unwrap().attach(Nowhere).unwrap();
        (0..frames).for_each(|block| handle.write(PageId { file: 1, block }).unwrap()[0] = 1);
        let before = HELD.get();
        PEAK.set(before);
        let target = Frames::new(frames / 4).unwrap();
        let report = handle.resize(target, Duration::ZERO, |_| ControlFlow::Continue(())).unwrap();
        assert_eq!(report.pages_written, u64::from(frames / 4 * 3));
        assert!(PEAK.get() - before < 32 << 10, "{} bytes for {size}", PEAK.get() - before);
    }
}
