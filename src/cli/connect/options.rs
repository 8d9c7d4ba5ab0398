//! From psql's options, a connection string and the environment to an [`Endpoint`].

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgAction, Args};
use postgres::Config;

use super::conninfo::{self, Keywords, is_connection_string};
use super::password_file::{self, Login};
use super::tls::{SslMode, TlsSettings};
use super::{DEFAULT_PORT, Endpoint};
use crate::cli::{bad_usage, output};
use crate::error::driver::{describe, from_server};

const VARIABLES: [(&str, &str); 13] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcrl", "PGSSLCRL"),
];
/// Without `connect_timeout`, this limits the TCP handshake alone.
const TCP_TIMEOUT: Duration = Duration::from_secs(10);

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

impl Endpoint {
    /// The superuser, through a socket in `directory`, whatever the environment says.
    pub fn local(directory: &Path) -> Self {
        let keywords = Keywords::from([("host".into(), directory.display().to_string())]);
        endpoint(keywords, directory).expect("any directory is a valid host")
    }
}

impl ConnectionOptions {
    pub fn endpoint(&self) -> Endpoint {
        let home = env::home_dir().unwrap_or_else(|| "/".into());
        self.resolve(|name| env::var(name).ok(), &home)
            .unwrap_or_else(|mistake| bad_usage(&mistake))
    }

    /// As in psql, the URI overrides the options, and they override the environment.
    fn resolve(
        &self,
        variable: impl Fn(&str) -> Option<String>,
        home: &Path,
    ) -> Result<Endpoint, String> {
        let text = self.uri.as_ref().or(self.dbname.as_ref()).map_or("", String::as_str);
        let string = match is_connection_string(text) {
            true => conninfo::parse(text)?,
            false => Keywords::from([("dbname".into(), text.into())]),
        };
        let names_database = string.get("dbname").is_some_and(|name| !name.is_empty());
        let variables = VARIABLES.map(|(keyword, name)| (keyword, variable(name)));
        let port = self.port.map(|port| port.to_string());
        let options =
            [("host", self.host.clone()), ("port", port), ("user", self.username.clone())];
        let weaker = variables.into_iter().chain(options);
        let given = weaker.filter_map(|(keyword, value)| Some((keyword.to_owned(), value?)));
        let mut keywords = Keywords::new();
        keywords.extend(given.chain(string).filter(|(_, value)| !value.is_empty()));
        let database_from_environment = !names_database && keywords.contains_key("dbname");
        Ok(Endpoint { database_from_environment, ..endpoint(keywords, home)? })
    }
}

fn endpoint(mut keywords: Keywords, home: &Path) -> Result<Endpoint, String> {
    let mut tls = TlsSettings::take(&mut keywords, home)?;
    let password_file = keywords.remove("passfile").map_or(home.join(".pgpass"), PathBuf::from);
    let timeout = keywords.remove("connect_timeout").map(|text| seconds(&text)).transpose()?;
    let address = keywords.get("hostaddr").cloned();
    let name = keywords.remove("host").filter(|host| address.is_none() || !host.starts_with('/'));
    let host = name.or(address).unwrap_or_else(|| "/tmp".into());
    let is_socket = host.starts_with('/');
    if !is_socket && host.contains(',') {
        return Err("give one host: a command acts on one server".into());
    }
    let port = match keywords.remove("port") {
        Some(port) => port.parse().map_err(|_| format!("{port:?} is not a port"))?,
        None => DEFAULT_PORT,
    };
    let mut or_default = |keyword: &str, default: &str| {
        keywords.entry(keyword.into()).or_insert_with(|| default.into()).clone()
    };
    let (user, database) = (or_default("user", "postgres"), or_default("dbname", "postgres"));
    or_default("application_name", "elasticbuf");
    if is_socket {
        tls.mode = SslMode::Disable;
    } else if keywords.remove("sslcrl").is_some() && tls.mode != SslMode::Disable {
        return Err("this command cannot check a certificate revocation list (sslcrl)".into());
    }
    keywords.remove("sslcrl");

    // The driver knows the remaining keywords, or names the one that it does not.
    let mut config: Config =
        conninfo::to_text(&keywords).parse().map_err(|cause| describe(&cause))?;
    config.host(&host).port(port);
    if timeout.is_none() {
        config.connect_timeout(TCP_TIMEOUT);
    }
    let login = Login { host: &host, port, database: &database, user: &user };
    if config.get_password().is_none()
        && let Some(password) = password_file::look_up(&password_file, &login)
    {
        config.password(password);
    }
    config.notice_callback(|notice| {
        output::report(&notice.severity().to_lowercase(), &from_server(&notice));
    });
    let timeout = timeout.filter(|timeout| !timeout.is_zero());
    Ok(Endpoint { config, tls, timeout, database_from_environment: false })
}

/// As in libpq, a number below zero means the same as zero: no limit.
fn seconds(text: &str) -> Result<Duration, String> {
    match text.trim().parse::<i32>() {
        Ok(seconds) => Ok(Duration::from_secs(seconds.try_into().unwrap_or(0))),
        Err(_) => Err(format!("connect_timeout is {text:?}: give a whole number of seconds")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(
        options: &ConnectionOptions,
        environment: &[(&str, &str)],
    ) -> Result<Endpoint, String> {
        let variable = |name: &str| {
            environment.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
        };
        options.resolve(variable, Path::new("/nowhere"))
    }

    fn place(options: &ConnectionOptions, environment: &[(&str, &str)]) -> String {
        let config = resolve(options, environment).unwrap().config;
        format!("{:?} {:?} {}", config.get_hosts(), config.get_ports(), config.get_user().unwrap())
    }

    #[test]
    fn the_uri_overrides_options_which_override_the_environment() {
        let environment = [("PGHOST", "e"), ("PGPORT", "1"), ("PGUSER", "env")];
        assert_eq!(place(&ConnectionOptions::default(), &[]), r#"[Unix("/tmp")] [5544] postgres"#);
        assert_eq!(place(&ConnectionOptions::default(), &environment), r#"[Tcp("e")] [1] env"#);
        let cases = [
            ("postgres", r#"[Tcp("e")] [2] env"#),
            ("postgresql://ann:a%3Ab@u:5432/postgres", r#"[Tcp("u")] [5432] ann"#),
            ("postgres://ann:secret@[::1]", r#"[Tcp("::1")] [2] ann"#),
            ("postgres://u?port=4", r#"[Tcp("u")] [4] env"#),
            ("postgres:///postgres?host=/run", r#"[Unix("/run")] [2] env"#),
            ("port=5 user=bob", r#"[Tcp("e")] [5] bob"#),
        ];
        for (uri, expected) in cases {
            let options =
                ConnectionOptions { port: Some(2), uri: Some(uri.into()), ..Default::default() };
            assert_eq!(place(&options, &environment), expected, "{uri}");
        }
    }

    #[test]
    fn what_cannot_be_honoured_is_refused() {
        for (uri, fault) in [
            ("host=a,b", "one host"),
            ("postgres://a:1,b:2", "one host"),
            ("port=x", "not a port"),
            ("sslmode=verify", "verify-full"),
            ("host=db sslmode=require sslrootcert=system", "verify-full"),
            ("host=db sslcrl=revoked.crl", "sslcrl"),
            ("require_auth=scram-sha-256", "require_auth"),
            ("channel_binding=yes", "channel_binding"),
            ("connect_timeout=1s", "whole number"),
        ] {
            let options = ConnectionOptions { uri: Some(uri.into()), ..Default::default() };
            assert!(resolve(&options, &[]).err().unwrap().contains(fault), "{uri}");
        }
    }
}
