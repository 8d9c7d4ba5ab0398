//! Resizing as the server does it: sessions ask, one process works, and everyone can watch.

mod errors;
mod mailbox;
mod on_demand;
mod request;
mod resizer;
mod target;

pub use mailbox::{Mailbox, SharedBuffersSizes};
pub use request::{Requester, warn_if_overridden};
pub use resizer::run_resizer;
