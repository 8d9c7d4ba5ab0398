//! Reaching a server, through libpq.

#[cfg(feature = "commands")]
pub mod bundled;
mod client;
mod libpq;
mod options;
mod row;

use std::ffi::{CStr, CString};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use self::client::Client;
use self::client::{connection_failure, said_by_server};
pub use self::libpq::Reply;
use self::libpq::{Connection, NoticeHandler};
#[cfg(feature = "engine")]
pub use self::options::ignore_environment;
pub use self::options::{ConnectionOptions, is_connection_string};
pub use self::row::Row;
use super::output;
use crate::error::{Error, Result, SqlState};

/// Where PostgreSQL's sockets are if a distribution packaged it, and where our own server's are.
/// libpq knows only the one that it was built with.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// Where a server is, and how to log in.
#[derive(Clone)]
pub struct Endpoint {
    /// A later one overrides an earlier. libpq takes the rest from a service file and the environment.
    parameters: Vec<(&'static CStr, CString)>,
    /// Whether the host is one of the [`SOCKET_DIRECTORIES`].
    is_usual_socket: bool,
    /// The database's name if it is from `PGDATABASE`, which may be meant for another server.
    inherited_database: Option<String>,
    on_notice: NoticeHandler,
}

impl Default for Endpoint {
    fn default() -> Self {
        let print = |notice: &Reply| {
            let severity = notice.field(pq_sys::PG_DIAG_SEVERITY).unwrap_or_default();
            said_by_server(notice)
                .inspect(|notice| output::report(&severity.to_lowercase(), notice));
        };
        Self {
            parameters: Vec::new(),
            is_usual_socket: false,
            inherited_database: None,
            on_notice: Arc::new(print),
        }
    }
}

impl Endpoint {
    /// Through a socket in `directory`.
    #[cfg(feature = "engine")]
    pub fn local(directory: &Path) -> Self {
        Self::default().with(c"host", directory.as_os_str().as_encoded_bytes())
    }

    fn with(mut self, keyword: &'static CStr, value: impl Into<Vec<u8>>) -> Self {
        let value = CString::new(value).expect("arguments, paths and C strings hold no zero byte");
        self.parameters.push((keyword, value));
        self
    }

    /// Gives up on a server that takes this long to let it in, or to acknowledge what it has sent.
    pub fn with_timeout(self, timeout: Duration) -> Self {
        self.with(c"connect_timeout", timeout.as_secs().to_string())
            .with(c"tcp_user_timeout", timeout.as_millis().to_string())
    }

    /// Passes the server's notices to `receive`, in place of printing them.
    pub fn with_notices(self, receive: impl Fn(String) + Send + Sync + 'static) -> Self {
        let pass = move |notice: &Reply| {
            said_by_server(notice).inspect(|notice| receive(notice.message.clone()));
        };
        Self { on_notice: Arc::new(pass), ..self }
    }

    /// Connects, and makes sure that the server has the functions and views of a resizable pool.
    pub fn connect_to_pool(&self) -> Result<Client> {
        let mut client = self.connect()?;
        if client.value("SELECT to_regclass('pg_resize_history') IS NOT NULL", &[])? {
            return Ok(client);
        }
        Err(missing_extension(&mut client)?)
    }

    /// The session's text is UTF-8, whatever `PGCLIENTENCODING` says.
    pub fn connect(&self) -> Result<Client> {
        self.log_in(Some("UTF8"))
    }

    /// For statements that the user wrote, which are in the encoding that the user names, or else in
    /// the database's.
    pub fn connect_in_users_encoding(&self) -> Result<Client> {
        self.log_in(None)
    }

    fn log_in(&self, encoding: Option<&str>) -> Result<Client> {
        // libpq passes over an empty value.
        let open = |endpoint: &Self| {
            let endpoint = endpoint.clone().with(c"client_encoding", encoding.unwrap_or_default());
            Connection::open(&endpoint.parameters, endpoint.on_notice)
        };
        let mut endpoint = self.clone();
        let mut connection = open(&endpoint);
        if connection.needs_password() && self.is_usual_socket {
            // `localhost` in a password file stands for the usual socket. An address that cannot be
            // parsed stops libpq once it has read that file.
            let localhost = self.clone().with(c"host", "localhost").with(c"hostaddr", "-");
            endpoint = endpoint.with(c"password", open(&localhost).password());
            connection = open(&endpoint);
        }
        if let Some(name) = &self.inherited_database
            && connection.last_error().contains(&format!("database \"{name}\" does not exist"))
        {
            endpoint = endpoint.with(c"dbname", "postgres");
            connection = Some(open(&endpoint)).filter(Connection::is_open).unwrap_or(connection);
        }
        if !connection.is_open() {
            return Err(explain(&connection));
        }
        endpoint.parameters.extend(connection.server());
        Ok(Client { connection, endpoint })
    }
}

/// The first of the [`SOCKET_DIRECTORIES`] that has a socket for `port`, or else the last.
fn socket_directory(port: &str) -> &'static str {
    let [packaged, own] = SOCKET_DIRECTORIES;
    if Path::new(packaged).join(format!(".s.PGSQL.{port}")).exists() { packaged } else { own }
}

fn explain(connection: &Connection) -> Error {
    let error = connection_failure(connection);
    if connection.needs_password() {
        error.with_hint(
            "Set PGPASSWORD or write ~/.pgpass, or leave out -h and run as the server's own user.",
        )
    } else if connection.last_error().contains("Is the server running") {
        error
            .with_hint("Start a server with `elasticbuf serve -D DIR`, or name one with -h and -p.")
    } else {
        error
    }
}

/// Names the steps of installing the extension that are still to be taken.
fn missing_extension(client: &mut Client) -> Result<Error> {
    let sql = "SELECT current_database() AS database,
        EXISTS (SELECT FROM pg_available_extensions WHERE name = 'pg_elasticbuf') AS available,
        EXISTS (SELECT FROM pg_settings WHERE name = 'elasticbuf.autosize') AS preloaded,
        (SELECT extnamespace::regnamespace::text FROM pg_extension
         WHERE extname = 'pg_elasticbuf') AS schema";
    let row = client.row(sql, &[])?;
    let refusal = |message: String| Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message);
    if let Some(schema) = row.get::<Option<String>>("schema")? {
        return Ok(refusal(format!(
            "pg_elasticbuf is in schema {schema}, outside the search path"
        ))
        .with_hint(format!("Set PGOPTIONS='-c search_path={schema}'.")));
    }
    let steps = match (row.get("preloaded")?, row.get("available")?) {
        (true, _) => "Run",
        (false, true) => {
            "Add pg_elasticbuf to shared_preload_libraries, restart PostgreSQL, and run"
        }
        (false, false) => {
            "Install it, from its package or with `make -C extension install`, add pg_elasticbuf to \
             shared_preload_libraries, restart PostgreSQL, and run"
        }
    };
    let database: String = row.get("database")?;
    Ok(refusal(format!("the extension pg_elasticbuf is not installed in database \"{database}\""))
        .with_hint(format!(
            "{steps} CREATE EXTENSION pg_elasticbuf. If another database has it, name that one with -d."
        )))
}
