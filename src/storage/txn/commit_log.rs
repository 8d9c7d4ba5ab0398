//! The commit log: whether a transaction that has ended committed or aborted.
//!
//! Unlike PostgreSQL's, it records only aborts, as one bit for each transaction id. So a commit
//! changes no page, readers set no hint bits, and nothing needs freezing.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::rc::Rc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::error::{Error, Result, SqlState};
use crate::pool::PageId;
use crate::shmem::{Arena, Shared};
use crate::storage::buffers::BufferManager;
use crate::storage::bytes::u32_at;
use crate::storage::disk::fatal;
use crate::storage::edit::PageOp;
use crate::storage::files::COMMIT_LOG_FILE;
use crate::storage::page::{CAPACITY, HEADER_SIZE};
use crate::storage::shared::LockedList;
use crate::storage::xid::{Xid, XidRange};

const MAX_DEFERRED: usize = 1 << 16;
/// Disk space is set aside for this many pages more than are needed. On a full disk, they let
/// another 130,000 transactions write.
const SPARE_PAGES: u32 = 2;
/// The log is cached in groups of this many ids.
const GROUP_XIDS: u64 = u32::BITS as u64;
/// Enough for two million ids in a row.
const CACHED_GROUPS: u64 = 1 << 16;
const _: () = assert!(CAPACITY.is_multiple_of(size_of::<u32>()), "no group spans two pages");

#[derive(Default)]
struct AbortSummary {
    /// No later transaction has aborted.
    newest: AtomicU64,
    /// Changes under the lock of `deferred`.
    any_deferred: AtomicBool,
}

/// The side of the commit log that all processes share, apart from its pages.
#[derive(Clone)]
pub struct SharedCommitLog {
    summary: Shared<AbortSummary>,
    /// Aborts whose page could not be brought into the pool. The next checkpoint sets their bits.
    deferred: LockedList<XidRange>,
    /// The bits of groups whose transactions have all ended, so that a scan need not pin a page of
    /// the log for each tuple. Such bits never change. An entry has them in its lower half, and in
    /// its upper half a tag that tells the groups which share it apart.
    cache: Shared<[AtomicU64]>,
}

impl SharedCommitLog {
    pub fn new(arena: &Arena) -> io::Result<Self> {
        let deferred = LockedList::new(arena, MAX_DEFERRED)?;
        let cache = arena.zeroed(CACHED_GROUPS as usize)?;
        Ok(Self { summary: arena.place(AbortSummary::default())?, deferred, cache })
    }
}

/// The page, the byte and the bit.
fn locate(xid: Xid) -> (PageId, usize, u8) {
    let (byte, per_page) = (xid.0 / 8, CAPACITY as u64);
    let block = u32::try_from(byte / per_page).expect("2^48 transactions take decades");
    let offset = HEADER_SIZE + (byte % per_page) as usize;
    (COMMIT_LOG_FILE.page(block), offset, 1 << (xid.0 % 8))
}

/// One process's access to the commit log.
pub struct CommitLog {
    shared: SharedCommitLog,
    buffers: Rc<BufferManager>,
    /// The last transaction that was looked up, and whether it had aborted.
    last_lookup: Cell<(Xid, bool)>,
    /// Every transaction below this is known to have ended.
    ended_below: Cell<Xid>,
}

impl CommitLog {
    pub fn new(shared: &SharedCommitLog, buffers: &Rc<BufferManager>) -> Self {
        let (last_lookup, ended_below) = Default::default();
        Self { shared: shared.clone(), buffers: Rc::clone(buffers), last_lookup, ended_below }
    }

    pub(super) fn note_all_ended_below(&self, xid: Xid) {
        self.ended_below.set(xid);
    }

    #[inline]
    pub fn newest_aborted(&self) -> Xid {
        Xid(self.shared.summary.newest.load(SeqCst))
    }

    pub fn raise_newest_aborted(&self, xid: Xid) {
        self.shared.summary.newest.fetch_max(xid.0, SeqCst);
    }

    pub fn deferred_aborts(&self) -> Vec<XidRange> {
        self.shared.deferred.lock().to_vec()
    }

    /// Only for a transaction that has ended, because the answer is remembered. The caller may
    /// hold a heap page.
    #[inline]
    pub fn has_aborted(&self, xid: Xid) -> Result<bool> {
        if xid > self.newest_aborted() {
            return Ok(false);
        }
        if let Some(has_aborted) = self.cached(xid) {
            return Ok(has_aborted);
        }
        if self.last_lookup.get().0 != xid {
            self.last_lookup.set((xid, self.look_up(xid)?));
        }
        Ok(self.last_lookup.get().1)
    }

    /// Like [`has_aborted`](Self::has_aborted), for an id that may still be in the ProcArray.
    pub fn is_marked_aborted(&self, xid: Xid) -> Result<bool> {
        Ok(xid <= self.newest_aborted()
            && self.cached(xid).map_or_else(|| self.look_up(xid), Ok)?)
    }

    /// The entry for the group of `xid`, and the tag that it has if it holds that group.
    #[inline]
    fn cache_entry(&self, xid: Xid) -> (&AtomicU64, u64) {
        let group = xid.0 / GROUP_XIDS;
        (&self.shared.cache[(group % CACHED_GROUPS) as usize], group / CACHED_GROUPS + 1)
    }

    #[inline]
    fn cached(&self, xid: Xid) -> Option<bool> {
        let (entry, tag) = self.cache_entry(xid);
        let cached = entry.load(Relaxed);
        (cached >> GROUP_XIDS == tag).then_some(cached & 1 << (xid.0 % GROUP_XIDS) != 0)
    }

    fn look_up(&self, xid: Xid) -> Result<bool> {
        let SharedCommitLog { summary, deferred, .. } = &self.shared;
        let (group, bit) = (xid.0 / GROUP_XIDS, 1 << (xid.0 % GROUP_XIDS));
        // The deferred list comes before the page, because an id leaves it after its bit is set.
        let any_deferred = summary.any_deferred.load(SeqCst);
        if any_deferred && deferred.lock().iter().any(|range| range.contains(xid)) {
            return Ok(true);
        }
        let (id, offset, _) = locate(Xid(group * GROUP_XIDS));
        let bits = u64::from(u32_at(&self.buffers.pool().read(id)?.0, offset));
        if !any_deferred && (group + 1) * GROUP_XIDS <= self.ended_below.get().0 {
            let (entry, tag) = self.cache_entry(xid);
            entry.store(tag << GROUP_XIDS | bits, Relaxed);
        }
        Ok(bits & bit != 0)
    }

    /// Makes sure that the disk has room for the abort of a transaction that is about to begin.
    pub(super) fn reserve_for(&self, next_xid: Xid) -> Result<()> {
        // Other processes may take some ids first.
        let needed = locate(Xid(next_xid.0 + CAPACITY as u64)).0.block + 1;
        let reserve = |blocks| self.buffers.reserve(COMMIT_LOG_FILE, blocks);
        match reserve(needed + SPARE_PAGES).or_else(|_| reserve(needed)) {
            // DROP TABLE must get an id, and an abort can wait in shared memory.
            Err(error) if error.code == SqlState::DISK_FULL => {
                if self.shared.deferred.lock().len() < MAX_DEFERRED / 2 {
                    Ok(())
                } else {
                    Err(error)
                }
            }
            result => result,
        }
    }

    /// Sets the bits of `xids`. The WAL records name the last of them, whichever process writes
    /// them. That keeps recovery from giving the ids out again, and tells it the newest abort.
    pub fn write_abort(&self, xids: Range<Xid>) -> Result<()> {
        let last = Xid(xids.end.0 - 1);
        self.raise_newest_aborted(last);
        let (mut from, per_page) = (xids.start.0, CAPACITY as u64 * 8);
        while from < xids.end.0 {
            let to = xids.end.0.min((from + 1).next_multiple_of(per_page));
            let ((id, first_byte, _), (_, last_byte, _)) = (locate(Xid(from)), locate(Xid(to - 1)));
            let mut page = self.buffers.write_plain_page(last, id)?;
            let mut bytes = page.0[first_byte..=last_byte].to_vec();
            for (_, byte, bit) in (from..to).map(Xid).map(locate) {
                bytes[byte - first_byte] |= bit;
            }
            if bytes != page.0[first_byte..=last_byte] {
                self.buffers.edit(last, &mut page, &[PageOp::patch(first_byte, &bytes)]);
            }
            from = to;
        }
        Ok(())
    }

    /// Records an abort, which must not fail. The write can, because the transaction may have
    /// aborted for want of a frame that the pool could evict. The abort is then deferred.
    pub fn record_abort(&self, xids: XidRange) {
        if self.write_abort(xids.ids()).is_err() {
            self.defer_abort(xids);
        }
    }

    /// Records an abort in shared memory only.
    pub fn defer_abort(&self, xids: XidRange) {
        self.raise_newest_aborted(Xid(xids.end.0 - 1));
        let mut deferred = self.shared.deferred.lock();
        if deferred.len() == MAX_DEFERRED {
            let message = format!("{MAX_DEFERRED} aborts could not be written to the commit log");
            fatal(&Error::new(SqlState::IO_ERROR, message));
        }
        deferred.push(xids);
        self.shared.summary.any_deferred.store(true, SeqCst);
    }

    /// The caller holds the checkpoint lock, so nobody else takes ids off the list. Those that a
    /// full disk has no room for stay on it, and the control file then lists them as unfinished.
    pub fn write_deferred_aborts(&self) -> Result<()> {
        for xids in self.deferred_aborts() {
            match self.write_abort(xids.ids()) {
                Err(error) if error.code == SqlState::DISK_FULL => break,
                result => result?,
            }
            let mut deferred = self.shared.deferred.lock();
            deferred.remove(0);
            self.shared.summary.any_deferred.store(!deferred.is_empty(), SeqCst);
        }
        Ok(())
    }
}
