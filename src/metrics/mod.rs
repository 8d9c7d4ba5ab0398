//! Prometheus's view of either host. The server reads its own shared memory, and `elasticbuf metrics`
//! asks PostgreSQL. Both fill in [`Readings`], and answer through an [`Endpoint`].

mod endpoint;
mod http;
mod readings;
mod series;
mod text;

pub use self::endpoint::{Endpoint, parse_address};
pub use self::readings::{Archiver, Checkpoints, Readings, ViewRows, Wal};
