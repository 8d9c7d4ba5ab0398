//! Applying the WAL's records, from the redo point to the end.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;

use super::prefetch::Prefetcher;
use crate::error::Result;
use crate::storage::buffers::BufferManager;
use crate::storage::bytes::ByteReader;
use crate::storage::control::ControlFile;
use crate::storage::dead_tuples::DeadTupleCounts;
use crate::storage::edit;
use crate::storage::files::{FIRST_USER_FILE, FileId};
use crate::storage::page::{PageLayout, PageType};
use crate::storage::position::WalPosition;
use crate::storage::wal::{RecordKind, WalReader, WalRecord};
use crate::storage::xid::{Xid, XidRange};

/// A transaction without a commit record.
#[derive(Default)]
pub struct Unfinished {
    /// Its ids, apart from the one that its records name.
    pub xids: Vec<XidRange>,
    /// The weight of its changes to each heap.
    pub changes: HashMap<FileId, u64>,
}

/// A replay, and what it has learnt so far.
pub struct Replay<'a> {
    buffers: &'a BufferManager,
    pub next_xid: Xid,
    pub unfinished: HashMap<Xid, Unfinished>,
    pub records: u64,
}

impl<'a> Replay<'a> {
    pub fn new(buffers: &'a BufferManager, control: &ControlFile) -> Self {
        let mut unfinished: HashMap<Xid, Unfinished> = HashMap::new();
        for &xids in &control.unfinished {
            let known = &mut unfinished.entry(xids.transaction).or_default().xids;
            known.extend((xids.start != xids.transaction).then_some(xids));
        }
        Self { buffers, next_xid: control.next_xid, unfinished, records: 0 }
    }

    /// Wherever the WAL ends, `extend` may replace that segment with a finished one.
    pub fn run(
        &mut self,
        reader: &mut WalReader<'_>,
        mut extend: impl FnMut(WalPosition) -> Result<bool>,
    ) -> Result<()> {
        let (mut restored, mut prefetcher) = (None, Prefetcher::default());
        loop {
            let position = reader.position();
            let start = position.lsn;
            let Some(record) = reader.next()? else {
                // An archived segment is valid to its last byte.
                if restored.replace(start.segment()) == Some(start.segment()) {
                    return Err(reader.damaged(start, "the archive's copy has an invalid record"));
                }
                if !extend(position)? {
                    return reader.verify_end();
                }
                reader.forget_contents();
                continue;
            };
            if !self.redo(&record)? {
                return Err(reader.damaged(start, "a record cannot be applied"));
            }
            self.records += 1;
            if self.records.is_multiple_of(256) {
                prefetcher.run_ahead_of(reader, self.buffers);
                self.buffers.check_interrupts()?;
            }
        }
    }

    /// Stops at `end`, which the WAL must reach.
    pub fn run_to(&mut self, reader: &mut WalReader<'_>, end: WalPosition) -> Result<()> {
        while reader.position() != end {
            let start = reader.position().lsn;
            let applied = reader.next()?.map(|record| self.redo(&record)).transpose()?;
            if applied != Some(true) || start >= end.lsn {
                return Err(reader.damaged(start, "it does not lead to the next checkpoint"));
            }
        }
        Ok(())
    }

    /// False if the record makes no sense.
    fn redo(&mut self, record: &WalRecord<'_>) -> Result<bool> {
        self.next_xid = self.next_xid.max(Xid(record.xid.0 + 1));
        let file = ByteReader(record.body).u32().map(FileId).filter(|&id| id >= FIRST_USER_FILE);
        match (record.kind, file) {
            (Some(RecordKind::Edits), _) => return self.redo_edits(record),
            (Some(RecordKind::Commit), _) => self.redo_commit(record.xid),
            (Some(RecordKind::Padding), _) => {}
            (Some(RecordKind::ReserveXids), _) => {
                return Ok(self.redo_reservation(record).is_some());
            }
            (Some(RecordKind::CreateFile), Some(file)) => self.redo_creation(file)?,
            (Some(RecordKind::RemoveFile), Some(file)) => {
                if self.buffers.files().find(file).is_some() {
                    self.buffers.unlink_files(&[file]);
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The records do not say which changes were rolled back to a savepoint, so vacuum is told that
    /// all may have been.
    fn redo_commit(&mut self, xid: Xid) {
        let Some(Unfinished { xids, changes }) = self.unfinished.remove(&xid) else { return };
        for (heap, aborted) in changes.into_iter().filter(|_| !xids.is_empty()) {
            if let Some(state) = self.buffers.files().find(heap) {
                state.dead_tuples.add(DeadTupleCounts { deleted: 0, aborted });
            }
        }
    }

    fn redo_reservation(&mut self, record: &WalRecord<'_>) -> Option<()> {
        let mut body = ByteReader(record.body);
        let (start, end) = (Xid(body.u64()?), Xid(body.u64()?));
        let xids = (start < end).then_some(XidRange { transaction: record.xid, start, end })?;
        self.next_xid = self.next_xid.max(end);
        self.unfinished.entry(record.xid).or_default().xids.push(xids);
        Some(())
    }

    /// A page's first record after the redo point replaces it, and the rest build on that. So
    /// every record is applied, and what the file held does not matter.
    fn redo_edits(&mut self, record: &WalRecord<'_>) -> Result<bool> {
        let (pool, files) = (self.buffers.pool(), self.buffers.files());
        let mut changes = (record.xid != Xid::NONE)
            .then(|| &mut self.unfinished.entry(record.xid).or_default().changes);
        let mut body = ByteReader(record.body);
        while !body.is_empty() {
            let Some((id, ops)) = edit::decode(&mut body) else { return Ok(false) };
            let file = FileId::of(id);
            files.skip_ids_through(file);
            // A file that is not there was dropped later, or its creation never committed.
            let Some(state) = files.find(file) else { continue };
            let mut page = if ops[0].replaces_page() { pool.create(id)? } else { pool.write(id)? };
            if ops.iter().try_for_each(|op| op.apply(&mut page)).is_none() {
                return Ok(false);
            }
            page.set_lsn(record.end.lsn);
            state.blocks.fetch_max(id.block.saturating_add(1), SeqCst);
            // The true counts are lost, so each change to a heap counts as one dead tuple.
            if page.is(PageType::Heap) {
                state.dead_tuples.add(DeadTupleCounts { deleted: 1, aborted: 0 });
                if let Some(changes) = &mut changes {
                    *changes.entry(file).or_default() += DeadTupleCounts::weight(record.body.len());
                }
            }
        }
        Ok(true)
    }

    /// Of two files that share an entry in the file table, the older was removed before the newer
    /// was made.
    fn redo_creation(&self, file: FileId) -> Result<()> {
        let files = self.buffers.files();
        files.skip_ids_through(file);
        if let Some(older) = files.occupant_of_entry(file).filter(|&occupant| occupant < file) {
            self.buffers.unlink_files(&[older]);
        }
        if files.register(file, 0).is_some() {
            files.create(file)?;
        }
        Ok(())
    }
}
