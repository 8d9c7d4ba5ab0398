//! `pg_elasticbuf`, beside the same PostgreSQL without it.

pub mod beside_plain;
pub mod resize;

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use elasticbuf_harness::{Sql, processor_nanoseconds, stdout_of, wait_until};

use crate::postgresql;
use crate::subject::Subject;

pub const PRELOAD: &str = "shared_preload_libraries=pg_elasticbuf";

/// Nothing but the load may read or write pages.
const QUIET: [&str; 3] = ["max_wal_size=16GB", "checkpoint_timeout=1h", "autovacuum=off"];

pub fn is_installed() -> bool {
    let output = Command::new(postgresql().join("pg_config")).arg("--pkglibdir").output();
    Path::new(stdout_of(output.unwrap()).trim()).join("pg_elasticbuf.so").exists()
}

/// One PostgreSQL with pgbench's tables at scale 100, which starts with the extension or without.
pub struct Extension(Subject);

impl Extension {
    /// `None` if the extension is not installed.
    pub fn load() -> Option<Self> {
        is_installed().then(|| {
            let mut subject = Subject::postgresql(&[&[PRELOAD], &QUIET[..]].concat());
            subject.admin.run("CREATE EXTENSION pg_elasticbuf");
            Self(subject.with_accounts(100))
        })
    }

    fn restart_plain(&mut self, size: &str, more: &[&str]) -> &mut Subject {
        self.0.restart(&[&[&*format!("shared_buffers={size}")], &QUIET[..], more].concat());
        &mut self.0
    }

    fn restart(&mut self, size: &str, ceiling: &str, more: &[&str]) -> &mut Subject {
        let ceiling = format!("elasticbuf.max_shared_buffers={ceiling}");
        self.restart_plain(size, &[&[PRELOAD, &ceiling], more].concat())
    }
}

/// Returns the resizer's pid, once it has done what it had to, such as making huge pages.
fn idle_resizer(subject: &Subject) -> u32 {
    let resizer = subject.background_process("elasticbuf resizer");
    let milliseconds = || processor_nanoseconds(resizer).unwrap() / 1_000_000;
    wait_until("the resizer to rest", || {
        let before = milliseconds();
        sleep(Duration::from_millis(200));
        milliseconds() - before <= 2
    });
    resizer
}
