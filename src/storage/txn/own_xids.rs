//! The ids of one transaction and of its subtransactions.
//!
//! What is written after a savepoint carries an id of its own, so a rollback to the savepoint only
//! sets bits in the commit log. These ids are reserved in ranges that double in size. A million
//! savepoints therefore add 17 entries to the ProcArray, and to each snapshot.

use std::ops::Range;
use std::rc::Rc;

use crate::error::{Error, Result, SqlState};
use crate::storage::xid::{Xid, XidRange};

const FIRST_RANGE_XIDS: u64 = 8;
pub const MAX_RANGES: usize = 24;

/// The ids whose changes a transaction counts as its own.
#[derive(Clone, Default)]
pub struct OwnXids {
    /// [`Xid::NONE`] until it writes.
    pub top: Xid,
    /// Those of the subtransactions that have not been rolled back, in order.
    pub subtransactions: Option<Rc<Vec<Range<Xid>>>>,
}

impl OwnXids {
    #[inline]
    pub fn contains(&self, xid: Xid) -> bool {
        xid == self.top || self.subtransactions.as_ref().is_some_and(|ids| covers(ids, xid))
    }
}

/// Whether one of `ranges`, which are in order, contains `xid`.
pub fn covers(ranges: &[Range<Xid>], xid: Xid) -> bool {
    let index = ranges.partition_point(|range| range.end <= xid);
    ranges.get(index).is_some_and(|range| range.start <= xid)
}

/// Gives out a transaction's ids, and takes them back at a rollback.
#[derive(Default)]
pub struct XidSupply {
    pub own: OwnXids,
    /// The id that writes carry. `None` from a savepoint until the next write.
    pub current: Option<Xid>,
    reserved: Vec<XidRange>,
    /// No subtransaction has had this id or a later one.
    next: Xid,
}

impl XidSupply {
    /// A savepoint remembers this.
    pub fn next(&self) -> Xid {
        self.next
    }

    /// `reserve` is called, with a count, if more ids are needed.
    pub fn begin_subtransaction(
        &mut self,
        reserve: impl FnOnce(u64) -> Result<XidRange>,
    ) -> Result<Xid> {
        if self.reserved.last().is_none_or(|range| range.end == self.next) {
            if self.reserved.len() == MAX_RANGES {
                let message = "too many savepoints have been written under in one transaction";
                return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
            }
            let range = reserve(FIRST_RANGE_XIDS << self.reserved.len())?;
            self.reserved.push(range);
            self.next = range.start;
        }
        let xid = self.next;
        self.next = xid.successor();
        let ids = Rc::make_mut(self.own.subtransactions.get_or_insert_default());
        match ids.last_mut().filter(|last| last.end == xid) {
            Some(last) => last.end = self.next,
            None => ids.push(xid..self.next),
        }
        Ok(xid)
    }

    /// Disowns the ids from `first` on, and returns them.
    pub fn roll_back_from(&mut self, first: Xid) -> Vec<Range<Xid>> {
        self.current = None;
        let Some(ids) = self.own.subtransactions.as_mut().map(Rc::make_mut) else {
            return Vec::new();
        };
        let mut undone = ids.split_off(ids.partition_point(|range| range.end <= first));
        if let Some(split) = undone.first_mut().filter(|range| range.start < first) {
            ids.push(split.start..first);
            split.start = first;
        }
        undone
    }

    /// Whether `xid` is or was one of this transaction's ids.
    pub fn has_given_out(&self, xid: Xid) -> bool {
        xid == self.own.top || self.reserved.iter().any(|range| range.contains(xid))
    }

    /// Every id that has been given out.
    pub fn used(&self) -> impl Iterator<Item = XidRange> {
        let top = (self.own.top != Xid::NONE).then(|| XidRange::of(self.own.top));
        let used = |range: &XidRange| XidRange { end: range.end.min(self.next), ..*range };
        top.into_iter().chain(self.reserved.iter().map(used))
    }
}
