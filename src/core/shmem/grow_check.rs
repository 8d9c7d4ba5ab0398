//! Says whether a grow fits the limits, before it is tried.

use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;

use super::backing::{Backing, PageKind};
use super::error::{FILE_SIZE_ROOM, FILE_SYSTEM_ROOM, HUGETLB_PAGES, MEMORY, MemoryError};
use super::page_size::PageSize;
use crate::sizing::{LimitSource, MemoryLimit, MemoryLimits, grow_margin};
use crate::sys::memory;

const UNDO_MARGIN_BYTES: u64 = 8 << 20;

/// What some segments take, each rounded to its pages.
#[derive(Clone, Copy, Debug, Default)]
pub struct Footprint {
    ordinary_bytes: u64,
    hugetlb_bytes: u64,
    hugetlb_page: Option<PageSize>,
    longest_file_bytes: u64,
}

impl Footprint {
    /// Of segments with these backings and sizes.
    pub fn of(segments: impl IntoIterator<Item = (Backing, u64)>) -> Self {
        let mut sum = Self::default();
        for (backing, bytes) in segments {
            let bytes = backing.page.round_up(bytes).unwrap_or(u64::MAX);
            sum.longest_file_bytes = sum.longest_file_bytes.max(bytes);
            if backing.kind == PageKind::Hugetlb {
                sum.hugetlb_bytes += bytes;
                sum.hugetlb_page = Some(backing.page);
            } else {
                sum.ordinary_bytes += bytes;
            }
        }
        sum
    }

    pub fn hugetlb_bytes(self) -> u64 {
        self.hugetlb_bytes
    }
}

/// A grow that is made in slices: where it began, how far it has got, and where it is to end.
#[derive(Clone, Copy, Debug)]
pub struct Growth {
    pub start: Footprint,
    pub reached: Footprint,
    pub target: Footprint,
}

impl Growth {
    pub fn from_nothing(target: Footprint) -> Self {
        Self { start: Footprint::default(), reached: Footprint::default(), target }
    }

    /// `[start, reached, target]`, in the bytes that count against some limit.
    fn counting(self, bytes: impl Fn(Footprint) -> u64) -> [u64; 3] {
        [self.start, self.reached, self.target].map(bytes)
    }
}

#[derive(Clone, Debug)]
pub struct GrowCheck {
    limits: MemoryLimits,
    /// Where the segments' files are, unless they are memfds.
    directory: Option<PathBuf>,
    /// Whether a refusal is `OverLimit`, and not `Exhausted`.
    names_limits: bool,
    is_for_undoing: bool,
}

/// For memfds, under this process's own limits.
impl Default for GrowCheck {
    fn default() -> Self {
        Self::new(None, None, false)
    }
}

impl GrowCheck {
    pub fn new(cgroup: Option<&Path>, directory: Option<&Path>, names_limits: bool) -> Self {
        let directory = directory.map(Path::to_owned);
        Self { limits: MemoryLimits::new(cgroup), directory, names_limits, is_for_undoing: false }
    }

    /// For taking back what a failed shrink has given up. The pool may have stood within the usual
    /// margin before, and has to be able to return there.
    pub fn for_undoing(&self) -> Self {
        Self { is_for_undoing: true, ..self.clone() }
    }

    /// Whether so much more ordinary memory could be had, for something other than the segments.
    pub fn has_room_for(&self, bytes: u64) -> bool {
        let reading = self.limits.read();
        bytes + self.margin(reading.limit_bytes) <= reading.available_bytes
    }

    fn margin(&self, limit_bytes: u64) -> u64 {
        let margin = grow_margin(limit_bytes);
        if self.is_for_undoing { margin.min(UNDO_MARGIN_BYTES) } else { margin }
    }

    pub fn limits(&self) -> &MemoryLimits {
        &self.limits
    }

    /// Logs each file that is missing or malformed, so that a limit is not kept as it should be.
    pub fn warn_of_unreadable_files(&self) {
        self.limits.unreadable_files().iter().for_each(|problem| tracing::warn!("{problem}"));
    }

    /// Calls `allocate` for the next slice if all that is left of the grow fits, so that a grow which
    /// cannot finish takes nothing more. Either way, a shortage is stated for the whole grow.
    pub fn allocate(
        &self,
        growth: Growth,
        allocate: impl FnOnce() -> Result<(), MemoryError>,
    ) -> Result<(), MemoryError> {
        self.check(growth)?;
        let result = allocate();
        // Someone has been quicker, or there is a limit that this process cannot see.
        let Err(MemoryError::Exhausted { resource, available: obtained, .. }) = result else {
            return result;
        };
        self.check(growth)?;
        let [start, reached, target] = growth.counting(|at| match resource {
            HUGETLB_PAGES => at.hugetlb_bytes,
            _ => at.ordinary_bytes + at.hugetlb_bytes,
        });
        let (needed, available) = (target - start, reached - start + obtained);
        Err(MemoryError::Exhausted { resource, needed, available })
    }

    pub fn check(&self, growth: Growth) -> Result<(), MemoryError> {
        let (needed, available) = (growth.target.longest_file_bytes, memory::file_size_limit());
        if needed > available.max(growth.reached.longest_file_bytes) {
            return Err(MemoryError::Exhausted { resource: FILE_SIZE_ROOM, needed, available });
        }
        let shortages = self
            .requirements(growth)
            .filter(|requirement| requirement.needed > requirement.available);
        let Some(Requirement { resource, needed, available, limit }) =
            shortages.max_by_key(|requirement| requirement.needed - requirement.available)
        else {
            return Ok(());
        };
        if !self.names_limits {
            return Err(MemoryError::Exhausted { resource, needed, available });
        }
        let page = growth.target.hugetlb_page.filter(|_| resource == HUGETLB_PAGES);
        let hugetlb_pages = page.map(|page| needed / page.bytes());
        Err(MemoryError::OverLimit { resource, needed, hugetlb_pages, available, limit })
    }

    /// What the grow asks of each limit. One that counts both kinds of page is asked twice.
    fn requirements(&self, growth: Growth) -> impl Iterator<Item = Requirement> {
        let on_memory = self.limits.on_memory();
        let least_bytes = on_memory.iter().map(|limit| limit.limit_bytes).min();
        let margin = least_bytes.map_or(0, |bytes| self.margin(bytes));
        let ordinary = growth.counting(|at| at.ordinary_bytes);
        let on_memory = on_memory
            .into_iter()
            .map(move |limit| Requirement::new(MEMORY, limit, margin, ordinary));

        let page = growth.target.hugetlb_page;
        let on_hugetlb = page.and_then(|page| self.limits.on_hugetlb(page.bytes()));
        let on_hugetlb = on_hugetlb.into_iter().flatten().map(move |limit| {
            if limit.source.is_hugetlb() {
                return Requirement::new(
                    HUGETLB_PAGES,
                    limit,
                    0,
                    growth.counting(|at| at.hugetlb_bytes),
                );
            }
            let both = growth.counting(|at| at.ordinary_bytes + at.hugetlb_bytes);
            Requirement::new(MEMORY, limit, margin, both)
        });

        let on_files = self.directory.as_deref().and_then(file_system_limit);
        let on_files = on_files.map(|limit| Requirement::new(FILE_SYSTEM_ROOM, limit, 0, ordinary));
        on_memory.chain(on_hugetlb).chain(on_files)
    }
}

/// What a whole grow needs under one limit, and what that limit has for it.
struct Requirement {
    resource: &'static str,
    needed: u64,
    available: u64,
    limit: MemoryLimit,
}

impl Requirement {
    fn new(resource: &'static str, limit: MemoryLimit, margin: u64, growth: [u64; 3]) -> Self {
        let [start, reached, target] = growth;
        // The segments count in full, even if the limit's own figure leaves out a part that is in
        // swap, or charged to a cgroup that the process has left.
        let left = limit.limit_bytes.saturating_sub(limit.used_bytes.max(reached));
        let available = left.saturating_sub(margin).saturating_add(reached - start);
        Self { resource, needed: target - start, available, limit }
    }
}

/// `None` for a tmpfs that was mounted without a size.
#[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit targets")]
fn file_system_limit(directory: &Path) -> Option<MemoryLimit> {
    let figures = statvfs(directory).ok().filter(|figures| figures.blocks() > 0)?;
    let bytes = |blocks| u64::from(blocks).saturating_mul(figures.fragment_size().into());
    Some(MemoryLimit {
        source: LimitSource::FileSystem,
        origin: Some(format!("the file system of {}", directory.display())),
        limit_bytes: bytes(figures.blocks()),
        used_bytes: bytes(figures.blocks().saturating_sub(figures.blocks_available())),
    })
}

/// Whether a grow fits under the limit file. A [`GrowCheck`] checks the limits that the kernel keeps.
pub fn check_limit_file(
    limits: &MemoryLimits,
    from_bytes: u64,
    to_bytes: u64,
) -> Result<(), MemoryError> {
    let on_file = limits.on_memory().into_iter().find(|limit| limit.source == LimitSource::File);
    let Some(limit) = on_file else { return Ok(()) };
    let with_pool = MemoryLimit { used_bytes: limit.used_bytes.max(from_bytes), ..limit.clone() };
    let (needed, available) = (to_bytes.saturating_sub(from_bytes), with_pool.spare_bytes());
    if needed <= available {
        return Ok(());
    }
    Err(MemoryError::OverLimit { resource: MEMORY, needed, hugetlb_pages: None, available, limit })
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const MB: u64 = 1 << 20;

    fn growth(megabytes: [u64; 3]) -> Growth {
        let [start, reached, target] =
            megabytes.map(|size| Footprint::of([(Backing::small(), size * MB)]));
        Growth { start, reached, target }
    }

    /// The refusal under a limit of 160MB, of which 10MB are kept back.
    fn refusal(used_megabytes: u64, grow: [u64; 3], names_limits: bool) -> Option<String> {
        let cgroup = tempfile::tempdir().unwrap();
        for (name, megabytes) in [("memory.max", 160), ("memory.current", used_megabytes)] {
            fs::write(cgroup.path().join(name), (megabytes * MB).to_string()).unwrap();
        }
        let error =
            GrowCheck::new(Some(cgroup.path()), None, names_limits).check(growth(grow)).err();
        let path = cgroup.path().canonicalize().unwrap();
        error.map(|error| error.to_string().replace(path.to_str().unwrap(), "CGROUP"))
    }

    #[test]
    fn a_refusal_halfway_is_for_the_whole_grow() {
        assert_eq!(refusal(90, [20, 60, 120], false), None);
        assert_eq!(
            refusal(140, [20, 60, 120], false).unwrap(),
            "not enough memory: 100MB needed, 50MB available"
        );
        assert_eq!(
            refusal(140, [20, 60, 120], true).unwrap(),
            "not enough memory under the limit of 160MB from CGROUP/memory.max: \
             100MB needed, 50MB available"
        );
    }

    #[test]
    fn memory_in_swap_makes_no_room() {
        assert_eq!(
            refusal(5, [100, 100, 200], false).unwrap(),
            "not enough memory: 100MB needed, 50MB available"
        );
    }

    #[test]
    fn a_slice_that_the_kernel_refuses_is_stated_for_the_whole_grow() {
        let slice =
            || Err(MemoryError::Exhausted { resource: MEMORY, needed: 8 * MB, available: MB });
        let error =
            GrowCheck::new(None, None, true).allocate(growth([2, 10, 30]), slice).unwrap_err();
        assert_eq!(error.to_string(), "not enough memory: 28MB needed, 9MB available");
    }
}
