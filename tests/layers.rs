//! Each module uses only those of its siblings that are below it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

/// The file that declares some modules, their parent's path in its crate, and their names, lowest first.
/// Those that are joined by `+` may use each other.
const LAYERS: &[(&str, &str, &str)] = &[
    // design/README.md
    (
        "src/core/lib.rs",
        "crate",
        "sys duration sizing error settings reuse shmem ipc resize jobs views",
    ),
    (
        "src/lib.rs",
        "crate",
        "sizing array pool runtime allowance faults storage sql wire metrics server cli fuzzing",
    ),
    // design/extension.md
    (
        "extension/src/lib.rs",
        "crate",
        "size postgres pool advice settings instance start watcher resizer sql entry",
    ),
    // design/processes.md
    ("src/server/mod.rs", "crate::server", SERVER_MODULES),
    // design/storage.md
    ("src/storage/mod.rs", "crate::storage", STORAGE_MODULES),
    // design/buffers.md
    ("src/pool/mod.rs", "crate::pool", POOL_MODULES),
];

const STORAGE_MODULES: &str = "bytes crc disk row shared xid position statistics tuning wakeups \
    page edit dead_tuples free_space files definition io_counts wal control store buffers hot_pages \
    read_ahead txn appender btree heap bulk index cursor sequences shared_scan table catalog \
    constraints vacuum checkpoint archiving recovery background parts handle database backup check \
    fuzzing tests";

const POOL_MODULES: &str = "page store geometry config layout frame slot hands partitions demand \
    cutoff advice memory control participant+guard+table+reclaim replacement loading handle \
    read_ahead writeback resize audit monitor tests";

const SERVER_MODULES: &str = "slots interrupts settings log listeners directory systemd activity \
    pool_setup first_size child archive background parallel resize autoprewarm startup \
    instance metrics system backend postmaster";

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn source_files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| source_files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|extension| extension == "rs") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

/// The first name of each path that follows `prefix`, as in `prefix::a::x` or `prefix::{a, b::y}`.
fn names_after(code: &str, prefix: &str) -> Vec<String> {
    let first_name = |path: &str| {
        path.trim_start().chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect()
    };
    let mut names = Vec::new();
    for (at, _) in code.match_indices(prefix).filter(|(at, _)| !code[..*at].ends_with("::")) {
        let rest = &code[at + prefix.len()..];
        match rest.strip_prefix('{') {
            Some(group) => {
                names.extend(group[..group.find(';').unwrap()].split(',').map(first_name))
            }
            None => names.push(first_name(rest)),
        }
    }
    names
}

/// What each module that `declaring_file` declares uses of its siblings that are not below it in `order`.
fn upward_uses(declaring_file: &str, parent: &str, order: &str) -> Vec<String> {
    let directory = in_repository(declaring_file).with_file_name("");
    let ranks = order.split_whitespace().enumerate();
    let order: Vec<_> =
        ranks.flat_map(|(rank, ring)| ring.split('+').map(move |name| (rank, name))).collect();
    let mut found = Vec::new();
    for (rank, module) in &order {
        let path = directory.join(module);
        let files = source_files(&if path.is_dir() { path } else { path.with_extension("rs") });
        for file in files {
            let text = fs::read_to_string(&file).unwrap();
            let lines = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            let code = lines.collect::<Vec<_>>().join("\n");
            let file = file.strip_prefix(&directory).unwrap();
            let depth = file.components().count() - usize::from(file.ends_with("mod.rs"));
            let prefixes = [format!("{parent}::"), "super::".repeat(depth)];
            let used = prefixes.iter().flat_map(|prefix| names_after(&code, prefix));
            let higher =
                used.filter(|name| order.iter().any(|other| other.0 > *rank && other.1 == name));
            found.extend(higher.map(|name| format!("{} uses {name}", file.display())));
        }
    }
    found
}

#[test]
fn no_module_uses_a_higher_one() {
    for (declaring_file, parent, order) in LAYERS {
        assert_eq!(upward_uses(declaring_file, parent, order), [""; 0], "beside {declaring_file}");
    }
}

#[test]
fn every_module_has_its_place() {
    for (declaring_file, _, order) in LAYERS {
        let text = fs::read_to_string(in_repository(declaring_file)).unwrap();
        let declared = text.lines().filter_map(|line| {
            line.trim_start_matches("pub ")
                .trim_start_matches("pub(crate) ")
                .strip_prefix("mod ")?
                .strip_suffix(';')
        });
        let listed = BTreeSet::from_iter(order.split_whitespace().flat_map(|ring| ring.split('+')));
        assert_eq!(BTreeSet::from_iter(declared), listed, "{declaring_file} and LAYERS");
    }
}

#[test]
fn each_form_of_import_is_seen() {
    let found = upward_uses(
        "src/server/mod.rs",
        "crate::server",
        "postmaster archive settings slots child",
    );
    for expected in [
        "postmaster/launch.rs uses archive",
        "archive/mod.rs uses child",
        "postmaster/mod.rs uses settings",
    ] {
        assert!(found.iter().any(|used| used == expected), "{expected} is not in {found:?}");
    }
}
