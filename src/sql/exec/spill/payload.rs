//! Puts values and registers into records, and takes them out again.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, SqlState};
use crate::sql::exec::{ExecState, Executor};
use crate::sql::plan::{RowRegisters, SortKey};
use crate::sql::types::Value;
use crate::storage::Row;

fn garbled(cause: postcard::Error) -> Error {
    Error::new(SqlState::INTERNAL_ERROR, format!("could not keep a row: {cause}"))
}

pub fn push_item(payload: &mut Vec<u8>, item: &(impl Serialize + ?Sized)) -> Result<()> {
    *payload = postcard::to_extend(item, std::mem::take(payload)).map_err(garbled)?;
    Ok(())
}

pub fn take_item<'a, T: Deserialize<'a>>(payload: &mut &'a [u8]) -> Result<T> {
    let item;
    (item, *payload) = postcard::take_from_bytes(payload).map_err(garbled)?;
    Ok(item)
}

impl Executor<'_> {
    /// Replaces `key` with that of the row in the registers.
    pub fn sort_key(&mut self, by: &[SortKey], key: &mut Vec<u8>) -> Result<()> {
        key.clear();
        for SortKey { expr, descending, nulls_first } in by {
            self.eval(expr)?.push_sort_key(*descending, *nulls_first, key);
        }
        Ok(())
    }
}

impl ExecState {
    /// Replaces `payload` with the row in the registers.
    pub fn save(&self, row: &RowRegisters, payload: &mut Vec<u8>) -> Result<()> {
        payload.clear();
        row.registers
            .iter()
            .try_for_each(|register| push_item(payload, &self.registers[register.0]))?;
        if let Some(target) = self.target.as_ref().filter(|_| row.has_target) {
            target.serialize_into(payload);
        }
        Ok(())
    }

    pub fn restore(&mut self, row: &RowRegisters, mut payload: &[u8]) -> Result<()> {
        for register in &row.registers {
            self.registers[register.0] = take_item(&mut payload)?;
        }
        if row.has_target {
            self.target = Row::deserialize(payload);
        }
        Ok(())
    }

    pub fn fill_with_nulls(&mut self, row: &RowRegisters) {
        row.registers.iter().for_each(|register| self.registers[register.0] = Value::Null);
    }
}
