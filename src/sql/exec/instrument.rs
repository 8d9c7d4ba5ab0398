//! Measures each node of a plan, for EXPLAIN ANALYZE.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Executor;
use super::operator::{BoxedOperator, Operator};
use crate::error::Result;
use crate::pool::Stats;
use crate::sql::plan::Node;

/// The measures of the nodes that have run.
#[derive(Default)]
pub struct Instruments {
    /// Reading the clock for each row is slow, so it can be left out.
    timing: bool,
    nodes: HashMap<*const (), Rc<RefCell<Measures>>>,
}

/// Totals over all the runs of a node. They include the nodes below it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Measures {
    pub loops: u64,
    pub rows: u64,
    pub time_to_first_row: Duration,
    pub time: Duration,
    pub buffers: BufferUsage,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct BufferUsage {
    pub hits: u64,
    pub reads: u64,
    pub temp_read: u64,
    pub temp_written: u64,
}

impl Instruments {
    pub fn new(timing: bool) -> Self {
        Self { timing, nodes: HashMap::new() }
    }

    /// `None` if the node never ran.
    pub fn of(&self, node: &Node) -> Option<Measures> {
        self.nodes.get(&node.id()).map(|measures| *measures.borrow())
    }

    fn counter(&mut self, node: &Node) -> Rc<RefCell<Measures>> {
        self.nodes.entry(node.id()).or_default().clone()
    }
}

struct Instrumented {
    operator: BoxedOperator,
    measures: Rc<RefCell<Measures>>,
    before_first_row: bool,
}

impl Executor<'_> {
    pub(super) fn open_instrumented(&mut self, node: &Node) -> Result<BoxedOperator> {
        let measures = self.state.instruments.get_or_insert_default().counter(node);
        let (operator, mut spent) = self.measure(|executor| executor.open_plain(node))?;
        (spent.loops, spent.time_to_first_row) = (1, spent.time);
        measures.borrow_mut().add(spent);
        Ok(Box::new(Instrumented { operator, measures, before_first_row: true }))
    }

    /// Counts a run of `node` that did not go through its operator.
    pub(super) fn record_run(&mut self, node: &Node, spent: Measures) {
        if let Some(instruments) = &mut self.state.instruments {
            instruments.counter(node).borrow_mut().add(Measures { loops: 1, ..spent });
        }
    }

    /// The time and the buffers that `work` takes.
    pub fn measure<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(T, Measures)> {
        let timing = self.state.instruments.as_ref().is_some_and(|instruments| instruments.timing);
        let (start, before) = (timing.then(Instant::now), self.buffer_usage());
        let result = work(self)?;
        let buffers = self.buffer_usage().combine(before, u64::wrapping_sub);
        let time = start.map(|start| start.elapsed()).unwrap_or_default();
        Ok((result, Measures { time, buffers, ..Measures::default() }))
    }

    fn buffer_usage(&self) -> BufferUsage {
        let Stats { hits, reads, .. } = self.storage.pool().stats();
        let space = self.session.map(|session| &session.spill_space);
        let temp = space.map(|space| (space.blocks_read(), space.blocks_written()));
        let (temp_read, temp_written) = temp.unwrap_or_default();
        BufferUsage { hits, reads, temp_read, temp_written }
    }
}

impl Operator for Instrumented {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        let (found, mut spent) = executor.measure(|executor| self.operator.advance(executor))?;
        spent.rows = found.into();
        if std::mem::take(&mut self.before_first_row) {
            spent.time_to_first_row = spent.time;
        }
        self.measures.borrow_mut().add(spent);
        Ok(found)
    }

    fn set_bound(&mut self, rows: usize) {
        self.operator.set_bound(rows);
    }
}

impl Measures {
    fn add(&mut self, more: Self) {
        self.loops += more.loops;
        self.rows += more.rows;
        self.time_to_first_row += more.time_to_first_row;
        self.time += more.time;
        self.buffers = self.buffers.combine(more.buffers, u64::wrapping_add);
    }
}

impl BufferUsage {
    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            hits: operation(self.hits, other.hits),
            reads: operation(self.reads, other.reads),
            temp_read: operation(self.temp_read, other.temp_read),
            temp_written: operation(self.temp_written, other.temp_written),
        }
    }
}
