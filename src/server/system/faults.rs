//! The SQL functions of the `faults` feature.

use super::{Arguments, Caller, SystemFunction, function, void};
use crate::error::Result;
use crate::faults;
use crate::pool::PageId;
use crate::sql::types::Type::{Int4, Int8, Oid, Text, Void};
use crate::sql::types::Value;

pub const FUNCTIONS: &[SystemFunction] = &[
    function("fault_set", &[Text, Text, Int4], Void, |_, args| {
        let after = Some(args.text(0)?).filter(|after| !after.is_empty());
        faults::set(after, args.text(1)?, args.int(2)? as u32).map(void)
    })
    .superuser_only(),
    function("fault_clear", &[], Void, |_, _| {
        faults::clear();
        Ok(void(()))
    })
    .superuser_only(),
    function("fault_trapped_pid", &[], Int4, |_, _| Ok(faults::trapped_process().into()))
        .superuser_only(),
    function("fault_hold_page", &[Oid, Int8], Void, hold_page).superuser_only(),
];

fn hold_page(caller: &Caller, args: Arguments) -> Result<Value> {
    let page = PageId { file: args.int(0)? as u32, block: args.int(1)? as u32 };
    let _pin = caller.storage.pool().read(page)?;
    faults::spring();
    // Until it is cancelled. It answers barriers, so only the page is in a resize's way.
    loop {
        caller.server.check_interrupts()?;
        caller.child.latch().wait(None);
    }
}
