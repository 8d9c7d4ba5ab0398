//! Vacuum: removing what pruning cannot, which is the ends of chains and their index entries.
//!
//! The space map says which pages to visit, and each entry is removed by its key. So the work
//! follows the amount of garbage, not the size of the table, and needs no memory to speak of.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::files::{CATALOG_FILE, FileState};
use super::heap::tuple::{Claim, Tuple};
use super::heap::{DeadChain, SpaceEntry};
use super::page::Slotted;
use super::txn::{Fate, LockTag, Xid};
use super::{Engine, LockMode, RowId, Session, Table};
use crate::error::Result;
use crate::pool::{Access, Page, PageId};

const LEAST_GARBAGE: u64 = 128;

impl FileState {
    fn has_much_garbage(&self) -> bool {
        self.garbage.load(SeqCst) >= LEAST_GARBAGE + u64::from(self.blocks.load(Relaxed)) / 16
    }

    /// Enough to pay for reading the whole table.
    fn has_many_strays(&self) -> bool {
        self.strays.load(SeqCst) >= LEAST_GARBAGE + u64::from(self.blocks.load(Relaxed)) * 2
    }

    pub fn is_due_for_vacuum(&self) -> bool {
        self.has_much_garbage() || self.has_many_strays()
    }
}

impl Engine {
    pub(super) fn add_litter(&self, file: u32, garbage: u64, strays: u64) {
        if garbage > 0 || strays > 0 {
            let state = self.files.state(file);
            state.garbage.fetch_add(garbage, SeqCst);
            state.strays.fetch_add(strays, SeqCst);
            if state.is_due_for_vacuum() {
                self.announce_garbage();
            }
        }
    }
}

impl Session {
    pub fn vacuum(&self, table: &Table) -> Result<()> {
        let table = self.reopen(table, LockMode::Vacuum)?;
        let whole = self.engine.files.state(table.file).strays.load(SeqCst) > 0;
        self.sweep(&table, whole, || false)
    }

    /// Vacuums the table whose heap is `file`, unless that would mean waiting or making others
    /// wait. False if it did not start.
    pub(super) fn vacuum_politely(&self, file: u32) -> Result<bool> {
        let owner = self.tables()?.iter().find(|table| table.file == file).map(|table| table.id);
        let Some(id) = owner.or((file == CATALOG_FILE).then_some(file)) else { return Ok(false) };
        let tag = LockTag::table(id);
        let attempt = || {
            if !self.try_lock_table(tag, LockMode::Vacuum)? {
                return Ok(false);
            }
            let table = match id {
                CATALOG_FILE => Some(Table::catalog().into()),
                _ => self.open_table_by_id(id, LockMode::Vacuum)?,
            };
            let Some(table) = table else { return Ok(false) };
            let whole = self.engine.files.state(table.file).has_many_strays();
            self.sweep(&table, whole, || self.is_lock_wanted(tag)).map(|()| true)
        };
        let result = attempt();
        self.release_table_locks();
        result
    }

    fn sweep(&self, table: &Table, whole: bool, give_way: impl Fn() -> bool) -> Result<()> {
        let state = self.engine.files.state(table.file);
        let (garbage, strays) = (state.garbage.load(SeqCst), state.strays.load(SeqCst));
        let horizon = self.engine.running.horizon();
        let blocks = self.engine.files.blocks(table.file);
        let access = self.pool.access_for_scan(if whole { blocks } else { 0 });
        let (mut from, mut remaining) = (0, 0);
        loop {
            self.check_interrupts()?;
            if give_way() {
                return Ok(());
            }
            let next = match whole {
                true => Some(from),
                false => self.search_map(table, from, SpaceEntry::needs_vacuum)?,
            };
            let Some(block) = next.filter(|&block| block < blocks) else { break };
            remaining += self.vacuum_page(table, block, horizon, access)?;
            state.search.rewind(block);
            from = block + 1;
        }
        // Only a vacuum lowers the counts, and its lock admits one at a time.
        state.garbage.fetch_add(remaining, SeqCst);
        state.garbage.fetch_sub(garbage, SeqCst);
        if whole {
            state.strays.fetch_sub(strays, SeqCst);
        }
        state.vacuumed_to.store(horizon.0, SeqCst);
        Ok(())
    }

    /// Returns how much garbage must stay on the page for now.
    fn vacuum_page(&self, table: &Table, block: u32, horizon: Xid, access: Access) -> Result<u64> {
        let id = PageId { file: table.file, block };
        let mut page = self.pool.write_with(id, access)?;
        let chains = self.prune(table, &mut page, horizon)?;
        if !chains.is_empty() {
            // Meanwhile the chains stay as they are: only vacuum, under its lock, frees them.
            let copy = page.clone();
            drop(page);
            self.remove_entries(table, &copy, block, &chains)?;
            page = self.pool.write_with(id, access)?;
            self.free_chains(&mut page, &chains);
        }
        let mut remaining = 0;
        for version in (0..page.slot_count()).filter_map(|slot| Tuple::at(&page, slot)) {
            let ends_chain = matches!(version.claim(), Claim::Deleted | Claim::Moved(_));
            let undecided = ends_chain && version.claimant() >= Some(horizon);
            remaining += u64::from(undecided || self.fate(version.creator())? == Fate::Aborted);
        }
        self.update_map(table, block, |_| SpaceEntry::new(page.free_space(), remaining > 0))?;
        Ok(remaining)
    }

    fn remove_entries(
        &self,
        table: &Table,
        page: &Page,
        block: u32,
        chains: &[DeadChain],
    ) -> Result<()> {
        let mut entry = Vec::new();
        for index in &table.indexes {
            for chain in chains {
                let last = Tuple::at(page, chain.last).expect("pruning keeps the last version");
                index.entry_of(last.data(), RowId { block, slot: chain.root }, &mut entry);
                self.tree(index).remove(&entry)?;
            }
        }
        Ok(())
    }
}
