//! EXPLAIN: a plan in the words that PostgreSQL uses with COSTS OFF, and what running it took.

mod deparse;
mod measures;
mod tree;

use std::time::Instant;

use super::Session;
use super::exec::{Executor, Instruments, Measures, RowQueue, Rows};
use super::plan::{Plan, Root};
use super::syntax::ast::ExplainOptions;
use super::types::Value;
use crate::error::Result;

/// What ANALYZE found.
struct Analysis {
    nodes: Instruments,
    statement: Measures,
    options: ExplainOptions,
}

pub(super) fn explain(
    session: &Session,
    plan: &Plan,
    options: ExplainOptions,
    parameters: Vec<Value>,
) -> Result<Vec<String>> {
    if !options.analyze {
        return Ok(tree::print(session, plan, None));
    }
    let mut executor = Executor::for_plan(session, plan, parameters)?;
    executor.state.instruments = Some(Box::new(Instruments::new(options.timing)));
    let start = Instant::now();
    let (rows, spent) = executor.measure(|executor| run_without_output(executor, &plan.root))?;
    let elapsed = start.elapsed();
    let statement = Measures { loops: 1, rows, time_to_first_row: spent.time, ..spent };
    let nodes = *executor.state.instruments.unwrap_or_default();
    let mut lines = tree::print(session, plan, Some(&Analysis { nodes, statement, options }));
    if options.summary {
        lines.push(format!("Execution Time: {:.3} ms", elapsed.as_secs_f64() * 1e3));
    }
    Ok(lines)
}

/// Returns the number of rows that a client would have got.
fn run_without_output(executor: &mut Executor, root: &Root) -> Result<u64> {
    let Root::Select(select) = root else {
        let mut returned = RowQueue::new(executor);
        executor.modify(root, &mut returned)?;
        return Ok(returned.len() as u64);
    };
    let (mut rows, mut count) = (Rows::open(executor, select)?, 0);
    while rows.next(executor, select)?.is_some() {
        count += 1;
    }
    Ok(count)
}
