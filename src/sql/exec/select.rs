//! Runs SELECT: joins, then grouping, the outputs, DISTINCT, sorting, OFFSET and LIMIT.

use std::cmp::Ordering;
use std::collections::HashSet;

use super::group::Groups;
use super::join::Join;
use super::scan::TableScan;
use super::{Executor, row_size};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{Expr, Select, SortKey, Source};
use crate::sql::types::Value;
use crate::storage::{ModifyResult, RowId, Table};

/// A sort under a LIMIT drops the rows that cannot win whenever it has this many to spare.
const SORT_SLACK_ROWS: usize = 1024;

/// A running SELECT.
pub struct Rows {
    input: Input,
    /// The rows so far, for DISTINCT.
    seen: Option<HashSet<Vec<Value>>>,
    sorted: Option<std::vec::IntoIter<Vec<Value>>>,
    to_skip: u64,
    remaining: u64,
    row: Vec<Value>,
}

enum Input {
    Joined(Join),
    Grouped(Groups),
    /// FOR UPDATE, with no sort.
    Locking(TableScan),
    /// FOR UPDATE under a sort, with the id of each row so far. The sort carries a position in this
    /// list as one more output, and a row is locked when it comes out.
    Candidates(TableScan, Vec<RowId>),
}

impl Rows {
    pub fn open(executor: &mut Executor, select: &Select) -> Result<Self> {
        let negative_offset = (SqlState::INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE, "OFFSET");
        let negative_limit = (SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE, "LIMIT");
        let to_skip = row_count(executor, select.offset.as_deref(), negative_offset)?.unwrap_or(0);
        let remaining =
            row_count(executor, select.limit.as_deref(), negative_limit)?.unwrap_or(u64::MAX);
        let input = match (&select.grouping, &select.steps[0].source) {
            (Some(grouping), _) if remaining > 0 => {
                Input::Grouped(Groups::accumulate(executor, select, grouping)?)
            }
            (_, Source::Table(relation, path)) if select.for_update => {
                let scan = TableScan::open(executor, relation, path.as_ref())?;
                match select.sort.is_empty() {
                    true => Input::Locking(scan),
                    false => Input::Candidates(scan, Vec::new()),
                }
            }
            _ => Input::Joined(Join::default()),
        };
        let seen = select.distinct.then(HashSet::new);
        Ok(Self { input, seen, sorted: None, to_skip, remaining, row: Vec::new() })
    }

    pub fn next(&mut self, executor: &mut Executor, select: &Select) -> Result<Option<&[Value]>> {
        while self.remaining > 0 && self.next_in_order(executor, select)? {
            if self.to_skip == 0 {
                self.remaining -= 1;
                return Ok(Some(&self.row[..select.width]));
            }
            self.to_skip -= 1;
        }
        Ok(None)
    }

    fn next_in_order(&mut self, executor: &mut Executor, select: &Select) -> Result<bool> {
        if select.sort.is_empty() {
            return self.next_unsorted(executor, select);
        }
        if self.sorted.is_none() {
            self.sorted = Some(self.sort(executor, select)?.into_iter());
        }
        while let Some(row) = self.sorted.as_mut().and_then(Iterator::next) {
            executor.check_interrupts()?;
            self.row = row;
            let Input::Candidates(_, ids) = &self.input else { return Ok(true) };
            let position = self.row.pop().and_then(|position| position.as_int());
            let id = ids[position.expect("the sort added it") as usize];
            if self.lock_candidate(executor, select, id)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// A row that has changed since the sort keeps its place, with its new values.
    fn lock_candidate(
        &mut self,
        executor: &mut Executor,
        select: &Select,
        id: RowId,
    ) -> Result<bool> {
        let (storage, table) = (executor.storage, locked_table(select));
        let newest = match storage.table(table).lock_row(id)? {
            ModifyResult::Done => return Ok(true),
            ModifyResult::Gone => return Ok(false),
            ModifyResult::Changed(newest) => newest,
        };
        let qualifies = executor.claim_if_qualified(newest, &select.steps[0], |_, row| {
            storage.table(table).lock_row(row.id())
        })?;
        if qualifies {
            executor.eval_into(&select.outputs, &mut self.row)?;
        }
        Ok(qualifies)
    }

    fn next_unsorted(&mut self, executor: &mut Executor, select: &Select) -> Result<bool> {
        while self.input.advance(executor, select)? {
            executor.eval_into(&select.outputs, &mut self.row)?;
            let Some(seen) = &mut self.seen else { return Ok(true) };
            if !seen.contains(&self.row) {
                executor.charge(row_size(&self.row), "DISTINCT")?;
                seen.insert(self.row.clone());
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn sort(&mut self, executor: &mut Executor, select: &Select) -> Result<Vec<Vec<Value>>> {
        let wanted =
            usize::try_from(self.to_skip.saturating_add(self.remaining)).unwrap_or(usize::MAX);
        let most = wanted.saturating_add(wanted.max(SORT_SLACK_ROWS));
        let order = |a: &Vec<Value>, b: &Vec<Value>| compare_rows(&select.sort, a, b);
        let mut rows = Vec::new();
        while self.next_unsorted(executor, select)? {
            if let Input::Candidates(_, ids) = &self.input {
                self.row.push(Value::Int(ids.len() as i64 - 1));
            }
            executor.charge(row_size(&self.row), "sorting")?;
            rows.push(self.row.clone());
            // Any number of rows may turn out to be gone when their turn comes to be locked.
            if rows.len() >= most && !select.for_update {
                rows.sort_by(order);
                executor.frame.memory -=
                    rows.drain(wanted..).map(|row| row_size(&row)).sum::<usize>();
            }
        }
        rows.sort_by(order);
        Ok(rows)
    }
}

impl Input {
    fn advance(&mut self, executor: &mut Executor, select: &Select) -> Result<bool> {
        let (storage, first) = (executor.storage, &select.steps[0]);
        match (self, &select.grouping) {
            (Self::Joined(join), _) => join.advance(executor, &select.steps),
            (Self::Grouped(groups), Some(grouping)) => groups.advance(executor, grouping),
            (Self::Grouped(_), None) => unreachable!("the input was chosen from this plan"),
            (Self::Locking(scan), _) => executor.claim_next(scan, first, |_, row| {
                storage.table(locked_table(select)).lock_row(row.id())
            }),
            (Self::Candidates(scan, ids), _) => executor.claim_next(scan, first, |_, row| {
                ids.push(row.id());
                Ok(ModifyResult::Done)
            }),
        }
    }
}

fn locked_table(select: &Select) -> &Table {
    let Source::Table(relation, _) = &select.steps[0].source else {
        unreachable!("only a table is bound with FOR UPDATE")
    };
    &relation.table
}

fn row_count(
    executor: &mut Executor,
    count: Option<&Expr>,
    negative: (SqlState, &str),
) -> Result<Option<u64>> {
    let count = count.map(|count| executor.eval(count)).transpose()?.and_then(|n| n.as_int());
    let error = |_| Error::new(negative.0, format!("{} must not be negative", negative.1));
    count.map(u64::try_from).transpose().map_err(error)
}

fn compare_rows(keys: &[SortKey], left: &[Value], right: &[Value]) -> Ordering {
    let by_key = keys.iter().map(|key| {
        let (left, right) = (&left[key.output], &right[key.output]);
        // Values put NULL last.
        let reversed =
            if left.is_null() || right.is_null() { key.nulls_first } else { key.descending };
        if reversed { right.cmp(left) } else { left.cmp(right) }
    });
    by_key.into_iter().find(|ordering| ordering.is_ne()).unwrap_or(Ordering::Equal)
}
