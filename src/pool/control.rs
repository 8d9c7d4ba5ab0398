//! The part of a pool whose size never changes.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::Signal;

use super::advice::{Histogram, Sampler};
use super::config::{DemandHook, PoolConfig, PoolError};
use super::cutoff::LoserWrites;
use super::demand::Demand;
use super::frame::Tick;
use super::geometry::{FrameId, Frames};
use super::hands::Hands;
use super::layout::{InFrames, Layout};
use super::memory::PoolMemory;
use super::page::{PAGE_SIZE, Page, RUN_PAGES};
use super::partitions::TableState;
use super::slot::{ParticipantSlot, Stats};
use crate::ipc::{self, EventCount, Mutex, Roster};
use crate::shmem::{Arena, SegmentStats, Shared, system_error};
use crate::sizing::MemoryLimits;
use crate::sys::cache::Padded;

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
    pub demand: Padded<Demand>,
    pub loser_writes: LoserWrites,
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
    pub on_demand: Option<DemandHook>,
    pub backing_step: Frames,
    arena: Arena,
}

impl Core {
    pub fn new(config: &PoolConfig, signal: Option<Signal>) -> Result<Self, PoolError> {
        if config.initial > config.max {
            return Err(PoolError::AboveMaximum { initial: config.initial, max: config.max });
        }
        let failed = system_error("lay out");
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
        let remap = move |from, to| {
            mappings.remap(Layout::from_bulletin(from).mapped, Layout::from_bulletin(to).mapped)
        };
        let roster = Roster::new(&arena, config.participants, signal, Some(Box::new(remap)))
            .map_err(&failed)?;
        let control = arena.place(PoolControl::default()).map_err(&failed)?;
        let slots = arena.zeroed(config.participants).map_err(&failed)?;

        // Advice is also for limits above the present one.
        let limit_bytes = MemoryLimits::new(config.cgroup.as_deref()).read().limit_bytes;
        let horizon = Frames::from_bytes(limit_bytes.saturating_mul(4))
            .map_or(config.max, |limit| limit.min(config.max));
        let histogram = arena.place(Histogram::new(horizon)).map_err(&failed)?;
        let sampler = ipc::zeroed_mutex(&arena).map_err(&failed)?;
        let shrink_copies = ipc::zeroed_mutex::<[Page; RUN_PAGES]>(&arena).map_err(&failed)?;
        shrink_copies.lock().iter_mut().for_each(|page| page.fill(0));

        control.table.start_with(config.initial.buckets());
        roster.publish(Layout::steady(config.initial, config.participants).bulletin());
        Ok(Self {
            memory,
            roster: Arc::new(roster),
            control,
            slots,
            histogram,
            sampler,
            shrink_copies,
            max: config.max,
            on_demand: config.on_demand.clone(),
            backing_step: config.backing_step,
            arena,
        })
    }

    #[inline]
    pub fn now(&self) -> Tick {
        Tick(self.control.tick.0.load(Relaxed))
    }

    /// The latest layout published.
    pub fn layout(&self) -> Layout {
        Layout::from_bulletin(self.roster.latest().1)
    }

    /// Whether a grow on demand is due for its next step.
    #[inline]
    pub fn wants_memory(&self, layout: Layout) -> bool {
        layout.size > layout.live
            && self.control.hands.free_frames(layout.allocatable) < self.backing_step
    }

    pub fn segments(&self) -> Vec<SegmentStats> {
        self.memory.stats(self.max).map(|(stats, _)| stats).chain([self.arena.stats()]).collect()
    }

    pub fn stats(&self) -> Stats {
        let each = self.used_slots().iter().map(ParticipantSlot::stats);
        each.fold(Stats::default(), |sum, stats| sum.combine(stats, u64::wrapping_add))
    }

    pub fn used_slots(&self) -> &[ParticipantSlot] {
        &self.slots[self.roster.used_slots()]
    }

    /// Hits and reads, over all handles.
    pub fn references(&self) -> u64 {
        let Stats { hits, reads, .. } = self.stats();
        hits + reads
    }

    /// The slots of those who have the frame pinned.
    pub fn holders_of(&self, frame: FrameId) -> impl Iterator<Item = usize> {
        self.roster.used_slots().filter(move |&index| self.slots[index].has_pinned(frame))
    }

    /// How many hold the frame without its lock counting them.
    pub fn biased_readers(&self, frame: FrameId) -> u32 {
        self.used_slots().iter().filter(|slot| slot.has_biased_pin(frame)).count() as u32
    }
}
