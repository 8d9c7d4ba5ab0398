//! The process that serves one client.

mod admission;
mod authentication;
mod client_socket;
mod names;
mod protocol;
mod results;
mod sql_interface;

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

pub use self::authentication::Authenticator;
use self::client_socket::{ClientSocket, SessionPhase, flush_without_waiting};
use self::protocol::MessageLoop;
use self::sql_interface::Backend;
use super::activity::ActivityTable;
use super::child::Child;
use super::instance::Instance;
use super::interrupts::Interrupts;
use crate::error::{Error, Result, SqlState};
use crate::runtime::process;
use crate::runtime::signal::Signal;
use crate::runtime::socket::{Peer, Socket};
use crate::sql;
use crate::wire::{Connection, Opening, Severity, Startup, TlsAcceptor};

/// Serves a connection from its first byte to its last.
pub fn serve(
    child: &Child,
    instance: &Rc<Instance>,
    authenticator: &Authenticator,
    socket: Socket,
) -> Result<()> {
    // A peer that has no address has gone already.
    let Ok(peer) = socket.peer() else { return Ok(()) };
    let interrupts = Rc::new(Interrupts::default());
    let connection = RefCell::new(new_connection(child, socket, Rc::clone(&interrupts)));
    let check = Rc::clone(&interrupts);
    let storage = instance.storage.connect(child.slot, Rc::new(move || check.check()))?;
    let backend = Rc::new(Backend {
        child: child.clone(),
        instance: Rc::clone(instance),
        storage: Rc::new(storage),
        interrupts,
        connection,
        time_zone: RefCell::new(None),
    });
    run_session(&backend, authenticator, peer)
        .inspect_err(|error| send_fatal(&mut backend.connection.borrow_mut(), error))
}

/// Passes on a cancel request, or else tells the client that the database system is `state`, such
/// as "shutting down". It does not touch storage, which recovery may be changing.
pub fn refuse(
    child: &Child,
    activity: &ActivityTable,
    authenticator: &Authenticator,
    socket: Socket,
    state: &str,
) -> Result<()> {
    let Ok(peer) = socket.peer() else { return Ok(()) };
    let mut connection = new_connection(child, socket, Rc::default());
    let refusal =
        || Error::new(SqlState::CANNOT_CONNECT_NOW, format!("the database system is {state}"));
    read_startup(&mut connection, activity, authenticator.tls_for(peer))
        .and_then(|startup| startup.map_or(Ok(()), |_| Err(refusal())))
        .inspect_err(|error| send_fatal(&mut connection, error))
}

fn new_connection(
    child: &Child,
    socket: Socket,
    interrupts: Rc<Interrupts>,
) -> Connection<ClientSocket> {
    let deadline = Instant::now() + child.settings().authentication_timeout();
    Connection::new(ClientSocket::new(
        socket,
        interrupts,
        SessionPhase::Authenticating { deadline },
    ))
}

/// `None` if the client has left, or only wanted a statement cancelled.
fn read_startup(
    connection: &mut Connection<ClientSocket>,
    activity: &ActivityTable,
    tls: Option<&TlsAcceptor>,
) -> Result<Option<Startup>> {
    match connection.open(tls)? {
        Some(Opening::Session(startup)) => return Ok(Some(startup)),
        Some(Opening::Cancel { pid, key }) if activity.is_cancel_key(pid, key) => {
            process::send(pid, Signal::SIGINT);
        }
        Some(Opening::Cancel { .. }) | None => {}
    }
    Ok(None)
}

fn send_fatal(connection: &mut Connection<ClientSocket>, error: &Error) {
    connection.send().report(Severity::Fatal, error);
    flush_without_waiting(connection);
}

fn run_session(backend: &Rc<Backend>, authenticator: &Authenticator, peer: Peer) -> Result<()> {
    let (activity, tls) = (&backend.instance.activity, authenticator.tls_for(peer));
    let startup = read_startup(&mut backend.connection.borrow_mut(), activity, tls)?;
    let Some(startup) = startup else { return Ok(()) };
    let Some(role) = authenticator.authenticate(backend, &startup, peer)? else { return Ok(()) };
    let _permit = admission::admit(backend, &startup, &role, peer)?;
    let session =
        sql::Session::new(Rc::clone(&backend.storage), Rc::<Backend>::clone(backend), role);
    let result = MessageLoop::new(backend, &session).run();
    session.block.close();
    backend.storage.buffers().publish_hits();
    result
}
