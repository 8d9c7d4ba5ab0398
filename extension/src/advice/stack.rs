//! The followed pages in the order of their last use, whether or not the pool still has them.

use std::collections::HashSet;

/// A hash of a page's tag.
pub type Page = u64;

#[derive(Default)]
pub struct Stack {
    /// The most recently used first.
    pages: Vec<Page>,
}

impl Stack {
    /// Moves the pages that one poll found in use to the top, and forgets those beyond `capacity`.
    /// Returns the reuse distance of each that was there: how many other pages were used since it was.
    ///
    /// The order within a poll is unknown, so each page is taken to follow half of the others.
    pub fn promote(&mut self, used: &[Page], capacity: usize) -> Vec<u32> {
        if used.is_empty() {
            return Vec::new();
        }
        let is_used: HashSet<Page> = used.iter().copied().collect();
        let (mut pages, mut distances) = (used.to_vec(), Vec::new());
        for (above, page) in self.pages.iter().enumerate() {
            if is_used.contains(page) {
                let used_from_below = used.len() - distances.len() - 1;
                distances.push((above + used_from_below / 2) as u32);
            } else {
                pages.push(*page);
            }
        }
        pages.truncate(capacity);
        self.pages = pages;
        distances
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_has_its_own_length_as_its_distance() {
        let (mut stack, pages) = (Stack::default(), Vec::from_iter(0..1000));
        assert!(pages.chunks(10).all(|poll| stack.promote(poll, 1000).is_empty()));
        let distances: Vec<_> =
            pages.chunks(10).flat_map(|poll| stack.promote(poll, 1000)).collect();
        assert_eq!(distances.len(), 1000);
        assert!(distances.iter().all(|distance| (990..1000).contains(distance)), "{distances:?}");
    }

    #[test]
    fn pages_beyond_the_capacity_are_forgotten() {
        let mut stack = Stack::default();
        let distances = [1, 2, 1, 3, 2].map(|page| stack.promote(&[page], 2));
        assert_eq!(distances, [vec![], vec![], vec![1], vec![], vec![]]);
    }
}
