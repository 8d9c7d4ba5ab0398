//! Finding, locking and redefining relations, with the rights of a session's role.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use super::{Relation, RelationDefinition, Use, not_a_sequence, not_a_table};
use crate::error::{Error, Result, SqlState};
use crate::sql::roles::{Role, SessionRole};
use crate::sql::syntax::ast::Name;
use crate::sql::types::{RelationNames, quote_identifier};
use crate::sql::{Server, pg_catalog};
use crate::storage::{StorageHandle, Table, TableId};

pub struct Relations {
    pub storage: Rc<StorageHandle>,
    pub server: Rc<dyn Server>,
    pub role: Rc<SessionRole>,
    /// The definitions that were decoded last, newest first.
    recent: RefCell<VecDeque<Rc<Relation>>>,
}

pub fn undefined_relation(name: &Name) -> Error {
    Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist"))
}

fn system_catalog(name: &str) -> Error {
    let message = format!("permission denied: \"{name}\" is a system catalog");
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}

fn permission_denied(table: &str) -> Error {
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, format!("permission denied for table {table}"))
        .with_hint("Only a table's owner and superusers can use it.")
}

/// Fails unless `role` may read `table`.
pub fn check_access(table: &Table, role: &Role) -> Result<()> {
    let is_owner =
        RelationDefinition::decode(&table.meta).is_some_and(|known| known.owner == role.oid);
    if is_owner || role.superuser { Ok(()) } else { Err(permission_denied(&table.name)) }
}

impl Relations {
    pub fn new(storage: Rc<StorageHandle>, server: Rc<dyn Server>, role: Rc<SessionRole>) -> Self {
        Self { storage, server, role, recent: RefCell::default() }
    }

    /// Every table and sequence, with no lock taken.
    pub fn all(&self) -> Result<Vec<Rc<Relation>>> {
        let tables = self.storage.catalog().tables()?.into_iter();
        tables.map(|table| Relation::decode(table).map(Rc::new)).collect()
    }

    /// Locks a table until the transaction ends, if this role may use it.
    pub fn open(&self, name: &Name, purpose: Use) -> Result<Rc<Relation>> {
        self.find(name, purpose)?.ok_or_else(|| undefined_relation(name))
    }

    /// As [`Self::open`], but not a sequence.
    pub fn open_table(&self, name: &Name, purpose: Use) -> Result<Rc<Relation>> {
        let relation = self.open(name, purpose)?;
        relation.require_table().map(|()| relation)
    }

    pub fn find(&self, name: &Name, purpose: Use) -> Result<Option<Rc<Relation>>> {
        if name.name.starts_with("pg_")
            && name.may_be_in("pg_catalog")
            && pg_catalog::builtin_oid(&*self.server, &name.name).is_some()
        {
            return Err(system_catalog(&name.name));
        }
        // Queueing for a strong lock holds up the table's owner, so a stranger must not get that far.
        if !matches!(purpose, Use::Read | Use::Write)
            && let Some(table) = self.storage.catalog().table_with_name(&name.name)?
            && table.name == name.name
        {
            self.check_access(&Relation::decode(table)?, purpose)?;
        }
        let Some(table) = self.storage.catalog().open_table(&name.name, purpose.lock_mode())?
        else {
            return self.refuse_index(name).map(|()| None);
        };
        let relation = self.decoded(table)?;
        if !self.is_named_by(name.schema.as_deref(), relation.schema()) {
            return Ok(None);
        }
        self.check_access(&relation, purpose)?;
        Ok(Some(relation))
    }

    /// Whether a name that is written with the schema `given` can mean a relation in `schema`.
    fn is_named_by(&self, given: Option<&str>, schema: &str) -> bool {
        given.map_or_else(|| self.server.search_path().includes(schema), |given| given == schema)
    }

    /// Locks a relation until the transaction ends, whoever owns it.
    pub fn lock(&self, id: TableId, purpose: Use) -> Result<Option<Rc<Relation>>> {
        let table = self.storage.catalog().open_table_by_id(id, purpose.lock_mode())?;
        table.map(|table| self.decoded(table)).transpose()
    }

    /// Takes no lock.
    pub fn with_id(&self, id: TableId) -> Result<Option<Rc<Relation>>> {
        let table = self.storage.catalog().table_with_id(id)?.filter(|table| table.id == id);
        table.map(|table| self.decoded(table)).transpose()
    }

    fn refuse_index(&self, name: &Name) -> Result<()> {
        if self.is_named_by(name.schema.as_deref(), "public")
            && self.table_of_index(&name.name)?.is_some()
        {
            return Err(not_a_table(&name.name, "It is an index."));
        }
        Ok(())
    }

    pub fn table_of_index(&self, index: &str) -> Result<Option<Rc<Table>>> {
        let table = self.storage.catalog().table_with_name(index)?;
        Ok(table.filter(|table| table.indexes.iter().any(|known| known.name == index)))
    }

    /// Decodes a definition once for as long as storage hands out the same one.
    fn decoded(&self, table: Rc<Table>) -> Result<Rc<Relation>> {
        const CACHED: usize = 32;
        let mut recent = self.recent.borrow_mut();
        if let Some(known) = recent.iter().find(|known| Rc::ptr_eq(&known.table, &table)) {
            return Ok(known.clone());
        }
        recent.truncate(CACHED - 1);
        recent.push_front(Rc::new(Relation::decode(table)?));
        Ok(recent[0].clone())
    }

    pub fn check_access(&self, relation: &Relation, purpose: Use) -> Result<()> {
        if relation.system && !matches!(purpose, Use::Read | Use::Vacuum) {
            return Err(system_catalog(relation.name()));
        }
        if relation.owner == self.role.oid() || self.role.current()?.superuser {
            return Ok(());
        }
        Err(permission_denied(relation.name()))
    }

    pub fn open_sequence(&self, id: TableId) -> Result<Rc<Relation>> {
        let Some(relation) = self.lock(id, Use::Read)? else {
            let name = self.relation_name(id).map(|name| quote_identifier(&name).into());
            return Err(not_a_sequence(&name.unwrap_or_else(|| id.to_string())));
        };
        relation.as_sequence()?;
        self.check_access(&relation, Use::Write).map(|()| relation)
    }

    /// Locks the sequences that `table`'s columns own, against all other use.
    pub fn owned_sequences(&self, table: &Relation) -> Result<Vec<Rc<Relation>>> {
        let is_owned = |relation: &Rc<Relation>| {
            let owner = relation.sequence.as_ref().and_then(|sequence| sequence.owned_by);
            owner.is_some_and(|(id, _)| id == table.table.id)
        };
        let locked = table.owned_sequences.iter().map(|&id| self.lock(id, Use::Redefine));
        Ok(locked.collect::<Result<Vec<_>>>()?.into_iter().flatten().filter(is_owned).collect())
    }

    pub fn is_taken(&self, name: &str) -> Result<bool> {
        self.relation_oid(name).map(|oid| oid.is_some())
    }

    /// A name that is taken is an error, unless `if_not_exists`.
    pub fn is_free(&self, name: &str, if_not_exists: bool) -> Result<bool> {
        if !self.is_taken(name)? {
            return Ok(true);
        }
        let message = format!("relation \"{name}\" already exists");
        let error = Error::new(SqlState::DUPLICATE_TABLE, message);
        self.server.skip_or_fail(if_not_exists, error).map(|()| false)
    }

    pub fn may_create(&self, name: &Name, if_not_exists: bool) -> Result<bool> {
        let message = match name.schema.as_deref().or(self.server.search_path().current()) {
            None => "no schema has been selected to create in".into(),
            Some("public") => return self.is_free(&name.name, if_not_exists),
            Some("pg_catalog") => {
                let message = format!("permission denied to create \"{name}\"");
                return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
            }
            Some(schema) => format!("schema \"{schema}\" does not exist"),
        };
        Err(name.at.error(SqlState::INVALID_SCHEMA_NAME, message))
    }

    pub fn create(&self, name: &str, definition: &RelationDefinition) -> Result<Rc<Relation>> {
        self.decoded(self.storage.catalog().create_table(name, definition.encode())?)
    }

    /// The present definition of a relation that cannot have been dropped, under an exclusive lock.
    pub fn reopen(&self, id: TableId) -> Result<Rc<Relation>> {
        self.lock(id, Use::Redefine)?.ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_TABLE, format!("relation with OID {id} does not exist"))
        })
    }

    /// Applies `change` to a relation's present definition.
    pub fn redefine(
        &self,
        id: TableId,
        change: impl FnOnce(&mut RelationDefinition),
    ) -> Result<()> {
        let relation = self.reopen(id)?;
        let mut definition = relation.definition.clone();
        change(&mut definition);
        if definition != relation.definition {
            self.storage.catalog().set_table_meta(&relation.table, definition.encode())?;
        }
        Ok(())
    }

    /// `ids` without those that have been dropped, and with `new`.
    pub fn linked(&self, ids: &[TableId], new: TableId) -> Result<Vec<TableId>> {
        let mut kept = Vec::with_capacity(ids.len() + 1);
        for &id in ids.iter().filter(|&&id| id != new) {
            kept.extend(self.storage.catalog().table_with_id(id)?.map(|_| id));
        }
        kept.push(new);
        kept.sort_unstable();
        Ok(kept)
    }
}

impl RelationNames for Relations {
    fn relation_oid(&self, name: &str) -> Result<Option<u32>> {
        if let Some(oid) = pg_catalog::builtin_oid(&*self.server, name) {
            return Ok(Some(oid));
        }
        let Some(table) = self.storage.catalog().table_with_name(name)? else { return Ok(None) };
        Ok(oids_and_names(&table).find(|known| known.1 == name).map(|known| known.0))
    }

    fn relation_name(&self, oid: u32) -> Option<String> {
        if let Some(name) = pg_catalog::builtin_name(&*self.server, oid) {
            return Some(name.to_owned());
        }
        let table = self.storage.catalog().table_with_id(oid).ok()??;
        oids_and_names(&table).find(|known| known.0 == oid).map(|known| known.1.to_owned())
    }

    fn is_found_in(&self, given: Option<&str>, oid: u32) -> bool {
        let table = self.storage.catalog().table_with_id(oid).ok().flatten();
        let relation = table.and_then(|table| self.decoded(table).ok());
        self.is_named_by(given, relation.map_or("pg_catalog", |relation| relation.schema()))
    }
}

/// Those of the table and of its indexes.
fn oids_and_names(table: &Table) -> impl Iterator<Item = (u32, &str)> {
    let indexes = table.indexes.iter().map(|index| (index.id, index.name.as_str()));
    indexes.chain([(table.id, table.name.as_str())])
}
