//! Reads a second, as a function of a cache's size in bytes.

/// Straight lines between points, and level beyond the first and the last. It may have any shape, such
/// as the cliff of a table that is scanned again and again.
#[derive(Clone, Debug, PartialEq)]
pub struct Curve(Vec<(u64, f64)>);

impl Curve {
    /// `None` unless there is a point, the sizes rise, and the reads are finite.
    pub fn new(points: Vec<(u64, f64)>) -> Option<Self> {
        let is_valid = !points.is_empty()
            && points.is_sorted_by(|left, right| left.0 < right.0)
            && points.iter().all(|(_, reads)| reads.is_finite());
        is_valid.then_some(Self(points))
    }

    /// No size saves a read.
    pub fn level() -> Self {
        Self(vec![(0, 0.0)])
    }

    /// Has a point at each of `sizes`, of which there must be one.
    pub fn through(sizes: impl Iterator<Item = u64>, reads: impl Fn(u64) -> f64) -> Self {
        let mut sizes: Vec<_> = sizes.collect();
        sizes.sort();
        sizes.dedup();
        Self::new(sizes.into_iter().map(|size| (size, reads(size))).collect())
            .expect("there is a size, and the reads are finite")
    }

    pub fn points(&self) -> &[(u64, f64)] {
        &self.0
    }

    /// The sizes of the first point and of the last.
    pub fn range(&self) -> (u64, u64) {
        (self.0[0].0, self.0[self.0.len() - 1].0)
    }

    /// The points that lie strictly between two sizes.
    pub fn between(&self, low: u64, high: u64) -> impl Iterator<Item = (u64, f64)> {
        self.0.iter().copied().filter(move |&(size, _)| low < size && size < high)
    }

    pub fn reads_at(&self, size: u64) -> f64 {
        let after = self.0.partition_point(|point| point.0 <= size);
        match (self.0[..after].last(), self.0.get(after)) {
            (Some(&(left, high)), Some(&(right, low))) => {
                high + (low - high) * (size - left) as f64 / (right - left) as f64
            }
            (last, first) => last.or(first).map_or(0.0, |point| point.1),
        }
    }
}
