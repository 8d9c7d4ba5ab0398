//! What autosize is doing, and the group that it shares memory with.

use super::{Caller, SystemView, bigint, view};
use crate::error::{Error, Result};
use crate::server::pool_setup::group_members;
use crate::sql::types::Type::{Bool, Float8, Int8, Text};
use crate::sql::types::Value;
use crate::sql::{ColumnDefs, RowSink};

pub const VIEWS: &[SystemView] =
    &[view("pg_stat_autosize", STATUS, status), view("pg_autosize_group", GROUP, group)];

const STATUS: ColumnDefs = &[
    ("state", Text),
    ("size", Int8),
    ("memory_limit", Int8),
    ("limit_source", Text),
    ("wanted_size", Int8),
    ("hit_ratio_gain", Float8),
    ("reads_saved_per_second", Float8),
];

fn status(Caller { child, instance, .. }: &Caller, sink: RowSink) -> Result<()> {
    let status = instance.mailbox.autosize_status(&child.settings());
    sink(&[
        status.state.name().into(),
        bigint(instance.pool.size().bytes()),
        bigint(status.limit_bytes),
        status.limit_source.name().into(),
        status.wanted.map_or(Value::Null, |wanted| bigint(wanted.size_bytes)),
        status.wanted.map(|wanted| wanted.hit_ratio_gain).into(),
        status.wanted.map(|wanted| wanted.reads_saved_per_second).into(),
    ])
}

const GROUP: ColumnDefs = &[
    ("member", Text),
    ("is_self", Bool),
    ("state", Text),
    ("size", Int8),
    ("min_size", Int8),
    ("share", Int8),
    ("wanted_size", Int8),
    ("reads_saved_per_second", Float8),
    ("budget", Int8),
];

fn group(caller: &Caller, sink: RowSink) -> Result<()> {
    let members = group_members(&caller.child.settings());
    let members = members.map_err(|cause| Error::io("read autosize_group", &cause))?;
    members.iter().try_for_each(|member| {
        sink(&[
            member.name.as_str().into(),
            member.is_self.into(),
            member.state_name().into(),
            bigint(member.size_bytes),
            bigint(member.min_bytes),
            bigint(member.share_bytes),
            bigint(member.wanted_bytes),
            member.reads_saved_per_second.into(),
            bigint(member.budget_bytes),
        ])
    })
}
