//! The message loop of an authenticated session: simple and extended query.

use std::cell::RefMut;
use std::mem;
use std::rc::Rc;

use super::client_socket::SessionPhase;
use super::names::{NameTable, NamedPortal, NamedStatement};
use super::results::{self, ResultSender};
use super::sql_interface::Backend;
use crate::allowance;
use crate::error::{Error, Result, SqlState};
use crate::server::activity::BackendState;
use crate::server::{interrupts, log};
use crate::sql::types::{Type, Value, utf8};
use crate::sql::{self, BlockStatus, Outcome};
use crate::wire::{
    Bind, Format, Frontend, NameKind, RawMessage, SendBuffer, Severity, TransactionStatus,
};

pub struct MessageLoop<'a> {
    backend: &'a Backend,
    session: &'a sql::Session,
    statements: NameTable<Rc<NamedStatement>>,
    portals: NameTable<NamedPortal>,
    /// When stale portals were last dropped.
    epoch: sql::Epoch,
    /// After an error in the extended protocol, everything up to Sync is dropped.
    skipping: bool,
    /// Whether a ReadyForQuery is queued. It must be sent before the next message is handled.
    ready_unsent: bool,
}

impl<'a> MessageLoop<'a> {
    pub fn new(backend: &'a Backend, session: &'a sql::Session) -> Self {
        let (statements, portals) = (NameTable::new(), NameTable::new());
        let epoch = session.block.epoch();
        Self { backend, session, statements, portals, epoch, skipping: false, ready_unsent: false }
    }

    /// Serves the client until it leaves. An error is one that ends the session.
    pub fn run(mut self) -> Result<()> {
        let mut raw = RawMessage::default();
        self.ready_for_query();
        while self.receive(&mut raw)? {
            let handled = match raw.decode() {
                Ok(Frontend::Terminate) => break,
                Ok(Frontend::Sync) => self.sync(),
                _ if self.skipping => Ok(()),
                message => message.and_then(|message| self.handle(message)),
            };
            if let Err(error) = handled {
                self.report(error)?;
                self.skipping = raw.is_extended_query();
                if !self.skipping {
                    self.ready_for_query();
                }
            }
            self.drop_stale_portals();
        }
        Ok(())
    }

    fn receive(&mut self, raw: &mut RawMessage) -> Result<bool> {
        self.backend.interrupts.end_statement();
        let mut connection = self.backend.connection.borrow_mut();
        connection.socket().phase = SessionPhase::BetweenStatements;
        if mem::take(&mut self.ready_unsent) {
            connection.flush()?;
        } else {
            // A client may send a long pipeline before it asks for anything back.
            connection.flush_if_full()?;
        }
        allowance::forget_refusal();
        let received = connection.receive(raw)?;
        connection.socket().phase = SessionPhase::InStatement;
        interrupts::check_termination()?;
        Ok(received)
    }

    fn handle(&mut self, message: Frontend) -> Result<()> {
        match message {
            Frontend::Query(text) => self.query(text),
            Frontend::Parse { name, query, parameter_types } => {
                self.parse(name, query, parameter_types)
            }
            Frontend::Bind(bind) => self.bind(&bind),
            Frontend::Describe(target, name) => self.describe(target, name),
            Frontend::Execute { portal, max_rows } => self.execute(portal, max_rows),
            Frontend::Close(target, name) => {
                match target {
                    NameKind::Statement => self.statements.remove(name),
                    NameKind::Portal => self.portals.remove(name),
                }
                self.send().close_complete();
                Ok(())
            }
            Frontend::Flush => self.backend.connection.borrow_mut().flush(),
            // What is left of a COPY that has failed.
            Frontend::CopyData(_) | Frontend::CopyDone | Frontend::CopyFail(_) => Ok(()),
            Frontend::Sync | Frontend::Terminate => unreachable!("the loop takes these"),
        }
    }

    fn query(&mut self, text: &str) -> Result<()> {
        self.backend.activity().begin_query(text);
        self.statements.remove("");
        self.portals.remove("");
        let statements = self.session.parse(text)?;
        if statements.is_empty() {
            self.session.block.sync()?;
            self.send().empty_query_response();
        }
        let count = statements.len();
        for (index, statement) in statements.into_iter().enumerate() {
            self.backend.begin_statement()?;
            self.backend.connection.borrow_mut().flush_if_full()?;
            let prepared = sql::Prepared::new(self.session, statement, &[])?;
            let mut portal = sql::Portal::new(self.session, &prepared, Vec::new())?;
            if let Some(columns) = prepared.columns() {
                results::describe(&mut self.send(), columns, &[]);
            }
            let outcome =
                run(self.backend, self.session, &mut self.statements, &mut portal, &[], 0)?;
            drop(portal);
            self.drop_stale_portals();
            // A client takes the last completion as word that the work is committed.
            if index + 1 == count {
                self.session.block.sync()?;
            }
            self.conclude(outcome);
        }
        self.ready_for_query();
        Ok(())
    }

    fn parse(&mut self, name: &str, text: &str, type_oids: &[[u8; 4]]) -> Result<()> {
        self.backend.activity().begin_query(text);
        self.backend.begin_statement()?;
        if name.is_empty() {
            self.statements.remove(name);
        }
        let types: Vec<_> = type_oids.iter().map(parameter_type).collect::<Result<_>>()?;
        let mut statements = self.session.parse(text)?;
        if statements.len() > 1 {
            let message = "cannot insert multiple commands into a prepared statement";
            return Err(Error::new(SqlState::SYNTAX_ERROR, message));
        }
        let prepared =
            statements.pop().map(|statement| sql::Prepared::new(self.session, statement, &types));
        let statement = NamedStatement { text: text.into(), prepared: prepared.transpose()? };
        if !name.is_empty() {
            allowance::check_room_to_keep()?;
        }
        self.statements.insert(name, Rc::new(statement))?;
        self.send().parse_complete();
        Ok(())
    }

    fn bind(&mut self, bind: &Bind) -> Result<()> {
        let statement = Rc::clone(self.statements.get(bind.statement)?);
        self.backend.activity().begin_query(&statement.text);
        self.backend.begin_statement()?;
        let prepared = statement.prepared.as_ref();
        let types = prepared.map_or(&[][..], |prepared| prepared.parameter_types());
        if bind.parameters().len() != types.len() {
            let message = format!(
                "bind message supplies {} parameters, but prepared statement \"{}\" requires {}",
                bind.parameters().len(),
                bind.statement,
                types.len()
            );
            return Err(Error::new(SqlState::PROTOCOL_VIOLATION, message));
        }
        let context = self.session;
        let values = bind.parameters().zip(types).map(|(parameter, ty)| match parameter {
            (_, None) => Ok(Value::Null),
            (Format::Text, Some(bytes)) => ty.parse(utf8(bytes)?, context),
            (Format::Binary, Some(bytes)) => ty.parse_binary(bytes, context),
        });
        let values = values.map(|value| allowance::check().and(value)).collect::<Result<_>>()?;
        let columns = statement.columns().map_or(0, <[_]>::len);
        let mut formats = Vec::new();
        if bind.result_formats.for_columns(columns)?.any(|format| format == Format::Binary) {
            formats.extend(bind.result_formats.for_columns(columns)?);
        }
        let state = prepared
            .map(|prepared| sql::Portal::new(self.session, prepared, values))
            .transpose()?;
        self.portals.insert(bind.portal, NamedPortal { statement, state, formats })?;
        self.send().bind_complete();
        Ok(())
    }

    fn describe(&mut self, target: NameKind, name: &str) -> Result<()> {
        let mut output = self.send();
        let (statement, formats) = match target {
            NameKind::Statement => {
                let statement = &*self.statements.get(name)?;
                let prepared = statement.prepared.as_ref();
                let types = prepared.map_or(&[][..], |prepared| prepared.parameter_types());
                output.parameter_description(types.iter().map(|ty| ty.oid()));
                (statement, &[][..])
            }
            NameKind::Portal => {
                let portal = self.portals.get(name)?;
                (&portal.statement, &portal.formats[..])
            }
        };
        match statement.columns() {
            Some(columns) => results::describe(&mut output, columns, formats),
            None => output.no_data(),
        }
        Ok(())
    }

    fn execute(&mut self, name: &str, max_rows: Option<u32>) -> Result<()> {
        let NamedPortal { statement, state, formats } = self.portals.get(name)?;
        self.backend.activity().begin_query(&statement.text);
        self.backend.begin_statement()?;
        let Some(portal) = state else {
            self.send().empty_query_response();
            return Ok(());
        };
        let max_rows = max_rows.map_or(0, u64::from);
        let outcome =
            run(self.backend, self.session, &mut self.statements, portal, formats, max_rows)?;
        self.conclude(outcome);
        Ok(())
    }

    fn conclude(&self, outcome: Outcome) {
        match outcome {
            Outcome::Complete(tag) => self.send().command_complete(tag),
            Outcome::Suspended => self.send().portal_suspended(),
        }
    }

    fn sync(&mut self) -> Result<()> {
        self.skipping = false;
        self.session.block.sync()?;
        self.ready_for_query();
        Ok(())
    }

    fn ready_for_query(&mut self) {
        let (state, status) = match self.session.block.status() {
            BlockStatus::Idle => (BackendState::Idle, TransactionStatus::Idle),
            BlockStatus::InTransaction => {
                (BackendState::IdleInTransaction, TransactionStatus::InTransaction)
            }
            BlockStatus::Failed => {
                (BackendState::IdleInFailedTransaction, TransactionStatus::Failed)
            }
        };
        if state == BackendState::Idle {
            self.portals.clear();
        }
        self.backend.report_parameters();
        self.backend.activity().go_idle(state);
        self.send().ready_for_query(status);
        self.ready_unsent = true;
    }

    fn drop_stale_portals(&mut self) {
        let session = self.session;
        if std::mem::replace(&mut self.epoch, session.block.epoch()) != session.block.epoch() {
            self.portals.retain(|portal| {
                portal.state.as_ref().is_some_and(|p| session.block.is_live(p.epoch()))
            });
        }
    }

    /// Fails the transaction and tells the client, or passes on an error that ends the session.
    fn report(&mut self, error: Error) -> Result<()> {
        if matches!(error.code, SqlState::ADMIN_SHUTDOWN | SqlState::CONNECTION_FAILURE) {
            return Err(error);
        }
        self.session.block.fail();
        if error.code == SqlState::SYNTAX_ERROR {
            // The message quotes the statement, perhaps at a password.
            tracing::error!(position = error.position, "syntax error");
        } else {
            log::error(&error);
        }
        self.send().report(Severity::Error, &error);
        Ok(())
    }

    fn send(&self) -> RefMut<'a, SendBuffer> {
        RefMut::map(self.backend.connection.borrow_mut(), |connection| connection.send())
    }
}

fn run(
    backend: &Backend,
    session: &sql::Session,
    statements: &mut NameTable<Rc<NamedStatement>>,
    portal: &mut sql::Portal,
    formats: &[Format],
    max_rows: u64,
) -> Result<Outcome> {
    let prepared = Rc::clone(portal.prepared());
    let mut results = ResultSender {
        connection: &backend.connection,
        context: session,
        statements,
        columns: prepared.columns().unwrap_or_default(),
        formats,
        raw: RawMessage::default(),
    };
    let epoch = session.block.epoch();
    let outcome = portal.execute(session, max_rows, &mut results)?;
    // It is too late to fail a statement that has ended its transaction.
    if session.block.epoch() == epoch {
        allowance::check_refusal()?;
    }
    Ok(outcome)
}

/// `None` if the client leaves the type to be inferred.
fn parameter_type(oid: &[u8; 4]) -> Result<Option<Type>> {
    let oid = u32::from_be_bytes(*oid);
    match Type::from_oid(oid) {
        None if oid != 0 => Err(Error::unsupported(format_args!("a parameter of type oid {oid}"))),
        ty => Ok(ty.filter(|&ty| ty != Type::Unknown)),
    }
}
