//! Telling the kernel which pages replay is about to read.
//!
//! A page's first record replaces it, so replay reads only pages that it has made itself and the pool
//! has since evicted. Until there has been an eviction, there is nothing to look ahead for.

use crate::storage::buffers::BufferManager;
use crate::storage::bytes::ByteReader;
use crate::storage::edit;
use crate::storage::files::FileId;
use crate::storage::wal::{RecordKind, WalReader};

const DISTANCE_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub struct Prefetcher<'a> {
    ahead: Option<WalReader<'a>>,
}

impl<'a> Prefetcher<'a> {
    /// Errors are left for replay to meet.
    pub fn run_ahead_of(&mut self, replay: &WalReader<'a>, buffers: &BufferManager) {
        if buffers.files().is_direct() || buffers.pool().stats().evictions == 0 {
            return;
        }
        let start = replay.position().lsn;
        // It stops where the WAL ends, but replay may go on there with a segment from the archive.
        self.ahead.take_if(|ahead| ahead.position().lsn < start);
        let ahead = self.ahead.get_or_insert_with(|| replay.clone());
        while ahead.position().lsn.0 < start.0 + DISTANCE_BYTES
            && let Ok(Some(record)) = ahead.next()
        {
            let mut body = ByteReader(record.body);
            while record.kind == Some(RecordKind::Edits)
                && !body.is_empty()
                && let Some((id, ops)) = edit::decode(&mut body)
            {
                if !ops[0].replaces_page() && buffers.files().find(FileId::of(id)).is_some() {
                    buffers.pool().prefetch(id, 1);
                }
            }
        }
    }
}
