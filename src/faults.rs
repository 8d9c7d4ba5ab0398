//! Injection points, which only the `faults` feature builds in. A test sets a trap through SQL, and
//! the process that reaches it pauses there. `design/testing.md` lists the points.

use std::io;
use std::thread;
use std::time::Duration;

use crate::error::{Error, Result, SqlState};
use crate::ipc::Mutex;
use crate::shmem::{Arena, Shared};

/// The phases of a resize, and each dirty page that a checkpoint's scan of the pool finds.
const POINTS: [&str; 8] = [
    "allocating",
    "barrier",
    "ranking",
    "writing",
    "moving",
    "rehashing",
    "releasing",
    "checkpoint",
];

/// Points are indexes into [`POINTS`].
#[derive(Clone, Copy)]
enum Trap {
    Unset,
    Set { after: Option<usize>, at: usize, passes: u32 },
    Sprung { pid: u32 },
}

/// A static, so that a point costs its layer one line and no plumbing.
static TRAP: parking_lot::Mutex<Option<Shared<Mutex<Trap>>>> = parking_lot::Mutex::new(None);

/// Gives this process and its future children a new, unset trap.
pub fn install(arena: &Arena) -> io::Result<()> {
    *TRAP.lock() = Some(arena.place(Mutex::new(Trap::Unset))?);
    Ok(())
}

/// `None` outside a server, as in a unit test.
fn with_trap<T>(act: impl FnOnce(&mut Trap) -> T) -> Option<T> {
    TRAP.lock().as_ref().map(|trap| act(&mut trap.lock()))
}

fn index(point: &str) -> Result<usize> {
    POINTS.iter().position(|known| *known == point).ok_or_else(|| {
        Error::new(SqlState::UNDEFINED_OBJECT, format!("there is no injection point \"{point}\""))
    })
}

/// Traps the process that comes to `at` when `passes` have gone by, counting only once some process
/// has been at `after`.
pub fn set(after: Option<&str>, at: &str, passes: u32) -> Result<()> {
    let set = Trap::Set { after: after.map(index).transpose()?, at: index(at)?, passes };
    with_trap(|trap| *trap = set);
    Ok(())
}

/// Removes the trap, and lets its process go on.
pub fn clear() {
    with_trap(|trap| *trap = Trap::Unset);
}

/// Shows this process as trapped, for a fault that pauses in its own way.
pub fn spring() {
    with_trap(|trap| *trap = Trap::Sprung { pid: std::process::id() });
}

pub fn trapped_process() -> Option<u32> {
    with_trap(|trap| if let Trap::Sprung { pid } = *trap { Some(pid) } else { None })?
}

/// If the trap is due here, pauses until it is cleared or `give_up` says so.
pub fn reach(point: &str, give_up: impl Fn() -> bool) {
    let here = index(point).expect("the point is listed");
    let pid = std::process::id();
    with_trap(|trap| match trap {
        Trap::Set { after: after @ Some(_), .. } => *after = after.filter(|&after| after != here),
        Trap::Set { at, passes: 0, .. } if *at == here => *trap = Trap::Sprung { pid },
        Trap::Set { at, passes, .. } if *at == here => *passes -= 1,
        _ => {}
    });
    while trapped_process() == Some(pid) {
        if give_up() {
            return clear();
        }
        thread::sleep(Duration::from_millis(1));
    }
}
