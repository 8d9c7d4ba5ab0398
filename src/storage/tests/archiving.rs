//! Rolling a copy forward, with the WAL directory of the original for an archive.

use super::crashes::{Tables, contents, crash, run_statement};
use super::disk::{Dir, Open};
use super::*;
use crate::storage::position::SEGMENT_SIZE;

fn root_of(disk: &SimulatedDisk) -> Dir {
    Directories::new(Arc::new(disk.clone()), Path::new(simulated_disk::ROOT)).root
}

/// The archive has the segments before the one at which `original` is writing.
fn roll_forward(copy: &SimulatedDisk, original: &StorageHandle) -> Result<Server> {
    let server = Server::on(copy, TINY, true);
    let current = original.wal().flushed().segment();
    let fetch = &|file, path: &str, _| {
        let ArchiveFile::Segment(segment) = file else { return Ok(false) };
        if segment.timeline != wal::Timeline::default() || !(1..current).contains(&segment.number) {
            return Ok(false);
        }
        let mut bytes = vec![0; SEGMENT_SIZE as usize];
        let source = original.shared.dirs.root.open(&segment.path(), Open::Existing)?;
        source.read_exact(&mut bytes, 0)?;
        root_of(copy).open(path, Open::Empty)?.write(&[&bytes], 0).map(|()| true)
    };
    let source = RestoreSource { fetch, target: RestoreTarget::Undecided };
    server.connect().recovery().roll_forward(source)?;
    Ok(server)
}

fn archiving(disk: &SimulatedDisk) -> StorageHandle {
    Server::on(disk, ROOMY, true).recovered().unwrap().connect()
}

#[test]
fn a_copy_catches_up_with_loads_builds_and_drops_although_it_crashes() {
    for seed in seeds(1) {
        let (disk, mut random) = (SimulatedDisk::initialised(), Rng::with_seed(seed));
        let (original, mut model) = (archiving(&disk), Tables::new());
        let mut work = |transactions| {
            for _ in 0..transactions {
                let mut changed = model.clone();
                (0..20).for_each(|_| run_statement(&original, &mut changed, &mut random));
                match random.u8(..6) == 0 {
                    true => original.transaction().abort(),
                    false => original.transaction().commit(true).map(|()| model = changed).unwrap(),
                }
            }
        };
        work(seed % 3);
        let mut copy = disk.after_kill();
        work(40);
        original.catalog().create_table("unfinished", Vec::new()).unwrap();
        original.wal().switch_segment().unwrap();

        copy.crash_after(random.u64(..300));
        roll_forward(&copy, &original).unwrap();
        copy = crash(&copy, &mut random);
        let server = roll_forward(&copy, &original).unwrap();
        assert!(contents(&server.connect()) == model);
        assert_eq!(server.connect().archiving().next_segment(), None);
        server.connect().checkpoints().run_now().unwrap();

        copy = copy.after_power_loss(&mut random);
        let server = Server::start(&copy, ROOMY);
        assert!(contents(&server.connect()) == model);
        server.verify(&copy);
    }
}

#[test]
fn a_record_that_does_not_fit_starts_the_next_segment() {
    let disk = SimulatedDisk::initialised();
    let backend = archiving(&disk);
    let append = |length: u64| {
        let body = vec![0; length as usize - wal::HEADER_SIZE];
        backend.wal().insert(wal::RecordKind::Padding, xid::Xid::NONE, &body).0
    };
    // It would fit, but would leave too little for any other.
    while append(1 << 16) < 2 * SEGMENT_SIZE - (1 << 16) {}
    assert_eq!(backend.archiving().next_segment(), None);
    assert_eq!(append((1 << 16) - 8), 2 * SEGMENT_SIZE + (1 << 16) - 8);
    let table = backend.create_pairs("t", [(1, 2)]);
    assert_eq!(backend.archiving().next_segment().unwrap().path(), "pg_wal/0000000000000001");

    let backend = Server::start(&disk.after_power_loss(&mut Rng::with_seed(0)), TINY).connect();
    assert_eq!(backend.pairs(&table, &backend.transaction().snapshot()), [(1, 2)]);
}

#[test]
fn a_copy_that_has_opened_takes_no_more_of_the_archive() {
    let disk = SimulatedDisk::initialised();
    let (original, copy) = (archiving(&disk), disk.after_kill());
    // Like an index build, this makes a file before the transaction has an id.
    original.transaction().create_file().unwrap();
    original.wal().switch_segment().unwrap();
    roll_forward(&copy, &original).unwrap();
    original.create_pairs("t", [(1, 2)]);
    original.wal().switch_segment().unwrap();
    let server = roll_forward(&copy.after_power_loss(&mut Rng::with_seed(0)), &original).unwrap();
    assert!(contents(&server.connect()).is_empty());
}
