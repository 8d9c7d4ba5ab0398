//! Vacuum: removing what pruning cannot, which is the last tuple of each dead HOT chain and the
//! index entries that point to the chain.
//!
//! The free space map says which pages to visit, and each entry is removed by its key. So the work
//! follows the number of dead tuples, not the size of the table.

use super::catalog::Catalog;
use super::files::CATALOG_FILE;
use super::heap::tuple::{Tuple, XmaxKind};
use super::heap::{DeadChain, FsmEntry, Heap};
use super::index::IndexAccess;
use super::page::PageLayout;
use super::txn::{LockTag, Xid, XidStatus};
use super::{FileId, RowId, Table, TableLockMode, Transaction};
use crate::error::Result;
use crate::pool::{Access, Page};

/// Vacuums tables, under one transaction's locks.
#[derive(Clone, Copy)]
pub struct Vacuum<'a> {
    txn: &'a Transaction,
    catalog: Catalog<'a>,
}

impl<'a> Vacuum<'a> {
    pub(super) fn new(txn: &'a Transaction, catalog: Catalog<'a>) -> Self {
        Self { txn, catalog }
    }

    /// The VACUUM statement. The table stays locked until the transaction ends.
    pub fn run(self, table: &Table) -> Result<()> {
        let table = self.catalog.reopen(table, TableLockMode::Vacuum)?;
        let heap = Heap::new(self.txn, &table);
        let full_scan = heap.state().dead_tuples.counts().aborted > 0;
        VacuumPass::new(heap, full_scan).run(|| false)
    }

    /// Vacuums the table whose heap is `file`, unless that would mean waiting for its lock, and
    /// stops if another process starts to wait for it. False if it did not start.
    pub(super) fn run_if_unlocked(self, file: FileId) -> Result<bool> {
        let (catalog, locks) = (self.catalog, self.txn.locks());
        let owner = catalog.tables()?.iter().find(|table| table.file == file).map(|table| table.id);
        let Some(id) = owner.or((file == CATALOG_FILE).then_some(file.0)) else { return Ok(false) };
        let tag = LockTag::table(id);
        let attempt = || {
            if !locks.try_lock_table(tag, TableLockMode::Vacuum)? {
                return Ok(false);
            }
            let table = match file {
                CATALOG_FILE => Some(Table::catalog().into()),
                _ => catalog.open_table_by_id(id, TableLockMode::Vacuum)?,
            };
            let Some(table) = table else { return Ok(false) };
            let heap = Heap::new(self.txn, &table);
            let full_scan = heap.state().dead_tuples.call_for_full_scan(heap.blocks());
            VacuumPass::new(heap, full_scan).run(|| locks.is_awaited(tag)).map(|()| true)
        };
        let result = attempt();
        locks.release_table_locks();
        result
    }
}

/// One vacuum of one table, which is locked.
struct VacuumPass<'a> {
    heap: Heap<'a>,
    /// Visit every page, and not only those that the free space map flags.
    full_scan: bool,
    horizon: Xid,
    access: Access,
}

impl<'a> VacuumPass<'a> {
    fn new(heap: Heap<'a>, full_scan: bool) -> Self {
        let horizon = heap.txn.proc_array().horizon();
        let pages = if full_scan { heap.blocks() } else { 0 };
        Self { heap, full_scan, horizon, access: heap.txn.buffers().pool().access_for_scan(pages) }
    }

    fn run(self, give_way: impl Fn() -> bool) -> Result<()> {
        let state = self.heap.state();
        let (mut seen, blocks) = (state.dead_tuples.counts(), self.heap.blocks());
        let (mut from, mut remaining) = (0, 0);
        loop {
            self.heap.txn.buffers().check_interrupts()?;
            if give_way() {
                return Ok(());
            }
            let next = match self.full_scan {
                true => Some(from),
                false => self.heap.free_space_map().search(from, FsmEntry::needs_vacuum)?,
            };
            let Some(block) = next.filter(|&block| block < blocks) else { break };
            remaining += self.vacuum_page(block)?;
            state.inserts.rewind_search(block);
            from = block + 1;
        }
        if !self.full_scan {
            seen.aborted = 0;
        }
        state.dead_tuples.note_vacuum(self.horizon, seen, remaining);
        Ok(())
    }

    /// Returns how many deleted or aborted tuples must stay on the page for now.
    fn vacuum_page(&self, block: u32) -> Result<u64> {
        let heap = self.heap;
        let mut page = heap.write(block, self.access)?;
        let chains = heap.prune(&mut page, self.horizon)?;
        if !chains.is_empty() {
            // Meanwhile the chains stay as they are: only vacuum, under its lock, frees them.
            let copy = page.clone();
            drop(page);
            self.remove_entries(&copy, block, &chains)?;
            page = heap.write(block, self.access)?;
            heap.free_chains(&mut page, &chains);
        }
        let mut remaining = 0;
        for tuple in (0..page.line_count()).filter_map(|line| Tuple::at(&page, line)) {
            let ends_chain = matches!(tuple.xmax_kind(), XmaxKind::Delete | XmaxKind::Update(_));
            let too_recent = ends_chain && tuple.xmax() >= Some(self.horizon);
            let stays = too_recent || heap.txn.status_of(tuple.xmin())? == XidStatus::Aborted;
            remaining += u64::from(stays);
        }
        heap.free_space_map().update(block, |_| FsmEntry::new(page.free_space(), remaining > 0))?;
        Ok(remaining)
    }

    fn remove_entries(&self, page: &Page, block: u32, chains: &[DeadChain]) -> Result<()> {
        let mut entry = Vec::new();
        for index in &self.heap.table.indexes {
            for chain in chains {
                let last = Tuple::at(page, chain.last).expect("pruning keeps the last tuple");
                index.entry_of(last.data(), RowId { block, line: chain.root }, &mut entry);
                IndexAccess::new(self.heap, index).tree().remove(&entry)?;
            }
        }
        Ok(())
    }
}
