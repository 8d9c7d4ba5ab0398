//! A running statement's traffic with the client: rows, and COPY in both directions.

use std::cell::RefCell;
use std::rc::Rc;

use super::client_socket::ClientSocket;
use super::names::{NameTable, NamedStatement};
use crate::error::{Error, Result, SqlState};
use crate::sql::types::{Context, Value};
use crate::sql::{Client, Column};
use crate::wire::{self, Connection, Format, Frontend, RawMessage, SendBuffer};

/// Queues the description of a result. Columns beyond `formats` are text.
pub fn describe(output: &mut SendBuffer, columns: &[Column], formats: &[Format]) {
    output.row_description(columns.iter().enumerate().map(|(index, column)| {
        wire::FieldDescription {
            name: &column.name,
            type_oid: column.ty.oid(),
            type_size: column.ty.size(),
            type_modifier: column.ty.typmod(),
            format: formats.get(index).copied().unwrap_or(Format::Text),
        }
    }));
}

pub struct ResultSender<'a> {
    pub connection: &'a RefCell<Connection<ClientSocket>>,
    pub context: &'a dyn Context,
    pub statements: &'a mut NameTable<Rc<NamedStatement>>,
    pub columns: &'a [Column],
    pub formats: &'a [Format],
    /// The latest message of a COPY.
    pub raw: RawMessage,
}

impl ResultSender<'_> {
    /// Reads up to the next CopyData. False at CopyDone.
    fn receive_copy_data(&mut self) -> Result<bool> {
        loop {
            match self.connection.borrow_mut().receive(&mut self.raw) {
                Ok(true) => {}
                Ok(false) => return Err(lost("unexpected end of input during COPY")),
                Err(error) if error.code == SqlState::PROTOCOL_VIOLATION => {
                    return Err(lost(&error.message));
                }
                Err(error) => return Err(error),
            }
            match self.raw.decode()? {
                Frontend::CopyData(_) => return Ok(true),
                Frontend::CopyDone => return Ok(false),
                Frontend::CopyFail(reason) => {
                    let message = format!("COPY from stdin failed: {reason}");
                    return Err(Error::new(SqlState::QUERY_CANCELED, message));
                }
                // Drivers send these after Execute, before they know that it starts a COPY.
                Frontend::Flush | Frontend::Sync => {}
                _ => return Err(lost("unexpected message during COPY from stdin")),
            }
        }
    }
}

/// The two sides no longer agree on what comes next, which ends the session.
fn lost(message: &str) -> Error {
    Error::new(SqlState::CONNECTION_FAILURE, message)
}

impl Client for ResultSender<'_> {
    fn row(&mut self, values: &[Value]) -> Result<()> {
        let mut connection = self.connection.borrow_mut();
        connection.send().data_row(|row| {
            for (index, (value, column)) in values.iter().zip(self.columns).enumerate() {
                match self.formats.get(index) {
                    _ if value.is_null() => row.null(),
                    Some(Format::Binary) => row.field(|out| column.ty.write_binary(value, out)),
                    _ => row.field(|out| column.ty.write_text(value, self.context, out)),
                }
            }
            Ok::<_, Error>(())
        })?;
        connection.flush_if_full()
    }

    fn begin_copy_in(&mut self, columns: usize) -> Result<()> {
        self.connection.borrow_mut().send().copy_in_response(columns);
        Ok(())
    }

    fn copy_in(&mut self) -> Result<Option<&[u8]>> {
        if self.receive_copy_data()?
            && let Frontend::CopyData(data) = self.raw.decode()?
        {
            return Ok(Some(data));
        }
        Ok(None)
    }

    fn begin_copy_out(&mut self, columns: usize) -> Result<()> {
        self.connection.borrow_mut().send().copy_out_response(columns);
        Ok(())
    }

    fn copy_out(&mut self, line: &[u8]) -> Result<()> {
        let mut connection = self.connection.borrow_mut();
        connection.send().copy_data(line);
        connection.flush_if_full()
    }

    fn end_copy_out(&mut self) -> Result<()> {
        self.connection.borrow_mut().send().copy_done();
        Ok(())
    }

    fn deallocate(&mut self, name: Option<&str>) -> Result<()> {
        match name {
            Some(name) => {
                self.statements.get(name)?;
                self.statements.remove(name);
            }
            None => self.statements.remove_named(),
        }
        Ok(())
    }
}
