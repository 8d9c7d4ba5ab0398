//! The SQL functions, which `pg_elasticbuf--*.sql` declares. The core has the work and the columns.

mod session;

use elasticbuf_core::error::{Error, Result};
use elasticbuf_core::jobs::Host;
use elasticbuf_core::views::{self, BufferState, Cell, ColumnType, View};

use self::session::request;
use crate::advice::Counts;
use crate::instance::Instance;
use crate::postgres::call::{Answer, Arguments};
use crate::postgres::process;
use crate::size::Size;
use crate::{pool, settings};

fn value(value: impl Into<Cell>) -> Answer {
    Answer::Value(value.into())
}

pub fn resize_to_size(instance: &Instance, arguments: Arguments) -> Result<Answer> {
    let size = request(instance, |it| it.resize(&arguments.text(0), arguments.boolean(1)))?;
    Ok(value(size.as_str()))
}

pub fn resize_to_configured_size(instance: &Instance, _: Arguments) -> Result<Answer> {
    request(instance, |it| it.resize_to_configured_size()).map(value)
}

/// Every grow is on demand, where the kind of memory allows.
pub fn start_resize(instance: &Instance, arguments: Arguments) -> Result<Answer> {
    request(instance, |it| it.start(&arguments.text(0), arguments.integer(1), true)).map(value)
}

pub fn wait_for_resize(instance: &Instance, arguments: Arguments) -> Result<Answer> {
    request(instance, |it| it.wait(arguments.bigint(0), arguments.integer(1))).map(value)
}

pub fn cancel_resize(instance: &Instance, arguments: Arguments) -> Result<Answer> {
    request(instance, |it| it.cancel(arguments.bigint(0))).map(value)
}

pub fn check_buffers(instance: &Instance, _: Arguments) -> Result<Answer> {
    if !process::is_superuser() {
        return Err(Error::needs_superuser("to audit the buffers"));
    }
    pool::audit(&instance.pool).map(|()| value(true))
}

pub fn minimum_size(_: &Instance, _: Arguments) -> Result<Answer> {
    Ok(value(settings::minimum().bytes()))
}

pub fn resize_status(instance: &Instance, _: Arguments) -> Result<Answer> {
    Ok(Answer::Rows(&views::RESIZE_STATUS, views::resize_status(instance)))
}

pub fn resize_progress(instance: &Instance, _: Arguments) -> Result<Answer> {
    Ok(Answer::Rows(&views::PROGRESS, views::progress(instance)))
}

pub fn resize_history(instance: &Instance, _: Arguments) -> Result<Answer> {
    Ok(Answer::Rows(&views::HISTORY, views::history(instance)))
}

/// For `elasticbuf metrics`, because the history forgets all but the last resizes.
pub fn resize_counts(instance: &Instance, _: Arguments) -> Result<Answer> {
    const COUNTS: View = View {
        name: "elasticbuf_resize_counts",
        columns: &[("outcome", ColumnType::Text), ("resizes", ColumnType::Int8)],
    };
    let row = |(outcome, count): (&str, u64)| vec![outcome.into(), count.into()];
    Ok(Answer::Rows(&COUNTS, instance.mailbox().outcomes().map(row).collect()))
}

pub fn autosize_status(instance: &Instance, _: Arguments) -> Result<Answer> {
    Ok(Answer::Rows(&views::AUTOSIZE, views::autosize(instance)))
}

pub fn autosize_group(instance: &Instance, _: Arguments) -> Result<Answer> {
    Ok(Answer::Rows(&views::AUTOSIZE_GROUP, views::autosize_group(instance)?))
}

pub fn segments(Instance { pool, .. }: &Instance, _: Arguments) -> Result<Answer> {
    let fixed = pool.main_segment.stats().map_err(|it| Error::io("count resident memory", &it))?;
    Ok(Answer::Rows(&views::SEGMENTS, views::segments([pool.memory.segment.stats(), fixed])))
}

pub fn buffer_map(instance: &Instance, _: Arguments) -> Result<Answer> {
    let rows = views::buffer_map(instance, |index| {
        let state = instance.pool.buffer(index).state();
        state.has_page().then(|| BufferState { is_dirty: state.is_dirty(), usage: state.usage() })
    });
    Ok(Answer::Rows(&views::BUFFER_MAP, rows))
}

fn keep_sampling(instance: &Instance) {
    instance.advice.want();
    instance.wake_resizer();
}

fn recent_counts(instance: &Instance) -> Counts {
    keep_sampling(instance);
    instance.advice.recent()
}

pub fn buffer_advice(instance: &Instance, _: Arguments) -> Result<Answer> {
    let (counts, sampling) = (recent_counts(instance), instance.advice.sampling);
    let miss_ratio = |bytes| counts.miss_ratio(Size::from_bytes(bytes), sampling);
    Ok(Answer::Rows(&views::BUFFER_ADVICE, views::buffer_advice(instance, miss_ratio)))
}

pub fn memory_advice(instance: &Instance, _: Arguments) -> Result<Answer> {
    keep_sampling(instance);
    let rows = views::memory_advice(instance, instance.pool.memory.backed_bytes());
    Ok(Answer::Rows(&views::MEMORY_ADVICE, rows))
}

pub fn buffer_advice_samples(instance: &Instance, _: Arguments) -> Result<Answer> {
    Ok(value(recent_counts(instance).samples() as u64))
}

pub fn postmaster_pid(_: &Instance, _: Arguments) -> Result<Answer> {
    Ok(value(process::postmaster_pid()))
}

/// One process's row of `pg_stat_memory`. There is none if it has ended, or is not one of this server's.
pub fn process_memory(_: &Instance, arguments: Arguments) -> Result<Answer> {
    let pid = arguments.integer(0).and_then(|pid| u32::try_from(pid).ok()).filter(|&pid| {
        pid == process::postmaster_pid() || pid > 0 && process::may_be_child_of_postmaster(pid)
    });
    let rows = pid.and_then(|pid| views::process_memory(pid, ""));
    Ok(Answer::Rows(&views::MEMORY, Vec::from_iter(rows)))
}
