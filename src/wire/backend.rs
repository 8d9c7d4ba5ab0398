//! Messages to the client, encoded straight into the output buffer.

use std::fmt::Display;
use std::io::Write;

use super::connection::RETAINED_BYTES;
use super::frontend::Format;
use crate::error::Report;

/// In the order in which `client_min_messages` ranks them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Notice,
    Warning,
    Error,
    Fatal,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum TransactionStatus {
    Idle = b'I',
    InTransaction = b'T',
    Failed = b'E',
}

pub struct FieldDescription<'a> {
    pub name: &'a str,
    pub type_oid: u32,
    /// -1 for a type of variable length.
    pub type_size: i16,
    /// -1 for none.
    pub type_modifier: i32,
    pub format: Format,
}

/// The fields of a DataRow being written.
pub struct DataRowWriter<'a> {
    buffer: &'a mut Vec<u8>,
    fields: u16,
}

impl DataRowWriter<'_> {
    pub fn null(&mut self) {
        self.fields += 1;
        put_int(self.buffer, -1);
    }

    /// `encode` appends the value's bytes.
    pub fn field<T>(&mut self, encode: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.fields += 1;
        with_length(self.buffer, 0, encode)
    }
}

/// Whole messages, waiting to be flushed.
#[derive(Default)]
pub struct SendBuffer(Vec<u8>);

impl SendBuffer {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub(super) fn clear(&mut self) {
        self.0.clear();
        self.0.shrink_to(RETAINED_BYTES);
    }

    fn message(&mut self, tag: u8, body: impl FnOnce(&mut Vec<u8>)) {
        self.0.push(tag);
        with_length(&mut self.0, 4, body);
    }

    pub(super) fn encryption_answer(&mut self, accepted: bool) {
        self.0.push(if accepted { b'S' } else { b'N' });
    }

    pub(super) fn negotiate_version(&mut self, version: i32, unknown_options: &[&str]) {
        self.message(b'v', |body| {
            put_int(body, version);
            put_int(body, unknown_options.len() as i32);
            unknown_options.iter().for_each(|option| put_text(body, option));
        });
    }

    pub(super) fn authentication(&mut self, step: i32, data: &[u8]) {
        self.message(b'R', |body| {
            put_int(body, step);
            body.extend_from_slice(data);
        });
    }

    pub fn authentication_ok(&mut self) {
        self.authentication(0, &[]);
    }

    pub fn parameter_status(&mut self, name: &str, value: &str) {
        self.message(b'S', |body| {
            put_text(body, name);
            put_text(body, value);
        });
    }

    pub fn backend_key_data(&mut self, pid: u32, key: u32) {
        self.message(b'K', |body| body.extend([pid, key].map(u32::to_be_bytes).as_flattened()));
    }

    pub fn ready_for_query(&mut self, status: TransactionStatus) {
        self.message(b'Z', |body| body.push(status as u8));
    }

    pub fn parse_complete(&mut self) {
        self.message(b'1', |_| {});
    }

    pub fn bind_complete(&mut self) {
        self.message(b'2', |_| {});
    }

    pub fn close_complete(&mut self) {
        self.message(b'3', |_| {});
    }

    pub fn no_data(&mut self) {
        self.message(b'n', |_| {});
    }

    pub fn portal_suspended(&mut self) {
        self.message(b's', |_| {});
    }

    pub fn empty_query_response(&mut self) {
        self.message(b'I', |_| {});
    }

    pub fn command_complete(&mut self, tag: impl Display) {
        self.message(b'C', |body| put_text(body, tag));
    }

    pub fn parameter_description(&mut self, type_oids: impl ExactSizeIterator<Item = u32>) {
        self.message(b't', |body| {
            put_count(body, type_oids.len());
            type_oids.for_each(|oid| body.extend(oid.to_be_bytes()));
        });
    }

    pub fn row_description<'a>(
        &mut self,
        columns: impl ExactSizeIterator<Item = FieldDescription<'a>>,
    ) {
        self.message(b'T', |body| {
            put_count(body, columns.len());
            for column in columns {
                put_text(body, column.name);
                // No table of origin, and no column number in it.
                body.extend([0; 6]);
                body.extend(column.type_oid.to_be_bytes());
                body.extend(column.type_size.to_be_bytes());
                put_int(body, column.type_modifier);
                body.extend((column.format as u16).to_be_bytes());
            }
        });
    }

    /// If `fill` fails, no part of the row is queued.
    pub fn data_row<E>(
        &mut self,
        fill: impl FnOnce(&mut DataRowWriter) -> Result<(), E>,
    ) -> Result<(), E> {
        let start = self.0.len();
        self.0.push(b'D');
        with_length(&mut self.0, 4, |buffer| {
            let count_at = buffer.len();
            put_count(buffer, 0);
            let mut row = DataRowWriter { buffer, fields: 0 };
            fill(&mut row)?;
            row.buffer[count_at..count_at + 2].copy_from_slice(&row.fields.to_be_bytes());
            Ok(())
        })
        .inspect_err(|_| self.0.truncate(start))
    }

    pub fn copy_in_response(&mut self, columns: usize) {
        self.copy_response(b'G', columns);
    }

    pub fn copy_out_response(&mut self, columns: usize) {
        self.copy_response(b'H', columns);
    }

    fn copy_response(&mut self, tag: u8, columns: usize) {
        self.message(tag, |body| {
            body.push(Format::Text as u8);
            put_count(body, columns);
            (0..columns).for_each(|_| body.extend((Format::Text as u16).to_be_bytes()));
        });
    }

    pub fn copy_data(&mut self, data: &[u8]) {
        self.message(b'd', |body| body.extend_from_slice(data));
    }

    pub fn copy_done(&mut self) {
        self.message(b'c', |_| {});
    }

    /// An ErrorResponse or a NoticeResponse, as `severity` demands.
    pub fn report(&mut self, severity: Severity, report: &Report) {
        let (tag, label) = match severity {
            Severity::Notice => (b'N', "NOTICE"),
            Severity::Warning => (b'N', "WARNING"),
            Severity::Error => (b'E', "ERROR"),
            Severity::Fatal => (b'E', "FATAL"),
        };
        let position = report.position.map(|position| position.to_string());
        let fields = [
            (b'S', Some(label)),
            (b'V', Some(label)),
            (b'C', Some(report.code.as_str())),
            (b'M', Some(&report.message)),
            (b'D', report.detail.as_deref()),
            (b'H', report.hint.as_deref()),
            (b'P', position.as_deref()),
            (b'W', report.context.as_deref()),
        ];
        self.message(tag, |body| {
            for (code, text) in fields {
                if let Some(text) = text {
                    body.push(code);
                    put_text(body, text);
                }
            }
            body.push(0);
        });
    }
}

/// Writes `body` after its length, to which `extra` is added.
fn with_length<T>(buffer: &mut Vec<u8>, extra: usize, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    put_int(buffer, 0);
    let start = buffer.len();
    let result = body(buffer);
    let length = i32::try_from(buffer.len() - start + extra).expect("rows are far below 2GB");
    buffer[start - 4..start].copy_from_slice(&length.to_be_bytes());
    result
}

fn put_int(buffer: &mut Vec<u8>, value: i32) {
    buffer.extend(value.to_be_bytes());
}

fn put_count(buffer: &mut Vec<u8>, count: usize) {
    let count = u16::try_from(count).expect("the planner limits columns and parameters");
    buffer.extend(count.to_be_bytes());
}

fn put_text(buffer: &mut Vec<u8>, text: impl Display) {
    let start = buffer.len();
    write!(buffer, "{text}").expect("writing to a vector cannot fail");
    // An error may quote a client's bytes; a NUL among them would start a field of their choosing.
    buffer[start..].iter_mut().filter(|byte| **byte == 0).for_each(|byte| *byte = b'?');
    buffer.push(0);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::{Error, SqlState};
    use crate::wire::testing::message;

    #[test]
    fn a_row_counts_its_fields_and_a_failed_row_leaves_nothing() {
        let mut output = SendBuffer::default();
        for outcome in [Ok(()), Err(())] {
            let result = output.data_row(|row| {
                row.field(|bytes| bytes.extend(b"42"));
                row.null();
                outcome
            });
            assert_eq!(result, outcome);
        }
        assert_eq!(output.bytes(), message(b'D', b"\0\x02\0\0\0\x0242\xff\xff\xff\xff"));
    }

    #[test]
    fn quoted_text_cannot_add_a_field_to_a_report() {
        let mut output = SendBuffer::default();
        output.report(Severity::Warning, &Error::new(SqlState::WARNING, "a\0Hb").with_hint("c"));
        assert_eq!(output.bytes(), message(b'N', b"SWARNING\0VWARNING\0C01000\0Ma?Hb\0Hc\0\0"));
    }
}
