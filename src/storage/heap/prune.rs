//! Removing dead versions from one page, without touching an index.

use super::tuple::{self, Tuple};
use crate::error::Result;
use crate::pool::{Page, WriteGuard};
use crate::storage::edit::Op;
use crate::storage::page::{NO_SLOT, PruneHint, SPECIAL, Slot, Slotted};
use crate::storage::txn::Xid;
use crate::storage::{Session, Table};

/// After this many retirements a page is pruned even if it has room, to keep chains short.
const EAGER_AFTER: u16 = 48;

/// A chain with no live version that index entries may still point to. Its last version stays,
/// because vacuum derives from it the keys to remove.
#[derive(Clone, Copy)]
pub struct DeadChain {
    pub root: u16,
    pub last: u16,
}

/// The argument of [`Op::Prune`].
#[derive(Default)]
struct Pairs(Vec<u8>);

impl Pairs {
    fn redirect(&mut self, slot: u16, target: u16) {
        self.0.extend_from_slice(&(u32::from(target) << 16 | u32::from(slot)).to_le_bytes());
    }

    fn free(&mut self, slot: u16) {
        self.redirect(slot, NO_SLOT);
    }
}

impl Session {
    /// The caller has a table lock that shuts out the creation of an index.
    pub(super) fn prune_if_worthwhile(
        &self,
        table: &Table,
        page: &mut WriteGuard<'_>,
        needed: usize,
    ) -> Result<()> {
        let hint = page.prune_hint();
        if hint.oldest != Xid::NONE && (page.free_space() < needed || hint.retired >= EAGER_AFTER) {
            let horizon = self.engine.running.horizon();
            if hint.oldest < horizon {
                self.prune(table, page, horizon)?;
            }
        }
        Ok(())
    }

    pub(in crate::storage) fn prune(
        &self,
        table: &Table,
        page: &mut WriteGuard<'_>,
        horizon: Xid,
    ) -> Result<Vec<DeadChain>> {
        let (mut pairs, mut dead_chains, mut oldest) = (Pairs::default(), Vec::new(), None);
        let mut members = Vec::new();
        for slot in 0..page.slot_count() {
            let tuple = Tuple::at(page, slot);
            let pending = tuple.and_then(Tuple::retired_by).filter(|&xid| xid >= horizon);
            oldest = oldest.into_iter().chain(pending).min();
            match tuple {
                Some(tuple) if tuple.is_heap_only() => {
                    if self.is_stillborn(tuple, horizon)? {
                        pairs.free(slot);
                    }
                }
                _ => {
                    let dead = self.find_dead_members(page, slot, horizon, &mut members)?;
                    if dead == 0 {
                        continue;
                    }
                    let kept = if dead < members.len() {
                        Some(members[dead])
                    } else if table.indexes.is_empty() {
                        None
                    } else {
                        dead_chains.push(DeadChain { root: slot, last: members[dead - 1] });
                        Some(members[dead - 1])
                    };
                    let doomed = |&&member: &&u16| member != slot && Some(member) != kept;
                    members[..dead].iter().filter(doomed).for_each(|&member| pairs.free(member));
                    match kept {
                        None => pairs.free(slot),
                        Some(kept) if kept == slot || page.slot(slot) == Slot::Redirect(kept) => {}
                        Some(kept) => pairs.redirect(slot, kept),
                    }
                }
            }
        }
        let hint = PruneHint { oldest: oldest.unwrap_or(Xid::NONE), retired: 0 };
        if !pairs.0.is_empty() || hint != page.prune_hint() {
            self.edit(page, &[Op::Prune { pairs: &pairs.0 }, Op::patch(SPECIAL, &hint.to_bytes())]);
        }
        Ok(dead_chains)
    }

    /// Lists the slots of a chain, and counts how many of them, from the front, are dead. Whatever
    /// precedes a dead version is dead too, even if it was retired by a transaction with a later id.
    fn find_dead_members(
        &self,
        page: &Page,
        root: u16,
        horizon: Xid,
        members: &mut Vec<u16>,
    ) -> Result<usize> {
        members.clear();
        let mut dead = 0;
        for (slot, tuple) in tuple::chain(page, root) {
            if tuple.is_heap_only() && self.is_stillborn(tuple, horizon)? {
                break;
            }
            members.push(slot);
            if self.is_dead(tuple, horizon)? {
                dead = members.len();
            }
        }
        Ok(dead)
    }

    /// For chains whose index entries are gone.
    pub(in crate::storage) fn free_chains(&self, page: &mut WriteGuard<'_>, chains: &[DeadChain]) {
        let mut pairs = Pairs::default();
        for chain in chains {
            pairs.free(chain.root);
            pairs.free(chain.last);
        }
        self.edit(page, &[Op::Prune { pairs: &pairs.0 }]);
    }
}
