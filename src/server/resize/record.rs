//! A resize, its progress and its result, in forms that can live in shared memory.

use std::time::{Duration, SystemTime};

use crate::error::{Error, SqlState};
use crate::pool::{Frames, Progress, ResizeError};
use crate::runtime::SlotId;
use crate::sizing::{Reason, format_size};

#[derive(Clone, Copy)]
pub struct Origin {
    pub pid: u32,
    pub slot: SlotId,
}

#[derive(Clone, Copy)]
pub enum Cause {
    StartUp,
    Autosize(Reason),
    Request {
        by: Origin,
        /// Whether the new size is written to `postgresql.auto.conf`.
        persist: bool,
    },
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::StartUp => "start-up",
            Self::Autosize(_) => "autosize",
            Self::Request { .. } => "request",
        }
    }

    pub fn reason(self) -> Option<Reason> {
        match self {
            Self::Autosize(reason) => Some(reason),
            Self::StartUp | Self::Request { .. } => None,
        }
    }

    pub fn requester(self) -> Option<Origin> {
        match self {
            Self::StartUp | Self::Autosize(_) => None,
            Self::Request { by, .. } => Some(by),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Job {
    /// Counts from 1.
    pub id: u64,
    pub cause: Cause,
    pub started: SystemTime,
    pub old: Frames,
    pub target: Frames,
    pub timeout: Duration,
    /// `None` until the resizer reports.
    pub progress: Option<Progress>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Cancelled,
    TimedOut,
    OutOfMemory,
    Failed,
    /// A request took over from the growth at start-up, or from autosize.
    Superseded,
}

impl Outcome {
    pub const NAMES: [&str; 5] = ["done", "cancelled", "timed out", "failed", "superseded"];

    /// The place of its name in [`Self::NAMES`].
    pub fn index(self) -> usize {
        match self {
            Self::Done => 0,
            Self::Cancelled => 1,
            Self::TimedOut => 2,
            Self::OutOfMemory | Self::Failed => 3,
            Self::Superseded => 4,
        }
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[self.index()]
    }
}

#[derive(Clone, Copy, Default)]
pub struct Pages {
    pub moved: u64,
    pub written: u64,
    pub evicted: u64,
}

impl Pages {
    pub fn new(moved: u64, written: u64, evicted: u64) -> Self {
        Self { moved, written, evicted }
    }
}

/// Text without a pointer, cut if need be.
#[derive(Clone, Copy)]
pub struct Message {
    length: usize,
    bytes: [u8; Self::MAX_BYTES],
}

impl Message {
    const MAX_BYTES: usize = 320;

    pub fn new(text: &str) -> Self {
        let length = text.floor_char_boundary(Self::MAX_BYTES);
        let mut bytes = [0; Self::MAX_BYTES];
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self { length, bytes }
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length]).expect("it was cut between characters")
    }
}

/// A resize that has ended.
#[derive(Clone, Copy)]
pub struct Record {
    pub job: Job,
    pub outcome: Outcome,
    pub new: Frames,
    pub duration: Duration,
    pub pages: Pages,
    /// Why it failed or, if it is done, why the size could not be saved.
    pub message: Option<Message>,
}

impl Record {
    pub fn fail(&mut self, error: &ResizeError<Error>) {
        self.outcome = match error {
            ResizeError::Cancelled => Outcome::Cancelled,
            ResizeError::TimedOut { .. } => Outcome::TimedOut,
            ResizeError::Memory(_) => Outcome::OutOfMemory,
            _ => Outcome::Failed,
        };
        self.message = Some(Message::new(&error.to_string()));
    }

    /// `None` if the pool has the size that was asked for, or another has been asked for since.
    pub fn failure(&self) -> Option<Error> {
        let (code, hint) = match self.outcome {
            Outcome::Done | Outcome::Superseded => return None,
            Outcome::Cancelled => (SqlState::QUERY_CANCELED, None),
            Outcome::TimedOut => (
                SqlState::LOCK_NOT_AVAILABLE,
                Some("Resume or end the process that is in the way, or raise resize_timeout."),
            ),
            Outcome::OutOfMemory => {
                (SqlState::OUT_OF_MEMORY, Some("Ask for a smaller size, or free some memory."))
            }
            Outcome::Failed => (SqlState::IO_ERROR, Some("Remove the cause, then try again.")),
        };
        let target = format_size(self.job.target.bytes());
        let cause = self.message.as_ref().map_or(self.outcome.name(), Message::as_str);
        let mut error =
            Error::new(code, format!("could not resize shared_buffers to {target}: {cause}"))
                .with_detail(stands_at(self.new));
        error.hint = hint.map(str::to_owned);
        Some(error)
    }

    /// The warning for a resize that worked but will be forgotten.
    pub fn unsaved(&self) -> Option<Error> {
        let cause = self.message.as_ref().filter(|_| self.outcome == Outcome::Done)?;
        let message = format!("the new size will not survive a restart: {}", cause.as_str());
        Some(Error::new(SqlState::WARNING, message))
    }
}

pub fn stands_at(size: Frames) -> String {
    format!("shared_buffers stands at {}.", format_size(size.bytes()))
}
