//! Resizing as a server does it: sessions ask, one process works, and everyone can watch.
//!
//! A [`Requester`] posts a job in the [`Mailbox`] and waits for it. The [`Resizer`] takes it, has
//! its host carry it out, and puts its record into the history. Sizes are in bytes.

mod advice;
mod autosize;
mod claims;
mod errors;
mod host;
mod mailbox;
mod request;
mod resizer;
mod sizes;
mod start_up;
#[cfg(test)]
mod tests;

pub use self::claims::{Claims, SessionClaims};
pub use self::errors::{Failure, overridden};
pub use self::host::{
    Host, Observer, PageCounts, PoolSizes, PoolWatcher, ResizeOrder, ResizerHost, SessionHost,
    must_stop, stop_if,
};
pub use self::mailbox::{Mailbox, PostedJob};
pub use self::request::Requester;
pub use self::resizer::{Resizer, check_grow};
pub use self::sizes::{SharedBuffers, SharedBuffersSizes};
