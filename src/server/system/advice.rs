//! The miss ratio that each size of pool would have.

use super::{Caller, SystemFunction, SystemView, bigint, function, view};
use crate::error::Result;
use crate::pool::Frames;
use crate::sizing::AdvicePoint;
use crate::sql::types::Type::{Float8, Int8};
use crate::sql::{ColumnDefs, RowSink};

pub const VIEWS: &[SystemView] = &[view("pg_buffer_advice", COLUMNS, rows)];

pub const FUNCTIONS: &[SystemFunction] =
    &[function("pg_buffer_advice_samples", &[], Int8, |caller, _| {
        Ok(bigint(caller.instance.pool.miss_curve().samples()))
    })];

const COLUMNS: ColumnDefs = &[("size_bytes", Int8), ("miss_ratio", Float8)];

fn rows(caller: &Caller, sink: RowSink) -> Result<()> {
    let pool = &caller.instance.pool;
    let curve = pool.miss_curve();
    let miss_ratio = |bytes| curve.miss_ratio(Frames::from_bytes(bytes).unwrap_or(Frames::MIN));
    AdvicePoint::curve(pool.size().bytes(), pool.max_size().bytes(), miss_ratio)
        .into_iter()
        .try_for_each(|point| sink(&[bigint(point.size_bytes), point.miss_ratio.into()]))
}
