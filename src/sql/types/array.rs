//! The text form of an array, and the limit on its length.

use super::{Context, Type, Value, check_now_and_then, trim_space};
use crate::error::{Error, Result, SqlState};

/// A longer array could not be copied or freed without holding up a cancel.
const MAX_ELEMENTS: usize = 1_000_000;

impl Type {
    /// For a type that is known to be an array's.
    pub fn element_or_text(self) -> Self {
        self.element().unwrap_or(Self::Text)
    }
}

pub fn check_length(length: usize) -> Result<()> {
    if length <= MAX_ELEMENTS {
        return Ok(());
    }
    let message = format!("array size exceeds the maximum allowed ({MAX_ELEMENTS})");
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message))
}

pub(super) fn parse(ty: Type, text: &str, cx: &dyn Context) -> Result<Value> {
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
        let (item, after) = element(rest, cx)?.ok_or_else(malformed)?;
        cx.check_interrupts().and_then(|()| check_length(items.len() + 1))?;
        items.push(item.as_str().map_or(Ok(Value::Null), |text| ty.parse(text, cx))?);
        rest = trim_space(after);
    }
    Ok(Value::Array(items.into()))
}

/// Splits the first element off `text`. `None` if it is malformed.
fn element<'t>(text: &'t str, cx: &dyn Context) -> Result<Option<(Value, &'t str)>> {
    let Some(quoted) = text.strip_prefix('"') else {
        let (word, rest) = text.split_at(text.find(',').unwrap_or(text.len()));
        let word = trim_space(word);
        let item = if word.eq_ignore_ascii_case("null") { Value::Null } else { word.into() };
        let is_plain = !word.is_empty() && !"{}\"\\".chars().any(|special| word.contains(special));
        return Ok(is_plain.then_some((item, rest)));
    };
    let (mut item, mut chars) = (String::new(), quoted.chars());
    for step in 0.. {
        check_now_and_then(step, cx)?;
        match chars.next() {
            Some('"') => return Ok(Some((item.into(), chars.as_str()))),
            Some('\\') => item.extend(chars.next()),
            Some(c) => item.push(c),
            None => break,
        }
    }
    Ok(None)
}

pub(super) fn write(ty: Type, items: &[Value], cx: &dyn Context, out: &mut Vec<u8>) {
    let special = |c: char| c.is_ascii_whitespace() || "{},\"\\\x0b".contains(c);
    out.push(b'{');
    for (i, item) in items.iter().enumerate() {
        if i > 0 {
            out.push(b',');
        }
        match (!item.is_null()).then(|| ty.to_text(item, cx)) {
            None => out.extend(b"NULL"),
            Some(s) if s.is_empty() || s.eq_ignore_ascii_case("null") || s.contains(special) => {
                out.extend(format!("\"{}\"", s.replace('\\', "\\\\").replace('"', "\\\"")).bytes());
            }
            Some(s) => out.extend(s.bytes()),
        }
    }
    out.push(b'}');
}
