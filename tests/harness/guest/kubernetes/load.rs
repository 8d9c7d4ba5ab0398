//! A load of lookups that is the same for several databases.

use std::thread;

use postgres::Client;

use super::Pod;
use crate::{Rng, Sql};

const BATCH: usize = 200;

/// Goes over the first pages of the table `t`, in a new random order at each pass. It has one session
/// with each database, and fails if one is dropped.
pub struct Lookups {
    sessions: Vec<Client>,
    random: Rng,
    pages: u64,
    rest_of_pass: Vec<u64>,
    passes: u64,
}

impl Lookups {
    pub fn new(pods: &[Pod], pages: u64) -> Self {
        let sessions = pods.iter().map(Pod::connect).collect();
        Self { sessions, random: Rng::with_seed(1), pages, rest_of_pass: Vec::new(), passes: 0 }
    }

    /// Changes the data in use.
    pub fn set_pages(&mut self, pages: u64) {
        (self.pages, self.passes) = (pages, 0);
        self.rest_of_pass.clear();
    }

    /// Those completed since the data in use was last set.
    pub fn passes(&self) -> u64 {
        self.passes
    }

    /// Sends one statement to all the databases at once. Returns how many pages it looks up.
    pub fn step(&mut self) -> u64 {
        if self.rest_of_pass.is_empty() {
            self.rest_of_pass.extend(1..=self.pages);
            self.random.shuffle(&mut self.rest_of_pass);
        }
        let batch = self.rest_of_pass.split_off(self.rest_of_pass.len().saturating_sub(BATCH));
        self.passes += u64::from(self.rest_of_pass.is_empty());
        let ids = batch.iter().map(u64::to_string).collect::<Vec<_>>().join(",");
        let sql = format!("SELECT count(n) FROM t WHERE id IN ({ids})");
        thread::scope(|scope| {
            for session in &mut self.sessions {
                scope.spawn(|| assert_eq!(session.number(&sql), batch.len() as i64));
            }
        });
        batch.len() as u64
    }
}
