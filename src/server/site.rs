//! What a server knows for its whole life. Each child inherits a private copy.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::SystemTime;

use super::log;
use super::settings::{Reloaded, Settings};
use crate::error::Result;
use crate::runtime::socket::{Listener, Peer};
use crate::wire::{DecoySecret, TlsAcceptor};

/// The name of the only database, and of the first superuser.
pub const POSTGRES: &str = "postgres";

pub struct Site {
    pub dir: PathBuf,
    pub started: SystemTime,
    pub postmaster: u32,
    /// The operating-system user that runs the server, unless strangers appear under the same uid.
    pub owner: Option<u32>,
    pub settings: RefCell<Settings>,
    pub tls: RefCell<Option<TlsAcceptor>>,
    pub decoy: DecoySecret,
    /// Open in the postmaster, so that it outlasts a crash, and in the exporter.
    pub metrics_listener: RefCell<Option<Listener>>,
}

impl Site {
    /// Whether a client is known to be the user that runs the server.
    pub fn is_owner(&self, peer: Peer) -> bool {
        matches!(peer, Peer::Local { uid } if Some(uid) == self.owner)
    }

    /// Reads the settings files again, for this process. After an error nothing has changed.
    pub fn reload_settings(&self) -> Result<Reloaded> {
        let mut settings = self.settings.borrow_mut();
        let reloaded = settings.reload()?;
        log::configure(&settings);
        Ok(reloaded)
    }

    /// Reads the certificate for future connections. After an error the old one stays in use.
    pub fn load_tls(&self) -> Result<()> {
        let settings = self.settings.borrow();
        let [certificate, key] =
            [settings.ssl_cert_file(), settings.ssl_key_file()].map(|file| self.dir.join(file));
        self.tls
            .replace(settings.ssl().then(|| TlsAcceptor::load(&certificate, &key)).transpose()?);
        Ok(())
    }
}
