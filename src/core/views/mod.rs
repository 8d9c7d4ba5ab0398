//! The monitoring views that every host has: their columns, and their rows from plain inputs.
//!
//! `docs/monitoring.md` describes each column.

mod advice;
mod autosize;
mod buffers;
mod memory;
mod resizes;

use std::time::SystemTime;

pub use self::advice::{BUFFER_ADVICE, MEMORY_ADVICE, buffer_advice, memory_advice};
pub use self::autosize::{AUTOSIZE, AUTOSIZE_GROUP, autosize, autosize_group};
pub use self::buffers::{BUFFER_MAP, BufferState, HOT_USAGE, SEGMENTS, buffer_map, segments};
pub use self::memory::{MEMORY, SharedMemory, memory, process_memory};
pub use self::resizes::{HISTORY, PROGRESS, RESIZE_STATUS, history, progress, resize_status};

/// A view, or a function that returns rows.
pub struct View {
    pub name: &'static str,
    pub columns: &'static [(&'static str, ColumnType)],
}

impl View {
    /// Where a column is in each row.
    pub fn position(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|(name, _)| *name == column)
    }

    fn row(&self, cells: impl Into<Row>) -> Row {
        let (row, types) = (cells.into(), self.columns.iter().map(|&(_, of_type)| of_type));
        let fits = |(cell, of_type): (&Cell, _)| cell.column_type().is_none_or(|it| it == of_type);
        assert!(
            row.len() == types.len() && row.iter().zip(types).all(fits),
            "a row of {}",
            self.name
        );
        row
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnType {
    Bool,
    Int4,
    Int8,
    Float8,
    Text,
    Timestamptz,
}

/// A cell for each column, of that column's type or null.
pub type Row = Vec<Cell>;

#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    Bool(bool),
    Int4(i32),
    Int8(i64),
    Float8(f64),
    Text(String),
    Timestamptz(SystemTime),
}

impl Cell {
    pub fn column_type(&self) -> Option<ColumnType> {
        Some(match self {
            Self::Null => return None,
            Self::Bool(_) => ColumnType::Bool,
            Self::Int4(_) => ColumnType::Int4,
            Self::Int8(_) => ColumnType::Int8,
            Self::Float8(_) => ColumnType::Float8,
            Self::Text(_) => ColumnType::Text,
            Self::Timestamptz(_) => ColumnType::Timestamptz,
        })
    }
}

macro_rules! cell_from {
    ($($source:ty => $cell:expr;)+) => {$(
        impl From<$source> for Cell {
            fn from(source: $source) -> Self {
                $cell(source)
            }
        }
    )+};
}

cell_from! {
    bool => Cell::Bool;
    u32 => |count: u32| Cell::Int4(count.try_into().unwrap_or(i32::MAX));
    u64 => |count: u64| Cell::Int8(count.try_into().unwrap_or(i64::MAX));
    f64 => Cell::Float8;
    &str => |text: &str| Cell::Text(text.to_owned());
    SystemTime => Cell::Timestamptz;
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Null, Into::into)
    }
}
