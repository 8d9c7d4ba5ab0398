//! What the planner knows of a table's contents. It comes from a sample of the table's pages,
//! taken when a plan first needs it, and is kept by the session.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::Planner;
use crate::error::{Result, SqlState};
use crate::sql::Session;
use crate::sql::plan::AssumedSize;
use crate::sql::relation::Relation;
use crate::sql::types::{Type, Value};
use crate::storage::{Row, Table, TableId};

const SAMPLE_PAGES: u32 = 32;
const HISTOGRAM_BUCKETS: usize = 64;
/// Updates change a table's contents without changing its size.
const MAX_AGE: Duration = Duration::from_secs(60);
const MAX_CACHED_TABLES: usize = 256;
/// A table without a page is usually about to be filled, so it is planned as if it had these.
const NEW_TABLE_PAGES: f64 = 10.0;
const NEW_TABLE_ROWS: f64 = 1000.0;

/// The statistics that one session has gathered.
#[derive(Default)]
pub struct StatisticsCache(RefCell<HashMap<TableId, Rc<TableStatistics>>>);

struct TableStatistics {
    table: Rc<Table>,
    blocks: u32,
    taken: Instant,
    rows: f64,
    /// Filled in as plans ask. `None` if the sample has no row.
    columns: RefCell<HashMap<usize, Option<Rc<ColumnStatistics>>>>,
}

pub struct ColumnStatistics {
    pub null_fraction: f64,
    /// How many values other than NULL the whole table has.
    pub distinct: f64,
    /// The share of rows that are on the same page as the row before them in the column's order.
    pub clustering: f64,
    /// Values at even steps through the sorted sample, from its least to its greatest.
    pub histogram: Vec<Value>,
}

/// One table, for as long as one statement is planned.
pub struct TableEstimates {
    relation: Rc<Relation>,
    statistics: Rc<TableStatistics>,
    /// Read at most once, however many columns need it.
    sample: OnceCell<Sample>,
}

/// The visible rows of each page that was read.
struct Sample(Vec<Vec<Row>>);

impl StatisticsCache {
    pub fn clear(&self) {
        self.0.borrow_mut().clear();
    }

    fn fresh(&self, table: &Rc<Table>, blocks: u32) -> Option<Rc<TableStatistics>> {
        let known = self.0.borrow().get(&table.id)?.clone();
        let is_fresh = Rc::ptr_eq(&known.table, table)
            && known.blocks.abs_diff(blocks) <= known.blocks / 10
            && known.taken.elapsed() < MAX_AGE;
        is_fresh.then_some(known)
    }

    fn keep(&self, statistics: &Rc<TableStatistics>) {
        if self.0.borrow().len() >= MAX_CACHED_TABLES {
            self.clear();
        }
        self.0.borrow_mut().insert(statistics.table.id, statistics.clone());
    }
}

impl Planner<'_> {
    pub(super) fn table_estimates(&self, relation: &Rc<Relation>) -> Result<Rc<TableEstimates>> {
        if let Some(known) = self.tables.borrow().get(&relation.table.id) {
            return Ok(known.clone());
        }
        let estimates = Rc::new(TableEstimates::new(self.session, relation)?);
        self.tables.borrow_mut().insert(relation.table.id, estimates.clone());
        Ok(estimates)
    }
}

impl TableEstimates {
    fn new(session: &Session, relation: &Rc<Relation>) -> Result<Self> {
        let (relation, cache) = (relation.clone(), &session.statistics);
        let table = relation.table.clone();
        let blocks = session.storage.table(&table).blocks();
        if let Some(statistics) = cache.fresh(&table, blocks) {
            return Ok(Self { relation, statistics, sample: OnceCell::new() });
        }
        let sample = Sample::read(session, &table, blocks)?;
        let rows = match blocks {
            0 => NEW_TABLE_ROWS,
            _ => sample.rows().max(1) as f64 * f64::from(blocks) / sample.0.len() as f64,
        };
        let (taken, columns) = (Instant::now(), RefCell::default());
        let statistics = Rc::new(TableStatistics { table, blocks, taken, rows, columns });
        cache.keep(&statistics);
        Ok(Self { relation, statistics, sample: sample.into() })
    }

    pub fn assumed_size(&self) -> AssumedSize {
        AssumedSize { table: self.relation.table.clone(), blocks: self.statistics.blocks }
    }

    pub fn pages(&self) -> f64 {
        if self.statistics.blocks == 0 { NEW_TABLE_PAGES } else { self.statistics.blocks.into() }
    }

    pub fn rows(&self) -> f64 {
        self.statistics.rows
    }

    pub fn column(&self, session: &Session, column: usize) -> Result<Option<Rc<ColumnStatistics>>> {
        if let Some(known) = self.statistics.columns.borrow().get(&column) {
            return Ok(known.clone());
        }
        let table = &self.relation.table;
        let sample = match self.sample.get() {
            Some(sample) => sample,
            None => {
                let sample = Sample::read(session, table, session.storage.table(table).blocks())?;
                self.sample.get_or_init(|| sample)
            }
        };
        let ty = self.relation.columns[column].ty;
        let summary = (sample.rows() > 0).then(|| sample.summarize(column, ty, self.rows()));
        let summary = summary.transpose()?.map(Rc::new);
        self.statistics.columns.borrow_mut().insert(column, summary.clone());
        Ok(summary)
    }
}

impl Sample {
    /// Reads pages at even steps. The first and the last are among them, since that is where a
    /// column that grows with time has its extremes.
    fn read(session: &Session, table: &Table, blocks: u32) -> Result<Self> {
        let storage = &session.storage;
        let (snapshot, count) = (storage.transaction().snapshot(), blocks.min(SAMPLE_PAGES));
        let read_page = |number: u32| {
            let block = u64::from(number) * u64::from(blocks - 1) / u64::from(count - 1).max(1);
            let mut cursor = storage.table(table).scan_block(block as u32, &snapshot);
            let rows = std::iter::from_fn(|| cursor.next(storage.transaction()).transpose());
            match rows.collect::<Result<_>>() {
                // The statement may not need this page. If it does, it fails there.
                Err(error) if error.code == SqlState::DATA_CORRUPTED => Ok(Vec::new()),
                rows => rows,
            }
        };
        (0..count).map(read_page).collect::<Result<_>>().map(Self)
    }

    fn rows(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    fn summarize(&self, column: usize, ty: Type, table_rows: f64) -> Result<ColumnStatistics> {
        // Stored fields sort as their values do, so only the histogram's are decoded.
        let mut fields: Vec<(&[u8], usize)> = Vec::with_capacity(self.rows());
        for (page, rows) in self.0.iter().enumerate() {
            fields.extend(rows.iter().filter_map(|row| Some((row.field(column)?, page))));
        }
        fields.sort_unstable();
        let steps = fields.len().saturating_sub(1);
        let same_page = fields.windows(2).filter(|pair| pair[0].1 == pair[1].1).count();
        let clustering = same_page as f64 / steps.max(1) as f64;
        // If each page holds its own narrow range, the rows that were not sampled lie between the
        // pages. A bucket within one page would claim a share of them, so each must span several.
        let has_gaps = clustering > 0.5 && self.0.len() == SAMPLE_PAGES as usize;
        let buckets = steps.min(if has_gaps { self.0.len() / 2 } else { HISTOGRAM_BUCKETS });
        let bounds = (0..=buckets).filter_map(|bound| fields.get(bound * steps / buckets.max(1)));
        Ok(ColumnStatistics {
            null_fraction: 1.0 - fields.len() as f64 / self.rows() as f64,
            distinct: self.estimate_distinct(&fields, table_rows),
            clustering,
            histogram: bounds.map(|field| ty.decode(field.0)).collect::<Result<_>>()?,
        })
    }

    /// Haas and Stokes's estimator, which PostgreSQL uses: the more values were seen only once,
    /// the more were missed. Rows of one page are not independent, so a value counts once for each
    /// page that has it. One that takes most of a page probably goes on for many, and is not rare.
    fn estimate_distinct(&self, sorted: &[(&[u8], usize)], table_rows: f64) -> f64 {
        let (mut distinct, mut sightings, mut seen_once) = (0.0, 0.0, 0.0);
        for run in sorted.chunk_by(|a, b| a.0 == b.0) {
            let pages = run.chunk_by(|a, b| a.1 == b.1).count();
            let is_short = run.len() == 1 || run.len() * 2 < self.0[run[0].1].len();
            distinct += 1.0;
            sightings += pages as f64;
            seen_once += f64::from(pages == 1 && is_short);
        }
        let unsampled = (1.0 - self.rows() as f64 / table_rows).max(0.0);
        (distinct / (1.0 - unsampled * seen_once / f64::max(sightings, 1.0))).max(1.0)
    }
}

impl ColumnStatistics {
    /// The share of the table's rows that equal `value`, or some value that is not known yet.
    pub fn fraction_equal(&self, value: Option<&Value>) -> f64 {
        let not_null = 1.0 - self.null_fraction;
        let Some(value) = value else { return not_null / self.distinct };
        // A value that spans whole buckets is a common one. The others share what is left.
        let share = |bounds: usize| bounds as f64 / self.histogram.len() as f64;
        let (mut other_share, mut other_values) = (1.0, self.distinct);
        for run in self.histogram.chunk_by(Value::eq).filter(|run| run.len() > 1) {
            if run[0] == *value {
                return not_null * share(run.len());
            }
            other_share -= share(run.len());
            other_values -= 1.0;
        }
        not_null * f64::max(other_share, 0.0) / other_values.max(1.0)
    }

    /// The share of the table's rows that are below `value`, or also equal to it if `inclusive`.
    pub fn fraction_below(&self, value: &Value, inclusive: bool) -> f64 {
        let bounds = &self.histogram;
        let passed = bounds.partition_point(|bound| bound < value || inclusive && bound == value);
        let share = match passed {
            0 => 0.0,
            _ if passed == bounds.len() => 1.0,
            _ => {
                let within = position_between(value, &bounds[passed - 1], &bounds[passed]);
                (passed as f64 - 1.0 + within.unwrap_or(0.5)) / (bounds.len() - 1) as f64
            }
        };
        share * (1.0 - self.null_fraction)
    }
}

/// How far `value` is on the way from `low` to `high`, for the types that have a distance.
fn position_between(value: &Value, low: &Value, high: &Value) -> Option<f64> {
    let scalar = |value: &Value| match value {
        Value::Int(n) | Value::Timestamp(n) => Some(*n as f64),
        Value::Date(days) => Some((*days).into()),
        Value::Float(x) => Some(*x),
        Value::Numeric(n) => n.to_string().parse().ok(),
        _ => None,
    };
    let position = (scalar(value)? - scalar(low)?) / (scalar(high)? - scalar(low)?);
    (0.0..=1.0).contains(&position).then_some(position)
}
