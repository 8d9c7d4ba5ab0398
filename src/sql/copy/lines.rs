//! Cuts COPY data, which arrives in arbitrary pieces, into the lines of whole rows.

use super::bad_format;
use super::options::Csv;
use crate::error::{Error, Result, SqlState};

/// Far above the largest row. Without a limit, one stray quote would buffer the rest of the file.
const MAX_LINE_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum LineEnding {
    Lf,
    Cr,
    CrLf,
}

pub(super) struct Lines {
    csv: Option<Csv>,
    buffer: Vec<u8>,
    /// Where the next line starts in `buffer`.
    start: usize,
    /// How far that line has been scanned, so that a long one is not scanned again for each piece.
    scanned: usize,
    in_quotes: bool,
    /// Set by the first line; the others must end the same way.
    ending: Option<LineEnding>,
    /// The number of the line being read or last returned, from 1.
    number: u64,
    mid_line: bool,
    /// No more data will come, or what comes follows the end marker.
    finished: bool,
}

impl Lines {
    pub(super) fn new(csv: Option<Csv>) -> Self {
        Self {
            csv,
            buffer: Vec::new(),
            start: 0,
            scanned: 0,
            in_quotes: false,
            ending: None,
            number: 0,
            mid_line: false,
            finished: false,
        }
    }

    pub(super) fn number(&self) -> u64 {
        self.number
    }

    pub(super) fn feed(&mut self, data: &[u8]) {
        if !self.finished {
            self.buffer.drain(..self.start);
            self.scanned -= self.start;
            self.start = 0;
            self.buffer.extend_from_slice(data);
        }
    }

    pub(super) fn finish(&mut self) {
        self.finished = true;
    }

    /// The next line without its ending, or `None` until more data is fed.
    pub(super) fn next(&mut self) -> Result<Option<&[u8]>> {
        if self.start == self.buffer.len() {
            return Ok(None);
        }
        if !self.mid_line {
            self.mid_line = true;
            self.number += 1;
        }
        let found = self.scan()?;
        if self.scanned - self.start > MAX_LINE_BYTES {
            let message = format!("line is longer than {} MB", MAX_LINE_BYTES >> 20);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                .with_hint("Look for a quote that is never closed."));
        }
        let end = match found {
            Some(end) => end,
            None if self.finished => {
                self.scanned = self.buffer.len();
                self.scanned
            }
            None => return Ok(None),
        };
        let line = &self.buffer[self.start..end];
        self.start = self.scanned;
        self.mid_line = false;
        if self.csv.is_none() && line == b"\\." {
            self.finished = true;
            self.start = self.buffer.len();
            return Ok(None);
        }
        Ok(Some(line))
    }

    /// Finds where the line ends, and leaves `scanned` after the ending. Stops short of a byte whose
    /// meaning depends on one that is yet to come.
    fn scan(&mut self) -> Result<Option<usize>> {
        loop {
            let rest = &self.buffer[self.scanned..];
            let found = match self.csv {
                None => memchr::memchr3(b'\n', b'\r', b'\\', rest),
                Some(csv) if self.in_quotes => {
                    let newline = if self.ending == Some(LineEnding::Lf) { b'\n' } else { b'\r' };
                    memchr::memchr3(newline, csv.quote, csv.escape, rest)
                }
                Some(csv) => memchr::memchr3(b'\n', b'\r', csv.quote, rest),
            };
            self.scanned += found.unwrap_or(rest.len());
            let at = self.scanned;
            let Some(&byte) = self.buffer.get(at) else { return Ok(None) };
            let next = self.buffer.get(at + 1).copied();
            if next.is_none() && !self.finished && byte != b'\n' {
                return Ok(None);
            }
            self.scanned += match (self.csv, byte) {
                (_, b'\n' | b'\r') if !self.in_quotes => {
                    self.scanned += self.end_line(byte, next)?;
                    return Ok(Some(at));
                }
                (None, _) if next == Some(b'.') => match self.buffer.get(at + 2) {
                    None if !self.finished => return Ok(None),
                    Some(b'\n' | b'\r') if at == self.start => 2,
                    _ => return Err(bad_format("end-of-copy marker is not alone on its line")),
                },
                (None, _) => 1 + usize::from(next.is_some()),
                (Some(csv), _) if self.in_quotes && csv.escapes(byte, next) => 2,
                (Some(csv), _) => {
                    self.in_quotes ^= byte == csv.quote;
                    self.number += u64::from(byte == b'\n' || byte == b'\r');
                    1
                }
            };
        }
    }

    /// Checks a line ending against the first, and returns its length.
    fn end_line(&mut self, byte: u8, next: Option<u8>) -> Result<usize> {
        let ending = match (byte, next) {
            (b'\n', _) => LineEnding::Lf,
            (_, Some(b'\n')) if self.ending != Some(LineEnding::Cr) => LineEnding::CrLf,
            _ => LineEnding::Cr,
        };
        if *self.ending.get_or_insert(ending) == ending {
            return Ok(if ending == LineEnding::CrLf { 2 } else { 1 });
        }
        let (what, escape) =
            if byte == b'\n' { ("newline", 'n') } else { ("carriage return", 'r') };
        let (how, remedy) = match self.csv {
            Some(_) => ("unquoted", "quote the field".into()),
            None => ("literal", format!("write it as \\{escape}")),
        };
        Err(bad_format(format!("{how} {what} found in data")).with_hint(format!(
            "Every line must end as the first does. If the {what} is part of a value, {remedy}."
        )))
    }
}

impl Csv {
    /// Whether, inside quotes, `byte` makes `next` an ordinary character.
    pub(super) fn escapes(self, byte: u8, next: Option<u8>) -> bool {
        byte == self.escape && (next == Some(self.escape) || next == Some(self.quote))
    }
}
