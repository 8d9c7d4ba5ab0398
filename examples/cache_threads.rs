//! A page cache over a file, resized while threads update its pages.

mod support;

use std::thread;

use support::{FileStore, Result, WORKERS};

fn main() -> Result<()> {
    let (pool, file) = &support::create()?;
    let handle = pool.attach(FileStore(file))?;
    thread::scope(|scope| {
        let workers: Vec<_> = (0..WORKERS)
            .map(|worker| scope.spawn(move || support::work(pool, file, worker)))
            .collect();
        support::resize_back_and_forth(&handle)?;
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| "a worker panicked")?)
    })?;
    support::verify(&handle)
}
