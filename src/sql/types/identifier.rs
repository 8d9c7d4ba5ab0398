//! Names of relations, types and schemas, as `regclass` and its like read and print them.

use std::borrow::Cow;

use super::{Context, Type, trim_space};
use crate::error::{Error, Result, SqlState};
use crate::sql::syntax::ast::TypeName;
use crate::sql::syntax::{MAX_NAME_BYTES, is_reserved, parse_type_name};

pub const CATALOG_SCHEMA: u32 = 11;
pub const PUBLIC_SCHEMA: u32 = 2200;
pub const SCHEMAS: [(u32, &str); 2] = [(CATALOG_SCHEMA, "pg_catalog"), (PUBLIC_SCHEMA, "public")];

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

/// Reads a name as a value of `ty`, which is `regclass`, `regtype` or `regnamespace`.
pub(super) fn oid_of(ty: Type, text: &str, cx: &dyn Context) -> Result<u32> {
    if ty == Type::RegType {
        let named = parse_type_name(text)
            .and_then(|name| Type::named(&TypeName { modifiers: Vec::new(), ..name }));
        // A position would point into this text, not the statement's.
        return named.map(Type::oid).map_err(|mut error| {
            error.position = None;
            error
        });
    }
    match (ty, split_name(text).as_deref()) {
        (Type::RegClass, Some(parts)) => find_relation(parts, cx),
        (_, Some([schema])) => find_schema(schema),
        _ => Err(Error::new(SqlState::INVALID_NAME, "invalid name syntax")),
    }
}

/// The inverse of [`oid_of`]. An oid that nothing has is printed as a number.
pub(super) fn name_of(ty: Type, oid: u32, cx: &dyn Context) -> String {
    let name = match ty {
        _ if oid == 0 => Some("-".to_owned()),
        Type::RegType => Type::from_oid(oid).map(|ty| ty.to_string()),
        Type::RegNamespace => SCHEMAS.iter().find(|schema| schema.0 == oid).map(|s| s.1.to_owned()),
        _ => cx.relation_names().and_then(|names| {
            let name = names.relation_name(oid)?;
            let schema = if names.is_found_in(None, oid) { "" } else { "public." };
            Some(format!("{schema}{}", quote_identifier(&name)))
        }),
    };
    name.unwrap_or_else(|| oid.to_string())
}

fn find_schema(name: &str) -> Result<u32> {
    SCHEMAS.iter().find(|schema| schema.1 == name).map(|schema| schema.0).ok_or_else(|| {
        Error::new(SqlState::INVALID_SCHEMA_NAME, format!("schema \"{name}\" does not exist"))
    })
}

fn find_relation(parts: &[String], cx: &dyn Context) -> Result<u32> {
    let (schema, name) = match parts {
        [name] => (None, name),
        [schema, name] => find_schema(schema).map(|_| (Some(&**schema), name))?,
        _ => return Err(Error::unsupported("a relation name with a database in it")),
    };
    let names =
        cx.relation_names().ok_or_else(|| Error::unsupported("regclass in a parallel worker"))?;
    let oid = names.relation_oid(truncate_name(name))?;
    oid.filter(|&oid| names.is_found_in(schema, oid)).ok_or_else(|| {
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
