//! The control file: the format version, and all that recovery needs of the last checkpoint.

use super::bytes::ByteReader;
use super::crc;
use super::dead_tuples::DeadTupleCounts;
use super::disk::{Dir, FileIdentity, Open};
use super::files::{FIRST_USER_FILE, FileId};
use super::position::{Lsn, WalPosition};
use super::wal::History;
use super::xid::{Xid, XidRange};
use crate::error::{Error, Result, SqlState};

pub const FILE_NAME: &str = "control";
/// The next version is written here. In between, it is the previous version.
const TEMPORARY_NAME: &str = "control.new";
/// Disk space for this many more bytes is set aside, so that the file can grow on a full disk.
const HEADROOM: u64 = 16 << 10;
const MAGIC: &[u8; 8] = b"ELASTBUF";
/// Each version only adds to the one before, so pages and WAL of all are read alike.
pub const FORMAT_VERSION: u32 = 3;
/// Far above what the limits on files and connections allow.
const MAX_SIZE: u64 = 64 << 20;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlFile {
    /// The format version that it was read in. It is always written in the current one.
    pub version: u32,
    /// Where replay starts.
    pub redo: WalPosition,
    pub next_xid: Xid,
    pub newest_aborted: Xid,
    pub next_file: FileId,
    /// Transactions that had not committed at the redo point.
    pub unfinished: Vec<XidRange>,
    pub files: Vec<CheckpointedFile>,
    /// Before version 3, timeline zero.
    pub history: History,
    /// The directory has yet to leave its original's timeline. Otherwise the file holds its own
    /// identity, which no copy of it has.
    pub is_copy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckpointedFile {
    pub id: FileId,
    /// This many blocks, from the first on, have been written and synced.
    pub blocks: u32,
    pub dead_tuples: DeadTupleCounts,
}

impl ControlFile {
    fn encode(&self, identity: FileIdentity) -> Vec<u8> {
        let mut out = MAGIC.to_vec();
        out.extend(FORMAT_VERSION.to_le_bytes());
        out.extend(self.redo.lsn.0.to_le_bytes());
        out.extend(self.redo.previous_crc.to_le_bytes());
        out.extend(self.next_xid.0.to_le_bytes());
        out.extend(self.newest_aborted.0.to_le_bytes());
        out.extend(self.next_file.0.to_le_bytes());
        out.extend((self.unfinished.len() as u32).to_le_bytes());
        for XidRange { transaction, start, end } in &self.unfinished {
            out.extend([transaction, start, end].into_iter().flat_map(|xid| xid.0.to_le_bytes()));
        }
        out.extend((self.files.len() as u32).to_le_bytes());
        for file in &self.files {
            out.extend(file.id.0.to_le_bytes());
            out.extend(file.blocks.to_le_bytes());
            out.extend(file.dead_tuples.deleted.to_le_bytes());
            out.extend(file.dead_tuples.aborted.to_le_bytes());
        }
        self.history.encode(&mut out);
        out.extend([identity.inode, identity.birth_ns].into_iter().flat_map(u64::to_le_bytes));
        out.extend(crc::of(&out).to_le_bytes());
        out
    }

    /// The format version, and what follows it. Every version begins and ends in this way.
    fn open_envelope(bytes: &[u8]) -> Option<(u32, ByteReader<'_>)> {
        let (body, crc) = bytes.split_last_chunk()?;
        let mut reader = ByteReader(body.strip_prefix(MAGIC)?);
        (crc::of(body) == u32::from_le_bytes(*crc)).then_some((reader.u32()?, reader))
    }

    fn decode(version: u32, mut reader: ByteReader<'_>, identity: FileIdentity) -> Option<Self> {
        let r = &mut reader;
        let file = |r: &mut ByteReader<'_>| {
            let (id, blocks) = (FileId(r.u32()?), r.u32()?);
            let dead_tuples = DeadTupleCounts { deleted: r.u64()?, aborted: r.u64()? };
            Some(CheckpointedFile { id, blocks, dead_tuples })
        };
        let xids = |r: &mut ByteReader<'_>| {
            let transaction = Xid(r.u64()?);
            if version == 1 {
                return Some(XidRange::of(transaction));
            }
            let (start, end) = (Xid(r.u64()?), Xid(r.u64()?));
            (start < end).then_some(XidRange { transaction, start, end })
        };
        let control = Self {
            version,
            redo: WalPosition { lsn: Lsn(r.u64()?), previous_crc: r.u32()? },
            next_xid: Xid(r.u64()?),
            newest_aborted: Xid(r.u64()?),
            next_file: FileId(r.u32()?),
            unfinished: (0..r.u32()?).map(|_| xids(r)).collect::<Option<_>>()?,
            files: (0..r.u32()?).map(|_| file(r)).collect::<Option<_>>()?,
            history: if version < 3 { History::default() } else { History::decode(r)? },
            is_copy: version >= 3
                && identity != FileIdentity { inode: r.u64()?, birth_ns: r.u64()? },
        };
        reader.is_empty().then_some(control)
    }

    /// In seconds. An original's file is made with the directory, and written again at a checkpoint.
    /// A copy is written at once, and no server can start and checkpoint a new table so fast.
    fn least_use(&self) -> f64 {
        if self.next_file > FIRST_USER_FILE { 0.02 } else { 0.0 }
    }

    pub fn read(dir: &Dir) -> Result<Self> {
        let file = dir.open(FILE_NAME, Open::Existing)?;
        let mut bytes = vec![0; file.size()?.min(MAX_SIZE) as usize];
        file.read_exact(&mut bytes, 0)?;
        let path = file.path().display();
        let damaged = || {
            Error::new(SqlState::DATA_CORRUPTED, format!("control file \"{path}\" is damaged"))
                .with_hint("Restore the data directory from a backup.")
        };
        match Self::open_envelope(&bytes).ok_or_else(damaged)? {
            (version @ 1..=FORMAT_VERSION, body) => {
                let mut control =
                    Self::decode(version, body, file.identity()?).ok_or_else(damaged)?;
                control.is_copy |=
                    version < 3 && file.seconds_in_use().is_some_and(|it| it < control.least_use());
                Ok(control)
            }
            (version, _) => Err(Error::new(
                SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!(
                    "control file \"{path}\" has format version {version}, \
                     but this program reads versions 1 to {FORMAT_VERSION}"
                ),
            )
            .with_hint("Use the release of elasticbuf that wrote the data directory.")),
        }
    }

    /// For a directory that has none. The second write leaves the spare file that later ones use.
    pub fn create(&self, dir: &Dir) -> Result<()> {
        (0..2).try_for_each(|_| self.write(dir, true))
    }

    /// A crash leaves either the old file or the new. The old file's disk space is kept for the next
    /// write, so that a checkpoint can finish on a full disk.
    pub fn write(&self, dir: &Dir, durably: bool) -> Result<()> {
        let file = match dir.open_if_present(TEMPORARY_NAME)? {
            Some(previous) => previous,
            None => dir.open(TEMPORARY_NAME, Open::Empty)?,
        };
        let bytes =
            self.encode(if self.is_copy { FileIdentity::default() } else { file.identity()? });
        let size = bytes.len() as u64;
        file.write(&[&bytes], 0)?;
        if file.size()? > size {
            file.resize(size)?;
        }
        // This is only a precaution, and fails if the disk is full already.
        let _ = file.reserve(size, HEADROOM);
        if durably {
            file.sync();
        }
        match dir.open_if_present(FILE_NAME)? {
            Some(_) => dir.exchange(TEMPORARY_NAME, FILE_NAME)?,
            None => dir.rename(TEMPORARY_NAME, FILE_NAME)?,
        }
        if durably {
            dir.sync();
        }
        Ok(())
    }
}
