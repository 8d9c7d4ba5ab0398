//! Reading, changing and reloading settings.

use std::sync::atomic::Ordering::{AcqRel, Acquire};

use super::{Arguments, Caller, SystemFunction, SystemView, function, view};
use crate::error::{Error, Result, SqlState};
use crate::runtime::process;
use crate::runtime::signal::Signal;
use crate::server::pool_setup::{self, HUGETLB_PAGES, SMALL_PAGES_REASON};
use crate::server::settings::{SettingRow, Settings};
use crate::sizing::format_size;
use crate::sql::types::Type::{self, Bool, Int4, Text};
use crate::sql::types::Value;
use crate::sql::{ColumnDefs, NoticeLevel, RowSink, Shown};

pub const VIEWS: &[SystemView] = &[view("pg_settings", COLUMNS, rows)];

pub const FUNCTIONS: &[SystemFunction] = &[
    function("current_setting", &[Text], Text, |caller, args| {
        current_setting(caller, args.text(0)?, false)
    }),
    function("current_setting", &[Text, Bool], Text, |caller, args| {
        current_setting(caller, args.text(0)?, args.bool(1)?)
    }),
    function("set_config", &[Text, Text, Bool], Text, |caller, args| {
        caller.server.set(args.text(0)?, Some(args.text(1)?), args.bool(2)?, caller.role)?;
        current_setting(caller, args.text(0)?, false)
    }),
    function("pg_reload_conf", &[], Bool, reload).superuser_only(),
];

const COLUMNS: ColumnDefs = &[
    ("name", Text),
    ("setting", Text),
    ("unit", Text),
    ("short_desc", Text),
    ("context", Text),
    ("vartype", Text),
    ("source", Text),
    ("min_val", Text),
    ("max_val", Text),
    ("enumvals", Type::TEXT_ARRAY),
    ("boot_val", Text),
    ("reset_val", Text),
    ("sourcefile", Text),
    ("sourceline", Int4),
    ("pending_restart", Bool),
];

fn rows(caller: &Caller, sink: RowSink) -> Result<()> {
    let array = |choices: &[&str]| Value::Array(choices.iter().copied().map(Value::from).collect());
    describe_settings(caller).into_iter().try_for_each(|row| {
        sink(&[
            row.name.into(),
            row.setting.into(),
            row.unit.into(),
            row.short_desc.into(),
            row.context.into(),
            row.vartype.into(),
            row.source.into(),
            row.min_val.into(),
            row.max_val.into(),
            row.enumvals.map_or(Value::Null, array),
            row.boot_val.into(),
            row.reset_val.into(),
            row.sourcefile.filter(|_| caller.role.superuser).into(),
            row.sourceline.filter(|_| caller.role.superuser).into(),
            row.pending_restart.into(),
        ])
    })
}

/// Every setting that the caller may see.
pub fn describe_settings(caller: &Caller) -> Vec<SettingRow> {
    let size = pool_setup::frames(caller.instance.mailbox.shared_buffers.sizes().settled);
    let mut rows = caller.child.settings().with_size_in_use(size).describe();
    rows.retain(|row| caller.role.superuser || !Settings::is_secret(row.name));
    for row in &mut rows {
        if let Some((setting, shown)) = live_value(caller, row.name) {
            (row.reset_val, row.setting, row.shown) = (setting.clone(), setting, shown);
        }
    }
    rows
}

pub fn show_setting(caller: &Caller, name: &str) -> Result<Shown> {
    let (name, value) = caller.child.settings().show(name)?;
    if !caller.role.superuser && Settings::is_secret(name) {
        return Err(Error::needs_superuser(format_args!("to examine \"{name}\"")));
    }
    let value = live_value(caller, name).map_or(value, |(_, shown)| shown);
    // Only SHOW ALL prints descriptions.
    Ok(Shown { name: name.to_owned(), value, description: String::new() })
}

/// For a setting that follows the pool or the transaction, whatever this process last read: its value as a number,
/// and as SHOW prints it.
fn live_value(caller: &Caller, name: &str) -> Option<(String, String)> {
    let sizes = caller.instance.mailbox.shared_buffers.sizes();
    let settled = pool_setup::frames(sizes.settled);
    match name {
        "shared_buffers" => {
            let pending =
                sizes.pending().map(|bytes| format!(" (pending: {})", format_size(bytes)));
            Some((
                settled.get().to_string(),
                format_size(sizes.settled) + &pending.unwrap_or_default(),
            ))
        }
        "shared_memory_size" => {
            let bytes: u64 = caller.instance.shared_segments().map(|segment| segment.size).sum();
            let megabytes = bytes.div_ceil(1 << 20);
            Some((megabytes.to_string(), format_size(megabytes << 20)))
        }
        "transaction_isolation" if caller.storage.transaction().is_repeatable_read() => {
            Some(("repeatable read".to_owned(), "repeatable read".to_owned()))
        }
        HUGETLB_PAGES => {
            let pages = pool_setup::hugetlb_pages(&caller.child.settings(), settled);
            Some((pages.to_string(), pages.to_string()))
        }
        SMALL_PAGES_REASON => {
            pool_setup::small_pages_reason(&caller.instance.pool).map(|text| (text.clone(), text))
        }
        _ => None,
    }
}

fn current_setting(caller: &Caller, name: &str, missing_ok: bool) -> Result<Value> {
    match show_setting(caller, name) {
        Err(error) if missing_ok && error.code != SqlState::INSUFFICIENT_PRIVILEGE => {
            Ok(Value::Null)
        }
        // Only SHOW mentions a pending size. This result must suit `pg_size_bytes`.
        Ok(shown) if shown.name == "shared_buffers" => {
            Ok(format_size(caller.instance.mailbox.shared_buffers.sizes().settled).into())
        }
        shown => Ok(shown?.value.into()),
    }
}

/// Waits until the postmaster has read the files, so that the next statement can rely on them.
fn reload(Caller { server, child, instance, .. }: &Caller, _: Arguments) -> Result<Value> {
    let counters = &instance.counters;
    let ticket = counters.reloads_asked.fetch_add(1, AcqRel) + 1;
    process::send(child.postmaster_pid, Signal::SIGHUP);
    while counters.reloads_done.load(Acquire) < ticket {
        server.check_interrupts()?;
        child.latch().wait(None);
    }
    if let Err(error) = child.reload_settings() {
        server.notice(NoticeLevel::Warning, error.with_detail("The old settings stay in force."));
    }
    Ok(true.into())
}
