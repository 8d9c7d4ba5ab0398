//! Work that goes on beside a test: repeated statements, and resizes without end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};

use postgres::Client;

use crate::{Instance, MB, Pool, Sql, seeded_rng, wait_until};

/// A session that repeats a step until it is stopped, or the step fails.
pub struct Repeater {
    stop: Arc<AtomicBool>,
    steps: Arc<AtomicU64>,
    thread: JoinHandle<Result<(), postgres::Error>>,
}

impl Repeater {
    pub fn start(
        instance: &Instance,
        mut step: impl FnMut(&mut Client) -> Result<(), postgres::Error> + Send + 'static,
    ) -> Self {
        let (stop, steps) = (Arc::<AtomicBool>::default(), Arc::<AtomicU64>::default());
        let mut client = instance.connect();
        let (stopped, stepped) = (stop.clone(), steps.clone());
        let thread = thread::spawn(move || {
            while !stopped.load(Relaxed) {
                step(&mut client)?;
                stepped.fetch_add(1, Relaxed);
            }
            Ok(())
        });
        Self { stop, steps, thread }
    }

    /// Runs each statement in a transaction of its own.
    pub fn statements(instance: &Instance, statements: &'static [&'static str]) -> Self {
        Self::start(instance, |client| {
            statements.iter().try_for_each(|sql| client.batch_execute(sql))
        })
    }

    /// Goes back and forth between the minimum and a random size, with a pause for the pool to fill.
    pub fn resizes(instance: &Instance) -> Self {
        let mut client = instance.connect();
        let least = client.minimum() / MB;
        let ceiling = client
            .number("SELECT pg_size_bytes(current_setting('elasticbuf.max_shared_buffers'))")
            / MB;
        let (mut random, mut is_small) = (seeded_rng(), false);
        Self::start(instance, move |client| {
            is_small = !is_small;
            let more = if is_small { 0 } else { 1 + random.u64(..(ceiling - least) as u64) as i64 };
            let (size, pause) = (least + more, random.u64(..30) as f64 / 1000.0);
            client.batch_execute(&format!(
                "SELECT pg_resize_shared_buffers('{size}MB'); SELECT pg_sleep({pause})"
            ))
        })
    }

    /// Waits for so many more steps, or for one to fail.
    pub fn advance(&self, steps: u64) {
        for _ in 0..steps {
            let before = self.steps.load(Relaxed);
            wait_until("a step", || self.steps.load(Relaxed) > before || self.thread.is_finished());
        }
    }

    /// The number of steps that succeeded, and the error if one did not.
    pub fn stop(self) -> (u64, Result<(), postgres::Error>) {
        self.stop.store(true, Relaxed);
        let result = self.thread.join().unwrap();
        (self.steps.load(Relaxed), result)
    }

    #[track_caller]
    pub fn finish(self) -> u64 {
        let (steps, result) = self.stop();
        result.unwrap();
        steps
    }
}
