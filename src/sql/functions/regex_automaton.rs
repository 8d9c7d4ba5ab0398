//! A lazy DFA that can be cancelled.
//!
//! A search steps through it one byte at a time, and looks for interrupts as it goes. The usual
//! search functions would run to their end, which can take minutes.

use std::ops::Range;

use regex_automata::hybrid::dfa::{Cache, DFA};
use regex_automata::nfa::thompson::{self, NFA, WhichCaptures};
use regex_automata::util::start;
use regex_automata::{Anchored, MatchKind};
use regex_syntax::hir::Hir;

use super::regex_dialect::invalid_regex;
use crate::error::{Error, Result};
use crate::sql::types::Context;

/// This bounds the time of compiling, which cannot be cancelled.
const MAX_NFA_BYTES: usize = 10 << 20;
/// One byte may cost a visit to every NFA state.
const BYTES_PER_INTERRUPT_CHECK: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    /// Forward from any start. Its last match is one of those that start leftmost.
    Search,
    /// These two find every match that touches the end from which they set out.
    Forward,
    Reverse,
}

pub(super) struct Automaton {
    dfa: DFA,
    cache: Cache,
    direction: Direction,
}

pub(super) fn syntax_error(error: impl std::error::Error) -> Error {
    // The lines before the last quote the translated pattern, which the user did not write.
    let report = error.to_string();
    invalid_regex(report.lines().last().unwrap_or_default().trim_start_matches("error: "))
}

fn too_complex(_: impl std::error::Error) -> Error {
    invalid_regex("regular expression is too complex")
}

impl Automaton {
    pub fn anchored(pattern: &str, direction: Direction) -> Result<Self> {
        Self::new(&regex_syntax::parse(pattern).map_err(syntax_error)?, direction)
    }

    pub fn new(hir: &Hir, direction: Direction) -> Result<Self> {
        let options = thompson::Config::new().nfa_size_limit(Some(MAX_NFA_BYTES));
        let options = options.reverse(direction == Direction::Reverse);
        let options = options.which_captures(WhichCaptures::None);
        let nfa = NFA::compiler().configure(options).build_from_hir(hir).map_err(too_complex)?;
        let is_search = direction == Direction::Search;
        let kind = if is_search { MatchKind::LeftmostFirst } else { MatchKind::All };
        let options = DFA::config().match_kind(kind).skip_cache_capacity_check(true);
        let dfa = DFA::builder().configure(options).build_from_nfa(nfa).map_err(too_complex)?;
        Ok(Self { cache: dfa.create_cache(), dfa, direction })
    }

    /// Reads `span` of `text`. At each match it tells `goes_on` how many bytes it has read.
    pub fn run(
        &mut self,
        text: &[u8],
        span: Range<usize>,
        cx: &dyn Context,
        mut goes_on: impl FnMut(usize) -> bool,
    ) -> Result<()> {
        let Self { dfa, cache, direction } = self;
        let is_reverse = *direction == Direction::Reverse;
        let at = |position: Option<usize>| text.get(position?).copied();
        let behind = at(if is_reverse { Some(span.end) } else { span.start.checked_sub(1) });
        let anchored = if *direction == Direction::Search { Anchored::No } else { Anchored::Yes };
        let start = start::Config::new().anchored(anchored).look_behind(behind);
        let mut state = dfa.start_state(cache, &start).map_err(too_complex)?;
        // A match shows one byte late.
        for read in 0..=span.len() {
            if read % BYTES_PER_INTERRUPT_CHECK == 0 {
                cx.check_interrupts()?;
            }
            let position = if is_reverse { span.end - read } else { span.start + read };
            state = match at(position.checked_sub(is_reverse.into())) {
                Some(byte) => dfa.next_state(cache, state, byte),
                None => dfa.next_eoi_state(cache, state),
            }
            .map_err(too_complex)?;
            // None may end inside a character, as an empty one could.
            let splits_character = || at(Some(position)).is_some_and(|byte| byte & 0xc0 == 0x80);
            if state.is_dead() || state.is_match() && !splits_character() && !goes_on(read) {
                break;
            }
        }
        Ok(())
    }
}
