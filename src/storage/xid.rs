//! Transaction ids.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use zerocopy::FromZeros;

/// A transaction's id. They are given out in order and never wrap.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromZeros,
    Serialize,
    Deserialize,
)]
#[repr(transparent)]
pub struct Xid(pub u64);

impl Xid {
    pub const NONE: Self = Self(0);
    pub const FIRST: Self = Self(1);

    pub fn successor(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Consecutive ids that belong to one transaction: its own, or some for its subtransactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromZeros)]
#[repr(C)]
pub struct XidRange {
    pub transaction: Xid,
    pub start: Xid,
    pub end: Xid,
}

impl XidRange {
    pub fn of(transaction: Xid) -> Self {
        Self { transaction, start: transaction, end: transaction.successor() }
    }

    pub fn ids(self) -> Range<Xid> {
        self.start..self.end
    }

    pub fn contains(self, xid: Xid) -> bool {
        self.ids().contains(&xid)
    }
}
