//! Puts values and slots into records, and takes them out again.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, SqlState};
use crate::sql::exec::{Executor, Frame};
use crate::sql::plan::{RowSlots, SortKey};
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
    /// Replaces `key` with that of the row in the slots.
    pub fn sort_key(&mut self, by: &[SortKey], key: &mut Vec<u8>) -> Result<()> {
        key.clear();
        for SortKey { expr, descending, nulls_first } in by {
            self.eval(expr)?.push_sort_key(*descending, *nulls_first, key);
        }
        Ok(())
    }
}

impl Frame {
    /// Replaces `payload` with the row in the slots.
    pub fn save(&self, row: &RowSlots, payload: &mut Vec<u8>) -> Result<()> {
        payload.clear();
        row.slots.iter().try_for_each(|slot| push_item(payload, &self.slots[slot.0]))?;
        if let Some(target) = self.target.as_ref().filter(|_| row.has_target) {
            target.serialize_into(payload);
        }
        Ok(())
    }

    pub fn restore(&mut self, row: &RowSlots, mut payload: &[u8]) -> Result<()> {
        for slot in &row.slots {
            self.slots[slot.0] = take_item(&mut payload)?;
        }
        if row.has_target {
            self.target = Row::deserialize(payload);
        }
        Ok(())
    }

    pub fn fill_with_nulls(&mut self, row: &RowSlots) {
        row.slots.iter().for_each(|slot| self.slots[slot.0] = Value::Null);
    }
}
