//! Autosize's state and its group: reading them from the server's views, and printing them.

use std::fmt;

use serde::Serialize;

use super::advise::MemoryAdvice;
use super::connect::{Client, Row};
use super::gauges::setting;
use super::output;
use crate::error::Result;
use crate::sizing::{AutosizeState, approximate_size, format_size};

/// The row of `pg_stat_autosize`.
#[derive(Clone, Serialize)]
pub struct AutosizeRow {
    pub state: String,
    #[serde(skip)]
    pub size_bytes: u64,
    pub memory_limit_bytes: u64,
    pub limit_source: String,
    pub wanted_size_bytes: Option<u64>,
    pub hit_ratio_gain: Option<f64>,
    pub reads_saved_per_second: Option<f64>,
    pub wanted_limit_bytes: Option<u64>,
}

impl AutosizeRow {
    /// `None` if the server is too old to have the view.
    pub fn read(client: &mut Client) -> Result<Option<Self>> {
        if setting(client, "autosize_group_memory")?.is_none() {
            return Ok(None);
        }
        let row = client.row("SELECT * FROM pg_stat_autosize", &[])?;
        Ok(Some(Self {
            state: row.get("state")?,
            size_bytes: row.get("size")?,
            memory_limit_bytes: row.get("memory_limit")?,
            limit_source: row.get("limit_source")?,
            wanted_size_bytes: row.get("wanted_size")?,
            hit_ratio_gain: row.get("hit_ratio_gain")?,
            reads_saved_per_second: row.get("reads_saved_per_second")?,
            wanted_limit_bytes: if row.has("wanted_limit") {
                row.get("wanted_limit")?
            } else {
                None
            },
        }))
    }

    /// The state, and the way out of a pause.
    pub fn state_text(&self) -> String {
        match AutosizeState::from_name(&self.state) {
            Some(AutosizeState::Paused) => {
                "paused by a manual resize; SELECT pg_reload_conf() resumes it".to_owned()
            }
            _ => output::printable(&self.state),
        }
    }

    pub fn limit_text(&self) -> String {
        let source = match self.limit_source.as_str() {
            "machine" => "the machine".to_owned(),
            source => output::printable(source),
        };
        format!("{} from {source}", approximate_size(self.memory_limit_bytes))
    }

    /// The lines on what it wants, which `status` and `advise` both have. None while it is off.
    pub fn wishes(&self, advice: &MemoryAdvice) -> Vec<String> {
        let Some(size) = self.wanted_text() else { return Vec::new() };
        let limit =
            self.wanted_limit_bytes.map(|it| format!("limit wanted    {}", approximate_size(it)));
        let peak = advice.pool_at_peak().map(|(pool, age)| {
            format!("day's peak      {age} ago; it calls for a pool of {}", format_size(pool))
        });
        [Some(format!("size wanted     {size}")), limit, peak].into_iter().flatten().collect()
    }

    /// `None` while autosize is off.
    pub fn wanted_text(&self) -> Option<String> {
        let (wanted, gain) = (self.wanted_size_bytes?, self.hit_ratio_gain?);
        let size = format_size(wanted);
        Some(if gain > 0.0 {
            let (points, reads) = (gain * 100.0, self.reads_saved_per_second?.round() as u64);
            format!(
                "{size}, for {points:.1} points more hits and {} fewer reads/s",
                output::count(reads)
            )
        } else if wanted < self.size_bytes {
            format!("{size}, if the load stays as it is")
        } else {
            format!("{size}; more would gain little")
        })
    }
}

/// The rows of `pg_autosize_group`.
#[derive(Default, Serialize)]
pub struct GroupRows(Vec<MemberRow>);

#[derive(Serialize)]
struct MemberRow {
    member: String,
    is_self: bool,
    state: String,
    size_bytes: u64,
    min_size_bytes: u64,
    share_bytes: u64,
    wanted_size_bytes: u64,
    reads_saved_per_second: f64,
    budget_bytes: u64,
}

impl GroupRows {
    pub fn read(client: &mut Client) -> Result<Self> {
        if setting(client, "autosize_group_memory")?.is_none() {
            return Ok(Self::default());
        }
        let rows = client.query("SELECT * FROM pg_autosize_group", &[])?;
        rows.iter().map(MemberRow::read).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl MemberRow {
    fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            member: row.get("member")?,
            is_self: row.get("is_self")?,
            state: row.get("state")?,
            size_bytes: row.get("size")?,
            min_size_bytes: row.get("min_size")?,
            share_bytes: row.get("share")?,
            wanted_size_bytes: row.get("wanted_size")?,
            reads_saved_per_second: row.get("reads_saved_per_second")?,
            budget_bytes: row.get("budget")?,
        })
    }

    fn cells(&self) -> [String; 7] {
        let sizes =
            [self.size_bytes, self.min_size_bytes, self.share_bytes, self.wanted_size_bytes];
        let [size, min, share, wanted] = sizes.map(approximate_size);
        let name = output::printable(&self.member) + if self.is_self { " (this)" } else { "" };
        let saved = output::count(self.reads_saved_per_second as u64);
        [name, output::printable(&self.state), size, min, share, wanted, saved]
    }
}

impl fmt::Display for GroupRows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let total = approximate_size(self.0.iter().map(|row| row.size_bytes).sum());
        // A server whose autosize is off is not among them.
        let speaker = self.0.iter().max_by_key(|row| (row.is_self, row.state != "silent"));
        let budget = approximate_size(speaker.map_or(0, |row| row.budget_bytes));
        writeln!(f, "The group holds {total} of a budget of {budget}.\n")?;
        let heading = ["member", "state", "size", "min", "share", "wants", "reads/s it would save"];
        f.write_str(&output::table(heading, self.0.iter().map(MemberRow::cells)))
    }
}
