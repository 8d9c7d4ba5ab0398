//! Pruning: removing dead tuples from one page, without touching an index.

use super::Heap;
use super::tuple::{self, Tuple};
use super::visibility::{deleted_below, xmin_aborted};
use crate::error::Result;
use crate::pool::{Page, WriteGuard};
use crate::storage::edit::PageOp;
use crate::storage::page::{LinePointer, NO_LINE, PageLayout, PruneHint, SPECIAL};
use crate::storage::xid::Xid;

/// After this many deletes and updates a page is pruned even if it has room, to keep chains short.
const EAGER_AFTER: u16 = 48;

/// A HOT chain of dead tuples that index entries may still point to. Its last tuple stays,
/// because vacuum derives from it the keys to remove.
#[derive(Clone, Copy)]
pub struct DeadChain {
    pub root: u16,
    pub last: u16,
}

/// The argument of [`PageOp::Prune`].
#[derive(Default)]
struct PrunePairs(Vec<u8>);

impl PrunePairs {
    fn redirect(&mut self, line: u16, target: u16) {
        self.0.extend_from_slice(&(u32::from(target) << 16 | u32::from(line)).to_le_bytes());
    }

    fn free(&mut self, line: u16) {
        self.redirect(line, NO_LINE);
    }
}

impl Heap<'_> {
    /// The caller has a table lock that shuts out the creation of an index.
    pub(super) fn prune_if_worthwhile(
        self,
        page: &mut WriteGuard<'_>,
        needed: usize,
    ) -> Result<()> {
        let (hint, is_full) = (page.prune_hint(), page.free_space() < needed);
        if hint.oldest != Xid::NONE && (is_full || hint.deletions >= EAGER_AFTER) {
            let proc_array = self.txn.proc_array();
            let horizon = if is_full { proc_array.horizon() } else { proc_array.recent_horizon() };
            if hint.oldest < horizon {
                self.prune(page, horizon)?;
            }
        }
        Ok(())
    }

    /// Frees dead tuples, and redirects the root of each HOT chain to its first tuple that is left.
    /// Returns the chains that only vacuum can finish.
    pub fn prune(self, page: &mut WriteGuard<'_>, horizon: Xid) -> Result<Vec<DeadChain>> {
        let (mut pairs, mut dead_chains, mut oldest) = (PrunePairs::default(), Vec::new(), None);
        let mut members = Vec::new();
        for line in 0..page.line_count() {
            let tuple = Tuple::at(page, line);
            let pending = tuple.and_then(Tuple::deleted_by).filter(|&xid| xid >= horizon);
            oldest = oldest.into_iter().chain(pending).min();
            match tuple {
                Some(tuple) if tuple.is_heap_only() => {
                    if xmin_aborted(self.txn.commit_log(), tuple, horizon)? {
                        pairs.free(line);
                    }
                }
                _ => {
                    let dead = self.find_dead_members(page, line, horizon, &mut members)?;
                    if dead == 0 {
                        continue;
                    }
                    let kept = if dead < members.len() {
                        Some(members[dead])
                    } else if self.table.indexes.is_empty() {
                        None
                    } else {
                        dead_chains.push(DeadChain { root: line, last: members[dead - 1] });
                        Some(members[dead - 1])
                    };
                    let doomed = |&&member: &&u16| member != line && Some(member) != kept;
                    members[..dead].iter().filter(doomed).for_each(|&member| pairs.free(member));
                    match kept {
                        None => pairs.free(line),
                        Some(kept)
                            if kept == line
                                || page.line_pointer(line) == LinePointer::Redirect(kept) => {}
                        Some(kept) => pairs.redirect(line, kept),
                    }
                }
            }
        }
        let hint = PruneHint { oldest: oldest.unwrap_or(Xid::NONE), deletions: 0 };
        if !pairs.0.is_empty() || hint != page.prune_hint() {
            self.edit(
                page,
                &[PageOp::Prune { pairs: &pairs.0 }, PageOp::patch(SPECIAL, &hint.to_bytes())],
            );
        }
        Ok(dead_chains)
    }

    /// Lists the lines of a chain, and counts how many of them, from the front, are dead. Whatever
    /// precedes a dead tuple is dead too, even if its xmax is a later id.
    fn find_dead_members(
        self,
        page: &Page,
        root: u16,
        horizon: Xid,
        members: &mut Vec<u16>,
    ) -> Result<usize> {
        members.clear();
        let mut dead = 0;
        for (line, tuple) in tuple::chain(page, root) {
            if xmin_aborted(self.txn.commit_log(), tuple, horizon)? {
                // All after it is rolled back too, even if it has the id of a subtransaction whose
                // bit is not yet set. Heap-only tuples of that kind are freed one by one.
                if !tuple.is_heap_only() {
                    members.push(line);
                    dead = 1;
                }
                break;
            }
            members.push(line);
            if deleted_below(self.txn.commit_log(), tuple, horizon)? {
                dead = members.len();
            }
        }
        Ok(dead)
    }

    /// For chains whose index entries are gone.
    pub fn free_chains(self, page: &mut WriteGuard<'_>, chains: impl Iterator<Item = DeadChain>) {
        let mut pairs = PrunePairs::default();
        for chain in chains {
            pairs.free(chain.root);
            pairs.free(chain.last);
        }
        self.edit(page, &[PageOp::Prune { pairs: &pairs.0 }]);
    }
}
