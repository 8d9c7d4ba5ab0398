//! Each three bytes are one operation on a pool, through its public interface. The pool must behave
//! like a map and pass its audit, also while its store fails and its resizes are cancelled.
#![no_main]

use std::cell::{Cell, RefCell};
use std::io;
use std::ops::ControlFlow;
use std::time::Duration;

use elasticbuf::pool::{
    Access, Frames, HugePages, Page, PageId, PageStore, Pool, PoolConfig, ResizeError,
};

/// Every byte of a page is the same, so the store keeps one for each of its 256 pages.
struct Store {
    fills: RefCell<[u8; 256]>,
    /// Calls left until one fails; zero for never.
    countdown: Cell<u8>,
    failed: Cell<bool>,
}

impl Store {
    fn call(&self) -> io::Result<()> {
        if self.countdown.replace(self.countdown.get().saturating_sub(1)) != 1 {
            return Ok(());
        }
        self.failed.set(true);
        Err(io::ErrorKind::Other.into())
    }
}

impl PageStore for Store {
    type Error = io::Error;

    fn read(&self, id: PageId, page: &mut Page) -> io::Result<()> {
        self.call().map(|()| page.fill(self.fills.borrow()[id.block as usize]))
    }

    fn write(&self, first: PageId, pages: &mut [Page]) -> io::Result<()> {
        self.call()?;
        for (block, page) in (first.block as usize..).zip(pages) {
            self.fills.borrow_mut()[block] = fill_of(page);
        }
        Ok(())
    }
}

fn fill_of(page: &Page) -> u8 {
    assert!(page[1..] == page[..page.len() - 1], "torn page");
    page[0]
}

fn id(block: u8) -> PageId {
    PageId { file: 1, block: block.into() }
}

fn frames(extra: u8) -> Frames {
    Frames::new(Frames::MIN.get() + u32::from(extra)).unwrap()
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let config = PoolConfig::new(frames(0), frames(u8::MAX)).huge_pages(HugePages::Off);
    let pool = Pool::new(config.participants(1)).unwrap();
    let store = Store { fills: [0; 256].into(), countdown: 0.into(), failed: false.into() };
    let handle = pool.attach(store).unwrap();
    let store = handle.store();
    let mut model = [0u8; 256];

    for &[op, a, b] in data.as_chunks().0 {
        let access = if op < 128 { Access::Normal } else { Access::Bulk };
        let succeeded = match op % 8 {
            0 => (a..=a.saturating_add(b % 32)).all(|block| {
                let page = handle.read_with(id(block), access);
                page.map(|page| assert_eq!(fill_of(&page), model[usize::from(block)])).is_ok()
            }),
            kind @ (1 | 2) => (a..=a.saturating_add(b % 32)).all(|block| {
                let page = match kind {
                    1 => handle.write_with(id(block), access),
                    _ => handle.create_with(id(block), access),
                };
                page.map(|mut page| page.fill(b)).map(|()| model[usize::from(block)] = b).is_ok()
            }),
            3 => handle.flush().map(|()| assert_eq!(*store.fills.borrow(), model)).is_ok(),
            4 => handle.clean_ahead(a.into()).is_ok(),
            5 => {
                handle.discard(|id| id.block >= a.into());
                model[a.into()..].copy_from_slice(&store.fills.borrow()[a.into()..]);
                true
            }
            6 => {
                let (before, mut patience) = (pool.size(), 0..b);
                let outcome = handle.resize(frames(a), Duration::ZERO, |_| match patience.next() {
                    Some(_) => ControlFlow::Continue(()),
                    None => ControlFlow::Break(()),
                });
                assert_eq!(pool.size(), if outcome.is_ok() { frames(a) } else { before });
                assert_eq!(handle.audit(), Ok(()));
                matches!(outcome, Ok(_) | Err(ResizeError::Cancelled))
            }
            _ => {
                store.countdown.set(a);
                true
            }
        };
        assert!(store.failed.take() || succeeded, "operation {op} failed on a working store");
    }
    store.countdown.set(0);
    handle.flush().unwrap();
    assert_eq!(*store.fills.borrow(), model);
    assert_eq!(handle.audit(), Ok(()));
});
