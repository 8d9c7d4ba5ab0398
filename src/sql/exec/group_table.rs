//! The groups of an aggregation that are in memory.
//!
//! A group is only its key and accumulators, so groups built from separate parts of a scan can be
//! merged before they are finished.

use std::slice;

use serde::{Deserialize, Serialize};

use super::Executor;
use super::spill::{KeyTable, KeyedRecord, RecordSorter, SortedRecords, push_item, take_item};
use crate::error::Result;
use crate::sql::functions::Accumulator;
use crate::sql::plan::Grouping;
use crate::sql::types::Value;

#[derive(Default)]
pub struct GroupTable {
    numbers: KeyTable,
    /// The key values of each group, end to end, and likewise its accumulators.
    keys: Vec<Value>,
    accumulators: Vec<Accumulator>,
    /// The memory of those two.
    bytes: usize,
    /// The arguments of the aggregates with DISTINCT, for all the groups.
    distinct_args: Option<RecordSorter>,
    /// What belongs to groups for which there was no room.
    overflow: Option<RecordSorter>,
    key: Vec<u8>,
    payload: Vec<u8>,
}

/// What is added to a group.
#[derive(Serialize, Deserialize)]
pub enum Contribution {
    /// The arguments of all the aggregates for one row, end to end.
    Row(Vec<Value>),
    /// The accumulators of the same group in a parallel worker.
    Partial(Vec<Accumulator>),
}

/// The key values and the contribution of one row or partial group.
pub type GroupInput = (Vec<Value>, Contribution);

impl GroupTable {
    pub fn new(grouping: &Grouping) -> Self {
        let mut table = Self::default();
        if grouping.keys.is_empty() {
            table.start_group(grouping, &[]);
        }
        table
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    pub fn is_full(&self, executor: &Executor) -> bool {
        self.overflow.is_some() || self.bytes + self.numbers.memory_size() > executor.work_memory
    }

    /// Evaluates the row that is in the registers.
    pub fn read_row(executor: &mut Executor, grouping: &Grouping) -> Result<GroupInput> {
        let keys = executor.eval_all(grouping.keys.iter().map(|key| &key.0))?;
        Ok((keys, Self::read_args(executor, grouping)?))
    }

    fn read_args(executor: &mut Executor, grouping: &Grouping) -> Result<Contribution> {
        let args = grouping.aggregates.iter().flat_map(|call| &call.args);
        executor.eval_all(args).map(Contribution::Row)
    }

    /// Like [`add`](Self::add) for the row that is in the registers, whose values it does not copy.
    #[inline]
    pub fn add_current_row(
        &mut self,
        executor: &mut Executor,
        grouping: &Grouping,
        scratch: &mut Vec<Value>,
        may_overflow: bool,
    ) -> Result<()> {
        let mut first = 0;
        if !grouping.keys.is_empty() {
            executor.eval_into(grouping.keys.iter().map(|key| &key.0), scratch)?;
            let Some(group) = self.group_for(executor, grouping, scratch, may_overflow) else {
                let input = (scratch.clone(), Self::read_args(executor, grouping)?);
                return self.add_overflow(executor, &input);
            };
            first = group * grouping.aggregates.len();
        }
        for (position, call) in (first..).zip(&grouping.aggregates) {
            let args = match &call.args[..] {
                [] => &[],
                [arg] if let Some(value) = executor.known_value(arg) => slice::from_ref(value),
                args => executor.eval_into(args, scratch).map(|()| &scratch[..])?,
            };
            self.add_args(executor, position, call.distinct, args)?;
        }
        Ok(())
    }

    /// Adds `input` to its group. If that is new and the table is full, it goes to the overflow,
    /// unless `may_overflow` is false.
    pub fn add(
        &mut self,
        executor: &Executor,
        grouping: &Grouping,
        input: &GroupInput,
        may_overflow: bool,
    ) -> Result<()> {
        let Some(group) = self.group_for(executor, grouping, &input.0, may_overflow) else {
            return self.add_overflow(executor, input);
        };
        let first = group * grouping.aggregates.len();
        match &input.1 {
            Contribution::Row(values) => {
                let mut values = &values[..];
                for (position, call) in (first..).zip(&grouping.aggregates) {
                    let args;
                    (args, values) = values.split_at(call.args.len());
                    self.add_args(executor, position, call.distinct, args)?;
                }
            }
            Contribution::Partial(others) => {
                for (position, other) in (first..).zip(others) {
                    self.update(position, |accumulator| accumulator.merge(other.clone()))?;
                }
            }
        }
        Ok(())
    }

    /// Finds or starts the group, and leaves its key in `self.key`. `None` if it has to overflow.
    fn group_for(
        &mut self,
        executor: &Executor,
        grouping: &Grouping,
        key_values: &[Value],
        may_overflow: bool,
    ) -> Option<usize> {
        self.key.clear();
        key_values.iter().for_each(|value| value.push_key(&mut self.key));
        let known = if key_values.is_empty() { Some(0) } else { self.numbers.find(&self.key) };
        known.or_else(|| {
            let has_room = !(may_overflow && self.is_full(executor));
            has_room.then(|| self.start_group(grouping, key_values))
        })
    }

    /// The group's key is in `self.key`.
    fn add_overflow(&mut self, executor: &Executor, input: &GroupInput) -> Result<()> {
        self.payload.clear();
        push_item(&mut self.payload, input)?;
        let overflow = self.overflow.get_or_insert_with(|| RecordSorter::new(executor));
        overflow.push(executor, KeyedRecord { key: &self.key, payload: &self.payload })
    }

    #[inline(always)]
    fn add_args(
        &mut self,
        executor: &Executor,
        position: usize,
        is_distinct: bool,
        args: &[Value],
    ) -> Result<()> {
        if is_distinct {
            self.add_distinct(executor, position, args)
        } else if self.accumulators[position].add_in_place(args) {
            Ok(())
        } else {
            self.update(position, |accumulator| accumulator.add(args))
        }
    }

    /// The group's key is in `self.key`.
    fn start_group(&mut self, grouping: &Grouping, key_values: &[Value]) -> usize {
        self.keys.extend_from_slice(key_values);
        self.accumulators.extend(grouping.aggregates.iter().map(|call| call.aggregate.start()));
        self.bytes += key_values.iter().map(Value::memory_size).sum::<usize>();
        self.bytes += grouping.aggregates.len() * size_of::<Accumulator>();
        self.numbers.add(&self.key)
    }

    /// Changes an accumulator, and accounts for the change in its size.
    #[inline]
    fn update(
        &mut self,
        position: usize,
        change: impl FnOnce(&mut Accumulator) -> Result<()>,
    ) -> Result<()> {
        let accumulator = &mut self.accumulators[position];
        let before = accumulator.memory_size();
        change(accumulator)?;
        self.bytes = self.bytes + accumulator.memory_size() - before;
        Ok(())
    }

    fn add_distinct(&mut self, executor: &Executor, position: usize, args: &[Value]) -> Result<()> {
        self.key.clear();
        Value::Int(position as i64).push_key(&mut self.key);
        args.iter().for_each(|value| value.push_key(&mut self.key));
        self.payload.clear();
        push_item(&mut self.payload, &(position, args))?;
        let sorter = self.distinct_args.get_or_insert_with(|| RecordSorter::unique(executor));
        sorter.push(executor, KeyedRecord { key: &self.key, payload: &self.payload })
    }

    /// Follows the last input. Returns the overflow, in which each group's records are together.
    pub fn end_input(&mut self, executor: &Executor) -> Result<Option<SortedRecords>> {
        if let Some(sorter) = self.distinct_args.take() {
            let mut sorted = sorter.finish(executor)?;
            while sorted.advance(executor)? {
                let (position, args): (usize, Vec<Value>) =
                    take_item(&mut sorted.record().payload)?;
                self.update(position, |accumulator| accumulator.add(&args))?;
            }
        }
        self.overflow.take().map(|sorter| sorter.finish(executor)).transpose()
    }

    pub fn contains(&self, key: &[u8]) -> bool {
        self.numbers.find(key).is_some()
    }

    /// A group's key values and accumulators.
    pub fn group(&self, grouping: &Grouping, group: usize) -> (&[Value], &[Accumulator]) {
        let (keys, calls) = (grouping.keys.len(), grouping.aggregates.len());
        (&self.keys[group * keys..][..keys], &self.accumulators[group * calls..][..calls])
    }
}
