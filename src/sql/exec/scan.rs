//! Reads the rows of one item of FROM into registers, and filters them.

use std::collections::HashSet;
use std::rc::Rc;

use super::index_scan::IndexCursor;
use super::operator::{BoxedOperator, Empty, Operator};
use super::{Executor, Memo};
use crate::error::{Error, Result, SqlState};
use crate::sql::interface::RowSink;
use crate::sql::plan::{Expr, Fetch, FromItem, Scan, ScanMethod, Source};
use crate::sql::relation::Relation;
use crate::sql::relation::Relations;
use crate::sql::sequence::sequence_row;
use crate::sql::types::Value;
use crate::storage::{Cursor, Row, RowId};

/// Rows kept in memory: only the fetched columns, end to end.
#[derive(Default)]
pub struct StoredRows {
    values: Vec<Value>,
    count: usize,
}

impl StoredRows {
    fn push(&mut self, fetches: &[Fetch], row: &[Value]) {
        self.values.extend(fetches.iter().map(|fetch| row[fetch.column].clone()));
        self.count += 1;
    }
}

struct ScanOperator {
    plan: Rc<Scan>,
    position: Position,
}

enum Position {
    Heap(Cursor),
    Index(IndexCursor),
    /// `seen` holds the rows that have been yielded, since arms may overlap.
    IndexUnion {
        arm: usize,
        cursor: Option<IndexCursor>,
        seen: HashSet<RowId>,
    },
    Stored {
        rows: Rc<StoredRows>,
        next: usize,
    },
    Series {
        next: Option<i64>,
        stop: i64,
        step: i64,
        count: i64,
    },
    Elements {
        array: Value,
        next: usize,
    },
    /// The next row of VALUES.
    Values(usize),
}

pub fn open(executor: &mut Executor, plan: &Rc<Scan>) -> Result<BoxedOperator> {
    Ok(match Position::open(executor, plan)? {
        Some(position) => Box::new(ScanOperator { plan: plan.clone(), position }),
        None => Box::new(Empty),
    })
}

impl Position {
    /// `None` if there is no row.
    fn open(executor: &mut Executor, Scan { item, access, filter }: &Scan) -> Result<Option<Self>> {
        let listed = |values: &[Value]| {
            let mut rows = StoredRows::default();
            values.chunks(item.columns.len()).for_each(|row| rows.push(&item.fetches, row));
            Self::Stored { rows: Rc::new(rows), next: 0 }
        };
        Ok(Some(match (&item.source, access) {
            (Source::Table(relation), ScanMethod::Sequential) => Self::heap(executor, relation),
            (Source::Table(relation), ScanMethod::Index(scan)) => {
                Self::Index(IndexCursor::open(executor, relation, scan)?)
            }
            (Source::Table(relation), ScanMethod::IndexUnion { qual, arms }) => {
                for (arm, _) in filter[*qual].args.iter().zip(arms).filter(|arm| arm.1.is_none()) {
                    if executor.all_hold([arm])? {
                        return Ok(Some(Self::heap(executor, relation)));
                    }
                }
                Self::IndexUnion { arm: 0, cursor: None, seen: HashSet::new() }
            }
            (Source::Nothing, _) => Self::Series { next: Some(0), stop: 0, step: 1, count: 0 },
            (Source::Series(args), _) => return Self::series(executor, args),
            (Source::Sequence(relation), _) => listed(&sequence_row(executor.storage, relation)?),
            (Source::Value(call), _) => listed(&[executor.eval(call)?]),
            (Source::Function(function, args), _) => {
                return Ok(executor.server_call(function, args)?.map(|values| listed(&values)));
            }
            (Source::Catalog { table, memo }, _) => {
                Self::system(executor, item, *memo, table.rows)?
            }
            (Source::View { view, memo }, _) => {
                Self::system(executor, item, *memo, |relations, sink| {
                    (view.rows)(&*relations.role.current()?, sink)
                })?
            }
            (Source::Unnest(array), _) => Self::Elements { array: executor.eval(array)?, next: 0 },
            (Source::Values(_), _) => Self::Values(0),
            (Source::Derived(_), _) => {
                unreachable!("the plans of its arms take the place of a scan")
            }
        }))
    }

    fn heap(executor: &mut Executor, relation: &Relation) -> Self {
        Self::Heap(executor.storage.table(&relation.table).scan(executor.snapshot()))
    }

    fn series(executor: &mut Executor, args: &[Expr]) -> Result<Option<Self>> {
        match executor.eval_all(args)?[..] {
            [Value::Int(_), Value::Int(_), Value::Int(0)] => {
                Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "step size cannot equal zero"))
            }
            [Value::Int(start), Value::Int(stop), Value::Int(step)] => {
                Ok(Some(Self::Series { next: Some(start), stop, step, count: 0 }))
            }
            _ => Ok(None),
        }
    }

    /// A system view is read once per statement, so that a join sees one state of it. Its size is
    /// bounded by the server's own, and is not counted against `work_mem`.
    fn system(
        executor: &mut Executor,
        item: &FromItem,
        memo: usize,
        read: impl FnOnce(&Relations, RowSink) -> Result<()>,
    ) -> Result<Self> {
        if let Some(Memo::Rows(rows)) = &executor.state.memos[memo] {
            return Ok(Self::Stored { rows: rows.clone(), next: 0 });
        }
        let mut rows = StoredRows::default();
        read(&executor.session()?.relations, &mut |row| {
            rows.push(&item.fetches, row);
            executor.check_interrupts()
        })?;
        let rows = Rc::new(rows);
        executor.state.memos[memo] = Some(Memo::Rows(rows.clone()));
        Ok(Self::Stored { rows, next: 0 })
    }
}

impl ScanOperator {
    /// Not inlined, so that a row of a heap does not pay for this one's large stack frame.
    #[inline(never)]
    fn next_filtered(&mut self, executor: &mut Executor) -> Result<bool> {
        loop {
            executor.check_interrupts()?;
            if !self.next_unfiltered(executor)? {
                return Ok(false);
            }
            if executor.all_hold(&self.plan.filter)? {
                return Ok(true);
            }
        }
    }

    /// Loads the next row into the item's registers. Returns false if there is none.
    fn next_unfiltered(&mut self, executor: &mut Executor) -> Result<bool> {
        let (item, fetches) = (&*self.plan.item, &self.plan.item.fetches[..]);
        match (&mut self.position, &item.source, &self.plan.access) {
            (Position::Index(cursor), Source::Table(relation), ScanMethod::Index(scan)) => {
                let row = cursor.next(executor, relation, scan)?;
                return executor.load_row(item, row);
            }
            (Position::Stored { rows, next }, ..) if *next < rows.count => {
                for (fetch, value) in fetches.iter().zip(&rows.values[*next * fetches.len()..]) {
                    executor.state.registers[fetch.register.0] = value.clone();
                }
                *next += 1;
            }
            (Position::Series { next, stop, step, count }, ..) => {
                let within = |&value: &i64| if *step > 0 { value <= *stop } else { value >= *stop };
                let Some(value) = next.filter(within) else { return Ok(false) };
                *next = value.checked_add(*step);
                *count += 1;
                executor.load_numbered(fetches, &Value::Int(value), *count);
            }
            (Position::Elements { array, next }, ..) => {
                let Some(element) = array.as_array().and_then(|items| items.get(*next)) else {
                    return Ok(false);
                };
                *next += 1;
                executor.load_numbered(fetches, element, *next as i64);
            }
            (Position::Values(next), Source::Values(values), _) => {
                let Some(row) = values.chunks(item.columns.len()).nth(*next) else {
                    return Ok(false);
                };
                *next += 1;
                for (column, value) in row.iter().enumerate() {
                    executor.state.registers[item.register_of(column).0] = executor.eval(value)?;
                }
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// A row is tested with the arm that found it, in place of the whole OR, which may be long.
    #[inline(never)]
    fn next_in_union(&mut self, executor: &mut Executor) -> Result<bool> {
        let Scan { item, access, filter } = &*self.plan;
        let (
            Position::IndexUnion { arm, cursor, seen },
            Source::Table(relation),
            ScanMethod::IndexUnion { qual, arms },
        ) = (&mut self.position, &item.source, access)
        else {
            unreachable!("the position was opened from this plan")
        };
        while let Some(scan) = arms.get(*arm) {
            executor.check_interrupts()?;
            let Some(scan) = scan else {
                *arm += 1;
                continue;
            };
            let open = match &mut *cursor {
                Some(open) => open,
                closed => closed.insert(IndexCursor::open(executor, relation, scan)?),
            };
            let Some(row) = open.next(executor, relation, scan)? else {
                (*arm, *cursor) = (*arm + 1, None);
                continue;
            };
            let id = row.id();
            executor.load_row(item, Some(row))?;
            let quals = filter[..*qual]
                .iter()
                .chain([&filter[*qual].args[*arm]])
                .chain(&filter[qual + 1..]);
            if executor.all_hold(quals)? && seen.insert(id) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Operator for ScanOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        match &mut self.position {
            Position::Heap(cursor) => next_in_heap(executor, &self.plan, cursor),
            Position::IndexUnion { .. } => self.next_in_union(executor),
            _ => self.next_filtered(executor),
        }
    }
}

/// The cursor looks for interrupts at each page.
fn next_in_heap(executor: &mut Executor, plan: &Scan, cursor: &mut Cursor) -> Result<bool> {
    while let Some(row) = cursor.next_borrowed(executor.storage.transaction())? {
        executor.load(&plan.item.fetches, row.fields())?;
        if plan.item.is_target {
            executor.state.target = Some(row.clone());
        }
        if executor.all_hold(&plan.filter)? {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Executor<'_> {
    /// Loads a row of a function that returns a set: its value, and its number for WITH ORDINALITY.
    fn load_numbered(&mut self, fetches: &[Fetch], value: &Value, number: i64) {
        for fetch in fetches {
            self.state.registers[fetch.register.0] =
                if fetch.column == 0 { value.clone() } else { number.into() };
        }
    }

    /// Makes `row` the current one of `item`. Returns false if there is none.
    #[inline]
    pub(super) fn load_row(&mut self, item: &FromItem, row: Option<Row>) -> Result<bool> {
        let Some(row) = row else { return Ok(false) };
        self.load(&item.fetches, row.fields())?;
        if item.is_target {
            self.state.target = Some(row);
        }
        Ok(true)
    }

    /// Decodes the fetched columns into their registers, in one pass over `fields`. Those may end early.
    #[inline]
    pub(super) fn load<'r>(
        &mut self,
        fetches: &[Fetch],
        mut fields: impl Iterator<Item = Option<&'r [u8]>>,
    ) -> Result<()> {
        let mut next_column = 0;
        for fetch in fetches {
            let field = fields.nth(fetch.column - next_column).flatten();
            next_column = fetch.column + 1;
            let register = &mut self.state.registers[fetch.register.0];
            match field {
                Some(bytes) => fetch.ty.decode_into(bytes, register)?,
                None => *register = Value::Null,
            }
        }
        Ok(())
    }
}
