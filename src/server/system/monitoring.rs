//! The views that the core defines, with the server's inputs to them.

use elasticbuf_core::views::{self, BufferState, Cell, ColumnType, Row, SharedMemory, View};

use super::{SystemFunction, SystemView, bigint, function, row_function, view};
use crate::error::Result;
use crate::pool::PageKind;
use crate::server::pool_setup::frames;
use crate::sql::RowSink;
use crate::sql::types::{Type, Value};

macro_rules! columns {
    ($view:expr) => {
        &typed_columns::<{ $view.columns.len() }>(&$view)
    };
}

macro_rules! core_view {
    ($view:expr, |$caller:ident| $rows:expr) => {
        view($view.name, columns!($view), |$caller, sink| send($rows, sink))
    };
}

pub const VIEWS: &[SystemView] = &[
    core_view!(views::PROGRESS, |caller| views::progress(&caller.host())),
    core_view!(views::HISTORY, |caller| views::history(&caller.host())),
    core_view!(views::AUTOSIZE, |caller| views::autosize(&caller.host())),
    core_view!(views::AUTOSIZE_GROUP, |caller| views::autosize_group(&caller.host())?),
    core_view!(views::SEGMENTS, |caller| views::segments(caller.instance.shared_segments())),
    core_view!(views::BUFFER_ADVICE, |caller| {
        let curve = caller.instance.pool.miss_curve();
        views::buffer_advice(&caller.host(), |bytes| curve.miss_ratio(frames(bytes)))
    }),
    core_view!(views::MEMORY_ADVICE, |caller| {
        views::memory_advice(&caller.host(), caller.instance.pool.sizes().current.bytes())
    }),
    core_view!(views::BUFFER_MAP, |caller| {
        views::buffer_map(&caller.host(), |index| {
            let buffer = caller.storage.pool().buffer(index)?;
            buffer.page.map(|_| BufferState { is_dirty: buffer.dirty, usage: buffer.usage })
        })
    }),
    core_view!(views::MEMORY, |caller| {
        let instance = caller.instance;
        let children = instance.activity.snapshots().map(|child| (child.pid, child.kind.name()));
        let on_hugetlb = instance.pool.page_kind() == PageKind::Hugetlb;
        let shared = SharedMemory::of(instance.shared_segments(), on_hugetlb);
        views::memory(caller.child.postmaster_pid, children, shared)
    }),
];

pub const FUNCTIONS: &[SystemFunction] = &[
    row_function(views::RESIZE_STATUS.name, columns!(views::RESIZE_STATUS), |caller, _| {
        let cells = views::resize_status(&caller.host()).into_iter().flatten();
        Ok(Value::Array(cells.map(value).collect()))
    }),
    function("pg_buffer_advice_samples", &[], Type::Int8, |caller, _| {
        Ok(bigint(caller.instance.pool.miss_curve().samples()))
    }),
];

const fn typed_columns<const COUNT: usize>(view: &View) -> [(&'static str, Type); COUNT] {
    let (mut columns, mut index) = ([("", Type::Text); COUNT], 0);
    while index < COUNT {
        let (name, column_type) = view.columns[index];
        let sql_type = match column_type {
            ColumnType::Bool => Type::Bool,
            ColumnType::Int4 => Type::Int4,
            ColumnType::Int8 => Type::Int8,
            ColumnType::Float8 => Type::Float8,
            ColumnType::Text => Type::Text,
            ColumnType::Timestamptz => Type::TIMESTAMPTZ,
        };
        columns[index] = (name, sql_type);
        index += 1;
    }
    columns
}

fn send(rows: Vec<Row>, sink: RowSink) -> Result<()> {
    rows.into_iter().try_for_each(|row| sink(&Vec::from_iter(row.into_iter().map(value))))
}

fn value(cell: Cell) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Bool(truth) => truth.into(),
        Cell::Int4(number) => number.into(),
        Cell::Int8(number) => number.into(),
        Cell::Float8(number) => number.into(),
        Cell::Text(text) => text.into(),
        Cell::Timestamptz(time) => time.into(),
    }
}
