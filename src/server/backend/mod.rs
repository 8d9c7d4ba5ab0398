//! The process that serves one client.

mod admission;
mod authentication;
mod client_socket;
mod host;
mod names;
mod protocol;
mod results;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

pub use self::authentication::Authenticator;
use self::client_socket::{ClientSocket, SessionPhase};
use self::host::Backend;
use self::protocol::MessageLoop;
use super::child::Child;
use super::instance::Instance;
use super::interrupts::Interrupts;
use crate::error::{Error, Result, SqlState};
use crate::runtime::process;
use crate::runtime::signal::Signal;
use crate::runtime::socket::{Peer, Socket};
use crate::sql;
use crate::wire::{Connection, Opening, Severity};

/// Serves a connection from its first byte to its last.
pub fn serve(
    child: &Child,
    instance: &Rc<Instance>,
    authenticator: &Authenticator,
    socket: Socket,
    shutting_down: bool,
) -> Result<()> {
    // A peer that has no address has gone already.
    let Ok(peer) = socket.peer() else { return Ok(()) };
    let interrupts = Rc::new(Interrupts::default());
    let deadline = Instant::now() + child.settings().authentication_timeout();
    let client_socket = ClientSocket::new(
        socket,
        Rc::clone(&interrupts),
        SessionPhase::Authenticating { deadline },
    );
    let check = Rc::clone(&interrupts);
    let storage = instance.storage.connect(child.slot, Rc::new(move || check.check()))?;
    let backend = Rc::new(Backend {
        child: child.clone(),
        instance: Rc::clone(instance),
        storage: Rc::new(storage),
        interrupts,
        connection: RefCell::new(Connection::new(client_socket)),
        time_zone: RefCell::new(None),
    });
    serve_connection(&backend, authenticator, peer, shutting_down).inspect_err(|error| {
        let mut connection = backend.connection.borrow_mut();
        connection.send().report(Severity::Fatal, error);
        // The client may be gone, or may have stopped reading: one try, and no wait.
        connection.socket().phase = SessionPhase::Authenticating { deadline: Instant::now() };
        let _ = connection.flush();
    })
}

fn serve_connection(
    backend: &Rc<Backend>,
    authenticator: &Authenticator,
    peer: Peer,
    shutting_down: bool,
) -> Result<()> {
    let opening = backend.connection.borrow_mut().open(authenticator.tls_for(peer))?;
    let startup = match opening {
        None => return Ok(()),
        Some(Opening::Cancel { pid, key }) => {
            if backend.instance.activity.is_cancel_key(pid, key) {
                process::send(pid, Signal::SIGINT);
            }
            return Ok(());
        }
        Some(Opening::Session(_)) if shutting_down => {
            let message = "the database system is shutting down";
            return Err(Error::new(SqlState::CANNOT_CONNECT_NOW, message));
        }
        Some(Opening::Session(startup)) => startup,
    };
    let Some(role) = authenticator.authenticate(backend, &startup, peer)? else { return Ok(()) };
    let _permit = admission::admit(backend, &startup, &role, peer)?;
    let session =
        sql::Session::new(Rc::clone(&backend.storage), Rc::<Backend>::clone(backend), role);
    let result = MessageLoop::new(backend, &session).run();
    session.close();
    result
}
