//! Looking at a pool while it runs: what is in each frame, and whether its invariants hold.

use super::control::Core;
use super::frame::Descriptor;
use super::geometry::FrameId;
use super::guard::Pin;
use super::handle::Handle;
use super::layout::{InFrames, Layout};
use super::page::PageId;
use super::participant::Active;
use super::store::PageStore;
use super::table::{Partition, bucket_of};
use crate::ipc::LockMode;

/// One frame, read without a lock: its fields may be from slightly different moments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BufferInfo {
    /// The frame's position, from zero.
    pub frame: u32,
    /// The page in it, unless it is free.
    pub page: Option<PageId>,
    /// Whether the page has changes that the store lacks.
    pub dirty: bool,
    /// How much the page has been used lately, from 0 to 3.
    pub usage: u32,
    /// How many guards hold it.
    pub pins: u32,
}

impl BufferInfo {
    fn of(core: &Core, frame: FrameId, descriptor: &Descriptor) -> Self {
        let biased = if descriptor.lock.is_biased() { core.biased_readers(frame) } else { 0 };
        Self {
            frame: frame.0,
            page: descriptor.page(),
            dirty: !descriptor.io().is_stored(),
            usage: descriptor.heat().usage(),
            pins: descriptor.lock.holders() + biased,
        }
    }
}

/// An invariant of the pool that does not hold.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AuditError(String);

macro_rules! require {
    ($holds:expr, $($message:tt)+) => {
        if !$holds {
            return Err(AuditError(format!($($message)+)));
        }
    };
}

impl<S: PageStore> Handle<S> {
    /// Calls `visit` for each frame, from the last to the first. The handle must hold no guard.
    pub fn buffers(&self, visit: impl FnMut(BufferInfo)) {
        self.me.scan(
            |frame, descriptor| Some(BufferInfo::of(&self.me.core, frame, descriptor)),
            visit,
        );
    }

    /// The cached pages, in the order in which a shrink would keep them. The handle must hold no guard.
    pub fn hottest_pages(&self) -> Vec<PageId> {
        let (now, mut pages) = (self.me.now(), Vec::new());
        let graded = |_, descriptor: &Descriptor| {
            Some((descriptor.heat().coldness(now), descriptor.page()?))
        };
        self.me.scan(graded, |page| pages.push(page));
        pages.sort_unstable_by_key(|&(coldness, _)| coldness);
        pages.into_iter().map(|(_, id)| id).collect()
    }

    /// One frame, if the pool has it.
    pub fn buffer(&self, frame: u32) -> Option<BufferInfo> {
        let (active, frame) = (self.me.enter(), FrameId(frame));
        let is_live = active.layout().live.contains(frame);
        is_live.then(|| BufferInfo::of(&self.me.core, frame, active.descriptor(frame)))
    }

    /// Checks the frames, the lookup table and the segments against each other, while others go on
    /// using and resizing the pool. The handle must hold no guard.
    pub fn audit(&self) -> Result<(), AuditError> {
        for index in 0.. {
            let active = self.me.enter();
            let in_table = audit_bucket(&active, index)?;
            if active.layout().live.contains(FrameId(index)) {
                audit_frame(&active, FrameId(index))?;
            } else if !in_table {
                break;
            }
        }
        self.audit_sizes()
    }

    /// Sizes agree only at rest, so a finding counts only if no resize overlapped the look.
    fn audit_sizes(&self) -> Result<(), AuditError> {
        let core = &self.me.core;
        let before = core.roster.turns_at_rest();
        let check = || {
            let layout = core.layout();
            let size = layout.live;
            // A shrink that was undone may not have got its memory back.
            let is_fenced = layout.allocatable < size && layout.mapped == size;
            require!(
                layout.size >= size
                    && (is_fenced
                        || layout
                            == Layout {
                                size: layout.size,
                                ..Layout::steady(size, core.slots.len())
                            }),
                "no resize is running, but the layout is {layout:?}"
            );
            let mut retired = None;
            let is_retired = |frame, descriptor: &Descriptor| {
                (descriptor.io().is_retired() && layout.allocatable.contains(frame))
                    .then_some(frame)
            };
            self.me.scan(is_retired, |frame| retired = Some(frame));
            require!(retired.is_none(), "no resize is running, but {retired:?} is retired");
            let buckets = core.control.table.buckets();
            // A resize that a stalled process held up may have left it short, which is only slower.
            require!(
                buckets <= size.buckets(),
                "the lookup table has {buckets} buckets for {} frames",
                size.0
            );
            let backed = core.memory.stats(layout.allocatable).map(|(_, bytes)| bytes);
            for ((segment, expected), backed) in core.memory.stats(size).zip(backed) {
                let (name, len) = (segment.name, segment.size);
                let held = segment.resident_size + segment.swapped_size;
                require!(
                    len == expected,
                    "segment {name} has {len} bytes, and {size} needs {expected}"
                );
                require!(
                    held >= backed,
                    "segment {name} has {len} bytes, and the kernel holds {held}"
                );
            }
            Ok(())
        };
        let result = check();
        if before.is_some() && core.roster.turns_at_rest() == before { result } else { Ok(()) }
    }
}

/// Returns whether the table has such a bucket.
fn audit_bucket(active: &Active<'_>, bucket: u32) -> Result<bool, AuditError> {
    let partition = Partition::of_bucket(active, bucket);
    let buckets = active.0.control().table.buckets();
    if bucket >= buckets {
        return Ok(false);
    }
    let mut seen = Vec::new();
    let mut link = active.window().bucket(bucket);
    while let Some(frame @ FrameId(number)) = link.get() {
        require!(
            active.layout().mapped.contains(frame),
            "bucket {bucket} leads to frame {number}, beyond the pool"
        );
        let descriptor = active.descriptor(frame);
        let Some(id) = descriptor.page() else {
            return Err(AuditError(format!(
                "bucket {bucket} leads to frame {number}, which is free"
            )));
        };
        require!(
            bucket_of(id, buckets) == bucket,
            "{id:?} in frame {number} does not belong in bucket {bucket}"
        );
        require!(!seen.contains(&id), "{id:?} is in bucket {bucket} twice");
        seen.push(id);
        link = &descriptor.next;
    }
    drop(partition);
    Ok(true)
}

fn audit_frame(active: &Active<'_>, frame: FrameId) -> Result<(), AuditError> {
    let (descriptor, number) = (active.descriptor(frame), frame.0);
    if let Some(id) = descriptor.page() {
        // Under the partition lock, the frame can neither gain nor lose this page.
        let partition = Partition::of(active, id);
        require!(
            !descriptor.holds(id) || partition.find(id) == Some(frame),
            "{id:?} in frame {number} cannot be looked up"
        );
    } else if !descriptor.io().is_stored()
        && Pin::try_new(active, frame, LockMode::Shared).is_some_and(|pin| is_free_and_dirty(&pin))
    {
        return Err(AuditError(format!("frame {number} is free but dirty")));
    }
    Ok(())
}

fn is_free_and_dirty(pin: &Pin<'_>) -> bool {
    pin.descriptor().page().is_none() && !pin.descriptor().io().is_stored()
}
