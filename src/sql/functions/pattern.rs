//! The pattern operators, and LIKE's matching.

use super::regex::is_match;
use super::{Builtin, Invocation, builtin};
use crate::error::{Error, Result, SqlState};
use crate::sql::types::Type::{self, Bool, Text};
use crate::sql::types::{Context, Value, check_now_and_then};

/// `char(n)` has overloads of its own because patterns, unlike comparisons, see its padding.
macro_rules! matching_operators {
    ($($name:literal $body:expr;)+) => {
        &[$(
            builtin($name, &[Text, Text], Bool, $body),
            builtin($name, &[Type::BPCHAR, Text], Bool, $body),
        )+]
    };
}

pub(super) const OPERATORS: &[Builtin] = matching_operators! {
    "~~" |c| Ok(like(c.text(0)?, c.text(1)?, false, c.cx)?.into());
    "!~~" |c| Ok((!like(c.text(0)?, c.text(1)?, false, c.cx)?).into());
    "~~*" |c| Ok(like(c.text(0)?, c.text(1)?, true, c.cx)?.into());
    "!~~*" |c| Ok((!like(c.text(0)?, c.text(1)?, true, c.cx)?).into());
    "~" |c| Ok(is_match(c, false)?.into());
    "!~" |c| Ok((!is_match(c, false)?).into());
    "~*" |c| Ok(is_match(c, true)?.into());
    "!~*" |c| Ok((!is_match(c, true)?).into());
};

/// Only the latest `%` is ever retried: whatever an earlier one could absorb, it can too.
pub(super) fn like(text: &str, pattern: &str, ignore_case: bool, cx: &dyn Context) -> Result<bool> {
    let (bytes, pattern) = (text.as_bytes(), pattern.as_bytes());
    let next_char = |at: usize| text.ceil_char_boundary(at + 1);
    let (mut t, mut p) = (0, 0);
    let (mut retry, mut steps) = (None, 0);
    loop {
        steps += 1;
        check_now_and_then(steps, cx)?;
        let Some(&byte) = bytes.get(t) else {
            return Ok(pattern[p..].iter().all(|&b| b == b'%'));
        };
        let same = |other: u8| byte == other || ignore_case && byte.eq_ignore_ascii_case(&other);
        (t, p) = match pattern[p..] {
            [b'%'] => return Ok(true),
            [b'%', ..] => *retry.insert((t, p + 1)),
            [b'_', ..] => (next_char(t), p + 1),
            [b'\\'] => {
                let message = "LIKE pattern must not end with escape character";
                return Err(Error::new(SqlState::INVALID_ESCAPE_SEQUENCE, message));
            }
            [b'\\', literal, ..] if same(literal) => (t + 1, p + 2),
            [literal, ..] if literal != b'\\' && same(literal) => (t + 1, p + 1),
            _ => match retry {
                Some((t, p)) => *retry.insert((next_char(t), p)),
                None => return Ok(false),
            },
        };
    }
}

/// Rewrites a pattern that has its own ESCAPE character to use the backslash.
pub(super) fn like_escape(c: &Invocation) -> Result<Value> {
    let mut escapes = c.text(1)?.chars();
    let escape = escapes.next();
    if escapes.next().is_some() {
        return Err(Error::new(SqlState::INVALID_ESCAPE_SEQUENCE, "invalid escape string")
            .with_hint("Escape string must be empty or one character."));
    }
    let mut rewritten = String::new();
    let mut chars = c.text(0)?.chars();
    let cx = c.cx;
    while let Some(c) = chars.next() {
        cx.check_interrupts()?;
        match c {
            _ if Some(c) == escape => rewritten.extend(['\\'].into_iter().chain(chars.next())),
            '\\' => rewritten.push_str("\\\\"),
            _ => rewritten.push(c),
        }
    }
    Ok(rewritten.into())
}
