//! What each size of pool would miss.

use std::fmt;

use serde::{Serialize, Serializer};

use super::bar;
use crate::cli::connect::Client;
use crate::cli::gauges::{pool_size, round_sizes};
use crate::cli::output;
use crate::cli::records::{self, Printed};
use crate::error::Result;
use crate::sizing::{AdvicePoint, format_size};

/// A size is nearly as good as the best if its miss ratio is within this much.
const TOLERANCE: f64 = 0.01;
/// With fewer sampled references, the curve is a guess.
const FEWEST_SAMPLES: u64 = 500;
/// A miss ratio that needs explaining if no size gets below it.
const HIGH_FLOOR: f64 = 0.05;
const MOST_ROWS: usize = 16;
const BAR_COLUMNS: usize = 40;

#[derive(Serialize)]
pub struct PoolAdvice {
    shared_buffers_bytes: u64,
    /// `None` if there is too little traffic to tell.
    advised_size_bytes: Option<u64>,
    samples: u64,
    /// From the smallest size up.
    #[serde(serialize_with = "serialize_curve")]
    curve: Vec<AdvicePoint>,
}

fn serialize_curve<S: Serializer>(curve: &[AdvicePoint], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(curve.iter().copied().map(Printed))
}

impl PoolAdvice {
    pub fn read(client: &mut Client) -> Result<Self> {
        let samples = client.value("SELECT pg_buffer_advice_samples()", &[])?;
        let curve = records::advice(client)?;
        Ok(Self::new(pool_size(client)?, samples, curve))
    }

    fn new(shared_buffers_bytes: u64, samples: u64, curve: Vec<AdvicePoint>) -> Self {
        let best = curve.last().map_or(0.0, |largest| largest.miss_ratio);
        let advised = curve.iter().find(|point| point.miss_ratio <= best + TOLERANCE);
        let advised_size_bytes =
            advised.filter(|_| samples >= FEWEST_SAMPLES).map(|point| point.size_bytes);
        Self { shared_buffers_bytes, advised_size_bytes, samples, curve }
    }

    fn miss_ratio(&self, size: u64) -> f64 {
        let point = self.curve.iter().find(|point| point.size_bytes >= size);
        point.or(self.curve.last()).map_or(0.0, |point| point.miss_ratio)
    }

    /// Round sizes up to twice the advised one, with the present size and the largest.
    fn rows(&self, advised: u64) -> Vec<AdvicePoint> {
        let largest = self.curve.last().map_or(0, |point| point.size_bytes);
        let marked = [advised, self.shared_buffers_bytes, largest];
        let sizes = self.curve.iter().rev().map(|point| point.size_bytes);
        let round =
            sizes.filter(|&size| size <= 2 * advised && round_sizes().any(|round| round == size));
        let round: Vec<_> = round.take(MOST_ROWS - marked.len()).collect();
        let shown = |size| marked.contains(&size) || round.contains(&size);
        self.curve.iter().copied().filter(|point| shown(point.size_bytes)).collect()
    }

    fn draw(&self, f: &mut fmt::Formatter<'_>, advised: u64) -> fmt::Result {
        let rows = self.rows(advised);
        let worst = rows.iter().map(|point| point.miss_ratio).fold(TOLERANCE, f64::max);
        writeln!(f, "{:>9}  misses", "size")?;
        for AdvicePoint { size_bytes, miss_ratio } in rows {
            let mark = match (size_bytes == self.shared_buffers_bytes, size_bytes == advised) {
                (true, true) => "< now, enough",
                (true, false) => "< now",
                (false, true) => "< enough",
                (false, false) => "",
            };
            let (size, ratio) = (format_size(size_bytes), output::percent(Some(miss_ratio)));
            let line =
                format!("{size:>9}  {ratio:>6}  {}  {mark}", bar(miss_ratio / worst, BAR_COLUMNS));
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

impl fmt::Display for PoolAdvice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(advised) = self.advised_size_bytes else {
            let samples = self.samples;
            writeln!(
                f,
                "There is too little traffic to tell: {samples} of {FEWEST_SAMPLES} samples."
            )?;
            return write!(f, "Run a typical load, and ask again.");
        };
        self.draw(f, advised)?;
        let sizes = [advised, self.shared_buffers_bytes];
        let [size, present] = sizes.map(format_size);
        let [then, now] = sizes.map(|size| output::percent(Some(self.miss_ratio(size))));
        write!(f, "\n{size} is the smallest size whose miss ratio is within a point of the best.")?;
        if advised != self.shared_buffers_bytes {
            write!(
                f,
                "\nIt would miss {then} of the time, against {now} at the present {present}."
            )?;
        }
        if self.miss_ratio(u64::MAX) >= HIGH_FLOOR {
            write!(f, "\nMuch is missed at every size: first uses of pages, passing scans, or a")?;
            write!(
                f,
                "\nworking set beyond max_shared_buffers. If the load is new, ask again later."
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn advice(present_mb: u64, samples: u64) -> String {
        let curve = [(1, 0.8), (2, 0.41), (4, 0.025), (8, 0.02), (16, 0.02), (64, 0.02)];
        let curve = curve.map(|(mb, miss_ratio)| AdvicePoint { size_bytes: mb << 20, miss_ratio });
        PoolAdvice::new(present_mb << 20, samples, curve.to_vec()).to_string()
    }

    #[test]
    fn the_curve_marks_the_present_size_and_the_smallest_good_one() {
        let expected = "     size  misses
      1MB   80.0%  ████████████████████████████████████████
      2MB   41.0%  ████████████████████▌                     < now
      4MB    2.5%  █▎                                        < enough
      8MB    2.0%  █
     64MB    2.0%  █

4MB is the smallest size whose miss ratio is within a point of the best.
It would miss 2.5% of the time, against 41.0% at the present 2MB.";
        assert_eq!(advice(2, FEWEST_SAMPLES), expected);
        assert!(advice(4, FEWEST_SAMPLES).contains("< now, enough"));
    }

    #[test]
    fn a_guess_is_not_drawn() {
        assert!(advice(2, FEWEST_SAMPLES - 1).starts_with("There is too little traffic"));
    }
}
