//! The list of running transactions. It is changed under a lock, and mostly read without.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::{hint, io};

use super::seqlock::SequenceNumber;
use crate::ipc::Mutex;
use crate::shmem::{Arena, Shared};
use crate::storage::xid::{Xid, XidRange};

/// A reader that meets a writer so often takes the lock, since that writer may have lost its processor.
const UNLOCKED_READS: u32 = 16;

#[derive(Clone, Copy)]
pub struct RunningXids {
    pub xids: XidRange,
    pub slot: u32,
}

type RunningEntry = [AtomicU64; 4];

fn decode(entry: &RunningEntry) -> RunningXids {
    let [transaction, start, end, slot] = entry.each_ref().map(|word| word.load(Relaxed));
    let xids = XidRange { transaction: Xid(transaction), start: Xid(start), end: Xid(end) };
    RunningXids { xids, slot: slot as u32 }
}

fn encode(entry: &RunningEntry, RunningXids { xids, slot }: RunningXids) {
    let words = [xids.transaction.0, xids.start.0, xids.end.0, slot.into()];
    entry.iter().zip(words).for_each(|(word, value)| word.store(value, Relaxed));
}

/// All of it changes under `writing`, within a write of `sequence`.
#[derive(Default)]
struct RunningHead {
    writing: Mutex<()>,
    sequence: SequenceNumber,
    len: AtomicUsize,
    next_xid: AtomicU64,
    /// Counts transactions that have ended.
    completions: AtomicU64,
}

pub struct RunningList {
    head: Shared<RunningHead>,
    /// In order of id.
    entries: Shared<[RunningEntry]>,
}

/// The list as a reader sees it. It may be torn, and what was made of it is then thrown away.
pub struct RunningView<'a>(&'a [RunningEntry]);

impl RunningView<'_> {
    pub fn iter(&self) -> impl Iterator<Item = RunningXids> {
        self.0.iter().map(decode)
    }

    fn place_of(&self, xid: Xid) -> usize {
        self.0.partition_point(|entry| decode(entry).xids.end <= xid)
    }

    pub fn find(&self, xid: Xid) -> Option<RunningXids> {
        self.0.get(self.place_of(xid)).map(decode).filter(|entry| entry.xids.contains(xid))
    }
}

impl RunningList {
    pub fn new(arena: &Arena, capacity: usize) -> io::Result<Self> {
        Ok(Self { head: arena.place(RunningHead::default())?, entries: arena.zeroed(capacity)? })
    }

    pub fn next_xid(&self) -> Xid {
        Xid(self.head.next_xid.load(Relaxed))
    }

    pub fn completions(&self) -> u64 {
        self.head.completions.load(SeqCst)
    }

    fn view(&self) -> RunningView<'_> {
        RunningView(&self.entries[..self.head.len.load(Relaxed)])
    }

    /// What `read` makes of one state of the list and its counters. It may be called several times.
    #[inline]
    pub fn read<T>(&self, read: impl Fn(RunningView<'_>) -> T) -> T {
        for _ in 0..UNLOCKED_READS {
            match self.head.sequence.try_read(|| read(self.view())) {
                Some(result) => return result,
                None => hint::spin_loop(),
            }
        }
        let _writing = self.head.writing.lock();
        read(self.view())
    }

    fn write<T>(&self, change: impl FnOnce() -> T) -> T {
        let _writing = self.head.writing.lock();
        self.head.sequence.write(change)
    }

    pub fn resume(&self, next: Xid) {
        self.write(|| {
            self.head.next_xid.store(next.0, Relaxed);
            self.head.completions.fetch_add(1, SeqCst);
        });
    }

    /// Gives out the next `count` ids, to `transaction` or else to a new one.
    pub fn add(&self, slot: u32, transaction: Option<Xid>, count: u64) -> XidRange {
        self.write(|| {
            let (start, len) = (self.next_xid(), self.head.len.load(Relaxed));
            let (transaction, end) = (transaction.unwrap_or(start), Xid(start.0 + count));
            let xids = XidRange { transaction, start, end };
            encode(&self.entries[len], RunningXids { xids, slot });
            self.head.len.store(len + 1, Relaxed);
            self.head.next_xid.store(end.0, Relaxed);
            xids
        })
    }

    /// Takes all the ranges of one transaction out in one step.
    pub fn remove(&self, ranges: impl Iterator<Item = XidRange>) {
        self.write(|| {
            for range in ranges {
                let list = self.view();
                assert!(list.find(range.start).is_some(), "a transaction ends once");
                for pair in list.0[list.place_of(range.start)..].windows(2) {
                    encode(&pair[0], decode(&pair[1]));
                }
                self.head.len.store(list.0.len() - 1, Relaxed);
            }
            self.head.completions.fetch_add(1, SeqCst);
        });
    }
}
