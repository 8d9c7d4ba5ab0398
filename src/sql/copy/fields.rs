//! Splits one line of COPY data into fields.

use std::ops::Range;

use super::bad_format;
use super::encoding::Encoding;
use super::options::{Csv, Options};
use crate::error::Result;
use crate::sql::types::utf8;

/// The fields of one line. Its buffers are reused, so a row costs no allocation.
#[derive(Default)]
pub(super) struct CopyFields {
    /// The line, followed by each field that had quotes or escapes to remove.
    text: String,
    line_length: usize,
    /// Where each field is in `text`; `None` for NULL.
    spans: Vec<Option<Range<usize>>>,
    unescaped: Vec<u8>,
}

impl CopyFields {
    pub(super) fn load(&mut self, line: &[u8], encoding: Encoding) -> Result<()> {
        self.text.clear();
        self.spans.clear();
        self.line_length = 0;
        encoding.decode(line, &mut self.text)?;
        self.line_length = self.text.len();
        Ok(())
    }

    pub(super) fn line(&self) -> &str {
        &self.text[..self.line_length]
    }

    pub(super) fn len(&self) -> usize {
        self.spans.len()
    }

    pub(super) fn get(&self, i: usize) -> Option<&str> {
        self.spans[i].clone().map(|span| &self.text[span])
    }

    pub(super) fn split(&mut self, options: &Options) -> Result<()> {
        let (delimiter, null) = (options.delimiter, options.null.as_bytes());
        let special = options.csv.map_or(b'\\', |csv| csv.quote);
        let mut start = 0;
        while start <= self.line_length {
            let rest = &self.text.as_bytes()[start..self.line_length];
            let force = options.force.get(self.spans.len()).copied().unwrap_or_default();
            // Fields are short, so a plain loop beats a vector search.
            let stop = rest.iter().position(|&b| b == delimiter || b == special);
            let mut length = stop.unwrap_or(rest.len());
            let span = if rest.get(length) != Some(&special) {
                (rest[..length] != *null || force.not_null).then_some(start..start + length)
            } else {
                self.unescaped.clear();
                let is_null = if let Some(csv) = options.csv {
                    length = unquote(rest, delimiter, csv, &mut self.unescaped)?;
                    force.null && self.unescaped == null
                } else {
                    length = unescape(rest, delimiter, &mut self.unescaped);
                    rest[..length] == *null
                };
                if is_null { None } else { Some(self.keep_unescaped()?) }
            };
            self.spans.push(span);
            start += length + 1;
        }
        Ok(())
    }

    fn keep_unescaped(&mut self) -> Result<Range<usize>> {
        let start = self.text.len();
        self.text.push_str(utf8(&self.unescaped)?);
        Ok(start..self.text.len())
    }
}

/// Decodes a field of the text format and returns how many bytes it took.
fn unescape(line: &[u8], delimiter: u8, out: &mut Vec<u8>) -> usize {
    let number = |digits: &[u8], radix: u32, most: usize| {
        let values = digits.iter().take(most).map_while(|&b| char::from(b).to_digit(radix));
        let (n, count) = values.fold((0, 0), |(n, count), digit| (n * radix + digit, count + 1));
        (n as u8, count)
    };
    let mut at = 0;
    loop {
        let (byte, length) = match line[at..] {
            [] | [b'\\'] => return line.len(),
            [byte, ..] if byte == delimiter => return at,
            [b'\\', b'0'..=b'7', ..] => {
                let (byte, digits) = number(&line[at + 1..], 8, 3);
                (byte, 1 + digits)
            }
            [b'\\', b'x', digit, ..] if digit.is_ascii_hexdigit() => {
                let (byte, digits) = number(&line[at + 2..], 16, 2);
                (byte, 2 + digits)
            }
            [b'\\', letter, ..] => {
                let control = CONTROL_ESCAPES.iter().find(|escape| escape.0 == letter);
                (control.map_or(letter, |escape| escape.1), 2)
            }
            [byte, ..] => (byte, 1),
        };
        out.push(byte);
        at += length;
    }
}

/// The letter after a backslash, and the control character that it stands for.
pub(super) const CONTROL_ESCAPES: [(u8, u8); 6] =
    [(b'b', 8), (b't', 9), (b'n', 10), (b'v', 11), (b'f', 12), (b'r', 13)];

/// Decodes a CSV field and returns how many bytes it took. Quotes may open anywhere in it.
fn unquote(line: &[u8], delimiter: u8, csv: Csv, out: &mut Vec<u8>) -> Result<usize> {
    let mut in_quotes = false;
    let mut at = 0;
    while let Some(&byte) = line.get(at) {
        if in_quotes && csv.escapes(byte, line.get(at + 1).copied()) {
            at += 1;
            out.push(line[at]);
        } else if byte == csv.quote {
            in_quotes = !in_quotes;
        } else if byte == delimiter && !in_quotes {
            break;
        } else {
            out.push(byte);
        }
        at += 1;
    }
    if in_quotes { Err(bad_format("unterminated CSV quoted field")) } else { Ok(at) }
}
