//! Which transactions aborted.
//!
//! One that has ended has committed unless its bit is set in the aborts file. So a commit changes
//! no page, readers never write hints, and nothing needs freezing.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::Xid;
use crate::error::Result;
use crate::pool::PageId;
use crate::shmem::{Arena, Shared};
use crate::storage::edit::{Edit, Op};
use crate::storage::files::ABORTS_FILE;
use crate::storage::page::{CAPACITY, HEADER_SIZE};
use crate::storage::shared::LockedList;
use crate::storage::{Session, fatal};

const MAX_DEFERRED: usize = 1 << 16;

#[derive(Default)]
struct Summary {
    newest: AtomicU64,
    /// Changes under the lock of the list.
    any_deferred: AtomicBool,
}

pub struct Aborts {
    summary: Shared<Summary>,
    /// Those whose page could not be had. The next checkpoint sets their bits.
    deferred: LockedList<Xid>,
}

impl Aborts {
    pub fn new(arena: &Arena) -> io::Result<Self> {
        let deferred = LockedList::new(arena, MAX_DEFERRED)?;
        Ok(Self { summary: arena.place(Summary::default())?, deferred })
    }

    /// No later transaction has aborted.
    pub fn newest(&self) -> Xid {
        Xid(self.summary.newest.load(SeqCst))
    }

    pub fn raise_newest(&self, xid: Xid) {
        self.summary.newest.fetch_max(xid.0, SeqCst);
    }

    pub fn deferred(&self) -> Vec<Xid> {
        self.deferred.lock().to_vec()
    }
}

/// The page, the byte and the bit.
fn locate(xid: Xid) -> (PageId, usize, u8) {
    let (byte, per_page) = (xid.0 / 8, CAPACITY as u64);
    let block = u32::try_from(byte / per_page).expect("2^48 transactions take decades");
    let offset = HEADER_SIZE + (byte % per_page) as usize;
    (PageId { file: ABORTS_FILE, block }, offset, 1 << (xid.0 % 8))
}

impl Session {
    /// Only for a transaction that has ended, because the answer is remembered. The caller may
    /// hold a heap page.
    #[inline]
    pub(in crate::storage) fn has_aborted(&self, xid: Xid) -> Result<bool> {
        if xid > self.engine.aborts.newest() {
            return Ok(false);
        }
        if self.txn.last_lookup.get().0 != xid {
            self.txn.last_lookup.set((xid, self.look_up_abort(xid)?));
        }
        Ok(self.txn.last_lookup.get().1)
    }

    /// The list comes first, because an id leaves it only after its bit is set.
    fn look_up_abort(&self, xid: Xid) -> Result<bool> {
        debug_assert!(self.engine.running.slot_of(xid).is_none(), "{xid:?} has not ended");
        let aborts = &self.engine.aborts;
        if aborts.summary.any_deferred.load(SeqCst) && aborts.deferred.lock().contains(&xid) {
            return Ok(true);
        }
        let (id, offset, bit) = locate(xid);
        Ok(self.pool.read(id)?.0[offset] & bit != 0)
    }

    pub(in crate::storage) fn record_abort(&self, xid: Xid) -> Result<()> {
        let (id, offset, bit) = locate(xid);
        self.engine.aborts.raise_newest(xid);
        let mut page = self.write_plain_page(id)?;
        let byte = page.0[offset];
        if byte & bit == 0 {
            // This may be the only record of the transaction, and another process may write it.
            self.edit_for(
                xid,
                &mut [Edit { page: &mut page, ops: &[Op::patch(offset, &[byte | bit])] }],
            );
        }
        Ok(())
    }

    /// An abort cannot fail, yet its cause may be that the pool can evict nothing.
    pub(super) fn note_abort(&self, xid: Xid) {
        let Err(error) = self.record_abort(xid) else { return };
        let aborts = &self.engine.aborts;
        let mut deferred = aborts.deferred.lock();
        if deferred.len() == MAX_DEFERRED {
            fatal(&error);
        }
        deferred.push(xid);
        aborts.summary.any_deferred.store(true, SeqCst);
    }

    /// Only a checkpoint calls this, so nobody else takes ids off the list.
    pub(in crate::storage) fn record_deferred_aborts(&self) -> Result<()> {
        let aborts = &self.engine.aborts;
        for xid in aborts.deferred() {
            self.record_abort(xid)?;
            let mut deferred = aborts.deferred.lock();
            deferred.remove(0);
            aborts.summary.any_deferred.store(!deferred.is_empty(), SeqCst);
        }
        Ok(())
    }
}
