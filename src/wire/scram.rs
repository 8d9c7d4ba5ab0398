//! Passwords: SCRAM-SHA-256 (RFC 5802 and 7677), with verifiers in PostgreSQL's format.

use std::fmt;
use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::connection::Connection;
use super::frontend::{RawMessage, SMALL_MESSAGE_BYTES};
use super::saslprep::saslprep;
use super::violation;
use crate::error::{Error, Result, SqlState};

const MECHANISM: &str = "SCRAM-SHA-256";
const ITERATIONS: u32 = 4096;
const SALT_BYTES: usize = 16;

const AUTHENTICATION_SASL: i32 = 10;
const AUTHENTICATION_SASL_CONTINUE: i32 = 11;
const AUTHENTICATION_SASL_FINAL: i32 = 12;

type ScramKey = [u8; 32];

/// What to store for `password`. A verifier, as psql's `\password` sends, is stored as it is.
pub fn hash_password(password: &str) -> Result<String> {
    if Verifier::parse(password).is_some() {
        return Ok(password.to_owned());
    }
    let is_md5 = |hash: &str| hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    if password.strip_prefix("md5").is_some_and(is_md5) {
        return Err(Error::unsupported("an MD5 password hash")
            .with_hint("Give the password itself, or a SCRAM-SHA-256 verifier."));
    }
    if password.is_empty() {
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "a password cannot be empty")
            .with_hint("PASSWORD NULL removes a role's password."));
    }
    Ok(Verifier::derive(password, &random::<SALT_BYTES>()?).to_string())
}

/// Gives each name that has no password a steady salt, so that an exchange does not tell which
/// roles exist. Make it once, before fork.
#[derive(Clone)]
pub struct DecoySecret(ScramKey);

impl DecoySecret {
    pub fn new() -> Result<Self> {
        random().map(Self)
    }

    /// No proof matches it, for that would take a preimage of zero.
    fn verifier(&self, user: &str) -> Verifier {
        let salt = hmac(&self.0, user)[..SALT_BYTES].to_vec();
        Verifier { iterations: ITERATIONS, salt, stored_key: [0; 32], server_key: [0; 32] }
    }
}

impl<S: Read + Write> Connection<S> {
    /// Has the client prove that it knows the password behind `verifier`, which is `None` for an
    /// unknown role or one without a password. The caller sends AuthenticationOk.
    ///
    /// False if the client hangs up, as psql does in order to prompt for the password.
    pub fn check_password(
        &mut self,
        user: &str,
        verifier: Option<&str>,
        decoy: &DecoySecret,
    ) -> Result<bool> {
        let verifier = verifier.and_then(Verifier::parse).unwrap_or_else(|| decoy.verifier(user));
        let limit = |tag| (tag == b'p').then_some(SMALL_MESSAGE_BYTES);
        let mut raw = RawMessage::default();

        self.send().authentication(AUTHENTICATION_SASL, format!("{MECHANISM}\0\0").as_bytes());
        if !self.receive_within(&mut raw, limit)? {
            return Ok(false);
        }
        let mut fields = raw.fields();
        if fields.text()? != MECHANISM {
            return Err(violation("client selected an invalid SASL authentication mechanism"));
        }
        let client_first = fields.nullable()?.unwrap_or_default();
        fields.finish()?;
        let exchange = Exchange::begin(verifier, client_first, &BASE64.encode(random::<18>()?))
            .ok_or_else(malformed)?;

        self.send().authentication(AUTHENTICATION_SASL_CONTINUE, exchange.server_first.as_bytes());
        if !self.receive_within(&mut raw, limit)? {
            return Ok(false);
        }
        let server_final =
            exchange.finish(raw.fields().rest())?.ok_or_else(|| Error::wrong_password(user))?;
        self.send().authentication(AUTHENTICATION_SASL_FINAL, server_final.as_bytes());
        Ok(true)
    }
}

struct Verifier {
    iterations: u32,
    salt: Vec<u8>,
    stored_key: ScramKey,
    server_key: ScramKey,
}

impl Verifier {
    fn derive(password: &str, salt: &[u8]) -> Self {
        let password = saslprep(password).unwrap_or_else(|| password.to_owned());
        let salted = pbkdf2::pbkdf2_hmac_array::<Sha256, 32>(password.as_bytes(), salt, ITERATIONS);
        Self {
            iterations: ITERATIONS,
            salt: salt.to_vec(),
            stored_key: Sha256::digest(hmac(&salted, "Client Key")).into(),
            server_key: hmac(&salted, "Server Key"),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        let (cost, keys) = text.strip_prefix(MECHANISM)?.strip_prefix('$')?.split_once('$')?;
        let (iterations, salt) = cost.split_once(':')?;
        let (stored_key, server_key) = keys.split_once(':')?;
        Some(Self {
            iterations: iterations.parse().ok().filter(|&count| count > 0)?,
            salt: BASE64.decode(salt).ok()?,
            stored_key: decode_key(stored_key)?,
            server_key: decode_key(server_key)?,
        })
    }
}

impl fmt::Display for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [salt, stored_key, server_key] =
            [&self.salt[..], &self.stored_key, &self.server_key].map(|bytes| BASE64.encode(bytes));
        write!(f, "{MECHANISM}${}:{salt}${stored_key}:{server_key}", self.iterations)
    }
}

/// The state between the client's two messages.
struct Exchange {
    verifier: Verifier,
    client_first_bare: String,
    server_first: String,
    /// How the client's last message must begin: its own header again, and both nonces.
    expected_echo: String,
}

impl Exchange {
    fn begin(verifier: Verifier, client_first: &[u8], server_nonce: &str) -> Option<Self> {
        let (header, bare) = str::from_utf8(client_first).ok()?.split_at_checked(3)?;
        // "y" says that the client could bind to the channel but was not offered to, which is so.
        if !matches!(header, "n,," | "y,,") {
            return None;
        }
        let mut attributes = bare.split(',');
        // The name that counts is the one in the startup packet.
        attributes.next()?.strip_prefix("n=")?;
        let client_nonce = attributes.next()?.strip_prefix("r=")?;
        if client_nonce.is_empty() || !client_nonce.bytes().all(|byte| byte.is_ascii_graphic()) {
            return None;
        }
        let nonce = format!("r={client_nonce}{server_nonce}");
        let salt = BASE64.encode(&verifier.salt);
        Some(Self {
            client_first_bare: bare.to_owned(),
            server_first: format!("{nonce},s={salt},i={}", verifier.iterations),
            expected_echo: format!("c={},{nonce}", BASE64.encode(header)),
            verifier,
        })
    }

    /// The server's last message, or `None` if the proof is wrong.
    fn finish(&self, client_final: &[u8]) -> Result<Option<String>> {
        let (echo, proof) = self.split_proof(client_final).ok_or_else(malformed)?;
        let transcript = format!("{},{},{echo}", self.client_first_bare, self.server_first);
        let signature = hmac(&self.verifier.stored_key, &transcript);
        let client_key: ScramKey = std::array::from_fn(|i| proof[i] ^ signature[i]);
        let proven = bool::from(Sha256::digest(client_key)[..].ct_eq(&self.verifier.stored_key));
        let server_signature = hmac(&self.verifier.server_key, &transcript);
        Ok(proven.then(|| format!("v={}", BASE64.encode(server_signature))))
    }

    fn split_proof<'a>(&self, client_final: &'a [u8]) -> Option<(&'a str, ScramKey)> {
        let (echo, proof) = str::from_utf8(client_final).ok()?.rsplit_once(",p=")?;
        let extensions = echo.strip_prefix(&self.expected_echo)?;
        (extensions.is_empty() || extensions.starts_with(',')).then_some((echo, decode_key(proof)?))
    }
}

fn malformed() -> Error {
    violation("malformed SCRAM message")
}

fn decode_key(text: &str) -> Option<ScramKey> {
    BASE64.decode(text).ok()?.try_into().ok()
}

fn hmac(key: &ScramKey, message: &str) -> ScramKey {
    let mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.chain_update(message).finalize().into_bytes().into()
}

/// Straight from the kernel: a generator in the process would repeat itself after fork.
fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|cause| {
        Error::new(SqlState::SYSTEM_ERROR, format!("could not get random bytes: {cause}"))
    })?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;
    use std::thread;

    use super::*;
    use crate::wire::{Severity, TransactionStatus};

    /// Logs in with the `postgres` crate, an independent implementation.
    fn log_in(verifier: Option<&str>, password: &str) -> Result<bool> {
        let dir = tempfile::tempdir().unwrap();
        let listener = UnixListener::bind(dir.path().join(".s.PGSQL.5432")).unwrap();
        let mut config = postgres::Config::new();
        config.host_path(dir.path()).user("ann").password(password);
        let client = thread::spawn(move || config.connect(postgres::NoTls).is_ok());

        let mut connection = Connection::new(listener.accept().unwrap().0);
        connection.open(None).unwrap();
        let outcome = connection.check_password("ann", verifier, &DecoySecret::new().unwrap());
        match &outcome {
            Ok(_) => {
                connection.send().authentication_ok();
                connection.send().ready_for_query(TransactionStatus::Idle);
            }
            Err(error) => connection.send().report(Severity::Fatal, error),
        }
        connection.flush().unwrap();
        assert_eq!(client.join().unwrap(), outcome.is_ok());
        outcome
    }

    #[test]
    fn only_the_right_password_gets_in() {
        // The no-break space is one that SASLprep maps to a plain space.
        let verifier = hash_password("open\u{a0}sésame").unwrap();
        assert_eq!(log_in(Some(&verifier), "open sésame"), Ok(true));
        let wrong = log_in(Some(&verifier), "open barley").unwrap_err();
        assert_eq!(wrong.code, SqlState::INVALID_PASSWORD);
        assert_eq!(log_in(None, "open sésame"), Err(wrong));
    }

    #[test]
    fn verifiers_are_salted_and_never_hashed_twice() {
        let verifier = hash_password("secret").unwrap();
        assert_ne!(hash_password("secret").unwrap(), verifier);
        assert_eq!(hash_password(&verifier).unwrap(), verifier);
        assert!(hash_password("").is_err());
        assert!(hash_password(&format!("md5{}", "0".repeat(32))).is_err());
    }

    #[test]
    fn an_exchange_holds_the_client_to_its_header_and_the_nonce() {
        let begin = |first: &str| {
            Exchange::begin(DecoySecret([1; 32]).verifier("ann"), first.as_bytes(), "S")
        };
        for first in ["", "n,,", "n,,n=,r=", "p=tls-server-end-point,,n=,r=C", "n,a=bob,n=,r=C"] {
            assert!(begin(first).is_none(), "{first}");
        }
        let exchange = begin("n,,n=,r=C").unwrap();
        let finish =
            |echo| exchange.finish(format!("{echo},p={}", BASE64.encode([0; 32])).as_bytes());
        assert_eq!(finish("c=biws,r=CS"), Ok(None));
        for echo in ["c=eSws,r=CS", "c=biws,r=C", "c=biws,r=CSS"] {
            assert_eq!(finish(echo), Err(malformed()));
        }
    }
}
