//! How anything in shared memory changes its size while it is in use. The pool and the shared array
//! both resize through this.
//!
//! [`protocol`] gives the order of the steps, and [`Driver`] carries them out on a [`Resizable`].
//! Sizes here are in bytes.

mod driver;
mod layout;
mod phase;
mod protocol;
#[cfg(test)]
mod simulation;

pub use self::driver::{Blocked, Driver, PhaseStatus, Resizable, SLICE_BYTES, Slice};
pub use self::layout::Layout;
pub use self::phase::Phase;
pub use self::protocol::{Reach, ResizeGoal};
