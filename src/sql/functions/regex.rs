//! The operators and functions on regular expressions.

use std::cell::RefCell;
use std::collections::VecDeque;

use regex_automata::util::prefilter::Prefilter;
use regex_automata::{MatchKind, Span};
use regex_syntax::ast::{self, Ast};
use regex_syntax::hir::literal::{ExtractKind, Extractor};
use regex_syntax::hir::translate::Translator;

use super::Invocation;
use super::regex_automaton::{Automaton, Direction, syntax_error};
use super::regex_dialect::translate;
use super::regex_groups::{Dissection, Parts};
use crate::error::{Error, Result, SqlState};
use crate::sql::types::{Context, Value};

const CACHED_EXPRESSIONS: usize = 8;
/// This bounds the time of compiling, which cannot be cancelled.
const MAX_PATTERN_BYTES: usize = 128 << 10;

struct Regex {
    written: String,
    ignore_case: bool,
    /// In the crates' syntax.
    pattern: String,
    tree: Ast,
    /// Finds the literals of which every match ends in one.
    suffixes: Option<Prefilter>,
    search: Automaton,
    parts: Parts,
}

pub(super) fn is_match(c: &Invocation, ignore_case: bool) -> Result<bool> {
    let text = c.text(0)?.as_bytes();
    with_regex(c.text(1)?, ignore_case, |regex| Ok(regex.match_end(text, true, c.cx)?.is_some()))
}

/// What the first group matches, or the whole expression if it has no group.
pub(super) fn first_match(c: &Invocation) -> Result<Value> {
    let (subject, cx) = (c.text(0)?, c.cx);
    with_regex(c.text(1)?, false, |regex| {
        let text = subject.as_bytes();
        let Some(end) = regex.match_end(text, false, cx)? else { return Ok(Value::Null) };
        let Regex { pattern, tree, parts, .. } = regex;
        let span = Dissection { pattern, parts, text, cx }.run(tree, end)?;
        Ok(span.and_then(|span| subject.get(span)).into())
    })
}

fn with_regex<T>(
    written: &str,
    ignore_case: bool,
    apply: impl FnOnce(&mut Regex) -> Result<T>,
) -> Result<T> {
    thread_local! {
        static RECENT: RefCell<VecDeque<Regex>> = RefCell::default();
    }
    RECENT.with_borrow_mut(|recent| {
        let is_wanted =
            |known: &&mut Regex| known.written == written && known.ignore_case == ignore_case;
        if let Some(regex) = recent.iter_mut().find(is_wanted) {
            return apply(regex);
        }
        recent.truncate(CACHED_EXPRESSIONS - 1);
        recent.push_front(Regex::new(written, ignore_case)?);
        apply(&mut recent[0])
    })
}

impl Regex {
    fn new(written: &str, ignore_case: bool) -> Result<Self> {
        if written.len() > MAX_PATTERN_BYTES {
            let message =
                format!("regular expression is longer than {} kB", MAX_PATTERN_BYTES >> 10);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        let (pattern, written) = (translate(written, ignore_case)?, written.to_owned());
        let tree = ast::parse::Parser::new().parse(&pattern).map_err(syntax_error)?;
        let hir = Translator::new().translate(&pattern, &tree).map_err(syntax_error)?;
        let suffixes = Extractor::new().kind(ExtractKind::Suffix).extract(&hir);
        let suffixes = suffixes.literals().and_then(|all| Prefilter::new(MatchKind::All, all));
        let search = Automaton::new(&hir, Direction::Search)?;
        Ok(Self { written, ignore_case, pattern, tree, suffixes, search, parts: Parts::new() })
    }

    /// Where one of the leftmost matches ends. If `any` will do, where the first that is noticed ends.
    fn match_end(&mut self, text: &[u8], any: bool, cx: &dyn Context) -> Result<Option<usize>> {
        let (all, mut found) = (Span { start: 0, end: text.len() }, None);
        if self.suffixes.as_ref().is_none_or(|suffixes| suffixes.find(text, all).is_some()) {
            self.search.run(text, all.range(), cx, |end| {
                found = Some(end);
                !any
            })?;
        }
        Ok(found)
    }
}
