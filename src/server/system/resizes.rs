//! Asking for a resize, waiting for it and cancelling it.

use std::time::Duration;

use elasticbuf_core::jobs::{Requester, SessionHost};

use super::{Arguments, Caller, SystemFunction, bigint, function};
use crate::error::{Error, NoticeLevel, Result};
use crate::sql::types::Type::{Bool, Int4, Int8, Text};
use crate::sql::types::Value;

pub const FUNCTIONS: &[SystemFunction] = &[
    function("pg_resize_shared_buffers", &[], Bool, |caller, _| {
        as_requester(caller, |requester| requester.resize_to_configured_size())
    })
    .superuser_only(),
    function("pg_resize_shared_buffers", &[Text], Text, resize).superuser_only(),
    function("pg_resize_shared_buffers", &[Text, Bool], Text, resize).superuser_only(),
    function("pg_start_resize", &[Text], Int8, start::<false>).superuser_only(),
    function("pg_start_resize", &[Text, Int4], Int8, start::<false>).superuser_only(),
    function("pg_start_resize_on_demand", &[Text], Int8, start::<true>).superuser_only(),
    function("pg_start_resize_on_demand", &[Text, Int4], Int8, start::<true>).superuser_only(),
    function("pg_wait_for_resize", &[Int8], Bool, wait).superuser_only(),
    function("pg_wait_for_resize", &[Int8, Int4], Bool, wait).superuser_only(),
    function("pg_cancel_resize", &[Int8], Bool, |caller, args| {
        as_requester(caller, |requester| requester.cancel(args.int(0)?))
    })
    .superuser_only(),
];

fn as_requester<T: Into<Value>>(
    caller: &Caller,
    ask: impl FnOnce(Requester) -> Result<T>,
) -> Result<Value> {
    ask(Requester { host: &caller.host(), session: caller }).map(Into::into)
}

fn resize(caller: &Caller, args: Arguments) -> Result<Value> {
    let wait = args.optional(1, Arguments::bool)?.unwrap_or(true);
    as_requester(caller, |requester| requester.resize(args.text(0)?, wait))
}

fn start<const ON_DEMAND: bool>(caller: &Caller, args: Arguments) -> Result<Value> {
    let (size, timeout_ms) = (args.text(0)?, args.optional(1, Arguments::int)?);
    as_requester(caller, |requester| requester.start(size, timeout_ms, ON_DEMAND).map(bigint))
}

fn wait(caller: &Caller, args: Arguments) -> Result<Value> {
    let (id, timeout_ms) = (args.int(0)?, args.optional(1, Arguments::int)?);
    as_requester(caller, |requester| requester.wait(id, timeout_ms))
}

impl SessionHost for Caller<'_> {
    fn pid(&self) -> u32 {
        self.child.pid
    }

    fn slot(&self) -> u32 {
        self.child.slot.0
    }

    fn check_interrupts(&self) -> Result<()> {
        self.server.check_interrupts()
    }

    fn sleep(&self, timeout: Option<Duration>) {
        self.child.latch().wait(timeout);
    }

    fn notice(&self, level: NoticeLevel, report: Error) {
        self.server.notice(level, report);
    }

    fn size_on_command_line(&self) -> Option<&'static str> {
        Some("shared_buffers").filter(|name| self.child.settings().is_on_command_line(name))
    }

    fn configured_bytes(&self) -> Result<u64> {
        Ok(self.instance.mailbox.shared_buffers.sizes().configured)
    }
}
