//! The phases in which a resize reports its progress.

use std::fmt;

/// What a resize is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Backing frames with memory.
    Allocating,
    /// Waiting for participants to take up a new layout.
    Barrier,
    /// Choosing the pages to keep.
    Ranking,
    /// Writing out the dirty pages that will not be kept.
    Writing,
    /// Emptying the frames that will go, and giving their memory back.
    Moving,
    /// Fitting the lookup table to the new size.
    Rehashing,
    /// Giving the rest of the memory back.
    Releasing,
}

impl Phase {
    /// The phase as one lower-case word.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allocating => "allocating",
            Self::Barrier => "barrier",
            Self::Ranking => "ranking",
            Self::Writing => "writing",
            Self::Moving => "moving",
            Self::Rehashing => "rehashing",
            Self::Releasing => "releasing",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
