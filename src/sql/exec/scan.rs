//! Reads the rows of one source into slots.

use std::ops::Bound;
use std::rc::Rc;

use super::{Executor, Memo};
use crate::error::{Error, Result, SqlState};
use crate::sql::Session;
use crate::sql::host::RowSink;
use crate::sql::plan::{Expr, Fetch, IndexScan, Restriction, Source, Step};
use crate::sql::relation::Relation;
use crate::sql::types::{Type, Value};
use crate::storage::{Cursor, KeyRange, Row, ScanDirection, Snapshot};

/// Rows kept in memory: only the fetched columns, end to end.
#[derive(Default)]
pub struct Stored {
    values: Vec<Value>,
    rows: usize,
}

impl Stored {
    pub fn push(&mut self, row: impl IntoIterator<Item = Value>) {
        self.values.extend(row);
        self.rows += 1;
    }

    fn push_fetched(&mut self, fetches: &[Fetch], row: &[Value]) {
        self.push(fetches.iter().map(|fetch| row[fetch.column].clone()));
    }
}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub enum Scan {
    Empty,
    Table(TableScan),
    Stored { rows: Rc<Stored>, next: usize },
    Series { next: Option<i64>, stop: i64, step: i64 },
}

pub struct TableScan {
    cursor: Option<Cursor>,
    /// For an IN list: the keys still to look up, the next one last.
    probes: Vec<Vec<u8>>,
    /// The keys of the index's earlier columns, which all probes share.
    prefix: Vec<Vec<u8>>,
}

impl Scan {
    pub fn open(executor: &mut Executor, step: &Step) -> Result<Self> {
        let one_row = |row: &[Value]| {
            let mut rows = Stored::default();
            rows.push_fetched(&step.fetches, row);
            Self::stored(Rc::new(rows))
        };
        match &step.source {
            Source::Table(relation, path) => {
                TableScan::open(executor, relation, path.as_ref()).map(Self::Table)
            }
            Source::Nothing => Ok(Self::Series { next: Some(0), stop: 0, step: 1 }),
            Source::Series(args) => Self::series(executor, args),
            Source::Value(call) => executor.eval(call).map(|value| one_row(&[value])),
            Source::Function(function, args) => {
                Ok(executor.host_call(function, args)?.map_or(Self::Empty, |row| one_row(&row)))
            }
            Source::Catalog { table, memo } => {
                Self::system(executor, step, *memo, |session, sink| {
                    (table.rows)(session)?.iter().try_for_each(|row| sink(row))
                })
            }
            Source::View { view, memo } => Self::system(executor, step, *memo, |session, sink| {
                (view.rows)(&*session.caller()?, sink)
            }),
        }
    }

    pub fn stored(rows: Rc<Stored>) -> Self {
        Self::Stored { rows, next: 0 }
    }

    fn series(executor: &mut Executor, args: &[Expr]) -> Result<Self> {
        match executor.eval_all(args)?[..] {
            [Value::Int(_), Value::Int(_), Value::Int(0)] => {
                Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "step size cannot equal zero"))
            }
            [Value::Int(start), Value::Int(stop), Value::Int(step)] => {
                Ok(Self::Series { next: Some(start), stop, step })
            }
            _ => Ok(Self::Empty),
        }
    }

    /// A system view is read once per statement, so that a join sees one state of it. Its size is
    /// bounded by the server's own, and is not counted against `work_mem`.
    fn system(
        executor: &mut Executor,
        step: &Step,
        memo: usize,
        read: impl FnOnce(&Session, RowSink) -> Result<()>,
    ) -> Result<Self> {
        if let Some(Memo::Rows(rows)) = &executor.frame.memos[memo] {
            return Ok(Self::stored(rows.clone()));
        }
        let mut rows = Stored::default();
        read(executor.session()?, &mut |row| {
            rows.push_fetched(&step.fetches, row);
            executor.check_interrupts()
        })?;
        let rows = Rc::new(rows);
        executor.frame.memos[memo] = Some(Memo::Rows(rows.clone()));
        Ok(Self::stored(rows))
    }

    /// Loads the next row into the step's slots. Returns false if there is none.
    pub fn advance(&mut self, executor: &mut Executor, step: &Step) -> Result<bool> {
        executor.check_interrupts()?;
        let fetches = &step.fetches[..];
        match self {
            Self::Table(scan) => match scan.next(executor, step)? {
                Some(row) => executor.load(fetches, |column| row.field(column))?,
                None => return Ok(false),
            },
            Self::Stored { rows, next } if *next < rows.rows => {
                for (fetch, value) in fetches.iter().zip(&rows.values[*next * fetches.len()..]) {
                    executor.frame.slots[fetch.slot.0] = value.clone();
                }
                *next += 1;
            }
            Self::Series { next, stop, step } => {
                let within = |&value: &i64| if *step > 0 { value <= *stop } else { value >= *stop };
                let Some(value) = next.filter(within) else { return Ok(false) };
                *next = value.checked_add(*step);
                if let Some(fetch) = fetches.first() {
                    executor.frame.slots[fetch.slot.0] = Value::Int(value);
                }
            }
            Self::Stored { .. } | Self::Empty => return Ok(false),
        }
        Ok(true)
    }
}

/// `None` if no stored value can equal `value`: it is NULL, or out of the column's range.
fn encode_key(ty: Type, value: &Value) -> Option<Vec<u8>> {
    let mut key = Vec::new();
    (!value.is_null() && ty.encode(value, &mut key).is_ok()).then_some(key)
}

impl TableScan {
    pub fn open(
        executor: &mut Executor,
        relation: &Relation,
        path: Option<&IndexScan>,
    ) -> Result<Self> {
        let mut scan = Self { cursor: None, probes: Vec::new(), prefix: Vec::new() };
        let Some(path) = path else {
            scan.cursor = Some(executor.storage.table(&relation.table).scan(executor.snapshot()));
            return Ok(scan);
        };
        let columns = &relation.table.indexes[path.index].columns;
        let key_type = |position: usize| relation.columns[usize::from(columns[position].column)].ty;
        let mut equal = Vec::with_capacity(path.equal.len());
        for value in &path.equal {
            let Some(key) = encode_key(key_type(equal.len()), &executor.eval(value)?) else {
                return Ok(scan);
            };
            equal.push(key);
        }
        let bounds = match path.next.as_deref() {
            None => [Bound::Unbounded, Bound::Unbounded],
            Some(Restriction::Range(low, high)) => {
                let ty = key_type(equal.len());
                [executor.key_bound(ty, low)?, executor.key_bound(ty, high)?]
            }
            Some(Restriction::OneOf(list)) => {
                let ty = key_type(equal.len());
                let mut values = executor.eval_all(list)?;
                values.sort_unstable_by(|a, b| if path.backward { a.cmp(b) } else { b.cmp(a) });
                values.dedup();
                let keys = values.iter().filter_map(|value| encode_key(ty, value));
                (scan.probes, scan.prefix) = (keys.collect(), equal);
                return Ok(scan);
            }
        };
        scan.cursor = Some(executor.index_cursor(relation, path, &equal, &bounds));
        Ok(scan)
    }

    pub fn next(&mut self, executor: &mut Executor, step: &Step) -> Result<Option<Row>> {
        loop {
            if let Some(cursor) = &mut self.cursor
                && let Some(row) = cursor.next(executor.storage.transaction())?
            {
                return Ok(Some(row));
            }
            let (Some(key), Source::Table(relation, Some(path))) =
                (self.probes.pop(), &step.source)
            else {
                self.cursor = None;
                return Ok(None);
            };
            let bounds = [Bound::Unbounded, Bound::Unbounded];
            self.prefix.push(key);
            self.cursor = Some(executor.index_cursor(relation, path, &self.prefix, &bounds));
            self.prefix.pop();
        }
    }
}

impl Executor<'_> {
    pub(super) fn snapshot(&mut self) -> &Snapshot {
        self.frame.snapshot.get_or_insert_with(|| self.storage.transaction().snapshot())
    }

    /// A bound that the column's type cannot hold is dropped. The row is tested anyway.
    fn key_bound(&mut self, ty: Type, bound: &Bound<Expr>) -> Result<Bound<Vec<u8>>> {
        let (Bound::Included(value) | Bound::Excluded(value)) = bound else {
            return Ok(Bound::Unbounded);
        };
        Ok(match (encode_key(ty, &self.eval(value)?), bound) {
            (None, _) => Bound::Unbounded,
            (Some(key), Bound::Excluded(_)) => Bound::Excluded(key),
            (Some(key), _) => Bound::Included(key),
        })
    }

    fn index_cursor(
        &mut self,
        relation: &Relation,
        path: &IndexScan,
        equal: &[Vec<u8>],
        bounds: &[Bound<Vec<u8>>; 2],
    ) -> Cursor {
        let equal: Vec<_> = equal.iter().map(Vec::as_slice).collect();
        let [lower, upper] = bounds.each_ref().map(|bound| bound.as_ref().map(Vec::as_slice));
        let direction =
            if path.backward { ScanDirection::Backward } else { ScanDirection::Forward };
        let (table, range) = (&relation.table, KeyRange { equal: &equal, lower, upper });
        let storage = self.storage;
        storage.table(table).index_scan(
            &table.indexes[path.index],
            &range,
            direction,
            self.snapshot(),
        )
    }

    /// Decodes the fetched columns of a stored row into their slots.
    pub(super) fn load<'r>(
        &mut self,
        fetches: &[Fetch],
        field: impl Fn(usize) -> Option<&'r [u8]>,
    ) -> Result<()> {
        for fetch in fetches {
            let value =
                field(fetch.column).map_or(Ok(Value::Null), |bytes| fetch.ty.decode(bytes))?;
            self.frame.slots[fetch.slot.0] = value;
        }
        Ok(())
    }
}
