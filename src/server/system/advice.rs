//! The miss ratio that each size of pool would have.

use std::collections::BTreeSet;

use super::{Caller, SystemFunction, View, bigint, function, view};
use crate::error::Result;
use crate::pool::Frames;
use crate::sql::types::Type::{Float8, Int8};
use crate::sql::{ColumnDefs, RowSink};

pub const VIEWS: &[View] = &[view("pg_buffer_advice", COLUMNS, rows)];

pub const FUNCTIONS: &[SystemFunction] =
    &[function("pg_buffer_advice_samples", &[], Int8, |caller, _| {
        Ok(bigint(caller.instance.pool.miss_curve().samples()))
    })];

const COLUMNS: ColumnDefs = &[("size_bytes", Int8), ("miss_ratio", Float8)];

fn rows(caller: &Caller, sink: RowSink) -> Result<()> {
    let pool = &caller.instance.pool;
    let curve = pool.miss_curve();
    sizes(pool.size(), pool.max_size()).into_iter().try_for_each(|size| {
        let ratio = (curve.miss_ratio(size) * 1e5).round() / 1e5;
        sink(&[bigint(size.bytes()), ratio.into()])
    })
}

/// Eight round sizes to each doubling from 1MB, with the present size and the largest.
fn sizes(current: Frames, max: Frames) -> BTreeSet<Frames> {
    let ladder = (17..).flat_map(|shift| (8..16_u64).map(move |eighths| eighths << shift));
    let ladder = ladder.map_while(Frames::from_bytes).take_while(|&size| size < max);
    ladder.chain([current, max]).collect()
}
