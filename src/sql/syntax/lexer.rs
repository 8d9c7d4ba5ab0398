//! Splits SQL text into tokens, by PostgreSQL's rules with `standard_conforming_strings` on.

use super::{Offset, ParseInterruptCheck};
use crate::error::{Error, Result, SqlState};

/// Bounds the memory that a syntax tree and its plan can take.
const MAX_TOKENS: usize = 4_000_000;

/// Longer names are cut, as in PostgreSQL.
pub const MAX_NAME_BYTES: usize = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A keyword or an unquoted name.
    Word,
    QuotedName,
    String,
    /// `E'...'`.
    EscapeString,
    DollarString,
    Number,
    Parameter,
    Operator,
    Punctuation,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    /// The token's text in lower case, quotes included: no other kind can pass for a keyword.
    pub folded: &'a str,
    pub at: Offset,
}

impl Token<'_> {
    pub fn range(&self) -> std::ops::Range<usize> {
        self.at.0 as usize..self.at.0 as usize + self.folded.len()
    }
}

/// `folded` is `text` in ASCII lower case. The last token is [`Kind::End`].
pub fn tokenize<'a>(
    text: &str,
    folded: &'a str,
    check_interrupts: ParseInterruptCheck,
) -> Result<Vec<Token<'a>>> {
    let mut lexer = Lexer { text, bytes: text.as_bytes(), start: 0, next: 0, signs_until: 0 };
    let mut tokens = Vec::with_capacity(32);
    loop {
        check_interrupts()?;
        lexer.skip_blanks()?;
        let kind = lexer.token()?;
        let at = Offset(lexer.start as u32);
        tokens.push(Token { kind, folded: &folded[lexer.start..lexer.next], at });
        if kind == Kind::End {
            return Ok(tokens);
        }
        if tokens.len() > MAX_TOKENS {
            let message = format!("SQL text has more than {MAX_TOKENS} tokens");
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                .with_hint("Split it into several statements, or load the data with COPY."));
        }
    }
}

struct Lexer<'a> {
    text: &'a str,
    bytes: &'a [u8],
    start: usize,
    next: usize,
    /// The end of a run of signs cut from an operator, kept so that a long run is scanned once.
    signs_until: usize,
}

fn starts_word(byte: u8) -> bool {
    byte.is_ascii_alphabetic() || byte == b'_' || !byte.is_ascii()
}

fn is_operator(byte: u8) -> bool {
    b"+-*/<>=~!@#%^&|`?".contains(&byte)
}

impl Lexer<'_> {
    /// The byte `ahead` places on, or 0 past the end.
    fn peek(&self, ahead: usize) -> u8 {
        self.bytes.get(self.next + ahead).copied().unwrap_or(0)
    }

    fn looking_at(&self, pair: &[u8; 2]) -> bool {
        self.bytes[self.next..].starts_with(pair)
    }

    fn skip_while(&mut self, wanted: impl Fn(u8) -> bool) {
        self.next += self.bytes[self.next..].iter().take_while(|&&byte| wanted(byte)).count();
    }

    fn error(&self, problem: &str) -> Error {
        // What follows an open quote may be a password, so it is not repeated.
        Offset(self.start as u32).error(SqlState::SYNTAX_ERROR, problem)
    }

    fn skip_blanks(&mut self) -> Result<()> {
        loop {
            self.skip_while(|byte| byte.is_ascii_whitespace() || byte == 0x0b);
            self.start = self.next;
            if self.looking_at(b"--") {
                self.skip_while(|byte| byte != b'\n' && byte != b'\r');
            } else if self.looking_at(b"/*") {
                self.block_comment()?;
            } else {
                return Ok(());
            }
        }
    }

    fn block_comment(&mut self) -> Result<()> {
        let mut depth = 0;
        while self.next < self.bytes.len() {
            if self.looking_at(b"/*") {
                depth += 1;
                self.next += 2;
            } else if self.looking_at(b"*/") {
                depth -= 1;
                self.next += 2;
                if depth == 0 {
                    return Ok(());
                }
            } else {
                self.next += 1;
            }
        }
        Err(self.error("unterminated /* comment"))
    }

    fn token(&mut self) -> Result<Kind> {
        if self.next == self.bytes.len() {
            return Ok(Kind::End);
        }
        let at = Offset(self.start as u32);
        match (self.peek(0), self.peek(1)) {
            (b'\'', _) => self.quoted(Kind::String),
            (b'"', _) => self.quoted(Kind::QuotedName),
            (b'e' | b'E', b'\'') => {
                self.next += 1;
                self.quoted(Kind::EscapeString)
            }
            (b'b' | b'B' | b'x' | b'X', b'\'') => Err(at.unsupported("a bit string")),
            (b'u' | b'U', b'&') if matches!(self.peek(2), b'\'' | b'"') => {
                Err(at.unsupported("U& quoting"))
            }
            (b'0'..=b'9', _) | (b'.', b'0'..=b'9') => self.number(),
            (b'$', b'0'..=b'9') => {
                self.next += 1;
                self.skip_while(|byte| byte.is_ascii_digit());
                self.refuse_junk("parameter")?;
                Ok(Kind::Parameter)
            }
            (b'$', _) => self.dollar_string(),
            (b':', b':') => {
                self.next += 2;
                Ok(Kind::Punctuation)
            }
            (byte, _) if starts_word(byte) => {
                self.skip_while(|byte| starts_word(byte) || byte.is_ascii_digit() || byte == b'$');
                Ok(Kind::Word)
            }
            (byte, _) if is_operator(byte) => Ok(self.operator()),
            _ => {
                self.next += 1;
                Ok(Kind::Punctuation)
            }
        }
    }

    fn quoted(&mut self, kind: Kind) -> Result<Kind> {
        let quote = self.peek(0);
        self.next += 1;
        while self.next < self.bytes.len() {
            let byte = self.peek(0);
            let doubled = byte == quote && self.peek(1) == quote;
            let escaped = byte == b'\\' && kind == Kind::EscapeString;
            self.next += if doubled || escaped { 2 } else { 1 };
            if byte == quote && !doubled {
                if kind == Kind::QuotedName && self.next == self.start + 2 {
                    return Err(self.error("zero-length delimited identifier"));
                }
                return Ok(kind);
            }
        }
        Err(self.error(match kind {
            Kind::QuotedName => "unterminated quoted identifier",
            _ => "unterminated quoted string",
        }))
    }

    fn dollar_string(&mut self) -> Result<Kind> {
        self.next += 1;
        self.skip_while(|byte| starts_word(byte) || byte.is_ascii_digit());
        if self.peek(0) != b'$' {
            return Err(self.error("syntax error at or near \"$\""));
        }
        let (tag, rest) = self.text[self.start..].split_at(self.next + 1 - self.start);
        let body = rest.find(tag).ok_or_else(|| self.error("unterminated dollar-quoted string"))?;
        self.next += 1 + body + tag.len();
        Ok(Kind::DollarString)
    }

    fn digits(&mut self) {
        self.skip_while(|byte| byte.is_ascii_digit());
        while self.peek(0) == b'_'
            && self.peek(1).is_ascii_digit()
            && self.bytes[self.next - 1].is_ascii_digit()
        {
            self.next += 1;
            self.skip_while(|byte| byte.is_ascii_digit());
        }
    }

    fn number(&mut self) -> Result<Kind> {
        if self.peek(0) == b'0'
            && b"xXoObB".contains(&self.peek(1))
            && self.peek(2).is_ascii_hexdigit()
        {
            self.skip_while(|byte| byte.is_ascii_alphanumeric());
            return Ok(Kind::Number);
        }
        self.digits();
        if self.peek(0) == b'.' && self.peek(1) != b'.' {
            self.next += 1;
            self.digits();
        }
        let sign = usize::from(matches!(self.peek(1), b'+' | b'-'));
        if matches!(self.peek(0), b'e' | b'E') && self.peek(1 + sign).is_ascii_digit() {
            self.next += 1 + sign;
            self.digits();
        }
        self.refuse_junk("numeric literal")?;
        Ok(Kind::Number)
    }

    fn refuse_junk(&mut self, what: &str) -> Result<()> {
        if !starts_word(self.peek(0)) {
            return Ok(());
        }
        self.skip_while(|byte| starts_word(byte) || byte.is_ascii_digit());
        let junk = &self.text[self.start..self.next];
        Err(self.error(&format!("trailing junk after {what} at or near \"{junk}\"")))
    }

    fn operator(&mut self) -> Kind {
        self.next += 1;
        if self.start < self.signs_until {
            return Kind::Operator;
        }
        while is_operator(self.peek(0)) && !self.looking_at(b"--") && !self.looking_at(b"/*") {
            self.next += 1;
        }
        // `a<-1` compares with minus one: only an operator with an exotic character ends in a sign.
        if !self.bytes[self.start..self.next].iter().any(|byte| b"~!@#%^&|`?".contains(byte)) {
            self.signs_until = self.next;
            while self.next > self.start + 1 && matches!(self.bytes[self.next - 1], b'+' | b'-') {
                self.next -= 1;
            }
        }
        Kind::Operator
    }
}

/// The contents of a string or quoted name, given its text with the quotes.
pub fn unquote(kind: Kind, text: &str) -> Result<String> {
    match kind {
        Kind::String => Ok(text[1..text.len() - 1].replace("''", "'")),
        Kind::QuotedName => Ok(text[1..text.len() - 1].replace("\"\"", "\"")),
        Kind::EscapeString => unescape(&text.as_bytes()[2..text.len() - 1]),
        _ => {
            let tag = text[1..].find('$').map_or(0, |end| end + 2);
            Ok(text[tag..text.len() - tag].to_owned())
        }
    }
}

fn unescape(mut rest: &[u8]) -> Result<String> {
    let mut bytes = Vec::with_capacity(rest.len());
    while let Some((&byte, after)) = rest.split_first() {
        rest = after;
        // The lexer saw to it that a quote or a backslash is not the last byte.
        if byte != b'\\' && byte != b'\'' {
            bytes.push(byte);
            continue;
        }
        match rest[0] {
            b'0'..=b'7' => bytes.push(take_digits(&mut rest, 8, 3).0 as u8),
            b'x' if rest.get(1).is_some_and(u8::is_ascii_hexdigit) => {
                rest = &rest[1..];
                bytes.push(take_digits(&mut rest, 16, 2).0 as u8);
            }
            b'u' | b'U' => {
                bytes.extend(unicode_escape(&mut rest)?.encode_utf8(&mut [0; 4]).bytes())
            }
            other => {
                let control = b"bfnrtv".iter().position(|&letter| letter == other);
                bytes.push(control.map_or(other, |index| b"\x08\x0c\n\r\t\x0b"[index]));
                rest = &rest[1..];
            }
        }
    }
    String::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
        let message = "invalid byte sequence for encoding \"UTF8\"";
        Error::new(SqlState::CHARACTER_NOT_IN_REPERTOIRE, message)
    })
}

/// Takes up to `most` digits, and returns their value and how many there were.
fn take_digits(rest: &mut &[u8], radix: u32, most: usize) -> (u32, usize) {
    let digits = rest.iter().take(most).map_while(|&byte| char::from(byte).to_digit(radix));
    let (value, count) = digits.fold((0, 0), |(value, n), digit| (value * radix + digit, n + 1));
    *rest = &rest[count..];
    (value, count)
}

/// Takes `uXXXX` or `UXXXXXXXX`, and the second half if it begins a surrogate pair.
fn unicode_escape(rest: &mut &[u8]) -> Result<char> {
    fn unit(rest: &mut &[u8]) -> Result<u32> {
        let width = if rest[0] == b'u' { 4 } else { 8 };
        *rest = &rest[1..];
        match take_digits(rest, 16, width) {
            (value, count) if count == width => Ok(value),
            _ => Err(Error::new(SqlState::INVALID_ESCAPE_SEQUENCE, "invalid Unicode escape")
                .with_hint("Unicode escapes must be \\uXXXX or \\UXXXXXXXX.")),
        }
    }
    let mut code = unit(rest)?;
    if (0xd800..0xdc00).contains(&code) && matches!(rest, [b'\\', b'u' | b'U', ..]) {
        *rest = &rest[1..];
        if let low @ 0xdc00..0xe000 = unit(rest)? {
            code = 0x10000 + ((code - 0xd800) << 10) + (low - 0xdc00);
        }
    }
    char::from_u32(code)
        .filter(|&character| character != '\0')
        .ok_or_else(|| Error::new(SqlState::SYNTAX_ERROR, "invalid Unicode escape value"))
}
