//! All that a scrape tells. `None` is for what a host does not count, and leaves the series out.

use std::time::SystemTime;

use elasticbuf_core::views::Row;

pub struct Readings {
    pub version: String,
    pub started_at: SystemTime,
    pub sessions: u64,
    pub commits: u64,
    pub rollbacks: u64,
    pub backed_bytes: u64,
    pub max_size_bytes: u64,
    pub hits: u64,
    pub reads: u64,
    pub writes: u64,
    pub evictions: Option<u64>,
    pub advice_samples: u64,
    /// How many have ended, by outcome.
    pub resizes: Vec<(String, u64)>,
    pub views: ViewRows,
    pub wal: Wal,
    pub checkpoints: Checkpoints,
    pub archiver: Archiver,
}

/// Of the core's views that have these names.
pub struct ViewRows {
    pub progress: Vec<Row>,
    pub segments: Vec<Row>,
    pub buffer_advice: Vec<Row>,
    pub autosize: Vec<Row>,
    /// `None` if the group's directory cannot be read.
    pub autosize_group: Option<Vec<Row>>,
}

pub struct Wal {
    pub position: u64,
    pub unflushed_bytes: u64,
    pub since_checkpoint_bytes: u64,
    pub max_size_bytes: u64,
    pub size_bytes: Option<u64>,
}

pub struct Checkpoints {
    pub done: u64,
    pub failed: Option<u64>,
    pub seconds: f64,
    pub pages: u64,
    pub last_at: Option<SystemTime>,
}

pub struct Archiver {
    pub archived: u64,
    pub failed: u64,
    pub pending_segments: u64,
    pub last_at: Option<SystemTime>,
}
