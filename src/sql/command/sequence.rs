//! Creating and altering sequences, those of serial and identity columns included.

use std::rc::Rc;

use super::table::change_owner;
use crate::error::{Error, Result, SqlState};
use crate::sql::relation::{
    ColumnDefault, Relation, Relations, SequenceDefinition, Use, choose_name, resolve_type,
};
use crate::sql::sequence::{next_value_of, range_of, sequence_position};
use crate::sql::syntax::ast::{Ident, Identity, Name, SequenceChange, SequenceOptions};
use crate::sql::types::Type;
use crate::storage::{SequencePosition, StorageHandle, TableId};

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

/// `old` as `options` change it. A new sequence has type `ty` unless they say otherwise.
fn with_options(
    old: Option<&SequenceDefinition>,
    ty: Type,
    options: &SequenceOptions,
) -> Result<SequenceDefinition> {
    let ty = options.ty.as_ref().map_or(Ok(ty), resolve_type)?;
    let (least, greatest) = range_of(ty)
        .ok_or_else(|| invalid("sequence type must be smallint, integer, or bigint"))?;
    let mut new = SequenceDefinition {
        ty,
        ..old.cloned().unwrap_or_else(|| SequenceDefinition::ascending(ty))
    };
    new.increment = options.increment.unwrap_or(new.increment);
    new.cache = options.cache.unwrap_or(new.cache);
    new.cycle = options.cycle.unwrap_or(new.cycle);

    let (usual_min, usual_max) = if new.increment > 0 { (1, greatest) } else { (least, -1) };
    // A bound at the end of the old type moves to the end of the new one.
    let (kept_min, kept_max) = match old.and_then(|old| Some((old, range_of(old.ty)?))) {
        Some((old, (old_least, old_greatest))) => (
            if old.min == old_least { least } else { old.min },
            if old.max == old_greatest { greatest } else { old.max },
        ),
        None => (usual_min, usual_max),
    };
    new.min = options.min.map_or(kept_min, |min| min.unwrap_or(usual_min));
    new.max = options.max.map_or(kept_max, |max| max.unwrap_or(usual_max));
    let usual_start = if new.increment > 0 { new.min } else { new.max };
    new.start = options.start.or(old.map(|old| old.start)).unwrap_or(usual_start);

    let SequenceDefinition { increment, min, max, start, cache, .. } = new;
    if increment == 0 {
        Err(invalid("INCREMENT must not be zero"))
    } else if min < least || max > greatest {
        Err(invalid(format!(
            "MINVALUE ({min}) or MAXVALUE ({max}) is out of range for sequence data type {ty}"
        )))
    } else if min >= max {
        Err(invalid(format!("MINVALUE ({min}) must be less than MAXVALUE ({max})")))
    } else if cache < 1 {
        Err(invalid(format!("CACHE ({cache}) must be greater than zero")))
    } else {
        require_in_bounds(&new, "START", start).map(|()| new)
    }
}

fn require_in_bounds(
    SequenceDefinition { min, max, .. }: &SequenceDefinition,
    option: &str,
    value: i64,
) -> Result<()> {
    if value < *min {
        Err(invalid(format!("{option} value ({value}) cannot be less than MINVALUE ({min})")))
    } else if value > *max {
        Err(invalid(format!("{option} value ({value}) cannot be greater than MAXVALUE ({max})")))
    } else {
        Ok(())
    }
}

fn refuse_sequence_name(options: &SequenceOptions) -> Result<()> {
    let refusal = |name: &Name| {
        name.at.error(SqlState::SYNTAX_ERROR, "invalid sequence option SEQUENCE NAME")
    };
    options.name.as_ref().map(refusal).map_or(Ok(()), Err)
}

pub fn create_sequence(relations: &Relations, name: &str, options: &SequenceOptions) -> Result<()> {
    refuse_sequence_name(options)?;
    let sequence = with_options(None, Type::Int8, options)?;
    let relation = store_sequence(relations, name, relations.role.oid(), sequence, options)?;
    options
        .owned_by
        .as_ref()
        .map_or(Ok(()), |column| set_owning_column(relations, &relation, column))
}

fn store_sequence(
    relations: &Relations,
    name: &str,
    owner: u32,
    sequence: SequenceDefinition,
    options: &SequenceOptions,
) -> Result<Rc<Relation>> {
    let relation = relations.create(name, &sequence.into_definition(owner))?;
    if let Some(Some(last_value)) = options.restart {
        let position = SequencePosition { last_value, is_called: false };
        move_sequence(&relations.storage, &relation, position)?;
    }
    Ok(relation)
}

/// Unlike `setval`, this is undone by a rollback, because the sequence gets a new file.
fn move_sequence(
    storage: &StorageHandle,
    relation: &Relation,
    position: SequencePosition,
) -> Result<()> {
    require_in_bounds(relation.as_sequence()?, "RESTART", position.last_value)?;
    let table = storage.catalog().truncate_table(&relation.table)?;
    storage.sequence(&table).update(|_| Ok(position)).map(drop)
}

pub fn alter_sequence(
    relations: &Relations,
    relation: &Relation,
    change: &SequenceChange,
) -> Result<()> {
    let old = relation.as_sequence()?;
    let options = match change {
        SequenceChange::Owner(owner) => return change_owner(relations, relation, owner),
        SequenceChange::Options(options) => options,
    };
    refuse_sequence_name(options)?;
    let new = with_options(Some(old), old.ty, options)?;
    let position = match options.restart {
        Some(value) => {
            SequencePosition { last_value: value.unwrap_or(new.start), is_called: false }
        }
        None => sequence_position(&relations.storage, relation)?,
    };
    let is_changed = new != *old || options.restart.is_some();
    relations.redefine(relation.table.id, |definition| definition.sequence = Some(new))?;
    let relation = relations.reopen(relation.table.id)?;
    if is_changed {
        move_sequence(&relations.storage, &relation, position)?;
    }
    options
        .owned_by
        .as_ref()
        .map_or(Ok(()), |column| set_owning_column(relations, &relation, column))
}

/// OWNED BY.
fn set_owning_column(
    relations: &Relations,
    relation: &Relation,
    column: &Option<(Name, Ident)>,
) -> Result<()> {
    if let Some((id, position)) = relation.as_sequence()?.owned_by
        && let ColumnDefault::Identity { sequence, .. } =
            relations.reopen(id)?.columns[position].default
        && sequence == relation.table.id
    {
        return Err(Error::unsupported("changing the ownership of an identity column's sequence"));
    }
    let mut owned_by = None;
    if let Some((table, column)) = column {
        let table = relations.open_table(table, Use::Redefine)?;
        if table.owner != relation.owner {
            let message = "sequence must have same owner as table it is linked to";
            return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
        }
        owned_by = Some((table.table.id, table.column(column)?));
        let owned = relations.linked(&table.owned_sequences, relation.table.id)?;
        relations.redefine(table.table.id, |definition| definition.owned_sequences = owned)?;
    }
    change_sequence(relations, relation.table.id, |sequence| sequence.owned_by = owned_by)
}

fn change_sequence(
    relations: &Relations,
    id: TableId,
    change: impl FnOnce(&mut SequenceDefinition),
) -> Result<()> {
    relations.redefine(id, |definition| definition.sequence.as_mut().map_or((), change))
}

/// Records that `table` has `default`, so that the sequences it names are not dropped under it.
pub fn note_sequence_uses(
    relations: &Relations,
    table: TableId,
    default: &ColumnDefault,
) -> Result<()> {
    default.sequences().iter().try_for_each(|&id| {
        let used_by =
            relations.linked(&relations.open_sequence(id)?.as_sequence()?.used_by, table)?;
        change_sequence(relations, id, |sequence| sequence.used_by = used_by)
    })
}

pub fn make_serial(relations: &Relations, table: &Relation, position: usize) -> Result<()> {
    let options = SequenceOptions::default();
    add_column_sequence(relations, table, position, &options, |sequence| {
        next_value_of(&sequence.table)
    })
}

pub fn add_identity(
    relations: &Relations,
    table: &Relation,
    position: usize,
    identity: &Identity,
) -> Result<()> {
    let Identity { always, ref options } = *identity;
    if range_of(table.columns[position].ty).is_none() {
        return Err(invalid("identity column type must be smallint, integer, or bigint"));
    }
    if options.ty.is_some() || options.owned_by.is_some() {
        return Err(Error::new(SqlState::SYNTAX_ERROR, "conflicting or redundant options"));
    }
    let default =
        |sequence: &Relation| ColumnDefault::Identity { sequence: sequence.table.id, always };
    add_column_sequence(relations, table, position, options, default)
}

/// Creates a sequence that the column owns, and gives the column a default that uses it.
fn add_column_sequence(
    relations: &Relations,
    table: &Relation,
    position: usize,
    options: &SequenceOptions,
    default: impl FnOnce(&Relation) -> ColumnDefault,
) -> Result<()> {
    let (id, column) = (table.table.id, &table.columns[position]);
    let name = match &options.name {
        Some(name) => relations.may_create(name, false).map(|_| name.name.clone())?,
        None => choose_name(table.name(), [&*column.name], "seq", |name| relations.is_taken(name))?,
    };
    let (owned_by, used_by) = (Some((id, position)), vec![id]);
    let sequence =
        SequenceDefinition { owned_by, used_by, ..with_options(None, column.ty, options)? };
    let sequence = store_sequence(relations, &name, table.owner, sequence, options)?;
    relations.redefine(id, |definition| {
        definition.columns.column_mut(position).default = default(&sequence);
        definition.owned_sequences.push(sequence.table.id);
    })
}
