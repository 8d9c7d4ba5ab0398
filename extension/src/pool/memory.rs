//! The memory file that holds the pages, and the roster of the processes that map it.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use elasticbuf_core::ipc::Roster;
use elasticbuf_core::resize::Layout;
use elasticbuf_core::shmem::{
    Arena, Footprint, GrowCheck, Growth, HugePages, Memfds, MemoryError, Offer, PageKind, Segment,
    Shared, system_error,
};
use elasticbuf_core::sys::memory::is_commit_limit_enforced;
use nix::sys::signal::Signal;

use crate::postgres::{process, stock_settings};
use crate::size::Size;

/// PostgreSQL has no use for it, and a process that has no handler for it takes no harm.
pub const BARRIER_SIGNAL: Signal = Signal::SIGWINCH;

/// It is made once and outlasts crashes, as does the log collector, which has it mapped.
pub struct PoolMemory {
    pub segment: Segment,
    pub roster: Arc<Roster>,
    pub ceiling: Size,
    /// Whether the kernel might answer the first use of a page with SIGBUS (rule 4).
    pub is_backed_up_front: bool,
    /// The buffers below this have been offered transparent huge pages.
    pub(super) huge_until: Shared<AtomicU32>,
}

impl PoolMemory {
    /// Chooses the kind of page as `huge_pages` asks, for a pool that is to start at `size`.
    pub fn new(ceiling: Size, size: Size, grow_check: &GrowCheck) -> Result<Self, MemoryError> {
        let wish = stock_settings::huge_pages();
        let hugetlb_page = Some(stock_settings::hugetlb_page_bytes());
        let at_ceiling = |backing| Footprint::of([(backing, ceiling.bytes())]);
        let offer = Offer::read(wish, hugetlb_page, grow_check, at_ceiling);
        let (segment, why_small) = offer.choose(wish, size.bytes(), |backing| {
            let segment = Segment::new("pages", ceiling.bytes(), backing, &Memfds)?;
            if wish == HugePages::Try && backing.kind == PageKind::Hugetlb {
                // A limit that this process cannot see shows only in a real allocation.
                segment.grow(0, size.bytes())?;
            }
            Ok(segment)
        })?;
        if let Some(cause) = why_small.filter(|_| wish != HugePages::Off) {
            tracing::info!("the pool is on small pages: {cause}");
        }

        // Room for every child that the postmaster will admit, and for many that it will turn away.
        let participants = 2 * process::max_backends() as usize + 256;
        let arena = Arena::with_capacity("roster", participants * Roster::SLOT_BYTES + 4096)?;
        let failed = system_error("lay out");
        let roster = Roster::new(&arena, participants, Some(BARRIER_SIGNAL), None);
        Ok(Self {
            is_backed_up_front: segment.backing().kind == PageKind::Hugetlb
                || is_commit_limit_enforced(),
            roster: Arc::new(roster.map_err(&failed)?),
            huge_until: arena.place(AtomicU32::new(0)).map_err(&failed)?,
            segment,
            ceiling,
        })
    }

    /// Gives back all the memory. For the postmaster, while no process uses the pool.
    pub(super) fn clear(&self) -> Result<(), MemoryError> {
        self.huge_until.store(0, Relaxed);
        // Only the log collector can have outlived a crash.
        for slot in self.roster.used_slots() {
            self.roster.inherit_if(slot, |pid| !process::may_be_child_of_postmaster(pid));
        }
        self.segment.set_len(0)
    }

    /// For the postmaster, after [`clear`](Self::clear).
    pub(super) fn start_at(&self, size: Size) -> Result<(), MemoryError> {
        if self.is_backed_up_front {
            self.segment.grow(0, size.bytes())?;
        } else {
            self.segment.set_len(size.bytes())?;
        }
        self.roster.publish(Layout::at_rest(size.bytes(), <Layout>::UNLIMITED).into());
        Ok(())
    }

    pub fn layout(&self) -> Layout<Size> {
        <Layout>::from(self.roster.latest().1).map(Size::from_bytes)
    }

    pub fn page_kind(&self) -> PageKind {
        self.segment.backing().kind
    }

    pub fn hugetlb_page_bytes(&self) -> Option<u64> {
        (self.page_kind() == PageKind::Hugetlb).then(|| self.segment.backing().page.bytes())
    }

    /// How much of the size has memory, in bytes.
    pub fn backed_bytes(&self) -> u64 {
        self.segment.allocated_bytes().min(self.layout().live.bytes())
    }

    pub(super) fn growth(&self, bytes: [u64; 3]) -> Growth {
        let [start, reached, target] =
            bytes.map(|it| Footprint::of([(self.segment.backing(), it)]));
        Growth { start, reached, target }
    }

    /// A buffer takes its memory when it is first used, and if there is none the kernel kills a process.
    /// So the limits must have room now for all of `size` that has yet to be used.
    pub fn check_room(&self, size: Size, grow_check: &GrowCheck) -> Result<(), MemoryError> {
        let backed = self.segment.allocated_bytes().min(size.bytes());
        grow_check.check(self.growth([backed, backed, size.bytes()]))
    }
}
