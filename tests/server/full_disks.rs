//! Servers on small file systems: tmpfs mounts in a private mount namespace, which needs no root.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use elasticbuf_harness::{Server, Sql, elasticbuf, stdout_of, wait_until};
use nix::sys::signal::Signal;
use postgres::Client;

const SEGMENT: u64 = 16 << 20;

/// Lasts as long as the process that holds its namespace. Others reach it through `/proc`.
struct SmallDisk {
    holder: Child,
    path: PathBuf,
    _mount_point: tempfile::TempDir,
}

impl SmallDisk {
    fn new(megabytes: u32) -> Self {
        let mount_point = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o "size=$1m" none "$2" && touch "$2/mounted" && exec cat"#;
        let holder = Command::new("unshare")
            .args(["--user", "--map-root-user", "--mount", "sh", "-c", script, "sh"])
            .arg(megabytes.to_string())
            .arg(mount_point.path())
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let path = format!("/proc/{}/root{}", holder.id(), mount_point.path().display()).into();
        let mut disk = Self { holder, path, _mount_point: mount_point };
        wait_until("the mount", || {
            assert_eq!(disk.holder.try_wait().unwrap(), None, "could not mount a tmpfs");
            disk.path.join("mounted").exists()
        });
        disk
    }

    /// Moves a directory here, and leaves a link in its place. A WAL gets holes for its zeroes.
    fn take(&self, dir: &Path) -> PathBuf {
        let target = self.path.join(dir.file_name().unwrap());
        let sparse = if dir.ends_with("pg_wal") { "--sparse=always" } else { "--sparse=never" };
        let mut copy = Command::new("cp");
        stdout_of(copy.args(["-a", sparse]).arg(dir).arg(&target).output().unwrap());
        fs::remove_dir_all(dir).unwrap();
        std::os::unix::fs::symlink(&target, dir).unwrap();
        target
    }

    fn fill(&self) {
        let mut file = File::options().create(true).append(true).open(self.ballast()).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
    }

    fn ballast(&self) -> PathBuf {
        self.path.join("ballast")
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        // This closes its input first, which ends it.
        let _ = self.holder.wait();
    }
}

/// Stopped, with an empty table `t`.
fn database(settings: &[&str]) -> Server {
    let mut server = Server::start_with(settings);
    server.connect().batch_execute("CREATE TABLE t (n int PRIMARY KEY, pad text)").unwrap();
    assert!(server.stop(Signal::SIGINT).success());
    server
}

/// Adds 100 rows and 700kB of WAL.
fn insert_batch(client: &mut Client, batch: u32) -> Result<(), postgres::Error> {
    client.batch_execute(&format!(
        "INSERT INTO t SELECT {batch} * 100 + n, repeat('x', 7000) FROM generate_series(0, 99) n"
    ))
}

/// Returns the number of batches that went in, and the error.
fn insert_until_full(client: &mut Client) -> (u32, String) {
    let failure = |batch| insert_batch(client, batch).err().map(|error| (batch, error));
    let (batches, error) = (0..200).find_map(failure).expect("the disk never filled");
    let error = error.as_db_error().expect("the server crashed");
    assert_eq!(error.code().code(), "53100", "{error}");
    (batches, error.to_string())
}

fn assert_stops_cleanly_with(server: &mut Server, rows: u32) {
    assert_eq!(server.connect().value("SELECT count(*) FROM t"), rows.to_string());
    assert!(server.stop(Signal::SIGINT).success(), "{}", server.log());
    assert!(!server.log().contains("WAL records from"), "it crashed: {}", server.log());
    stdout_of(elasticbuf().arg("check").arg("-D").arg(server.data_dir()).output().unwrap());
}

#[test]
#[ignore = "needs user namespaces"]
fn a_wal_disk_of_two_segments_carries_any_load() {
    let disk = SmallDisk::new(40);
    let mut server = database(&[]);
    disk.take(&server.data_dir().join("pg_wal"));
    server.launch();
    let mut client = server.connect();
    (0..100).for_each(|batch| insert_batch(&mut client, batch).unwrap());
    assert_stops_cleanly_with(&mut server, 100 * 100);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_wal_that_cannot_grow_refuses_writes_until_there_is_space() {
    let disk = SmallDisk::new(36);
    let mut server = database(&[]);
    disk.take(&server.data_dir().join("pg_wal"));
    // This leaves room for one segment only.
    fs::write(disk.ballast(), vec![1; 10 << 20]).unwrap();
    server.launch();
    disk.fill();
    let (mut client, mut open) = (server.connect(), server.connect());
    open.batch_execute("BEGIN; INSERT INTO t VALUES (-1)").unwrap();
    let (batches, error) = insert_until_full(&mut client);
    assert!(error.contains("Free space on the disk that holds pg_wal"), "{error}");
    assert_eq!(client.error("SELECT pg_switch_wal()").code().code(), "53100");
    open.batch_execute("COMMIT").unwrap();
    client.batch_execute("CHECKPOINT").unwrap();
    assert_stops_cleanly_with(&mut server, batches * 100 + 1);

    server.launch();
    fs::remove_file(disk.ballast()).unwrap();
    insert_batch(&mut server.connect(), batches).unwrap();
    assert_stops_cleanly_with(&mut server, batches * 100 + 101);
}

#[test]
#[ignore = "needs user namespaces"]
fn a_start_frees_spare_segments_for_a_sparse_one_or_else_stops_with_the_remedy() {
    let disk = SmallDisk::new(20);
    let mut server = database(&[]);
    let wal = disk.take(&server.data_dir().join("pg_wal"));
    disk.fill();
    let output = server.serve().output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success());
    assert_eq!(log.matches("Free space on the disk that holds pg_wal").count(), 1, "{log}");

    fs::remove_file(disk.ballast()).unwrap();
    fs::write(wal.join("0000000000000002"), vec![0; SEGMENT as usize]).unwrap();
    disk.fill();
    server.launch();
    let mut client = server.connect();
    (0..5).for_each(|batch| insert_batch(&mut client, batch).unwrap());
    assert_stops_cleanly_with(&mut server, 500);
}

#[test]
#[ignore = "needs user namespaces"]
fn on_a_full_data_disk_all_works_that_needs_no_new_page() {
    let disk = SmallDisk::new(40);
    let mut server = database(&["shared_buffers=128kB"]);
    disk.take(&server.data_dir());
    server.launch();
    let mut client = server.connect();
    client.batch_execute("CREATE TABLE other (n int); CHECKPOINT").unwrap();
    let (batches, _) = insert_until_full(&mut client);
    for _ in 0..5 {
        disk.fill();
        assert_eq!(client.value("SELECT count(*) FROM t"), (batches * 100).to_string());
        client.batch_execute("BEGIN; DELETE FROM t WHERE n < 20; ROLLBACK").unwrap();
        client.batch_execute("CHECKPOINT").unwrap();
    }
    for statement in ["DELETE FROM t WHERE n < 200", "VACUUM t", "DROP TABLE other"] {
        client.batch_execute(statement).unwrap();
    }
    insert_batch(&mut client, 0).unwrap();
    disk.fill();
    assert_stops_cleanly_with(&mut server, (batches - 1) * 100);
}
