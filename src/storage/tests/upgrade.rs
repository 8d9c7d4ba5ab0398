//! The upgrade from older format versions, with crashes. `tests/server` opens real directories of them.

use super::control::{ControlFile, FORMAT_VERSION};
use super::crashes::{contents, crash};
use super::disk::{Dir, Open};
use super::*;

fn root(disk: &SimulatedDisk) -> Dir {
    Directories::new(Arc::new(disk.clone()), Path::new(simulated_disk::ROOT)).root
}

/// Gives the control file the layout of an older version. Version 1 had no spare file.
fn downgrade(disk: &SimulatedDisk, version: u8) {
    const RANGES: usize = 48;
    const IDENTITY_AND_CRC: usize = 20;
    let (dir, control) = (root(disk), ControlFile::read(&root(disk)).unwrap());
    let (file, mut history) = (dir.open(control::FILE_NAME, Open::Existing).unwrap(), Vec::new());
    control.history.encode(&mut history);
    let mut old = vec![0; file.size().unwrap() as usize - history.len() - IDENTITY_AND_CRC];
    file.read_exact(&mut old, 0).unwrap();
    old[8] = version;
    if version == 1 {
        let ids = control.unfinished.iter().flat_map(|xids| xids.transaction.0.to_le_bytes());
        old.splice(RANGES..RANGES + control.unfinished.len() * size_of::<xid::XidRange>(), ids);
        dir.remove("control.new").unwrap();
    }
    old.extend(crc::of(&old).to_le_bytes());
    dir.open(control::FILE_NAME, Open::Empty).unwrap().write(&[&old], 0).unwrap();
    dir.sync_with([control::FILE_NAME.to_owned()]).unwrap();
}

#[test]
fn a_crashed_directory_is_upgraded_whole_whichever_step_another_crash_hits() {
    upgrade_with_crashes(1);
    upgrade_with_crashes(2);
}

fn upgrade_with_crashes(version: u8) {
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
    downgrade(&original, version);
    assert_eq!(ControlFile::read(&root(&original)).unwrap().version, u32::from(version));

    for steps in 0.. {
        let disk = original.after_kill();
        disk.crash_after(steps);
        Server::start(&disk, TINY);
        let was_cut_short = disk.has_crashed();
        let disk = crash(&disk, &mut Rng::with_seed(steps));
        let server = Server::start(&disk, TINY);
        assert!(contents(&server.connect()) == expected, "after {steps} steps");
        let ControlFile { version, history, .. } = ControlFile::read(&root(&disk)).unwrap();
        assert_eq!((version, history.timeline), (FORMAT_VERSION, wal::Timeline::default()));
        assert_eq!(server.verify(&disk), 300);
        if !was_cut_short {
            assert!(steps > 5);
            break;
        }
    }
}
