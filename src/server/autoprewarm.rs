//! Loading the pages that were cached before the start. The background writer does it, while clients
//! are served: it has nothing else to do until the pool is full.

use std::time::{Duration, Instant};

use elasticbuf_core::jobs::Mailbox;

use super::child::Child;
use super::interrupts::check_termination;
use super::pool_setup::frames;
use crate::pool::Pool;
use crate::storage::StorageHandle;

const NAP: Duration = Duration::from_millis(5);
/// How long to wait for a grow on demand to back more frames.
const BACKING_PATIENCE: Duration = Duration::from_secs(5);

/// Fills only free frames, so it never displaces what clients have read.
pub fn run(child: &Child, storage: &StorageHandle, pool: &Pool, mailbox: &Mailbox) {
    let (hot_pages, started) = (storage.hot_pages(), Instant::now());
    let is_wanted = child.settings().autoprewarm() && !hot_pages.is_loaded();
    let runs = if is_wanted {
        hot_pages.runs(frames(mailbox.shared_buffers.sizes().settled))
    } else {
        Vec::new()
    };
    let mut pages = 0;
    for run in runs {
        child.catch_up(storage);
        if !wait_for_free_frames(child, pool, mailbox) {
            break;
        }
        match hot_pages.load(&run, pool.free_frames()) {
            Ok(loaded) => pages += loaded,
            Err(_) if check_termination().is_err() => break,
            // A client that needs the page will be told.
            Err(error) => tracing::debug!("autoprewarm: {error}"),
        }
    }
    if check_termination().is_ok() {
        hot_pages.note_loaded();
    }
    if pages > 0 {
        tracing::info!("autoprewarm loaded {pages} pages in {:.1?}", started.elapsed());
    }
}

/// False if there are none, and the pool is not about to get more.
fn wait_for_free_frames(child: &Child, pool: &Pool, mailbox: &Mailbox) -> bool {
    let started = Instant::now();
    loop {
        let (is_starting, sizes) = (mailbox.start_up().is_some(), pool.sizes());
        let free = pool.free_frames();
        // While more is coming, a whole run is worth waiting for.
        if free >= u32::BITS || !(is_starting || sizes.current < sizes.size) {
            return free > 0;
        }
        if check_termination().is_err() || !is_starting && started.elapsed() >= BACKING_PATIENCE {
            return false;
        }
        child.sleep_until(Instant::now() + NAP);
    }
}
