//! Backups of a directory in which random work goes on between the pieces that are copied.

use super::crashes::{Tables, contents, run_statement};
use super::*;

/// A session that leaves transactions open across the steps of a backup.
struct RandomWork {
    backend: StorageHandle,
    random: Rng,
    committed: Tables,
    current: Tables,
}

impl RandomWork {
    fn advance(&mut self) {
        for _ in 0..self.random.u64(..100) {
            run_statement(&self.backend, &mut self.current, &mut self.random);
            match self.random.u64(..40) {
                0 => {
                    self.backend.transaction().abort();
                    self.current = self.committed.clone();
                }
                1..4 => self.commit(),
                _ => {}
            }
        }
    }

    fn commit(&mut self) {
        self.backend.transaction().commit(false).unwrap();
        self.committed = self.current.clone();
    }
}

#[test]
fn a_copy_has_the_commits_before_its_last_checkpoint_and_passes_the_check_unopened() {
    for seed in seeds(1) {
        let source = tempfile::tempdir().unwrap();
        initialise(source.path()).unwrap();
        let server = Server::start_in(source.path(), false).unwrap();
        server.storage.tune(Tunables { fsync: false, ..Tunables::default() });
        let (committed, current) = Default::default();
        let mut work = RandomWork {
            backend: server.connect(),
            random: Rng::with_seed(seed),
            committed,
            current,
        };
        let (holder, loader) = (server.connect(), server.connect());
        for round in 0..3 {
            work.advance();
            let name = format!("loaded{round}");
            let table = loader.catalog().create_table(&name, Vec::new()).unwrap();
            loader.load_pairs(&table, (0..500).map(|key| (key, 0)));

            let copy = tempfile::tempdir().unwrap();
            holder.wal().hold_for_backup();
            holder.checkpoints().run_now().unwrap();
            let backup = Backup::begin(source.path(), copy.path()).unwrap();
            backup.copy_files(|_| work.advance()).unwrap();
            // These pages bypass the pool, and come after the file was copied.
            loader.load_pairs(&table, (500..1000).map(|key| (key, 0)));
            loader
                .catalog()
                .create_index(&table, index_on(&format!("{name}_key"), 0, true))
                .unwrap();
            loader.transaction().commit(false).unwrap();
            for tables in [&mut work.committed, &mut work.current] {
                tables.insert(name.clone(), (0..1000).map(|key| (key, 0)).collect());
            }
            holder.wal().switch_segment().unwrap();
            work.advance();
            holder.checkpoints().run_now().unwrap();
            let expected = work.committed.clone();
            work.commit();
            backup.finish().unwrap();
            holder.transaction().commit(true).unwrap();

            assert_eq!(check(copy.path()).unwrap().problems, [] as [String; 0]);
            let opened = Server::start_in(copy.path(), false).unwrap();
            assert!(contents(&opened.connect()) == expected, "the copy differs in round {round}");
        }
    }
}

#[test]
fn a_table_that_vacuum_shortens_under_a_backup_is_cut_only_afterwards() {
    let disk = SimulatedDisk::initialised();
    let server = Server::start(&disk, ROOMY);
    let (backend, holder) = (server.connect(), server.connect());
    let table = backend.create_pairs("t", (0..500).map(|key| (key, 0)));
    let size = disk.size_of(table.file);
    holder.wal().hold_for_backup();
    (0..500).for_each(|key| assert_eq!(backend.modify(&table, key, |_| None), Ok(true)));
    backend.transaction().commit(true).unwrap();
    backend.vacuum().run(&table).unwrap();
    backend.checkpoints().run_now().unwrap();
    assert_eq!(disk.size_of(table.file), size);
    drop(holder);
    backend.checkpoints().run_now().unwrap();
    assert_eq!(disk.size_of(table.file), 0);
}
