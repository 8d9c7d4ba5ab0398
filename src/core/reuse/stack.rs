//! The order in which the followed pages were last used, kept coarsely.

use zerocopy::FromZeros;

/// So many cohorts, each of at least `COHORT_PAGES` when it is made.
const COHORTS: usize = 256;
const COHORT_PAGES: u32 = 4;

/// When a page was last put on the stack. Zero if it is not there.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, FromZeros)]
pub struct Place(u64);

/// The pages that were last used at `since` or later, and before the next cohort began.
#[derive(Clone, Copy, FromZeros)]
struct Cohort {
    since: u64,
    pages: u32,
}

/// It holds no pages, but only counts them. Its user keeps each page's [`Place`].
#[derive(FromZeros)]
pub struct Stack {
    clock: u64,
    len: usize,
    /// Oldest first.
    cohorts: [Cohort; COHORTS],
}

impl Default for Stack {
    fn default() -> Self {
        Self::new_zeroed()
    }
}

impl Stack {
    /// Moves a page to the top, and returns how many were above it.
    pub fn promote(&mut self, place: &mut Place) -> Option<u32> {
        let depth = self.remove(*place);
        self.clock += 1;
        self.join();
        *place = Place(self.clock);
        depth
    }

    /// Forgets a page, and returns how many were above it.
    pub fn remove(&mut self, Place(used_at): Place) -> Option<u32> {
        (used_at != 0).then(|| self.leave(used_at))
    }

    fn leave(&mut self, used_at: u64) -> u32 {
        let cohorts = &mut self.cohorts[..self.len];
        let own = cohorts.partition_point(|cohort| cohort.since <= used_at) - 1;
        cohorts[own].pages -= 1;
        cohorts[own].pages / 2 + cohorts[own + 1..].iter().map(|cohort| cohort.pages).sum::<u32>()
    }

    fn join(&mut self) {
        if self.len == 0 || self.cohorts[self.len - 1].pages >= COHORT_PAGES {
            if self.len == COHORTS {
                self.merge();
            }
            self.cohorts[self.len] = Cohort { since: self.clock, pages: 0 };
            self.len += 1;
        }
        self.cohorts[self.len - 1].pages += 1;
    }

    /// Joins neighbours that are small beside their depth, so that every distance stays right to
    /// within a few percent. Loosens that until there is room to go on for a while.
    fn merge(&mut self) {
        for fineness in (0..=6).rev() {
            let mut below_top: u32 =
                self.cohorts[..self.len].iter().map(|cohort| cohort.pages).sum();
            let mut kept = 0;
            for index in 0..self.len {
                let cohort = self.cohorts[index];
                below_top -= cohort.pages;
                match self.cohorts[..kept].last_mut() {
                    Some(older)
                        if cohort.pages == 0
                            || older.pages + cohort.pages <= below_top >> fineness =>
                    {
                        older.pages += cohort.pages
                    }
                    _ => {
                        self.cohorts[kept] = cohort;
                        kept += 1;
                    }
                }
            }
            self.len = kept;
            if kept <= COHORTS - 32 {
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::*;

    #[test]
    fn distances_are_within_a_few_percent_of_the_exact_ones() {
        let (mut stack, mut exact) = (Stack::new_zeroed(), Vec::new());
        let mut places = vec![Place::default(); 1 << 12];
        for step in 0..30_000_u32 {
            let page = BuildHasherDefault::<DefaultHasher>::new().hash_one(step) as usize
                % (1 << (step % 13));
            let position = exact.iter().rposition(|&other| other == page);
            let depth = position.map(|position| (exact.len() - 1 - position) as u32);
            position.map(|position| exact.remove(position));
            exact.push(page);
            match (stack.promote(&mut places[page]), depth) {
                (Some(estimate), Some(depth)) => assert!(
                    estimate.abs_diff(depth) <= COHORT_PAGES + depth / 12,
                    "{estimate} for {depth}"
                ),
                (estimate, depth) => assert_eq!(estimate, depth),
            }
        }
    }
}
