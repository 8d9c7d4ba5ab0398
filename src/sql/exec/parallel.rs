//! Aggregation over a scan that the session's process, the leader, shares with parallel workers.

use std::rc::Rc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::group::GroupTable;
use super::worker_host::WorkerHost;
use super::{Executor, Frame};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::parallel::workers_for;
use crate::sql::plan::{Expr, Fetch, Grouping, Select, Source};
use crate::sql::types::Value;
use crate::sql::{Duties, Role, Session};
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
        let workers = workers_for(self.session, select);
        let Some(task) = (workers > 0).then(|| self.task(select)).flatten() else {
            return Ok(None);
        };
        let Some(crew) = self.session.host().start_workers(workers, &encode(&task)?) else {
            return Ok(None);
        };
        let memory = self.frame.memory;
        let mut groups = self.aggregate_portions(&task, &|| crew.claim_portion())?;
        if crew.gather(&mut |result| groups.merge(self, &task.grouping, decode(result)?))? {
            return Ok(Some(groups));
        }
        self.frame.memory = memory;
        Ok(None)
    }

    fn task(&mut self, select: &Select) -> Option<Task> {
        let step = &select.steps[0];
        let Source::Table(relation, _) = &step.source else { return None };
        Some(Task {
            scan: self.session.storage().share_scan(&relation.table, self.snapshot())?,
            fetches: step.fetches.clone(),
            conditions: step.conditions.clone(),
            grouping: Grouping { having: None, ..select.grouping.clone()? },
            slots: self.frame.slots.clone(),
            parameters: self.frame.parameters.clone(),
            work_memory: self.session.host().work_memory(),
        })
    }

    /// What the leader and each worker do alike.
    fn aggregate_portions(
        &mut self,
        task: &Task,
        claim: &dyn Fn() -> Option<u64>,
    ) -> Result<GroupTable> {
        let (storage, snapshot) = (self.session.storage(), self.snapshot().clone());
        let mut groups = GroupTable::new(self, &task.grouping)?;
        let open = |portion| storage.scan_portion(&task.scan, &snapshot, portion);
        while let Some(mut cursor) = claim().and_then(open) {
            while let Some(row) = storage.next(&mut cursor)? {
                self.session.host().check_interrupts()?;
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
///
/// [`Host::start_workers`]: crate::sql::Host::start_workers
pub fn run_task(
    storage: Rc<storage::Session>,
    task: &[u8],
    duties: Rc<dyn Duties>,
) -> Result<Vec<u8>> {
    let mut task: Task = decode(task)?;
    let frame = Frame {
        slots: std::mem::take(&mut task.slots),
        parameters: std::mem::take(&mut task.parameters),
        snapshot: Some(storage.join_scan(&task.scan)),
        ..Frame::default()
    };
    let host = WorkerHost { duties: Rc::clone(&duties), work_memory: task.work_memory };
    // The leader has checked permissions. The worker opens nothing, and has no rights.
    let session = Session::new(storage, Rc::new(host), Role::default());
    let mut executor = Executor { session: &session, frame };
    encode(&executor.aggregate_portions(&task, &|| duties.claim_portion())?.into_partial())
}
