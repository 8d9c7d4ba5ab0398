//! What autosize is doing, and the group that it shares memory with.

use std::time::Duration;

use super::ColumnType::{Bool, Float8, Int8, Text};
use super::{Row, View};
use crate::error::{Error, Result};
use crate::jobs::Host;
use crate::sizing::GroupMember;

pub const AUTOSIZE: View = View {
    name: "pg_stat_autosize",
    columns: &[
        ("state", Text),
        ("size", Int8),
        ("memory_limit", Int8),
        ("limit_source", Text),
        ("wanted_size", Int8),
        ("hit_ratio_gain", Float8),
        ("reads_saved_per_second", Float8),
        ("wanted_limit", Int8),
        ("cached_read_ms", Float8),
        ("disk_read_ms", Float8),
    ],
};

pub fn autosize(host: &dyn Host) -> Vec<Row> {
    let status = host.mailbox().autosize_status(&host.settings(), host.resizer_pid().is_some());
    let read_times = host.mailbox().advice_figures().read_times();
    let millis = |time: Duration| time.as_nanos() as f64 / 1e6;
    vec![AUTOSIZE.row([
        status.state.name().into(),
        host.pool_sizes().size.into(),
        status.limit_bytes.into(),
        status.limit_source.name().into(),
        status.wanted.map(|wanted| wanted.size_bytes).into(),
        status.wanted.map(|wanted| wanted.hit_ratio_gain).into(),
        status.wanted.map(|wanted| wanted.reads_saved_per_second).into(),
        status.wanted_limit_bytes.into(),
        read_times.cached.map(millis).into(),
        read_times.disk.map(millis).into(),
    ])]
}

pub const AUTOSIZE_GROUP: View = View {
    name: "pg_autosize_group",
    columns: &[
        ("member", Text),
        ("is_self", Bool),
        ("state", Text),
        ("size", Int8),
        ("min_size", Int8),
        ("share", Int8),
        ("wanted_size", Int8),
        ("reads_saved_per_second", Float8),
        ("budget", Int8),
    ],
};

pub fn autosize_group(host: &dyn Host) -> Result<Vec<Row>> {
    let settings = host.settings();
    let members = GroupMember::list(&settings.autosize_config()).map_err(|cause| {
        Error::io(format_args!("read {}autosize_group", settings.prefix), &cause)
    })?;
    let row = |member: &GroupMember| {
        AUTOSIZE_GROUP.row([
            member.name.as_str().into(),
            member.is_self.into(),
            member.state_name().into(),
            member.size_bytes.into(),
            member.min_bytes.into(),
            member.share_bytes.into(),
            member.wanted_bytes.into(),
            member.reads_saved_per_second.into(),
            member.budget_bytes.into(),
        ])
    };
    Ok(members.iter().map(row).collect())
}
