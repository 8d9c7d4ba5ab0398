//! The fuzz target for WAL records and pages, which lies here because their formats are private.

use super::bytes::ByteReader;
use super::edit::{self, PageOp};
use super::page::{self, PageLayout, PageType};
use super::position::{Lsn, WalPosition};
use super::wal::{self, RecordKind};
use super::xid::Xid;
use crate::pool::{PAGE_SIZE, Page, PageId};

/// Takes `data` as a WAL record, as the body of one, and as a page.
pub fn storage(data: &[u8]) {
    let data = &data[..data.len().min(PAGE_SIZE)];
    wal::WalRecord::parse(data, Lsn(0));
    framed(data);
    replayed(data);

    let mut page = Page::default();
    page.0[..data.len()].copy_from_slice(data);
    stored(&mut page, data.len());
}

/// A record reads back at its own position, and nowhere else.
fn framed(body: &[u8]) {
    let at = WalPosition { lsn: Lsn(4096), previous_crc: 7 };
    let mut record = Vec::new();
    wal::begin_record(&mut record, RecordKind::Edits, Xid(1));
    record.extend(body);
    let crc = wal::finish(&mut record);
    let end = wal::stamp(&mut record, crc, at, at.lsn);
    let parsed = wal::WalRecord::parse(&record, at.lsn).unwrap();
    assert!(parsed.body == body && parsed.end == end);
    assert!(wal::WalRecord::parse(&record, end.lsn).is_none());
}

/// Operations on line pointers keep a page well formed, and change nothing if they are refused.
fn replayed(body: &[u8]) {
    let (mut page, mut body) = (page::formatted(PageType::Heap, 0), ByteReader(body));
    while let Some((_, ops)) = edit::decode(&mut body) {
        for op in ops {
            let before = page.clone();
            let applied = op.apply(&mut page).is_some();
            if matches!(op, PageOp::Image(_) | PageOp::Patch { .. }) {
                // These write any bytes, for which only the record's checksum vouches.
                if !page.is_well_formed() {
                    return;
                }
            } else {
                assert!(if applied { page.is_well_formed() } else { page == before }, "{op:?}");
            }
        }
    }
}

/// Any page survives compression, and its checksum catches a flipped bit.
fn stored(page: &mut Page, bit: usize) {
    if page.is_well_formed() {
        let items: usize = (0..page.line_count()).map(|line| page.item(line).len()).sum();
        assert!(items + page.free_space() <= page::CAPACITY);
    }
    let mut copy = Page::default();
    PageOp::Image(&edit::compress(page)).apply(&mut copy).unwrap();
    assert!(copy == *page);

    let id = PageId { file: 1, block: 2 };
    page::seal(page, id);
    assert!(page::is_intact(page, id));
    page.0[bit / 8] ^= 1 << (bit % 8);
    assert!(!page::is_intact(page, id));
}
