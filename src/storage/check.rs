//! Verifying a data directory that no server is using, without changing it.

use std::path::Path;
use std::rc::Rc;

use super::btree::{self, ScanDirection, child_at, key_at};
use super::buffers::BufferManager;
use super::bytes::ByteReader;
use super::catalog::Catalog;
use super::control::ControlFile;
use super::database::Storage;
use super::definition::{Index, Table};
use super::disk::Directories;
use super::files::{FileId, SYSTEM_FILES};
use super::heap::tuple::{self, Tuple};
use super::heap::{Heap, Liveness, liveness};
use super::index::{IndexAccess, KeyHolder, entries_with, split_entry};
use super::page::{LinePointer, PageLayout, PageType};
use super::recovery::FileInventory;
use super::row::{RowFields, RowId};
use super::txn::Transaction;
use super::wal::WalReader;
use crate::error::{Error, Result, SqlState};
use crate::pool::{Page, PageId, PageStore};
use crate::runtime::SlotId;

const MAX_PROBLEMS: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CheckReport {
    pub tables: u64,
    pub indexes: u64,
    pub pages: u64,
    /// Those that a new snapshot would see.
    pub rows: u64,
    /// Each names a file. There are at most a hundred.
    pub problems: Vec<String>,
}

impl CheckReport {
    /// Records a problem. True if there was none.
    fn note(&mut self, result: Result<()>) -> bool {
        if let Err(error) = &result
            && self.problems.len() < MAX_PROBLEMS
        {
            self.problems.push(error.to_string());
        }
        result.is_ok()
    }
}

/// Verifies every checksum, the structure of each heap and index, and that they agree. An error
/// means that the check could not be made.
pub fn check(dir: &Path) -> Result<CheckReport> {
    check_storage(&Storage::offline(dir)?)
}

/// For a `Storage` that no process has used.
pub fn check_storage(storage: &Storage) -> Result<CheckReport> {
    let handle = storage.connect(SlotId(0), Rc::new(|| Ok(())))?;
    Checker::open(&storage.shared.dirs, handle.transaction())?.run(handle.catalog())
}

struct Checker<'a> {
    txn: &'a Transaction,
    buffers: &'a BufferManager,
    inventory: FileInventory<'a>,
}

impl<'a> Checker<'a> {
    /// Opens the directory in place of recovery, which would change it.
    fn open(dirs: &Directories, txn: &'a Transaction) -> Result<Self> {
        let buffers = txn.buffers();
        let control = ControlFile::read(&dirs.root)?;
        let mut reader = WalReader::new(&dirs.wal, control.redo)?;
        while reader.next()?.is_some() {}
        reader.verify_end()?;
        if reader.position() != control.redo {
            let message = "the server was not shut down cleanly, so its files are behind its WAL";
            return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("Start the server, which recovers them, stop it, and check again."));
        }
        buffers.wal().resume(control.redo.lsn, &mut reader)?;
        txn.proc_array().resume(control.next_xid);
        txn.commit_log().raise_newest_aborted(control.newest_aborted);
        // A backup has such transactions. The first start will abort them.
        for &xids in &control.unfinished {
            txn.commit_log().defer_abort(xids);
        }
        Ok(Self { txn, buffers, inventory: FileInventory::take(buffers.files(), &control)? })
    }

    fn run(&self, catalog: Catalog<'_>) -> Result<CheckReport> {
        let mut report = CheckReport::default();
        let mut system_is_sound = true;
        for file in SYSTEM_FILES {
            system_is_sound &= self.check_file(file, &mut report);
        }
        // Without these, nobody can say which tables and rows exist.
        if !system_is_sound {
            return Ok(report);
        }
        for table in catalog.tables()? {
            report.tables += 1;
            report.indexes += table.indexes.len() as u64;
            let mut sound = true;
            for (file, _) in table.files() {
                sound &= self.check_file(file, &mut report);
            }
            for index in &table.indexes {
                sound = sound && report.note(self.check_tree(index));
            }
            for block in (0..self.buffers.files().blocks(table.file)).take_while(|_| sound) {
                let result = self.check_heap_page(&table, block, &mut report.rows);
                report.note(result);
            }
        }
        Ok(report)
    }

    /// Checksums and page layout.
    fn check_file(&self, file: FileId, report: &mut CheckReport) -> bool {
        if !report.note(self.inventory.expect_whole(file)) {
            return false;
        }
        let (mut page, mut sound) = (Page::default(), true);
        for id in (0..self.buffers.files().blocks(file)).map(|block| file.page(block)) {
            report.pages += 1;
            sound &= report.note(self.buffers.pool().store().read(id, &mut page).and_then(|()| {
                self.ensure(
                    page.is(PageType::Plain) || page.is_well_formed(),
                    id,
                    "its items overlap",
                )
            }));
        }
        sound
    }

    fn ensure(&self, condition: bool, id: PageId, otherwise: &str) -> Result<()> {
        if condition { Ok(()) } else { Err(self.buffers.damaged(id, otherwise)) }
    }

    fn check_tree(&self, index: &Index) -> Result<()> {
        let mut seen = vec![false; self.buffers.files().blocks(index.file) as usize];
        let id = |block| index.file.page(block);
        self.check_node(id(btree::ROOT), None, (&[], None), &mut seen)?;
        let mut block = btree::META;
        while block != btree::ROOT {
            let page = self.visit(id(block), &mut seen)?;
            self.ensure(page.is(PageType::Plain), id(block), "it is on the free list but in use")?;
            block = page.next_free_page();
        }
        Ok(())
    }

    fn visit(&self, id: PageId, seen: &mut [bool]) -> Result<Box<Page>> {
        let first_time =
            seen.get_mut(id.block as usize).is_some_and(|s| !std::mem::replace(s, true));
        self.ensure(first_time, id, "it is linked twice, or lies past the end of the file")?;
        Ok(Box::new(self.buffers.pool().read(id)?.clone()))
    }

    fn check_node(
        &self,
        id: PageId,
        level: Option<u8>,
        (low, high): (&[u8], Option<&[u8]>),
        seen: &mut [bool],
    ) -> Result<()> {
        let node = self.visit(id, seen)?;
        let (count, inner) = (node.line_count(), node.level() > 0);
        let least_item = if inner { size_of::<u32>() } else { RowId::SIZE + 1 };
        let well_formed = node.is(PageType::BTree)
            && level.is_none_or(|level| level == node.level())
            && (count > 0 || !inner)
            && (0..count).all(|line| node.item(line).len() >= least_item);
        self.ensure(well_formed, id, "it is not the node expected")?;
        let keys: Vec<_> = (u16::from(inner)..count).map(|line| key_at(&node, line)).collect();
        let in_range = keys.iter().all(|&key| key >= low && high.is_none_or(|high| key < high));
        self.ensure(in_range && keys.is_sorted_by(|a, b| a < b), id, "its keys are out of order")?;
        for line in (0..count).filter(|_| inner) {
            let low = usize::from(line).checked_sub(1).map_or(low, |before| keys[before]);
            let high = keys.get(usize::from(line)).copied().or(high);
            let child = PageId { block: child_at(&node, line), ..id };
            self.check_node(child, Some(node.level() - 1), (low, high), seen)?;
        }
        Ok(())
    }

    fn check_heap_page(&self, table: &Table, block: u32, rows: &mut u64) -> Result<()> {
        let id = table.file.page(block);
        let page = self.buffers.pool().read(id)?.clone();
        self.ensure(!page.is(PageType::BTree), id, "it is not a heap page")?;
        let mut unreached = 0;
        for line in 0..page.line_count() {
            let tuple = match page.line_pointer(line) {
                LinePointer::Free => continue,
                LinePointer::Redirect(target) => {
                    Tuple::at(&page, target).filter(|to| to.is_heap_only())
                }
                LinePointer::Item(_) => Tuple::at(&page, line),
            };
            let Some(tuple) = tuple.filter(|&tuple| self.is_plausible(tuple)) else {
                return Err(self
                    .buffers
                    .damaged(id, format_args!("line pointer {line} is invalid")));
            };
            let holds_it = matches!(page.line_pointer(line), LinePointer::Item(_));
            unreached += i32::from(holds_it && liveness(self.txn, tuple)? == Liveness::Live);
        }
        for root in (0..page.line_count()).map(|line| RowId { block, line }) {
            for (_, tuple) in tuple::chain(&page, root.line) {
                if liveness(self.txn, tuple)? == Liveness::Live {
                    unreached -= 1;
                    *rows += 1;
                    let data = tuple.data();
                    table
                        .indexes
                        .iter()
                        .try_for_each(|i| self.check_entry(table, i, data, root))?;
                }
            }
        }
        self.ensure(unreached == 0, id, "a chain of versions is broken")
    }

    fn is_plausible(&self, tuple: Tuple<'_>) -> bool {
        let mut fields = RowFields(tuple.data());
        fields.by_ref().for_each(drop);
        let newest = tuple.xmax().unwrap_or_default().max(tuple.xmin());
        fields.0.is_empty() && tuple.xmin().0 > 0 && newest < self.txn.proc_array().next_xid()
    }

    fn check_entry(&self, table: &Table, index: &Index, data: &[u8], root: RowId) -> Result<()> {
        let (mut entry, mut found) = (Vec::new(), Vec::new());
        index.entry_of(data, root, &mut entry);
        let access = IndexAccess::new(Heap::new(self.txn, table), index);
        access.tree().read_leaf(&mut entries_with(&entry), ScanDirection::Forward, &mut found)?;
        let fault = if ByteReader(&found).counted().map(split_entry) != Some(split_entry(&entry)) {
            "has no entry for"
        } else if index.constrains(data)
            && !matches!(
                access.holder_of_key(split_entry(&entry).0, Some(root))?,
                KeyHolder::Nobody
            )
        {
            "has a duplicate of"
        } else {
            return Ok(());
        };
        let (name, path, RowId { block, line }) =
            (&index.name, self.buffers.files().path_of(index.file), root);
        Err(Error::new(
            SqlState::INDEX_CORRUPTED,
            format!(
                "index \"{name}\" in file \"{}\" {fault} row ({block},{line}) of table \"{}\"",
                path.display(),
                table.name
            ),
        ))
    }
}
