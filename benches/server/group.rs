//! Servers that share a budget.
//!
//! Each has 150MB of accounts with their index, so its peak is a pool of 160MB.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::{Instance, Sql};
use tempfile::TempDir;

use crate::load::Script;
use crate::subject::{POSTGRESQL, Subject};
use crate::{Options, extension};

const SCALE: u32 = 10;
const ACCOUNTS: u32 = SCALE * 100_000;
const PEAK_MB: u32 = 160;
/// 45% of three peaks.
const BUDGET_MB: u32 = 3 * PEAK_MB * 45 / 100;
/// The memory has followed the load once the busy member has this much.
const FOLLOWED_MB: i64 = 140;

/// Lookups of the first so many accounts, all equally likely.
#[derive(Clone, Copy)]
struct Lookups {
    accounts: u32,
    /// `None` is as fast as 8 clients can.
    per_second: Option<u32>,
}

impl Lookups {
    /// Returns the transactions a second.
    fn run(self, member: &Instance, seconds: u32) -> f64 {
        let rate = self.per_second.map(|rate| rate.to_string());
        let mut options = vec!["-M", "prepared"];
        options.extend(rate.iter().flat_map(|rate| ["-c", "1", "-j", "1", "-R", rate]));
        Script::Lookups(&format!("random(1, {})", self.accounts)).run(member, seconds, &options)
    }
}

struct Group {
    members: Vec<Subject>,
    directory: TempDir,
}

struct Peak {
    /// Of all members together.
    per_second: f64,
    followed_seconds: f64,
    largest_sum_mb: f64,
}

impl Group {
    fn new(members: impl IntoIterator<Item = Subject>) -> Self {
        let directory = tempfile::tempdir().unwrap();
        // PostgreSQL may run as another user.
        fs::set_permissions(directory.path(), Permissions::from_mode(0o1777)).unwrap();
        Self { members: members.into_iter().map(|it| it.with_accounts(SCALE)).collect(), directory }
    }

    /// As one group, or else each at a fixed size. Only elasticbuf can have the latter.
    fn restart(&mut self, fixed_mb: Option<u32>, direct_io: bool) {
        self.members.iter_mut().for_each(Subject::shut_down);
        let shared = match fixed_mb {
            Some(size) => vec![format!("shared_buffers={size}MB")],
            None => vec![
                "shared_buffers=32MB".to_owned(),
                "autosize=on".to_owned(),
                "autosize_min=16MB".to_owned(),
                "autosize_shrink_delay=1h".to_owned(),
                format!("autosize_group={}", self.directory.path().display()),
                format!("autosize_group_memory={BUDGET_MB}MB"),
            ],
        };
        let direct_io = format!("direct_io={direct_io}");
        for member in &mut self.members {
            let (prefix, own) = match member.name {
                POSTGRESQL => ("elasticbuf.", vec![extension::PRELOAD, "shared_buffers=512MB"]),
                _ => ("", vec![&*direct_io]),
            };
            let shared: Vec<_> = shared.iter().map(|it| format!("{prefix}{it}")).collect();
            member.restart(&shared.iter().map(String::as_str).chain(own).collect::<Vec<_>>());
        }
    }

    /// The member `busy` gets the first load, and the others the second.
    fn peak(&self, busy: usize, [high, low]: [Lookups; 2], seconds: u32) -> Peak {
        let mut sessions: Vec<_> = self.members.iter().map(|member| member.connect()).collect();
        let (started, mut followed, mut largest_sum_mb) = (Instant::now(), None, 0);
        let per_second = thread::scope(|scope| {
            let mut loads = Vec::new();
            for (at, member) in self.members.iter().enumerate() {
                let (member, load): (&Instance, _) = (member, if at == busy { high } else { low });
                loads.push(scope.spawn(move || load.run(member, seconds)));
            }
            while !loads.iter().all(|load| load.is_finished()) {
                let size = "SELECT size / 1048576 FROM pg_stat_autosize";
                let sizes: Vec<_> = sessions.iter_mut().map(|it| it.number(size)).collect();
                if sizes[busy] >= FOLLOWED_MB {
                    followed.get_or_insert(started.elapsed().as_secs_f64());
                }
                largest_sum_mb = largest_sum_mb.max(sizes.iter().sum());
                sleep(Duration::from_millis(250));
            }
            loads.into_iter().map(|load| load.join().unwrap()).sum()
        });
        let followed_seconds = followed.unwrap_or(f64::INFINITY);
        Peak { per_second, followed_seconds, largest_sum_mb: largest_sum_mb as f64 }
    }
}

/// The member that loses the load keeps a tenth of it, on all its accounts, so it still wants its memory.
pub fn follow(options: &Options, figures: &mut Figures) {
    if !extension::is_installed() {
        return println!("pg_elasticbuf is not installed");
    }
    let mut postgresql = Subject::postgresql(&[extension::PRELOAD]);
    postgresql.admin.run("CREATE EXTENSION pg_elasticbuf");
    let mut group = Group::new([Subject::server(options, &[]), postgresql]);
    let loads = [4000, 400].map(|rate| Lookups { accounts: ACCOUNTS, per_second: Some(rate) });
    group.restart(None, false);
    for turn in 0..2 + 2 * options.rounds {
        let peak = group.peak(turn % 2, loads, 3 * options.seconds);
        let row =
            if turn < 2 { "A load that the member has never had" } else { "A load that returns" };
        figures.add_in(
            &format!("To {}", group.members[turn % 2].name),
            row,
            peak.followed_seconds,
            "s",
        );
    }
}

/// A peak lasts ten throughput rounds in the group. At a fixed size nothing changes within one, so
/// there it lasts two.
pub fn peaks(options: &Options, figures: &mut Figures) {
    let mut group = Group::new([(); 3].map(|()| Subject::server(options, &[])));
    let loads = [(ACCOUNTS, None), (ACCOUNTS / 20, Some(200))]
        .map(|(accounts, per_second)| Lookups { accounts, per_second });
    let mut turns = |fixed_mb, length| {
        group.restart(fixed_mb, true);
        // The turn before: a fixed pool is warm, and the group's memory is with the last member.
        [options.seconds, length * options.seconds]
            .map(|seconds| [0, 1, 2].map(|busy| group.peak(busy, loads, seconds)))
    };
    let [[_, all], [_, shared], [_, equal]] =
        [turns(Some(BUDGET_MB), 2), turns(None, 10), turns(Some(BUDGET_MB / 3), 2)];
    let rate = |peaks: &[Peak]| peaks.iter().map(|peak| peak.per_second).sum::<f64>();
    let over = |fixed| 100.0 * rate(&shared) / rate(fixed);
    figures.add("Transactions, over each having all the budget", over(&all), "%");
    figures.add("Over fixed equal shares", over(&equal), "%");
    for peak in &shared {
        figures.add("Until the memory has followed", peak.followed_seconds, "s");
        figures.add("Largest sum of the sizes", peak.largest_sum_mb, "MB");
    }
}
