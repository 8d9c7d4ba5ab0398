//! The server's side of the PostgreSQL protocol, version 3.0, over any blocking byte stream.
//!
//! A session goes through [`Connection::open`], perhaps [`Connection::check_password`], and then
//! alternates [`Connection::receive`] with the messages that [`Connection::send`] queues.
//! `design/wire.md` gives the reasons and the limits.

mod backend;
pub mod certificates;
mod connection;
mod frontend;
mod saslprep;
mod scram;
mod startup;
#[cfg(test)]
mod testing;
mod tls;

pub use backend::{FieldDescription, SendBuffer, Severity, TransactionStatus};
pub use connection::Connection;
pub use frontend::{Bind, Format, Frontend, NameKind, RawMessage};
pub use scram::{DecoySecret, hash_password};
pub use startup::{Opening, Startup};
pub use tls::TlsAcceptor;

use crate::error::{Error, SqlState};

fn violation(message: impl Into<String>) -> Error {
    Error::new(SqlState::PROTOCOL_VIOLATION, message)
}
