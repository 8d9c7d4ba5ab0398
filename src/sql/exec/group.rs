//! Hash aggregation.
//!
//! Accumulating and finishing are separate phases, and a group is only its key and accumulators,
//! so groups built from separate parts of a scan can be merged between the two.

use std::collections::{HashMap, HashSet};

use super::join::Join;
use super::{Executor, row_size};
use crate::error::Result;
use crate::sql::functions::Accumulator;
use crate::sql::plan::{Grouping, Step};
use crate::sql::types::Value;

const PURPOSE: &str = "aggregation";

/// Finished groups, in the order in which they first appeared.
pub struct Groups(std::vec::IntoIter<Group>);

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
            let before = accumulator.memory_size();
            accumulator.add(args)?;
            match accumulator.memory_size() {
                after if after > before => executor.charge(after - before, PURPOSE)?,
                after => {
                    executor.frame.memory = executor.frame.memory.saturating_sub(before - after)
                }
            }
        }
        Ok(())
    }
}

impl Groups {
    pub fn accumulate(
        executor: &mut Executor,
        steps: &[Step],
        grouping: &Grouping,
    ) -> Result<Self> {
        let mut groups = Vec::new();
        if grouping.keys.is_empty() {
            groups.push(Group::new(executor, grouping, Vec::new())?);
        }
        let mut positions = HashMap::new();
        let (mut input, mut scratch) = (Join::default(), Vec::new());
        while input.advance(executor, steps)? {
            let mut position = 0;
            if !grouping.keys.is_empty() {
                executor.eval_into(grouping.keys.iter().map(|key| &key.0), &mut scratch)?;
                position = positions.get(&scratch).copied().unwrap_or(groups.len());
            }
            if position == groups.len() {
                groups.push(Group::new(executor, grouping, scratch.clone())?);
                positions.insert(scratch.clone(), position);
            }
            groups[position].add(executor, grouping, &mut scratch)?;
        }
        Ok(Self(groups.into_iter()))
    }

    /// Puts the next group that passes HAVING into its slots. Returns false if there is none.
    pub fn advance(&mut self, executor: &mut Executor, grouping: &Grouping) -> Result<bool> {
        for group in &mut self.0 {
            executor.session.host().check_interrupts()?;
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
