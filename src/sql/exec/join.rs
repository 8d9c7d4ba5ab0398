//! Runs a query's steps as nested loops.

use std::collections::HashMap;
use std::rc::Rc;

use super::scan::{Scan, Stored};
use super::{Executor, row_size};
use crate::error::Result;
use crate::sql::plan::Step;
use crate::sql::types::Value;

type HashTable = HashMap<Vec<Value>, Rc<Stored>>;

#[derive(Default)]
pub struct Join {
    /// One for each step that is open, outermost first.
    loops: Vec<Loop>,
    /// By step, each built when the step first opens.
    hash_tables: Vec<Option<HashTable>>,
    started: bool,
}

struct Loop {
    scan: Scan,
    matched: bool,
}

impl Join {
    /// Puts the next combination of rows into the steps' slots. Returns false if there is none.
    pub fn advance(&mut self, executor: &mut Executor, steps: &[Step]) -> Result<bool> {
        if !std::mem::replace(&mut self.started, true) {
            self.loops.reserve_exact(steps.len());
            self.open(executor, &steps[0])?;
        }
        while let Some(depth) = self.loops.len().checked_sub(1) {
            if !self.loops[depth].advance(executor, &steps[depth])? {
                self.loops.pop();
            } else if let Some(inner) = steps.get(depth + 1) {
                self.open(executor, inner)?;
            } else {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn open(&mut self, executor: &mut Executor, step: &Step) -> Result<()> {
        let scan = match step.hash_keys.is_empty() {
            true => Scan::open(executor, step)?,
            false => self.probe(executor, step)?,
        };
        self.loops.push(Loop { scan, matched: false });
        Ok(())
    }

    fn probe(&mut self, executor: &mut Executor, step: &Step) -> Result<Scan> {
        let depth = self.loops.len();
        self.hash_tables.resize_with(self.hash_tables.len().max(depth + 1), || None);
        let table = match &mut self.hash_tables[depth] {
            Some(table) => table,
            missing => missing.insert(build(executor, step)?),
        };
        let key = executor.eval_all(step.hash_keys.iter().map(|key| &key.probe))?;
        Ok(table.get(&key).cloned().map_or(Scan::Empty, Scan::stored))
    }
}

fn build(executor: &mut Executor, step: &Step) -> Result<HashTable> {
    let mut table = HashTable::new();
    let mut scan = Scan::open(executor, step)?;
    while scan.advance(executor, step)? {
        let key = executor.eval_all(step.hash_keys.iter().map(|key| &key.build))?;
        if key.iter().any(Value::is_null) {
            continue;
        }
        let slots = &executor.frame.slots;
        let row: Vec<_> = step.fetches.iter().map(|fetch| slots[fetch.slot.0].clone()).collect();
        executor.charge(row_size(&key) + row_size(&row), "a hash join")?;
        let bucket = Rc::get_mut(table.entry(key).or_default());
        bucket.expect("no scan has the table yet").push(row);
    }
    Ok(table)
}

impl Loop {
    fn advance(&mut self, executor: &mut Executor, step: &Step) -> Result<bool> {
        let after_join = step.outer.as_deref().unwrap_or_default();
        while self.scan.advance(executor, step)? {
            if executor.all_hold(&step.conditions)? {
                self.matched = true;
                if executor.all_hold(after_join)? {
                    return Ok(true);
                }
            }
        }
        if step.outer.is_none() || std::mem::replace(&mut self.matched, true) {
            return Ok(false);
        }
        executor.load(&step.fetches, |_| None)?;
        executor.all_hold(after_join)
    }
}
