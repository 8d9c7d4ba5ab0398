//! The cursor over tokens that every grammar rule uses, and the choice of statement.

use super::ast::{Ident, Name, Statement};
use super::keywords::is_reserved;
use super::lexer::{Kind, MAX_NAME_BYTES, Token, unquote};
use super::{Offset, ParseInterruptCheck};
use crate::error::{Error, Result, SqlState};

/// The greatest height of a syntax tree. Every later pass recurses over it, so this is what keeps
/// them all within the stack.
pub const MAX_DEPTH: usize = 400;

/// Statements of PostgreSQL's that do not exist here, by their first word.
#[rustfmt::skip]
const OTHER_STATEMENTS: &[&str] = &[
    "call", "close", "cluster", "declare", "do", "execute", "fetch", "grant",
    "import", "listen", "load", "lock", "merge", "move", "notify", "prepare", "reassign", "refresh",
    "reindex", "revoke", "security", "unlisten",
];

pub struct Parser<'a> {
    text: &'a str,
    tokens: Vec<Token<'a>>,
    next: usize,
    /// How far below the root the rule being parsed is.
    depth: usize,
    /// How far below the root the deepest node of the current subtree is.
    deepest: usize,
    check_interrupts: ParseInterruptCheck<'a>,
}

impl<'a> Parser<'a> {
    pub fn new(
        text: &'a str,
        tokens: Vec<Token<'a>>,
        check_interrupts: ParseInterruptCheck<'a>,
    ) -> Self {
        Self { text, tokens, next: 0, depth: 0, deepest: 0, check_interrupts }
    }

    pub fn statements(&mut self) -> Result<Vec<Statement>> {
        let mut statements = Vec::with_capacity(1);
        loop {
            while self.eat(";") {}
            if self.kind() == Kind::End {
                return Ok(statements);
            }
            statements.push(self.statement()?);
            if !self.at_statement_end() {
                return Err(self.unexpected());
            }
        }
    }

    /// Applies `rule`, which must use up the text.
    pub fn whole<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let parsed = rule(self)?;
        if self.kind() == Kind::End { Ok(parsed) } else { Err(self.unexpected()) }
    }

    fn statement(&mut self) -> Result<Statement> {
        match self.peek() {
            "select" | "insert" | "update" | "delete" | "with" | "values" | "table" | "(" => {
                self.query().map(Statement::Query)
            }
            "begin" | "start" | "commit" | "end" | "rollback" | "abort" | "savepoint"
            | "release" => self.transaction().map(Statement::Transaction),
            "create" => self.create(),
            "alter" => self.alter(),
            "drop" => self.drop(),
            "comment" => self.comment(),
            "truncate" => self.truncate(),
            "copy" => self.copy(),
            "explain" => self.explain(),
            "set" => self.set(),
            "reset" => self.reset(),
            "show" => self.show(),
            "vacuum" | "analyze" | "analyse" => self.vacuum(),
            "deallocate" => self.deallocate(),
            "discard" => self.discard(),
            "checkpoint" => {
                self.advance();
                Ok(Statement::Checkpoint)
            }
            _ => {
                self.refuse_words("", OTHER_STATEMENTS)?;
                Err(self.unexpected())
            }
        }
    }

    /// Applies `rule` one level further from the root.
    pub fn nested<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        (self.check_interrupts)()?;
        let siblings = std::mem::replace(&mut self.deepest, self.depth);
        self.depth += 1;
        self.deepen()?;
        let parsed = rule(self);
        self.depth -= 1;
        self.deepest = self.deepest.max(siblings);
        parsed
    }

    /// Accounts for a node put on top of all that the current rule has parsed. This is how
    /// `1+1+...` grows tall with no recursion in the parser.
    pub fn deepen(&mut self) -> Result<()> {
        self.deepest += 1;
        if self.deepest <= MAX_DEPTH {
            return Ok(());
        }
        let message = format!("statement is nested more than {MAX_DEPTH} levels deep");
        let error = self.offset().error(SqlState::STATEMENT_TOO_COMPLEX, message);
        Err(error.with_hint("Use fewer parentheses, subqueries or operators in a row."))
    }

    pub fn token(&self, ahead: usize) -> Token<'a> {
        self.tokens[(self.next + ahead).min(self.tokens.len() - 1)]
    }

    pub fn peek(&self) -> &'a str {
        self.tokens[self.next].folded
    }

    pub fn peek_at(&self, ahead: usize) -> &'a str {
        self.token(ahead).folded
    }

    pub fn kind(&self) -> Kind {
        self.tokens[self.next].kind
    }

    pub fn offset(&self) -> Offset {
        self.tokens[self.next].at
    }

    pub fn at_statement_end(&self) -> bool {
        matches!(self.peek(), ";" | "")
    }

    /// Moves past the next token and returns its folded text.
    pub fn advance(&mut self) -> &'a str {
        let token = self.peek();
        self.next = (self.next + 1).min(self.tokens.len() - 1);
        token
    }

    /// The source text from `start` to the end of the last token taken.
    pub fn text_since(&self, start: Offset) -> &'a str {
        &self.text[start.0 as usize..self.tokens[self.next - 1].range().end]
    }

    /// Takes the keyword or symbol if it is next.
    #[inline]
    pub fn eat(&mut self, token: &str) -> bool {
        let found = self.peek() == token;
        self.next += usize::from(found);
        found
    }

    /// Takes all of the tokens or none.
    pub fn eat_all(&mut self, tokens: &[&str]) -> bool {
        let found = tokens.iter().enumerate().all(|(ahead, &token)| self.peek_at(ahead) == token);
        self.next += if found { tokens.len() } else { 0 };
        found
    }

    pub fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.unexpected()) }
    }

    /// Applies `rule` if `keyword` is next.
    pub fn after<T>(
        &mut self,
        keyword: &str,
        rule: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<Option<T>> {
        if self.eat(keyword) { rule(self).map(Some) } else { Ok(None) }
    }

    pub fn unexpected(&self) -> Error {
        let token = self.token(0);
        let message = match token.kind {
            Kind::End => "syntax error at end of input".to_owned(),
            _ => format!("syntax error at or near \"{}\"", &self.text[token.range()]),
        };
        token.at.error(SqlState::SYNTAX_ERROR, message)
    }

    /// Refuses `construct` if `token`, which would begin it, is next.
    #[inline]
    pub fn refuse(&self, token: &str, construct: &str) -> Result<()> {
        if self.peek() == token { Err(self.offset().unsupported(construct)) } else { Ok(()) }
    }

    /// Refuses any of `words`, naming it after `prefix`.
    pub fn refuse_words(&self, prefix: &str, words: &[&str]) -> Result<()> {
        if words.contains(&self.peek()) { Err(self.unsupported_word(prefix)) } else { Ok(()) }
    }

    /// The error for a place where PostgreSQL takes many more keywords than we do.
    pub fn unsupported_word(&self, prefix: &str) -> Error {
        if self.kind() != Kind::Word {
            return self.unexpected();
        }
        let construct = format!("{prefix} {}", self.peek().to_ascii_uppercase());
        self.offset().unsupported(construct.trim_start())
    }

    /// One or more of `item`, separated by commas.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub fn parenthesised<T>(&mut self, rule: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let parsed = rule(self)?;
        self.expect(")")?;
        Ok(parsed)
    }

    /// A list of columns in parentheses, if there is one.
    pub fn optional_columns(&mut self) -> Result<Vec<Ident>> {
        if self.peek() == "(" { self.columns() } else { Ok(Vec::new()) }
    }

    pub fn columns(&mut self) -> Result<Vec<Ident>> {
        self.parenthesised(|p| p.list(Self::ident))
    }

    pub fn at_identifier(&self) -> bool {
        match self.kind() {
            Kind::Word => !is_reserved(self.peek()),
            kind => kind == Kind::QuotedName,
        }
    }

    pub fn identifier(&mut self) -> Result<String> {
        if self.at_identifier() { self.label() } else { Err(self.unexpected()) }
    }

    pub fn ident(&mut self) -> Result<Ident> {
        Ok(Ident { at: self.offset(), text: self.identifier()? })
    }

    /// A name in a place where even a reserved word is one.
    pub fn label(&mut self) -> Result<String> {
        let token = self.token(0);
        let mut name = match token.kind {
            Kind::Word => token.folded.to_owned(),
            Kind::QuotedName => unquote(token.kind, &self.text[token.range()])?,
            _ => return Err(self.unexpected()),
        };
        self.advance();
        name.truncate(name.floor_char_boundary(MAX_NAME_BYTES));
        Ok(name)
    }

    /// A name with an optional schema.
    pub fn name(&mut self) -> Result<Name> {
        if self.at_identifier() { self.label_name() } else { Err(self.unexpected()) }
    }

    pub fn label_name(&mut self) -> Result<Name> {
        let at = self.offset();
        let first = self.label()?;
        let Some(name) = self.after(".", Self::label)? else {
            return Ok(Name { schema: None, name: first, at });
        };
        self.refuse(".", "a name qualified by a database")?;
        Ok(Name { schema: Some(first), name, at })
    }

    pub fn at_string(&self, ahead: usize) -> bool {
        matches!(self.token(ahead).kind, Kind::String | Kind::EscapeString | Kind::DollarString)
    }

    pub fn string(&mut self) -> Result<String> {
        if !self.at_string(0) {
            return Err(self.unexpected());
        }
        let token = self.token(0);
        self.advance();
        unquote(token.kind, &self.text[token.range()]).map_err(|error| token.at.mark(error))
    }

    pub fn small_integer(&mut self) -> Result<i32> {
        let sign = if self.eat("-") { -1 } else { 1 };
        let value: i32 = self.peek().parse().map_err(|_| self.unexpected())?;
        self.advance();
        Ok(sign * value)
    }

    /// The value of a setting or option: a word, a string or a number.
    pub fn plain_value(&mut self) -> Result<String> {
        match (self.kind(), self.peek()) {
            (Kind::Number, _) => Ok(self.advance().to_owned()),
            (_, "-" | "+") if self.token(1).kind == Kind::Number => {
                Ok([self.advance().trim_start_matches('+'), self.advance()].concat())
            }
            (Kind::Word | Kind::QuotedName, _) => self.label(),
            _ => self.string(),
        }
    }
}
