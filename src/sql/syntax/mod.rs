//! From SQL text to a syntax tree. Knows nothing of tables or types.
//!
//! The grammar is exactly what the server runs. Where PostgreSQL's goes on and ours does not, the
//! parser names the construct in a 0A000 error, so the tree holds nothing that could be ignored.

mod alter;
pub mod ast;
mod call;
mod constraint;
mod ddl;
mod expression;
mod keywords;
mod lexer;
mod parser;
mod query;
mod select;
#[cfg(test)]
mod tests;
mod transaction;
mod type_name;
mod utility;

use std::rc::Rc;

pub use keywords::is_reserved;
pub use lexer::MAX_NAME_BYTES;
use parser::Parser;

use crate::allowance;
use crate::error::{Error, Result, SqlState};

/// The longest SQL text, in bytes.
const MAX_TEXT_BYTES: usize = 64 << 20;

/// One parsed statement.
#[derive(Debug)]
pub struct ParsedStatement {
    pub(super) body: ast::Statement,
    /// The whole text that it came from, to which its offsets refer.
    pub(super) text: Rc<str>,
    /// Whether the text held other statements too.
    pub(super) in_batch: bool,
}

impl ParsedStatement {
    /// Whether a transaction block that has failed accepts it.
    pub(super) fn runs_after_failure(&self) -> bool {
        use ast::TransactionCommand::{Commit, Rollback, RollbackTo};
        matches!(self.body, ast::Statement::Transaction(Commit | Rollback | RollbackTo(_)))
    }

    pub(super) fn may_use_tables(&self) -> bool {
        use ast::Statement::{Checkpoint, Setting, Show, Transaction};
        !matches!(self.body, Checkpoint | Setting(_) | Show(_) | Transaction(_))
    }
}

/// A byte offset into SQL text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Offset(u32);

impl Offset {
    /// Points `error` here, unless it already points somewhere. It stays in bytes until [`locate`].
    pub fn mark(self, mut error: Error) -> Error {
        error.position.get_or_insert(self.0);
        error
    }

    pub fn error(self, code: SqlState, message: impl Into<String>) -> Error {
        self.mark(Error::new(code, message))
    }

    pub fn unsupported(self, construct: impl std::fmt::Display) -> Error {
        self.mark(Error::unsupported(construct))
    }
}

/// Turns the offset left by [`Offset::mark`] into the character position that clients expect.
pub fn locate(mut error: Error, text: &str) -> Error {
    let before = error.position.and_then(|offset| text.get(..offset as usize));
    error.position = before.map(|before| before.chars().count() as u32 + 1);
    error
}

/// Called for each token and each level of the tree. An error stops the parse.
type ParseInterruptCheck<'a> = &'a dyn Fn() -> Result<()>;

/// Parses statements separated by semicolons.
pub fn parse(text: &str, check_interrupts: ParseInterruptCheck) -> Result<Vec<ParsedStatement>> {
    let bodies = with_parser(text, check_interrupts, |parser| parser.statements())?;
    let (text, in_batch) = (Rc::<str>::from(text), bodies.len() > 1);
    Ok(bodies
        .into_iter()
        .map(|body| ParsedStatement { body, text: text.clone(), in_batch })
        .collect())
}

/// Parses a lone expression, such as a column's stored default.
pub fn parse_expression(text: &str) -> Result<ast::Expr> {
    with_parser(text, &allowance::check, |parser| parser.whole(Parser::expression))
}

pub fn parse_type_name(text: &str) -> Result<ast::TypeName> {
    with_parser(text, &allowance::check, |parser| parser.whole(Parser::type_name))
}

/// `text` with each string literal replaced by the SQL that `replace` gives for its value, if any.
pub fn replace_strings(
    text: &str,
    mut replace: impl FnMut(&str) -> Option<String>,
) -> Result<String> {
    with_parser(text, &allowance::check, |parser| {
        let (mut replaced, mut copied) = (String::new(), 0);
        while parser.kind() != lexer::Kind::End {
            let range = parser.token(0).range();
            if !parser.at_string(0) {
                parser.advance();
            } else if let Some(sql) = replace(&parser.string()?) {
                replaced.extend([&text[copied..range.start], &sql]);
                copied = range.end;
            }
        }
        Ok(replaced + &text[copied..])
    })
}

fn with_parser<T>(
    text: &str,
    check_interrupts: ParseInterruptCheck,
    rule: impl FnOnce(&mut Parser) -> Result<T>,
) -> Result<T> {
    if text.len() > MAX_TEXT_BYTES {
        let message = format!("SQL text is longer than {} MB", MAX_TEXT_BYTES >> 20);
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
            .with_hint("Split it into several statements, or load the data with COPY."));
    }
    let folded = text.to_ascii_lowercase();
    lexer::tokenize(text, &folded, check_interrupts)
        .and_then(|tokens| rule(&mut Parser::new(text, tokens, check_interrupts)))
        .map_err(|error| locate(error, text))
}
