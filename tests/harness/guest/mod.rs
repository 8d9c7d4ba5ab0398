//! Runs a piece of this program in an emulated guest, on another kernel and with no network.
//!
//! The guest's disk holds this very executable and the server, under the paths that they have on
//! the host. So code that runs there is ordinary Rust, and can use all of this crate.

mod burst;
mod cgroup;
mod disk;
pub mod kubernetes;
mod qemu;
mod system;

use std::path::Path;
use std::{env, fs, thread};

use parking_lot::Mutex;

pub use self::burst::{Aftermath, Burst};
pub use self::cgroup::Cgroup;
pub use self::disk::Contents;
use self::kubernetes::{Database, Kubernetes};
pub use self::qemu::{Guest, Linux};
pub use self::system::{Restore, meminfo, shell};
use crate::{Cluster, Server, pg_programs};

/// The kernels that every case should hold on, with cgroup v2.
pub const BOTH: &[Linux] = &[Linux::V6_1, Linux::V6_12];

/// Its lock also keeps two guests from running at once.
static IDLE: Mutex<Vec<Guest>> = Mutex::new(Vec::new());

pub fn is_in_guest() -> bool {
    env::var_os("ELASTICBUF_IN_GUEST").is_some()
}

/// The body of a `#[test]`. On the host it runs that test again in each guest, where it calls `case`.
///
/// A guest boots once and takes one case at a time, so a case must put back what it changes. A
/// guest in which a case has failed is not used again.
pub fn in_guests(kernels: &[Linux], case: impl FnOnce()) {
    if is_in_guest() {
        return case();
    }
    let mut idle = IDLE.lock();
    for &linux in kernels {
        let booted = idle.iter().position(|guest| guest.linux() == linux);
        let mut guest = booted.map_or_else(
            || Guest::boot(linux, Contents::default()),
            |index| idle.swap_remove(index),
        );
        run_this_test(&mut guest);
        idle.push(guest);
    }
}

/// As [`in_guests`], for a case that needs more data than a guest can make in good time. `fill` runs on
/// the host. `case` gets a stopped server with that data, in a guest of its own.
pub fn in_guest_with_data(linux: Linux, fill: impl FnOnce(&Server), case: impl FnOnce(Server)) {
    if is_in_guest() {
        return case(server_on_the_data());
    }
    let mut server = Server::start_with(&["fsync=off"]);
    fill(&server);
    server.shut_down();
    let _alone = IDLE.lock();
    let contents = Contents { data: Some(&server.data_dir()), postgresql: None };
    run_this_test(&mut Guest::boot(linux, contents));
}

/// As [`in_guest_with_data`], for the last PostgreSQL in `ELASTICBUF_PG_BIN`, in which the extension
/// must be installed. `lines` go into its `postgresql.conf`.
pub fn in_guests_with_cluster(
    kernels: &[Linux],
    lines: &str,
    fill: impl FnOnce(&Cluster),
    case: impl FnOnce(Cluster),
) {
    if is_in_guest() {
        return case(cluster_on_the_data());
    }
    let postgres = pg_programs("postgres").pop().unwrap();
    let mut cluster = Cluster::start(postgres.parent().unwrap(), lines);
    fill(&cluster);
    cluster.shut_down();
    let _alone = IDLE.lock();
    let contents = Contents { data: Some(&cluster.data_dir()), postgresql: Some(cluster.bin()) };
    kernels.iter().for_each(|&linux| run_this_test(&mut Guest::boot(linux, contents)));
}

/// In a guest whose [`Contents`] had a server's data. It is stopped.
pub fn server_on_the_data() -> Server {
    let server = Server::stopped(&[]);
    fs::rename("/data", server.data_dir()).unwrap();
    server
}

/// The same for PostgreSQL.
pub fn cluster_on_the_data() -> Cluster {
    let cluster = Cluster::without_data(&Path::new(disk::POSTGRESQL).read_link().unwrap());
    fs::rename("/data", cluster.data_dir()).unwrap();
    // The guest has neither time zone files nor LLVM.
    cluster.configure("timezone = GMT\nlog_timezone = GMT\njit = off");
    cluster
}

/// As [`in_guests`], in a guest of its own that runs Kubernetes. The volume of each of the `databases`
/// starts with a table of `pages` pages, or is empty if that is `None`.
pub fn in_guest_with_kubernetes(
    databases: &[Database],
    pages: Option<u64>,
    case: impl FnOnce(&Kubernetes),
) {
    if is_in_guest() {
        return case(&Kubernetes::start());
    }
    let _alone = IDLE.lock();
    run_this_test(&mut kubernetes::boot(databases, pages));
}

fn run_this_test(guest: &mut Guest) {
    let test = thread::current().name().expect("a test's thread has its name").to_owned();
    let output =
        guest.run_self(&["--exact", &test, "--include-ignored", "--nocapture", "--color=never"]);
    // A name that matched no test would pass too.
    assert!(output.contains("1 passed"), "{test} did not run on {:?}", guest.linux());
}
