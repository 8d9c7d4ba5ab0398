//! Hash aggregation.
//!
//! Accumulating and finishing are separate phases, and a group is only its key and accumulators,
//! so groups built from separate parts of a scan can be merged between the two.

use std::collections::{HashMap, HashSet};

use super::join::Join;
use super::{Executor, row_size};
use crate::error::Result;
use crate::sql::functions::Accumulator;
use crate::sql::plan::{Grouping, Select};
use crate::sql::types::Value;

const PURPOSE: &str = "aggregation";

/// Finished groups, in the order in which they first appeared.
pub struct Groups(std::vec::IntoIter<Group>);

/// Groups that are still taking in rows.
pub struct GroupTable {
    groups: Vec<Group>,
    /// Empty without GROUP BY.
    positions: HashMap<Vec<Value>, usize>,
    scratch: Vec<Value>,
}

/// The key and accumulators of each group in a part of a scan.
pub type Partial = Vec<(Vec<Value>, Vec<Accumulator>)>;

struct Group {
    key: Vec<Value>,
    states: Vec<State>,
}

struct State {
    accumulator: Accumulator,
    /// The inputs so far, for an aggregate with DISTINCT.
    seen: Option<Box<Seen>>,
}

#[derive(Default)]
struct Seen(HashSet<Vec<Value>>);

impl Group {
    fn new(executor: &mut Executor, grouping: &Grouping, key: Vec<Value>) -> Result<Self> {
        let states = grouping.aggregates.iter().map(|call| State {
            accumulator: call.aggregate.start(),
            seen: call.distinct.then(Box::default),
        });
        // The key is held twice: here, and in the table that finds the group.
        executor.charge(2 * row_size(&key) + states.len() * size_of::<State>(), PURPOSE)?;
        Ok(Self { key, states: states.collect() })
    }

    fn add(
        &mut self,
        executor: &mut Executor,
        grouping: &Grouping,
        args: &mut Vec<Value>,
    ) -> Result<()> {
        for (call, State { accumulator, seen }) in grouping.aggregates.iter().zip(&mut self.states)
        {
            executor.eval_into(&call.args, args)?;
            if let Some(seen) = seen {
                if seen.0.contains(args) {
                    continue;
                }
                executor.charge(row_size(args), PURPOSE)?;
                seen.0.insert(args.clone());
            }
            update(executor, accumulator, |accumulator| accumulator.add(args))?;
        }
        Ok(())
    }
}

/// Changes an accumulator, and accounts for the change in its size.
#[inline]
fn update(
    executor: &mut Executor,
    accumulator: &mut Accumulator,
    change: impl FnOnce(&mut Accumulator) -> Result<()>,
) -> Result<()> {
    let before = accumulator.memory_size();
    change(accumulator)?;
    match accumulator.memory_size() {
        after if after > before => executor.charge(after - before, PURPOSE)?,
        after => executor.frame.memory = executor.frame.memory.saturating_sub(before - after),
    }
    Ok(())
}

impl GroupTable {
    pub fn new(executor: &mut Executor, grouping: &Grouping) -> Result<Self> {
        let mut groups = Vec::new();
        if grouping.keys.is_empty() {
            groups.push(Group::new(executor, grouping, Vec::new())?);
        }
        Ok(Self { groups, positions: HashMap::new(), scratch: Vec::new() })
    }

    /// Takes in the row that is in the slots.
    pub fn add_row(&mut self, executor: &mut Executor, grouping: &Grouping) -> Result<()> {
        executor.eval_into(grouping.keys.iter().map(|key| &key.0), &mut self.scratch)?;
        let position = self.position_of_scratch(executor, grouping)?;
        self.groups[position].add(executor, grouping, &mut self.scratch)
    }

    /// Finds or starts the group whose key is in `scratch`.
    #[inline]
    fn position_of_scratch(
        &mut self,
        executor: &mut Executor,
        grouping: &Grouping,
    ) -> Result<usize> {
        if grouping.keys.is_empty() {
            return Ok(0);
        }
        if let Some(&position) = self.positions.get(&self.scratch) {
            return Ok(position);
        }
        self.positions.insert(self.scratch.clone(), self.groups.len());
        self.groups.push(Group::new(executor, grouping, self.scratch.clone())?);
        Ok(self.groups.len() - 1)
    }

    /// No aggregate may have DISTINCT.
    pub fn into_partial(self) -> Partial {
        let accumulators = |states: Vec<State>| states.into_iter().map(|s| s.accumulator).collect();
        self.groups.into_iter().map(|group| (group.key, accumulators(group.states))).collect()
    }

    pub fn merge(
        &mut self,
        executor: &mut Executor,
        grouping: &Grouping,
        other: Partial,
    ) -> Result<()> {
        for (key, accumulators) in other {
            executor.check_interrupts()?;
            self.scratch = key;
            let position = self.position_of_scratch(executor, grouping)?;
            for (state, other) in self.groups[position].states.iter_mut().zip(accumulators) {
                update(executor, &mut state.accumulator, |accumulator| accumulator.merge(other))?;
            }
        }
        Ok(())
    }
}

impl Groups {
    pub fn accumulate(
        executor: &mut Executor,
        select: &Select,
        grouping: &Grouping,
    ) -> Result<Self> {
        if let Some(table) = executor.aggregate_in_parallel(select)? {
            return Ok(Self(table.groups.into_iter()));
        }
        let (mut table, mut input) = (GroupTable::new(executor, grouping)?, Join::default());
        while input.advance(executor, &select.steps)? {
            table.add_row(executor, grouping)?;
        }
        Ok(Self(table.groups.into_iter()))
    }

    /// Puts the next group that passes HAVING into its slots. Returns false if there is none.
    pub fn advance(&mut self, executor: &mut Executor, grouping: &Grouping) -> Result<bool> {
        for group in &mut self.0 {
            executor.check_interrupts()?;
            for ((_, slot), value) in grouping.keys.iter().zip(group.key) {
                executor.frame.slots[slot.0] = value;
            }
            for (call, state) in grouping.aggregates.iter().zip(group.states) {
                executor.frame.slots[call.slot.0] = state.accumulator.finish()?;
            }
            if executor.all_hold(&grouping.having)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
