//! `pg_check_buffers()`, which may run beside any load and any resize.

use crate::error::{Code, Error, Result};
use crate::postgres::{Buffer, State, process};
use crate::shared::Shared;
use crate::size::Size;

pub fn run() -> Result<()> {
    if !process::is_superuser() {
        let message = "permission denied to audit the buffers";
        return Err(Error::new(Code::ERRCODE_INSUFFICIENT_PRIVILEGE, message)
            .with_hint("Connect as a superuser."));
    }
    let Shared { pool, mailbox, lasting, .. } = Shared::get();
    let (idle_since, settled) = (mailbox.idle_since(), lasting.size());
    let (counted, mut live) = (pool.size(), Size(0));
    for buffer in pool.all() {
        if buffer.index().is_multiple_of(4096) {
            process::check_interrupts()?;
        }
        match pool.inspect(buffer) {
            (true, state) if state != State::RETIRED => {
                return Err(broken(buffer, "is retired, but has a page or other than one pin"));
            }
            (true, _) if pool.is_anchor(buffer) => {
                return Err(broken(buffer, "is an anchor, but is retired"));
            }
            (true, _) => {}
            (false, _) if !buffer.agrees_with_lookup_table() => {
                return Err(broken(
                    buffer,
                    "holds a page that the lookup table does not map to it",
                ));
            }
            (false, _) => live.0 += 1,
        }
    }
    let held_still = idle_since.is_some() && mailbox.idle_since() == idle_since;
    if held_still && [counted, settled] != [live; 2] {
        let message = format!("{live} is live, but {counted} is counted and the size is {settled}");
        return Err(Error::new(Code::ERRCODE_INTERNAL_ERROR, message));
    }
    Ok(())
}

fn broken(buffer: Buffer, fault: &str) -> Error {
    Error::new(Code::ERRCODE_INTERNAL_ERROR, format!("buffer {} {fault}", buffer.index() + 1))
}
