//! Lets any number of processes wait for a condition that is kept elsewhere.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::time::Duration;

use super::primitives::{AtomicU32, fence, futex};

/// A waiter calls `observe`, tests its condition, then calls `wait`. Whoever makes the condition
/// true notifies afterwards, and a notification that comes after `observe` is never lost.
#[derive(Debug, Default)]
#[repr(C)]
pub struct EventCount {
    notifications: AtomicU32,
    sleepers: AtomicU32,
}

impl EventCount {
    pub fn observe(&self) -> u32 {
        self.notifications.load(Acquire)
    }

    /// Sleeps until a notification later than `seen`, the timeout or a signal. Returns false for the
    /// last two.
    pub fn wait(&self, seen: u32, timeout: Option<Duration>) -> bool {
        self.sleepers.fetch_add(1, Relaxed);
        // Pairs with the fence in `announce`: it sees this sleeper, or the kernel sees its count.
        fence(SeqCst);
        let woken = futex::wait(&self.notifications, seen, timeout);
        self.sleepers.fetch_sub(1, Relaxed);
        woken
    }

    pub fn notify_one(&self) {
        if self.announce() {
            futex::wake_one(&self.notifications);
        }
    }

    pub fn notify_all(&self) {
        if self.announce() {
            futex::wake_all(&self.notifications);
        }
    }

    /// Returns whether anyone may be asleep.
    fn announce(&self) -> bool {
        self.notifications.fetch_add(1, Release);
        fence(SeqCst);
        self.sleepers.load(Relaxed) > 0
    }
}
