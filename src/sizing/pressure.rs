//! Pressure stall information: how long tasks have had to wait for memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::limits::MemoryLimits;

/// Reads the running total. The kernel's own triggers are fed by the same figure, but setting one
/// needs a writable cgroup, which a container seldom has.
#[derive(Debug)]
pub struct StallClock(PathBuf);

impl StallClock {
    /// For the given cgroup, or else for this process's own or the machine.
    pub fn new(cgroup: Option<&Path>) -> Option<Self> {
        let cgroups = match cgroup {
            Some(directory) => vec![directory.to_owned()],
            None => MemoryLimits::new(None).directories("memory"),
        };
        let files = cgroups.iter().map(|directory| directory.join("memory.pressure"));
        let machine = cgroup.is_none().then(|| PathBuf::from("/proc/pressure/memory"));
        files.chain(machine).map(Self).find(|clock| clock.read().is_some())
    }

    /// The time so far in which at least one task was stalled.
    pub fn read(&self) -> Option<Duration> {
        let text = fs::read_to_string(&self.0).ok()?;
        let some = text.lines().find_map(|line| line.strip_prefix("some "))?;
        let micros = some.split_ascii_whitespace().find_map(|word| word.strip_prefix("total="))?;
        micros.parse().ok().map(Duration::from_micros)
    }
}
