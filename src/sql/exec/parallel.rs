//! Aggregation over a scan that the session's process, the leader, shares with parallel workers.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::group::GroupTable;
use super::{Executor, Frame};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::parallel::workers_for;
use crate::sql::plan::{Expr, Fetch, Grouping, Select, Source};
use crate::sql::types::{Context, RelationNames, TimeZone, Value, parse_time_zone};
use crate::sql::{Interruptible, Session};
use crate::storage::{self, SharedScan};

/// All that a worker is told.
#[derive(Serialize, Deserialize)]
struct Task {
    scan: SharedScan,
    fetches: Vec<Fetch>,
    conditions: Vec<Expr>,
    grouping: Grouping,
    /// For those of an enclosing query.
    slots: Vec<Value>,
    parameters: Vec<Value>,
    work_memory: usize,
    context: LeaderContext,
}

/// The leader's [`Context`], as it was when the task began.
#[derive(Serialize, Deserialize)]
struct LeaderContext {
    time_zone: String,
    transaction_start: i64,
    statement_start: i64,
    user: String,
}

impl LeaderContext {
    fn of(leader: &Session) -> Result<Self> {
        Ok(Self {
            time_zone: leader.show("TimeZone")?.value,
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
    pub(super) fn aggregate_in_parallel(&mut self, select: &Select) -> Result<Option<GroupTable>> {
        let session = self.session()?;
        let count = workers_for(session, select);
        if count == 0 {
            return Ok(None);
        }
        let Some(task) = self.task(select, LeaderContext::of(session)?) else { return Ok(None) };
        let Some(workers) = session.host().start_workers(count, &encode(&task)?) else {
            return Ok(None);
        };
        let memory = self.frame.memory;
        let mut groups = self.aggregate_portions(&task, &|| workers.claim_portion())?;
        if workers.gather(&mut |result| groups.merge(self, &task.grouping, decode(result)?))? {
            return Ok(Some(groups));
        }
        self.frame.memory = memory;
        Ok(None)
    }

    fn task(&mut self, select: &Select, context: LeaderContext) -> Option<Task> {
        let step = &select.steps[0];
        let Source::Table(relation, _) = &step.source else { return None };
        Some(Task {
            scan: self.storage.share_scan(&relation.table, self.snapshot())?,
            fetches: step.fetches.clone(),
            conditions: step.conditions.clone(),
            grouping: Grouping { having: None, ..select.grouping.clone()? },
            slots: self.frame.slots.clone(),
            parameters: self.frame.parameters.clone(),
            work_memory: self.work_memory,
            context,
        })
    }

    /// What the leader and each worker do alike.
    fn aggregate_portions(
        &mut self,
        task: &Task,
        claim: &dyn Fn() -> Option<u64>,
    ) -> Result<GroupTable> {
        let (storage, snapshot) = (self.storage, self.snapshot().clone());
        let mut groups = GroupTable::new(self, &task.grouping)?;
        let open = |portion| storage.scan_portion(&task.scan, &snapshot, portion);
        while let Some(mut cursor) = claim().and_then(open) {
            while let Some(row) = storage.next(&mut cursor)? {
                self.check_interrupts()?;
                self.load(&task.fetches, |column| row.field(column))?;
                if self.all_hold(&task.conditions)? {
                    groups.add_row(self, &task.grouping)?;
                }
            }
        }
        Ok(groups)
    }
}

/// Does a worker's share of a task that was given to [`Host::start_workers`], and returns its result.
/// `claim_portion` is as [`Workers::claim_portion`].
///
/// [`Host::start_workers`]: crate::sql::Host::start_workers
/// [`Workers::claim_portion`]: crate::sql::Workers::claim_portion
pub fn run_task(
    process: &dyn Interruptible,
    storage: &storage::Session,
    task: &[u8],
    claim_portion: &dyn Fn() -> Option<u64>,
) -> Result<Vec<u8>> {
    let mut task: Task = decode(task)?;
    let frame = Frame {
        slots: std::mem::take(&mut task.slots),
        parameters: std::mem::take(&mut task.parameters),
        snapshot: Some(storage.join_scan(&task.scan)),
        ..Frame::default()
    };
    // The leader has checked permissions. The worker opens nothing, and has no role.
    let (context, work_memory) =
        (&WorkerContext { leader: &task.context, process }, task.work_memory);
    let mut executor = Executor { process, storage, context, session: None, work_memory, frame };
    encode(&executor.aggregate_portions(&task, claim_portion)?.into_partial())
}
