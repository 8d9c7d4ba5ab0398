//! Establishing who a client is.

use nix::unistd::geteuid;

use super::sql_interface::Backend;
use crate::error::{Error, Result, SqlState};
use crate::runtime::procfs;
use crate::runtime::socket::Peer;
use crate::server::POSTGRES;
use crate::server::settings::Settings;
use crate::sql::{self, Role};
use crate::wire::{DecoySecret, Startup, TlsAcceptor};

/// Made by the postmaster, and inherited by each backend.
pub struct Authenticator {
    /// The operating-system user that runs the server, unless strangers appear under the same uid.
    owner: Option<u32>,
    tls: Option<TlsAcceptor>,
    decoy: DecoySecret,
}

impl Authenticator {
    pub fn new(settings: &Settings) -> Result<Self> {
        let owner = Some(geteuid().as_raw()).filter(|&uid| Some(uid) != procfs::unmapped_uid());
        let mut authenticator = Self { owner, tls: None, decoy: DecoySecret::new()? };
        authenticator.load_tls(settings).map(|()| authenticator)
    }

    /// Reads the certificate for future connections. After an error the old one stays in use.
    pub fn load_tls(&mut self, settings: &Settings) -> Result<()> {
        let files = [settings.ssl_cert_file(), settings.ssl_key_file()];
        let [certificate, key] = files.map(|file| settings.data_directory().join(file));
        self.tls = settings.ssl().then(|| TlsAcceptor::load(&certificate, &key)).transpose()?;
        Ok(())
    }

    pub(super) fn tls_for(&self, peer: Peer) -> Option<&TlsAcceptor> {
        self.tls.as_ref().filter(|_| matches!(peer, Peer::Network(_)))
    }

    /// Whether the user that runs the server can be told from all others.
    pub fn knows_owner(&self) -> bool {
        self.owner.is_some()
    }

    /// Whether a client is known to be the user that runs the server.
    pub fn is_owner(&self, peer: Peer) -> bool {
        matches!(peer, Peer::Local { uid } if Some(uid) == self.owner)
    }

    /// Establishes the client's role. `None` if the client leaves, as psql does to ask for a password.
    pub(super) fn authenticate(
        &self,
        backend: &Backend,
        startup: &Startup,
        peer: Peer,
    ) -> Result<Option<Role>> {
        let user = &startup.user;
        let mut role = sql::find_role(&backend.storage, user)?;
        // The server's own user can read and write its files, so a password would protect nothing.
        if !self.is_owner(peer) && backend.child.settings().auth_method() != "trust" {
            let verifier = role.as_ref().and_then(|role| role.verifier.as_deref());
            if !backend.connection.borrow_mut().check_password(user, verifier, &self.decoy)? {
                return Ok(None);
            }
            // The client sets the pace of the exchange, and the role may have changed meanwhile.
            let current = sql::find_role(&backend.storage, user)?;
            if current.as_ref().and_then(|role| role.verifier.as_deref()) != verifier {
                return Err(Error::wrong_password(user));
            }
            role = current;
        }
        let refuse = |reason| {
            let message = format!("role \"{user}\" {reason}");
            Err(Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message))
        };
        match role {
            Some(role) if role.can_login => Ok(Some(role)),
            Some(_) => refuse("is not permitted to log in"),
            None => refuse("does not exist").map_err(|error: Error| {
                error.with_hint(format!("The first superuser is named \"{POSTGRES}\"."))
            }),
        }
    }
}
