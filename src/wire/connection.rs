//! Buffering and framing.

use std::io::{self, Read, Write};

use super::backend::SendBuffer;
use super::frontend::{RawMessage, size_limit};
use super::tls::TlsAcceptor;
use super::violation;
use crate::error::{Error, Result, SqlState};

/// What each buffer holds between large messages.
pub(super) const BUFFER_BYTES: usize = 8 * 1024;
/// A buffer that one large message has stretched beyond this is given back.
pub(super) const RETAINED_BYTES: usize = 8 * BUFFER_BYTES;

/// One client's connection.
///
/// The socket may break off a wait by failing with `io::Error::other(error)`, where `error` is
/// this crate's [`Error`]; the caller then gets that error back. No byte is lost or repeated by
/// such a failure, so the session can go on. Any other failure has the code `CONNECTION_FAILURE`.
pub struct Connection<S> {
    socket: S,
    tls: Option<Box<rustls::ServerConnection>>,
    /// `input[start..end]` has been received and not yet consumed.
    input: Vec<u8>,
    start: usize,
    end: usize,
    output: SendBuffer,
    /// How much of `output` the socket has taken.
    sent: usize,
}

impl<S: Read + Write> Connection<S> {
    pub fn new(socket: S) -> Self {
        let input = vec![0; BUFFER_BYTES];
        Self { socket, tls: None, input, start: 0, end: 0, output: SendBuffer::default(), sent: 0 }
    }

    pub fn socket(&mut self) -> &mut S {
        &mut self.socket
    }

    /// The queue of outgoing messages. Nothing leaves before a flush.
    pub fn send(&mut self) -> &mut SendBuffer {
        &mut self.output
    }

    /// Call after each row of a result, to keep the queue small.
    pub fn flush_if_full(&mut self) -> Result<()> {
        if self.output.bytes().len() >= BUFFER_BYTES { self.flush() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        loop {
            let pending = &self.output.bytes()[self.sent..];
            // Not through `rustls::Stream`, whose `write` drops the socket's errors.
            let written = match &mut self.tls {
                Some(tls) if tls.wants_write() => tls.write_tls(&mut self.socket),
                _ if pending.is_empty() => break,
                Some(tls) => tls.writer().write(pending).inspect(|count| self.sent += count),
                None => self.socket.write(pending).inspect(|count| self.sent += count),
            };
            match written {
                Ok(0) => return Err(lost("send data to", io::ErrorKind::WriteZero.into())),
                Ok(_) => {}
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) => return Err(lost("send data to", cause)),
            }
        }
        self.sent = 0;
        self.output.clear();
        Ok(())
    }

    /// Copies the next message into `raw`; false if the client has closed the connection.
    /// Flushes before it waits. After a `PROTOCOL_VIOLATION` the session must end.
    pub fn receive(&mut self, raw: &mut RawMessage) -> Result<bool> {
        self.receive_within(raw, size_limit)
    }

    pub(super) fn receive_within(
        &mut self,
        raw: &mut RawMessage,
        limit_for: impl Fn(u8) -> Option<usize>,
    ) -> Result<bool> {
        raw.release();
        let Some(&[tag, a, b, c, d]) = self.peek(5)? else { return Ok(false) };
        let limit = limit_for(tag)
            .ok_or_else(|| violation(format!("invalid frontend message type {tag}")))?;
        let length = (u32::from_be_bytes([a, b, c, d]) as usize)
            .checked_sub(4)
            .ok_or_else(|| violation("invalid message length"))?;
        if length > limit {
            return Err(violation(format!(
                "message of {length} bytes is larger than the limit of {limit} bytes"
            ))
            .with_hint("Split the statement, or load the data with COPY in smaller pieces."));
        }
        let Some(message) = self.peek(5 + length)? else { return Ok(false) };
        raw.fill(tag, &message[5..]);
        self.consume(5 + length);
        Ok(true)
    }

    /// The next `count` bytes, or `None` if the stream ends first.
    pub(super) fn peek(&mut self, count: usize) -> Result<Option<&[u8]>> {
        while self.end - self.start < count {
            self.flush()?;
            self.make_room(count);
            let room = &mut self.input[self.end..];
            let received = match &mut self.tls {
                Some(tls) => rustls::Stream::new(&mut **tls, &mut self.socket).read(room),
                None => self.socket.read(room),
            };
            match received {
                Ok(0) => return Ok(None),
                Ok(count) => self.end += count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                // Messages carry their lengths, so a missing TLS close_notify hides nothing.
                Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
                Err(cause) => return Err(lost("receive data from", cause)),
            }
        }
        Ok(Some(&self.input[self.start..self.start + count]))
    }

    /// The buffer follows the bytes that have arrived, not the length that a client claims.
    fn make_room(&mut self, wanted: usize) {
        if self.start > 0 {
            self.input.copy_within(self.start..self.end, 0);
            self.end -= self.start;
            self.start = 0;
        }
        if self.end == self.input.len() {
            self.input.resize(wanted.min(2 * self.end), 0);
        }
    }

    pub(super) fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.end {
            (self.start, self.end) = (0, 0);
            if self.input.len() > RETAINED_BYTES {
                self.input = vec![0; BUFFER_BYTES];
            }
        }
    }

    /// Answers an SSLRequest with yes, and shakes hands.
    pub(super) fn start_tls(&mut self, acceptor: &TlsAcceptor) -> Result<()> {
        // Someone on the path could have put these bytes there, and they would pass for encrypted.
        if self.start != self.end {
            return Err(violation("received unencrypted data after SSL request"));
        }
        self.output.encryption_answer(true);
        self.flush()?;
        let tls = self.tls.insert(Box::new(acceptor.accept()?));
        while tls.is_handshaking() {
            tls.complete_io(&mut self.socket).map_err(|cause| lost("set up TLS with", cause))?;
        }
        Ok(())
    }
}

fn lost(action: &str, cause: io::Error) -> Error {
    cause.downcast().unwrap_or_else(|cause| {
        Error::new(SqlState::CONNECTION_FAILURE, format!("could not {action} client: {cause}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::Frontend;
    use crate::wire::testing::{Script, message};

    /// Receives, carrying on after each interruption as a backend does after a cancel.
    fn receive(connection: &mut Connection<Script>, raw: &mut RawMessage) -> bool {
        loop {
            match connection.receive(raw) {
                Ok(more) => return more,
                Err(error) => assert_eq!(error.code, SqlState::QUERY_CANCELED),
            }
        }
    }

    #[test]
    fn messages_survive_fragments_and_interruptions() {
        let sizes = [0, 1, BUFFER_BYTES - 5, BUFFER_BYTES, 3, 20 * BUFFER_BYTES, 7];
        let bodies = sizes.map(|size| (0..size).map(|i| i as u8).collect::<Vec<_>>());
        for step in [1, 3, 4096, usize::MAX] {
            let bytes = bodies.iter().flat_map(|body| message(b'd', body)).collect();
            let mut connection = Connection::new(Script::new(bytes).stuttering(step));
            let mut raw = RawMessage::default();
            for body in &bodies {
                assert!(receive(&mut connection, &mut raw));
                assert_eq!(raw.decode().unwrap(), Frontend::CopyData(body));
            }
            assert!(!receive(&mut connection, &mut raw));
            assert_eq!(connection.input.len(), BUFFER_BYTES);
        }
    }

    #[test]
    fn an_interrupted_flush_resumes_where_it_stopped() {
        let mut connection = Connection::new(Script::new(Vec::new()).stuttering(3));
        connection.send().command_complete("SELECT 1");
        while connection.flush().is_err() {}
        assert_eq!(connection.socket().written, message(b'C', b"SELECT 1\0"));
    }

    #[test]
    fn a_claimed_length_reserves_nothing() {
        let mut connection = Connection::new(Script::new(b"Q\x03\0\0\0select".to_vec()));
        assert!(!connection.receive(&mut RawMessage::default()).unwrap());
        assert_eq!(connection.input.len(), BUFFER_BYTES);
    }

    #[test]
    fn bad_headers_are_refused_before_the_body_arrives() {
        for header in [b"Q\x7f\0\0\0", b"Q\0\0\0\x03", b"S\0\x10\0\0", b"?\0\0\0\x04"] {
            let mut connection = Connection::new(Script::new(header.to_vec()));
            let error = connection.receive(&mut RawMessage::default()).unwrap_err();
            assert_eq!(error.code, SqlState::PROTOCOL_VIOLATION);
        }
    }
}
