//! The part of a pool whose size never changes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use nix::sys::signal::Signal;
use zerocopy::FromZeros;

use super::advice::{Histogram, Sampler};
use super::config::{PoolConfig, PoolError};
use super::frame::Tick;
use super::geometry::{FrameId, Frames};
use super::layout::Layout;
use super::memory::PoolMemory;
use super::replacement::Hands;
use super::table::TableState;
use super::writeback::RUN_PAGES;
use super::{MAX_PINS, PAGE_SIZE, Page};
use crate::ipc::{self, EventCount, Mutex, Roster};
use crate::shmem::{Arena, MemoryError, SegmentStats, Shared};
use crate::sizing::MemoryLimits;

/// Keeps a value that is often written off its neighbours' cache line.
#[derive(Default)]
#[repr(C, align(64))]
pub struct Padded<T>(pub T);

#[derive(Default)]
#[repr(C)]
pub struct PoolControl {
    pub table: TableState,
    pub hands: Hands,
    pub tick: Padded<AtomicU32>,
    /// How many participants hold a permit (rule 6).
    pub admitted: Padded<AtomicU32>,
    pub permit_freed: EventCount,
    pub write_ended: Padded<EventCount>,
    /// The pid that is resizing, or zero. Taking it gives the right to publish.
    pub resizer: AtomicU32,
    /// How many resizes have ended, one way or another.
    pub resizes: AtomicU64,
}

/// What one participant shows the others. Only its owner writes it.
#[derive(FromZeros)]
#[repr(C, align(64))]
pub struct ParticipantSlot {
    /// One more than each pinned frame's number, so that a resize can name who is in its way.
    pub pins: [AtomicU32; MAX_PINS],
    /// The counts carry on from one owner to the next.
    pub hits: SlotCounter,
    /// Hits and reads that were not in bulk.
    pub references: SlotCounter,
    pub reads: SlotCounter,
    pub writes: SlotCounter,
    pub evictions: SlotCounter,
}

impl ParticipantSlot {
    pub fn pins(&self, frame: FrameId) -> bool {
        self.pins.iter().any(|pin| pin.load(Relaxed) == frame.0 + 1)
    }
}

/// A count with one writer, which therefore needs no atomic addition.
#[derive(FromZeros)]
#[repr(transparent)]
pub struct SlotCounter(AtomicU64);

impl SlotCounter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Returns the new count.
    #[inline]
    pub fn add(&self, amount: u64) -> u64 {
        let count = self.0.load(Relaxed) + amount;
        self.0.store(count, Relaxed);
        count
    }
}

/// What a pool has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Pages that were found cached.
    pub hits: u64,
    /// Pages read from the store.
    pub reads: u64,
    /// Pages written to the store.
    pub writes: u64,
    /// Pages dropped to make room or to shrink.
    pub evictions: u64,
}

pub struct Core {
    pub memory: Arc<PoolMemory>,
    pub roster: Arc<Roster>,
    pub control: Shared<PoolControl>,
    /// Indexed by slot.
    pub slots: Shared<[ParticipantSlot]>,
    pub histogram: Shared<Histogram>,
    pub sampler: Shared<Mutex<Sampler>>,
    /// Where a shrink copies pages to write them. It has its memory from the start, so that a shrink
    /// need not ask for any when there is none.
    pub shrink_copies: Shared<Mutex<[Page; RUN_PAGES]>>,
    pub max: Frames,
    arena: Arena,
}

impl Core {
    pub fn new(config: &PoolConfig, signal: Option<Signal>) -> Result<Self, PoolError> {
        if config.initial > config.max {
            return Err(PoolError::AboveMaximum { initial: config.initial, max: config.max });
        }
        let failed = MemoryError::system("lay out");
        let slots_bytes =
            config.participants.saturating_mul(size_of::<ParticipantSlot>() + Roster::SLOT_BYTES);
        let fixed_bytes = size_of::<PoolControl>()
            + size_of::<Histogram>()
            + size_of::<Mutex<Sampler>>()
            + size_of::<Mutex<[Page; RUN_PAGES]>>()
            + 2 * PAGE_SIZE;
        let arena = Arena::with_capacity("control", slots_bytes.saturating_add(fixed_bytes))?;

        let memory = Arc::new(PoolMemory::new(config)?);
        let mappings = Arc::clone(&memory);
        let remap =
            move |from, to| mappings.remap(Layout::from(from).mapped, Layout::from(to).mapped);
        let roster =
            Roster::new(&arena, config.participants, signal, Box::new(remap)).map_err(&failed)?;
        let control = arena.place(PoolControl::default()).map_err(&failed)?;
        let slots = arena.zeroed(config.participants).map_err(&failed)?;

        let horizon =
            Frames::from_bytes(MemoryLimits::new(config.cgroup.as_deref()).read().limit_bytes)
                .map_or(config.max, |limit| limit.min(config.max));
        let histogram = arena.place(Histogram::new(horizon)).map_err(&failed)?;
        let sampler = ipc::zeroed_mutex(&arena).map_err(&failed)?;
        let shrink_copies = ipc::zeroed_mutex::<[Page; RUN_PAGES]>(&arena).map_err(&failed)?;
        shrink_copies.lock().iter_mut().for_each(|page| page.fill(0));

        control.table.start_with(config.initial.buckets());
        roster.publish(Layout::steady(config.initial, config.participants).into());
        Ok(Self {
            memory,
            roster: Arc::new(roster),
            control,
            slots,
            histogram,
            sampler,
            shrink_copies,
            max: config.max,
            arena,
        })
    }

    #[inline]
    pub fn now(&self) -> Tick {
        Tick(self.control.tick.0.load(Relaxed))
    }

    /// The latest layout published.
    pub fn layout(&self) -> Layout {
        self.roster.latest().1.into()
    }

    pub fn segments(&self) -> Vec<SegmentStats> {
        self.memory.stats(self.max).map(|(stats, _)| stats).chain([self.arena.stats()]).collect()
    }

    pub fn stats(&self) -> Stats {
        let sum = |counter: fn(&ParticipantSlot) -> &SlotCounter| {
            self.slots.iter().map(|slot| counter(slot).get()).sum()
        };
        Stats {
            hits: sum(|slot| &slot.hits),
            reads: sum(|slot| &slot.reads),
            writes: sum(|slot| &slot.writes),
            evictions: sum(|slot| &slot.evictions),
        }
    }

    /// Hits and reads, over all handles.
    pub fn references(&self) -> u64 {
        let Stats { hits, reads, .. } = self.stats();
        hits + reads
    }

    /// The pid of someone who has the frame pinned.
    pub fn holder_of(&self, frame: FrameId) -> Option<u32> {
        self.roster.pid(self.slots.iter().position(|slot| slot.pins(frame))?)
    }
}
