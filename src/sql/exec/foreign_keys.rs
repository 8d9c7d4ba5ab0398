//! Enforces foreign keys at the end of a statement. `design/schema.md` says why that is safe
//! beside other writers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::iter::zip;
use std::rc::Rc;

use super::reference::Reference;
use super::{ExecState, Executor, RowBuffer, RowQueue};
use crate::error::Result;
use crate::sql::plan::BoundTarget;
use crate::sql::relation::{Relation, Use};
use crate::sql::syntax::ast::ReferentialAction::{self, *};
use crate::sql::types::{Cast, Coercion, Value};
use crate::sql::{Session, bind};
use crate::storage::{ModifyResult, Row, TableId};

/// The rows that a statement has written, as far as foreign keys care. Like a sort, the list
/// spills to a file.
///
/// An entry is the table's id, the number of old values, and then the old and the new values of
/// [`Relation::key_columns`]. An insert has no old values, and a delete no new ones.
#[derive(Default)]
pub struct KeyChanges(Option<RowQueue>);

impl KeyChanges {
    pub fn note(
        &mut self,
        executor: &Executor,
        relation: &Relation,
        old: Option<&Row>,
        new: Option<&RowBuffer>,
    ) -> Result<()> {
        let columns = &relation.key_columns;
        let matters = match (old, new) {
            (Some(old), Some(new)) => columns.iter().any(|&at| old.field(at) != new.field(at)),
            (Some(_), None) => !relation.referenced_by.is_empty(),
            (None, _) => !relation.foreign_keys.is_empty(),
        };
        if !matters {
            return Ok(());
        }
        let old_fields = old.iter().flat_map(|row| columns.iter().map(|&at| (at, row.field(at))));
        let new_fields = new.iter().flat_map(|row| columns.iter().map(|&at| (at, row.field(at))));
        let old_count = old.map_or(0, |_| columns.len() as i64);
        let mut entry = vec![relation.table.id.into(), old_count.into()];
        for (at, field) in old_fields.chain(new_fields) {
            entry.push(
                field.map_or(Ok(Value::Null), |field| relation.columns[at].ty.decode(field))?,
            );
        }
        self.0.get_or_insert_with(|| RowQueue::new(executor)).push(executor, &entry)
    }

    /// What a cascade changes is queued behind the rest, so a long chain needs no recursion.
    pub fn enforce(self, session: &Session) -> Result<()> {
        if self.0.is_none() {
            return Ok(());
        }
        let executor = Executor::new(session, ExecState::default());
        let mut enforcer =
            Enforcer { session, changes: self, locked: HashMap::new(), targets: HashMap::new() };
        while let Some(queue) = enforcer.changes.0.take() {
            let mut entries = queue.finish(&executor)?;
            while let Some(entry) = entries.next(&executor)? {
                executor.check_interrupts()?;
                let [Value::Int(table), Value::Int(old_count), ref values @ ..] = entry[..] else {
                    unreachable!("an entry begins with two numbers")
                };
                let (old, new) = values.split_at(old_count as usize);
                let relation = enforcer.open(table as TableId, Use::Write)?;
                enforcer.act_on_children(&relation, old, new)?;
                enforcer.lock_parents(&relation, old, new)?;
            }
        }
        Ok(())
    }
}

struct Enforcer<'a> {
    session: &'a Session,
    changes: KeyChanges,
    /// For each table and position of a foreign key, the values whose parent was locked last.
    locked: HashMap<(TableId, usize), Vec<Value>>,
    /// The checks and defaults of the tables that cascades have updated.
    targets: HashMap<TableId, Rc<BoundTarget>>,
}

/// The values of `columns`, from those of all key columns. `None` if the row did not exist.
fn pick(relation: &Relation, columns: &[usize], values: &[Value]) -> Option<Vec<Value>> {
    let value = |column| values.get(relation.key_columns.binary_search(column).ok()?).cloned();
    columns.iter().map(value).collect()
}

impl Enforcer<'_> {
    fn open(&self, id: TableId, purpose: Use) -> Result<Rc<Relation>> {
        let relation = self.session.relations.lock(id, purpose)?;
        Ok(relation.expect("dropping either table of a foreign key locks both"))
    }

    fn lock_parents(&mut self, child: &Relation, old: &[Value], new: &[Value]) -> Result<()> {
        for (position, key) in child.foreign_keys.iter().enumerate() {
            let Some(values) = pick(child, &key.columns, new) else { break };
            let constraint = (child.table.id, position);
            if pick(child, &key.columns, old).as_ref() == Some(&values)
                || self.locked.get(&constraint) == Some(&values)
            {
                continue;
            }
            let parent = self.open(key.parent, Use::Read)?;
            let reference = Reference::new(self.session, child, key, &parent)?;
            let Some(wanted) = reference.key_of(&values)? else { continue };
            if reference.lock_parent(&wanted)? {
                self.locked.insert(constraint, values);
            } else {
                // A cascade may have changed or deleted the row since.
                reference.claim_children(&wanted, |_| Err(reference.missing_parent(&values)))?;
            }
        }
        Ok(())
    }

    fn act_on_children(&mut self, parent: &Relation, old: &[Value], new: &[Value]) -> Result<()> {
        if old.is_empty() {
            return Ok(());
        }
        for &id in &parent.referenced_by {
            let child = self.open(id, Use::Write)?;
            for key in child.foreign_keys_to(parent) {
                let [old, new] = [old, new].map(|values| pick(parent, &key.parent_columns, values));
                if let Some(old) =
                    old.filter(|old| Some(old) != new.as_ref() && !old.iter().any(Value::is_null))
                {
                    self.locked.clear();
                    self.act(
                        &Reference::new(self.session, &child, key, parent)?,
                        &old,
                        new.as_deref(),
                    )?;
                }
            }
        }
        Ok(())
    }

    /// The parent's key `old` has been deleted, or changed to `new`.
    fn act(&mut self, reference: &Reference, old: &[Value], new: Option<&[Value]>) -> Result<()> {
        let action = if new.is_some() { reference.key.on_update } else { reference.key.on_delete };
        match action {
            Cascade if new.is_none() => self.delete_children(reference, old)?,
            Cascade | SetNull | SetDefault => {
                self.update_children(reference, action, old, new.unwrap_or_default())?
            }
            NoAction | Restrict => {}
        }
        // A default may be the very key that has gone. Another row may have taken over that key.
        if matches!(action, Cascade | SetNull)
            || action != Restrict && new.is_some() && reference.lock_parent(old)?
        {
            return Ok(());
        }
        let table = self.session.storage.table(&reference.child.table);
        reference.claim_children(old, |row| {
            // A child that is being deleted may yet go. If it has been changed, the lock finds its new version.
            let result = match table.keeps_its_keys(row.id())? {
                true => ModifyResult::Done,
                false => table.lock_row_for_update(row.id())?,
            };
            match result {
                ModifyResult::Done => Err(reference.still_referenced(old, action == Restrict)),
                gone_or_changed => Ok(gone_or_changed),
            }
        })
    }

    fn delete_children(&mut self, reference: &Reference, key: &[Value]) -> Result<()> {
        let (executor, child) =
            (Executor::new(self.session, ExecState::default()), reference.child);
        reference.claim_children(key, |row| {
            executor.storage.transaction().check_visible(&child.table, row.id())?;
            executor.delete_row(child, row, &mut self.changes)
        })
    }

    fn update_children(
        &mut self,
        reference: &Reference,
        action: ReferentialAction,
        old: &[Value],
        new: &[Value],
    ) -> Result<()> {
        let (child, columns) = (reference.child, &reference.key.columns);
        let bound = self.target(child.table.id)?;
        let (mut executor, mut buffer) =
            (Executor::for_target(self.session, &bound), RowBuffer::new(child));
        reference.claim_children(old, |row| {
            executor.storage.transaction().check_visible(&child.table, row.id())?;
            buffer.copy_from(row);
            for (at, (&column, from)) in zip(columns, reference.parent_types()).enumerate() {
                let default = bound.target.defaults.iter().find(|default| default.0 == column);
                let value = match (action, default) {
                    (Cascade, _) => {
                        let cast = Cast::find(from, child.columns[column].ty, Coercion::Assignment);
                        cast.expect("the reference has found this cast")
                            .apply(new[at].clone(), self.session)?
                    }
                    (SetDefault, Some((_, default))) => executor.eval(default)?,
                    _ => Value::Null,
                };
                buffer.set(child, column, &value)?;
            }
            executor.update_row(child, &bound.target.checks, row, &buffer, &mut self.changes)
        })
    }

    fn target(&mut self, id: TableId) -> Result<Rc<BoundTarget>> {
        let relation = self.open(id, Use::Write)?;
        Ok(Rc::clone(match self.targets.entry(id) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                new.insert(Rc::new(bind::target(self.session, relation, Vec::new())?))
            }
        }))
    }
}
