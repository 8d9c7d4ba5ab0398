//! Whether an authenticated client may have a session.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::sql_interface::Backend;
use crate::error::{Error, Result, SqlState};
use crate::runtime::socket::Peer;
use crate::server::POSTGRES;
use crate::server::log;
use crate::server::settings::Settings;
use crate::sql::Role;
use crate::wire::Startup;

/// One of `max_connections`, given back when dropped.
pub struct SessionPermit<'a>(&'a AtomicU32);

impl Drop for SessionPermit<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Opens the session of an authenticated client, and queues its greeting.
pub fn admit<'a>(
    backend: &'a Backend,
    startup: &Startup,
    role: &Role,
    peer: Peer,
) -> Result<SessionPermit<'a>> {
    if startup.database != POSTGRES {
        let message = format!("database \"{}\" does not exist", startup.database);
        return Err(Error::new(SqlState::INVALID_CATALOG_NAME, message)
            .with_hint(format!("The only database is named \"{POSTGRES}\".")));
    }
    let permit = take_permit(backend, role)?;
    let mut settings = backend.child.settings_mut();
    for (name, value) in &startup.settings {
        Settings::check_right_to_set(name, role.superuser)?;
        settings.set_from_client(name, value)?;
        log::configure(&settings);
    }
    // Left to go on, these fail at their first query, with nothing to say what to do instead.
    if let program @ ("pg_dump" | "pg_dumpall") = settings.application_name() {
        return Err(Error::unsupported(program).with_hint("Use `elasticbuf dump`."));
    }
    settings.record("is_superuser", if role.superuser { "on" } else { "off" })?;
    settings.record("session_authorization", &role.name)?;

    let key = getrandom::u32().map_err(|cause| {
        Error::new(SqlState::SYSTEM_ERROR, format!("could not make a cancel key: {cause}"))
    })?;
    let address = match peer {
        Peer::Network(address) => Some(address),
        Peer::Local { .. } => None,
    };
    backend.activity().appear_as_client(backend.child.pid, role, address, key);
    drop(settings);
    backend.connection.borrow_mut().send().authentication_ok();
    backend.report_parameters();
    backend.connection.borrow_mut().send().backend_key_data(backend.child.pid, key);
    Ok(permit)
}

fn take_permit<'a>(backend: &'a Backend, role: &Role) -> Result<SessionPermit<'a>> {
    let settings = backend.child.settings();
    let max = settings.max_connections();
    let limit = if role.superuser { max } else { max - settings.superuser_reserved_connections() };
    let sessions = &backend.instance.counters.sessions;
    let message = match sessions.try_update(Relaxed, Relaxed, |n| (n < limit).then_some(n + 1)) {
        Ok(_) => return Ok(SessionPermit(sessions)),
        Err(count) if count < max => "remaining connection slots are reserved for superusers",
        Err(_) => "sorry, too many clients already",
    };
    Err(Error::new(SqlState::TOO_MANY_CONNECTIONS, message)
        .with_hint(format!("Close a session, or raise max_connections (now {max}) and restart.")))
}
