//! Growing a pool that started small, in steps, so that clients get each step's frames at once.

use tracing::subscriber::{NoSubscriber, with_default};

use super::errors::Failure;
use super::host::{Host, ResizeOrder, ResizerHost, must_stop, stop_if};
use crate::resize::PhaseStatus;
use crate::sizing::format_size;

/// Each step doubles the pool, or grows it by this much if that is less.
const LARGEST_STEP_BYTES: u64 = 1 << 30;

pub fn grow(
    host: &dyn Host,
    process: &mut impl ResizerHost,
    whole: ResizeOrder,
) -> Result<(), Failure> {
    let (job, size) = (&whole.job, || host.pool_sizes().size);
    if !whole.on_demand {
        let [size, target] = [size(), whole.target_bytes].map(format_size);
        tracing::info!(
            "still allocating memory: {size} of shared_buffers = {target} is in use so far"
        );
    }
    while size() < whole.target_bytes {
        let from = size();
        let to = whole.target_bytes.min(from + from.min(LARGEST_STEP_BYTES));
        let mut observe = |step: PhaseStatus, _| {
            // Shown as one allocation, whatever the phase of this step.
            let allocated = if step.bytes_total == 0 { to } else { from + step.bytes_done };
            let status = PhaseStatus {
                bytes_done: allocated - job.old_size_bytes,
                bytes_total: job.target_size_bytes - job.old_size_bytes,
                ..step
            };
            stop_if(host.mailbox().report(job.id, status) || must_stop(host, job))
        };
        let step = ResizeOrder { target_bytes: to, ..whole };
        // The pool would log every phase of every step.
        match with_default(NoSubscriber::new(), || process.resize(&step, &mut observe)) {
            Ok(_) => {}
            // The shortage is stated for all that is left, and not for one step.
            Err(for_step @ Failure::OutOfMemory(_)) => {
                return process.check_room(whole.target_bytes).and(Err(for_step));
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(())
}
