//! Private memory that is taken all at once, in a cgroup that a server runs in.

use std::io::Read;
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use postgres::NoTls;
use postgres::error::SqlState;

use super::Cgroup;
use crate::processes::is_busy;
use crate::{Instance, Sql};

/// Longer than a session waits for the pool to make room.
const SETTLED: Duration = Duration::from_millis(2200);
/// Long enough for the peak to be seen.
const HELD: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Burst {
    FewSessions,
    ManySessions,
    SortAndHash,
    /// On the table that [`Burst::TABLE`] makes, beside a few sessions.
    IndexBuild,
    OtherProcess,
}

/// What the cgroup went through.
pub struct Aftermath {
    pub kills: u64,
    /// The most that was seen to be in use, beside the pool and the kernel's cache.
    pub private_bytes: u64,
    pub time_to_peak: Duration,
}

impl Burst {
    pub const ALL: [Self; 5] = [
        Self::FewSessions,
        Self::ManySessions,
        Self::SortAndHash,
        Self::IndexBuild,
        Self::OtherProcess,
    ];

    /// About 30MB of keys.
    pub const TABLE: &str = "CREATE TABLE keys (key text);
        INSERT INTO keys SELECT (id * 7919 % 100003)::text || repeat('x', 280) FROM generate_series(1, 100000) AS id";

    /// Each is for a session of its own. Together they build values of so many megabytes, of which a host
    /// may hold several copies.
    fn statements(self, megabytes: u64) -> Vec<String> {
        let strings = |sessions: u64, megabytes: u64| {
            let string = format!("repeat(repeat('x', 100000), {})", megabytes * 10 / sessions);
            vec![
                format!(
                    "SELECT length(s), pg_sleep(600) FROM (SELECT {string} AS s OFFSET 0) AS it"
                );
                sessions as usize
            ]
        };
        match self {
            Self::FewSessions => strings(6, megabytes),
            Self::ManySessions => strings(16, megabytes),
            Self::SortAndHash => ["", "DISTINCT"].into_iter().zip(["ORDER BY 1", ""]).map(|(distinct, order)| {
                let rows = format!("generate_series(1, {}) AS id", megabytes * 10 / 2);
                format!(
                    "SET work_mem = '1GB'; SELECT pg_sleep(600), length(s) FROM (
                         SELECT {distinct} id::text || repeat('x', 100000) AS s FROM {rows} {order} OFFSET 0
                     ) AS it LIMIT 1"
                )
            }).collect(),
            Self::IndexBuild => {
                // The server has no maintenance_work_mem.
                let build = "SELECT set_config(name, '1GB', false) FROM pg_settings WHERE name IN ('work_mem', 'maintenance_work_mem');
                             BEGIN; CREATE INDEX ON keys (key); ROLLBACK";
                [strings(6, megabytes), vec![build.to_owned()]].concat()
            }
            Self::OtherProcess => Vec::new(),
        }
    }

    /// Every session keeps its memory until all have theirs, so that the peak does not depend on timing.
    /// A statement may fail only if something was killed.
    pub fn strike(self, megabytes: u64, instance: &Instance, cgroup: &Cgroup) -> Aftermath {
        self.strike_over(Duration::ZERO, megabytes, instance, cgroup)
    }

    /// The same, with the starts of its parts spread over `span`.
    pub fn strike_over(
        self,
        span: Duration,
        megabytes: u64,
        instance: &Instance,
        cgroup: &Cgroup,
    ) -> Aftermath {
        let statements = self.statements(megabytes);
        let pause = span / statements.len().max(1) as u32;
        let mut sessions = Vec::from_iter(statements.iter().map(|sql| (instance.connect(), sql)));
        let backends = Vec::from_iter(sessions.iter_mut().map(|(session, _)| {
            (session.number("SELECT pg_backend_pid()") as u32, session.cancel_token())
        }));
        let mut busy_at = Instant::now();
        let (started, kills_before) = (Instant::now(), cgroup.oom_kills());
        let mut aftermath = Aftermath { kills: 0, private_bytes: 0, time_to_peak: Duration::ZERO };
        let errors = thread::scope(|scope| {
            let mut threads =
                Vec::from_iter((0..).zip(sessions).map(|(turn, (mut session, sql))| {
                    scope.spawn(move || {
                        thread::sleep(pause * turn);
                        match session.batch_execute(sql) {
                            Err(error) if error.code() != Some(&SqlState::QUERY_CANCELED) => {
                                Err(format!("{sql}: {error:?}"))
                            }
                            _ => Ok(()),
                        }
                    })
                }));
            threads.extend(
                (self == Self::OtherProcess)
                    .then(|| scope.spawn(|| fill_memory(span, megabytes, cgroup))),
            );
            while !threads.iter().all(|thread| thread.is_finished()) {
                let private_bytes = cgroup.stat("anon") + cgroup.stat("kernel");
                if private_bytes > aftermath.private_bytes + aftermath.private_bytes / 50 {
                    (aftermath.private_bytes, aftermath.time_to_peak) =
                        (private_bytes, started.elapsed());
                }
                if started.elapsed() < span || backends.iter().any(|&(pid, _)| is_busy(pid)) {
                    busy_at = Instant::now();
                } else if busy_at.elapsed() > SETTLED {
                    backends.iter().for_each(|(_, token)| _ = token.cancel_query(NoTls));
                    busy_at = Instant::now();
                }
                thread::sleep(Duration::from_millis(50));
            }
            Vec::from_iter(threads.into_iter().filter_map(|thread| thread.join().unwrap().err()))
        });
        aftermath.kills = cgroup.oom_kills() - kills_before;
        assert!(errors.is_empty() || aftermath.kills > 0, "{errors:?}");
        aftermath
    }
}

/// Each `dd` takes its part as fast as the kernel can give it, and keeps it while its output is unread.
fn fill_memory(span: Duration, megabytes: u64, cgroup: &Cgroup) -> Result<(), String> {
    let parts = if span.is_zero() { 1 } else { 16 };
    let mut dd = Command::new("dd");
    dd.args(["if=/dev/zero", "count=1", &format!("bs={}K", megabytes * 1024 / u64::from(parts))]);
    let mut children = Vec::from_iter((0..parts).map(|_| {
        thread::sleep(span / parts);
        cgroup.enter(&dd).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap()
    }));
    let filled =
        children.iter_mut().try_for_each(|dd| dd.stdout.as_mut().unwrap().read_exact(&mut [0]));
    thread::sleep(HELD);
    for mut dd in children {
        dd.kill().and_then(|()| dd.wait()).unwrap();
    }
    filled.map_err(|cause| format!("dd has ended: {cause}"))
}
