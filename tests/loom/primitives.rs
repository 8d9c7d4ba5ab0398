//! What `src/core/ipc` is built from, in loom's terms.

pub use loom::sync::atomic::{AtomicU32, AtomicU64, fence};

pub const SPINS: u32 = 1;
pub const MEETINGS_TO_BIAS: u32 = 1;
pub const BULLETIN_WORDS: usize = 3;

/// A futex as the kernel implements it: the word is compared under the lock that a waker takes.
pub mod futex {
    use std::sync::atomic::Ordering::Relaxed;
    use std::time::Duration;

    use loom::sync::{Condvar, Mutex};

    use super::AtomicU32;

    loom::lazy_static! {
        static ref QUEUE: (Mutex<()>, Condvar) = (Mutex::new(()), Condvar::new());
    }

    /// A timed wait always times out, and an untimed one never does, so that a lost wake-up shows
    /// as a deadlock. Each model sleeps on one word only.
    pub fn wait(word: &AtomicU32, expected: u32, timeout: Option<Duration>) -> bool {
        let queue = QUEUE.0.lock().unwrap();
        if word.load(Relaxed) != expected {
            return true;
        }
        if timeout.is_none() {
            drop(QUEUE.1.wait(queue).unwrap());
        }
        timeout.is_none()
    }

    pub fn wake_one(_: &AtomicU32) {
        let _queue = QUEUE.0.lock().unwrap();
        QUEUE.1.notify_one();
    }

    pub fn wake_all(_: &AtomicU32) {
        let _queue = QUEUE.0.lock().unwrap();
        QUEUE.1.notify_all();
    }
}
