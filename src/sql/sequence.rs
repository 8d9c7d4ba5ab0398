//! Sequences, and the functions that read and move them.
//!
//! A sequence is a relation without rows. Its options are in its definition, which is
//! transactional, and storage keeps its position, which is not.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use super::Session;
use super::relation::{
    ColumnDef, ColumnDefault, Relation, RelationDefinition, Relations, SequenceDefinition, Use,
    quote_literal,
};
use super::types::{Type, Value, quote_identifier};
use crate::error::{Error, Result, SqlState};
use crate::storage::{SequencePosition, StorageHandle, Table, TableId};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SequenceFunction {
    Nextval,
    Currval,
    Lastval,
    Setval,
    GetSerialSequence,
}

impl SequenceFunction {
    pub fn named(name: &str) -> Option<Self> {
        use SequenceFunction::*;
        [Nextval, Currval, Lastval, Setval, GetSerialSequence]
            .into_iter()
            .find(|f| f.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nextval => "nextval",
            Self::Currval => "currval",
            Self::Lastval => "lastval",
            Self::Setval => "setval",
            Self::GetSerialSequence => "pg_get_serial_sequence",
        }
    }

    /// The arguments of each overload, and the result.
    pub fn signatures(self) -> (&'static [&'static [Type]], Type) {
        use Type::{Bool, Int8, RegClass, Text};
        match self {
            Self::Nextval | Self::Currval => (&[&[RegClass]], Int8),
            Self::Lastval => (&[&[]], Int8),
            Self::Setval => (&[&[RegClass, Int8], &[RegClass, Int8, Bool]], Int8),
            Self::GetSerialSequence => (&[&[Text, Text]], Text),
        }
    }

    pub fn call(self, session: &Session, args: &[Value]) -> Result<Value> {
        if args.iter().any(Value::is_null) {
            return Ok(Value::Null);
        }
        let Session { storage, relations, block, sequence_history: history, .. } = session;
        let int = |at: usize| args[at].as_int().unwrap_or_default();
        let text = |at: usize| args[at].as_str().unwrap_or_default();
        let sequence = || relations.open_sequence(int(0) as TableId);
        let writable = |call| sequence().and_then(|s| block.require_writable(call).map(|()| s));
        Ok(match self {
            Self::Nextval => history.next_value(storage, &*writable("nextval()")?)?.into(),
            Self::Currval => history.current_value(&*sequence()?)?.into(),
            Self::Lastval => history.last_value(relations)?.into(),
            Self::Setval => {
                let is_called = args.get(2).and_then(Value::as_bool).unwrap_or(true);
                let position = SequencePosition { last_value: int(1), is_called };
                history.set_value(storage, &*writable("setval()")?, position)?;
                int(1).into()
            }
            Self::GetSerialSequence => {
                let table = Type::RegClass.parse(text(0), session)?.as_int().unwrap_or_default();
                serial_sequence(relations, table as TableId, text(1))?.into()
            }
        })
    }
}

/// What `currval` and `lastval` give in one session.
#[derive(Default)]
pub struct SequenceHistory {
    current: RefCell<HashMap<TableId, i64>>,
    last_advanced: Cell<Option<TableId>>,
}

impl SequenceHistory {
    pub fn clear(&self) {
        self.current.take();
        self.last_advanced.take();
    }

    fn next_value(&self, storage: &StorageHandle, relation: &Relation) -> Result<i64> {
        let sequence = relation.as_sequence()?;
        let position = storage.sequence(&relation.table).update(|old| {
            let next = sequence.value_after(sequence.or_start(old));
            let last_value = next.ok_or_else(|| sequence.exhausted(relation.name()))?;
            Ok(SequencePosition { last_value, is_called: true })
        })?;
        self.current.borrow_mut().insert(relation.table.id, position.last_value);
        self.last_advanced.set(Some(relation.table.id));
        Ok(position.last_value)
    }

    fn set_value(
        &self,
        storage: &StorageHandle,
        relation: &Relation,
        position: SequencePosition,
    ) -> Result<()> {
        let (SequenceDefinition { min, max, .. }, value) =
            (relation.as_sequence()?, position.last_value);
        if !(*min..=*max).contains(&value) {
            let name = relation.name();
            let message = format!(
                "setval: value {value} is out of bounds for sequence \"{name}\" ({min}..{max})"
            );
            return Err(Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message));
        }
        storage.sequence(&relation.table).update(|_| Ok(position))?;
        if position.is_called {
            self.current.borrow_mut().insert(relation.table.id, value);
        }
        Ok(())
    }

    fn current_value(&self, relation: &Relation) -> Result<i64> {
        let value = self.current.borrow().get(&relation.table.id).copied();
        value
            .ok_or_else(|| not_yet_defined(&format!("currval of sequence \"{}\"", relation.name())))
    }

    fn last_value(&self, relations: &Relations) -> Result<i64> {
        let last = self.last_advanced.get();
        let relation = last.map(|id| relations.lock(id, Use::Read)).transpose()?.flatten();
        self.current_value(&*relation.ok_or_else(|| not_yet_defined("lastval"))?)
    }
}

/// The least and the greatest value of an integer type.
pub fn range_of(ty: Type) -> Option<(i64, i64)> {
    match ty {
        Type::Int2 => Some((i16::MIN.into(), i16::MAX.into())),
        Type::Int4 => Some((i32::MIN.into(), i32::MAX.into())),
        Type::Int8 => Some((i64::MIN, i64::MAX)),
        _ => None,
    }
}

/// The default of a serial column.
pub fn next_value_of(sequence: &Table) -> ColumnDefault {
    let text = format!("nextval({}::regclass)", quote_literal(&quote_identifier(&sequence.name)));
    ColumnDefault::Expression { text, sequences: vec![sequence.id] }
}

impl SequenceDefinition {
    /// From 1 to the end of an integer type.
    pub fn ascending(ty: Type) -> Self {
        let (_, max) = range_of(ty).expect("it is an integer type");
        let (owned_by, used_by) = Default::default();
        Self { ty, increment: 1, min: 1, max, start: 1, cache: 1, cycle: false, owned_by, used_by }
    }

    pub fn into_definition(self, owner: u32) -> RelationDefinition {
        let columns =
            [("last_value", Type::Int8), ("log_cnt", Type::Int8), ("is_called", Type::Bool)];
        let column = |(name, ty)| ColumnDef { not_null: true, ..ColumnDef::plain(name, ty) };
        let columns = columns.map(column).into();
        RelationDefinition { owner, columns, sequence: Some(self), ..RelationDefinition::default() }
    }

    fn or_start(&self, position: Option<SequencePosition>) -> SequencePosition {
        position.unwrap_or(SequencePosition { last_value: self.start, is_called: false })
    }

    /// `None` at the end of a sequence that does not cycle.
    fn value_after(&self, position: SequencePosition) -> Option<i64> {
        if !position.is_called {
            return Some(position.last_value);
        }
        let next = position.last_value.checked_add(self.increment);
        let again = if self.increment > 0 { self.min } else { self.max };
        next.filter(|next| (self.min..=self.max).contains(next)).or(self.cycle.then_some(again))
    }

    fn exhausted(&self, name: &str) -> Error {
        let (end, value) =
            if self.increment > 0 { ("maximum", self.max) } else { ("minimum", self.min) };
        let message = format!("nextval: reached {end} value of sequence \"{name}\" ({value})");
        Error::new(SqlState::SEQUENCE_GENERATOR_LIMIT_EXCEEDED, message)
    }
}

/// The sequence must be locked.
pub fn sequence_position(storage: &StorageHandle, relation: &Relation) -> Result<SequencePosition> {
    Ok(relation.as_sequence()?.or_start(storage.sequence(&relation.table).read()?))
}

/// What `SELECT * FROM sequence` gives. No value is logged ahead of its use.
pub fn sequence_row(storage: &StorageHandle, relation: &Relation) -> Result<[Value; 3]> {
    let position = sequence_position(storage, relation)?;
    Ok([position.last_value.into(), Value::Int(0), position.is_called.into()])
}

fn serial_sequence(relations: &Relations, id: TableId, column: &str) -> Result<Option<String>> {
    let Some(table) = relations.with_id(id)? else { return Ok(None) };
    let owner = Some((id, table.column_named(column)?));
    for &id in &table.owned_sequences {
        if let Some(owned) = relations.with_id(id)?
            && owned.as_sequence()?.owned_by == owner
        {
            return Ok(Some(format!("public.{}", quote_identifier(owned.name()))));
        }
    }
    Ok(None)
}

fn not_yet_defined(what: &str) -> Error {
    let message = format!("{what} is not yet defined in this session");
    Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
}
