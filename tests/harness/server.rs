//! elasticbuf's own server.

use std::fs::File;
use std::ops::{Deref, DerefMut};
use std::path::Path;

use crate::{Instance, elasticbuf_path, free_port};

/// Reached over TCP, on a free port.
pub struct Server(Instance);

impl Server {
    /// A running server that trusts every client.
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// As [`Server::start`], with more `name=value` settings.
    pub fn start_with(settings: &[&str]) -> Self {
        let mut server = Self::stopped(settings);
        server.launch();
        server
    }

    /// A server that has never run. Its data directory does not exist yet.
    pub fn stopped(settings: &[&str]) -> Self {
        Self::stopped_from(&elasticbuf_path(), settings)
    }

    /// As [`Server::stopped`], with another build of `elasticbuf`.
    pub fn stopped_from(program: &Path, settings: &[&str]) -> Self {
        let mut server = Instance::new(vec![program.into(), "serve".into()], None);
        (server.host, server.port) = ("127.0.0.1".to_owned(), free_port());
        let settings = ["auth_method=trust"].iter().chain(settings);
        server.settings.extend(settings.map(ToString::to_string));
        Self(server)
    }

    /// Does what an ALTER SYSTEM that has been stopped half way does, until the file is dropped.
    pub fn lock_auto_file(&self) -> File {
        let file = File::create(self.data_dir().join("postgresql.auto.conf.lock")).unwrap();
        file.lock().unwrap();
        file
    }
}

impl Deref for Server {
    type Target = Instance;

    fn deref(&self) -> &Instance {
        &self.0
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Instance {
        &mut self.0
    }
}

impl From<Server> for Instance {
    fn from(server: Server) -> Self {
        server.0
    }
}
