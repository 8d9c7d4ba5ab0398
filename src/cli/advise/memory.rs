//! What each memory limit would buy.

use std::fmt;
use std::time::SystemTime;

use serde::Serialize;

use super::bar;
use crate::cli::connect::{Client, Row};
use crate::cli::gauges::round_sizes;
use crate::cli::output;
use crate::error::{Result, SqlState};
use crate::sizing::{approximate_size, format_size};

/// A share of the statements' time that is worth speaking of.
const NOTABLE_SHARE: f64 = 0.01;
/// A load whose misses could cost no more than this share of the peak's is a lull.
const LULL: f64 = 0.05;
/// Figures that are older than so many seconds are not called the present ones.
const FRESH_SECONDS: u64 = 10;
const MOST_ROWS: usize = 12;
const BAR_COLUMNS: usize = 12;

/// The rows of `pg_memory_advice`.
#[derive(Default, Serialize)]
pub struct MemoryAdvice(Vec<LimitRow>);

#[derive(Serialize)]
struct LimitRow {
    period: String,
    age_seconds: u64,
    is_present: bool,
    memory_limit_bytes: u64,
    pool_size_bytes: u64,
    reads_per_second: f64,
    disk_reads_per_second: f64,
    writes_per_second: f64,
    miss_ms_per_second: f64,
    miss_time_share: f64,
}

impl LimitRow {
    fn read(row: &Row) -> Result<Self> {
        let age = row.get::<SystemTime>("asked_at")?.duration_since(row.get("measured_at")?);
        Ok(Self {
            period: row.get("period")?,
            age_seconds: age.unwrap_or_default().as_secs(),
            is_present: row.get("is_present")?,
            memory_limit_bytes: row.get("memory_limit")?,
            pool_size_bytes: row.get("pool_size")?,
            reads_per_second: row.get("reads_per_second")?,
            disk_reads_per_second: row.get("disk_reads_per_second")?,
            writes_per_second: row.get("writes_per_second")?,
            miss_ms_per_second: row.get("miss_ms_per_second")?,
            miss_time_share: row.get("miss_time_share")?,
        })
    }

    fn limit(&self) -> String {
        approximate_size(self.memory_limit_bytes)
    }

    fn share(&self) -> String {
        format!("{:.0}%", self.miss_time_share * 100.0)
    }

    fn saves_notably_on(&self, other: &Self) -> bool {
        self.miss_time_share + NOTABLE_SHARE <= other.miss_time_share
    }

    fn cells(&self) -> String {
        let (pool, reads) = (format_size(self.pool_size_bytes), self.disk_reads_per_second.round());
        let (reads, share) = (output::count(reads as u64), self.share());
        format!("{pool:>8}{reads:>14}{share:>6} {}", bar(self.miss_time_share, BAR_COLUMNS))
    }
}

/// The rows of one period.
struct Load<'a> {
    present: &'a LimitRow,
    /// From the least limit up.
    limits: Vec<&'a LimitRow>,
}

impl Load<'_> {
    fn age(&self) -> String {
        output::age(self.present.age_seconds)
    }

    fn at(&self, limit_bytes: u64) -> Option<&LimitRow> {
        self.limits.iter().copied().find(|row| row.memory_limit_bytes == limit_bytes)
    }

    fn worst_cost(&self) -> f64 {
        self.limits.iter().map(|row| row.miss_ms_per_second).fold(0.0, f64::max)
    }

    /// The least limit that keeps the load off the disk or, if the present one does, that saves the rest.
    fn better(&self) -> Option<&LimitRow> {
        let (present, best) = (self.present, *self.limits.last()?);
        let avoidable = present.disk_reads_per_second - best.disk_reads_per_second;
        let is_off_disk = |row: &&LimitRow| {
            row.disk_reads_per_second - best.disk_reads_per_second <= avoidable / 20.0
        };
        let higher = || {
            self.limits
                .iter()
                .copied()
                .filter(|row| row.memory_limit_bytes >= present.memory_limit_bytes)
        };
        let steps = [higher().find(is_off_disk), higher().find(|row| !best.saves_notably_on(row))];
        steps.into_iter().flatten().find(|row| row.saves_notably_on(present))
    }

    /// The least limit down to which the misses cost less than twice as much as now.
    fn least_harmless(&self) -> Option<&LimitRow> {
        let present = self.present;
        let is_double = |row: &LimitRow| {
            row.memory_limit_bytes < present.memory_limit_bytes
                && row.miss_ms_per_second >= 2.0 * present.miss_ms_per_second
                && present.saves_notably_on(row)
        };
        self.limits.get(self.limits.iter().rposition(|row| is_double(row))? + 1).copied()
    }

    /// `when` is empty, or leads up to the subject.
    fn sentence(&self, when: &str) -> String {
        let present = self.present;
        let has_writes = present.writes_per_second > present.reads_per_second / 10.0;
        let reads = if when.is_empty() { "Reads" } else { "reads" };
        let writes = if has_writes { " and writes" } else { "" };
        let more = match self.better() {
            Some(row) if row.memory_limit_bytes == present.memory_limit_bytes => {
                format!(
                    "With a pool of {} they would cost {}",
                    format_size(row.pool_size_bytes),
                    row.share()
                )
            }
            Some(row) => format!("With a limit of {} they would cost {}", row.limit(), row.share()),
            None => "More memory would not help".to_owned(),
        };
        let less = self.least_harmless().map_or(String::new(), |row| {
            let harm =
                if present.miss_time_share < NOTABLE_SHARE { "begin to count" } else { "double" };
            format!("; below {} they {harm}", row.limit())
        });
        format!("{when}{reads}{writes} cost {} of query time. {more}{less}.", present.share())
    }
}

impl MemoryAdvice {
    /// Empty if the server is too old to have the view.
    pub fn read(client: &mut Client) -> Result<Self> {
        let sql = "SELECT *, now() AS asked_at FROM pg_memory_advice ORDER BY memory_limit";
        let rows = match client.query(sql, &[]) {
            Err(error) if error.code == SqlState::UNDEFINED_TABLE => Vec::new(),
            rows => rows?,
        };
        rows.iter().map(LimitRow::read).collect::<Result<_>>().map(Self)
    }

    /// `None` if there has been no load.
    pub fn age_of_last_load(&self) -> Option<String> {
        self.load("now").or(self.load("day")).map(|load| load.age())
    }

    /// The pool that the day's peak would be given under the present limit, and how long ago that was.
    pub fn pool_at_peak(&self) -> Option<(u64, String)> {
        let peak = self.load("day")?;
        Some((peak.at(peak.present.memory_limit_bytes)?.pool_size_bytes, peak.age()))
    }

    fn load(&self, period: &str) -> Option<Load<'_>> {
        let (present, limits): (Vec<_>, _) =
            self.0.iter().filter(|row| row.period == period).partition(|row| row.is_present);
        Some(Load { present: present.first()?, limits })
    }
}

/// The present limit, those that the sentence names, and round ones up to where more memory changes nothing.
fn shown_limits(leading: &Load, all: &[&Load]) -> Vec<u64> {
    let enough = |load: &&Load| {
        let best = load.limits.last()?;
        load.limits.iter().find(|row| !best.saves_notably_on(row)).map(|row| row.memory_limit_bytes)
    };
    let most = all.iter().filter_map(enough).max().unwrap_or(0).saturating_mul(3) / 2;
    let named = [Some(leading.present), leading.better(), leading.least_harmless()];
    let mut limits = Vec::from_iter(named.into_iter().flatten().map(|row| row.memory_limit_bytes));
    let round =
        round_sizes().take_while(|&limit| limit <= most).filter(|&it| leading.at(it).is_some());
    let round = Vec::from_iter(round);
    limits.extend(round.iter().filter(|limit| round.len() <= MOST_ROWS || limit.is_power_of_two()));
    limits.sort();
    limits.dedup();
    limits
}

impl fmt::Display for MemoryAdvice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (now, peak) = (self.load("now"), self.load("day"));
        let is_lull =
            |now: &&Load| peak.as_ref().is_some_and(|it| now.worst_cost() < it.worst_cost() * LULL);
        let (leading, when) = match (now.as_ref().filter(|now| !is_lull(now)), &peak) {
            (Some(now), _) if now.present.age_seconds <= FRESH_SECONDS => (now, String::new()),
            (Some(now), _) => (now, format!("Under the last load, {} ago, ", now.age())),
            (None, Some(peak)) => (peak, format!("At the day's peak, {} ago, ", peak.age())),
            (None, None) => return Ok(()),
        };
        writeln!(f, "{}\n", leading.sentence(&when))?;

        let titled = [("last load", &now), ("day's peak", &peak)];
        let (titles, loads): (Vec<_>, Vec<_>) =
            titled.into_iter().filter_map(|(title, load)| Some((title, load.as_ref()?))).unzip();
        let width = 29 + BAR_COLUMNS;
        let mut line = |first: &str, cells: &mut dyn Iterator<Item = String>, mark: &str| {
            let cells: String = cells.map(|cell| format!("{cell:width$}")).collect();
            writeln!(f, "{}", format!("{first:>9}{cells}{mark}").trim_end())
        };
        line(
            "",
            &mut titles
                .iter()
                .zip(&loads)
                .map(|(title, load)| format!("    {title}, {} ago", load.age())),
            "",
        )?;
        line("limit", &mut loads.iter().map(|_| "    pool  disk reads/s  time".to_owned()), "")?;
        for limit in shown_limits(leading, &loads) {
            let mut cells =
                loads.iter().map(|load| load.at(limit).map_or(String::new(), LimitRow::cells));
            let mark = if limit == leading.present.memory_limit_bytes { " < now" } else { "" };
            line(&approximate_size(limit), &mut cells, mark)?;
        }
        write!(
            f,
            "\nEach limit has the pool that autosize would choose. Time is the share of query time that misses cost."
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Under a limit of 4GB, with the costs in ms at 1, 2, 3, 4, 6 and 8GB, beside 1000 of other work.
    fn rows(period: &str, age_seconds: u64, costs: [u32; 6]) -> Vec<LimitRow> {
        let row = |is_present, gigabytes: u64, cost: u32| LimitRow {
            period: period.to_owned(),
            age_seconds,
            is_present,
            memory_limit_bytes: gigabytes << 30,
            pool_size_bytes: gigabytes << 28,
            reads_per_second: 5.0 * f64::from(cost),
            disk_reads_per_second: 5.0 * f64::from(cost),
            writes_per_second: 0.0,
            miss_ms_per_second: cost.into(),
            miss_time_share: f64::from(cost) / f64::from(cost + 1000),
        };
        let limits =
            [1, 2, 3, 4, 6, 8].into_iter().zip(costs).map(|(limit, cost)| row(false, limit, cost));
        limits.chain([row(true, 4, costs[3])]).collect()
    }

    fn advice(now: [u32; 6], age_seconds: u64) -> String {
        let periods =
            [rows("now", age_seconds, now), rows("day", 7200, [3000, 2000, 1500, 1000, 250, 0])];
        MemoryAdvice(periods.into_iter().flatten().collect()).to_string()
    }

    #[test]
    fn it_opens_with_what_more_and_less_memory_would_do_and_draws_now_beside_the_peak() {
        let text = advice([2000, 1000, 700, 450, 20, 18], 1);
        let expected = "\
Reads cost 31% of query time. With a limit of 6GB they would cost 2%; below 3GB they double.

             last load, 1 s ago                       day's peak, 2 h ago
    limit    pool  disk reads/s  time                 pool  disk reads/s  time
      1GB   256MB        10,000   67% ████████       256MB        15,000   75% █████████
      2GB   512MB         5,000   50% ██████         512MB        10,000   67% ████████
      3GB   768MB         3,500   41% █████          768MB         7,500   60% ███████▎
      4GB     1GB         2,250   31% ███▊             1GB         5,000   50% ██████       < now
";
        assert!(text.starts_with(expected), "{text}");
    }

    #[test]
    fn old_figures_give_their_age_and_a_lull_gives_way_to_the_peak() {
        for (now, opening) in [
            (
                [900, 300, 0, 0, 0, 0],
                "Under the last load, 5 min ago, reads cost 0% of query time. More memory would not help; below 3GB they begin to count.",
            ),
            (
                [1, 0, 0, 0, 0, 0],
                "At the day's peak, 2 h ago, reads cost 50% of query time. With a limit of 8GB they would cost 0%; below 3GB they double.",
            ),
        ] {
            assert_eq!(advice(now, 300).lines().next(), Some(opening));
        }
    }
}
