//! The limits that bound one cache, on whichever kind of page it is.

use std::path::PathBuf;

use super::config::AutosizeConfig;
use super::file_cache::{FileCache, PageInPool};
use super::headroom::Headroom;
use super::limits::{LimitScope, LimitSource, MemoryLimit, MemoryLimits, MemoryReading};

#[derive(Debug)]
pub struct Supply {
    limits: MemoryLimits,
    /// The cgroup and the limit file that `limits` was made for.
    made_for: [Option<PathBuf>; 2],
    hugetlb_page_bytes: Option<u64>,
    /// `None` unless the limit file asks for less than the kernel enforces.
    file_cache: Option<FileCache>,
    trim_error: Option<std::io::Error>,
}

/// One look at the limits.
pub struct Limits(Vec<(Option<LimitScope>, Vec<MemoryLimit>)>);

impl Supply {
    pub fn new(config: &AutosizeConfig, hugetlb_page_bytes: Option<u64>) -> Self {
        let limits = MemoryLimits::new(config.cgroup.as_deref());
        Self {
            limits: limits.with_file(config.limit_file.as_deref(), None),
            made_for: [config.cgroup.clone(), config.limit_file.clone()],
            hugetlb_page_bytes,
            file_cache: None,
            trim_error: None,
        }
    }

    pub fn is_for(&self, config: &AutosizeConfig) -> bool {
        self.made_for.each_ref() == [&config.cgroup, &config.limit_file]
    }

    pub fn has_cgroup(&self) -> bool {
        self.limits.has_cgroup()
    }

    pub fn problem(&self) -> Option<String> {
        let untrimmed =
            |error| format!("autosize cannot drop the kernel's cache of the data files: {error}");
        self.limits.file_problem().or(self.trim_error.as_ref().map(untrimmed))
    }

    pub fn read(&self) -> Limits {
        let mut scopes: Vec<_> = match self.hugetlb_page_bytes {
            Some(bytes) => vec![(None, self.limits.on_hugetlb(bytes).unwrap_or_default())],
            None => (self.limits.by_scope().into_iter())
                .map(|(scope, limits)| (Some(scope), limits))
                .collect(),
        };
        let limits = scopes.iter_mut().flat_map(|(_, limits)| limits);
        for limit in limits.filter(|limit| limit.source == LimitSource::File) {
            limit.used_bytes += self.file_cache.as_ref().map_or(0, FileCache::kept_bytes);
        }
        Limits(scopes)
    }

    /// Drops file cache if the limit file asks for less than the kernel enforces.
    pub fn trim_file_cache(
        &mut self,
        config: &AutosizeConfig,
        limits: &Limits,
        page_in_pool: PageInPool,
    ) {
        let on_memory = limits.all().filter(|limit| !limit.source.is_hugetlb());
        // Of equal limits this gives the first, and the file's is the last.
        let least = on_memory.min_by_key(|limit| limit.limit_bytes);
        match (least.filter(|limit| limit.source == LimitSource::File), &config.data_directory) {
            (Some(wanted), Some(root)) => {
                let is_in_cgroup = limits.all().any(|it| it.source == LimitSource::CgroupMax);
                self.file_cache.take_if(|cache| cache.limit_bytes() != wanted.limit_bytes);
                let trimmed = (self.file_cache)
                    .get_or_insert_with(|| FileCache::new(wanted.limit_bytes, is_in_cgroup))
                    .trim(root, page_in_pool, || self.limits.usage().unwrap_or_default());
                self.trim_error = trimmed.err();
            }
            _ => (self.file_cache, self.trim_error) = (None, None),
        }
    }
}

impl Limits {
    fn all(&self) -> impl Iterator<Item = &MemoryLimit> {
        self.0.iter().flat_map(|(_, limits)| limits)
    }

    pub fn least(&self) -> MemoryReading {
        MemoryReading::of(&self.all().cloned().collect::<Vec<_>>())
            .unwrap_or(MemoryReading::UNLIMITED)
    }

    pub fn scopes(&self) -> Vec<LimitScope> {
        self.0.iter().filter_map(|&(scope, _)| scope).collect()
    }

    pub fn headroom(&self, pending_bytes: u64) -> Headroom {
        Headroom::under(self.all()).less(pending_bytes)
    }

    /// Under the limits that `counts` picks by their scope. Those on hugetlb pages have none.
    pub fn headroom_within(
        &self,
        counts: impl Fn(Option<LimitScope>) -> bool,
        pending_bytes: u64,
    ) -> Headroom {
        let scopes = self.0.iter().filter(|&&(scope, _)| counts(scope));
        Headroom::under(scopes.flat_map(|(_, limits)| limits)).less(pending_bytes)
    }
}
