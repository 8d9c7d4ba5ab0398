//! The cost model. Its unit is the work of reading one row in a sequential scan.

use crate::sql::plan::{Expr, Node, Op};

/// Finding a heap page in the pool and copying it.
const SEQUENTIAL_PAGE: f64 = 20.0;
/// One search from the root of an index to a leaf.
pub const INDEX_DESCENT: f64 = 20.0;
/// Following an index entry to a row on the page of the row before it.
const INDEX_ROW: f64 = 2.0;
/// The extra for a row on another page.
const RANDOM_PAGE: f64 = 7.0;
/// Testing a row against one arm of an OR.
const OR_ARM: f64 = 0.3;
const HASH_BUILD_ROW: f64 = 3.0;
const HASH_PROBE_ROW: f64 = 1.0;
const SORT_ROW: f64 = 2.0;
const SORT_COMPARISON: f64 = 0.25;
/// A function of the server's, which may do anything.
pub const FUNCTION_CALL: f64 = 1000.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    /// Spent before the first row comes.
    pub startup: f64,
    /// Spent evenly over the rows.
    pub run: f64,
}

/// One way to compute a set of rows.
#[derive(Clone)]
pub struct Path {
    pub node: Node,
    pub rows: f64,
    pub cost: Cost,
}

impl Cost {
    pub fn total(self) -> f64 {
        self.startup + self.run
    }

    /// The cost of the first `fraction` of the rows.
    pub fn of_fraction(self, fraction: f64) -> f64 {
        self.startup + self.run * fraction
    }

    pub fn sequential_scan(pages: f64, rows: f64) -> Self {
        Self { startup: 0.0, run: pages * SEQUENTIAL_PAGE + rows }
    }

    /// `clustering` is the share of rows that are on the same page as the one before.
    pub fn index_scan(descents: f64, rows: f64, clustering: f64) -> Self {
        let per_row = INDEX_ROW + RANDOM_PAGE * (1.0 - clustering);
        Self { startup: INDEX_DESCENT, run: (descents - 1.0) * INDEX_DESCENT + rows * per_row }
    }

    /// Adds the testing of `rows` rows. Only an OR can be long enough to change a choice.
    pub fn with_filter(self, quals: &[Expr], rows: f64) -> Self {
        let ors = quals.iter().filter(|qual| matches!(qual.op, Op::Or));
        let arms: usize = ors.map(|or| or.args.len()).sum();
        Self { run: self.run + rows * arms as f64 * OR_ARM, ..self }
    }

    pub fn nested_loop(outer: &Path, inner_per_loop: f64) -> Self {
        Self { startup: outer.cost.startup, run: outer.cost.run + outer.rows * inner_per_loop }
    }

    /// `pairs` is the number of pairs of rows that have equal keys.
    pub fn hash_join(build: &Path, probe: &Path, pairs: f64) -> Self {
        Self {
            startup: build.cost.total() + build.rows * HASH_BUILD_ROW + probe.cost.startup,
            run: probe.cost.run + probe.rows * HASH_PROBE_ROW + pairs,
        }
    }

    pub fn distinct(input: &Path) -> Self {
        Self { run: input.cost.run + input.rows * HASH_BUILD_ROW, ..input.cost }
    }

    /// The total for a sort of which only the first `wanted` rows are read.
    pub fn of_sorting(input: &Path, wanted: f64) -> f64 {
        let comparisons = wanted.min(input.rows).max(2.0).log2();
        input.cost.total() + input.rows * (SORT_ROW + SORT_COMPARISON * comparisons)
    }
}

/// An estimate is never below one row: whatever is multiplied by none would look free.
pub fn clamp_rows(rows: f64) -> f64 {
    rows.clamp(1.0, 1e100)
}
