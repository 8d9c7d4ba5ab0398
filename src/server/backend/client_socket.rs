//! The client's socket as a byte stream whose waits end when they should.

use std::io::{self, Read, Write};
use std::mem;
use std::rc::Rc;
use std::time::Instant;

use crate::error::{Error, Result, SqlState};
use crate::runtime::signal::{Signal, Signals};
use crate::runtime::socket::{Readiness, Socket};
use crate::server::interrupts::{self, Interrupts, STATEMENT_SIGNALS};
use crate::wire::Connection;

/// What the session is doing, which decides what may break off a wait. Termination always may.
#[derive(Clone, Copy)]
pub enum SessionPhase {
    Authenticating {
        deadline: Instant,
    },
    BetweenStatements,
    InStatement,
    /// Sends what the socket takes at once, and waits for nothing.
    NotWaiting,
}

pub struct ClientSocket {
    socket: Socket,
    interrupts: Rc<Interrupts>,
    pub phase: SessionPhase,
}

impl ClientSocket {
    pub fn new(socket: Socket, interrupts: Rc<Interrupts>, phase: SessionPhase) -> Self {
        socket.end_reads_on_terminate();
        Self { socket, interrupts, phase }
    }

    fn check(&self) -> Result<()> {
        match self.phase {
            SessionPhase::Authenticating { deadline } if deadline <= Instant::now() => {
                Err(Error::new(SqlState::QUERY_CANCELED, "canceling authentication due to timeout"))
            }
            SessionPhase::InStatement => self.interrupts.check(),
            SessionPhase::NotWaiting => {
                Err(Error::new(SqlState::CONNECTION_FAILURE, "the client is not reading"))
            }
            _ => interrupts::check_termination(),
        }
    }

    fn wait(&self, until: Readiness) {
        const TERMINATION: Signals = Signals::of(&[Signal::SIGTERM]);
        match self.phase {
            SessionPhase::Authenticating { deadline } => {
                self.socket.wait(until, TERMINATION, Some(deadline))
            }
            SessionPhase::BetweenStatements => self.socket.wait(until, TERMINATION, None),
            SessionPhase::InStatement => self.socket.wait(until, STATEMENT_SIGNALS, None),
            SessionPhase::NotWaiting => {}
        }
    }
}

/// Sends what is queued, as far as the client is reading. The rest stays queued, and so does any
/// cancel that has come.
pub fn flush_without_waiting(connection: &mut Connection<ClientSocket>) {
    let phase = mem::replace(&mut connection.socket().phase, SessionPhase::NotWaiting);
    // If the connection is lost, the next flush finds that too.
    let _ = connection.flush();
    connection.socket().phase = phase;
}

impl Read for ClientSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = loop {
            self.check().map_err(io::Error::other)?;
            if let SessionPhase::BetweenStatements = self.phase {
                // The one system call that a request costs on its way in. Only SIGTERM needs an
                // answer from an idle backend, and its handler shuts the socket, so a signal that
                // comes between the check and the read is not slept through.
                let count = self.socket.read(buffer)?;
                interrupts::forget_cancel();
                break count;
            }
            match self.socket.try_read(buffer)? {
                Some(count) => break count,
                None => self.wait(Readiness::Read),
            }
        };
        interrupts::check_termination().map_err(io::Error::other)?;
        Ok(count)
    }
}

impl Write for ClientSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            // Tried before the check, so that the error that ends a session reaches its client.
            if let Some(count) = self.socket.try_write(bytes)? {
                return Ok(count);
            }
            self.check().map_err(io::Error::other)?;
            self.wait(Readiness::Write);
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
