//! Regular expressions, matched in a way that can be cancelled.
//!
//! A search steps through a lazy DFA one byte at a time, and looks for interrupts as it goes. The
//! usual search functions would run to their end, which can take minutes.

use std::cell::RefCell;
use std::collections::VecDeque;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, Input, MatchKind, Span};
use regex_syntax::hir::Hir;
use regex_syntax::hir::literal::{ExtractKind, Extractor};

use super::Invocation;
use super::regex_dialect::{invalid_regex, translate};
use crate::error::{Error, Result, SqlState};
use crate::sql::types::{Context, Value};

const CACHED_EXPRESSIONS: usize = 8;
/// These two bound the time of compiling, which cannot be cancelled.
const MAX_PATTERN_BYTES: usize = 128 << 10;
const MAX_NFA_BYTES: usize = 10 << 20;
/// Nor can finding a group within a match. It takes up to a step per byte and NFA state.
const MAX_GROUP_STEPS: usize = 1 << 24;
/// One byte may cost a visit to every NFA state.
const BYTES_PER_INTERRUPT_CHECK: usize = 16;

struct Regex {
    pattern: String,
    ignore_case: bool,
    hir: Hir,
    /// Finds the literals of which every match ends in one.
    suffixes: Option<Prefilter>,
    forward: Automaton,
    /// Finds where a match starts. Made when first needed.
    reverse: Option<Automaton>,
}

struct Automaton {
    dfa: DFA,
    cache: Cache,
}

pub(super) fn is_match(c: &Invocation, ignore_case: bool) -> Result<bool> {
    let text = c.text(0)?.as_bytes();
    with_regex(c.text(1)?, ignore_case, |regex| Ok(regex.match_end(text, true, c.cx)?.is_some()))
}

/// What the first group matches, or the whole expression if it has no group.
pub(super) fn first_match(c: &Invocation) -> Result<Value> {
    let text = c.text(0)?;
    with_regex(c.text(1)?, false, |regex| {
        let Some(end) = regex.match_end(text.as_bytes(), false, c.cx)? else {
            return Ok(Value::Null);
        };
        let whole = Span { start: regex.match_start(text.as_bytes(), end, c.cx)?, end };
        Ok(regex.first_group(text, whole)?.and_then(|span| text.get(span.range())).into())
    })
}

fn with_regex<T>(
    pattern: &str,
    ignore_case: bool,
    apply: impl FnOnce(&mut Regex) -> Result<T>,
) -> Result<T> {
    thread_local! {
        static RECENT: RefCell<VecDeque<Regex>> = RefCell::default();
    }
    RECENT.with_borrow_mut(|recent| {
        let is_wanted =
            |known: &&mut Regex| known.pattern == pattern && known.ignore_case == ignore_case;
        if let Some(regex) = recent.iter_mut().find(is_wanted) {
            return apply(regex);
        }
        recent.truncate(CACHED_EXPRESSIONS - 1);
        recent.push_front(Regex::new(pattern, ignore_case)?);
        apply(&mut recent[0])
    })
}

fn too_complex(_: impl std::error::Error) -> Error {
    invalid_regex("regular expression is too complex")
}

impl Regex {
    fn new(pattern: &str, ignore_case: bool) -> Result<Self> {
        if pattern.len() > MAX_PATTERN_BYTES {
            let message =
                format!("regular expression is longer than {} kB", MAX_PATTERN_BYTES >> 10);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        let options =
            syntax::Config::new().case_insensitive(ignore_case).dot_matches_new_line(true);
        let hir = syntax::parse_with(&translate(pattern)?, &options).map_err(|error| {
            // The lines before the last quote the translated pattern, which the user did not write.
            let report = error.to_string();
            invalid_regex(report.lines().last().unwrap_or_default().trim_start_matches("error: "))
        })?;
        let suffixes = Extractor::new().kind(ExtractKind::Suffix).extract(&hir);
        let suffixes = suffixes.literals().and_then(|all| Prefilter::new(MatchKind::All, all));
        let forward = Automaton::new(&hir, false)?;
        Ok(Self { pattern: pattern.to_owned(), ignore_case, hir, suffixes, forward, reverse: None })
    }

    /// Where the leftmost match ends. If `any` will do, where the first that is noticed ends.
    fn match_end(&mut self, text: &[u8], any: bool, cx: &dyn Context) -> Result<Option<usize>> {
        let all = Span { start: 0, end: text.len() };
        if self.suffixes.as_ref().is_some_and(|suffixes| suffixes.find(text, all).is_none()) {
            return Ok(None);
        }
        self.forward.run(&start::Config::new(), text.iter().copied(), any, cx)
    }

    fn match_start(&mut self, text: &[u8], end: usize, cx: &dyn Context) -> Result<usize> {
        let reverse = match &mut self.reverse {
            Some(reverse) => reverse,
            missing => missing.insert(Automaton::new(&self.hir, true)?),
        };
        let start =
            start::Config::new().anchored(Anchored::Yes).look_behind(text.get(end).copied());
        Ok(end - reverse.run(&start, text[..end].iter().rev().copied(), false, cx)?.unwrap_or(0))
    }

    fn first_group(&self, text: &str, whole: Span) -> Result<Option<Span>> {
        if self.hir.properties().explicit_captures_len() == 0 {
            return Ok(Some(whole));
        }
        let nfa = self.forward.dfa.get_nfa();
        if whole.len() * nfa.states().len() > MAX_GROUP_STEPS {
            let message = "match is too long to find a parenthesized subexpression in it";
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        let matcher = PikeVM::new_from_nfa(nfa.clone()).map_err(too_complex)?;
        let mut groups = matcher.create_captures();
        let input = Input::new(text).span(whole).anchored(Anchored::Yes);
        matcher.search(&mut matcher.create_cache(), &input, &mut groups);
        Ok(groups.get_group(1))
    }
}

impl Automaton {
    fn new(hir: &Hir, reverse: bool) -> Result<Self> {
        let (captures, kind) = match reverse {
            true => (WhichCaptures::None, MatchKind::All),
            false => (WhichCaptures::All, MatchKind::LeftmostFirst),
        };
        let options = thompson::Config::new().nfa_size_limit(Some(MAX_NFA_BYTES));
        let options = options.reverse(reverse).which_captures(captures);
        let nfa = NFA::compiler().configure(options).build_from_hir(hir).map_err(too_complex)?;
        let options = DFA::config().match_kind(kind).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(options).build_from_nfa(nfa).map_err(too_complex)?;
        Ok(Self { cache: dfa.create_cache(), dfa })
    }

    /// The number of bytes after which the automaton last matched, or first did if `any`.
    fn run(
        &mut self,
        start: &start::Config,
        bytes: impl ExactSizeIterator<Item = u8>,
        any: bool,
        cx: &dyn Context,
    ) -> Result<Option<usize>> {
        let (Self { dfa, cache }, length) = (self, bytes.len());
        let (mut state, mut found) = (dfa.start_state(cache, start).map_err(too_complex)?, None);
        for (position, byte) in bytes.enumerate() {
            if position % BYTES_PER_INTERRUPT_CHECK == 0 {
                cx.check_interrupts()?;
            }
            state = dfa.next_state(cache, state, byte).map_err(too_complex)?;
            // A match shows one byte late. None may end inside a character, as an empty one could.
            let is_continuation = byte & 0xc0 == 0x80;
            if state.is_match() && (dfa.get_nfa().is_reverse() || !is_continuation) {
                found = Some(position);
            }
            if state.is_dead() || any && found.is_some() {
                return Ok(found);
            }
        }
        state = dfa.next_eoi_state(cache, state).map_err(too_complex)?;
        Ok(state.is_match().then_some(length).or(found))
    }
}
