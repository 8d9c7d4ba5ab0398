//! Copies that share an archive with their original, and restores that would come out short.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::SystemTime;

use elasticbuf_harness::{Server, Sql, elasticbuf, stdout_of, wait_until};
use nix::sys::signal::Signal;
use tempfile::TempDir;

use super::{FIRST, SECOND, refusal_to_start};

const PLAIN: &str = "cp %p ARCHIVE/%f";

/// An archive, and a stopped server that writes to it and has a table with row 1.
struct Site {
    archive: TempDir,
    original: Server,
    archive_command: String,
    restore_command: String,
}

impl Site {
    fn new(archive_command: &str) -> Self {
        let archive = tempfile::tempdir().unwrap();
        let fill = |command: &str| command.replace("ARCHIVE", archive.path().to_str().unwrap());
        let restore_command = match archive_command.contains("gzip") {
            true => fill("restore_command=gunzip < ARCHIVE/%f.gz > %p"),
            false => fill("restore_command=cp ARCHIVE/%f %p"),
        };
        let archive_command = format!("archive_command={}", fill(archive_command));
        let mut original = Server::stopped(&["archive_mode=on", &archive_command]);
        work(&mut original, "CREATE TABLE t (n int); INSERT INTO t VALUES (1)");
        Self { archive, original, archive_command, restore_command }
    }

    /// A copy by `cp`, with the original's settings.
    fn copy_of(&self, source: &Server) -> Server {
        let copy = Server::stopped(&["archive_mode=on", &self.archive_command]);
        copy_files(&source.data_dir(), &copy.data_dir());
        copy
    }

    fn backup_of(&self, source: &Server) -> Server {
        let copy = Server::stopped(&["archive_mode=on", &self.archive_command]);
        let mut backup = source.client(elasticbuf().get_program());
        stdout_of(backup.arg("backup").arg(copy.data_dir()).output().unwrap());
        copy
    }

    fn restore_of(&self, source: &Server) -> Server {
        let mut copy = self.copy_of(source);
        copy.settings.push(self.restore_command.clone());
        copy
    }

    fn path_of(&self, name: &str) -> PathBuf {
        self.archive.path().join(name)
    }

    fn files(&self) -> BTreeMap<String, SystemTime> {
        let entries = fs::read_dir(self.archive.path()).unwrap().map(Result::unwrap);
        let changed = |entry: &fs::DirEntry| entry.metadata().unwrap().modified().unwrap();
        entries.map(|entry| (entry.file_name().into_string().unwrap(), changed(&entry))).collect()
    }

    /// Expects `act` to add a segment, and to touch none that was there.
    #[track_caller]
    fn assert_only_adds(&self, act: impl FnOnce()) {
        let before = self.files();
        act();
        let mut after = self.files();
        for (name, changed) in before.into_iter().filter(|(name, _)| !name.contains("branch")) {
            assert_eq!(after.remove(&name), Some(changed), "{name}, {}", self.archive_command);
        }
        assert!(after.keys().any(|name| !name.contains("branch")), "nothing was archived");
    }
}

/// Overwrites in place whatever `to` has already.
fn copy_files(from: &Path, to: &Path) {
    stdout_of(Command::new("cp").arg("-aT").arg(from).arg(to).output().unwrap());
}

fn work(server: &mut Server, statements: &str) {
    server.launch();
    server.connect().run(statements);
    assert!(server.stop(Signal::SIGINT).success());
}

fn rows(server: &mut Server) -> String {
    server.launch();
    let rows = server.connect().rows("SELECT n FROM t ORDER BY n").concat().join(" ");
    assert!(server.stop(Signal::SIGINT).success());
    rows
}

#[track_caller]
fn assert_refused(server: &Server, reason: &str) {
    let log = refusal_to_start(server);
    assert!(log.contains(reason), "{log}");
}

fn timeline_of(server: &Server) -> String {
    server.log().rsplit_once("goes on as timeline ").unwrap().1[..8].to_owned()
}

#[test]
fn copies_that_open_before_or_after_the_original_goes_on_replace_nothing() {
    // The last of these hides the archive, as a remote one is hidden.
    for command in [PLAIN, "cp %p ARCHIVE", "cp %p \"$(echo ARCHIVE/%f)\""] {
        let mut site = Site::new(command);
        let cold = site.copy_of(&site.original);
        site.assert_only_adds(|| work(&mut site.copy_of(&cold), "DELETE FROM t"));
        site.original.launch();
        let backup = site.backup_of(&site.original);
        site.original.connect().run("INSERT INTO t VALUES (2)");
        assert!(site.original.stop(Signal::SIGINT).success());
        for source in [&backup, &cold] {
            let mut copy = site.copy_of(source);
            site.assert_only_adds(|| work(&mut copy, "UPDATE t SET n = 7"));
        }
        // A restore that is only read leaves the next one as it was.
        for source in [&backup, &cold] {
            assert_eq!(rows(&mut site.restore_of(source)), "1 2");
        }
    }
}

#[test]
fn a_snapshot_that_is_rolled_back_in_place_replaces_nothing() {
    let renaming = "cp %p ARCHIVE/new && mv ARCHIVE/new ARCHIVE/%f";
    for command in [PLAIN, renaming, "gzip -1 < %p > ARCHIVE/%f.gz"] {
        let mut site = Site::new(command);
        let snapshot = site.copy_of(&site.original);
        let data = site.original.data_dir();
        let control_inode = fs::metadata(data.join("control")).unwrap().ino();
        work(&mut site.original, "INSERT INTO t VALUES (2)");
        fs::remove_dir_all(data.join("pg_wal")).unwrap();
        // The file that was `control` then has been written since, and now has either name.
        if fs::metadata(data.join("control")).unwrap().ino() != control_inode {
            fs::rename(data.join("control.new"), data.join("control")).unwrap();
        }
        copy_files(&snapshot.data_dir(), &data);

        let mut rolled_back = std::mem::replace(&mut site.original, Server::stopped(&[]));
        site.assert_only_adds(|| work(&mut rolled_back, "INSERT INTO t VALUES (3)"));
        assert!(rolled_back.log().contains("another history has WAL file"));
        assert_eq!(rows(&mut site.restore_of(&snapshot)), "1 2");
        let mut other = site.restore_of(&snapshot);
        other.settings.push(format!("restore_timeline={}", timeline_of(&rolled_back)));
        assert_eq!(rows(&mut other), "1 3");
    }
}

#[test]
fn an_attempt_that_was_cut_short_and_a_renamed_directory_keep_the_timeline() {
    let mut site = Site::new("test -e ARCHIVE/up && cp %p ARCHIVE/%f");
    let own = fs::read(site.original.data_dir().join("pg_wal").join(FIRST)).unwrap();
    fs::write(site.path_of(FIRST), &own[..4096]).unwrap();
    fs::write(site.path_of("up"), "").unwrap();
    let mut moved = Server::stopped(&["archive_mode=on", &site.archive_command]);
    fs::rename(site.original.data_dir(), moved.data_dir()).unwrap();
    work(&mut moved, "INSERT INTO t VALUES (2)");
    site.original = moved;
    assert_eq!(site.files().into_keys().collect::<Vec<_>>(), [FIRST, SECOND, "up"]);
    assert!(fs::read(site.path_of(FIRST)).unwrap() == own);
}

#[test]
fn a_restore_asks_whether_to_follow_a_copy_that_took_over() {
    let site = Site::new(PLAIN);
    let mut successor = site.restore_of(&site.original);
    work(&mut successor, "INSERT INTO t VALUES (2)");
    successor.launch();
    let later_backup = site.backup_of(&successor);
    successor.connect().run("INSERT INTO t VALUES (3)");
    assert!(successor.stop(Signal::SIGINT).success());
    assert_eq!(rows(&mut site.restore_of(&later_backup)), "1 2 3");

    let mut restore = site.restore_of(&site.original);
    assert_refused(&restore, "has commits of its own");
    restore.settings.push("restore_timeline=0000ABCD".into());
    assert_refused(&restore, "no segment of timeline 0000ABCD");
    restore.settings.push(format!("restore_timeline={}", timeline_of(&successor)));
    assert_eq!([rows(&mut restore), rows(&mut restore)], ["1 2 3"; 2]);
    let mut restore = site.restore_of(&site.original);
    restore.settings.push("restore_timeline=current".into());
    assert_eq!(rows(&mut restore), "1");
}

#[test]
fn a_restore_that_is_known_to_be_short_does_not_open() {
    let mut site = Site::new(PLAIN);
    let (base, mut opened) = (site.copy_of(&site.original), site.copy_of(&site.original));
    (2..5).for_each(|n| work(&mut site.original, &format!("INSERT INTO t VALUES ({n})")));

    let stranger = Site::new(PLAIN);
    let mut restore = site.restore_of(&base);
    restore.settings.push("restore_command=cp /no/such/archive/%f %p".into());
    assert_refused(&restore, "Check the path in restore_command");
    *restore.settings.last_mut().unwrap() = site.restore_command.replace("cp ", "false ");
    assert_refused(&restore, "restore_command failed");
    restore.settings.pop();

    let mut other = stranger.original;
    work(&mut other, "DROP TABLE t");
    let (third, aside) = (site.path_of("0000000000000003"), site.path_of("aside"));
    fs::rename(&third, &aside).unwrap();
    assert_refused(&restore, "the archive has a gap: it lacks \"0000000000000003\"");
    let mut short = site.copy_of(&restore);
    assert_eq!(rows(&mut short), "1 2");
    work(&mut other, "CREATE TABLE u (n int)");
    fs::copy(stranger.archive.path().join("0000000000000003"), &third).unwrap();
    assert_refused(&restore, "does not continue this data directory");
    fs::rename(&aside, &third).unwrap();
    assert_eq!(rows(&mut restore), "1 2 3 4");

    assert_eq!(rows(&mut opened), "1");
    assert_refused(&site.restore_of(&opened), "has never been opened");
    opened.settings.push(site.restore_command.clone());
    assert_refused(&opened, "has never been opened");
    opened.settings.push("restore_timeline=current".into());
    assert_eq!(rows(&mut opened), "1");
    opened.settings.pop();
    assert_eq!(rows(&mut opened), "1");
}

#[test]
fn a_restore_stops_where_archiving_was_off() {
    let mut site = Site::new(PLAIN);
    let base = site.copy_of(&site.original);
    site.original.settings.push("archive_mode=off".into());
    work(&mut site.original, "INSERT INTO t VALUES (2); SELECT pg_switch_wal()");
    site.original.settings.pop();
    work(&mut site.original, "INSERT INTO t VALUES (3)");
    assert_refused(&site.restore_of(&base), "archiving was off");
}

#[test]
fn a_copy_whose_wal_is_a_link_to_the_originals_is_refused_while_that_exists() {
    let mut site = Site::new(PLAIN);
    let (link, elsewhere) = (site.original.data_dir().join("pg_wal"), site.path_of("elsewhere"));
    fs::rename(&link, &elsewhere).unwrap();
    std::os::unix::fs::symlink(elsewhere, link).unwrap();
    work(&mut site.original, "INSERT INTO t VALUES (2)");
    let mut copy = site.copy_of(&site.original);
    assert_refused(&copy, "shares its pg_wal with");
    fs::remove_dir_all(site.original.data_dir()).unwrap();
    assert_eq!(rows(&mut copy), "1 2");
}

#[test]
fn archivers_that_share_a_directory_take_turns_in_it() {
    let mut site = Site::new("cp %p ARCHIVE/new && mv ARCHIVE/new ARCHIVE/%f");
    let turn = fs::File::open(site.archive.path()).unwrap();
    turn.lock().unwrap();
    site.original.launch();
    site.original.connect().run("INSERT INTO t VALUES (2); SELECT pg_switch_wal()");
    let waiting = format!(" {} ", site.original.background_process("archiver"));
    wait_until("the archiver to wait for its turn", || {
        let locks = fs::read_to_string("/proc/locks").unwrap();
        locks.lines().any(|lock| lock.contains("->") && lock.contains(&waiting))
    });
    assert!(!site.path_of(SECOND).exists());
    drop(turn);
    wait_until("the segment", || site.path_of(SECOND).exists());
}
