//! Hash joins.
//!
//! A **pass** puts build rows into a table, and tries probe rows against it. One pass does the whole
//! join if the build side fits in `work_mem`. Otherwise both sides are split into batches on disk,
//! again and again until each fits. A batch that has only one key cannot be split. It takes several
//! passes, each with a part of its build rows and all of its probe rows.

mod batches;
mod table;

use std::rc::Rc;

use batches::{Batch, Split};
use table::JoinTable;

use super::Executor;
use super::operator::{BoxedOperator, Empty, Operator};
use super::spill::{KeyedRecord, TapeReader};
use crate::error::Result;
use crate::sql::plan::{HashInput, HashJoin, JoinKind};

/// The key of a build row that has a NULL in its key. A probe row's is [`NULL_PROBE_KEY`], so they
/// never match. No other key starts with either byte.
const NULL_BUILD_KEY: u8 = 0xfe;
const NULL_PROBE_KEY: u8 = 0xfd;

pub struct HashJoinOperator {
    plan: Rc<HashJoin>,
    phase: JoinPhase,
    table: JoinTable,
    probe: ProbeSource,
    pending: Vec<Batch>,
    key: Vec<u8>,
}

#[derive(Clone, Copy)]
enum JoinPhase {
    Start,
    NextProbeRow,
    /// The registers hold a probe row, which has yet to be tried with `candidate` and those after it.
    Matching {
        candidate: Option<usize>,
        matched: bool,
    },
    /// The probe rows are used up, and the build rows from `next` on may be owed to the result.
    BuildRows {
        next: usize,
    },
    NextPass,
}

enum ProbeSource {
    Input(BoxedOperator),
    Batch(Box<OpenBatch>),
}

struct OpenBatch {
    build: TapeReader,
    probe: TapeReader,
    /// Whether each probe row has found a match. Kept only while another pass is to come.
    matched: Vec<bool>,
    probe_rows_read: usize,
}

impl HashJoin {
    /// Whether a row of the build side, or else of the probe side, is in the result if unmatched.
    fn keeps_unmatched(&self, build_side: bool) -> bool {
        build_side == self.builds_outer && matches!(self.kind, JoinKind::Left | JoinKind::Anti)
    }

    fn yields_pairs(&self) -> bool {
        matches!(self.kind, JoinKind::Inner | JoinKind::Left)
    }

    /// Moves `input` to its next row that can matter, and replaces `key` with that row's.
    fn next_keyed(
        &self,
        executor: &mut Executor,
        input: &mut BoxedOperator,
        build_side: bool,
        key: &mut Vec<u8>,
    ) -> Result<bool> {
        let (side, null_key) =
            if build_side { (&self.build, NULL_BUILD_KEY) } else { (&self.probe, NULL_PROBE_KEY) };
        while input.advance(executor)? {
            if hash_key(executor, side, key)? {
                return Ok(true);
            }
            if self.keeps_unmatched(build_side) {
                key.clear();
                key.push(null_key);
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Returns false if a part of the key is NULL.
fn hash_key(executor: &mut Executor, side: &HashInput, key: &mut Vec<u8>) -> Result<bool> {
    key.clear();
    for expr in &side.keys {
        let value = executor.eval(expr)?;
        if value.is_null() {
            return Ok(false);
        }
        value.push_key(key);
    }
    Ok(true)
}

impl HashJoinOperator {
    pub fn open(plan: &Rc<HashJoin>) -> BoxedOperator {
        let (table, pending, key) = Default::default();
        let probe = ProbeSource::Input(Box::new(Empty));
        Box::new(Self { plan: plan.clone(), phase: JoinPhase::Start, table, probe, pending, key })
    }

    /// Reads the build side. If that does not fit, splits both sides into batches.
    fn start(&mut self, executor: &mut Executor) -> Result<JoinPhase> {
        let (plan, key, mut payload) = (&*self.plan, &mut self.key, Vec::new());
        let mut build = executor.open(&plan.build.node)?;
        while self.table.memory_size() <= executor.work_memory {
            if !plan.next_keyed(executor, &mut build, true, key)? {
                if self.table.len() > 0 || plan.keeps_unmatched(false) {
                    self.probe = ProbeSource::Input(executor.open(&plan.probe.node)?);
                }
                return Ok(JoinPhase::NextProbeRow);
            }
            executor.state.save(&plan.build.row, &mut payload)?;
            self.table.insert(KeyedRecord { key, payload: &payload });
        }
        let mut split = Split::new(executor);
        for record in std::mem::take(&mut self.table).records() {
            split.push_build(executor, record)?;
        }
        while plan.next_keyed(executor, &mut build, true, key)? {
            executor.state.save(&plan.build.row, &mut payload)?;
            split.push_build(executor, KeyedRecord { key, payload: &payload })?;
        }
        drop(build);
        split.end_build(executor)?;
        let mut probe = executor.open(&plan.probe.node)?;
        while plan.next_keyed(executor, &mut probe, false, key)? {
            executor.state.save(&plan.probe.row, &mut payload)?;
            split.push_probe(executor, KeyedRecord { key, payload: &payload })?;
        }
        self.pending = split.finish(executor)?;
        Ok(JoinPhase::NextPass)
    }

    /// Fills the table for the next pass. Returns false if there is none.
    fn begin_pass(&mut self, executor: &mut Executor) -> Result<bool> {
        self.table = JoinTable::default();
        let mut batch =
            match std::mem::replace(&mut self.probe, ProbeSource::Input(Box::new(Empty))) {
                ProbeSource::Batch(batch) if !batch.build.is_at_last() => batch,
                _ => match self.next_batch(executor)? {
                    Some(batch) => batch,
                    None => return Ok(false),
                },
            };
        while self.table.memory_size() <= executor.work_memory && batch.build.advance(executor)? {
            self.table.insert(batch.build.record());
        }
        batch.probe.rewind();
        batch.probe_rows_read = 0;
        self.probe = ProbeSource::Batch(batch);
        Ok(true)
    }

    fn next_batch(&mut self, executor: &Executor) -> Result<Option<Box<OpenBatch>>> {
        while let Some(batch) = self.pending.pop() {
            if batch.should_split(executor) {
                self.pending.extend(batch.split(executor)?);
                continue;
            }
            let (build, probe) =
                (batch.build.into_reader(executor)?, batch.probe.into_reader(executor)?);
            return Ok(Some(Box::new(OpenBatch {
                build,
                probe,
                matched: vec![],
                probe_rows_read: 0,
            })));
        }
        Ok(None)
    }

    fn next_probe_row(&mut self, executor: &mut Executor) -> Result<JoinPhase> {
        let plan = &*self.plan;
        // Such a join asks of each build row only whether it has a match.
        let only_marks = plan.builds_outer && !plan.yields_pairs();
        let (key, matched) = match &mut self.probe {
            _ if only_marks && self.table.all_matched() => {
                return Ok(JoinPhase::BuildRows { next: 0 });
            }
            ProbeSource::Input(input) => {
                match plan.next_keyed(executor, input, false, &mut self.key)? {
                    true => (&self.key[..], false),
                    false => return Ok(JoinPhase::BuildRows { next: 0 }),
                }
            }
            ProbeSource::Batch(batch) => {
                if !batch.probe.advance(executor)? {
                    return Ok(JoinPhase::BuildRows { next: 0 });
                }
                let matched = batch.matched.get(batch.probe_rows_read) == Some(&true);
                batch.probe_rows_read += 1;
                if matched && !plan.builds_outer && !plan.yields_pairs() {
                    return Ok(JoinPhase::NextProbeRow);
                }
                executor.state.restore(&plan.probe.row, batch.probe.record().payload)?;
                (batch.probe.record().key, matched)
            }
        };
        Ok(JoinPhase::Matching { candidate: self.table.first_with(key, only_marks), matched })
    }

    /// Tries the probe row with one build row. Returns whether the registers hold a row of the result.
    fn try_candidate(
        &mut self,
        executor: &mut Executor,
        row: usize,
        matched: bool,
    ) -> Result<bool> {
        let plan = &*self.plan;
        let candidate = self.table.next_after(row);
        executor.check_interrupts()?;
        executor.state.restore(&plan.build.row, self.table.payload(row))?;
        let is_match = executor.all_hold(&plan.join_filter)?;
        self.phase = JoinPhase::Matching { candidate, matched: matched || is_match };
        if !is_match {
            return Ok(false);
        }
        if plan.builds_outer {
            self.table.mark_matched(row);
        } else if !plan.yields_pairs() {
            self.phase = JoinPhase::Matching { candidate: None, matched: true };
            return Ok(plan.kind == JoinKind::Semi);
        }
        Ok(plan.yields_pairs())
    }

    /// Returns whether the probe row is in the result for having no match.
    fn end_probe_row(&mut self, executor: &mut Executor, matched: bool) -> bool {
        self.phase = JoinPhase::NextProbeRow;
        if let ProbeSource::Batch(batch) = &mut self.probe
            && !batch.build.is_at_last()
        {
            batch.matched.resize(batch.matched.len().max(batch.probe_rows_read), false);
            batch.matched[batch.probe_rows_read - 1] = matched;
            return false;
        }
        let is_kept = !matched && self.plan.keeps_unmatched(false);
        if is_kept {
            executor.state.fill_with_nulls(&self.plan.build.row);
        }
        is_kept
    }

    /// Yields the next build row that is in the result by itself, starting at `from`.
    fn next_build_row(&mut self, executor: &mut Executor, from: usize) -> Result<bool> {
        let plan = &*self.plan;
        let is_owed = |&row: &usize| self.table.is_matched(row) == (plan.kind == JoinKind::Semi);
        let owes_rows = plan.builds_outer && plan.kind != JoinKind::Inner;
        let Some(row) = owes_rows.then(|| (from..self.table.len()).find(is_owed)).flatten() else {
            self.phase = JoinPhase::NextPass;
            return Ok(false);
        };
        self.phase = JoinPhase::BuildRows { next: row + 1 };
        executor.check_interrupts()?;
        executor.state.fill_with_nulls(&plan.probe.row);
        executor.state.restore(&plan.build.row, self.table.payload(row))?;
        Ok(true)
    }
}

impl Operator for HashJoinOperator {
    fn advance(&mut self, executor: &mut Executor) -> Result<bool> {
        let mut found = false;
        while !found {
            match self.phase {
                JoinPhase::Start => self.phase = self.start(executor)?,
                JoinPhase::NextProbeRow => self.phase = self.next_probe_row(executor)?,
                JoinPhase::Matching { candidate: Some(row), matched } => {
                    found = self.try_candidate(executor, row, matched)?;
                }
                JoinPhase::Matching { candidate: None, matched } => {
                    found = self.end_probe_row(executor, matched);
                }
                JoinPhase::BuildRows { next } => found = self.next_build_row(executor, next)?,
                JoinPhase::NextPass => match self.begin_pass(executor)? {
                    true => self.phase = JoinPhase::NextProbeRow,
                    false => return Ok(false),
                },
            }
        }
        Ok(true)
    }
}
