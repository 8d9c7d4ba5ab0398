//! Pressure stall information (PSI): how long tasks have had to wait for memory, and hints at why.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::limits::MemoryLimits;
use crate::sys::memory::{field, small_page_bytes};

/// One look at a cgroup or at the machine.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pressure {
    /// The time in which at least one task was stalled.
    pub stalled: Duration,
    /// Pages that had to be brought back from swap.
    pub swap_ins: u64,
    pub file_cache_bytes: u64,
}

impl Pressure {
    /// Turns running totals into what has happened since `earlier`.
    pub fn since(self, earlier: Self) -> Self {
        Self {
            stalled: self.stalled.saturating_sub(earlier.stalled),
            swap_ins: self.swap_ins.saturating_sub(earlier.swap_ins),
            ..self
        }
    }
}

/// Reads the running totals. The kernel's own triggers are fed by the same figure, but setting one
/// needs a writable cgroup, which a container seldom has.
#[derive(Debug)]
pub enum PressureSource {
    Cgroup(PathBuf),
    Machine,
}

impl PressureSource {
    /// For the given cgroup, or else for this process's own or the machine.
    pub fn find(cgroup: Option<&Path>) -> Option<Self> {
        let cgroups = match cgroup {
            Some(directory) => vec![directory.to_owned()],
            None => MemoryLimits::new(None).directories("memory"),
        };
        let machine = cgroup.is_none().then_some(Self::Machine);
        cgroups.into_iter().map(Self::Cgroup).chain(machine).find(|source| source.read().is_some())
    }

    pub fn read(&self) -> Option<Pressure> {
        let (stalls, counters, prefix, unit) = match self {
            Self::Cgroup(path) => (path.join("memory.pressure"), path.join("memory.stat"), "", 1),
            Self::Machine => {
                ("/proc/pressure/memory".into(), "/proc/vmstat".into(), "nr_", small_page_bytes())
            }
        };
        let stalls = fs::read_to_string(stalls).ok()?;
        let some = stalls.lines().find_map(|line| line.strip_prefix("some "))?;
        let micros = some.split_ascii_whitespace().find_map(|word| word.strip_prefix("total="))?;
        // Without these, as where v1 has the memory controller, a stall's cause cannot be told.
        let counters = fs::read_to_string(counters).ok()?;
        let files = |list| field(&counters, &format!("{prefix}{list}_file")).unwrap_or(0);
        Some(Pressure {
            stalled: Duration::from_micros(micros.parse().ok()?),
            swap_ins: field(&counters, "workingset_refault_anon").unwrap_or(0),
            file_cache_bytes: files("active")
                .saturating_add(files("inactive"))
                .saturating_mul(unit),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_count_only_with_the_counters_that_explain_them() {
        let cgroup = tempfile::tempdir().unwrap();
        fs::write(cgroup.path().join("memory.pressure"), "some avg10=0.00 total=5\n").unwrap();
        assert!(PressureSource::find(Some(cgroup.path())).is_none());
        fs::write(cgroup.path().join("memory.stat"), "active_file 3\ninactive_file 4\n").unwrap();
        let pressure = PressureSource::find(Some(cgroup.path())).unwrap().read().unwrap();
        assert_eq!((pressure.stalled.as_micros(), pressure.file_cache_bytes), (5, 7));
    }
}
