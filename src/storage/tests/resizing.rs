//! A checkpoint gives up the WAL before it, so it must write every dirty page, even one that moves.

use std::sync::atomic::AtomicBool;
use std::thread;

use super::*;

const ROWS: u64 = 6000;

/// A table whose pages are dirty and hot, in frames beyond those of a table that is neither.
fn dirty_tail(disk: &SimulatedDisk) -> (Server, Rc<Table>) {
    let server = Server::start(disk, ROOMY);
    let backend = server.connect();
    let cold = backend.create_pairs("cold", (0..4 * ROWS).map(|key| (key, 0)));
    backend.buffers().prewarm(cold.file()).unwrap();
    let hot = backend.create_pairs("hot", (0..ROWS).map(|key| (key, 0)));
    (server, hot)
}

/// Changes one row on most pages, leaving gaps so that the checkpoint has many runs to write.
fn touch(backend: &StorageHandle, table: &Table) {
    for key in (0..ROWS).step_by(100) {
        assert!(backend.increase(table, key, 1).unwrap());
    }
    backend.transaction().commit(true).unwrap();
}

fn assert_survives(disk: &SimulatedDisk, table: &Table, touches: u64, random: &mut Rng) {
    let disk = disk.after_power_loss(random);
    let server = Server::start(&disk, ROOMY);
    let backend = server.connect();
    let expected = (0..ROWS).map(|key| (key, if key % 100 == 0 { touches } else { 0 }));
    assert!(
        backend.pairs(table, &backend.transaction().snapshot()).into_iter().eq(expected),
        "commits are lost"
    );
    assert_eq!(server.verify(&disk), 5 * ROWS);
}

#[test]
fn a_dirty_page_that_moves_in_the_middle_of_a_checkpoint_survives() {
    for seed in seeds(1) {
        let (disk, mut random) = (SimulatedDisk::initialised(), Rng::with_seed(seed));
        let (server, table) = dirty_tail(&disk);
        let (backend, resizer) = (server.connect(), server.connect());
        touch(&backend, &table);
        let (moment, mut moved) = (random.u64(..50) as f64 / 100.0, None);
        let pace = |progress| {
            if progress > moment && moved.is_none() {
                moved = Some(resizer.resize_pool(200));
            }
        };
        backend.checkpoints().run(pace).unwrap();
        assert!(moved > Some(40), "{moved:?} pages moved");
        assert_survives(&disk, &table, 1, &mut random);
    }
}

#[test]
fn checkpoints_that_race_with_resizes_lose_nothing() {
    for seed in seeds(1) {
        let (disk, mut random) = (SimulatedDisk::initialised(), Rng::with_seed(seed));
        let (server, table) = dirty_tail(&disk);
        let (done, mut sizes) = (AtomicBool::new(false), Rng::with_seed(seed));
        let checkpointed = thread::scope(|scope| {
            scope.spawn(|| {
                let resizer = server.connect();
                while !done.load(SeqCst) {
                    resizer.resize_pool(TINY + sizes.u32(..300));
                }
            });
            let work = scope.spawn(|| {
                let backend = server.connect();
                let round = |_| {
                    touch(&backend, &backend.open("hot"));
                    backend.checkpoints().run_now().unwrap();
                    disk.after_kill()
                };
                (0..4).map(round).collect::<Vec<_>>()
            });
            let checkpointed = work.join();
            done.store(true, SeqCst);
            checkpointed.unwrap()
        });
        for (disk, touches) in checkpointed.iter().zip(1..) {
            assert_survives(disk, &table, touches, &mut random);
        }
    }
}
