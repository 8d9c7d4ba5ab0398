//! The frame around each WAL record.
//!
//! A record's checksum covers its position, so the old records in a recycled segment are invalid.
//! A record also holds the checksum of the record before it. So if a crash loses a record but not
//! its successor, that successor is not accepted after whatever is written there next.

use crate::storage::bytes::{put, u32_at, u64_at};
use crate::storage::crc;
use crate::storage::position::{Lsn, WalPosition};
use crate::storage::xid::Xid;

const CRC: usize = 0;
const PREVIOUS_CRC: usize = 4;
/// How far behind the record the durable WAL ended when it was inserted.
const FLUSH_LAG: usize = 8;
const LENGTH: usize = 12;
const XID: usize = 16;
const KIND: usize = 24;
pub const HEADER_SIZE: usize = 25;

/// Of the WAL's buffer, and so the furthest that a record can be ahead of the durable WAL. It divides
/// the segment size, so a range of the buffer that does not wrap lies in one segment.
pub const BUFFER_SIZE: u64 = 4 << 20;

pub const ALIGNMENT: usize = 8;
pub const MIN_SIZE: usize = HEADER_SIZE.next_multiple_of(ALIGNMENT);
/// Room for an image of every page that a process can hold.
pub const MAX_SIZE: usize = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum RecordKind {
    Edits = 1,
    Commit = 2,
    /// Fills the rest of a segment.
    Padding = 3,
    CreateFile = 4,
    RemoveFile = 5,
    /// Gives a transaction ids for its subtransactions. Its commit record covers them.
    ReserveXids = 6,
}

impl RecordKind {
    const ALL: [Self; 6] = [
        Self::Edits,
        Self::Commit,
        Self::Padding,
        Self::CreateFile,
        Self::RemoveFile,
        Self::ReserveXids,
    ];
}

/// Whether a record fits at `lsn`, and either fills the segment or leaves room for another record.
pub fn fits_at(lsn: Lsn, length: usize) -> bool {
    let room = (lsn.segment_end().0 - lsn.0) as usize;
    length == room || length + MIN_SIZE <= room
}

pub fn previous_crc(header: &[u8]) -> u32 {
    u32_at(header, PREVIOUS_CRC)
}

/// Leaves `buffer` ready for the body.
pub fn begin_record(buffer: &mut Vec<u8>, kind: RecordKind, xid: Xid) {
    buffer.clear();
    buffer.extend_from_slice(&[0; XID]);
    buffer.extend_from_slice(&xid.0.to_le_bytes());
    buffer.push(kind as u8);
}

/// Pads the record, and returns the part of its checksum that needs no lock.
pub fn finish(record: &mut Vec<u8>) -> u32 {
    let length = record.len();
    assert!(length <= MAX_SIZE);
    put(record, LENGTH, (length as u32).to_le_bytes());
    let crc = crc::of(&record[LENGTH..]);
    record.resize(length.next_multiple_of(ALIGNMENT), 0);
    crc
}

fn complete_crc(record: &[u8], partial_crc: u32, lsn: Lsn) -> u32 {
    let place = u128::from(lsn.0) << 64 | u128::from(u64_at(record, PREVIOUS_CRC));
    crc::append(partial_crc, &place.to_le_bytes())
}

/// Ties a finished record to its place, and returns the place after it.
pub fn stamp(record: &mut [u8], partial_crc: u32, at: WalPosition, flushed: Lsn) -> WalPosition {
    put(record, PREVIOUS_CRC, at.previous_crc.to_le_bytes());
    put(record, FLUSH_LAG, ((at.lsn.0 - flushed.0) as u32).to_le_bytes());
    let crc = complete_crc(record, partial_crc, at.lsn);
    put(record, CRC, crc.to_le_bytes());
    WalPosition { lsn: Lsn(at.lsn.0 + record.len() as u64), previous_crc: crc }
}

pub struct WalRecord<'a> {
    /// `None` if this program does not know it.
    pub kind: Option<RecordKind>,
    pub xid: Xid,
    pub body: &'a [u8],
    pub previous_crc: u32,
    /// The WAL was durable up to here before this record was inserted.
    pub flushed: Lsn,
    pub end: WalPosition,
}

impl<'a> WalRecord<'a> {
    /// The record at the start of `bytes`, if there is an intact one that was written at `lsn`.
    pub fn parse(bytes: &'a [u8], lsn: Lsn) -> Option<Self> {
        let header = bytes.get(..HEADER_SIZE)?;
        let length = u32_at(header, LENGTH) as usize;
        let lag = u64::from(u32_at(header, FLUSH_LAG));
        if !(HEADER_SIZE..=MAX_SIZE).contains(&length) || lag > BUFFER_SIZE {
            return None;
        }
        let crc = complete_crc(header, crc::of(bytes.get(LENGTH..length)?), lsn);
        (crc == u32_at(header, CRC)).then(|| Self {
            kind: RecordKind::ALL.into_iter().find(|&kind| kind as u8 == header[KIND]),
            xid: Xid(u64_at(header, XID)),
            body: &bytes[HEADER_SIZE..length],
            previous_crc: previous_crc(header),
            flushed: Lsn(lsn.0.saturating_sub(lag)),
            end: WalPosition {
                lsn: Lsn(lsn.0 + length.next_multiple_of(ALIGNMENT) as u64),
                previous_crc: crc,
            },
        })
    }
}
