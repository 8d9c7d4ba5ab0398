//! Reads the WAL forward, and tells its end from damage in its middle.

use super::record::{ALIGNMENT, MAX_SIZE, WalRecord};
use super::segments::name_of;
use crate::error::{Error, Result, SqlState};
use crate::storage::disk::Dir;
use crate::storage::position::{Lsn, SEGMENT_SIZE, WalPosition};

const WINDOW_SIZE: usize = 1 << 20;
/// How far past an invalid record to look for proof that it was once durable.
const SEARCH_SIZE: u64 = 256 << 10;

#[derive(Clone)]
pub struct WalReader<'a> {
    dir: &'a Dir,
    position: WalPosition,
    window_start: u64,
    /// Missing segments read as zeroes.
    window: Vec<u8>,
}

impl<'a> WalReader<'a> {
    pub fn new(dir: &'a Dir, position: WalPosition) -> Result<Self> {
        let reader = Self { dir, position, window_start: 0, window: Vec::new() };
        match dir.open_if_present(&name_of(position.lsn.segment()))? {
            Some(_) => Ok(reader),
            None => Err(reader.damaged(position.lsn, "the file is missing")),
        }
    }

    /// After the last record returned.
    pub fn position(&self) -> WalPosition {
        self.position
    }

    /// After a segment has been replaced.
    pub fn forget_contents(&mut self) {
        self.window.clear();
    }

    pub fn damaged(&self, lsn: Lsn, how: &str) -> Error {
        let path = self.dir.path_of(&name_of(lsn.segment()));
        let message = format!("WAL file \"{}\" is damaged at {lsn}: {how}", path.display());
        Error::new(SqlState::DATA_CORRUPTED, message)
            .with_hint("Restore the data directory from a backup.")
    }

    pub(super) fn bytes_between(&mut self, start: Lsn, end: Lsn) -> Result<&[u8]> {
        if start.0 < self.window_start || end.0 > self.window_start + self.window.len() as u64 {
            self.load(start.0)?;
        }
        Ok(&self.window[(start.0 - self.window_start) as usize..][..(end.0 - start.0) as usize])
    }

    fn load(&mut self, start: u64) -> Result<()> {
        self.window_start = start;
        self.window = vec![0; WINDOW_SIZE];
        let mut done = 0;
        while done < WINDOW_SIZE {
            let lsn = Lsn(start + done as u64);
            let offset = lsn.0 % SEGMENT_SIZE;
            let length = (WINDOW_SIZE - done).min((SEGMENT_SIZE - offset) as usize);
            if let Some(file) = self.dir.open_if_present(&name_of(lsn.segment()))? {
                if file.size()? != SEGMENT_SIZE {
                    return Err(self.damaged(lsn, "the file has the wrong size"));
                }
                file.read_exact(&mut self.window[done..done + length], offset)?;
            }
            done += length;
        }
        Ok(())
    }

    /// `None` at the first record that is not valid.
    pub fn next(&mut self) -> Result<Option<WalRecord<'_>>> {
        let at = self.position;
        self.bytes_between(at.lsn, Lsn(at.lsn.0 + MAX_SIZE as u64))?;
        let bytes = &self.window[(at.lsn.0 - self.window_start) as usize..];
        let record = WalRecord::parse(bytes, at.lsn).filter(|r| r.previous_crc == at.previous_crc);
        if let Some(record) = &record {
            self.position = record.end;
        }
        Ok(record)
    }

    /// A crash may leave valid records behind a torn one, but none of those can have seen it
    /// flushed. If one has, the invalid record is damage, and stopping there would lose commits.
    pub fn verify_end(&mut self) -> Result<()> {
        let end = self.position.lsn;
        for from in [end.0, (end.segment() + 1) * SEGMENT_SIZE] {
            let bytes = self.bytes_between(Lsn(from), Lsn(from + SEARCH_SIZE + MAX_SIZE as u64))?;
            let saw_it_flushed = (0..SEARCH_SIZE).step_by(ALIGNMENT).any(|offset| {
                WalRecord::parse(&bytes[offset as usize..], Lsn(from + offset))
                    .is_some_and(|record| record.flushed > end)
            });
            if saw_it_flushed {
                return Err(self.damaged(end, "a record is invalid, but the log goes on after it"));
            }
        }
        Ok(())
    }
}
