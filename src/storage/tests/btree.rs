use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;

use super::*;
use crate::storage::btree::{BTree, BTreeBuilder, MAX_ENTRY_SIZE, Sorter, sort_memory};
use crate::storage::bytes::ByteReader;

fn tree_in(backend: &StorageHandle, file: FileId) -> BTree<'_> {
    BTree::new(backend.buffers(), file, xid::Xid::NONE)
}

fn build(backend: &StorageHandle, entries: &BTreeSet<Vec<u8>>) -> FileId {
    let file = backend.transaction().create_file().unwrap();
    let mut builder = BTreeBuilder::new(backend.transaction(), file).unwrap();
    entries.iter().for_each(|entry| builder.push(entry).unwrap());
    builder.finish().unwrap();
    file
}

fn read(tree: BTree<'_>, mut range: Range<Vec<u8>>, direction: ScanDirection) -> Vec<Vec<u8>> {
    let mut bytes = Vec::new();
    while !range.is_empty() {
        tree.read_leaf(&mut range, direction, &mut bytes).unwrap();
    }
    let mut reader = ByteReader(&bytes);
    std::iter::from_fn(|| reader.counted().map(<[u8]>::to_vec)).collect()
}

/// Long common prefixes make long separators, and so a tall tree from few entries.
fn entry(number: u64) -> Vec<u8> {
    let mut entry =
        vec![(number / 700) as u8; [3, 300, MAX_ENTRY_SIZE - 8][number as usize / 700 % 3]];
    entry.extend(number.to_be_bytes());
    entry
}

#[test]
fn a_tree_agrees_with_an_ordered_set() {
    for seed in seeds(2) {
        let (server, mut random) = (Server::empty(TINY), Rng::with_seed(seed));
        let backend = server.connect();
        let mut model: BTreeSet<_> =
            (0..seed % 2 * 900).map(|_| entry(random.u64(..2800))).collect();
        let tree = tree_in(&backend, build(&backend, &model));
        for step in 0..6000 {
            let key = entry(random.u64(..2800));
            // Phases of growth and of decay, so that nodes both split and empty.
            if random.u64(..10) < [8, 1][step / 1500 % 2] {
                tree.insert(&key).unwrap();
                model.insert(key);
            } else {
                let victim = model.range(key.clone()..).next().unwrap_or(&key).clone();
                tree.remove(&victim).unwrap();
                model.remove(&victim);
            }
            if step % 100 == 0 {
                let (a, b) = (entry(random.u64(..2800)), entry(random.u64(..2800)));
                let range = a.clone().min(b.clone())..a.max(b);
                let mut expected: Vec<_> = model.range(range.clone()).cloned().collect();
                assert!(read(tree, range.clone(), ScanDirection::Forward) == expected);
                expected.reverse();
                assert!(read(tree, range, ScanDirection::Backward) == expected);
            }
        }
        assert!(read(tree, vec![]..vec![0xff], ScanDirection::Forward).iter().eq(&model));
    }
}

#[test]
fn a_queue_reuses_the_pages_that_it_empties() {
    let server = Server::empty(ROOMY);
    let backend = server.connect();
    let file = build(&backend, &BTreeSet::new());
    let tree = tree_in(&backend, file);
    let entry = |number: u64| [&[7; 1000][..], &number.to_be_bytes()].concat();
    let mut sizes = Vec::new();
    for number in 0..4000 {
        tree.insert(&entry(number)).unwrap();
        if let Some(oldest) = number.checked_sub(400) {
            tree.remove(&entry(oldest)).unwrap();
        }
        sizes.push(backend.buffers().file_size(file));
    }
    assert!(sizes[3999] <= sizes[800] * 11 / 10, "{} after {}", sizes[3999], sizes[800]);
}

#[test]
fn scans_miss_nothing_while_others_reshape_the_tree() {
    let server = Server::empty(64);
    let backend = server.connect();
    let fixed: BTreeSet<_> = (0..2100).step_by(50).map(entry).collect();
    let file = build(&backend, &fixed);
    thread::scope(|scope| {
        let churn = |lane: u64| {
            let backend = &server.connect();
            let numbers = (0..2100).filter(|number| number % 50 != 0 && number % 3 == lane);
            numbers.clone().for_each(|n| tree_in(backend, file).insert(&entry(n)).unwrap());
            numbers.for_each(|n| tree_in(backend, file).remove(&entry(n)).unwrap());
        };
        let writers = [0, 1, 2].map(|lane| scope.spawn(move || churn(lane)));
        let tree = tree_in(&backend, file);
        while !writers.iter().all(|writer| writer.is_finished()) {
            let found = read(tree, vec![]..vec![0xff], ScanDirection::Backward);
            assert!(found.is_sorted_by(|a, b| a > b));
            assert_eq!(found.iter().filter(|&entry| fixed.contains(entry)).count(), fixed.len());
        }
        assert!(read(tree, vec![]..vec![0xff], ScanDirection::Forward).iter().eq(&fixed));
    });
}

#[test]
fn a_sort_larger_than_its_memory_is_complete_and_leaves_no_file() {
    let disk = SimulatedDisk::initialised();
    let (server, mut random) = (Server::start(&disk, TINY), Rng::with_seed(1));
    let backend = server.connect();
    let mut string = || (0..random.u64(..30)).map(|_| random.u8(..3)).collect::<Vec<_>>();
    let mut strings: Vec<_> = (0..20_000).map(|_| string()).collect();
    let mut sorter =
        Sorter::new(backend.buffers(), &backend.shared.dirs.scratch, "sort".into(), sort_memory());
    strings.iter().for_each(|string| sorter.push(string).unwrap());
    let mut sorted = Vec::new();
    let keep = |string: &[u8]| {
        sorted.push(string.to_vec());
        Ok(())
    };
    sorter.drain(keep).unwrap();
    strings.sort();
    assert!(sorted == strings);
    assert_eq!(disk.file_count("scratch"), 0);
}
