//! Finds the directories of a process's cgroups, wherever their file systems are mounted.

use std::fs;
use std::path::{Path, PathBuf};

/// The mounts of cgroup file systems.
#[derive(Clone, Debug)]
pub struct Mounts(Vec<Mount>);

#[derive(Clone, Debug)]
struct Mount {
    is_v2: bool,
    /// The cgroup at the top of the mount. In a container that is usually the container's own.
    root: PathBuf,
    directory: PathBuf,
    /// Under v1 these name the controllers.
    options: String,
}

impl Mounts {
    pub fn read() -> Self {
        Self::parse(&read_lossy("/proc/self/mountinfo"))
    }

    pub fn parse(mountinfo: &str) -> Self {
        Self(mountinfo.lines().filter_map(Mount::parse).collect())
    }

    pub fn count_hugetlb_as_memory(&self) -> bool {
        self.0.iter().any(|mount| lists(&mount.options, "memory_hugetlb_accounting"))
    }

    pub fn own_directories(&self, controller: &str) -> Vec<PathBuf> {
        self.directories(&read_lossy("/proc/self/cgroup"), controller)
    }

    /// Those of the cgroups in `membership`, the text of a `/proc/PID/cgroup`, that may have
    /// `controller`, each followed by as many of its ancestors as a mount shows.
    pub fn directories(&self, membership: &str, controller: &str) -> Vec<PathBuf> {
        let mut directories = Vec::new();
        for (controllers, path) in
            membership.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
        {
            let shows_hierarchy = |mount: &&Mount| match controllers {
                "" => mount.is_v2,
                _ => lists(controllers, controller) && lists(&mount.options, controller),
            };
            for mount in self.0.iter().filter(shows_hierarchy) {
                let below = Path::new(path).strip_prefix(&mount.root).into_iter();
                let lineage = below.flat_map(Path::ancestors);
                directories.extend(lineage.map(|cgroup| mount.directory.join(cgroup)));
            }
        }
        directories
    }
}

impl Mount {
    /// Reads `36 27 0:32 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate`.
    fn parse(line: &str) -> Option<Self> {
        let (mount, file_system) = line.split_once(" - ")?;
        let (mut mount, mut file_system) = (mount.split(' '), file_system.split(' '));
        let kind = file_system.next().filter(|kind| matches!(*kind, "cgroup" | "cgroup2"))?;
        Some(Self {
            is_v2: kind == "cgroup2",
            root: unescape(mount.nth(3)?),
            directory: unescape(mount.next()?),
            options: file_system.nth(1)?.to_owned(),
        })
    }
}

/// The kernel writes four characters of a path in octal. systemd puts backslashes in cgroups' names.
fn unescape(path: &str) -> PathBuf {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes.iter().fold(path.to_owned(), |path, (octal, plain)| path.replace(octal, plain)).into()
}

fn lists(list: &str, name: &str) -> bool {
    list.split(',').any(|item| item == name)
}

/// An unrelated mount may have a name that is not UTF-8.
fn read_lossy(path: &str) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
