//! Key-share locks, with which a foreign key keeps the row that it refers to from being deleted or
//! given another key: PostgreSQL's FOR KEY SHARE.
//!
//! They are entries in the holder's list of locks, so they change no page and any number of
//! transactions can share one. A sharer lists its lock and then looks at the row. A deleter looks for
//! sharers while it holds the row's page, and marks the tuple before it lets go. So one of the two
//! sees the other.

use std::sync::atomic::Ordering::SeqCst;

use super::lock_lists::HeldLock;
use super::{LockManager, LockTag};
use crate::error::Result;
use crate::storage::definition::TableId;

/// The mode of such an entry.
pub(super) const KEY_SHARE: u8 = 32;
/// A transaction with this many locks goes over to sharing all keys of a table at once.
const ESCALATE_AFTER: usize = if cfg!(test) { 2000 } else { 16_384 };
/// Key-share locks leave this much of a list for table locks.
const HEADROOM: usize = 64;

impl LockManager {
    /// Never waits. The caller then checks that nobody is deleting the row.
    pub fn share_key(&self, table: TableId, key: LockTag) -> Result<()> {
        let (mut own, all_keys) = (self.own.borrow_mut(), LockTag::all_keys(table));
        if own.modes(key) | own.modes(all_keys) != 0 {
            return Ok(());
        }
        let has_room = own.len() < ESCALATE_AFTER && own.reserve(HEADROOM).is_ok();
        let tag = if has_room { key } else { all_keys };
        own.reserve(1)?;
        self.shared.key_sharers(tag).fetch_add(1, SeqCst);
        own.push(HeldLock { tag, mode: KEY_SHARE });
        Ok(())
    }

    /// The slot of another process that holds a key-share lock on `tag`.
    pub fn key_sharer(&self, tag: LockTag) -> Option<u32> {
        let locks = &*self.shared;
        if locks.key_sharers(tag).load(SeqCst) == 0 {
            return None;
        }
        let mut others = (0..locks.states.len() as u32).filter(|&slot| slot != self.slot.0);
        others.find(|&slot| locks.lists.modes_held(slot, tag) != 0)
    }
}
