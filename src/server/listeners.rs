//! The sockets that clients connect to.

use std::fs::{self, Permissions};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::{self, Path, PathBuf};

use super::settings::Settings;
use crate::error::{Error, Result, SqlState};
use crate::runtime::socket::Listener;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];
const EVERYWHERE: [IpAddr; 2] =
    [IpAddr::V4(Ipv4Addr::UNSPECIFIED), IpAddr::V6(Ipv6Addr::UNSPECIFIED)];

pub struct Listeners {
    port: u16,
    sockets: Vec<Listener>,
    hosts: Vec<IpAddr>,
    files: Vec<PathBuf>,
}

impl Listeners {
    pub fn open(settings: &Settings) -> Result<Self> {
        let names = settings.listen_addresses();
        let names = names.iter().map(|name| Ok((name, resolve(name)?)));
        let names: Vec<_> = names.collect::<Result<_>>()?;
        let exposed = names.iter().find(|(_, hosts)| !hosts.iter().all(IpAddr::is_loopback));
        if let Some((name, _)) = exposed.filter(|_| settings.auth_method() == "trust") {
            let message =
                format!("auth_method = trust cannot be used with listen_addresses = '{name}'");
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .with_detail("Anyone on the network could connect as a superuser.")
                .with_hint("Listen on localhost only, or leave auth_method at its default."));
        }
        let port = settings.port();
        let mut listeners = Self { port, sockets: vec![], hosts: vec![], files: vec![] };
        for (_, hosts) in &names {
            listeners.open_tcp(hosts)?;
        }
        for directory in settings.unix_socket_directories() {
            listeners.open_unix(Path::new(&directory))?;
        }
        if listeners.sockets.is_empty() {
            return Err(Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                "there is no socket to listen on",
            )
            .with_hint("Set listen_addresses or unix_socket_directories."));
        }
        Ok(listeners)
    }

    /// Opens the addresses of one name. Some may be missing, as IPv6 often is in a container.
    fn open_tcp(&mut self, hosts: &[IpAddr]) -> Result<()> {
        let mut missing = None;
        for &host in hosts {
            if self.hosts.contains(&host) {
                continue;
            }
            let address = SocketAddr::new(host, self.port);
            match Listener::tcp(address) {
                Ok(socket) => {
                    self.sockets.push(socket);
                    self.hosts.push(host);
                }
                Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {
                    return Err(self.in_use(&address.to_string()));
                }
                Err(cause) => {
                    missing.get_or_insert(Error::io(format_args!("listen on {address}"), &cause));
                }
            }
        }
        match missing.filter(|_| !hosts.iter().any(|host| self.hosts.contains(host))) {
            Some(error) => Err(error.with_hint("Check listen_addresses and port.")),
            None => Ok(()),
        }
    }

    fn open_unix(&mut self, directory: &Path) -> Result<()> {
        let file = directory.join(format!(".s.PGSQL.{}", self.port));
        let failed = |cause| {
            Error::io(format_args!("listen on \"{}\"", file.display()), &cause).with_hint(
                "Set unix_socket_directories to a short path that the server can write to.",
            )
        };
        if fs::symlink_metadata(&file).is_ok_and(|metadata| metadata.file_type().is_socket()) {
            match UnixStream::connect(&file) {
                // A server that was killed left it behind.
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => {
                    fs::remove_file(&file).map_err(failed)?;
                }
                _ => return Err(self.in_use(&format!("\"{}\"", file.display()))),
            }
        }
        self.sockets.push(Listener::unix(&file).map_err(failed)?);
        self.files.push(path::absolute(&file).map_err(failed)?);
        // Other users may connect, and are asked for a password.
        fs::set_permissions(&file, Permissions::from_mode(0o777)).map_err(failed)
    }

    fn in_use(&self, address: &str) -> Error {
        let message =
            format!("could not listen on {address}: port {} is already in use", self.port);
        Error::new(SqlState::OBJECT_IN_USE, message)
            .with_hint("Stop the server that is using it, or choose another port with -p.")
    }

    pub fn sockets(&self) -> &[Listener] {
        &self.sockets
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// An address at which a client on this machine reaches the server.
    pub fn host(&self) -> Option<IpAddr> {
        let &host = self.hosts.first()?;
        Some(if host.is_unspecified() { LOOPBACK[usize::from(host.is_ipv6())] } else { host })
    }

    pub fn socket_directory(&self) -> Option<&Path> {
        self.files.first()?.parent()
    }

    /// A command that connects, by the Unix socket if there is one, for that needs no password.
    pub fn psql_command(&self) -> String {
        let directory = self.socket_directory().map(|dir| shell_word(&dir.to_string_lossy()));
        let host = directory.or(self.host().map(|host| host.to_string())).unwrap_or_default();
        format!("psql -h {host} -p {} -U postgres", self.port)
    }

    /// Closes this process's copies of the sockets, and leaves their files alone.
    pub fn close_inherited(&mut self) {
        self.sockets.clear();
    }

    pub fn close(&mut self) {
        for file in self.files.drain(..) {
            let _ = fs::remove_file(file);
        }
        self.sockets.clear();
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        self.close();
    }
}

fn resolve(name: &str) -> Result<Vec<IpAddr>> {
    match name {
        "*" => Ok(EVERYWHERE.to_vec()),
        // The resolver would load libraries that every fork then has to copy the mappings of.
        "localhost" => Ok(LOOPBACK.to_vec()),
        _ => match (name, 0).to_socket_addrs() {
            Ok(addresses) => Ok(addresses.map(|address| address.ip()).collect()),
            Err(cause) => Err(Error::io(format_args!("resolve \"{name}\""), &cause).with_hint(
                "listen_addresses is a list of this machine's names or addresses, or *.",
            )),
        },
    }
}

fn shell_word(text: &str) -> String {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
