//! Reads and changes the state of the whole guest. Nothing here will change the host.

use std::process::Command;

use super::is_in_guest;
use crate::{field, stdout_of};

/// Runs a line of busybox's shell, which must succeed.
#[track_caller]
pub fn shell(line: &str) -> String {
    assert!(is_in_guest(), "this would change the host: {line}");
    stdout_of(Command::new("sh").args(["-ec", line]).output().unwrap())
}

/// A change to the guest that is undone when this is dropped.
#[must_use]
pub struct Restore(String);

impl Restore {
    /// Runs the shell line `change` now, and `undo` later.
    #[track_caller]
    pub fn shell(change: &str, undo: &str) -> Self {
        shell(change);
        Self(undo.to_owned())
    }

    /// Sets a parameter such as `vm.nr_hugepages`.
    #[track_caller]
    pub fn sysctl(name: &str, value: u64) -> Self {
        let before = shell(&format!("sysctl -n {name}"));
        Self::shell(&format!("sysctl -w {name}={value}"), &format!("sysctl -w {name}={before}"))
    }
}

impl Drop for Restore {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            shell(&self.0);
        }
    }
}

/// A size from `/proc/meminfo`, in bytes.
#[track_caller]
pub fn meminfo(name: &str) -> u64 {
    field("/proc/meminfo", &format!("{name}:")) << 10
}
