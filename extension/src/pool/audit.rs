//! `pg_check_buffers()`, which may run beside any load and any resize.

use elasticbuf_core::error::{Error, Result, SqlState};

use super::Pool;
use crate::postgres::{State, belief, process};
use crate::size::Size;

pub fn audit(pool: &Pool) -> Result<()> {
    let roster = &pool.memory.roster;
    // A fault counts only if the layout, and for some faults the resizer, stood still while it was seen.
    let moment = || (roster.latest().0, roster.turns_at_rest());
    for buffer in pool.buffers(Size(0), pool.memory.ceiling) {
        if buffer.index().is_multiple_of(4096) {
            process::check_interrupts()?;
        }
        let (before, layout, index) = (moment(), pool.layout(), Size(buffer.index()));
        let (is_retired, is_at_rest) = (buffer.state() == State::RETIRED, before.1.is_some());
        let fault = if !is_retired && index >= layout.live.min(belief::buffers()) {
            "lies beyond the size, but is not retired"
        } else if is_retired && index < layout.allocatable && is_at_rest {
            "lies within the size, but is retired"
        } else if !is_retired && !buffer.agrees_with_lookup_table() {
            "holds a page that the lookup table does not map to it"
        } else {
            continue;
        };
        if moment() == before {
            let message = format!("buffer {} {fault}", buffer.index() + 1);
            return Err(Error::new(SqlState::INTERNAL_ERROR, message));
        }
    }
    Ok(())
}
