//! One client that runs scripts, in the simple query protocol, as pgbench does by default.

use std::time::Instant;

use super::functions::ScriptState;
use super::reader::ScriptStep;
use super::value::ScriptValue;
use super::{ScriptMix, at_line};
use crate::cli::bench::load::{Transactor, sleep_until};
use crate::cli::bench::random::Draws;
use crate::cli::connect::{Client, Reply};
use crate::error::{Error, Result, SqlState};

pub struct ScriptClient<'a> {
    client: Client,
    mix: &'a ScriptMix,
    state: ScriptState,
    /// Within a pipeline, the statements that have yet to be sent.
    pipeline: Option<Vec<u8>>,
}

impl<'a> ScriptClient<'a> {
    /// All clients of a run get the same `seed`, so that they hash and permute alike.
    pub fn new(client: Client, mix: &'a ScriptMix, id: u32, scale: u32, seed: i64) -> Self {
        let automatic = [
            ("client_id", id.into()),
            ("scale", scale.into()),
            ("default_seed", seed),
            ("random_seed", seed),
        ];
        let automatic = automatic.map(|(name, n)| (name.to_owned(), ScriptValue::Integer(n)));
        let defined = mix
            .definitions
            .iter()
            .map(|(name, text)| (name.clone(), ScriptValue::Text(text.clone().into())));
        let variables = automatic.into_iter().chain(defined).collect();
        let state = ScriptState { variables, random: Draws::seeded() };
        Self { client, mix, state, pipeline: None }
    }

    /// Returns the step to jump to, if any.
    fn run(&mut self, step: &ScriptStep) -> Result<Option<usize>> {
        match step {
            ScriptStep::Sql(sql) => {
                let sql = self.state.substitute(sql);
                match &mut self.pipeline {
                    Some(held) => held.extend(sql.iter().chain(b";")),
                    None => self.client.execute(&sql)?,
                }
            }
            // Like a pipeline, one message of several statements is one round trip and one transaction.
            ScriptStep::Pipeline(continues) => {
                if let Some(held) = self.pipeline.take() {
                    self.client.execute(&held)?;
                }
                self.pipeline = continues.then(Vec::new);
            }
            ScriptStep::Capture { sql, prefix, is_aset } => self.capture(sql, prefix, *is_aset)?,
            ScriptStep::Set(name, expression) => {
                let value = self.state.evaluate(expression).map_err(invalid)?;
                self.state.variables.insert(name.clone(), value);
            }
            ScriptStep::Sleep(count, unit) => {
                let count = self.state.evaluate(count).and_then(|count| count.to_integer());
                let count = count.map_err(invalid)?.clamp(0, u32::MAX.into()) as u32;
                sleep_until(Instant::now() + *unit * count);
            }
            ScriptStep::JumpUnless(condition, to) => {
                let holds = self.state.evaluate(condition).map_err(invalid)?.is_true();
                return Ok((!holds).then_some(*to));
            }
            ScriptStep::Jump(to) => return Ok(Some(*to)),
        }
        Ok(None)
    }

    fn capture(&mut self, sql: &[u8], prefix: &str, is_aset: bool) -> Result<()> {
        let replies = self.client.execute_for_rows(&self.state.substitute(sql))?;
        let first = if is_aset { 0 } else { replies.len().saturating_sub(1) };
        for reply in &replies[first..] {
            match reply.rows() {
                0 if is_aset => {}
                rows if is_aset || rows == 1 => self.store(reply, rows - 1, prefix),
                rows => return Err(invalid(format!("\\gset needs one row, and got {rows}"))),
            }
        }
        Ok(())
    }

    fn store(&mut self, reply: &Reply, row: i32, prefix: &str) {
        for (column, name) in (0..).zip(reply.column_names()) {
            let text = reply.value(row, column);
            let value = text.map_or(ScriptValue::Null, |text| ScriptValue::Text(text.into()));
            let name = format!("{prefix}{}", String::from_utf8_lossy(name));
            self.state.variables.insert(name, value);
        }
    }
}

impl Transactor for ScriptClient<'_> {
    fn transact(&mut self) -> Result<Option<i32>> {
        let scripts = &self.mix.scripts;
        let mut draw = self.state.random.below(scripts.iter().map(|s| u64::from(s.weight)).sum());
        let chosen = scripts.iter().find(|script| {
            draw.checked_sub(script.weight.into()).inspect(|&rest| draw = rest).is_none()
        });
        let (script, mut next) = (chosen.expect("the draw is below the sum of the weights"), 0);
        while let Some((line, step)) = script.steps.get(next) {
            let jump = self.run(step).map_err(|error| at_line(&script.path, *line, error))?;
            next = jump.unwrap_or(next + 1);
        }
        Ok(None)
    }

    fn recover(&mut self) -> bool {
        self.pipeline = None;
        self.client.execute("ROLLBACK").is_ok()
    }
}

fn invalid(message: String) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}
