//! Checks of text settings. Each gives the value's usual spelling, or the remedy.

use std::net::SocketAddr;

use super::value::split_list;
use crate::sql::types::parse_time_zone;
use crate::storage::RestoreTarget;

type Checked = Result<String, &'static str>;

pub fn any(text: &str) -> Checked {
    Ok(text.to_owned())
}

pub fn list(text: &str) -> Checked {
    split_list(text).map(|_| text.to_owned()).ok_or("Write a list separated by commas.")
}

pub fn metrics_address(text: &str) -> Checked {
    let numeric = text.strip_prefix("localhost:").map(|port| format!("127.0.0.1:{port}"));
    match numeric.as_deref().unwrap_or(text).parse::<SocketAddr>() {
        Ok(address) if address.port() != 0 => Ok(address.to_string()),
        _ if text.is_empty() => Ok(String::new()),
        _ => Err("Write an address and a port, as in localhost:9544, 0.0.0.0:9544 or [::1]:9544."),
    }
}

pub fn restore_timeline(text: &str) -> Checked {
    const REMEDY: &str =
        "Write current, or the first eight digits of a file's name in the archive.";
    text.parse::<RestoreTarget>().map(|_| text.to_owned()).or(Err(REMEDY))
}

/// Others read this name in views and logs, so it is kept short and printable.
pub fn application_name(text: &str) -> Checked {
    let printable = |byte: u8| match byte {
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    Ok(text.bytes().take(63).map(printable).collect())
}

/// SQL_ASCII, which psql asks for in the C locale, means that no conversion is wanted.
pub fn client_encoding(text: &str) -> Checked {
    let mut name = text.to_ascii_uppercase();
    name.retain(|c| c.is_ascii_alphanumeric());
    match name.as_str() {
        "UTF8" | "UNICODE" => Ok("UTF8".into()),
        "SQLASCII" => Ok("SQL_ASCII".into()),
        _ => Err("The server converts no text: use UTF8."),
    }
}

/// Dates are read only with the year first, so each order of fields is honoured alike.
pub fn date_style(text: &str) -> Checked {
    const REMEDY: &str = "Dates are shown only in ISO style: use 'ISO, MDY'.";
    let mut order = "MDY";
    for word in split_list(&text.to_ascii_uppercase()).ok_or(REMEDY)? {
        order = match word.as_str() {
            "ISO" => order,
            "MDY" | "US" | "NONEURO" | "NONEUROPEAN" => "MDY",
            "DMY" | "EURO" | "EUROPEAN" => "DMY",
            "YMD" => "YMD",
            _ => return Err(REMEDY),
        };
    }
    Ok(format!("ISO, {order}"))
}

pub fn time_zone(text: &str) -> Checked {
    let zone = parse_time_zone(text)
        .ok_or("Name a zone of the system's time zone database, such as UTC or Europe/Paris.")?;
    // The database finds a name in any letter case, and gives its usual one.
    let usual_name = zone.iana_name().filter(|name| name.eq_ignore_ascii_case(text));
    Ok(usual_name.map_or_else(|| text.to_ascii_uppercase(), str::to_owned))
}

/// Schemas that do not exist are skipped, as in PostgreSQL, so any path through `public` is the same.
/// `pg_dump` sets an empty path, under which a table needs its schema.
pub fn search_path(text: &str) -> Checked {
    let schemas = split_list(text).unwrap_or_default();
    if text.is_empty() || schemas.iter().any(|schema| schema.eq_ignore_ascii_case("public")) {
        Ok(text.to_owned())
    } else {
        Err("All tables are in the schema public, so the path must include it or be empty.")
    }
}
