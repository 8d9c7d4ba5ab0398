//! The lookup table, from page to frame: chains through the descriptors, under linear hashing, so
//! that it follows the pool's size one bucket at a time.

use std::iter;
use std::sync::atomic::Ordering::Release;
use std::time::Duration;

use super::frame::FrameLink;
use super::geometry::{FrameId, PARTITIONS};
use super::guard::Pin;
use super::page::{PageId, hash};
use super::participant::{Active, RECHECK};
use super::partitions::{PartitionLock, TableState};
use super::reclaim::reclaim;
use crate::ipc::LockMode;
use crate::resize::Blocked;
use crate::sys::cache::prefetch;

/// A reader without the lock can be led from chain to chain, so its walk needs a bound.
const LONGEST_UNLOCKED_WALK: usize = 32;

/// How many buckets ahead a rehash starts to fetch descriptors, which lie at random.
const REHASH_LOOKAHEAD: u32 = 16;
const _: () = assert!(REHASH_LOOKAHEAD < PARTITIONS);

#[inline]
pub fn bucket_of(id: PageId, buckets: u32) -> u32 {
    let mask = buckets.next_power_of_two() - 1;
    let bucket = hash(id) as u32 & mask;
    if bucket < buckets { bucket } else { bucket & (mask >> 1) }
}

/// The bucket that `bucket` was split from.
fn parent_of(bucket: u32) -> u32 {
    bucket - (1 << bucket.ilog2())
}

#[inline]
fn head_of<'a>(active: &'a Active<'_>, id: PageId) -> &'a FrameLink {
    active.window().bucket(bucket_of(id, active.0.control().table.buckets()))
}

/// Starts fetching the bucket of a page that will soon be looked up.
pub fn expect(active: &Active<'_>, id: PageId) {
    prefetch(head_of(active, id));
}

/// Looks without a lock. The answer may be wrong either way (rule 3).
#[inline]
pub fn probe(active: &Active<'_>, id: PageId) -> Option<FrameId> {
    let window = active.window();
    let mut link = head_of(active, id);
    for _ in 0..LONGEST_UNLOCKED_WALK {
        let frame = link.get()?;
        // The wait for the page's header then overlaps the one for its descriptor.
        prefetch(window.page(frame).as_ptr());
        let descriptor = window.descriptor(frame);
        if descriptor.holds(id) {
            return Some(frame);
        }
        link = &descriptor.next;
    }
    None
}

/// Looks under the lock if need be, so that `None` means the page really was not cached.
#[inline]
pub fn find(active: &Active<'_>, id: PageId) -> Option<FrameId> {
    probe(active, id).or_else(|| Partition::of(active, id).find(id))
}

/// A locked partition. It is last in the lock order, and there is no safe point under it.
pub struct Partition<'a> {
    active: &'a Active<'a>,
    lock: &'a PartitionLock,
}

impl<'a> Partition<'a> {
    pub fn of(active: &'a Active<'a>, id: PageId) -> Self {
        Self::of_bucket(active, hash(id) as u32)
    }

    pub fn of_bucket(active: &'a Active<'a>, bucket: u32) -> Self {
        loop {
            match Self::lock(active, bucket, RECHECK) {
                Ok(partition) => return partition,
                Err(holder) => {
                    holder.into_iter().for_each(|slot| _ = reclaim(&active.0.core, slot))
                }
            }
        }
    }

    /// For the resizer, whose every wait is timed.
    pub fn of_within(
        active: &'a Active<'a>,
        id: PageId,
        timeout: Duration,
    ) -> Result<Self, Blocked> {
        Self::of_bucket_within(active, hash(id) as u32, timeout)
    }

    fn of_bucket_within(
        active: &'a Active<'a>,
        bucket: u32,
        timeout: Duration,
    ) -> Result<Self, Blocked> {
        let blocked = |holder: Option<usize>| Blocked {
            pid: holder.and_then(|slot| active.0.core.roster.pid(slot)),
        };
        Self::lock(active, bucket, timeout).map_err(blocked)
    }

    /// The error is the holder's slot.
    fn lock(active: &'a Active<'a>, bucket: u32, timeout: Duration) -> Result<Self, Option<usize>> {
        let lock = &active.0.control().table.partitions[(bucket % PARTITIONS) as usize];
        if !lock.lock.try_lock(LockMode::Exclusive)
            && !lock.lock.lock_or_give_up(LockMode::Exclusive, Some(timeout))
        {
            return Err(lock.holder());
        }
        lock.holder.store(active.0.index() as u32 + 1, Release);
        Ok(Self { active, lock })
    }

    /// For the heir of a dead participant. If that held a partition, it may have been halfway through
    /// any change, so this makes the chains again from the frames' page ids, and unlocks.
    pub fn repair_inherited(active: &'a Active<'a>) {
        let (table, window) = (&active.0.control().table, active.window());
        let is_inherited =
            |(_, lock): &(u32, &PartitionLock)| lock.holder() == Some(active.0.index());
        let Some((index, lock)) = (0..).zip(&table.partitions).find(is_inherited) else { return };
        // A split that was cut short has begun to fill the bucket after the last.
        let end = table.buckets() + u32::from(active.0.registration.has_turn());
        let buckets =
            (index..end.min(active.layout().mapped.buckets())).step_by(PARTITIONS as usize);
        buckets.for_each(|bucket| window.bucket(bucket).set(None));
        let partition = Self { active, lock };
        for frame in (0..active.layout().live.0).map(FrameId) {
            let descriptor = window.descriptor(frame);
            // A page that was moving is in two frames, and the lower one is complete.
            if let Some(id) = descriptor.page().filter(|&id| hash(id) as u32 % PARTITIONS == index)
                && !partition.link(id, frame)
            {
                descriptor.clear();
            }
        }
    }

    fn state(&self) -> &TableState {
        &self.active.0.control().table
    }

    /// The frames on a chain, which must be one of this partition's.
    pub fn chain(&self, head: &FrameLink) -> impl Iterator<Item = FrameId> {
        iter::successors(head.get(), |&frame| self.active.descriptor(frame).next.get())
    }

    pub fn find(&self, id: PageId) -> Option<FrameId> {
        self.chain(head_of(self.active, id)).find(|&frame| self.active.descriptor(frame).holds(id))
    }

    fn link_to(&self, id: PageId, frame: FrameId) -> &FrameLink {
        let mut link = head_of(self.active, id);
        while link.get() != Some(frame) {
            link =
                &self.active.descriptor(link.get().expect("a tagged frame is on its chain")).next;
        }
        link
    }

    /// Gives a free, exclusively pinned frame to a page, unless the page is already cached.
    pub fn insert(&self, id: PageId, pin: &Pin<'_>) -> bool {
        self.link(id, pin.frame())
    }

    fn link(&self, id: PageId, frame: FrameId) -> bool {
        if self.find(id).is_some() {
            return false;
        }
        let (head, descriptor) = (head_of(self.active, id), self.active.descriptor(frame));
        descriptor.set_page(id);
        descriptor.next.set(head.get());
        head.set(Some(frame));
        true
    }

    /// Frees an exclusively pinned frame. Its link is left, for any reader that stands on it.
    pub fn remove(&self, id: PageId, pin: &Pin<'_>) {
        self.link_to(id, pin.frame()).set(pin.descriptor().next.get());
        pin.descriptor().clear();
    }

    /// Points a page at the copy in `to`, and frees `from`. The destination is complete before the
    /// source is cleared, so a scan from high frames to low sees one or the other (rule 8).
    pub fn relocate(&self, id: PageId, from: &Pin<'_>, to: &Pin<'_>) {
        to.descriptor().inherit(from.descriptor());
        to.descriptor().next.set(from.descriptor().next.get());
        self.link_to(id, from.frame()).set(Some(to.frame()));
        from.descriptor().clear();
    }

    /// Moves the frames of bucket `from` that belong in `to` once the table has `buckets` buckets.
    fn transfer(&self, from: u32, to: u32, buckets: u32) {
        let window = self.active.window();
        let (mut link, destination) = (window.bucket(from), window.bucket(to));
        while let Some(frame) = link.get() {
            let descriptor = window.descriptor(frame);
            if descriptor.page().is_some_and(|id| bucket_of(id, buckets) == to) {
                link.set(descriptor.next.get());
                descriptor.next.set(destination.get());
                destination.set(Some(frame));
            } else {
                link = &descriptor.next;
            }
        }
        self.state().buckets.0.store(buckets, Release);
    }
}

impl Drop for Partition<'_> {
    fn drop(&mut self) {
        self.lock.holder.store(0, Release);
        self.lock.lock.unlock(LockMode::Exclusive);
    }
}

/// Splits or merges one bucket, and returns false if the table already has `target` of them. Only
/// the resizer calls it.
pub fn step_towards(active: &Active<'_>, target: u32, timeout: Duration) -> Result<bool, Blocked> {
    let buckets = active.0.control().table.buckets();
    let expect_chain = |bucket| {
        if let Some(frame) = active.window().bucket(bucket).get() {
            prefetch(active.descriptor(frame));
        }
    };
    if buckets < target {
        expect_chain(parent_of(buckets + REHASH_LOOKAHEAD));
        Partition::of_bucket_within(active, buckets, timeout)?.transfer(
            parent_of(buckets),
            buckets,
            buckets + 1,
        );
    } else if buckets > target {
        let last = buckets - 1;
        expect_chain(last - REHASH_LOOKAHEAD);
        Partition::of_bucket_within(active, last, timeout)?.transfer(last, parent_of(last), last);
    }
    Ok(buckets != target)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn consecutive_and_strided_blocks_spread_evenly() {
        for stride in [1, 128, 4096] {
            let mut load = vec![0; 1 << 14];
            for index in 0..1 << 13 {
                load[bucket_of(PageId { file: index % 3, block: index * stride }, 1 << 14)
                    as usize] += 1;
            }
            assert!(load.iter().all(|&pages| pages <= 7), "stride {stride}");
        }
    }

    proptest! {
        #[test]
        fn a_split_moves_pages_only_from_the_parent_to_the_new_bucket(file: u32, block: u32, buckets in PARTITIONS..600) {
            let id = PageId { file, block };
            let (before, after) = (bucket_of(id, buckets), bucket_of(id, buckets + 1));
            prop_assert!(before == after || (before, after) == (parent_of(buckets), buckets));
            prop_assert!(before < buckets);
            prop_assert_eq!(after % PARTITIONS, hash(id) as u32 % PARTITIONS);
        }
    }
}
