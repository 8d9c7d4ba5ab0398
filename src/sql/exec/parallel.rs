//! Aggregation over a scan that the session's process, the leader, shares with parallel workers.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::group_table::{Contribution, GroupInput, GroupTable};
use super::{ExecState, Executor, Measures, empty_memos};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::parallel::workers_for;
use crate::sql::plan::{Aggregate, Expr, Fetch, Grouping, Node};
use crate::sql::types::{Context, Formats, RelationNames, TimeZone, Value, parse_time_zone};
use crate::sql::{Interruptible, Session};
use crate::storage::{SharedScan, StorageHandle};

/// All that a worker is told.
#[derive(Serialize, Deserialize)]
struct Task {
    scan: SharedScan,
    fetches: Vec<Fetch>,
    filter: Vec<Expr>,
    grouping: Grouping,
    /// For those of an enclosing query.
    registers: Vec<Value>,
    parameters: Vec<Value>,
    memos: usize,
    work_memory: usize,
    context: LeaderContext,
}

/// All that a worker answers.
#[derive(Serialize, Deserialize)]
struct Answer {
    groups: Vec<GroupInput>,
    scanned: Measures,
}

/// The leader's [`Context`], as it was when the task began.
#[derive(Serialize, Deserialize)]
struct LeaderContext {
    time_zone: String,
    formats: Formats,
    transaction_start: i64,
    statement_start: i64,
    user: String,
}

impl LeaderContext {
    fn of(leader: &Session) -> Result<Self> {
        Ok(Self {
            time_zone: leader.server.show("TimeZone", &*leader.role.current()?)?.value,
            formats: leader.formats(),
            transaction_start: leader.transaction_start(),
            statement_start: leader.statement_start(),
            user: leader.user(),
        })
    }
}

struct WorkerContext<'a> {
    leader: &'a LeaderContext,
    process: &'a dyn Interruptible,
}

impl Context for WorkerContext<'_> {
    fn check_interrupts(&self) -> Result<()> {
        self.process.check_interrupts()
    }

    fn time_zone(&self) -> TimeZone {
        parse_time_zone(&self.leader.time_zone).unwrap_or(TimeZone::UTC)
    }

    fn formats(&self) -> Formats {
        self.leader.formats
    }

    fn transaction_start(&self) -> i64 {
        self.leader.transaction_start
    }

    fn statement_start(&self) -> i64 {
        self.leader.statement_start
    }

    fn user(&self) -> String {
        self.leader.user.clone()
    }

    fn relation_names(&self) -> Option<&dyn RelationNames> {
        None
    }
}

fn garbled(cause: postcard::Error) -> Error {
    let message = format!("could not pass data between parallel processes: {cause}");
    Error::new(SqlState::INTERNAL_ERROR, message)
}

fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_extend(message, Vec::new()).map_err(garbled)
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(garbled)
}

impl Executor<'_> {
    /// `None` if the leader must do it alone: the query does not suit, no worker can be had, or one
    /// has failed. If the failure lies in the data, the leader then meets it too.
    pub(super) fn aggregate_in_parallel(&mut self, plan: &Aggregate) -> Result<Option<GroupTable>> {
        let session = self.session()?;
        let count = workers_for(session, plan);
        if count == 0 {
            return Ok(None);
        }
        let Some(task) = self.task(plan, LeaderContext::of(session)?) else { return Ok(None) };
        let Some(workers) = session.server.start_workers(count, &encode(&task)?) else {
            return Ok(None);
        };
        let (mut groups, scanned) = self.aggregate_portions(&task, &|| workers.claim_portion())?;
        self.record_run(&plan.input, scanned);
        let is_complete = workers.gather(&mut |answer| {
            let Answer { groups: partial, scanned } = decode(answer)?;
            self.record_run(&plan.input, scanned);
            partial.iter().try_for_each(|group| {
                self.check_interrupts()?;
                groups.add(self, &task.grouping, group, true)
            })
        })?;
        Ok(is_complete.then_some(groups))
    }

    fn task(&mut self, plan: &Aggregate, context: LeaderContext) -> Option<Task> {
        let Node::Scan(scan) = &plan.input else { return None };
        Some(Task {
            scan: self.storage.table(&scan.item.relation()?.table).share_scan(self.snapshot())?,
            fetches: scan.item.fetches.clone(),
            filter: scan.filter.clone(),
            grouping: plan.grouping.clone(),
            registers: self.state.registers.clone(),
            parameters: self.state.parameters.clone(),
            memos: self.state.memos.len(),
            work_memory: self.work_memory,
            context,
        })
    }

    /// What the leader and each worker do alike. Only the leader spills. A worker whose table is
    /// full finishes its portion, and leaves the rest to the others.
    fn aggregate_portions(
        &mut self,
        task: &Task,
        claim: &dyn Fn() -> Option<u64>,
    ) -> Result<(GroupTable, Measures)> {
        let (transaction, snapshot) = (self.storage.transaction(), self.snapshot().clone());
        let open = |portion| task.scan.portion(transaction, &snapshot, portion);
        let (mut groups, is_leader) = (GroupTable::new(&task.grouping), self.session.is_some());
        let (mut scratch, mut rows) = (Vec::new(), 0);
        let ((), spent) = self.measure(|executor| {
            while (is_leader || !groups.is_full(executor))
                && let Some(mut cursor) = claim().and_then(open)
            {
                while let Some(row) = cursor.next_borrowed(transaction)? {
                    executor.check_interrupts()?;
                    executor.load(&task.fetches, row.fields())?;
                    if executor.all_hold(&task.filter)? {
                        groups.add_current_row(
                            executor,
                            &task.grouping,
                            &mut scratch,
                            is_leader,
                        )?;
                        rows += 1;
                    }
                }
            }
            Ok(())
        })?;
        Ok((groups, Measures { rows, ..spent }))
    }
}

/// Does a worker's share of a task that was given to [`Server::start_workers`], and returns its result.
/// `claim_portion` is as [`Workers::claim_portion`].
///
/// [`Server::start_workers`]: crate::sql::Server::start_workers
/// [`Workers::claim_portion`]: crate::sql::Workers::claim_portion
pub fn run_task(
    process: &dyn Interruptible,
    storage: &StorageHandle,
    task: &[u8],
    claim_portion: &dyn Fn() -> Option<u64>,
) -> Result<Vec<u8>> {
    let mut task: Task = decode(task)?;
    let state = ExecState {
        registers: std::mem::take(&mut task.registers),
        parameters: std::mem::take(&mut task.parameters),
        memos: empty_memos(task.memos),
        snapshot: Some(task.scan.join(storage.transaction())),
        ..ExecState::default()
    };
    // The leader has checked permissions. The worker opens nothing, and has no role.
    let (context, work_memory) =
        (&WorkerContext { leader: &task.context, process }, task.work_memory);
    let mut executor = Executor { process, storage, context, session: None, work_memory, state };
    let (table, scanned) = executor.aggregate_portions(&task, claim_portion)?;
    let groups = (0..table.len()).map(|group| {
        let (key, accumulators) = table.group(&task.grouping, group);
        (key.to_vec(), Contribution::Partial(accumulators.to_vec()))
    });
    encode(&Answer { groups: groups.collect(), scanned })
}
