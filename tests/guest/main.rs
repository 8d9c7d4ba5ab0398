//! The server on other kernels and under real cgroups, in emulated guests.
//!
//! `.ci/install-guests` installs what they need, and `cargo test --features faults --test guest` runs them.

mod autosize;
mod extension;
mod hugetlb;
mod kubernetes;
mod limits;
mod swap;
mod transparent;

use elasticbuf_harness::guest::Cgroup;
use elasticbuf_harness::{Server, Sql, stdout_of};
use postgres::Client;

const MB: u64 = 1 << 20;

fn resize_to(megabytes: u64) -> String {
    format!("SELECT pg_resize_shared_buffers('{megabytes}MB')")
}

/// The message of a grow that must be refused for lack of memory.
#[track_caller]
fn refusal(admin: &mut Client, megabytes: u64) -> String {
    let before = admin.value("SHOW shared_buffers");
    let error = admin.error(&resize_to(megabytes));
    assert_eq!(error.code().code(), "53200", "{error}");
    assert_eq!(admin.value("SHOW shared_buffers"), before);
    error.message().to_owned()
}

/// What a server with these settings says as it refuses to start in the cgroup.
fn refusal_to_start(cgroup: &Cgroup, settings: &[&str]) -> String {
    let output = cgroup.enter(&Server::stopped(settings).serve()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

fn status(server: &Server) -> String {
    stdout_of(server.client(env!("CARGO_BIN_EXE_elasticbuf")).arg("status").output().unwrap())
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}
