//! A pool that chooses its own size: it grows to hold a working set, and shrinks when that does.

use std::convert::Infallible;
use std::error::Error;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use elasticbuf::pool::{Frames, Page, PageId, PageStore, Pool, PoolConfig};
use elasticbuf::sizing::{AUTOSIZE_INTERVAL, AutosizeConfig, Autosizer, format_size};

/// A store in which every page is zeroes.
struct Zeroes;

impl PageStore for Zeroes {
    type Error = Infallible;

    fn read(&self, _: PageId, page: &mut Page) -> Result<(), Infallible> {
        page.fill(0);
        Ok(())
    }

    fn write(&self, _: PageId, _: &mut [Page]) -> Result<(), Infallible> {
        Ok(())
    }
}

fn frames(bytes: u64) -> Result<Frames, &'static str> {
    Frames::from_bytes(bytes).ok_or("not a possible size")
}

fn main() -> Result<(), Box<dyn Error>> {
    let (min, max) = (4 << 20, 1 << 30);
    let pool = Pool::new(PoolConfig::new(frames(min)?, frames(max)?))?;
    let handle = pool.attach(Zeroes)?;
    let config = AutosizeConfig::new(min, max, Duration::from_secs(2));
    let mut autosizer = Autosizer::new(pool.monitor(), &config);

    for working_set in [frames(32 << 20)?, frames(8 << 20)?] {
        println!("reading {working_set} at random");
        for _ in 0..8 {
            let due = Instant::now() + AUTOSIZE_INTERVAL;
            while Instant::now() < due {
                handle.read(PageId { file: 0, block: fastrand::u32(..working_set.get()) })?;
            }
            if let Some(decision) = autosizer.step(&config) {
                println!("  to {}: {}", format_size(decision.target_bytes), decision.reason);
                let target = frames(decision.target_bytes)?;
                handle.resize(target, Duration::from_secs(10), |_| ControlFlow::Continue(()))?;
                autosizer.resized();
            }
        }
    }
    Ok(())
}
