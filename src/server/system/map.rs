//! `pg_buffer_map`, whose cost does not grow with the pool.

use std::ops::Range;

use super::{Caller, SystemView, bigint, view};
use crate::error::Result;
use crate::sql::types::Type::Int8;
use crate::sql::{ColumnDefs, RowSink};

pub const VIEWS: &[SystemView] = &[view("pg_buffer_map", COLUMNS, rows)];

const REGIONS: u64 = 1024;
const SAMPLES_PER_REGION: u64 = 32;
const HOT_USAGE: u32 = 2;

const COLUMNS: ColumnDefs = &[
    ("first_bufferid", Int8),
    ("buffers", Int8),
    ("hot", Int8),
    ("cold", Int8),
    ("dirty", Int8),
    ("free", Int8),
];

fn rows(caller: &Caller, sink: RowSink) -> Result<()> {
    let frames = caller.instance.pool.sizes().current.get().into();
    split(0..frames, REGIONS).try_for_each(|region| {
        let [mut hot, mut cold, mut dirty, mut free] = [0; 4];
        for part in split(region.clone(), SAMPLES_PER_REGION) {
            // A frame that a shrink has just taken away counts as free.
            let buffer = caller.storage.pool().buffer(part.start as u32);
            *match buffer.filter(|buffer| buffer.page.is_some()) {
                None => &mut free,
                Some(buffer) if buffer.dirty => &mut dirty,
                Some(buffer) if buffer.usage >= HOT_USAGE => &mut hot,
                Some(_) => &mut cold,
            } += part.end - part.start;
        }
        sink(&[region.start + 1, region.end - region.start, hot, cold, dirty, free].map(bigint))
    })
}

/// Cuts `whole` into at most `most` parts of nearly equal length, none of them empty.
fn split(whole: Range<u64>, most: u64) -> impl Iterator<Item = Range<u64>> {
    let length = whole.end - whole.start;
    let parts = most.min(length);
    let edge = move |part| whole.start + length * part / parts;
    (0..parts).map(move |part| edge(part)..edge(part + 1))
}
