//! Rewrites PostgreSQL's regular expressions into the syntax of the `regex` crates.

use crate::error::{Error, Result, SqlState};

pub(super) fn invalid_regex(reason: &str) -> Error {
    let message = format!("invalid regular expression: {reason}");
    Error::new(SqlState::INVALID_REGULAR_EXPRESSION, message)
}

pub(super) fn translate(pattern: &str) -> Result<String> {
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
        'Y' => r"(?-u:\B)",
        'Z' => r"\z",
        'b' => r"\x08",
        'B' => r"\\",
        'e' => r"\x1b",
        '1'..='9' => return Err(Error::unsupported("a back reference in a regular expression")),
        c @ ('a' | 'A' | 'f' | 'n' | 'r' | 't' | 'u' | 'U' | 'v' | 'x') => &format!("\\{c}"),
        c if c.is_ascii_alphanumeric() => return Err(invalid()),
        c => &regex_syntax::escape(c.encode_utf8(&mut buffer)),
    };
    out.push_str(translation);
    Ok(())
}
