//! From a host's failure to the record of a resize, and from the record to what a client is told.

use super::host::PoolSizes;
use crate::error::{Error, SqlState};
use crate::shmem::MemoryError;
use crate::sizing::{InlineText, ResizeOutcome, ResizeRecord, format_size};

/// Why a host did not carry out a resize. Each text completes "could not resize shared_buffers: ".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The observer asked for it to stop.
    #[error("the resize was cancelled")]
    Cancelled,
    #[error("{0}")]
    TimedOut(String),
    #[error("{0}")]
    OutOfMemory(String),
    #[error("{0}")]
    Other(String),
}

impl Failure {
    pub(super) fn record_in(&self, record: &mut ResizeRecord) {
        record.outcome = match self {
            Self::Cancelled => ResizeOutcome::Cancelled,
            Self::TimedOut(_) => ResizeOutcome::TimedOut,
            Self::OutOfMemory(_) => ResizeOutcome::OutOfMemory,
            Self::Other(_) => ResizeOutcome::Failed,
        };
        record.message = Some(InlineText::new(&self.to_string()));
    }
}

impl From<MemoryError> for Failure {
    fn from(error: MemoryError) -> Self {
        Self::OutOfMemory(error.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        match error.code {
            SqlState::QUERY_CANCELED => Self::Cancelled,
            SqlState::OUT_OF_MEMORY => Self::OutOfMemory(error.to_string()),
            _ => Self::Other(error.to_string()),
        }
    }
}

/// `None` if the pool has the size that was asked for, or another has been asked for since.
pub fn failure(record: &ResizeRecord, setting_prefix: &str) -> Option<Error> {
    let (code, hint) = match record.outcome {
        ResizeOutcome::Done | ResizeOutcome::Superseded => return None,
        ResizeOutcome::Cancelled => (SqlState::QUERY_CANCELED, None),
        ResizeOutcome::TimedOut => {
            let timeout = format!("{setting_prefix}resize_timeout");
            let hint = format!("Resume or end the process that is in the way, or raise {timeout}.");
            (SqlState::LOCK_NOT_AVAILABLE, Some(hint))
        }
        ResizeOutcome::OutOfMemory => {
            (SqlState::OUT_OF_MEMORY, Some("Ask for a smaller size, or free some memory.".into()))
        }
        ResizeOutcome::Failed => {
            (SqlState::IO_ERROR, Some("Remove the cause, then try again.".into()))
        }
    };
    let target = format_size(record.job.target_size_bytes);
    let cause = record.message.as_deref().unwrap_or(record.outcome.name());
    let mut error =
        Error::new(code, format!("could not resize shared_buffers to {target}: {cause}"))
            .with_detail(stands_at(record.new_size_bytes));
    error.hint = hint;
    Some(error)
}

/// The warning for a resize that worked but whose size could not be saved.
pub fn unsaved(record: &ResizeRecord) -> Option<Error> {
    let cause = record.message.filter(|_| record.outcome == ResizeOutcome::Done)?;
    let message = format!("the new size will not survive a restart: {cause}");
    Some(Error::new(SqlState::WARNING, message))
}

/// The warning for a pool at rest of which a failed shrink has left a part without memory.
pub fn out_of_use(PoolSizes { active, current, size }: PoolSizes) -> Option<Error> {
    let [in_use, size] = [active, size].map(format_size);
    let message = format!("only {in_use} of shared_buffers = {size} takes new pages");
    let warning = Error::new(SqlState::WARNING, message)
        .with_detail("A shrink was undone while there was no room to take its memory back.")
        .with_hint("The next resize that succeeds, to any size, puts this right.");
    (active < current).then_some(warning)
}

/// The warning that the command line hides a setting's value in `postgresql.auto.conf`.
pub fn overridden(name: &str, consequence: &str) -> Error {
    let saved = if name.ends_with("shared_buffers") { "size" } else { "value" };
    let message = format!("-c {name} on the server's command line overrides the saved {saved}");
    let hint = format!("{consequence}, unless the server is started without that option.");
    Error::new(SqlState::WARNING, message).with_hint(hint)
}

pub fn stands_at(size_bytes: u64) -> String {
    format!("shared_buffers stands at {}.", format_size(size_bytes))
}
