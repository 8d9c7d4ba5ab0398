//! Finding, reading and signalling a server's processes.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// The state and the parent of a process.
fn stat(pid: u32) -> Option<(String, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(')')?.1.split_whitespace();
    Some((fields.next()?.to_owned(), fields.next()?.parse().ok()?))
}

pub fn children_of(parent: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap();
    let pids = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| stat(pid).is_some_and(|(_, its_parent)| its_parent == parent)).collect()
}

pub fn is_running(pid: u32) -> bool {
    stat(pid).is_some_and(|(state, _)| state != "Z")
}

pub fn is_stopped(pid: u32) -> bool {
    stat(pid).is_some_and(|(state, _)| state == "T")
}

/// It is on a processor, or waits for one or for the disk.
pub fn is_busy(pid: u32) -> bool {
    stat(pid).is_some_and(|(state, _)| state == "R" || state == "D")
}

/// Signals a process, if it is still there.
pub fn signal(pid: u32, signal: Signal) {
    assert!(pid > 1, "{pid} is not a server process");
    let _ = kill(Pid::from_raw(pid as i32), signal);
}

/// The number that follows the word `name` at the start of a line, in a file of the kernel's.
#[track_caller]
pub fn field(path: &str, name: &str) -> u64 {
    try_field(path, name).unwrap_or_else(|| panic!("{path} has no {name}"))
}

/// As [`field`], for the file of a process that may have ended.
pub fn try_field(path: &str, name: &str) -> Option<u64> {
    fs::read_to_string(path).ok()?.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

/// The processor time that a process has had. `None` if it has ended.
pub fn processor_nanoseconds(pid: u32) -> Option<u64> {
    fs::read_to_string(format!("/proc/{pid}/schedstat")).ok()?.split(' ').next()?.parse().ok()
}
