//! Making a database, and bringing one back to where its WAL ends.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::bytes::Reader;
use super::control::Control;
use super::disk::{Layout, Open};
use super::files::{FIRST_USER_FILE, SYSTEM_FILES, name_of};
use super::page::{Kind, Slotted};
use super::txn::Xid;
use super::wal::{self, Fetch, Lsn, Position, Record, RecordKind, WalReader};
use super::{Session, edit};
use crate::error::{Error, Result, SqlState};
use crate::pool::PAGE_SIZE;

pub fn initialise(dirs: &Layout) -> Result<()> {
    for dir in [&dirs.root, &dirs.tables, &dirs.wal, &dirs.scratch] {
        dir.create()?;
    }
    for file in SYSTEM_FILES {
        dirs.tables.open(&name_of(file), Open::Empty)?;
    }
    dirs.tables.sync();
    // Not zero, which is the LSN of a page that has never been logged.
    let redo = Position { lsn: Lsn(wal::SEGMENT_SIZE), previous_crc: 0 };
    wal::create_first_segment(&dirs.wal, redo.lsn)?;
    dirs.root.sync();
    let control = Control {
        redo,
        next_xid: Xid::FIRST,
        newest_aborted: Xid::NONE,
        next_file: FIRST_USER_FILE,
        unfinished: Vec::new(),
        files: Vec::new(),
    };
    control.write(&dirs.root, true)
}

/// What replay has learnt so far.
struct Replay {
    next_xid: Xid,
    /// For each transaction without a commit record, its changes to each heap file.
    unfinished: HashMap<Xid, HashMap<u32, u64>>,
    records: u64,
}

impl Session {
    /// Runs at every start, clean or not. A crash in the middle of it only means running it again.
    pub fn recover(&self) -> Result<()> {
        self.recover_with(None)
    }

    /// Recovers, and where the directory's own WAL ends goes on with an archive's.
    pub fn roll_forward(&self, fetch: Fetch) -> Result<()> {
        self.recover_with(Some(fetch))
    }

    fn recover_with(&self, fetch: Option<Fetch>) -> Result<()> {
        let (engine, started) = (&*self.engine, Instant::now());
        let control = Control::read(&engine.dirs.root)?;
        let shortened = self.register_files(&control)?;
        self.sync_arrears()?;
        let mut reader = WalReader::new(&engine.dirs.wal, control.redo)?;
        engine.adopt_segments(control.redo.lsn)?;
        let replay = self.replay(&control, &mut reader, fetch.unwrap_or(&|_, _| Ok(false)))?;
        engine.resume_archiving(reader.position().lsn)?;
        engine.wal.resume(control.redo.lsn, &mut reader)?;
        engine.checkpoints.resume(control.redo.lsn);
        engine.running.resume(replay.next_xid);
        engine.aborts.raise_newest(control.newest_aborted);

        for (&xid, changes) in &replay.unfinished {
            self.record_abort(xid)?;
            changes.iter().for_each(|(&file, &count)| engine.add_litter(file, 0, count));
        }
        let tables = self.tables()?;
        let owned = tables.iter().flat_map(|table| table.files()).map(|(file, _)| file);
        let wanted: HashSet<u32> = owned.chain(SYSTEM_FILES).collect();
        for &file in &wanted {
            self.expect_whole(file, &shortened)?;
        }
        if control.unfinished.iter().any(|xid| replay.unfinished.contains_key(xid)) {
            // What it inserted before the redo point could be in any table.
            tables.iter().for_each(|table| engine.add_litter(table.file, 0, u32::MAX.into()));
        }
        let present = engine.files.iter().map(|(file, _)| file);
        let orphans: Vec<u32> = present.filter(|file| !wanted.contains(file)).collect();
        if fetch.is_some() {
            self.part_from_archive();
        }
        self.remove_files(&orphans);
        // Crash recovery frees the space first, because a full disk may be why it runs.
        if fetch.is_none() && !orphans.is_empty() {
            self.part_from_archive();
        }
        engine.dirs.scratch.create()?;
        for name in engine.dirs.scratch.list()? {
            engine.dirs.scratch.remove(&name)?;
        }

        if replay.records > 0 {
            if engine.fsync() {
                // Replay may have made files, and a checkpoint syncs only their contents.
                engine.dirs.tables.sync();
            }
            let (from, to) = (control.redo.lsn, reader.position().lsn);
            let (records, elapsed) = (replay.records, started.elapsed());
            tracing::info!("replayed {records} WAL records from {from} to {to} in {elapsed:.1?}");
        }
        Ok(())
    }

    /// Ends the WAL with a record of this directory's own. No archived segment continues it then,
    /// so none can go on with work that recovery has undone.
    fn part_from_archive(&self) {
        let record = &mut *self.record.borrow_mut();
        wal::begin_record(record, RecordKind::Padding, Xid::NONE);
        let end = self.append_record(record, |_| true);
        self.store().flush_wal(end.expect("nothing objected"));
    }

    /// Enters the table files in shared memory. Returns those that are shorter than they were at
    /// the checkpoint, which is in order only if they have been dropped since.
    pub(super) fn register_files(&self, control: &Control) -> Result<HashSet<u32>> {
        let (files, dir) = (&self.engine.files, &self.engine.dirs.tables);
        files.skip_ids_below(control.next_file);
        for name in dir.list()? {
            let Some(id) = name.parse().ok().filter(|&id| id != 0 && name_of(id) == name) else {
                continue;
            };
            let file = dir.open(&name, Open::Existing)?;
            if files.register(id, file.size()?.div_ceil(PAGE_SIZE as u64) as u32).is_none() {
                let message = format!("file \"{}\" does not belong here", file.path().display());
                return Err(Error::new(SqlState::DATA_CORRUPTED, message)
                    .with_hint("Move files that the server did not make out of that directory."));
            }
            files.skip_ids_below(id.saturating_add(1));
        }
        let mut shortened = HashSet::new();
        for record in &control.files {
            let Some(state) = files.find(record.id) else { continue };
            shortened.extend((files.blocks(record.id) < record.blocks).then_some(record.id));
            state.note_synced(record.id, record.blocks);
            state.garbage.store(record.garbage, SeqCst);
            state.strays.store(record.strays, SeqCst);
        }
        Ok(shortened)
    }

    pub(super) fn expect_whole(&self, file: u32, shortened: &HashSet<u32>) -> Result<()> {
        let fault = match self.engine.files.find(file) {
            None => "is missing",
            Some(_) if shortened.contains(&file) => "has been cut short",
            Some(_) => return Ok(()),
        };
        let message = format!("file \"{}\" {fault}", self.store().path_of(file).display());
        Err(Error::new(SqlState::DATA_CORRUPTED, message)
            .with_hint("Restore the data directory from a backup."))
    }

    fn replay(
        &self,
        control: &Control,
        reader: &mut WalReader<'_>,
        fetch: Fetch,
    ) -> Result<Replay> {
        let unfinished = control.unfinished.iter().map(|&xid| (xid, HashMap::new())).collect();
        let mut replay = Replay { next_xid: control.next_xid, unfinished, records: 0 };
        let mut restored = None;
        loop {
            let position @ Position { lsn: start, .. } = reader.position();
            let Some(record) = reader.next()? else {
                // An archived segment is valid to its last byte.
                if restored.replace(start.segment()) == Some(start.segment()) {
                    return Err(reader.damaged(start, "the archive's copy has an invalid record"));
                }
                if !self.engine.restore_segment(position, fetch)? {
                    break;
                }
                reader.forget_contents();
                continue;
            };
            if self.redo(&record, &mut replay)?.is_none() {
                return Err(reader.damaged(start, "a record cannot be applied"));
            }
            replay.records += 1;
            if replay.records.is_multiple_of(1024) {
                self.check_interrupts()?;
            }
        }
        reader.verify_end()?;
        Ok(replay)
    }

    /// A page's first record after the redo point replaces it, and the rest build on that. So
    /// every record is applied, and what the file held does not matter.
    fn redo(&self, record: &Record<'_>, replay: &mut Replay) -> Result<Option<()>> {
        replay.next_xid = replay.next_xid.max(Xid(record.xid.0 + 1));
        match record.kind {
            Some(RecordKind::Edits) => {}
            Some(RecordKind::Commit) => {
                replay.unfinished.remove(&record.xid);
                return Ok(Some(()));
            }
            Some(RecordKind::Padding) => return Ok(Some(())),
            Some(kind @ (RecordKind::CreateFile | RecordKind::RemoveFile)) => {
                let file = Reader(record.body).u32().filter(|&file| file >= FIRST_USER_FILE);
                let Some(file) = file else { return Ok(None) };
                if kind == RecordKind::CreateFile {
                    self.redo_creation(file)?;
                } else if self.engine.files.find(file).is_some() {
                    self.unlink_files(&[file]);
                }
                return Ok(Some(()));
            }
            None => return Ok(None),
        }
        let mut changes =
            (record.xid != Xid::NONE).then(|| replay.unfinished.entry(record.xid).or_default());
        let (files, mut body) = (&self.engine.files, Reader(record.body));
        while !body.is_empty() {
            let Some((id, ops)) = edit::decode(&mut body) else { return Ok(None) };
            files.skip_ids_below(id.file.saturating_add(1));
            // A file that is not there was dropped later, or its creation never committed.
            let Some(state) = files.find(id.file) else { continue };
            let mut page =
                if ops[0].replaces_page() { self.pool.create(id)? } else { self.pool.write(id)? };
            if ops.iter().try_for_each(|op| op.apply(&mut page)).is_none() {
                return Ok(None);
            }
            page.set_lsn(record.end.lsn);
            state.blocks.fetch_max(id.block.saturating_add(1), SeqCst);
            // The true counts are lost. Counting too much only brings a vacuum forward.
            if page.is(Kind::Heap) {
                state.garbage.fetch_add(1, SeqCst);
                changes.iter_mut().for_each(|changes| *changes.entry(id.file).or_default() += 1);
            }
        }
        Ok(Some(()))
    }
}
