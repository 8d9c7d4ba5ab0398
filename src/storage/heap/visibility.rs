//! Who can see a tuple: one snapshot, a snapshot taken now, or no snapshot ever again.

use super::tuple::{Tuple, XmaxKind};
use crate::error::Result;
use crate::storage::files::FileId;
use crate::storage::row::RowId;
use crate::storage::txn::{CommitLog, Snapshot, Transaction, XidStatus};
use crate::storage::xid::Xid;

/// Whether `snapshot` sees the tuple, which is stored at `place`.
#[inline(always)]
pub fn is_visible(
    txn: &Transaction,
    snapshot: &Snapshot,
    tuple: Tuple<'_>,
    place: (FileId, RowId),
) -> Result<bool> {
    let committed = |xid: Xid| -> Result<bool> {
        Ok(snapshot.has_ended(xid) && !txn.commit_log().has_aborted(xid)?)
    };
    let now = snapshot.command();
    let is_deleted = match tuple.deleted_by() {
        None => false,
        Some(xmax) if snapshot.is_own(xmax) => tuple.command() < now,
        Some(xmax) => committed(xmax)?,
    };
    Ok(!is_deleted
        && match snapshot.is_own(tuple.xmin()) {
            true => cmin_of(txn, tuple, place).is_none_or(|cmin| cmin < now),
            false => committed(tuple.xmin())?,
        })
}

/// Whether no snapshot, now or later, can see the tuple.
pub fn is_dead(commit_log: &CommitLog, tuple: Tuple<'_>, horizon: Xid) -> Result<bool> {
    Ok(deleted_below(commit_log, tuple, horizon)? || xmin_aborted(commit_log, tuple, horizon)?)
}

/// Whether a transaction below the horizon deleted or updated the tuple and committed.
pub fn deleted_below(commit_log: &CommitLog, tuple: Tuple<'_>, horizon: Xid) -> Result<bool> {
    let xmax = tuple.deleted_by().filter(|&xmax| xmax < horizon);
    xmax.map_or(Ok(false), |xmax| Ok(!commit_log.has_aborted(xmax)?))
}

/// Whether the tuple's insertion has been rolled back. No snapshot can see it then, however old.
pub fn xmin_aborted(commit_log: &CommitLog, tuple: Tuple<'_>, horizon: Xid) -> Result<bool> {
    match tuple.xmin() {
        xmin if xmin < horizon => commit_log.has_aborted(xmin),
        xmin => commit_log.is_marked_aborted(xmin),
    }
}

/// Whether a tuple is the current version of its row, whatever any snapshot says. A unique index
/// admits one live tuple for each key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Liveness {
    Live,
    /// It has been deleted or updated, or its insertion has aborted.
    Obsolete,
    /// That depends on how this running transaction ends.
    InDoubt(Xid),
}

/// Counts the changes of `txn` itself as committed.
pub fn liveness(txn: &Transaction, tuple: Tuple<'_>) -> Result<Liveness> {
    use XidStatus::{Aborted, Committed, Current, InProgress};
    if tuple.xmax_kind() == XmaxKind::Delete && tuple.xmax() == Some(tuple.xmin()) {
        return Ok(Liveness::Obsolete);
    }
    let deletion = tuple.deleted_by().map(|xmax| txn.status_of(xmax).map(|status| (xmax, status)));
    Ok(match (txn.status_of(tuple.xmin())?, deletion.transpose()?) {
        (Aborted, _) | (_, Some((_, Current | Committed))) => Liveness::Obsolete,
        (InProgress, _) => Liveness::InDoubt(tuple.xmin()),
        (_, Some((xmax, InProgress))) => Liveness::InDoubt(xmax),
        (_, None | Some((_, Aborted))) => Liveness::Live,
    })
}

/// The command that inserted a tuple of the transaction's own, which is stored at `place`. `None` if
/// that is forgotten, because every live snapshot sees it.
#[inline]
pub fn cmin_of(txn: &Transaction, tuple: Tuple<'_>, place: (FileId, RowId)) -> Option<u32> {
    match tuple.deleted_by() {
        None => Some(tuple.command()),
        Some(_) => txn.saved_cmin(place),
    }
}
