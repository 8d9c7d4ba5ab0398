//! LIKE and regular expressions.

use std::cell::RefCell;
use std::collections::VecDeque;

use regex::{Regex, RegexBuilder};

use super::{Builtin, Call, builtin};
use crate::error::{Error, Result, SqlState};
use crate::sql::types::Type::{self, Bool, Text};
use crate::sql::types::Value;

const CACHED_EXPRESSIONS: usize = 8;
/// A match cannot be cancelled, so LIKE gives up after comparing this many bytes.
const MAX_LIKE_STEPS: usize = 1 << 29;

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
    "~~" |c| Ok(like(c.text(0)?, c.text(1)?, false)?.into());
    "!~~" |c| Ok((!like(c.text(0)?, c.text(1)?, false)?).into());
    "~~*" |c| Ok(like(c.text(0)?, c.text(1)?, true)?.into());
    "!~~*" |c| Ok((!like(c.text(0)?, c.text(1)?, true)?).into());
    "~" |c| Ok(is_match(c, false)?.into());
    "!~" |c| Ok((!is_match(c, false)?).into());
    "~*" |c| Ok(is_match(c, true)?.into());
    "!~*" |c| Ok((!is_match(c, true)?).into());
};

/// Only the latest `%` is ever retried: whatever an earlier one could absorb, it can too.
pub(super) fn like(text: &str, pattern: &str, ignore_case: bool) -> Result<bool> {
    let (bytes, pattern) = (text.as_bytes(), pattern.as_bytes());
    let next_char = |at: usize| text.ceil_char_boundary(at + 1);
    let (mut t, mut p) = (0, 0);
    let mut retry = None;
    for _ in 0..MAX_LIKE_STEPS {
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
    Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "LIKE pattern is too complex for this string"))
}

/// Rewrites a pattern that has its own ESCAPE character to use the backslash.
pub(super) fn like_escape(c: &Call) -> Result<Value> {
    let mut escapes = c.text(1)?.chars();
    let escape = escapes.next();
    if escapes.next().is_some() {
        return Err(Error::new(SqlState::INVALID_ESCAPE_SEQUENCE, "invalid escape string")
            .with_hint("Escape string must be empty or one character."));
    }
    let mut rewritten = String::new();
    let mut chars = c.text(0)?.chars();
    while let Some(c) = chars.next() {
        match c {
            _ if Some(c) == escape => rewritten.extend(['\\'].into_iter().chain(chars.next())),
            '\\' => rewritten.push_str("\\\\"),
            _ => rewritten.push(c),
        }
    }
    Ok(rewritten.into())
}

fn is_match(c: &Call, ignore_case: bool) -> Result<bool> {
    let text = c.text(0)?;
    with_regex(c.text(1)?, ignore_case, |regex| regex.is_match(text))
}

/// What the first group matches, or the whole expression if it has no group.
pub(super) fn first_match(c: &Call) -> Result<Value> {
    let text = c.text(0)?;
    with_regex(c.text(1)?, false, |regex| {
        let group = usize::from(regex.captures_len() > 1);
        regex.captures(text).and_then(|found| found.get(group)).map(|found| found.as_str()).into()
    })
}

fn with_regex<T>(pattern: &str, ignore_case: bool, apply: impl FnOnce(&Regex) -> T) -> Result<T> {
    thread_local! {
        static RECENT: RefCell<VecDeque<(String, bool, Regex)>> = RefCell::default();
    }
    RECENT.with_borrow_mut(|recent| {
        if let Some((.., regex)) = recent.iter().find(|r| r.0 == pattern && r.1 == ignore_case) {
            return Ok(apply(regex));
        }
        let regex = compile(pattern, ignore_case)?;
        let result = apply(&regex);
        recent.truncate(CACHED_EXPRESSIONS - 1);
        recent.push_front((pattern.into(), ignore_case, regex));
        Ok(result)
    })
}

fn invalid_regex(reason: &str) -> Error {
    let message = format!("invalid regular expression: {reason}");
    Error::new(SqlState::INVALID_REGULAR_EXPRESSION, message)
}

fn compile(pattern: &str, ignore_case: bool) -> Result<Regex> {
    let mut builder = RegexBuilder::new(&translate(pattern)?);
    builder.case_insensitive(ignore_case).dot_matches_new_line(true).build().map_err(|error| {
        // The lines before the last quote the translated pattern, which the user did not write.
        let report = error.to_string();
        invalid_regex(report.lines().last().unwrap_or_default().trim_start_matches("error: "))
    })
}

/// Rewrites PostgreSQL's dialect into that of the `regex` crate.
fn translate(pattern: &str) -> Result<String> {
    let mut out = String::new();
    let mut chars = pattern.chars();
    let mut in_brackets = false;
    while let Some(c) = chars.next() {
        let rest = chars.as_str();
        match c {
            '\\' => translate_escape(chars.next(), &mut out)?,
            '[' if !in_brackets => {
                // A closing bracket that comes first is a member of the set.
                let lead = ["^]", "^", "]", ""].into_iter().find(|lead| rest.starts_with(lead));
                let lead = lead.unwrap_or_default();
                out.extend(["[", lead]);
                chars = rest[lead.len()..].chars();
                in_brackets = true;
            }
            '[' if rest.starts_with(':') => {
                let unbalanced = || invalid_regex("brackets [] not balanced");
                let (class, after) = rest.split_once(":]").ok_or_else(unbalanced)?;
                out.extend(["[", class, ":]"]);
                chars = after.chars();
            }
            ']' if in_brackets => {
                out.push(c);
                in_brackets = false;
            }
            // The crate nests and intersects sets with these.
            '[' | '&' | '~' if in_brackets => out.extend(['\\', c]),
            '{' if !rest.starts_with(|c: char| c.is_ascii_digit()) => out.push_str("\\{"),
            '(' if !in_brackets && ["?=", "?!", "?<"].iter().any(|s| rest.starts_with(s)) => {
                return Err(Error::unsupported("lookaround in a regular expression"));
            }
            _ => out.push(c),
        }
    }
    Ok(out)
}

fn translate_escape(escaped: Option<char>, out: &mut String) -> Result<()> {
    let invalid = || invalid_regex("invalid escape \\ sequence");
    let mut buffer = [0; 4];
    let translation = match escaped.ok_or_else(invalid)? {
        'd' => "[[:digit:]]",
        'D' => "[[:^digit:]]",
        's' => "[[:space:]]",
        'S' => "[[:^space:]]",
        'w' => "[[:word:]]",
        'W' => "[[:^word:]]",
        'm' => r"(?-u:\b{start})",
        'M' => r"(?-u:\b{end})",
        'y' => r"(?-u:\b)",
        'Y' => r"\B",
        'Z' => r"\z",
        'b' => r"\x08",
        'B' => r"\\",
        'e' => r"\x1b",
        '1'..='9' => return Err(Error::unsupported("a back reference in a regular expression")),
        c @ ('a' | 'A' | 'f' | 'n' | 'r' | 't' | 'u' | 'U' | 'v' | 'x') => &format!("\\{c}"),
        c if c.is_ascii_alphanumeric() => return Err(invalid()),
        c => &regex::escape(c.encode_utf8(&mut buffer)),
    };
    out.push_str(translation);
    Ok(())
}
