//! Reaching a server, with psql's options.

use std::env;
use std::error::Error as _;
use std::time::Duration;

use clap::{ArgAction, Args};
use postgres::config::{Host, SslMode};
use postgres::error::DbError;
use postgres::{Client, Config, NoTls, Row};

use super::{bad_usage, output};
use crate::error::{Error, Result, SqlState};

const DEFAULT_SOCKET_DIRECTORY: &str = "/tmp";
pub const DEFAULT_PORT: u16 = 5544;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

// A command that takes these sets `disable_help_flag`, for -h names the host.
#[derive(Args, Default)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionOptions {
    /// Host name, or directory of the Unix socket [env: PGHOST] [default: /tmp]
    #[arg(short, long)]
    host: Option<String>,
    /// Port [env: PGPORT] [default: 5544]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// Role; its password comes from PGPASSWORD [env: PGUSER] [default: postgres]
    #[arg(short = 'U', long)]
    username: Option<String>,
    /// Database, or the same as URI
    #[arg(short, long, conflicts_with = "uri")]
    dbname: Option<String>,
    /// postgresql://user:password@host:port/postgres, or "host=... port=..."
    pub uri: Option<String>,
    /// Print help
    #[arg(short = '?', long, action = ArgAction::Help, help_heading = None::<&str>)]
    help: Option<bool>,
}

/// Where a server is, and how to log in.
#[derive(Clone)]
pub struct Endpoint(Config);

impl ConnectionOptions {
    pub fn endpoint(&self) -> Endpoint {
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.is_empty());
        self.resolve(variable).unwrap_or_else(|mistake| bad_usage(&mistake))
    }

    /// As in psql, the URI overrides the options, and they override the environment.
    fn resolve(&self, variable: impl Fn(&str) -> Option<String>) -> Result<Endpoint, String> {
        let text = self.uri.as_ref().or(self.dbname.as_ref()).map_or("", String::as_str);
        let mut uri = Config::new();
        if is_connection_string(text) {
            uri = text.parse().map_err(|cause| describe(&cause))?;
        } else if !text.is_empty() {
            uri.dbname(text);
        }
        if uri.get_hosts().len() > 1 {
            return Err("give one host: a command acts on one server".into());
        }
        let insists = |mode: String| mode == "require" || mode.starts_with("verify");
        if uri.get_ssl_mode() == SslMode::Require || variable("PGSSLMODE").is_some_and(insists) {
            return Err(
                "this command cannot use TLS: run it on the server's host, or use psql".into()
            );
        }

        let mut config = Config::new();
        let host = self.host.clone().or(variable("PGHOST")).filter(|host| !host.is_empty());
        match (uri.get_hostaddrs().first(), uri.get_hosts().first()) {
            (Some(address), _) => config.host(&address.to_string()),
            (_, Some(Host::Unix(directory))) => config.host_path(directory),
            (_, Some(Host::Tcp(name))) if !name.is_empty() => config.host(name),
            _ => config.host(host.as_deref().unwrap_or(DEFAULT_SOCKET_DIRECTORY)),
        };
        let uri_port = uri.get_ports().iter().skip(implied_ports(text)).last().copied();
        config.port(match (uri_port.or(self.port), variable("PGPORT")) {
            (Some(port), _) => port,
            (None, Some(port)) => {
                port.parse().map_err(|_| format!("PGPORT={port} is not a port"))?
            }
            (None, None) => DEFAULT_PORT,
        });
        let user = self.username.clone().or(variable("PGUSER"));
        config.user(uri.get_user().or(user.as_deref()).unwrap_or("postgres"));
        let password = variable("PGPASSWORD").map(String::into_bytes);
        if let Some(password) = uri.get_password().or(password.as_deref()) {
            config.password(password);
        }
        if let Some(options) = uri.get_options() {
            config.options(options);
        }
        config.dbname(uri.get_dbname().unwrap_or("postgres"));
        config.application_name(uri.get_application_name().unwrap_or("elasticbuf"));
        config.connect_timeout(*uri.get_connect_timeout().unwrap_or(&CONNECT_TIMEOUT));
        config.notice_callback(|notice| {
            output::report(&notice.severity().to_lowercase(), &from_server(&notice));
        });
        Ok(Endpoint(config))
    }
}

pub fn is_connection_string(text: &str) -> bool {
    text.contains("://") || text.contains('=')
}

/// The parser gives PostgreSQL's port to a URI's host that has none. Returns 1 if it did.
fn implied_ports(text: &str) -> usize {
    let Some((_, rest)) = text.split_once("://") else { return 0 };
    let rest = rest.split_once('@').map_or(rest, |(_, after_credentials)| after_credentials);
    let address = rest.split(['/', '?']).next().unwrap_or_default();
    let has_port = address.rsplit(']').next().is_some_and(|tail| tail.contains(':'));
    usize::from(!address.is_empty() && !has_port)
}

impl Endpoint {
    /// The superuser, through a socket in `directory`, whatever the environment says.
    pub fn local(directory: &std::path::Path) -> Self {
        let host = Some(directory.display().to_string());
        ConnectionOptions { host, ..ConnectionOptions::default() }
            .resolve(|_| None)
            .expect("there is no URI to misread")
    }

    /// Passes the server's notices to `receive`, in place of printing them.
    pub fn with_notices(mut self, receive: impl Fn(String) + Send + Sync + 'static) -> Self {
        self.0.notice_callback(move |notice| receive(notice.message().to_owned()));
        self
    }

    /// Connects, and makes sure that the server has the functions and views of a resizable pool.
    pub fn connect_to_pool(&self) -> Result<Client> {
        let mut client = self.connect()?;
        let sql = "SELECT to_regclass('pg_resize_history') IS NOT NULL, current_database()::text";
        let row = client.query_typed_one(sql, &[])?;
        if row.try_get(0)? {
            return Ok(client);
        }
        let database: &str = row.try_get(1)?;
        let message =
            format!("the extension pg_elasticbuf is not installed in database \"{database}\"");
        Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(
            "Install it with `make -C extension install`, add pg_elasticbuf to \
             shared_preload_libraries, restart PostgreSQL, and run CREATE EXTENSION pg_elasticbuf. \
             If another database has it, name that one with -d.",
        ))
    }

    pub fn connect(&self) -> Result<Client> {
        self.0.connect(NoTls).map_err(|cause| {
            let port = self.0.get_ports()[0];
            let place = match &self.0.get_hosts()[0] {
                Host::Tcp(host) => format!("{host} port {port}"),
                Host::Unix(directory) => format!("{}/.s.PGSQL.{port}", directory.display()),
            };
            let mut error = Error::from(cause);
            if error.message.contains("password") && error.hint.is_none() {
                error = error
                    .with_hint("Set PGPASSWORD, or leave out -h and run as the server's own user.");
            } else if error.code == SqlState::CONNECTION_FAILURE {
                error = error.with_hint(
                    "Start a server with `elasticbuf serve -D DIR`, or name one with -h and -p.",
                );
            }
            let reason = error.message.trim_start_matches("error connecting to server: ");
            error.message = format!("could not connect to {place}: {reason}");
            error
        })
    }
}

impl From<postgres::Error> for Error {
    fn from(cause: postgres::Error) -> Self {
        match cause.as_db_error() {
            Some(error) => from_server(error),
            None => Error::new(SqlState::CONNECTION_FAILURE, describe(&cause)),
        }
    }
}

/// Commands print what the server said. Of its codes they tell only a cancel from the rest.
fn from_server(said: &DbError) -> Error {
    let cancelled = said.code().code() == SqlState::QUERY_CANCELED.as_str();
    let code = if cancelled { SqlState::QUERY_CANCELED } else { SqlState::SYSTEM_ERROR };
    let mut error = Error::new(code, said.message());
    error.detail = said.detail().map(str::to_owned);
    error.hint = said.hint().map(str::to_owned);
    error
}

fn describe(error: &postgres::Error) -> String {
    error.source().map_or_else(|| error.to_string(), |cause| format!("{error}: {cause}"))
}

/// Reads a `bigint` that counts something.
pub fn unsigned(row: &Row, column: &str) -> Result<u64> {
    Ok(row.try_get::<_, Option<i64>>(column)?.unwrap_or(0).max(0).cast_unsigned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(options: &ConnectionOptions, environment: &[(&str, &str)]) -> String {
        let variable = |name: &str| {
            environment.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
        };
        let Endpoint(config) = options.resolve(variable).unwrap();
        format!("{:?} {:?} {}", config.get_hosts(), config.get_ports(), config.get_user().unwrap())
    }

    #[test]
    fn the_uri_overrides_options_which_override_the_environment() {
        let environment = [("PGHOST", "e"), ("PGPORT", "1"), ("PGUSER", "env")];
        assert_eq!(
            resolve(&ConnectionOptions::default(), &[]),
            r#"[Unix("/tmp")] [5544] postgres"#
        );
        assert_eq!(resolve(&ConnectionOptions::default(), &environment), r#"[Tcp("e")] [1] env"#);
        let cases = [
            ("postgres", r#"[Tcp("e")] [2] env"#),
            ("postgresql://ann:a%3Ab@u:5432/postgres", r#"[Tcp("u")] [5432] ann"#),
            ("postgres://ann:secret@[::1]", r#"[Tcp("::1")] [2] ann"#),
            ("postgres://u?port=4", r#"[Tcp("u")] [4] env"#),
            ("postgres:///postgres?host=/run", r#"[Unix("/run")] [2] env"#),
            ("port=5 user=bob", r#"[Tcp("e")] [5] bob"#),
        ];
        for (uri, expected) in cases {
            let options = ConnectionOptions {
                port: Some(2),
                uri: Some(uri.into()),
                ..ConnectionOptions::default()
            };
            assert_eq!(resolve(&options, &environment), expected, "{uri}");
        }
    }

    #[test]
    fn a_demand_for_tls_is_not_ignored() {
        let variable = |name: &str| (name == "PGSSLMODE").then(|| "verify-full".to_owned());
        assert!(ConnectionOptions::default().resolve(variable).is_err());
    }
}
