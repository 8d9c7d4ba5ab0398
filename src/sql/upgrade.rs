//! Rewrites the table definitions of format 1, in which a serial column had a counter beside its
//! table and no sequence.
//!
//! Each table is done in a transaction of its own, so a start that is killed leaves the rest to the next.

use super::relation::{
    ColumnDef, ColumnDefault, RelationDefinition, SequenceDefinition, choose_name,
};
use super::sequence::next_value_of;
use super::types::Type;
use crate::error::{Error, Result, SqlState};
use crate::storage::{SequencePosition, StorageHandle, Table, TableLockMode};

const OLD_VERSION: u8 = 1;

pub fn upgrade(storage: &StorageHandle) -> Result<()> {
    let mut old = storage.catalog().tables()?;
    old.retain(|table| table.meta.first() == Some(&OLD_VERSION));
    for table in &old {
        upgrade_table(storage, table).inspect_err(|_| storage.transaction().abort())?;
        // Any later commit that depends on this one flushes it.
        storage.transaction().commit(false)?;
    }
    if !old.is_empty() {
        tracing::info!("upgraded the definitions of {} tables from format 1", old.len());
    }
    storage.transaction().commit(true)
}

fn upgrade_table(storage: &StorageHandle, table: &Table) -> Result<()> {
    let catalog = storage.catalog();
    catalog.open_table_by_id(table.id, TableLockMode::Exclusive)?;
    let Some((mut definition, serial_columns)) = decode(&table.meta[1..]) else {
        let message = format!("the definition of table \"{}\" is unreadable", table.name);
        return Err(Error::new(SqlState::DATA_CORRUPTED, message));
    };
    for position in serial_columns {
        let column = &definition.columns[position];
        let is_taken = |name: &str| Ok(catalog.table_with_name(name)?.is_some());
        let name = choose_name(&table.name, [&*column.name], "seq", is_taken)?;
        let (owned_by, used_by) = (Some((table.id, position)), vec![table.id]);
        let options =
            SequenceDefinition { owned_by, used_by, ..SequenceDefinition::ascending(column.ty) };
        // Failed inserts could take the old counter past the end of the column's type.
        let last_value = storage.sequences(table).last_value(position as u16)?.min(options.max);
        let sequence =
            catalog.create_table(&name, options.into_definition(definition.owner).encode())?;
        if last_value > 0 {
            storage
                .sequence(&sequence)
                .update(|_| Ok(SequencePosition { last_value, is_called: true }))?;
        }
        definition.columns.column_mut(position).default = next_value_of(&sequence);
        definition.owned_sequences.push(sequence.id);
    }
    // Format 1 did not record which unique indexes were constraints, but their names tell.
    let is_key = |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit()).ends_with("_key");
    let keys = table.indexes.iter().filter(|i| i.unique && !i.primary && is_key(&i.name));
    definition.unique_constraints = keys.map(|index| index.id).collect();
    catalog.set_table_meta(table, definition.encode()).map(drop)
}

/// Also returns the positions of the serial columns. `design/schema.md` gives the layout.
fn decode(mut meta: &[u8]) -> Option<(RelationDefinition, Vec<usize>)> {
    fn take<const N: usize>(meta: &mut &[u8]) -> Option<[u8; N]> {
        meta.split_off(..N)?.try_into().ok()
    }
    fn take_text(meta: &mut &[u8]) -> Option<String> {
        let text = meta.split_off(..=meta.iter().position(|&byte| byte == 0)?)?;
        String::from_utf8(text[..text.len() - 1].to_vec()).ok()
    }
    let system = take(&mut meta)? != [0];
    let owner = u32::from_le_bytes(take(&mut meta)?);
    let (mut columns, mut serial_columns) = (Vec::new(), Vec::new());
    while !meta.is_empty() {
        let ty = Type::from_oid(u32::from_le_bytes(take(&mut meta)?))?;
        let ty = ty.with_typmod(i32::from_le_bytes(take(&mut meta)?));
        let [not_null, kind] = take(&mut meta)?;
        let (name, text) = (take_text(&mut meta)?, take_text(&mut meta)?);
        let default = match kind {
            0 | 1 => ColumnDefault::Null,
            2 => ColumnDefault::Expression { text, sequences: Vec::new() },
            _ => return None,
        };
        serial_columns.extend((kind == 1).then_some(columns.len()));
        columns.push(ColumnDef { not_null: not_null != 0, default, ..ColumnDef::plain(&name, ty) });
    }
    let columns = columns.into();
    Some((RelationDefinition { owner, system, columns, ..Default::default() }, serial_columns))
}
