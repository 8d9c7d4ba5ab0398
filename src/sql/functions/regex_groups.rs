//! Where a match ends, and what its first group holds, by PostgreSQL's rules.
//!
//! The `regex` crates follow Perl, and take the first alternative that works. In PostgreSQL a match
//! is as long as it can be, or as short if its first quantifier is lazy. It is then divided among the
//! pattern's parts from left to right, each by the same rule.

use std::collections::HashMap;
use std::ops::Range;

use regex_syntax::ast::{Ast, Repetition, RepetitionKind, RepetitionRange};

use super::regex_automaton::{Automaton, Direction};
use crate::error::Result;
use crate::sql::types::Context;

const CACHED_PARTS: usize = 16;

/// The automata for a pattern's parts, by their text.
pub(super) type Parts = HashMap<(String, Direction), Automaton>;

/// One search of `text`.
pub(super) struct Dissection<'a> {
    pub pattern: &'a str,
    pub parts: &'a mut Parts,
    pub text: &'a [u8],
    pub cx: &'a dyn Context,
}

fn children(node: &Ast) -> &[Ast] {
    match node {
        Ast::Concat(concat) => &concat.asts,
        Ast::Alternation(alternation) => &alternation.asts,
        Ast::Group(group) => std::slice::from_ref(&group.ast),
        Ast::Repetition(repetition) => std::slice::from_ref(&repetition.ast),
        _ => &[],
    }
}

fn any(node: &Ast, test: &impl Fn(&Ast) -> bool) -> bool {
    test(node) || children(node).iter().any(|child| any(child, test))
}

fn is_first_group(node: &Ast) -> bool {
    matches!(node, Ast::Group(group) if group.capture_index() == Some(1))
}

/// Whether the node itself, apart from those within it, prefers a short match or a long one.
fn own_laziness(node: &Ast) -> Option<bool> {
    match node {
        Ast::Alternation(_) => Some(false),
        Ast::Repetition(repetition) => match repetition.op.kind {
            RepetitionKind::Range(RepetitionRange::Exactly(_)) => None,
            _ => Some(!repetition.greedy),
        },
        _ => None,
    }
}

/// The first preference among `nodes`.
fn laziness(nodes: &[Ast]) -> Option<bool> {
    nodes.iter().find_map(|node| own_laziness(node).or_else(|| laziness(children(node))))
}

fn bounds(repetition: &Repetition) -> (u32, Option<u32>) {
    match repetition.op.kind {
        RepetitionKind::ZeroOrOne => (0, Some(1)),
        RepetitionKind::ZeroOrMore => (0, None),
        RepetitionKind::OneOrMore => (1, None),
        RepetitionKind::Range(RepetitionRange::Exactly(count)) => (count, Some(count)),
        RepetitionKind::Range(RepetitionRange::AtLeast(min)) => (min, None),
        RepetitionKind::Range(RepetitionRange::Bounded(min, max)) => (min, Some(max)),
    }
}

fn repeated(part: &str, min: u32, max: Option<u32>) -> String {
    format!("{part}{{{min},{}}}", max.map_or(String::new(), |max| max.to_string()))
}

fn choose(mut places: impl DoubleEndedIterator<Item = usize>, by: &[Ast]) -> Option<usize> {
    if laziness(by) == Some(true) { places.next() } else { places.next_back() }
}

/// The places, in order, at which a match from the start of `span` meets one from its end.
fn meetings(
    ends: &[bool],
    starts: &[bool],
    span: &Range<usize>,
) -> impl DoubleEndedIterator<Item = usize> {
    let meets = |at: &usize| ends[at - span.start] && starts.get(span.end - at) == Some(&true);
    (span.start..span.start + ends.len()).filter(meets)
}

impl<'a> Dissection<'a> {
    /// What the first group holds of the leftmost match, or all of that if there is no group.
    /// `some_end` is a place where a match from the leftmost start ends.
    pub fn run(&mut self, root: &Ast, some_end: usize) -> Result<Option<Range<usize>>> {
        let starts = self.matches(self.pattern, Direction::Reverse, &(0..some_end))?;
        let start = some_end - starts.len().saturating_sub(1);
        let ends = self.matches(self.pattern, Direction::Forward, &(start..self.text.len()))?;
        let lengths = (0..ends.len()).filter(|&length| ends[length]);
        let whole = choose(lengths, std::slice::from_ref(root)).map(|length| start..start + length);
        match whole {
            Some(whole) if any(root, &is_first_group) => self.group_in(root, whole),
            whole => Ok(whole),
        }
    }

    fn source(&self, nodes: &[Ast]) -> &'a str {
        let ends = nodes.first().zip(nodes.last());
        ends.map_or("", |(a, z)| &self.pattern[a.span().start.offset..z.span().end.offset])
    }

    /// For each length, whether `part` matches so many bytes at the start of `span`, or at its end.
    fn matches(&mut self, part: &str, side: Direction, span: &Range<usize>) -> Result<Vec<bool>> {
        let key = (part.to_owned(), side);
        if !self.parts.contains_key(&key) {
            if self.parts.len() == CACHED_PARTS {
                self.parts.clear();
            }
            self.parts.insert(key.clone(), Automaton::anchored(part, side)?);
        }
        let (automaton, mut found) = (self.parts.get_mut(&key).expect("it is there"), Vec::new());
        automaton.run(self.text, span.clone(), self.cx, |length| {
            found.resize(length, false);
            found.push(true);
            true
        })?;
        Ok(found)
    }

    /// Where `span` divides into a match of `left` and one of `right`, as `by` prefers.
    fn divide(
        &mut self,
        [left, right]: [&str; 2],
        span: &Range<usize>,
        by: &[Ast],
    ) -> Result<Option<usize>> {
        let ends = self.matches(left, Direction::Forward, span)?;
        let starts = self.matches(right, Direction::Reverse, span)?;
        Ok(choose(meetings(&ends, &starts, span), by))
    }

    fn fills(&mut self, node: &Ast, span: &Range<usize>) -> Result<bool> {
        let part = self.source(std::slice::from_ref(node));
        Ok(self.matches(part, Direction::Forward, span)?.len() > span.len())
    }

    /// `node` has the first group, and matches all of `span`.
    fn group_in(&mut self, node: &Ast, span: Range<usize>) -> Result<Option<Range<usize>>> {
        let inner = children(node);
        match node {
            _ if is_first_group(node) => Ok(Some(span)),
            Ast::Concat(_) => self.group_in_sequence(inner, span),
            Ast::Repetition(repetition) => self.group_in_last_round(node, bounds(repetition), span),
            _ => {
                for branch in inner {
                    let has_group = any(branch, &is_first_group);
                    match (self.fills(branch, &span)?, has_group) {
                        (true, true) => return self.group_in(branch, span),
                        (false, false) => {}
                        _ => break,
                    }
                }
                Ok(None)
            }
        }
    }

    fn group_in_sequence(
        &mut self,
        mut nodes: &[Ast],
        mut span: Range<usize>,
    ) -> Result<Option<Range<usize>>> {
        loop {
            // Neighbours count as one part, as long as they have no group and agree in preference.
            let mut seen = [false; 2];
            let stands_apart = |node: &Ast| {
                for lazy in [false, true] {
                    seen[usize::from(lazy)] |= any(node, &|n| own_laziness(n) == Some(lazy));
                }
                seen == [true; 2] || any(node, &is_first_group)
            };
            let (left, right) =
                nodes.split_at(nodes.iter().position(stands_apart).unwrap_or(0).max(1));
            let parts = [self.source(left), self.source(right)];
            let Some(middle) = self.divide(parts, &span, left)? else { return Ok(None) };
            if any(&left[0], &is_first_group) {
                return self.group_in(&left[0], span.start..middle);
            }
            (nodes, span.start) = (right, middle);
        }
    }

    fn group_in_last_round(
        &mut self,
        node: &Ast,
        (min, mut max): (u32, Option<u32>),
        mut span: Range<usize>,
    ) -> Result<Option<Range<usize>>> {
        let (inner, part) = (children(node), self.source(children(node)));
        if min > 0 {
            let earlier = repeated(part, min - 1, max.map(|max| max - 1));
            let last = self.divide([&earlier, part], &span, std::slice::from_ref(node))?;
            return last.map_or(Ok(None), |last| self.group_in(&inner[0], last..span.end));
        }
        if span.is_empty() {
            let has_round = max != Some(0) && laziness(inner) != Some(true);
            let has_round = has_round && self.fills(&inner[0], &span)?;
            return if has_round { self.group_in(&inner[0], span) } else { Ok(None) };
        }
        let mut starts = Vec::new();
        loop {
            max = max.map(|max| max - 1);
            // Without a bound, the later rounds can start at the same places each time.
            if max.is_some() || starts.is_empty() {
                starts = self.matches(&repeated(part, 0, max), Direction::Reverse, &span)?;
            }
            let ends = self.matches(part, Direction::Forward, &span)?;
            let next = choose(meetings(&ends, &starts, &span).filter(|&at| at > span.start), inner);
            match next {
                Some(next) if next < span.end => span.start = next,
                _ => return self.group_in(&inner[0], span),
            }
        }
    }
}
