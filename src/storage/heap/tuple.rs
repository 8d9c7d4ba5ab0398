//! A tuple, which is one version of a row on a heap page, and the HOT chains within a page.

use std::iter;

use crate::error::{Error, Result};
use crate::pool::Page;
use crate::storage::bytes::{array_at, put, u32_at, u64_at};
use crate::storage::page::{CAPACITY, LINE_POINTER_SIZE, LinePointer, PageLayout};
use crate::storage::row::{self, RowId};
use crate::storage::txn::WriteStamp;
use crate::storage::xid::Xid;

const XMIN: usize = 0;
/// From here to the end of the header is what changes when a tuple is locked, deleted or updated.
pub const XMAX: usize = 8;
const COMMAND: usize = 16;
const SUCCESSOR: usize = 20;
const FLAGS: usize = 26;
pub const HEADER_SIZE: usize = 27;

const MAX_SIZE: usize = CAPACITY - LINE_POINTER_SIZE;
/// No index points here: it is reached from its predecessor on the same page.
const HEAP_ONLY: u8 = 1;
/// The two bits of an [`XmaxKind`].
const XMAX_KIND: u8 = 6;
/// xmax holds the row in [`RowLockMode::Exclusive`].
const KEYS_LOCKED: u8 = 8;
/// xmax is a subtransaction, and took the place of an earlier lock of its transaction's. If it is
/// rolled back, the row stays locked until that transaction ends.
const OUTER_LOCK: u8 = 16;

/// Both keep out other writers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowLockMode {
    /// For an update that changes no column of a unique index.
    NoKeyExclusive,
    /// Also conflicts with key-share locks. For deletes, other updates and FOR UPDATE.
    Exclusive,
}

/// All that is stored about a tuple's xmax.
#[derive(Clone, Copy)]
pub struct XmaxFields {
    /// Its command is the tuple's cmin if the kind is `Lock`.
    pub stamp: WriteStamp,
    pub kind: XmaxKind,
    pub mode: RowLockMode,
    pub has_outer_lock: bool,
}

/// What the transaction in xmax did to a tuple.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XmaxKind {
    Lock,
    Delete,
    /// The successor has index entries of its own.
    Update(RowId),
    /// The successor is a heap-only tuple on this page.
    HotUpdate(RowId),
}

#[derive(Clone, Copy)]
pub struct Tuple<'a>(&'a [u8]);

impl<'a> Tuple<'a> {
    #[inline]
    pub fn at(page: &'a Page, line: u16) -> Option<Self> {
        Self::new(page.item(line))
    }

    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        (bytes.len() >= HEADER_SIZE).then_some(Self(bytes))
    }

    /// The transaction that inserted it.
    #[inline]
    pub fn xmin(self) -> Xid {
        Xid(u64_at(self.0, XMIN))
    }

    /// The last transaction to lock, delete or update it.
    #[inline]
    pub fn xmax(self) -> Option<Xid> {
        Some(Xid(u64_at(self.0, XMAX))).filter(|&xid| xid != Xid::NONE)
    }

    /// The transaction that deleted or updated it: xmax, unless that only locked it.
    #[inline]
    pub fn deleted_by(self) -> Option<Xid> {
        self.xmax().filter(|_| self.0[FLAGS] & XMAX_KIND != 0)
    }

    pub fn xmax_kind(self) -> XmaxKind {
        let successor = RowId::from_bytes(array_at(self.0, SUCCESSOR));
        match (self.0[FLAGS] & XMAX_KIND) >> 1 {
            0 => XmaxKind::Lock,
            1 => XmaxKind::Delete,
            2 => XmaxKind::Update(successor),
            _ => XmaxKind::HotUpdate(successor),
        }
    }

    /// The version that xmax made, if it updated the row.
    pub fn successor(self) -> Option<RowId> {
        match self.xmax_kind() {
            XmaxKind::Update(next) | XmaxKind::HotUpdate(next) => Some(next),
            XmaxKind::Lock | XmaxKind::Delete => None,
        }
    }

    pub fn lock_mode(self) -> RowLockMode {
        match self.0[FLAGS] & KEYS_LOCKED {
            0 => RowLockMode::NoKeyExclusive,
            _ => RowLockMode::Exclusive,
        }
    }

    pub fn has_outer_lock(self) -> bool {
        self.0[FLAGS] & OUTER_LOCK != 0
    }

    /// Its cmax if it has been deleted or updated, and otherwise its cmin.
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

    /// The header from [`XMAX`] on, as it is with a new xmax.
    pub fn header_with_xmax(self, xmax: XmaxFields) -> [u8; HEADER_SIZE - XMAX] {
        let (code, successor) = match xmax.kind {
            XmaxKind::Lock => (0, RowId::default()),
            XmaxKind::Delete => (1, RowId::default()),
            XmaxKind::Update(successor) => (2, successor),
            XmaxKind::HotUpdate(successor) => (3, successor),
        };
        let keys = if xmax.mode == RowLockMode::Exclusive { KEYS_LOCKED } else { 0 };
        let outer = if xmax.has_outer_lock { OUTER_LOCK } else { 0 };
        let mut header = [0; HEADER_SIZE];
        put(&mut header, XMAX, xmax.stamp.xid.0.to_le_bytes());
        put(&mut header, COMMAND, xmax.stamp.command.to_le_bytes());
        put(&mut header, SUCCESSOR, successor.to_bytes());
        header[FLAGS] = outer | keys | code << 1 | self.0[FLAGS] & HEAP_ONLY;
        array_at(&header, XMAX)
    }
}

/// Replaces the contents of `out` with a new tuple.
pub fn build<'a>(
    stamp: WriteStamp,
    fields: impl IntoIterator<Item = Option<&'a [u8]>>,
    out: &mut Vec<u8>,
) -> Result<()> {
    out.clear();
    out.resize(HEADER_SIZE, 0);
    put(out, XMIN, stamp.xid.0.to_le_bytes());
    put(out, COMMAND, stamp.command.to_le_bytes());
    row::encode(fields, out);
    if out.len() > MAX_SIZE {
        let sizes = format!(": size {}, maximum size {MAX_SIZE}", out.len());
        return Err(Error::row_too_big(sizes));
    }
    Ok(())
}

/// A copy of a new tuple, for a HOT update.
pub fn heap_only(tuple: &[u8]) -> Vec<u8> {
    let mut copy = tuple.to_vec();
    copy[FLAGS] |= HEAP_ONLY;
    copy
}

/// The HOT chain that an index entry for `root` stands for, oldest tuple first, with their lines.
/// Empty if `root` starts no chain.
pub fn chain(page: &Page, root: u16) -> impl Iterator<Item = (u16, Tuple<'_>)> {
    let first = match page.line_pointer(root) {
        LinePointer::Redirect(line) => Tuple::at(page, line).map(|tuple| (line, tuple)),
        _ => Tuple::at(page, root).filter(|tuple| !tuple.is_heap_only()).map(|tuple| (root, tuple)),
    };
    let successor = |&(_, tuple): &(u16, Tuple<'_>)| {
        let XmaxKind::HotUpdate(RowId { line, .. }) = tuple.xmax_kind() else { return None };
        // After an aborted update the line pointer may have been pruned and used again.
        let follows = |next: &Tuple<'_>| Some(next.xmin()) == tuple.xmax();
        Tuple::at(page, line).filter(follows).map(|next| (line, next))
    };
    iter::successors(first, successor).take(page.line_count().into())
}
