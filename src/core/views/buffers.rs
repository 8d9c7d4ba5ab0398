//! What is in the pool, and the segments that hold it.

use std::ops::Range;

use super::ColumnType::{Int8, Text};
use super::{Cell, Row, View};
use crate::jobs::Host;
use crate::settings::BLOCK_BYTES;
use crate::shmem::SegmentStats;

pub const SEGMENTS: View = View {
    name: "pg_shmem_segments",
    columns: &[
        ("name", Text),
        ("size", Int8),
        ("reserved_size", Int8),
        ("resident_size", Int8),
        ("page_size", Int8),
        ("swapped_size", Int8),
    ],
};

pub fn segments(segments: impl IntoIterator<Item = SegmentStats>) -> Vec<Row> {
    let row = |segment: SegmentStats| {
        SEGMENTS.row([
            segment.name.into(),
            segment.size.into(),
            segment.reserved_size.into(),
            segment.resident_size.into(),
            segment.page_size.into(),
            segment.swapped_size.into(),
        ])
    };
    segments.into_iter().map(row).collect()
}

pub const BUFFER_MAP: View = View {
    name: "pg_buffer_map",
    columns: &[
        ("first_bufferid", Int8),
        ("buffers", Int8),
        ("hot", Int8),
        ("cold", Int8),
        ("dirty", Int8),
        ("free", Int8),
    ],
};

const REGIONS: u64 = 1024;
const SAMPLES_PER_REGION: u64 = 32;
/// A page that has been used this often is hot.
pub const HOT_USAGE: u32 = 2;

/// Of a buffer that holds a page.
#[derive(Clone, Copy, Debug)]
pub struct BufferState {
    pub is_dirty: bool,
    pub usage: u32,
}

/// Looks at a sample of the buffers, so that its cost does not grow with the pool. `state_of` takes
/// an index from 0, and gives `None` for a buffer that is free, or that a shrink has just taken away.
pub fn buffer_map(host: &dyn Host, state_of: impl Fn(u32) -> Option<BufferState>) -> Vec<Row> {
    let row = |region: Range<u64>| {
        let [mut hot, mut cold, mut dirty, mut free] = [0; 4];
        for part in split(region.clone(), SAMPLES_PER_REGION) {
            *match state_of(part.start as u32) {
                None => &mut free,
                Some(buffer) if buffer.is_dirty => &mut dirty,
                Some(buffer) if buffer.usage >= HOT_USAGE => &mut hot,
                Some(_) => &mut cold,
            } += part.end - part.start;
        }
        let counts = [region.start + 1, region.end - region.start, hot, cold, dirty, free];
        BUFFER_MAP.row(counts.map(Cell::from))
    };
    split(0..host.pool_sizes().current / BLOCK_BYTES, REGIONS).map(row).collect()
}

/// Cuts `whole` into at most `most` parts of nearly equal length, none of them empty.
fn split(whole: Range<u64>, most: u64) -> impl Iterator<Item = Range<u64>> {
    let length = whole.end - whole.start;
    let parts = most.min(length);
    let edge = move |part| whole.start + length * part / parts;
    (0..parts).map(move |part| edge(part)..edge(part + 1))
}
