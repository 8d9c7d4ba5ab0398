//! Heap tables: versions of rows on slotted pages, and which of them a snapshot sees.

mod modify;
mod prune;
mod space;
pub mod tuple;

pub use modify::Outcome;
pub use prune::DeadChain;
pub use space::{SearchHint, SpaceEntry, has_room};
use tuple::Tuple;

use super::txn::Xid;
use super::{RowId, Session, Snapshot};
use crate::error::Result;

impl Session {
    #[inline]
    pub(super) fn is_visible(
        &self,
        snapshot: &Snapshot,
        tuple: Tuple<'_>,
        place: (u32, RowId),
    ) -> Result<bool> {
        let committed =
            |xid: Xid| -> Result<bool> { Ok(snapshot.has_ended(xid) && !self.has_aborted(xid)?) };
        let (own, now) = (snapshot.own(), snapshot.command());
        Ok(match (tuple.creator() == own, tuple.retired_by()) {
            (true, None) => tuple.command() < now,
            (true, Some(_)) => {
                let inserted_by = self.txn.inserted_by.borrow();
                tuple.command() >= now && inserted_by.get(&place).is_none_or(|&then| then < now)
            }
            (false, None) => committed(tuple.creator())?,
            (false, Some(xid)) if xid == own => {
                tuple.command() >= now && committed(tuple.creator())?
            }
            (false, Some(xid)) => !committed(xid)? && committed(tuple.creator())?,
        })
    }

    /// Whether no snapshot, now or later, can see the version.
    pub(super) fn is_dead(&self, tuple: Tuple<'_>, horizon: Xid) -> Result<bool> {
        Ok(match tuple.retired_by() {
            Some(xid) if xid < horizon && !self.has_aborted(xid)? => true,
            _ => self.is_stillborn(tuple, horizon)?,
        })
    }

    fn is_stillborn(&self, tuple: Tuple<'_>, horizon: Xid) -> Result<bool> {
        Ok(tuple.creator() < horizon && self.has_aborted(tuple.creator())?)
    }
}
