//! The functions behind `pg_stat_autosize` and `pg_autosize_group`.

// pgrx needs each function's columns written out in its signature.
#![allow(clippy::type_complexity)]

use elasticbuf::sizing::{AutosizeStatus, GroupMember};
use pgrx::iter::TableIterator;
use pgrx::{name, pg_extern};

use crate::error::{Code, Error};
use crate::settings;
use crate::shared::Shared;

fn bigint(bytes: u64) -> i64 {
    bytes.try_into().unwrap_or(i64::MAX)
}

#[pg_extern]
fn autosize_status() -> TableIterator<
    'static,
    (
        name!(state, &'static str),
        name!(size, i64),
        name!(memory_limit, i64),
        name!(limit_source, &'static str),
        name!(wanted_size, Option<i64>),
        name!(hit_ratio_gain, Option<f64>),
        name!(reads_saved_per_second, Option<f64>),
    ),
> {
    let (Shared { autosize, lasting, .. }, is_on) = (Shared::get(), settings::autosize());
    let published = autosize.with(|status| *status).filter(|_| is_on);
    let status =
        published.unwrap_or_else(|| AutosizeStatus::at_rest(is_on, &settings::memory_limits()));
    TableIterator::once((
        status.state.name(),
        bigint(lasting.size().bytes()),
        bigint(status.limit_bytes),
        status.limit_source.name(),
        status.wanted.map(|wanted| bigint(wanted.size_bytes)),
        status.wanted.map(|wanted| wanted.hit_ratio_gain),
        status.wanted.map(|wanted| wanted.reads_saved_per_second),
    ))
}

#[pg_extern]
fn autosize_group() -> TableIterator<
    'static,
    (
        name!(member, String),
        name!(is_self, bool),
        name!(state, &'static str),
        name!(size, i64),
        name!(min_size, i64),
        name!(share, i64),
        name!(wanted_size, i64),
        name!(reads_saved_per_second, f64),
        name!(budget, i64),
    ),
> {
    let members = GroupMember::list(&settings::autosize_config(&Shared::get().bounds));
    let members = members.unwrap_or_else(|cause| {
        let message = format!("could not read elasticbuf.autosize_group: {cause}");
        Error::new(Code::ERRCODE_IO_ERROR, message).raise()
    });
    TableIterator::new(members.into_iter().map(|member| {
        (
            member.name.clone(),
            member.is_self,
            member.state_name(),
            bigint(member.size_bytes),
            bigint(member.min_bytes),
            bigint(member.share_bytes),
            bigint(member.wanted_bytes),
            member.reads_saved_per_second,
            bigint(member.budget_bytes),
        )
    }))
}
