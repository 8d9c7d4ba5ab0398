//! A resize as the mailbox holds it, and the errors with which it can end.

use std::time::Duration;

use elasticbuf::sizing::{
    Reason, ResizeCause, ResizeJob, ResizeOutcome, ResizeProgress, ResizeRecord,
};

use crate::error::{Code, Error};
use crate::postgres::process::Peer;
use crate::size::Size;

/// Where the size came from.
#[derive(Clone, Copy)]
pub enum Origin {
    /// A session named it, and it is to be saved.
    Session(Peer),
    /// The files have it. A session asked for it to be applied, or else a reload did.
    Files(Option<Peer>),
    Autosize(Reason),
}

impl Origin {
    pub fn cause(self) -> ResizeCause {
        match self {
            Self::Session(_) | Self::Files(_) => ResizeCause::Request,
            Self::Autosize(_) => ResizeCause::Autosize,
        }
    }

    pub fn requester(self) -> Option<Peer> {
        match self {
            Self::Session(requester) => Some(requester),
            Self::Files(requester) => requester,
            Self::Autosize(_) => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Job {
    pub progress: ResizeProgress,
    pub origin: Origin,
    /// How long it may go without progress.
    pub timeout: Duration,
    /// Once the resizer has taken it, only the resizer ends it.
    pub is_taken: bool,
    /// The outcome that someone has asked it to stop with.
    pub stop: Option<ResizeOutcome>,
}

impl Job {
    pub fn id(&self) -> u64 {
        self.progress.job.id
    }

    pub fn old(&self) -> Size {
        Size::from_bytes(self.progress.job.old_size_bytes)
    }

    pub fn target(&self) -> Size {
        Size::from_bytes(self.progress.job.target_size_bytes)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Pages {
    pub written: u64,
    pub evicted: u64,
}

/// How a resize ends.
pub struct Ending {
    pub outcome: ResizeOutcome,
    /// Why it failed or, if it is done, why the size could not be saved.
    pub message: Option<String>,
}

impl Ending {
    pub fn new(outcome: ResizeOutcome, message: impl Into<String>) -> Self {
        Self { outcome, message: Some(message.into()) }
    }

    pub fn stopped(outcome: ResizeOutcome) -> Self {
        Self::new(outcome, format!("the resize was {}", outcome.name()))
    }
}

impl From<Error> for Ending {
    fn from(error: Error) -> Self {
        match error.code {
            Code::ERRCODE_QUERY_CANCELED => Self::stopped(ResizeOutcome::Cancelled),
            Code::ERRCODE_OUT_OF_MEMORY => Self::new(ResizeOutcome::OutOfMemory, error.message),
            _ => Self::new(ResizeOutcome::Failed, error.message),
        }
    }
}

/// `None` if the pool has the size that was asked for, or another has been asked for since.
pub fn failure(record: &ResizeRecord) -> Option<Error> {
    let (code, hint) = match record.outcome {
        ResizeOutcome::Done | ResizeOutcome::Superseded => return None,
        ResizeOutcome::Cancelled => (Code::ERRCODE_QUERY_CANCELED, None),
        ResizeOutcome::TimedOut => (
            Code::ERRCODE_LOCK_NOT_AVAILABLE,
            Some("Remove what is in the way, or raise elasticbuf.resize_timeout."),
        ),
        ResizeOutcome::OutOfMemory => {
            (Code::ERRCODE_OUT_OF_MEMORY, Some("Ask for a smaller size, or free some memory."))
        }
        _ => (Code::ERRCODE_IO_ERROR, Some("Remove the cause, then try again.")),
    };
    let ResizeJob { target_size_bytes, .. } = record.job;
    let (target, cause) = (Size::from_bytes(target_size_bytes), record.message?);
    let error = Error::new(code, format!("could not resize shared_buffers to {target}: {cause}"))
        .with_detail(stands_at(Size::from_bytes(record.new_size_bytes)));
    Some(Error { hint: hint.map(str::to_owned), ..error })
}

/// The warning for a resize that worked but will be forgotten.
pub fn unsaved(record: &ResizeRecord) -> Option<Error> {
    let cause = record.message.filter(|_| record.outcome == ResizeOutcome::Done)?;
    let message = format!("the new size will not survive a restart: {cause}");
    Some(Error::new(Code::ERRCODE_WARNING, message))
}

pub fn stands_at(size: Size) -> String {
    format!("elasticbuf.shared_buffers stands at {size}.")
}
