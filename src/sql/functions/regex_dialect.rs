//! Rewrites PostgreSQL's regular expressions into the syntax of the `regex` crates.
//!
//! The result needs no flags. Case is folded here, because in the C locale only ASCII has any.

use std::fmt::Write;

use crate::error::{Error, Result, SqlState};

const WORD_START: &str = r"(?-u:\b{start})";
const WORD_END: &str = r"(?-u:\b{end})";

pub(super) fn invalid_regex(reason: &str) -> Error {
    let message = format!("invalid regular expression: {reason}");
    Error::new(SqlState::INVALID_REGULAR_EXPRESSION, message)
}

fn unsupported(construct: &str) -> Error {
    Error::unsupported(format_args!("{construct} in a regular expression"))
}

enum Atom {
    Char(char),
    /// As it would stand in brackets.
    Class(String),
    Assertion(&'static str),
}

#[derive(Default)]
struct Translator<'a> {
    rest: &'a str,
    out: String,
    ignore_case: bool,
    /// `^` and `$` match at each line's ends, and neither `.` nor `[^x]` matches a line feed.
    by_lines: bool,
    /// White space and comments are skipped.
    expanded: bool,
}

pub(super) fn translate(pattern: &str, ignore_case: bool) -> Result<String> {
    let mut translator = Translator { rest: pattern, ignore_case, ..Translator::default() };
    translator.options()?;
    while let Some(c) = translator.next() {
        translator.element(c)?;
    }
    Ok(translator.out)
}

impl Translator<'_> {
    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn options(&mut self) -> Result<()> {
        let options = self.rest.strip_prefix("(?").and_then(|rest| rest.split_once(')'));
        let Some((letters, rest)) = options.filter(|o| o.0.starts_with(char::is_alphabetic)) else {
            return Ok(());
        };
        self.rest = rest;
        for letter in letters.chars() {
            match letter {
                'i' | 'c' => self.ignore_case = letter == 'i',
                'm' | 'n' | 's' => self.by_lines = letter != 's',
                'x' | 't' => self.expanded = letter == 'x',
                'b' | 'e' | 'p' | 'q' | 'w' => return Err(unsupported(&format!("(?{letter})"))),
                _ => return Err(invalid_regex("invalid embedded option")),
            }
        }
        Ok(())
    }

    fn element(&mut self, c: char) -> Result<()> {
        let is_next = |any: &[&str]| any.iter().any(|next| self.rest.starts_with(next));
        match c {
            '#' if self.expanded => self.rest = self.rest.split_once('\n').unwrap_or_default().1,
            ' ' | '\t'..='\r' if self.expanded => {}
            '(' if is_next(&["?=", "?!", "?<"]) => return Err(unsupported("lookaround")),
            '(' if is_next(&["?#"]) => return Err(unsupported("a comment")),
            '(' if is_next(&["?"]) => match self.eat("?:") {
                true => self.out.push_str("(?:"),
                false => return Err(invalid_regex("quantifier operand invalid")),
            },
            '.' => self.out.push_str(if self.by_lines { "." } else { "(?s:.)" }),
            '^' if self.by_lines => self.out.push_str("(?m:^)"),
            '$' if self.by_lines => self.out.push_str("(?m:$)"),
            '{' if !self.rest.starts_with(|c: char| c.is_ascii_digit()) => self.out.push_str(r"\{"),
            '(' | ')' | '|' | '*' | '+' | '?' | '{' | '}' | '^' | '$' => self.out.push(c),
            '[' => self.brackets()?,
            '\\' => match self.escape()? {
                Atom::Char(c) => self.literal(c),
                Atom::Class(class) => self.out.extend(["[", &class, "]"]),
                Atom::Assertion(assertion) => self.out.push_str(assertion),
            },
            _ => self.literal(c),
        }
        Ok(())
    }

    fn literal(&mut self, c: char) {
        match c {
            'a'..='z' | 'A'..='Z' if self.ignore_case => {
                self.out.extend(['[', c.to_ascii_lowercase(), c.to_ascii_uppercase(), ']']);
            }
            _ => regex_syntax::escape_into(c.encode_utf8(&mut [0; 4]), &mut self.out),
        }
    }

    /// What follows an opening bracket.
    fn brackets(&mut self) -> Result<()> {
        if let Some(word) = ["[:<:]]", "[:>:]]"].into_iter().position(|edge| self.eat(edge)) {
            self.out.push_str([WORD_START, WORD_END][word]);
            return Ok(());
        }
        let negation = if self.by_lines { r"[^\n" } else { "[^" };
        let opening = if self.eat("^") { negation } else { "[" };
        self.out.push_str(opening);
        // A closing bracket that comes first is a member.
        loop {
            let first = self.member()?;
            let is_range = !self.rest.starts_with("-]") && self.eat("-");
            match (first, is_range.then(|| self.member()).transpose()?) {
                (Atom::Class(class), None) => self.out.push_str(&class),
                (Atom::Char(c), None) => self.range(c, c),
                (Atom::Char(low), Some(Atom::Char(high))) => self.range(low, high),
                _ => return Err(invalid_regex("invalid character range")),
            }
            if self.eat("]") {
                self.out.push(']');
                return Ok(());
            }
        }
    }

    fn member(&mut self) -> Result<Atom> {
        let unbalanced = || invalid_regex("brackets [] not balanced");
        match self.next().ok_or_else(unbalanced)? {
            '\\' => self.escape(),
            '[' if self.rest.starts_with(['.', '=']) => Err(unsupported("a collating element")),
            '[' if self.eat(":") => {
                let name;
                (name, self.rest) = self.rest.split_once(":]").ok_or_else(unbalanced)?;
                match name {
                    "upper" | "lower" if self.ignore_case => Ok(Atom::Class("[:alpha:]".into())),
                    _ if regex_syntax::ast::ClassAsciiKind::from_name(name).is_some() => {
                        Ok(Atom::Class(format!("[:{name}:]")))
                    }
                    _ => Err(invalid_regex("invalid character class")),
                }
            }
            c => Ok(Atom::Char(c)),
        }
    }

    fn range(&mut self, low: char, high: char) {
        write!(self.out, r"\x{{{:x}}}-\x{{{:x}}}", u32::from(low), u32::from(high))
            .expect("writing to a string cannot fail");
        let letters = (low..=high.min('z')).filter(|c| self.ignore_case && c.is_ascii_alphabetic());
        self.out.extend(letters.flat_map(|c| [c.to_ascii_lowercase(), c.to_ascii_uppercase()]));
    }

    /// What follows a backslash.
    fn escape(&mut self) -> Result<Atom> {
        let invalid = || invalid_regex("invalid escape \\ sequence");
        let c = self.next().ok_or_else(invalid)?;
        let negation = if c.is_ascii_uppercase() { "^" } else { "" };
        Ok(match c {
            'd' | 'D' => Atom::Class(format!("[:{negation}digit:]")),
            's' | 'S' => Atom::Class(format!("[:{negation}space:]")),
            'w' | 'W' => Atom::Class(format!("[:{negation}word:]")),
            'm' => Atom::Assertion(WORD_START),
            'M' => Atom::Assertion(WORD_END),
            'y' => Atom::Assertion(r"(?-u:\b)"),
            'Y' => Atom::Assertion(r"(?-u:\B)"),
            'A' => Atom::Assertion(r"\A"),
            'Z' => Atom::Assertion(r"\z"),
            'u' | 'U' | 'x' => {
                let available = self.rest.bytes().take_while(u8::is_ascii_hexdigit).count();
                let length = [('u', 4), ('U', 8)].iter().find(|e| e.0 == c).map(|e| e.1);
                let length = length.unwrap_or(available);
                let digits;
                (digits, self.rest) = self.rest.split_at(length.min(available));
                let code = u32::from_str_radix(digits, 16).ok().filter(|_| length <= available);
                Atom::Char(code.and_then(char::from_u32).ok_or_else(invalid)?)
            }
            '1'..='9' => return Err(unsupported("a back reference")),
            _ if c.is_ascii_alphanumeric() => {
                let known = "abBefnrtv".find(c).ok_or_else(invalid)?;
                Atom::Char(b"\x07\x08\\\x1b\x0c\n\r\t\x0b"[known].into())
            }
            _ => Atom::Char(c),
        })
    }
}
