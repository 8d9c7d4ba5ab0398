//! Reaching a server as libpq would.

mod conninfo;
mod options;
mod password_file;
mod tls;
mod verifier;

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use postgres::config::{self, Host};
use postgres::{CancelToken, Client, Config, NoTls, Row};

pub use self::conninfo::is_connection_string;
pub use self::options::ConnectionOptions;
use self::tls::{SslMode, TlsSettings};
use crate::error::{Error, Result, SqlState};

pub const DEFAULT_PORT: u16 = 5544;

/// Where a server is, and how to log in.
#[derive(Clone)]
pub struct Endpoint {
    config: Config,
    tls: TlsSettings,
    /// For the whole of connecting, authentication included.
    timeout: Option<Duration>,
    /// Whether the database's name is from `PGDATABASE`, which may be meant for another server.
    database_from_environment: bool,
}

impl Endpoint {
    /// Passes the server's notices to `receive`, in place of printing them.
    pub fn with_notices(mut self, receive: impl Fn(String) + Send + Sync + 'static) -> Self {
        self.config.notice_callback(move |notice| receive(notice.message().to_owned()));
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
        let connected = match self.timeout {
            Some(timeout) => self.log_in_within(timeout),
            None => self.log_in(),
        };
        connected.map_err(|error| self.explain(error))
    }

    /// Asks the server to cancel the statement of a session that came from this endpoint.
    pub fn cancel(&self, token: &CancelToken) -> Result<()> {
        match self.tls.mode {
            SslMode::Disable => Ok(token.cancel_query(NoTls)?),
            _ => Ok(token.cancel_query(self.tls.connector()?)?),
        }
    }

    /// The driver can limit only the TCP handshake, so a thread does the waiting.
    fn log_in_within(&self, timeout: Duration) -> Result<Client> {
        let (endpoint, (sender, receiver)) = (self.clone(), mpsc::channel());
        let attempt = thread::spawn(move || drop(sender.send(endpoint.log_in())));
        let Ok(connected) = receiver.recv_timeout(timeout) else {
            let message = format!("no answer within {} s", timeout.as_secs());
            return Err(Error::new(SqlState::CONNECTION_FAILURE, message)
                .with_hint("Check that the server is running, or raise connect_timeout."));
        };
        // A thread that lingered could take a signal that the command is about to block.
        attempt.join().expect("it has sent its answer");
        connected
    }

    fn log_in(&self) -> Result<Client> {
        match self.negotiate(self.config.clone()) {
            Err(error)
                if error.code == SqlState::INVALID_CATALOG_NAME
                    && self.database_from_environment =>
            {
                let mut config = self.config.clone();
                config.dbname("postgres");
                self.negotiate(config).or(Err(error))
            }
            connected => connected,
        }
    }

    /// `allow` and `prefer` try again the other way if TLS, or the lack of it, may be to blame.
    fn negotiate(&self, mut config: Config) -> Result<Client> {
        use config::SslMode::{Disable, Prefer, Require};
        let mut attempt = |mode| match mode {
            Disable => Ok(config.ssl_mode(mode).connect(NoTls)?),
            _ => Ok(config.ssl_mode(mode).connect(self.tls.connector()?)?),
        };
        let (first, second) = match self.tls.mode {
            SslMode::Disable => return attempt(Disable),
            SslMode::Allow => (Disable, Prefer),
            SslMode::Prefer => (Prefer, Disable),
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => return attempt(Require),
        };
        attempt(first).or_else(|first_error: Error| {
            let may_help = matches!(
                first_error.code,
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION | SqlState::CONFIG_FILE_ERROR
            ) || is_tls_failure(&first_error);
            if !may_help {
                return Err(first_error);
            }
            attempt(second).map_err(|error| match error == first_error {
                true => error,
                false => error.with_detail(format!("The first attempt failed too: {first_error}")),
            })
        })
    }

    fn explain(&self, mut error: Error) -> Error {
        let port = self.config.get_ports()[0];
        let place = match &self.config.get_hosts()[0] {
            Host::Tcp(host) => format!("{host} port {port}"),
            Host::Unix(directory) => format!("{}/.s.PGSQL.{port}", directory.display()),
        };
        let hint = if error.message.contains("password") {
            Some(
                "Set PGPASSWORD or write ~/.pgpass, or leave out -h and run as the server's own user.",
            )
        } else if is_tls_failure(&error) {
            Some("Check sslmode, sslrootcert and the host's name against the server's certificate.")
        } else if error.message.contains("channel binding") {
            Some("channel_binding=require needs TLS and a server that offers SCRAM-SHA-256-PLUS.")
        } else if error.code == SqlState::CONNECTION_FAILURE {
            Some("Start a server with `elasticbuf serve -D DIR`, or name one with -h and -p.")
        } else {
            None
        };
        error.hint = error.hint.take().or(hint.map(str::to_owned));
        let reason = error.message.trim_start_matches("error connecting to server: ");
        error.message = format!("could not connect to {place}: {reason}");
        error
    }
}

/// The driver shows the kind of its error only in the message.
fn is_tls_failure(error: &Error) -> bool {
    error.message.starts_with("error performing TLS handshake")
}

/// Reads a `bigint` that counts something.
pub fn unsigned(row: &Row, column: &str) -> Result<u64> {
    Ok(row.try_get::<_, Option<i64>>(column)?.unwrap_or(0).max(0).cast_unsigned())
}
