//! From the pool's error to the record of a resize, and from the record to what a client is told.

use crate::error::{Error, SqlState};
use crate::pool::{ResizeError, Sizes};
use crate::sizing::{InlineText, ResizeOutcome, ResizeRecord, format_size};

pub fn record_failure(record: &mut ResizeRecord, error: &ResizeError<Error>) {
    record.outcome = match error {
        ResizeError::Cancelled => ResizeOutcome::Cancelled,
        ResizeError::TimedOut { .. } => ResizeOutcome::TimedOut,
        ResizeError::Memory(_) => ResizeOutcome::OutOfMemory,
        _ => ResizeOutcome::Failed,
    };
    record.message = Some(InlineText::new(&error.to_string()));
}

/// `None` if the pool has the size that was asked for, or another has been asked for since.
pub fn failure(record: &ResizeRecord) -> Option<Error> {
    let (code, hint) = match record.outcome {
        ResizeOutcome::Done | ResizeOutcome::Superseded => return None,
        ResizeOutcome::Cancelled => (SqlState::QUERY_CANCELED, None),
        ResizeOutcome::TimedOut => (
            SqlState::LOCK_NOT_AVAILABLE,
            Some("Resume or end the process that is in the way, or raise resize_timeout."),
        ),
        ResizeOutcome::OutOfMemory => {
            (SqlState::OUT_OF_MEMORY, Some("Ask for a smaller size, or free some memory."))
        }
        _ => (SqlState::IO_ERROR, Some("Remove the cause, then try again.")),
    };
    let target = format_size(record.job.target_size_bytes);
    let cause = record.message.as_deref().unwrap_or(record.outcome.name());
    let mut error =
        Error::new(code, format!("could not resize shared_buffers to {target}: {cause}"))
            .with_detail(stands_at(record.new_size_bytes));
    error.hint = hint.map(str::to_owned);
    Some(error)
}

/// The warning for a resize that worked but whose size could not be saved.
pub fn unsaved(record: &ResizeRecord) -> Option<Error> {
    let cause = record.message.filter(|_| record.outcome == ResizeOutcome::Done)?;
    let message = format!("the new size will not survive a restart: {cause}");
    Some(Error::new(SqlState::WARNING, message))
}

/// The warning for a pool at rest of which a failed shrink has left a part without memory.
pub fn out_of_use(Sizes { active, current, size }: Sizes) -> Option<Error> {
    let message = format!("only {active} of shared_buffers = {size} takes new pages");
    let warning = Error::new(SqlState::WARNING, message)
        .with_detail("A shrink was undone while there was no room to take its memory back.")
        .with_hint("The next resize that succeeds, to any size, puts this right.");
    (active < current).then_some(warning)
}

pub fn stands_at(size_bytes: u64) -> String {
    format!("shared_buffers stands at {}.", format_size(size_bytes))
}
