//! The settings files as they are on disk, whether or not they have been reloaded.

use std::ffi::c_char;
use std::{iter, ptr};

use pgrx::pg_sys;

use super::guc::{copy, text};
use super::report::server_text;
use super::worker::Transaction;
use crate::size::Size;

/// The names and values in a file and in those that it includes, in order.
pub struct File(pub Vec<(String, String)>);

impl File {
    /// `postgresql.conf`. `None` if it cannot be read, or has a syntax error.
    pub fn main() -> Option<Self> {
        // SAFETY: a global.
        Self::read(unsafe { pg_sys::ConfigFileName }, true)
    }

    /// `postgresql.auto.conf`.
    pub fn automatic() -> Option<Self> {
        Self::read(c"postgresql.auto.conf".as_ptr(), false)
    }

    fn read(name: *const c_char, must_exist: bool) -> Option<Self> {
        let (mut head, mut tail) = (ptr::null_mut(), ptr::null_mut());
        let (no_caller, quietly) = (ptr::null(), pg_sys::DEBUG5 as i32);
        // SAFETY: the parser builds a list of strings, which is copied before it is freed.
        unsafe {
            let is_valid = pg_sys::ParseConfigFile(
                name, must_exist, no_caller, 0, 0, quietly, &mut head, &mut tail,
            );
            let lines = iter::successors(head.as_ref(), |line| line.next.as_ref());
            let lines = lines.map(|line| (text(line.name), text(line.value))).collect();
            pg_sys::FreeConfigVariables(head);
            is_valid.then_some(Self(lines))
        }
    }

    /// The last line for a setting is the one that counts.
    pub fn value(&self, name: &str) -> Option<&str> {
        let line = self.0.iter().rfind(|(its_name, _)| its_name.eq_ignore_ascii_case(name));
        line.map(|(_, value)| value.as_str())
    }
}

/// When this process last read the files and found them free of syntax errors.
pub fn reload_time() -> i64 {
    // SAFETY: a global.
    unsafe { pg_sys::PgReloadTime }
}

/// Reads a value as PostgreSQL reads that of `shared_buffers`.
pub fn parse_blocks(value: &str) -> Option<Size> {
    let (mut blocks, unit) = (0, pg_sys::GUC_UNIT_BLOCKS as i32);
    // SAFETY: it writes only `blocks`.
    let is_valid = unsafe {
        pg_sys::parse_int(server_text(value).as_ptr(), &mut blocks, unit, ptr::null_mut())
    };
    (is_valid && blocks >= 16).then_some(Size(blocks as u32))
}

/// `ALTER SYSTEM SET`, or `RESET` for no value. It signals no reload, which would apply others' edits.
pub fn alter_system(name: &str, value: Option<&str>, _: &Transaction) {
    // SAFETY: the text parses to one `AlterSystemStmt`, in the transaction's memory.
    unsafe {
        let sql = match value.map(|value| text(pg_sys::quote_literal_cstr(copy(value)))) {
            Some(literal) => format!("ALTER SYSTEM SET {name} = {literal}"),
            None => format!("ALTER SYSTEM RESET {name}"),
        };
        let statements = pg_sys::pg_parse_query(copy(&sql));
        let statement: *mut pg_sys::RawStmt = (*(*statements).elements).ptr_value.cast();
        pg_sys::AlterSystemSetConfigFile((*statement).stmt.cast());
    }
}
