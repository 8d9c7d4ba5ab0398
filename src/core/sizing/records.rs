//! What is known about a resize, and about the sizes that a cache could have.
//!
//! Whoever resizes a cache fills these records in, its views show them, and the commands read them
//! back. Each is `Copy` and holds no pointer, so it may be kept in shared memory.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Deref;
use std::time::{Duration, SystemTime};

/// Text of at most `BYTES` bytes that holds no pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct InlineText<const BYTES: usize> {
    length: usize,
    bytes: [u8; BYTES],
}

impl<const BYTES: usize> InlineText<BYTES> {
    /// Longer text is cut between two characters.
    pub fn new(text: &str) -> Self {
        let length = text.floor_char_boundary(BYTES);
        let mut bytes = [0; BYTES];
        bytes[..length].copy_from_slice(&text.as_bytes()[..length]);
        Self { length, bytes }
    }
}

impl<const BYTES: usize> Deref for InlineText<BYTES> {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.bytes[..self.length]).expect("it was cut between characters")
    }
}

impl<const BYTES: usize> fmt::Debug for InlineText<BYTES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

impl<const BYTES: usize> fmt::Display for InlineText<BYTES> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

/// Why a resize was begun.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResizeCause {
    /// A session asked for it.
    Request,
    /// Autosize chose it.
    Autosize,
    /// The server has started, and is bringing the cache to its configured size.
    StartUp,
}

impl ResizeCause {
    /// As the `cause` column shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Request => "request",
            Self::Autosize => "autosize",
            Self::StartUp => "start-up",
        }
    }

    /// The cause that has this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Request, Self::Autosize, Self::StartUp]
            .into_iter()
            .find(|cause| cause.name() == name)
    }
}

/// How a resize ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResizeOutcome {
    /// The cache has the size that was asked for.
    Done,
    /// Someone stopped it.
    Cancelled,
    /// It made no progress for too long.
    TimedOut,
    /// It failed for any cause but those named here.
    Failed,
    /// A request took over from a resize that had another cause.
    Superseded,
    /// It failed for lack of memory. Its name is that of [`Failed`](Self::Failed).
    OutOfMemory,
}

/// One outcome for each name.
pub const NAMED_OUTCOMES: [ResizeOutcome; 5] = [
    ResizeOutcome::Done,
    ResizeOutcome::Cancelled,
    ResizeOutcome::TimedOut,
    ResizeOutcome::Failed,
    ResizeOutcome::Superseded,
];

impl ResizeOutcome {
    /// As the `outcome` column shows it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Cancelled => "cancelled",
            Self::TimedOut => "timed out",
            Self::Failed | Self::OutOfMemory => "failed",
            Self::Superseded => "superseded",
        }
    }

    /// The outcome that has this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        NAMED_OUTCOMES.into_iter().find(|outcome| outcome.name() == name)
    }
}

/// What is known about a resize from its start.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResizeJob {
    /// Counts from 1.
    pub id: u64,
    /// Why it was begun.
    pub cause: ResizeCause,
    /// The pid of the session that asked for it.
    pub requested_by: Option<u32>,
    /// When it was asked for.
    pub started_at: SystemTime,
    /// The size before.
    pub old_size_bytes: u64,
    /// The size that was asked for.
    pub target_size_bytes: u64,
}

impl ResizeJob {
    /// A job that starts now, and that no session has asked for.
    pub fn new(id: u64, cause: ResizeCause, old_size_bytes: u64, target_size_bytes: u64) -> Self {
        let started_at = SystemTime::now();
        Self { id, cause, requested_by: None, started_at, old_size_bytes, target_size_bytes }
    }
}

/// A resize that is under way: a row of `pg_stat_progress_resize`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResizeProgress {
    /// Which resize it is.
    pub job: ResizeJob,
    /// What it is doing, in one word. Each kind of cache has its own phases.
    pub phase: InlineText<24>,
    /// How much of this phase is done.
    pub bytes_done: u64,
    /// How much there is to do in this phase.
    pub bytes_total: u64,
    /// The process that is in the way, if any.
    pub waiting_for_pid: Option<u32>,
}

impl ResizeProgress {
    /// A job in the phase `starting`, with nothing done.
    pub fn new(job: ResizeJob) -> Self {
        let phase = InlineText::new("starting");
        Self { job, phase, bytes_done: 0, bytes_total: 0, waiting_for_pid: None }
    }
}

/// A resize that has ended: a row of `pg_resize_history`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResizeRecord {
    /// Which resize it was.
    pub job: ResizeJob,
    /// How it ended.
    pub outcome: ResizeOutcome,
    /// The size that it left.
    pub new_size_bytes: u64,
    /// How long it took.
    pub duration: Duration,
    /// Pages kept by copying.
    pub pages_moved: u64,
    /// Dirty pages written to disk.
    pub pages_written: u64,
    /// Pages dropped from the cache.
    pub pages_evicted: u64,
    /// Why it failed or, if it is done, why the size could not be saved.
    pub message: Option<InlineText<512>>,
    /// Why autosize chose it.
    pub reason: Option<InlineText<160>>,
}

impl ResizeRecord {
    /// A job that ends now, having touched no page.
    pub fn new(job: ResizeJob, outcome: ResizeOutcome, new_size_bytes: u64) -> Self {
        Self {
            job,
            outcome,
            new_size_bytes,
            duration: job.started_at.elapsed().unwrap_or_default(),
            pages_moved: 0,
            pages_written: 0,
            pages_evicted: 0,
            message: None,
            reason: None,
        }
    }

    /// The duration as the `duration_ms` column shows it, to a microsecond.
    pub fn duration_ms(&self) -> f64 {
        self.duration.as_micros() as f64 / 1e3
    }
}

/// What recent traffic would have missed in a cache of one size: a row of `pg_buffer_advice`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AdvicePoint {
    /// The size of the cache.
    pub size_bytes: u64,
    /// From 0 to 1.
    pub miss_ratio: f64,
}

impl AdvicePoint {
    /// The rows of `pg_buffer_advice`, smallest first: eight round sizes to each doubling from 1MB,
    /// the current size and the largest. `miss_ratio` gives the estimate for a size in bytes.
    pub fn curve(current_bytes: u64, max_bytes: u64, miss_ratio: impl Fn(u64) -> f64) -> Vec<Self> {
        let ladder = (17..60).flat_map(|shift| (8..16_u64).map(move |eighths| eighths << shift));
        let ladder = ladder.take_while(|&size| size < max_bytes);
        let sizes: BTreeSet<u64> = ladder.chain([current_bytes, max_bytes]).collect();
        let point = |size_bytes| Self {
            size_bytes,
            miss_ratio: (miss_ratio(size_bytes) * 1e5).round() / 1e5,
        };
        sizes.into_iter().map(point).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inline_text_is_cut_between_characters() {
        assert_eq!(&*InlineText::<4>::new("abcé"), "abc");
        assert_eq!(&*InlineText::<5>::new("abcé"), "abcé");
    }

    #[test]
    fn lack_of_memory_reads_back_as_a_failure() {
        let read_back = |outcome: ResizeOutcome| ResizeOutcome::from_name(outcome.name());
        assert_eq!(NAMED_OUTCOMES.map(read_back), NAMED_OUTCOMES.map(Some));
        assert_eq!(read_back(ResizeOutcome::OutOfMemory), Some(ResizeOutcome::Failed));
    }

    #[test]
    fn the_curve_has_round_sizes_the_current_one_and_the_largest() {
        let curve = AdvicePoint::curve(1000 << 10, 1300 << 10, |_| 1.0 / 3.0);
        let sizes: Vec<_> = curve.iter().map(|point| point.size_bytes >> 10).collect();
        assert_eq!(sizes, [1000, 1024, 1152, 1280, 1300]);
        assert_eq!(curve[0].miss_ratio, 0.33333);
    }
}
