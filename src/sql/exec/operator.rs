//! The running form of a plan's nodes.

use super::aggregate::AggregateOperator;
use super::distinct::DistinctOperator;
use super::hash_join::HashJoinOperator;
use super::modify::LockRowsOperator;
use super::nested_loop::NestedLoopOperator;
use super::sort::SortOperator;
use super::sorted_aggregate::SortedAggregateOperator;
use super::{Executor, scan, streaming};
use crate::error::Result;
use crate::sql::plan::Node;

/// The state of one run of a node. It owns all that it needs, and pins no page between calls.
pub trait Operator {
    /// Puts the next row into the registers. Returns false if there is none, and is not called again.
    fn advance(&mut self, executor: &mut Executor) -> Result<bool>;

    /// Says, before the first row, that at most `rows` will be asked for.
    fn set_bound(&mut self, _rows: usize) {}
}

pub type BoxedOperator = Box<dyn Operator>;

/// Yields no row.
pub struct Empty;

impl Operator for Empty {
    fn advance(&mut self, _: &mut Executor) -> Result<bool> {
        Ok(false)
    }
}

impl Executor<'_> {
    /// Starts a run of `node`, under the values that the outer registers have now.
    pub(super) fn open(&mut self, node: &Node) -> Result<BoxedOperator> {
        match self.state.instruments {
            None => self.open_plain(node),
            Some(_) => self.open_instrumented(node),
        }
    }

    pub(super) fn open_plain(&mut self, node: &Node) -> Result<BoxedOperator> {
        match node {
            Node::Scan(plan) => scan::open(self, plan),
            Node::NestedLoop(plan) => NestedLoopOperator::open(self, plan),
            Node::HashJoin(plan) => Ok(HashJoinOperator::open(plan)),
            Node::Append(plan) => Ok(streaming::open_append(plan)),
            Node::Filter(plan) => streaming::open_filter(self, plan),
            Node::OneTimeFilter(plan) => match self.all_hold(&plan.quals)? {
                true => self.open(&plan.input),
                false => Ok(Box::new(Empty)),
            },
            Node::Project(plan) => streaming::open_project(self, plan),
            Node::Aggregate(plan) if plan.is_sorted => SortedAggregateOperator::open(self, plan),
            Node::Aggregate(plan) => Ok(AggregateOperator::open(plan)),
            Node::Distinct(plan) => DistinctOperator::open(self, plan),
            Node::Sort(plan) => Ok(SortOperator::open(plan)),
            Node::LockRows(plan) => LockRowsOperator::open(self, plan),
            Node::Limit(plan) => streaming::open_limit(self, plan),
        }
    }
}
