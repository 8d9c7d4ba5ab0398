//! What each process is and does, for others to see.
//!
//! A slot has one writer, its process. Readers take no lock, so one that is stopped holds nobody up.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64, fence};
use std::time::{Duration, SystemTime};
use std::{io, thread};

use zerocopy::FromZeros;

use super::slots::BackendType;
use crate::runtime::SlotId;
use crate::shmem::{Arena, Shared};
use crate::sql::Role;
use crate::sql::types::timestamp_from;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendState {
    Idle,
    Active,
    IdleInTransaction,
    IdleInFailedTransaction,
}

impl BackendState {
    const ALL: [Self; 4] =
        [Self::Idle, Self::Active, Self::IdleInTransaction, Self::IdleInFailedTransaction];

    pub fn name(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Active => "active",
            Self::IdleInTransaction => "idle in transaction",
            Self::IdleInFailedTransaction => "idle in transaction (aborted)",
        }
    }
}

/// Text cut to `WORDS` words, in atomics because a reader may overlap the writer.
#[derive(FromZeros)]
#[repr(C)]
struct AtomicText<const WORDS: usize> {
    length: AtomicU64,
    words: [AtomicU64; WORDS],
}

impl<const WORDS: usize> AtomicText<WORDS> {
    fn store(&self, text: &str) {
        let bytes = &text.as_bytes()[..text.floor_char_boundary(WORDS * 8)];
        let (whole, rest) = bytes.as_chunks();
        let mut last = [0; 8];
        last[..rest.len()].copy_from_slice(rest);
        for (word, chunk) in self.words.iter().zip(whole.iter().chain([&last])) {
            word.store(u64::from_ne_bytes(*chunk), Relaxed);
        }
        self.length.store(bytes.len() as u64, Relaxed);
    }

    fn load(&self) -> String {
        let bytes = self.words.iter().flat_map(|word| word.load(Relaxed).to_ne_bytes());
        let bytes: Vec<u8> = bytes.take(self.length.load(Relaxed) as usize).collect();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// One process's entry. Times are SQL timestamps, and zero stands for none.
#[derive(FromZeros)]
#[repr(C, align(64))]
pub struct Activity {
    /// Odd while the fields below are being changed.
    version: AtomicU64,
    /// Zero while the slot is empty or its client has yet to authenticate.
    pid: AtomicU32,
    kind: AtomicU32,
    state: AtomicU32,
    cancel_key: AtomicU32,
    role: AtomicU32,
    started: AtomicI64,
    transaction_started: AtomicI64,
    query_started: AtomicI64,
    state_changed: AtomicI64,
    /// Totals over all the sessions that have had this slot.
    commits: AtomicU64,
    rollbacks: AtomicU64,
    /// The time that they have been active, up to `state_changed`.
    busy_micros: AtomicU64,
    user: AtomicText<8>,
    application: AtomicText<8>,
    address: AtomicText<9>,
    query: AtomicText<128>,
}

/// A copy of an [`Activity`].
pub struct ActivitySnapshot {
    pub pid: u32,
    pub kind: BackendType,
    pub state: BackendState,
    pub role: u32,
    pub started: i64,
    pub transaction_started: i64,
    pub query_started: i64,
    pub state_changed: i64,
    pub user: String,
    pub application: String,
    pub address: Option<SocketAddr>,
    pub query: String,
}

fn now() -> i64 {
    timestamp_from(SystemTime::now())
}

impl Activity {
    fn change(&self, change: impl FnOnce()) {
        let version = self.version.load(Relaxed);
        self.version.store(version + 1, Relaxed);
        fence(Release);
        change();
        self.version.store(version + 2, Release);
    }

    pub fn appear(&self, pid: u32, kind: BackendType) {
        self.change(|| self.reset(pid, kind));
    }

    pub fn appear_as_client(&self, pid: u32, role: &Role, address: Option<SocketAddr>, key: u32) {
        self.change(|| {
            self.cancel_key.store(key, Relaxed);
            self.role.store(role.oid, Relaxed);
            self.user.store(&role.name);
            self.address.store(&address.map(|address| address.to_string()).unwrap_or_default());
            self.reset(pid, BackendType::Client);
        });
    }

    fn reset(&self, pid: u32, kind: BackendType) {
        let now = now();
        self.kind.store(kind as u32, Relaxed);
        self.enter(BackendState::Idle, now);
        self.started.store(now, Relaxed);
        self.transaction_started.store(0, Relaxed);
        self.query_started.store(0, Relaxed);
        self.query.store("");
        self.pid.store(pid, Release);
    }

    pub fn disappear(&self) {
        self.change(|| {
            self.enter(BackendState::Idle, now());
            self.pid.store(0, Relaxed);
        });
    }

    fn enter(&self, state: BackendState, now: i64) {
        self.busy_micros.store(self.busy_micros_at(now), Relaxed);
        self.state.store(state as u32, Relaxed);
        self.state_changed.store(now, Relaxed);
    }

    fn busy_micros_at(&self, now: i64) -> u64 {
        let is_active = self.state.load(Relaxed) == BackendState::Active as u32;
        let running = if is_active { now - self.state_changed.load(Relaxed) } else { 0 };
        self.busy_micros.load(Relaxed) + running.max(0).cast_unsigned()
    }

    pub fn set_application(&self, name: &str) {
        self.change(|| self.application.store(name));
    }

    pub fn begin_query(&self, text: &str) {
        let now = now();
        self.change(|| {
            self.enter(BackendState::Active, now);
            self.query.store(text);
            self.query_started.store(now, Relaxed);
            if self.transaction_started.load(Relaxed) == 0 {
                self.transaction_started.store(now, Relaxed);
            }
        });
    }

    pub fn go_idle(&self, state: BackendState) {
        let now = now();
        self.change(|| {
            self.enter(state, now);
            if state == BackendState::Idle {
                self.transaction_started.store(0, Relaxed);
            }
        });
    }

    pub fn count_transaction(&self, committed: bool) {
        let counter = if committed { &self.commits } else { &self.rollbacks };
        counter.store(counter.load(Relaxed) + 1, Relaxed);
    }

    fn snapshot(&self) -> Option<ActivitySnapshot> {
        // A writer that is stopped in mid-change must not hang the reader, who then settles for a
        // mixture of old and new.
        let mut retries = 100;
        loop {
            let version = self.version.load(Acquire);
            let snapshot = self.copy();
            fence(Acquire);
            if retries == 0 || version.is_multiple_of(2) && self.version.load(Relaxed) == version {
                return snapshot;
            }
            retries -= 1;
            thread::yield_now();
        }
    }

    fn copy(&self) -> Option<ActivitySnapshot> {
        let pid = self.pid.load(Acquire);
        (pid != 0).then(|| ActivitySnapshot {
            pid,
            kind: BackendType::ALL[self.kind.load(Relaxed) as usize],
            state: BackendState::ALL[self.state.load(Relaxed) as usize],
            role: self.role.load(Relaxed),
            started: self.started.load(Relaxed),
            transaction_started: self.transaction_started.load(Relaxed),
            query_started: self.query_started.load(Relaxed),
            state_changed: self.state_changed.load(Relaxed),
            user: self.user.load(),
            application: self.application.load(),
            address: self.address.load().parse().ok(),
            query: self.query.load(),
        })
    }
}

/// An [`Activity`] for each process slot.
#[derive(Clone)]
pub struct ActivityTable(Shared<[Activity]>);

impl ActivityTable {
    pub fn new(arena: &Arena, slots: usize) -> io::Result<Self> {
        arena.zeroed(slots).map(Self)
    }

    pub fn slot(&self, slot: SlotId) -> &Activity {
        &self.0[slot.0 as usize]
    }

    pub fn snapshots(&self) -> impl Iterator<Item = ActivitySnapshot> {
        self.0.iter().filter_map(Activity::snapshot)
    }

    fn of(&self, pid: u32) -> Option<&Activity> {
        self.0.iter().find(|activity| pid != 0 && activity.pid.load(Acquire) == pid)
    }

    pub fn find(&self, pid: u32) -> Option<ActivitySnapshot> {
        self.of(pid)?.snapshot().filter(|snapshot| snapshot.pid == pid)
    }

    /// Whether `key` is the one that was given to the client of backend `pid`.
    pub fn is_cancel_key(&self, pid: u32, key: u32) -> bool {
        self.of(pid).is_some_and(|activity| {
            activity.kind.load(Relaxed) == BackendType::Client as u32
                && activity.cancel_key.load(Relaxed) == key
        })
    }

    /// The time that all sessions together have been active. A slot that is just changing may count a
    /// statement twice.
    pub fn busy_time(&self) -> Duration {
        let now = now();
        Duration::from_micros(self.0.iter().map(|activity| activity.busy_micros_at(now)).sum())
    }

    /// Commits and rollbacks.
    pub fn transactions(&self) -> (u64, u64) {
        let sum = |counter: fn(&Activity) -> &AtomicU64| {
            self.0.iter().map(|activity| counter(activity).load(Relaxed)).sum()
        };
        (sum(|activity| &activity.commits), sum(|activity| &activity.rollbacks))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_cut_between_characters() {
        let text = AtomicText::<2>::new_zeroed();
        for (stored, kept) in [("0123456789abcdefg", 16), ("0123456789abcdeé", 15), ("short", 5)] {
            text.store(stored);
            assert_eq!(text.load(), stored[..kept]);
        }
    }
}
