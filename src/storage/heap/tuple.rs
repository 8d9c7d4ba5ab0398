//! One version of a row on a heap page, and the chains of versions within a page.

use std::iter;

use crate::error::{Error, Result};
use crate::pool::Page;
use crate::storage::bytes::{array_at, put, u32_at, u64_at};
use crate::storage::page::{CAPACITY, SLOT_SIZE, Slot, Slotted};
use crate::storage::row::{self, RowId};
use crate::storage::txn::{Author, Xid};

const CREATOR: usize = 0;
/// From here to the end of the header is what changes when a version is locked or retired.
pub const CLAIM: usize = 8;
const COMMAND: usize = 16;
const SUCCESSOR: usize = 20;
const FLAGS: usize = 26;
pub const HEADER_SIZE: usize = 27;

const MAX_SIZE: usize = CAPACITY - SLOT_SIZE;
/// No index points here: it is reached from its predecessor on the same page.
const HEAP_ONLY: u8 = 1;

/// What the claimant did to a version. It is stored above the `HEAP_ONLY` bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    Locked,
    Deleted,
    /// The successor has index entries of its own.
    Moved(RowId),
    /// The successor is a heap-only version on this page.
    Chained(RowId),
}

#[derive(Clone, Copy)]
pub struct Tuple<'a>(&'a [u8]);

impl<'a> Tuple<'a> {
    #[inline]
    pub fn at(page: &'a Page, slot: u16) -> Option<Self> {
        Self::new(page.item(slot))
    }

    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        (bytes.len() >= HEADER_SIZE).then_some(Self(bytes))
    }

    #[inline]
    pub fn creator(self) -> Xid {
        Xid(u64_at(self.0, CREATOR))
    }

    /// The last transaction to lock, delete or update it.
    #[inline]
    pub fn claimant(self) -> Option<Xid> {
        Some(Xid(u64_at(self.0, CLAIM))).filter(|&xid| xid != Xid::NONE)
    }

    /// The claimant, unless it only locked it.
    #[inline]
    pub fn retired_by(self) -> Option<Xid> {
        self.claimant().filter(|_| self.0[FLAGS] > HEAP_ONLY)
    }

    pub fn claim(self) -> Claim {
        let successor = RowId::from_bytes(array_at(self.0, SUCCESSOR));
        match self.0[FLAGS] >> 1 {
            0 => Claim::Locked,
            1 => Claim::Deleted,
            2 => Claim::Moved(successor),
            _ => Claim::Chained(successor),
        }
    }

    /// The command that retired it, or else the one that created it.
    pub fn command(self) -> u32 {
        u32_at(self.0, COMMAND)
    }

    pub fn is_heap_only(self) -> bool {
        self.0[FLAGS] & HEAP_ONLY != 0
    }

    #[inline]
    pub fn data(self) -> &'a [u8] {
        &self.0[HEADER_SIZE..]
    }

    /// The header from [`CLAIM`] on, once `author` has made `claim`.
    pub fn claimed(self, author: Author, claim: Claim) -> [u8; HEADER_SIZE - CLAIM] {
        let (code, command, successor) = match claim {
            Claim::Locked => (0, self.command(), RowId::default()),
            Claim::Deleted => (1, author.command, RowId::default()),
            Claim::Moved(successor) => (2, author.command, successor),
            Claim::Chained(successor) => (3, author.command, successor),
        };
        let mut header = [0; HEADER_SIZE];
        put(&mut header, CLAIM, author.xid.0.to_le_bytes());
        put(&mut header, COMMAND, command.to_le_bytes());
        put(&mut header, SUCCESSOR, successor.to_bytes());
        header[FLAGS] = code << 1 | self.0[FLAGS] & HEAP_ONLY;
        array_at(&header, CLAIM)
    }
}

/// Replaces the contents of `out` with a new version.
pub fn build<'a>(
    author: Author,
    fields: impl IntoIterator<Item = Option<&'a [u8]>>,
    out: &mut Vec<u8>,
) -> Result<()> {
    out.clear();
    out.resize(HEADER_SIZE, 0);
    put(out, CREATOR, author.xid.0.to_le_bytes());
    put(out, COMMAND, author.command.to_le_bytes());
    row::encode(fields, out);
    if out.len() > MAX_SIZE {
        let sizes = format!(": size {}, maximum size {MAX_SIZE}", out.len());
        return Err(Error::row_too_big(sizes));
    }
    Ok(())
}

pub fn make_heap_only(tuple: &mut [u8]) {
    tuple[FLAGS] |= HEAP_ONLY;
}

/// The versions that an index entry for `root` stands for, oldest first, with their slots. Empty
/// if `root` starts no chain.
pub fn chain(page: &Page, root: u16) -> impl Iterator<Item = (u16, Tuple<'_>)> {
    let first = match page.slot(root) {
        Slot::Redirect(slot) => Tuple::at(page, slot).map(|tuple| (slot, tuple)),
        _ => Tuple::at(page, root).filter(|tuple| !tuple.is_heap_only()).map(|tuple| (root, tuple)),
    };
    let successor = |&(_, tuple): &(u16, Tuple<'_>)| {
        let Claim::Chained(RowId { slot, .. }) = tuple.claim() else { return None };
        // After an aborted update the slot may have been pruned and used again.
        let follows = |next: &Tuple<'_>| Some(next.creator()) == tuple.claimant();
        Tuple::at(page, slot).filter(follows).map(|next| (slot, next))
    };
    iter::successors(first, successor).take(page.slot_count().into())
}
