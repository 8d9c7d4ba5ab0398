//! COPY FROM: rows out of a stream of bytes, and errors that say where they arose.

use std::borrow::Cow;

use super::bad_format;
use super::fields::CopyFields;
use super::lines::Lines;
use super::options::{Header, Options};
use crate::error::{Error, Result, SqlState};

/// How much of a line or field an error quotes.
const QUOTED_BYTES: usize = 100;

pub struct Reader {
    options: Options,
    table: String,
    columns: Vec<String>,
    lines: Lines,
    fields: CopyFields,
    /// What the next line is, if not a row.
    header: Header,
}

impl Reader {
    pub fn new(options: Options, table: &str, columns: Vec<String>) -> Self {
        let (lines, header) = (Lines::new(options.csv), options.header);
        Self { options, table: table.into(), columns, lines, fields: CopyFields::default(), header }
    }

    /// Adds data, which need not end with a line.
    pub fn feed(&mut self, data: &[u8]) {
        self.lines.feed(data);
    }

    /// Marks the end of the data, which completes a last line that has no ending.
    pub fn finish(&mut self) {
        self.lines.finish();
    }

    /// Moves to the next row. False if the data fed so far holds no more.
    pub fn next_row(&mut self) -> Result<bool> {
        while self.next_line().map_err(|error| self.in_stream(error))? {
            match std::mem::replace(&mut self.header, Header::Absent) {
                Header::Absent => {
                    self.split_row().map_err(|error| self.in_line(error))?;
                    return Ok(true);
                }
                Header::Present => {}
                Header::Match => self.match_header().map_err(|error| self.in_line(error))?,
            }
        }
        Ok(false)
    }

    /// A field of the current row; `None` for NULL.
    pub fn field(&self, column: usize) -> Option<&str> {
        self.fields.get(column)
    }

    fn next_line(&mut self) -> Result<bool> {
        let Some(line) = self.lines.next()? else { return Ok(false) };
        self.fields.load(line, self.options.encoding).map(|()| true)
    }

    fn split_row(&mut self) -> Result<()> {
        if self.columns.is_empty() && self.fields.line().is_empty() {
            return Ok(());
        }
        self.fields.split(&self.options)?;
        if self.fields.len() > self.columns.len() {
            return Err(bad_format("extra data after last expected column"));
        }
        match self.columns.get(self.fields.len()) {
            Some(column) => Err(bad_format(format!("missing data for column \"{column}\""))),
            None => Ok(()),
        }
    }

    fn match_header(&mut self) -> Result<()> {
        self.fields.split(&self.options)?;
        let (found, expected) = (self.fields.len(), self.columns.len());
        if found != expected {
            return Err(bad_format(format!(
                "wrong number of fields in header line: got {found}, expected {expected}"
            )));
        }
        for (i, column) in self.columns.iter().enumerate() {
            let found = match self.fields.get(i) {
                Some(name) if name == column => continue,
                Some(name) => format!("\"{name}\""),
                None => format!("null value (\"{}\")", self.options.null),
            };
            return Err(bad_format(format!(
                "column name mismatch in header line field {}: got {found}, expected \"{column}\"",
                i + 1
            )));
        }
        Ok(())
    }

    fn place(&self) -> String {
        format!("COPY {}, line {}", self.table, self.lines.number())
    }

    /// Locates an error met before the line was whole and readable.
    fn in_stream(&self, mut error: Error) -> Error {
        if error.code == SqlState::CHARACTER_NOT_IN_REPERTOIRE {
            error = error.with_hint("Save the file as UTF-8, or give the ENCODING option.");
        }
        error.with_context(self.place())
    }

    /// Locates an error that concerns the current row.
    pub fn in_line(&self, error: Error) -> Error {
        let context = format!("{}: \"{}\"", self.place(), abridge(self.fields.line()));
        self.explain(error).with_context(context)
    }

    /// Locates an error that concerns one field of the current row.
    pub fn in_column(&self, error: Error, column: usize) -> Error {
        let value = match self.field(column) {
            Some(text) => format!("\"{}\"", abridge(text)),
            None => "null input".into(),
        };
        let context = format!("{}, column {}: {value}", self.place(), self.columns[column]);
        self.explain(error).with_context(context)
    }

    /// Points out a habit of editors and spreadsheets that is the likely cause.
    fn explain(&self, mut error: Error) -> Error {
        let line = self.fields.line();
        let short = self.fields.len() < self.columns.len();
        let fits = |other: &char| line.split(*other).count() == self.columns.len();
        let cause = if line.starts_with('\u{feff}') {
            Some("The line starts with a byte-order mark. Save the file without one.".into())
        } else if short && line.trim().is_empty() {
            Some("A blank line counts as a row. Remove it.".into())
        } else {
            let other = [';', '\t', ',', '|'].into_iter().find(fits);
            let other = other.filter(|&other| short && other != self.options.delimiter.into());
            other.map(|other| format!("If {other:?} separates the fields, give it as DELIMITER."))
        };
        error.hint = error.hint.take().or(cause);
        error
    }
}

fn abridge(text: &str) -> Cow<'_, str> {
    match text.floor_char_boundary(QUOTED_BYTES) {
        end if end == text.len() => text.into(),
        end => format!("{}...", &text[..end]).into(),
    }
}
