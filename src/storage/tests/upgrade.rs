//! The upgrade from format version 1, with crashes. `tests/server` opens real directories of it.

use super::control::{ControlFile, FORMAT_VERSION};
use super::crashes::{contents, crash};
use super::disk::{Dir, Open};
use super::*;

fn root(disk: &SimulatedDisk) -> Dir {
    Directories::new(Arc::new(disk.clone()), Path::new(simulated_disk::ROOT)).root
}

/// Gives the control file the layout of version 1, which had no spare file.
fn downgrade(disk: &SimulatedDisk) {
    const RANGES: usize = 48;
    let (dir, control) = (root(disk), ControlFile::read(&root(disk)).unwrap());
    let file = dir.open(control::FILE_NAME, Open::Existing).unwrap();
    let mut new = vec![0; file.size().unwrap() as usize - size_of::<u32>()];
    file.read_exact(&mut new, 0).unwrap();
    let mut old = new[..RANGES].to_vec();
    old[8] = 1;
    old.extend(control.unfinished.iter().flat_map(|xids| xids.transaction.0.to_le_bytes()));
    old.extend(&new[RANGES + control.unfinished.len() * size_of::<txn::XidRange>()..]);
    old.extend(crc::of(&old).to_le_bytes());
    dir.open(control::FILE_NAME, Open::Empty).unwrap().write(&[&old], 0).unwrap();
    dir.remove("control.new").unwrap();
    dir.sync_with([control::FILE_NAME.to_owned()]).unwrap();
}

#[test]
fn a_crashed_directory_is_upgraded_whole_whichever_step_another_crash_hits() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let (backend, unfinished) = (server.connect(), server.connect());
    let table = backend.create_pairs("t", (0..300).map(|key| (key, key)));
    unfinished.modify(&table, 1, |_| None).unwrap();
    unfinished.catalog().create_table("never", Vec::new()).unwrap();
    backend.checkpoints().run_now().unwrap();
    backend.increase(&table, 2, 5).unwrap();
    backend.transaction().commit(true).unwrap();
    let (expected, original) = (contents(&backend), disk.after_kill());
    downgrade(&original);
    assert_eq!(ControlFile::read(&root(&original)).unwrap().version, 1);

    for steps in 0.. {
        let disk = original.after_kill();
        disk.crash_after(steps);
        Server::start(&disk, TINY);
        let was_cut_short = disk.has_crashed();
        let disk = crash(&disk, &mut Rng::with_seed(steps));
        let server = Server::start(&disk, TINY);
        assert!(contents(&server.connect()) == expected, "after {steps} steps");
        assert_eq!(ControlFile::read(&root(&disk)).unwrap().version, FORMAT_VERSION);
        assert_eq!(server.verify(&disk), 300);
        if !was_cut_short {
            assert!(steps > 5);
            break;
        }
    }
}
