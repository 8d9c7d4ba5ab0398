//! A session with a server: statements, COPY, and the server's errors as our own.

use std::ffi::{CStr, CString};
use std::fmt::Display;

use pq_sys::{
    PG_DIAG_MESSAGE_DETAIL, PG_DIAG_MESSAGE_HINT, PG_DIAG_MESSAGE_PRIMARY, PG_DIAG_SQLSTATE,
};

use super::Endpoint;
use super::libpq::{Canceller, Connection, Reply, ReplyStatus};
use super::row::{FromColumn, Row};
use crate::error::{Error, Result, SqlState};

/// The values of `$1`, `$2` and so on.
type Arguments<'a> = &'a [&'a dyn Display];

pub struct Client {
    pub(super) connection: Connection,
    /// Reaches this very server, where the user named several or a name has several addresses.
    pub endpoint: Endpoint,
}

impl Client {
    /// Runs one statement or several, in the simple query protocol.
    pub fn execute(&mut self, sql: impl AsRef<[u8]>) -> Result<()> {
        let reply = self.connection.execute(&c_string(sql)?);
        self.completed(reply).map(drop)
    }

    /// As `execute`, and returns each statement's rows, as text.
    pub fn execute_for_rows(&mut self, sql: &[u8]) -> Result<Vec<Reply>> {
        if !self.connection.send(&c_string(sql)?) {
            return Err(self.lost());
        }
        self.remaining_replies()
    }

    pub fn query(&mut self, sql: &str, arguments: Arguments) -> Result<Vec<Row>> {
        let arguments = arguments.iter().map(|argument| c_string(argument.to_string()));
        let reply = self.connection.query(&c_string(sql)?, &arguments.collect::<Result<Vec<_>>>()?);
        self.completed(reply).map(Row::all_of)
    }

    /// The row of a query that has just one.
    pub fn row(&mut self, sql: &str, arguments: Arguments) -> Result<Row> {
        let row = self.query(sql, arguments)?.pop();
        row.ok_or_else(|| Error::new(SqlState::CARDINALITY_VIOLATION, format!("no row for {sql}")))
    }

    /// The value of a query that has one row and one column.
    pub fn value<T: FromColumn>(&mut self, sql: &str, arguments: Arguments) -> Result<T> {
        self.row(sql, arguments)?.at(0)
    }

    pub fn prepare(&mut self, name: &CStr, sql: &str) -> Result<()> {
        let reply = self.connection.prepare(name, &c_string(sql)?);
        self.completed(reply).map(drop)
    }

    pub fn execute_prepared<const N: usize>(
        &mut self,
        name: &CStr,
        arguments: [i32; N],
    ) -> Result<Reply> {
        let reply = self.connection.execute_prepared(name, arguments);
        self.completed(reply)
    }

    /// Runs a `COPY ... TO STDOUT`.
    pub fn copy_out(
        &mut self,
        sql: &str,
        mut receive: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.begin_copy(sql, ReplyStatus::PGRES_COPY_OUT)?;
        while let Some(received) = self.connection.get_copy_row(&mut receive) {
            received?;
        }
        self.remaining_replies().map(drop)
    }

    /// Runs a `COPY ... FROM STDIN`.
    pub fn copy_in(
        &mut self,
        sql: &str,
        chunks: impl Iterator<Item = Result<String>>,
    ) -> Result<()> {
        self.begin_copy(sql, ReplyStatus::PGRES_COPY_IN)?;
        for chunk in chunks {
            if !self.connection.put_copy_data(chunk?.as_bytes()) {
                return Err(self.lost());
            }
        }
        if !self.connection.put_copy_end() {
            return Err(self.lost());
        }
        self.remaining_replies().map(drop)
    }

    pub fn canceller(&self) -> Canceller {
        self.connection.canceller()
    }

    fn begin_copy(&mut self, sql: &str, direction: ReplyStatus) -> Result<()> {
        let reply = self.connection.execute(&c_string(sql)?);
        if reply.status() == direction { Ok(()) } else { Err(self.error_of(&reply)) }
    }

    fn remaining_replies(&mut self) -> Result<Vec<Reply>> {
        let mut replies = Vec::new();
        while let Some(reply) = self.connection.next_reply() {
            replies.push(self.completed(reply)?);
        }
        Ok(replies)
    }

    fn completed(&self, reply: Reply) -> Result<Reply> {
        use ReplyStatus::*;
        match reply.status() {
            PGRES_EMPTY_QUERY | PGRES_COMMAND_OK | PGRES_TUPLES_OK => Ok(reply),
            PGRES_COPY_IN | PGRES_COPY_OUT => Err(Error::unsupported("COPY in a script")),
            _ => Err(self.error_of(&reply)),
        }
    }

    fn error_of(&self, reply: &Reply) -> Error {
        said_by_server(reply).unwrap_or_else(|| self.lost())
    }

    fn lost(&self) -> Error {
        connection_failure(&self.connection)
    }
}

/// `None` for an error of libpq's own.
pub(super) fn said_by_server(reply: &Reply) -> Option<Error> {
    let code = reply.field(PG_DIAG_SQLSTATE).filter(|code| code.is_ascii())?;
    let code = SqlState::new(code.as_bytes().try_into().ok()?);
    let mut error = Error::new(code, reply.field(PG_DIAG_MESSAGE_PRIMARY)?);
    error.detail = reply.field(PG_DIAG_MESSAGE_DETAIL);
    error.hint = reply.field(PG_DIAG_MESSAGE_HINT);
    Some(error)
}

/// libpq's first line is the message, and any others are the detail.
pub(super) fn connection_failure(connection: &Connection) -> Error {
    let text = connection.last_error();
    let (message, detail) = text.split_once('\n').unwrap_or((&text, ""));
    let mut error = Error::new(SqlState::CONNECTION_FAILURE, message);
    error.detail = Some(detail.trim().to_owned()).filter(|detail| !detail.is_empty());
    error
}

fn c_string(text: impl AsRef<[u8]>) -> Result<CString> {
    CString::new(text.as_ref()).map_err(|_| {
        Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, "a statement cannot hold a zero byte")
    })
}
