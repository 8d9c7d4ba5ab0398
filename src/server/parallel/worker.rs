//! A parallel worker's life.

use std::rc::Rc;

use super::control::TaskControl;
use crate::allowance;
use crate::error::{Error, Result, SqlState};
use crate::runtime::dynamic::{DsmId, DynamicSegment, DynamicSegments};
use crate::runtime::signal::{self, Signal};
use crate::server::child::Child;
use crate::server::interrupts::check_termination;
use crate::server::log;
use crate::server::slots::BackendType;
use crate::sql::{self, Interruptible};
use crate::storage::StorageHandle;

struct Worker {
    task: DynamicSegment,
    storage: StorageHandle,
}

pub fn run_worker(
    child: &Child,
    storage: StorageHandle,
    segments: &Rc<DynamicSegments>,
    task: DsmId,
) -> Result<()> {
    allowance::set(child.settings().max_session_memory());
    let task = segments.attach(task);
    let task = task.map_err(|cause| Error::io("attach a dynamic shared memory segment", &cause))?;
    let Some(task) = task.filter(|task| TaskControl::of(task).enter()) else { return Ok(()) };
    child.activity().appear(child.pid, BackendType::ParallelWorker);
    let worker = Worker { task, storage };
    let control = TaskControl::of(&worker.task);
    let result = work(segments, &worker);
    match &result {
        Ok(result) => control.post_result(result.id()),
        Err(_) if control.is_dismissed() => {}
        Err(error) => {
            control.dismiss();
            let detail = "The statement starts again without parallel workers.";
            let error = error.clone().with_context(BackendType::ParallelWorker.name());
            log::warning(&error.with_detail(detail));
        }
    }
    control.leave();
    child.wake(control.leader());
    // This process's reference keeps the result in being until the leader has read it.
    while !control.is_dismissed() && check_termination().is_ok() {
        child.latch().wait(None);
    }
    Ok(())
}

fn work(segments: &Rc<DynamicSegments>, worker: &Worker) -> Result<DynamicSegment> {
    let claim_portion = || TaskControl::of(&worker.task).claim_portion();
    let result = sql::run_task(worker, &worker.storage, worker.task.payload(), &claim_portion)?;
    let result = segments.create(&result);
    result.map_err(|cause| Error::io("create a dynamic shared memory segment", &cause))
}

impl Interruptible for Worker {
    fn check_interrupts(&self) -> Result<()> {
        if signal::take(Signal::SIGUSR1) {
            self.storage.pool().safe_point();
        }
        if TaskControl::of(&self.task).is_dismissed() {
            return Err(Error::new(SqlState::QUERY_CANCELED, "the worker has been dismissed"));
        }
        check_termination().and_then(|()| allowance::check())
    }
}
