//! Verifying a data directory that no server is using, without changing it.

use std::collections::HashSet;
use std::path::Path;
use std::rc::Rc;

use super::btree::{self, Direction, child_at, key_at};
use super::bytes::Reader;
use super::control::Control;
use super::files::SYSTEM_FILES;
use super::heap::tuple::{self, Tuple};
use super::index::{Tenure, entries_with, split_entry};
use super::page::{Kind, Slot, Slotted};
use super::row::Fields;
use super::wal::WalReader;
use super::{Config, Index, RowId, Session, Storage, Table};
use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, HugePages, Page, PageId, PageStore, Pool, PoolConfig};
use crate::runtime::main_arena;
use crate::runtime::{ProcessTable, SlotId};

const POOL_BYTES: u64 = 32 << 20;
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
    /// True if all was well.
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
    let no_memory = |cause: &dyn std::error::Error| {
        Error::new(SqlState::OUT_OF_MEMORY, format!("could not allocate memory: {cause}"))
    };
    let frames = Frames::from_bytes(POOL_BYTES).expect("a legal size");
    let config = PoolConfig::new(frames, frames).huge_pages(HugePages::Off).participants(1);
    let pool = Pool::new(config).map_err(|cause| no_memory(&cause))?;
    let arena = main_arena().map_err(|cause| no_memory(&cause))?;
    let processes = ProcessTable::new(&arena, 1).map_err(|cause| no_memory(&cause))?;
    let config = Config { dir: dir.to_owned(), direct_io: false, archiving: false };
    Storage::new(config, &arena, pool, processes)?.connect(SlotId(0), Rc::new(|| Ok(())))?.check()
}

impl Session {
    pub(super) fn check(&self) -> Result<CheckReport> {
        let shortened = self.open_as_it_is()?;
        let mut report = CheckReport::default();
        let mut system_is_sound = true;
        for file in SYSTEM_FILES {
            system_is_sound &= self.check_file(file, &shortened, &mut report);
        }
        // Without these, nobody can say which tables and rows exist.
        if !system_is_sound {
            return Ok(report);
        }
        for table in self.tables()? {
            report.tables += 1;
            report.indexes += table.indexes.len() as u64;
            let mut sound = true;
            for (file, _) in table.files() {
                sound &= self.check_file(file, &shortened, &mut report);
            }
            for index in &table.indexes {
                sound = sound && report.note(self.check_tree(index));
            }
            for block in (0..self.engine.files.blocks(table.file)).take_while(|_| sound) {
                let result = self.check_heap_page(&table, block, &mut report.rows);
                report.note(result);
            }
        }
        Ok(report)
    }

    fn open_as_it_is(&self) -> Result<HashSet<u32>> {
        let engine = &*self.engine;
        let control = Control::read(&engine.dirs.root)?;
        let mut reader = WalReader::new(&engine.dirs.wal, control.redo)?;
        while reader.next()?.is_some() {}
        reader.verify_end()?;
        if reader.position() != control.redo || !control.unfinished.is_empty() {
            let message = "the server was not shut down cleanly, so its files are behind its WAL";
            return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_hint("Start the server, which recovers them, stop it, and check again."));
        }
        engine.wal.resume(control.redo.lsn, &mut reader)?;
        engine.running.resume(control.next_xid);
        engine.aborts.raise_newest(control.newest_aborted);
        self.register_files(&control)
    }

    /// Checksums and page layout.
    fn check_file(&self, file: u32, shortened: &HashSet<u32>, report: &mut CheckReport) -> bool {
        if !report.note(self.expect_whole(file, shortened)) {
            return false;
        }
        let (mut page, mut sound) = (Page::default(), true);
        for id in (0..self.engine.files.blocks(file)).map(|block| PageId { file, block }) {
            report.pages += 1;
            sound &= report.note(self.store().read(id, &mut page).and_then(|()| {
                self.ensure(page.is(Kind::Plain) || page.is_well_formed(), id, "its items overlap")
            }));
        }
        sound
    }

    fn ensure(&self, condition: bool, id: PageId, otherwise: &str) -> Result<()> {
        if condition { Ok(()) } else { Err(self.store().damaged(id, otherwise)) }
    }

    fn check_tree(&self, index: &Index) -> Result<()> {
        let mut seen = vec![false; self.engine.files.blocks(index.file) as usize];
        let id = |block| PageId { file: index.file, block };
        self.check_node(id(btree::ROOT), None, (&[], None), &mut seen)?;
        let mut block = btree::META;
        while block != btree::ROOT {
            let page = self.visit(id(block), &mut seen)?;
            self.ensure(page.is(Kind::Plain), id(block), "it is on the free list but in use")?;
            block = page.next_free_page();
        }
        Ok(())
    }

    fn visit(&self, id: PageId, seen: &mut [bool]) -> Result<Box<Page>> {
        let first_time =
            seen.get_mut(id.block as usize).is_some_and(|s| !std::mem::replace(s, true));
        self.ensure(first_time, id, "it is linked twice, or lies past the end of the file")?;
        Ok(Box::new(self.pool.read(id)?.clone()))
    }

    fn check_node(
        &self,
        id: PageId,
        level: Option<u8>,
        (low, high): (&[u8], Option<&[u8]>),
        seen: &mut [bool],
    ) -> Result<()> {
        let node = self.visit(id, seen)?;
        let (count, inner) = (node.slot_count(), node.level() > 0);
        let least_item = if inner { size_of::<u32>() } else { RowId::SIZE + 1 };
        let well_formed = node.is(Kind::Node)
            && level.is_none_or(|level| level == node.level())
            && (count > 0 || !inner)
            && (0..count).all(|slot| node.item(slot).len() >= least_item);
        self.ensure(well_formed, id, "it is not the node expected")?;
        let keys: Vec<_> = (u16::from(inner)..count).map(|slot| key_at(&node, slot)).collect();
        let in_range = keys.iter().all(|&key| key >= low && high.is_none_or(|high| key < high));
        self.ensure(in_range && keys.is_sorted_by(|a, b| a < b), id, "its keys are out of order")?;
        for slot in (0..count).filter(|_| inner) {
            let low = usize::from(slot).checked_sub(1).map_or(low, |before| keys[before]);
            let high = keys.get(usize::from(slot)).copied().or(high);
            let child = PageId { block: child_at(&node, slot), ..id };
            self.check_node(child, Some(node.level() - 1), (low, high), seen)?;
        }
        Ok(())
    }

    fn check_heap_page(&self, table: &Table, block: u32, rows: &mut u64) -> Result<()> {
        let id = PageId { file: table.file, block };
        let page = self.pool.read(id)?.clone();
        self.ensure(!page.is(Kind::Node), id, "it is not a heap page")?;
        let mut unreached = 0;
        for slot in 0..page.slot_count() {
            let version = match page.slot(slot) {
                Slot::Free => continue,
                Slot::Redirect(target) => Tuple::at(&page, target).filter(|to| to.is_heap_only()),
                Slot::Item(_) => Tuple::at(&page, slot),
            };
            let Some(version) = version.filter(|&version| self.is_plausible(version)) else {
                return Err(self.store().damaged(id, format_args!("slot {slot} is invalid")));
            };
            let holds_it = matches!(page.slot(slot), Slot::Item(_));
            unreached += i32::from(holds_it && self.tenure(version)? == Tenure::Holds);
        }
        for root in (0..page.slot_count()).map(|slot| RowId { block, slot }) {
            for (_, version) in tuple::chain(&page, root.slot) {
                if self.tenure(version)? == Tenure::Holds {
                    unreached -= 1;
                    *rows += 1;
                    let data = version.data();
                    table
                        .indexes
                        .iter()
                        .try_for_each(|i| self.check_entry(table, i, data, root))?;
                }
            }
        }
        self.ensure(unreached == 0, id, "a chain of versions is broken")
    }

    fn is_plausible(&self, version: Tuple<'_>) -> bool {
        let mut fields = Fields(version.data());
        fields.by_ref().for_each(drop);
        let newest = version.claimant().unwrap_or_default().max(version.creator());
        fields.0.is_empty() && version.creator().0 > 0 && newest < self.engine.running.next_xid()
    }

    fn check_entry(&self, table: &Table, index: &Index, data: &[u8], root: RowId) -> Result<()> {
        let (mut entry, mut found) = (Vec::new(), Vec::new());
        index.entry_of(data, root, &mut entry);
        self.tree(index).read_leaf(&mut entries_with(&entry), Direction::Forward, &mut found)?;
        let fault = if Reader(&found).counted().map(split_entry) != Some(split_entry(&entry)) {
            "has no entry for"
        } else if index.constrains(data) && self.rival(table, index, &entry)? != Tenure::Released {
            "has a duplicate of"
        } else {
            return Ok(());
        };
        let (name, path, RowId { block, slot }) =
            (&index.name, self.store().path_of(index.file), root);
        Err(Error::new(
            SqlState::INDEX_CORRUPTED,
            format!(
                "index \"{name}\" in file \"{}\" {fault} row ({block},{slot}) of table \"{}\"",
                path.display(),
                table.name
            ),
        ))
    }
}
