//! Vacuum: removing what pruning cannot, which is the last tuple of each dead HOT chain and the
//! index entries that point to the chain.
//!
//! The free space map says which pages to visit, and each entry is removed by its key. So the work
//! follows the number of dead tuples, not the size of the table. The entries are sorted first, so
//! that each leaf of an index is visited once, however small the pool is.

use super::btree::{Sorter, sort_memory};
use super::catalog::Catalog;
use super::dead_tuples::DeadTupleCounts;
use super::definition::Table;
use super::disk::Dir;
use super::files::{CATALOG_FILE, FileId};
use super::free_space::FsmEntry;
use super::heap::tuple::{Tuple, XmaxKind};
use super::heap::{DeadChain, Heap, has_shrunk};
use super::index::IndexAccess;
use super::page::PageLayout;
use super::read_ahead::ReadAhead;
use super::row::RowId;
use super::txn::{LockTag, TableLockMode, Transaction, XidStatus};
use super::xid::Xid;
use crate::allowance;
use crate::error::{Error, Result, SqlState};
use crate::pool::{Access, Page, WriteGuard};

/// The most dead chains in one batch. They take 8 bytes each.
const MAX_BATCH_CHAINS: usize = 8 << 20;

/// Vacuums tables, under one transaction's locks.
#[derive(Clone, Copy)]
pub struct Vacuum<'a> {
    txn: &'a Transaction,
    catalog: Catalog<'a>,
    /// Where index entries are sorted.
    scratch: &'a Dir,
}

impl<'a> Vacuum<'a> {
    pub(super) fn new(txn: &'a Transaction, catalog: Catalog<'a>, scratch: &'a Dir) -> Self {
        Self { txn, catalog, scratch }
    }

    /// The VACUUM statement. The table stays locked until the transaction ends.
    pub fn run(self, table: &Table) -> Result<()> {
        let table = self.catalog.reopen(table, TableLockMode::Vacuum)?;
        let heap = Heap::new(self.txn, &table);
        let full_scan = heap.state().dead_tuples.counts().aborted > 0;
        VacuumPass::new(heap, full_scan, self.scratch, &|| false).run()
    }

    /// Vacuums the table whose heap is `file`, unless that would mean waiting for its lock, and
    /// stops if another process starts to wait for it. False if it did not start.
    pub(super) fn run_if_unlocked(self, file: FileId) -> Result<bool> {
        let (catalog, locks) = (self.catalog, self.txn.locks());
        let owner = catalog.table_with_heap(file)?.map(|table| table.id);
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
            let give_way = || locks.is_awaited(tag);
            match VacuumPass::new(heap, full_scan, self.scratch, &give_way).run() {
                Err(error) if error.code == SqlState::LOCK_NOT_AVAILABLE => Ok(true),
                result => result.map(|()| true),
            }
        };
        let result = attempt();
        locks.release_after(0);
        result
    }
}

/// Dead chains from a range of pages, and their index entries.
struct DeadChainBatch<'a> {
    /// With their blocks, in order.
    chains: Vec<(u32, DeadChain)>,
    /// For each index.
    entries: Vec<Sorter<'a>>,
}

/// One vacuum of one table, which is locked. It can stop at any point: a page stays flagged or
/// counted until its chains are freed, and removing an entry twice does no harm.
struct VacuumPass<'a> {
    heap: Heap<'a>,
    /// Visit every page, and not only those that the free space map flags.
    full_scan: bool,
    scratch: &'a Dir,
    /// If this says so, the pass stops with `LOCK_NOT_AVAILABLE`.
    give_way: &'a dyn Fn() -> bool,
    horizon: Xid,
    access: Access,
    /// The first page that has not been pruned.
    next_block: u32,
    /// Counts the tuples that are too recent to remove.
    remaining: DeadTupleCounts,
}

impl<'a> VacuumPass<'a> {
    fn new(
        heap: Heap<'a>,
        full_scan: bool,
        scratch: &'a Dir,
        give_way: &'a dyn Fn() -> bool,
    ) -> Self {
        let horizon = heap.txn.proc_array().horizon();
        let pages = if full_scan { heap.blocks() } else { 0 };
        let access = heap.txn.buffers().pool().access_for_scan(pages);
        let (next_block, remaining) = Default::default();
        Self { heap, full_scan, scratch, give_way, horizon, access, next_block, remaining }
    }

    fn run(mut self) -> Result<()> {
        let dead_tuples = &self.heap.state().dead_tuples;
        let (seen, end) = (dead_tuples.counts(), self.heap.blocks());
        let mut may_spill = true;
        while self.next_block < end {
            let start = (self.next_block, self.remaining);
            match self.collect(end, may_spill).and_then(|batch| self.remove(batch)) {
                // Vacuum is how one gets out of a full disk, so it goes on in smaller batches.
                Err(error) if error.code == SqlState::DISK_FULL && may_spill => {
                    may_spill = false;
                    (self.next_block, self.remaining) = start;
                }
                result => {
                    dead_tuples.note_batch(result.is_ok());
                    result?;
                }
            }
        }
        dead_tuples.note_vacuum(self.horizon, self.full_scan, seen, self.remaining);
        self.heap.drop_empty_tail(self.access, self.give_way)
    }

    fn check_for_stop(&self) -> Result<()> {
        if (self.give_way)() {
            let message = "vacuum stopped, because another process waits for its table";
            return Err(Error::new(SqlState::LOCK_NOT_AVAILABLE, message));
        }
        self.heap.txn.buffers().check_interrupts()?;
        self.heap.txn.buffers().ensure_wal_space()
    }

    /// Prunes pages below `end` until the batch is full.
    fn collect(&mut self, end: u32, may_spill: bool) -> Result<DeadChainBatch<'a>> {
        let (heap, indexes) = (self.heap, &self.heap.table.indexes);
        let (memory, fitting_chains) = (sort_memory(), allowance::room() / 64);
        let max_chains = heap.state().dead_tuples.batch_size(MAX_BATCH_CHAINS.min(fitting_chains));
        let entries = indexes.iter().map(|index| {
            let name = format!("vacuum.{}", index.file);
            Sorter::new(heap.txn.buffers(), self.scratch, name, memory / indexes.len())
        });
        let mut batch = DeadChainBatch { chains: Vec::new(), entries: entries.collect() };
        let (mut entry, mut read_ahead) =
            (Vec::new(), ReadAhead::new(heap.table.file, end, self.access));
        while batch.chains.len() < max_chains
            && (may_spill || !batch.entries.iter().any(Sorter::is_full))
        {
            self.check_for_stop()?;
            let next = match self.full_scan {
                true => Some(self.next_block),
                false => heap.free_space_map().search(self.next_block, FsmEntry::needs_vacuum)?,
            };
            let Some(block) = next.filter(|&block| block < end) else {
                self.next_block = end;
                break;
            };
            self.next_block = block + 1;
            read_ahead.reach(heap.txn.buffers(), block);
            let mut page = heap.write(block, self.access)?;
            let chains = heap.prune(&mut page, self.horizon)?;
            if chains.is_empty() {
                self.finish_page(&page)?;
                continue;
            }
            // A copy, so that no page is held while a run is sorted and written.
            let copy = Page::clone(&page);
            drop(page);
            for (index, sorter) in indexes.iter().zip(&mut batch.entries) {
                for chain in &chains {
                    let last = Tuple::at(&copy, chain.last).expect("pruning keeps the last tuple");
                    index.entry_of(last.data(), RowId { block, line: chain.root }, &mut entry);
                    if may_spill { sorter.push(&entry)? } else { sorter.push_in_memory(&entry) }
                }
            }
            batch.chains.extend(chains.into_iter().map(|chain| (block, chain)));
        }
        Ok(batch)
    }

    /// Removes the entries, and then frees the chains. Those have stayed as they were, because
    /// only vacuum, under its lock, frees them.
    fn remove(&mut self, batch: DeadChainBatch<'a>) -> Result<()> {
        let heap = self.heap;
        for (index, entries) in heap.table.indexes.iter().zip(batch.entries) {
            let tree = IndexAccess::new(heap, index).tree();
            entries.drain(|entry| self.check_for_stop().and_then(|()| tree.remove(entry)))?;
        }
        let mut read_ahead = ReadAhead::new(heap.table.file, self.next_block, self.access);
        for chains in batch.chains.chunk_by(|a, b| a.0 == b.0) {
            self.check_for_stop()?;
            read_ahead.reach(heap.txn.buffers(), chains[0].0);
            let mut page = heap.write(chains[0].0, self.access)?;
            heap.free_chains(&mut page, chains.iter().map(|&(_, chain)| chain));
            self.finish_page(&page)?;
        }
        Ok(())
    }

    /// Records the page's free space, and leaves it flagged if it needs another visit.
    fn finish_page(&mut self, page: &WriteGuard<'_>) -> Result<()> {
        let mut remaining = 0;
        for tuple in (0..page.line_count()).filter_map(|line| Tuple::at(page, line)) {
            let will_free_space = match tuple.xmax_kind() {
                XmaxKind::Lock => false,
                XmaxKind::Delete | XmaxKind::Update(_) => true,
                XmaxKind::HotUpdate(next) => Tuple::at(page, next.line)
                    .is_some_and(|next| has_shrunk(tuple.data(), next.data())),
            };
            let too_recent = will_free_space && tuple.xmax() >= Some(self.horizon);
            let stays = too_recent || self.heap.txn.status_of(tuple.xmin())? == XidStatus::Aborted;
            remaining += u64::from(stays);
        }
        let (block, entry) = (page.id().block, FsmEntry::new(page.free_space(), remaining > 0));
        match self.heap.free_space_map().update(block, |_| entry)? {
            true => self.remaining.deleted += remaining,
            // Without a flag, only another full scan finds them.
            false => self.remaining.aborted += remaining,
        }
        self.heap.state().inserts.rewind_search(block);
        Ok(())
    }
}
