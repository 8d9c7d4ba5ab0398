//! The server as a host of the core's resize jobs, in any process and in the resizer.

mod host;
mod on_demand;
mod resizer;

pub use host::ServerHost;
pub use resizer::run_resizer;
