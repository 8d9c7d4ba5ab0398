//! Names of relations, as `regclass` reads and prints them.

use std::borrow::Cow;

use super::{Context, trim_space};
use crate::error::{Error, Result, SqlState};
use crate::sql::syntax::{MAX_NAME_BYTES, is_reserved};

/// Quotes a name unless it would read back unchanged without.
pub fn quote_identifier(name: &str) -> Cow<'_, str> {
    let plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !is_reserved(name);
    if plain { name.into() } else { format!("\"{}\"", name.replace('"', "\"\"")).into() }
}

pub(super) fn truncate_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// Finds the relation that a possibly qualified, possibly quoted name denotes.
pub(super) fn find_relation(text: &str, cx: &dyn Context) -> Result<u32> {
    let invalid = || Error::new(SqlState::INVALID_NAME, "invalid name syntax");
    let parts = split_name(text).ok_or_else(invalid)?;
    let name = match parts.as_slice() {
        [name] => name,
        [schema, name] if schema == "public" || schema == "pg_catalog" => name,
        [schema, _] => {
            let message = format!("schema \"{schema}\" does not exist");
            return Err(Error::new(SqlState::INVALID_SCHEMA_NAME, message));
        }
        _ => return Err(Error::unsupported("a relation name with a database in it")),
    };
    let names =
        cx.relation_names().ok_or_else(|| Error::unsupported("regclass in a parallel worker"))?;
    names.relation_oid(truncate_name(name))?.ok_or_else(|| {
        let message = format!("relation \"{}\" does not exist", parts.join("."));
        Error::new(SqlState::UNDEFINED_TABLE, message)
    })
}

fn split_name(mut rest: &str) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    loop {
        rest = trim_space(rest);
        let mut part = String::new();
        if rest.starts_with('"') {
            // A doubled quote reads as two quoted pieces with a quote between them.
            while let Some(quoted) = rest.strip_prefix('"') {
                let (piece, after) = quoted.split_once('"')?;
                part.push_str(piece);
                part.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let end = rest.find(|c: char| c == '.' || c.is_ascii_whitespace());
            let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
            part = word.to_ascii_lowercase();
            rest = after;
        }
        if part.is_empty() {
            return None;
        }
        parts.push(part);
        match trim_space(rest) {
            "" => return Some(parts),
            more => rest = more.strip_prefix('.')?,
        }
    }
}
