//! A backend's side of a parallel task.

use std::rc::Rc;

use super::control::TaskControl;
use super::requests::WorkerRequests;
use crate::error::{Error, Result};
use crate::runtime::SlotId;
use crate::runtime::dynamic::{DynamicSegment, DynamicSegments};
use crate::runtime::process;
use crate::runtime::signal::Signal;
use crate::server::child::Child;
use crate::server::log;
use crate::sql::{Interruptible, Workers};

struct Leader<'a> {
    process: &'a dyn Interruptible,
    child: &'a Child,
    segments: &'a Rc<DynamicSegments>,
    task: DynamicSegment,
    workers: Vec<SlotId>,
}

/// Asks for workers, and does not wait for them. `None` if there can be none.
pub fn start_workers<'a>(
    process: &'a dyn Interruptible,
    child: &'a Child,
    segments: &'a Rc<DynamicSegments>,
    requests: &WorkerRequests,
    count: u32,
    task: &[u8],
) -> Option<Box<dyn Workers + 'a>> {
    if !requests.any_free() {
        return None;
    }
    let task = segments.create(task);
    let task = task.inspect_err(|cause| go_on_alone("create", cause)).ok()?;
    TaskControl::of(&task).set_leader(child.slot);
    let workers = (0..count).map_while(|_| requests.post(task.id())).collect();
    process::send(child.postmaster_pid, Signal::SIGUSR2);
    Some(Box::new(Leader { process, child, segments, task, workers }))
}

fn go_on_alone(verb: &str, cause: &std::io::Error) {
    let error = Error::io(format_args!("{verb} a dynamic shared memory segment"), cause);
    log::warning(&error.with_detail("The statement runs without parallel workers."));
}

impl Workers for Leader<'_> {
    fn claim_portion(&self) -> Option<u64> {
        TaskControl::of(&self.task).claim_portion()
    }

    fn gather(&self, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<bool> {
        let (control, child) = (TaskControl::of(&self.task), self.child);
        while !control.close() {
            self.process.check_interrupts()?;
            child.latch().wait(None);
        }
        if control.is_dismissed() {
            return Ok(false);
        }
        for id in control.results() {
            let result = self.segments.attach(id);
            match result.inspect_err(|cause| go_on_alone("attach", cause)) {
                Ok(Some(result)) => take(result.payload())?,
                // A worker that is terminated takes its result with it.
                Ok(None) | Err(_) => return Ok(false),
            }
        }
        Ok(true)
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        let (control, child) = (TaskControl::of(&self.task), self.child);
        control.dismiss();
        self.workers.iter().for_each(|&slot| child.wake(slot));
        // Not even a cancel ends this wait: the workers read under this process's locks and
        // snapshot. Each notices its dismissal at its next row.
        while !control.close() {
            child.latch().wait(None);
        }
    }
}
