//! COPY TO: rows as lines.

use super::fields::CONTROL_ESCAPES;
use super::options::{Csv, Header, Options};
use crate::error::Result;
use crate::sql::types::{Context, Type, Value};

pub struct Writer {
    options: Options,
    columns: Vec<String>,
    types: Vec<Type>,
    /// The current field before quoting, kept to save an allocation for each.
    text: Vec<u8>,
}

impl Writer {
    pub fn new(options: Options, columns: Vec<String>, types: Vec<Type>) -> Self {
        Self { options, columns, types, text: Vec::new() }
    }

    /// Appends the line of column names, if the options ask for one.
    pub fn header(&self, out: &mut Vec<u8>) -> Result<()> {
        if self.options.header == Header::Absent {
            return Ok(());
        }
        let start = out.len();
        for (i, name) in self.columns.iter().enumerate() {
            out.extend((i > 0).then_some(self.options.delimiter));
            self.field(name.as_bytes(), false, out);
        }
        self.end_line(out, start)
    }

    pub fn row(&mut self, values: &[Value], cx: &dyn Context, out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        for (i, value) in values.iter().enumerate() {
            out.extend((i > 0).then_some(self.options.delimiter));
            if value.is_null() {
                out.extend_from_slice(self.options.null.as_bytes());
            } else {
                self.text.clear();
                self.types[i].write_text(value, cx, &mut self.text);
                self.field(&self.text, self.options.force[i].quote, out);
            }
        }
        self.end_line(out, start)
    }

    fn end_line(&self, out: &mut Vec<u8>, start: usize) -> Result<()> {
        out.push(b'\n');
        self.options.encoding.encode(out, start)
    }

    fn field(&self, text: &[u8], force_quote: bool, out: &mut Vec<u8>) {
        let delimiter = self.options.delimiter;
        let Some(csv) = self.options.csv else { return escape(text, delimiter, out) };
        let ambiguous = text == self.options.null.as_bytes()
            // Older readers take this line for the end of the data.
            || self.columns.len() == 1 && text == b"\\."
            || text.iter().any(|b| [delimiter, csv.quote, b'\n', b'\r'].contains(b));
        if force_quote || ambiguous { quote(text, csv, out) } else { out.extend_from_slice(text) }
    }
}

fn escape(text: &[u8], delimiter: u8, out: &mut Vec<u8>) {
    let special = |byte: u8| matches!(byte, 8..=13 | b'\\') || byte == delimiter;
    for run in text.split_inclusive(|&byte| special(byte)) {
        match run.split_last() {
            Some((&last, plain)) if special(last) => {
                let control = CONTROL_ESCAPES.iter().find(|escape| escape.1 == last);
                out.extend_from_slice(plain);
                out.extend([b'\\', control.map_or(last, |escape| escape.0)]);
            }
            _ => out.extend_from_slice(run),
        }
    }
}

fn quote(text: &[u8], csv: Csv, out: &mut Vec<u8>) {
    out.push(csv.quote);
    for &byte in text {
        out.extend((byte == csv.quote || byte == csv.escape).then_some(csv.escape));
        out.push(byte);
    }
    out.push(csv.quote);
}
