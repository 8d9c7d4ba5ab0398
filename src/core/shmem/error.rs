//! Why shared memory could not be had.

use std::io;

use crate::sizing::{MemoryLimit, approximate_size};

// What can run out.
pub(super) const MEMORY: &str = "memory";
pub(super) const HUGETLB_PAGES: &str = "hugetlb pages";
pub(super) const FILE_SYSTEM_ROOM: &str = "room in the file system";
pub(super) const FILE_SIZE_ROOM: &str = "room under the file size limit";

/// Why shared memory could not be had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MemoryError {
    /// There is less left than is needed.
    #[error("not enough {resource}: {}", amounts(*needed, *available))]
    Exhausted {
        /// What ran out, in words.
        resource: &'static str,
        /// In bytes, for the whole of the grow.
        needed: u64,
        /// In bytes, counting what the grow had already taken and has now given back.
        available: u64,
    },
    /// As `Exhausted`, with the limit that is in the way. Only a pool that was made with
    /// `PoolConfig::name_limits` fails like this.
    #[error(
        "not enough {resource} under the limit of {limit}: {}{}",
        hugetlb_pages.map_or(String::new(), |count| format!("{count} pages or ")),
        amounts(*needed, *available)
    )]
    #[non_exhaustive]
    OverLimit {
        /// What ran out, in words.
        resource: &'static str,
        /// In bytes.
        needed: u64,
        /// The same in pages, if they are hugetlb ones.
        hugetlb_pages: Option<u64>,
        /// In bytes.
        available: u64,
        /// The limit that leaves the least.
        limit: MemoryLimit,
    },
    /// The address space for the maximum size could not be reserved, as under `RLIMIT_AS`.
    #[error("could not reserve {} of address space: {source}", approximate_size(*bytes))]
    AddressSpace {
        /// The size of the reservation.
        bytes: u64,
        /// What the kernel said.
        source: io::Error,
    },
    /// The kernel has no hugetlb pages of the size asked for.
    #[error("this kernel has no hugetlb pages of the size asked for")]
    NoHugetlb,
    /// Another system call failed.
    #[error("could not {action} shared memory: {source}")]
    System {
        /// What was being done, as a verb.
        action: &'static str,
        /// What the kernel said.
        source: io::Error,
    },
}

pub fn system_error(action: &'static str) -> impl Fn(io::Error) -> MemoryError {
    move |source| MemoryError::System { action, source }
}

/// In kilobytes if rounding would make the two look the same.
fn amounts(needed: u64, available: u64) -> String {
    match [needed, available].map(approximate_size) {
        [more, less] if more != less => format!("{more} needed, {less} available"),
        _ => format!("{}kB needed, {}kB available", needed.div_ceil(1024), available / 1024),
    }
}
