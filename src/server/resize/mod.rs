//! The server as a host of the core's resize jobs, in any process and in the resizer.

mod claims;
mod host;
mod on_demand;
mod resizer;
mod watcher;

pub use claims::with_memory_claimed;
pub use host::ServerHost;
pub use resizer::run_resizer;
