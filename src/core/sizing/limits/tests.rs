//! Plain files prove the parsing. `tests/guest` has the real cgroups.

use std::fs;

use tempfile::TempDir;

use super::*;

/// What v1 shows where there is no limit.
const V1_UNLIMITED: &str = "9223372036854771712";

fn tree(files: &[(&str, &str)]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    root
}

fn limits(root: &TempDir, cgroup: &str) -> MemoryLimits {
    MemoryLimits::new(Some(&root.path().join(cgroup)))
}

fn reading(limit_bytes: u64, source: LimitSource, available_bytes: u64) -> MemoryReading {
    MemoryReading { limit_bytes, source, available_bytes, excess_bytes: 0 }
}

#[test]
fn file_cache_counts_as_free_but_shared_memory_does_not() {
    let root = tree(&[
        ("memory.max", "max\n"),
        ("memory.high", "1000\n"),
        ("memory.current", "900\n"),
        ("memory.stat", "file 700\nshmem 400\ninactive_file 200\nactive_file 100\n"),
    ]);
    assert_eq!(limits(&root, "").read(), reading(1000, LimitSource::CgroupHigh, 400));
    assert_eq!(limits(&root, "").unreadable_files(), [""; 0]);
}

#[test]
fn reclaimable_kernel_memory_counts_as_free_but_the_rest_does_not() {
    let stat = "slab_reclaimable 650\nslab_unreclaimable 20\nslab 670\n";
    let root = tree(&[("memory.max", "1000"), ("memory.current", "930"), ("memory.stat", stat)]);
    assert_eq!(limits(&root, "").read(), reading(1000, LimitSource::CgroupMax, 720));
}

#[test]
fn a_full_ancestor_limits_a_roomy_leaf_by_whatever_path_it_is_named() {
    let root = tree(&[
        ("parent/memory.limit_in_bytes", "5000"),
        ("parent/memory.usage_in_bytes", "4900"),
        ("parent/memory.stat", "inactive_file 0\ntotal_inactive_file 50\n"),
        ("parent/leaf/memory.limit_in_bytes", "2000"),
        ("parent/leaf/memory.usage_in_bytes", "100"),
        ("other/memory.limit_in_bytes", "10"),
    ]);
    std::os::unix::fs::symlink("parent/leaf", root.path().join("link")).unwrap();
    for path in ["parent/leaf", "link", "other/../parent/leaf"] {
        assert_eq!(
            limits(&root, path).read(),
            reading(2000, LimitSource::CgroupMax, 150),
            "{path}"
        );
    }
}

#[test]
fn a_v1_limit_on_an_unseen_ancestor_counts() {
    let root = tree(&[
        ("memory.limit_in_bytes", V1_UNLIMITED),
        ("memory.usage_in_bytes", "300"),
        ("memory.stat", "hierarchical_memory_limit 1000\ntotal_active_file 100\n"),
    ]);
    assert_eq!(limits(&root, "").read(), reading(1000, LimitSource::CgroupMax, 800));
    let named = limits(&root, "").on_memory().pop().unwrap().to_string();
    assert!(named.starts_with("1000B from hierarchical_memory_limit in /"), "{named}");
}

#[test]
fn a_v1_limit_on_memory_and_swap_together_counts() {
    let root = tree(&[
        ("memory.limit_in_bytes", "1000"),
        ("memory.usage_in_bytes", "300"),
        ("memory.memsw.limit_in_bytes", "1200"),
        ("memory.memsw.usage_in_bytes", "1100"),
    ]);
    assert_eq!(limits(&root, "").read(), reading(1000, LimitSource::CgroupMax, 100));
}

#[test]
fn a_limit_counts_without_its_use_and_the_missing_file_is_named() {
    for (limit, usage) in [
        ("memory.max", "memory.current"),
        ("memory.high", "memory.current"),
        ("memory.limit_in_bytes", "memory.usage_in_bytes"),
    ] {
        for root in [tree(&[(limit, "1000\r\n")]), tree(&[(limit, "1000"), (usage, "a lot")])] {
            assert_eq!(limits(&root, "").read().limit_bytes, 1000);
            let problems = limits(&root, "").unreadable_files();
            assert!(problems.len() == 1 && problems[0].contains(usage), "{problems:?}");
        }
    }
}

#[test]
fn a_malformed_limit_or_a_directory_without_any_is_named() {
    for text in ["", "300M", "-1", "99999999999999999999"] {
        let root = tree(&[("memory.max", text), ("memory.current", "0")]);
        let problems = limits(&root, "").unreadable_files();
        assert!(problems.len() == 1 && problems[0].contains("memory.max\", so"), "{problems:?}");
    }
    let problems = limits(&tree(&[]), "mistyped").unreadable_files();
    assert!(problems.len() == 1 && problems[0].contains("mistyped"), "{problems:?}");
}

#[test]
fn hugetlb_limits_are_found_by_the_size_of_the_page() {
    let root = tree(&[
        ("hugetlb.64KB.max", "1"),
        ("hugetlb.2MB.max", "max"),
        ("hugetlb.2MB.rsvd.max", "30"),
        ("hugetlb.2MB.rsvd.current", "10"),
        ("hugetlb.512MB.limit_in_bytes", "7"),
        ("hugetlb.512MB.usage_in_bytes", "4"),
    ]);
    let available = |page_bytes| {
        let limits = Cgroup(root.path().into()).hugetlb_limits(page_bytes);
        limits.iter().map(MemoryLimit::available_bytes).collect::<Vec<_>>()
    };
    assert_eq!([64 << 10, 2 << 20, 512 << 20].map(available), [[1], [20], [3]]);
    assert!(available(1 << 30).is_empty());
}

#[test]
fn cgroups_are_found_wherever_they_are_mounted() {
    let found = |mountinfo: &str, membership: &str| {
        Mounts::parse(mountinfo).directories(membership, "memory")
    };
    let paths = |paths: &[&str]| paths.iter().map(PathBuf::from).collect::<Vec<_>>();
    let v2 = r"30 1 0:26 / /mnt/my\040cgroups rw shared:4 - cgroup2 none rw,nsdelegate";
    assert_eq!(
        found(v2, "0::/a/b:c\n"),
        paths(&["/mnt/my cgroups/a/b:c", "/mnt/my cgroups/a", "/mnt/my cgroups"])
    );

    // A container without a cgroup namespace, whose mounts begin at its own cgroup.
    let v1 = r"20 1 0:20 / /proc rw - proc proc rw
31 1 0:27 /x\134x2dy /cg/cpu ro - cgroup cgroup rw,cpu
32 1 0:28 /x\134x2dy /cg/both ro - cgroup cgroup rw,blkio,memory
33 1 0:28 /another /cg/another ro - cgroup cgroup rw,blkio,memory";
    let membership = "5:cpu:/x\\x2dy\n4:blkio,memory:/x\\x2dy/db\n0::/\n";
    assert_eq!(found(v1, membership), paths(&["/cg/both/db", "/cg/both"]));
}

#[test]
fn the_hosts_mount_is_followed_from_within_a_cgroup_namespace() {
    let own = format!("1\n{}\n", std::process::id());
    let host = tree(&[("pods/a/db/cgroup.procs", "1\n"), ("pods/b/db/cgroup.procs", &own)]);
    let mountinfo = format!("30 1 0:26 /../.. {} rw - cgroup2 none rw", host.path().display());
    assert_eq!(
        Mounts::parse(&mountinfo).directories("0::/db\n", "memory"),
        ["pods/b/db", "pods/b", "pods", ""].map(|cgroup| host.path().join(cgroup))
    );
}
