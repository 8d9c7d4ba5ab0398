//! From a name as someone typed it to a setting.

use super::table::DEFINITIONS;
use crate::error::{Error, Result, SqlState};

/// The settings of PostgreSQL 15 and 18.
const POSTGRESQL_NAMES: &str = include_str!("postgresql_names.txt");

/// A real PostgreSQL setting that this server lacks fails with `FEATURE_NOT_SUPPORTED`.
pub fn find(name: &str) -> Result<usize> {
    if let Some(index) = DEFINITIONS.iter().position(|own| own.name.eq_ignore_ascii_case(name)) {
        return Ok(index);
    }
    let name = name.to_ascii_lowercase();
    // A dot marks the setting of an extension.
    if name.contains('.') || POSTGRESQL_NAMES.split_whitespace().any(|known| known == name) {
        return Err(Error::unsupported(format!("PostgreSQL's parameter \"{name}\""))
            .with_hint("SHOW ALL lists the parameters that this server has."));
    }
    let hint = match nearest(&name) {
        Some(nearest) => format!("Perhaps you meant \"{nearest}\"."),
        None => "SHOW ALL lists the parameters that this server has.".to_owned(),
    };
    let message = format!("unrecognized configuration parameter \"{name}\"");
    Err(Error::new(SqlState::UNDEFINED_OBJECT, message).with_hint(hint))
}

/// Whether `name` is a setting of PostgreSQL's that this server lacks, and `value` asks for what it
/// does anyway. A file from `pg_dump` begins by setting these.
pub fn changes_nothing(name: &str, value: &str) -> bool {
    let value = value.to_ascii_lowercase();
    match name.to_ascii_lowercase().as_str() {
        "idle_in_transaction_session_timeout" | "transaction_timeout" => value == "0",
        // There are no stored functions, row policies or XML.
        "check_function_bodies" | "row_security" => {
            matches!(value.as_str(), "on" | "off" | "true" | "false")
        }
        "xmloption" => matches!(value.as_str(), "content" | "document"),
        "default_tablespace" => matches!(value.as_str(), "" | "pg_default"),
        "default_table_access_method" => value == "heap",
        _ => false,
    }
}

fn nearest(name: &str) -> Option<&'static str> {
    // The comparison takes quadratic time, and no name is nearly this long.
    let name = name.get(..name.floor_char_boundary(64))?;
    let likeness = |own: &str| strsim::jaro_winkler(name, &own.to_ascii_lowercase());
    let scored = DEFINITIONS.iter().map(|own| (likeness(own.name), own.name));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 > 0.75).map(|best| best.1)
}
