//! The untagged packets that open a connection.

use std::io::{Read, Write};

use super::connection::Connection;
use super::frontend::{BodyReader, SMALL_MESSAGE_BYTES};
use super::tls::TlsAcceptor;
use super::violation;
use crate::error::{Error, Result, SqlState};

const VERSION_3_0: i32 = 3 << 16;
const CANCEL_REQUEST: i32 = 1234 << 16 | 5678;
const SSL_REQUEST: i32 = 1234 << 16 | 5679;
const GSS_REQUEST: i32 = 1234 << 16 | 5680;

#[derive(Debug, PartialEq, Eq)]
pub enum Opening {
    Session(Startup),
    /// Gets no answer.
    Cancel {
        pid: u32,
        key: u32,
    },
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Startup {
    pub user: String,
    /// The user's name, if the client gave no database.
    pub database: String,
    /// Settings for the session, those inside `options` first. A later one overrides an earlier.
    pub settings: Vec<(String, String)>,
}

impl<S: Read + Write> Connection<S> {
    /// Reads up to the packet that says what the client wants, settling encryption and the
    /// protocol version on the way. `None` if the client leaves first.
    pub fn open(&mut self, tls: Option<&TlsAcceptor>) -> Result<Option<Opening>> {
        let (mut may_ask_ssl, mut may_ask_gss) = (true, true);
        loop {
            let Some(packet) = self.startup_packet()? else { return Ok(None) };
            let mut fields = BodyReader(&packet);
            match fields.int()? {
                SSL_REQUEST if may_ask_ssl => {
                    may_ask_ssl = false;
                    may_ask_gss &= tls.is_none();
                    match tls {
                        Some(acceptor) => self.start_tls(acceptor)?,
                        None => self.send().encryption_answer(false),
                    }
                }
                GSS_REQUEST if may_ask_gss => {
                    may_ask_gss = false;
                    self.send().encryption_answer(false);
                }
                CANCEL_REQUEST => {
                    let (pid, key) = (fields.int()?.cast_unsigned(), fields.int()?.cast_unsigned());
                    fields.finish()?;
                    return Ok(Some(Opening::Cancel { pid, key }));
                }
                version if version >> 16 == 3 => {
                    let (startup, unknown_options) = Startup::decode(fields)?;
                    if version != VERSION_3_0 || !unknown_options.is_empty() {
                        self.send().negotiate_version(VERSION_3_0, &unknown_options);
                    }
                    return Ok(Some(Opening::Session(startup)));
                }
                version => {
                    let (major, minor) = (version >> 16, version & 0xffff);
                    return Err(Error::unsupported(format!("frontend protocol {major}.{minor}"))
                        .with_hint("The server speaks protocol 3.0."));
                }
            }
        }
    }

    fn startup_packet(&mut self) -> Result<Option<Vec<u8>>> {
        let Some(header) = self.peek(4)? else { return Ok(None) };
        let length = BodyReader(header).int()?.cast_unsigned() as usize;
        if !(8..=SMALL_MESSAGE_BYTES).contains(&length) {
            return Err(violation("invalid length of startup packet")
                .with_hint("This port speaks the PostgreSQL protocol."));
        }
        let Some(packet) = self.peek(length)? else { return Ok(None) };
        let body = packet[4..].to_vec();
        self.consume(length);
        Ok(Some(body))
    }
}

impl Startup {
    /// Also returns the protocol extensions asked for, none of which is known.
    fn decode(mut fields: BodyReader<'_>) -> Result<(Self, Vec<&str>)> {
        let mut startup = Self::default();
        let mut extensions = Vec::new();
        loop {
            let name = fields.text()?;
            if name.is_empty() {
                break;
            }
            match (name, fields.text()?) {
                ("user", user) => startup.user = user.to_owned(),
                ("database", database) => startup.database = database.to_owned(),
                ("options", options) => {
                    startup.settings.splice(..0, parse_options(options)?);
                }
                ("replication", "false" | "off" | "no" | "0") => {}
                ("replication", _) => return Err(Error::unsupported("replication")),
                _ if name.starts_with("_pq_.") => extensions.push(name),
                (_, value) => startup.settings.push((name.to_owned(), value.to_owned())),
            }
        }
        fields.finish()?;
        if startup.user.is_empty() {
            return Err(Error::new(
                SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
                "no user name specified in startup packet",
            ));
        }
        if startup.database.is_empty() {
            startup.database.clone_from(&startup.user);
        }
        Ok((startup, extensions))
    }
}

/// Reads `PGOPTIONS`: `-c name=value` and `--name=value`, where a backslash escapes a space.
fn parse_options(options: &str) -> Result<Vec<(String, String)>> {
    let mut words = vec![String::new()];
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        let word = words.last_mut().expect("there is always a current word");
        match character {
            '\\' => word.extend(characters.next()),
            _ if character.is_ascii_whitespace() => words.push(String::new()),
            _ => word.push(character),
        }
    }
    let mut words = words.iter().map(String::as_str).filter(|word| !word.is_empty());
    let mut settings = Vec::new();
    while let Some(word) = words.next() {
        let assignment = match word {
            "-c" => words.next(),
            _ => word.strip_prefix("--").or(word.strip_prefix("-c")),
        };
        let (name, value) = assignment.and_then(|text| text.split_once('=')).ok_or_else(|| {
            Error::new(SqlState::SYNTAX_ERROR, format!("invalid connection option \"{word}\""))
                .with_hint("Write each option as -c name=value.")
        })?;
        settings.push((name.replace('-', "_"), value.to_owned()));
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::testing::{Script, message};

    fn packet(code: i32, body: &[u8]) -> Vec<u8> {
        message(0, &[&code.to_be_bytes(), body].concat()).split_off(1)
    }

    /// What the server makes of `packets`, and what it answers.
    fn open(packets: &[Vec<u8>]) -> (Result<Option<Opening>>, Vec<u8>) {
        let mut connection = Connection::new(Script::new(packets.concat()));
        let opening = connection.open(None);
        connection.flush().unwrap();
        (opening, connection.socket().written.clone())
    }

    #[test]
    fn encryption_is_declined_and_options_become_settings() {
        let body = b"user\0ann\0a\0z\0options\0-c a=x\\ y  --b-c=1 -cd=2\0\0";
        let (opening, answer) =
            open(&[packet(GSS_REQUEST, b""), packet(SSL_REQUEST, b""), packet(VERSION_3_0, body)]);
        let settings = [("a", "x y"), ("b_c", "1"), ("d", "2"), ("a", "z")];
        let settings = settings.map(|(name, value)| (name.into(), value.into())).into();
        let startup = Startup { user: "ann".into(), database: "ann".into(), settings };
        assert_eq!(opening, Ok(Some(Opening::Session(startup))));
        assert_eq!(answer, b"NN");
    }

    #[test]
    fn a_newer_client_is_talked_down() {
        let (opening, answer) = open(&[packet(VERSION_3_0 + 2, b"user\0ann\0_pq_.x\0on\0\0")]);
        assert!(matches!(opening, Ok(Some(Opening::Session(_)))));
        assert_eq!(answer, message(b'v', b"\0\x03\0\0\0\0\0\x01_pq_.x\0"));
    }

    #[test]
    fn a_cancel_request_carries_its_key() {
        let (opening, _) = open(&[packet(CANCEL_REQUEST, b"\0\0\0\x07\xff\xff\xff\xff")]);
        assert_eq!(opening, Ok(Some(Opening::Cancel { pid: 7, key: u32::MAX })));
    }

    #[test]
    fn bad_openings_are_refused() {
        let cases = [
            (b"GET / HTTP/1.1\r\n".to_vec(), "08P01"),
            (packet(2 << 16, b""), "0A000"),
            (packet(SSL_REQUEST, b"").repeat(2), "0A000"),
            (packet(VERSION_3_0, b"\0"), "28000"),
            (packet(VERSION_3_0, b"user\0ann\0"), "08P01"),
            (packet(VERSION_3_0, b"user\0ann\0options\0-B 16\0\0"), "42601"),
        ];
        for (bytes, code) in cases {
            assert_eq!(open(&[bytes]).0.unwrap_err().code.as_str(), code);
        }
    }

    #[test]
    fn plain_text_sent_ahead_of_the_handshake_is_refused() {
        let bytes = [packet(SSL_REQUEST, b""), packet(VERSION_3_0, b"user\0ann\0\0")].concat();
        let mut connection = Connection::new(Script::new(bytes));
        let error = connection.open(Some(&TlsAcceptor::without_certificate())).unwrap_err();
        assert_eq!(error.message, "received unencrypted data after SSL request");
    }
}
