//! An array of counters in shared memory that is resized while two threads add to it.

use std::error::Error;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use elasticbuf::segment::{ArrayError, HugePages, SharedArray};

fn main() -> Result<(), Box<dyn Error>> {
    // Room for 8 GB, none of which is memory yet.
    let array = SharedArray::<AtomicU64>::new(1 << 30, HugePages::Try)?;
    let mut handle = array.attach()?;
    handle.resize(1, Duration::ZERO)?;

    let done = AtomicBool::new(false);
    let (first, second) = (array.attach()?, array.attach()?);
    thread::scope(|scope| {
        for counter in [first, second] {
            let done = &done;
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    // The last element cannot be taken away while the view lives.
                    let view = counter.view();
                    view[view.len() - 1].fetch_add(1, Relaxed);
                }
            });
        }
        let resized = [8 << 20, 1000, 4 << 20, 1].into_iter().try_for_each(|len| {
            handle.resize(len, Duration::from_secs(10))?;
            println!("{len:>8} elements in {:>6} kB", array.segment().resident_size >> 10);
            Ok::<_, ArrayError>(())
        });
        done.store(true, Relaxed);
        Ok(resized?)
    })
}
