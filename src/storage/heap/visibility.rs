//! Who can see a tuple: one snapshot, a snapshot taken now, or no snapshot ever again.

use super::tuple::Tuple;
use crate::error::Result;
use crate::storage::txn::{CommitLog, Xid, XidStatus};
use crate::storage::{FileId, RowId, Snapshot, Transaction};

/// Whether `snapshot` sees the tuple, which is stored at `place`.
#[inline]
pub fn is_visible(
    txn: &Transaction,
    snapshot: &Snapshot,
    tuple: Tuple<'_>,
    place: (FileId, RowId),
) -> Result<bool> {
    let committed = |xid: Xid| -> Result<bool> {
        Ok(snapshot.has_ended(xid) && !txn.commit_log().has_aborted(xid)?)
    };
    let (own, now) = (snapshot.own(), snapshot.command());
    Ok(match (tuple.xmin() == own, tuple.deleted_by()) {
        (true, None) => tuple.command() < now,
        (true, Some(_)) => {
            tuple.command() >= now && txn.saved_cmin(place).is_none_or(|cmin| cmin < now)
        }
        (false, None) => committed(tuple.xmin())?,
        (false, Some(xmax)) if xmax == own => tuple.command() >= now && committed(tuple.xmin())?,
        (false, Some(xmax)) => !committed(xmax)? && committed(tuple.xmin())?,
    })
}

/// Whether no snapshot, now or later, can see the tuple.
pub fn is_dead(commit_log: &CommitLog, tuple: Tuple<'_>, horizon: Xid) -> Result<bool> {
    Ok(match tuple.deleted_by() {
        Some(xmax) if xmax < horizon && !commit_log.has_aborted(xmax)? => true,
        _ => xmin_aborted(commit_log, tuple, horizon)?,
    })
}

/// Whether a transaction below the horizon inserted the tuple and aborted.
pub fn xmin_aborted(commit_log: &CommitLog, tuple: Tuple<'_>, horizon: Xid) -> Result<bool> {
    Ok(tuple.xmin() < horizon && commit_log.has_aborted(tuple.xmin())?)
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
    let deletion = tuple.deleted_by().map(|xmax| txn.status_of(xmax).map(|status| (xmax, status)));
    Ok(match (txn.status_of(tuple.xmin())?, deletion.transpose()?) {
        (Aborted, _) | (_, Some((_, Current | Committed))) => Liveness::Obsolete,
        (InProgress, _) => Liveness::InDoubt(tuple.xmin()),
        (_, Some((xmax, InProgress))) => Liveness::InDoubt(xmax),
        (_, None | Some((_, Aborted))) => Liveness::Live,
    })
}
