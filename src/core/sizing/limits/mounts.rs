//! Finds the directories of a process's cgroups, wherever their file systems are mounted.

use std::path::{Component, Path, PathBuf};
use std::{fs, process};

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
                let below = mount.locate(Path::new(path));
                let lineage = below.iter().flat_map(|cgroup| cgroup.ancestors());
                directories.extend(lineage.map(|cgroup| mount.directory.join(cgroup)));
            }
        }
        directories
    }
}

impl Mount {
    /// Where this process's cgroup is below the top of the mount, if the mount shows it.
    fn locate(&self, cgroup: &Path) -> Option<PathBuf> {
        if let Ok(below) = cgroup.strip_prefix(&self.root) {
            return Some(below.to_owned());
        }
        // From within a cgroup namespace, a mount made outside it has a root such as `/../..`. The
        // kernel hides the names in between, so they are found by looking for this process.
        let hidden_levels = self.root.components().filter(|it| *it == Component::ParentDir).count();
        let children = |parent: PathBuf| {
            let entries =
                fs::read_dir(self.directory.join(&parent)).into_iter().flatten().flatten();
            let directories = entries.filter(|entry| entry.file_type().is_ok_and(|it| it.is_dir()));
            directories.map(move |entry| parent.join(entry.file_name()))
        };
        let mut roots = Vec::from_iter((hidden_levels > 0).then(PathBuf::new));
        for _ in 0..hidden_levels {
            roots = roots.into_iter().flat_map(children).collect();
        }
        let (within, own) = (cgroup.strip_prefix("/").ok()?, process::id().to_string());
        roots.into_iter().map(|root| root.join(within)).find(|candidate| {
            let members = fs::read_to_string(self.directory.join(candidate).join("cgroup.procs"));
            members.is_ok_and(|members| members.lines().any(|pid| pid == own))
        })
    }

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
