//! What autosize needs to know of the cache that it steers.

/// A cache whose size an [`Autosizer`](super::Autosizer) can choose.
/// `Pool::monitor` gives one for this crate's pool.
pub trait Cache {
    /// Its present size.
    fn size_bytes(&self) -> u64;

    /// The part of that size which has no memory yet, and will take it when it is first used.
    fn unbacked_bytes(&self) -> u64 {
        0
    }

    /// Whether a shrink to its present size has stopped halfway, so that it still holds more.
    fn has_unfinished_shrink(&self) -> bool {
        false
    }

    /// How many pages have had to make way for others, as a running total.
    fn evictions(&self) -> u64;

    /// The references since the last call.
    fn take_traffic(&mut self) -> Traffic;

    /// The size of its hugetlb pages, if it is on them. Their supply then bounds it, in place of the
    /// memory limit.
    fn hugetlb_page_bytes(&self) -> Option<u64> {
        None
    }
}

/// What a [`Cache`] says of itself at one moment.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs, reason = "they are the methods of the same names")]
pub struct CacheState {
    pub size_bytes: u64,
    pub unbacked_bytes: u64,
    pub has_unfinished_shrink: bool,
    pub evictions: u64,
    pub hugetlb_page_bytes: Option<u64>,
}

impl CacheState {
    /// Asks the cache.
    pub fn of(cache: &impl Cache) -> Self {
        Self {
            size_bytes: cache.size_bytes(),
            unbacked_bytes: cache.unbacked_bytes(),
            has_unfinished_shrink: cache.has_unfinished_shrink(),
            evictions: cache.evictions(),
            hugetlb_page_bytes: cache.hugetlb_page_bytes(),
        }
    }

    pub(super) fn backed_bytes(self) -> u64 {
        self.size_bytes.saturating_sub(self.unbacked_bytes)
    }
}

/// The references to a cache in some stretch of time. Start from the default, which is none.
///
/// The counts are of all references: those taken from a sample are already scaled up. Passing scans
/// count only among the `references` and the `reads`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Traffic {
    /// One page in this many was followed. It says how far the counts can be trusted.
    pub sampling: u32,
    /// Hits and misses together.
    pub references: u64,
    /// The misses, those of passing scans included.
    pub reads: u64,
    /// References to pages that had not been seen before, which miss at any size.
    pub first_uses: u64,
    /// Reuse distances, each with the number of references that had it. A distance is the size in
    /// bytes of the smallest least-recently-used cache in which the reference would have hit.
    pub reuses: Vec<(u64, u64)>,
}
