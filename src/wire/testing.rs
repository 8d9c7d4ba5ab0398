//! A scripted client for this layer's tests.

use std::io::{self, Cursor, Read, Write};

use crate::error::{Error, SqlState};

pub fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub struct Script {
    input: Cursor<Vec<u8>>,
    pub written: Vec<u8>,
    step: Option<usize>,
    calls: usize,
}

impl Script {
    pub fn new(input: Vec<u8>) -> Self {
        Self { input: Cursor::new(input), written: Vec::new(), step: None, calls: 0 }
    }

    /// Moves at most `step` bytes in a call, and breaks off every third call.
    pub fn stuttering(self, step: usize) -> Self {
        Self { step: Some(step), ..self }
    }

    fn allow(&mut self, wanted: usize) -> io::Result<usize> {
        self.calls += 1;
        match self.step {
            Some(_) if self.calls.is_multiple_of(3) => {
                Err(io::Error::other(Error::new(SqlState::QUERY_CANCELED, "cancelled")))
            }
            Some(step) => Ok(wanted.min(step)),
            None => Ok(wanted),
        }
    }
}

impl Read for Script {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.allow(buffer.len())?;
        self.input.read(&mut buffer[..count])
    }
}

impl Write for Script {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.allow(bytes.len())?;
        self.written.write(&bytes[..count])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
