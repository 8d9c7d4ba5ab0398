//! What sessions tell autosize before they need it. They take no lock, and allocate nothing.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use crate::ipc::EventCount;

/// How long a session waits for the resizer, which may be stopped or have ended.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct SessionClaims {
    /// Private memory, for which the pool shrinks.
    pub memory: Claims,
    /// Buffers that may be pinned, for which it grows.
    pub pins: Claims,
    /// The resizer has no timer running that would notice a statement soon enough.
    is_listening: AtomicBool,
}

impl SessionClaims {
    /// Says that a statement begins.
    #[inline]
    pub fn announce_statement(&self, wake_resizer: impl FnOnce()) {
        if self.is_listening.load(Relaxed) && self.is_listening.swap(false, SeqCst) {
            wake_resizer();
        }
    }

    pub(super) fn listen(&self, is_listening: bool) {
        self.is_listening.store(is_listening, SeqCst);
    }

    pub(super) fn is_listening(&self) -> bool {
        self.is_listening.load(SeqCst)
    }

    /// For as long as the resizer could not answer.
    pub(super) fn grant_all(&self) {
        self.memory.grant(None);
        self.pins.grant(None);
    }
}

/// A sum over all sessions, in bytes, and how far it may rise before the pool has to change.
#[repr(align(64))]
pub struct Claims {
    total: AtomicU64,
    granted: AtomicU64,
    answered: EventCount,
}

impl Default for Claims {
    fn default() -> Self {
        Self { total: 0.into(), granted: u64::MAX.into(), answered: EventCount::default() }
    }
}

impl Claims {
    /// Returns once the pool has made room, or has done all that it can.
    pub fn add(&self, bytes: u64, wake_resizer: impl FnOnce()) {
        let own_total = self.total.fetch_add(bytes, SeqCst) + bytes;
        // Later claims must not hold this one up, and those that have ended make room for it.
        let is_granted = || own_total.min(self.total()) <= self.granted.load(SeqCst);
        if is_granted() {
            return;
        }
        wake_resizer();
        let deadline = Instant::now() + PATIENCE;
        loop {
            let seen = self.answered.observe();
            match deadline.checked_duration_since(Instant::now()) {
                _ if is_granted() => return,
                Some(left) => _ = self.answered.wait(seen, Some(left)),
                None => _ = self.grant(None),
            }
        }
    }

    pub fn remove(&self, bytes: u64) {
        self.total.fetch_sub(bytes, SeqCst);
        if self.granted.load(SeqCst) != u64::MAX {
            self.answered.notify_all();
        }
    }

    pub(super) fn total(&self) -> u64 {
        self.total.load(SeqCst)
    }

    /// Whether a session is waiting for an answer.
    pub fn is_exceeded(&self) -> bool {
        self.total() > self.granted.load(SeqCst)
    }

    /// Lets the total rise to so much, or to any. Returns whether it is within that: a claim that this
    /// misses sees the new bound.
    pub(super) fn grant(&self, total: Option<u64>) -> bool {
        self.granted.store(total.unwrap_or(u64::MAX), SeqCst);
        self.answered.notify_all();
        !self.is_exceeded()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;
    use std::thread;

    use super::*;

    #[test]
    fn a_claim_beyond_the_grant_waits_for_a_larger_one_or_for_another_to_end() {
        let answers: [fn(&Claims); 2] = [|it| _ = it.grant(Some(120)), |it| it.remove(60)];
        for answer in answers {
            let (claims, (wake, woken)) = (Claims::default(), mpsc::channel());
            claims.grant(Some(100));
            claims.add(60, || panic!("there is room"));
            thread::scope(|scope| {
                let session = scope.spawn(|| claims.add(60, move || wake.send(()).unwrap()));
                woken.recv().unwrap();
                assert!(claims.is_exceeded() && !session.is_finished());
                answer(&claims);
            });
            assert_ne!(claims.granted.load(SeqCst), u64::MAX, "it gave up waiting");
        }
    }

    #[test]
    fn a_resizer_that_does_not_answer_is_waited_for_once() {
        let claims = Claims::default();
        claims.grant(Some(0));
        claims.add(1, || {});
        claims.add(1, || panic!("it asked again"));
    }
}
