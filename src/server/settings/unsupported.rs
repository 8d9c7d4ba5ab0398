//! The values that PostgreSQL takes, for settings that this server has, and that it cannot honour.

use super::value::{parse_bool, split_list};

pub struct Unsupported {
    pub cause: &'static str,
    /// A value that is safe in its place. A file or command line gets it, with a warning.
    pub substitute: Option<String>,
}

pub fn find(name: &str, value: &str) -> Option<Unsupported> {
    let value = value.trim().to_ascii_lowercase();
    let (cause, substitute) = match (name.to_ascii_lowercase().as_str(), value.as_str()) {
        ("password_encryption", "md5") => {
            ("Passwords are stored only as SCRAM verifiers.", Some("scram-sha-256"))
        }
        ("shared_memory_type", "sysv") => ("A System V segment cannot be resized.", Some("memfd")),
        ("intervalstyle", "postgres_verbose" | "sql_standard" | "iso_8601") => {
            ("Intervals are shown only in the postgres style.", Some("postgres"))
        }
        ("datestyle", _) => return date_style(&value),
        ("default_transaction_isolation", "serializable") => {
            ("Isolation level SERIALIZABLE is not supported.", None)
        }
        ("transaction_isolation", "serializable" | "repeatable read" | "read uncommitted") => {
            ("Only SET and BEGIN can change a transaction's isolation level.", None)
        }
        ("standard_conforming_strings", _) if parse_bool(&value) == Some("off") => {
            ("A backslash escapes only in a literal that is written as E'...'.", None)
        }
        _ => return None,
    };
    Some(Unsupported { cause, substitute: substitute.map(str::to_owned) })
}

/// The substitute keeps the order of fields, which decides how dates are read.
fn date_style(value: &str) -> Option<Unsupported> {
    let mut words = split_list(value)?;
    let is_style =
        |word: &String| word == "sql" || word == "german" || word.starts_with("postgres");
    let style = words.remove(words.iter().position(is_style)?);
    words.insert(0, if style == "german" { "ISO, DMY" } else { "ISO" }.to_owned());
    Some(Unsupported {
        cause: "Dates are shown only in ISO style.",
        substitute: Some(words.join(", ")),
    })
}
