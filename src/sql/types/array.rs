//! The text form of a one-dimensional `text[]`.

use super::{Value, trim_space};
use crate::error::{Error, Result, SqlState};

pub(super) fn parse(text: &str) -> Result<Value> {
    let malformed = || {
        let message = format!("malformed array literal: \"{text}\"");
        Error::new(SqlState::INVALID_TEXT_REPRESENTATION, message)
    };
    let inner = trim_space(text).strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
    let mut rest = trim_space(inner.ok_or_else(malformed)?);
    if rest.starts_with('{') {
        return Err(Error::unsupported("a multidimensional array"));
    }
    let mut items = Vec::new();
    while !rest.is_empty() {
        if !items.is_empty() {
            rest = trim_space(rest.strip_prefix(',').ok_or_else(malformed)?);
        }
        let (item, after) = element(rest).ok_or_else(malformed)?;
        items.push(item);
        rest = trim_space(after);
    }
    Ok(Value::Array(items.into()))
}

/// Splits the first element off `text`.
fn element(text: &str) -> Option<(Value, &str)> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (word, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
        let word = trim_space(word);
        let item = if word.eq_ignore_ascii_case("null") { Value::Null } else { word.into() };
        return (!word.is_empty() && !word.contains(['{', '}', '"', '\\'])).then_some((item, rest));
    };
    let mut item = String::new();
    let mut chars = quoted.chars();
    loop {
        match chars.next()? {
            '"' => return Some((item.into(), chars.as_str())),
            '\\' => item.push(chars.next()?),
            c => item.push(c),
        }
    }
}

pub(super) fn write(items: &[Value], out: &mut Vec<u8>) {
    let special = |c: char| c.is_ascii_whitespace() || "{},\"\\\x0b".contains(c);
    out.push(b'{');
    for (i, item) in items.iter().enumerate() {
        if i > 0 {
            out.push(b',');
        }
        match item.as_str() {
            None => out.extend(b"NULL"),
            Some(s) if s.is_empty() || s.eq_ignore_ascii_case("null") || s.contains(special) => {
                out.extend(format!("\"{}\"", s.replace('\\', "\\\\").replace('"', "\\\"")).bytes());
            }
            Some(s) => out.extend(s.bytes()),
        }
    }
    out.push(b'}');
}
