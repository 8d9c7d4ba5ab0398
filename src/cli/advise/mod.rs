//! `elasticbuf advise`.

mod memory;
mod pool;

use std::fmt;

use clap::Args;
use serde::Serialize;

pub use self::memory::MemoryAdvice;
use self::pool::PoolAdvice;
use super::autosize::{AutosizeRow, GroupRows};
use super::{connect, output};
use crate::error::Result;

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct AdviseOptions {
    /// Print the advice and the whole curves as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    connection: connect::ConnectionOptions,
}

pub fn run(options: &AdviseOptions) -> Result<()> {
    let client = &mut options.connection.endpoint().connect_to_pool()?;
    let advice = Advice {
        memory: MemoryAdvice::read(client)?,
        pool: PoolAdvice::read(client)?,
        autosize: AutosizeRow::read(client)?,
        group: GroupRows::read(client)?,
    };
    output::result(if options.json { output::json(&advice) } else { advice.to_string() })
}

#[derive(Serialize)]
struct Advice {
    #[serde(flatten)]
    pool: PoolAdvice,
    memory: MemoryAdvice,
    autosize: Option<AutosizeRow>,
    /// Empty outside a group.
    group: GroupRows,
}

impl fmt::Display for Advice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        if let Some(age) = self.memory.age_of_last_load() {
            parts.push(self.memory.to_string());
            parts.push(format!("What the pool alone would miss, of the load of {age} ago:"));
        }
        parts.push(self.pool.to_string());
        let wishes = self.autosize.as_ref().map(|it| it.wishes(&self.memory));
        parts.extend(wishes.filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n")));
        parts.extend((!self.group.is_empty()).then(|| self.group.to_string()));
        f.write_str(&parts.join("\n\n"))
    }
}

/// `share` is from 0 to 1.
fn bar(share: f64, columns: usize) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share * (8 * columns) as f64).round() as usize;
    format!("{:columns$}", "█".repeat(eighths / 8) + EIGHTHS[eighths % 8])
}
