//! A tuple, which is one version of a row on a heap page, and the HOT chains within a page.

use std::iter;

use crate::error::{Error, Result};
use crate::pool::Page;
use crate::storage::bytes::{array_at, put, u32_at, u64_at};
use crate::storage::page::{CAPACITY, LINE_POINTER_SIZE, LinePointer, PageLayout};
use crate::storage::row::{self, RowId};
use crate::storage::txn::{WriteStamp, Xid};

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

/// What the transaction in xmax did to a tuple. It is stored above the `HEAP_ONLY` bit.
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
        self.xmax().filter(|_| self.0[FLAGS] > HEAP_ONLY)
    }

    pub fn xmax_kind(self) -> XmaxKind {
        let successor = RowId::from_bytes(array_at(self.0, SUCCESSOR));
        match self.0[FLAGS] >> 1 {
            0 => XmaxKind::Lock,
            1 => XmaxKind::Delete,
            2 => XmaxKind::Update(successor),
            _ => XmaxKind::HotUpdate(successor),
        }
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

    /// The header from [`XMAX`] on, as it is once `stamp` has set xmax.
    pub fn header_with_xmax(self, stamp: WriteStamp, kind: XmaxKind) -> [u8; HEADER_SIZE - XMAX] {
        let (code, command, successor) = match kind {
            XmaxKind::Lock => (0, self.command(), RowId::default()),
            XmaxKind::Delete => (1, stamp.command, RowId::default()),
            XmaxKind::Update(successor) => (2, stamp.command, successor),
            XmaxKind::HotUpdate(successor) => (3, stamp.command, successor),
        };
        let mut header = [0; HEADER_SIZE];
        put(&mut header, XMAX, stamp.xid.0.to_le_bytes());
        put(&mut header, COMMAND, command.to_le_bytes());
        put(&mut header, SUCCESSOR, successor.to_bytes());
        header[FLAGS] = code << 1 | self.0[FLAGS] & HEAP_ONLY;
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

pub fn make_heap_only(tuple: &mut [u8]) {
    tuple[FLAGS] |= HEAP_ONLY;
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
