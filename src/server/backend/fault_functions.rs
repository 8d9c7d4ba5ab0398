//! The SQL functions of the `faults` feature.

use super::host::Backend;
use crate::error::Result;
use crate::faults;
use crate::pool::PageId;
use crate::sql::Host;
use crate::sql::types::Value;

pub fn call(backend: &Backend, name: &str, args: &[Value]) -> Result<Value> {
    match (name, args) {
        ("fault_set", [Value::Text(after), Value::Text(at), Value::Int(passes)]) => {
            faults::set(Some(&**after).filter(|after| !after.is_empty()), at, *passes as u32)?;
        }
        ("fault_clear", []) => faults::clear(),
        ("fault_trapped_pid", []) => return Ok(faults::trapped_process().into()),
        ("fault_hold_page", &[Value::Int(file), Value::Int(block)]) => {
            let _pin =
                backend.storage.pool().read(PageId { file: file as u32, block: block as u32 })?;
            faults::spring();
            // Until it is cancelled. It answers barriers, so only the page is in a resize's way.
            loop {
                backend.check_interrupts()?;
                backend.child.latch().wait(None);
            }
        }
        _ => unreachable!("{name} was called with the wrong types"),
    }
    Ok("".into())
}
