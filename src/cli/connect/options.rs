//! From psql's options to an [`Endpoint`], with our own defaults in place of libpq's.

use std::env;
use std::ffi::CString;

use clap::{ArgAction, Args};

use super::libpq::{self, Keywords};
use super::{Endpoint, SOCKET_DIRECTORIES, socket_directory};
use crate::cli::bad_usage;

/// libpq ranks the environment below the options and a service file, so that is where these go.
const DEFAULTS: [(&str, &str); 3] =
    [("PGPORT", "5544"), ("PGUSER", "postgres"), ("PGDATABASE", "postgres")];

// A command that takes these sets `disable_help_flag`, for -h names the host.
#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionOptions {
    /// Host name, or directory of the Unix socket [env: PGHOST] [default: /var/run/postgresql or /tmp]
    #[arg(short, long)]
    host: Option<String>,
    /// Port [env: PGPORT] [default: 5544]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Role; its password comes from PGPASSWORD or ~/.pgpass [env: PGUSER] [default: postgres]
    #[arg(short = 'U', long)]
    username: Option<String>,
    /// Database, or the same as URI [env: PGDATABASE] [default: postgres]
    #[arg(short, long, conflicts_with = "uri")]
    dbname: Option<String>,
    /// postgresql://user:password@host:port/database?sslmode=require, or "host=... port=..."
    pub uri: Option<String>,
    /// Print help
    #[arg(short = '?', long, action = ArgAction::Help, help_heading = None::<&str>)]
    help: Option<bool>,
}

impl ConnectionOptions {
    /// As in psql, the URI overrides the options. This changes the environment, so call it before
    /// starting any thread.
    pub fn endpoint(&self) -> Endpoint {
        #[cfg(feature = "commands")]
        super::bundled::prepare();
        let port = self.port.map(|port| port.to_string());
        let options = [
            (c"host", &self.host),
            (c"port", &port),
            (c"user", &self.username),
            (c"dbname", if self.uri.is_some() { &self.uri } else { &self.dbname }),
        ];
        let mut endpoint = Endpoint::default().with(c"fallback_application_name", "elasticbuf");
        let mut given = Keywords::new();
        for (keyword, value) in options {
            let Some(value) = value.as_deref().filter(|value| !value.is_empty()) else { continue };
            endpoint = endpoint.with(keyword, value);
            if keyword == c"dbname" && is_connection_string(value) {
                let string = CString::new(value).expect("an argument holds no zero byte");
                given.extend(libpq::parse(&string).unwrap_or_else(|why| bad_usage(why.trim_end())));
            } else {
                given.insert(keyword.to_string_lossy().into_owned(), value.to_owned());
            }
        }

        let inherited = inherited_keywords(given.get("service"));
        let value = |keyword| given.get(keyword).or(inherited.get(keyword)).map_or("", |v| v);
        if value("hostaddr").is_empty() {
            let host = match value("host") {
                "" => socket_directory(value("port")),
                host => host,
            };
            if SOCKET_DIRECTORIES.contains(&host) {
                endpoint = Endpoint { is_usual_socket: true, ..endpoint.with(c"host", host) };
            }
        }
        let is_inherited = |name: &String| !given.contains_key("dbname") && name == value("dbname");
        Endpoint {
            inherited_database: env::var("PGDATABASE").ok().filter(is_inherited),
            ..endpoint
        }
    }
}

/// What libpq will use where the command line is silent.
fn inherited_keywords(service: Option<&String>) -> Keywords {
    if let Some(service) = service {
        libpq::set_variable("PGSERVICE", Some(service.as_ref()));
    }
    for (name, value) in DEFAULTS {
        libpq::set_default(name, value);
    }
    libpq::defaults()
}

/// Whether `text` is a URI or a string of keywords, and not the name of a database.
pub fn is_connection_string(text: &str) -> bool {
    text.starts_with("postgresql://") || text.starts_with("postgres://") || text.contains('=')
}

/// Removes libpq's variables, so that none can lead an [`Endpoint::local`] to another server. Call before
/// starting any thread.
#[cfg(feature = "engine")]
pub fn ignore_environment() {
    for (name, _) in env::vars_os() {
        if matches!(name.as_encoded_bytes(), [b'P', b'G', next, ..] if *next != b'_') {
            libpq::set_variable(name, None);
        }
    }
    inherited_keywords(None);
}
