//! What SQL knows about a table beyond what storage does, and how tables are opened.

use std::rc::Rc;

use super::syntax::ast;
use super::types::Type;
use super::{Role, Session, pg_catalog};
use crate::error::{Error, Result, SqlState};
use crate::storage::{Table, TableLockMode};

const META_VERSION: u8 = 1;

pub struct Relation {
    pub table: Rc<Table>,
    /// A role's oid.
    pub owner: u32,
    /// Whether the table is the server's own, which SQL may read but not change.
    pub system: bool,
    pub columns: Rc<[ColumnDef]>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnDef {
    pub name: String,
    pub ty: Type,
    pub not_null: bool,
    pub default: ColumnDefault,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnDefault {
    Null,
    Serial,
    /// As it was written.
    Expression(String),
}

/// Why a statement opens a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    Vacuum,
    Index,
    /// ALTER, DROP or TRUNCATE.
    Redefine,
}

impl Use {
    pub fn lock_mode(self) -> TableLockMode {
        match self {
            Self::Read => TableLockMode::Read,
            Self::Write => TableLockMode::Write,
            Self::Vacuum => TableLockMode::Vacuum,
            Self::Index => TableLockMode::Define,
            Self::Redefine => TableLockMode::Exclusive,
        }
    }
}

impl ColumnDef {
    pub fn plain(name: &str, ty: Type) -> Self {
        Self { name: name.to_owned(), ty, not_null: false, default: ColumnDefault::Null }
    }
}

pub fn resolve_type(name: &ast::TypeName) -> Result<Type> {
    Type::named(name).map_err(|error| name.at.mark(error))
}

/// The bytes that storage keeps for us with a table. `design/sql.md` gives the layout.
pub fn encode_meta(owner: u32, system: bool, columns: &[ColumnDef]) -> Vec<u8> {
    let mut meta = vec![META_VERSION, system.into()];
    meta.extend(owner.to_le_bytes());
    for column in columns {
        let (tag, default) = match &column.default {
            ColumnDefault::Null => (0, ""),
            ColumnDefault::Serial => (1, ""),
            ColumnDefault::Expression(text) => (2, text.as_str()),
        };
        meta.extend(column.ty.oid().to_le_bytes());
        meta.extend(column.ty.typmod().to_le_bytes());
        meta.extend([column.not_null.into(), tag]);
        for text in [&column.name, default] {
            meta.extend(text.bytes().chain([0]));
        }
    }
    meta
}

fn decode_meta(mut meta: &[u8]) -> Option<(u32, bool, Vec<ColumnDef>)> {
    fn take<const N: usize>(meta: &mut &[u8]) -> Option<[u8; N]> {
        meta.split_off(..N)?.try_into().ok()
    }
    fn take_text(meta: &mut &[u8]) -> Option<String> {
        let text = meta.split_off(..=meta.iter().position(|&byte| byte == 0)?)?;
        String::from_utf8(text[..text.len() - 1].to_vec()).ok()
    }
    let [META_VERSION, system] = take(&mut meta)? else { return None };
    let owner = u32::from_le_bytes(take(&mut meta)?);
    let mut columns = Vec::new();
    while !meta.is_empty() {
        let ty = Type::from_oid(u32::from_le_bytes(take(&mut meta)?))?;
        let ty = ty.with_typmod(i32::from_le_bytes(take(&mut meta)?));
        let [not_null, tag] = take(&mut meta)?;
        let (name, default) = (take_text(&mut meta)?, take_text(&mut meta)?);
        let default = match tag {
            0 => ColumnDefault::Null,
            1 => ColumnDefault::Serial,
            2 => ColumnDefault::Expression(default),
            _ => return None,
        };
        columns.push(ColumnDef { name, ty, not_null: not_null != 0, default });
    }
    Some((owner, system != 0, columns))
}

impl Relation {
    pub fn decode(table: Rc<Table>) -> Result<Self> {
        let Some((owner, system, columns)) = decode_meta(&table.meta) else {
            let message = format!("the definition of table \"{}\" is unreadable", table.name);
            return Err(Error::new(SqlState::DATA_CORRUPTED, message));
        };
        Ok(Self { table, owner, system, columns: columns.into() })
    }

    pub fn name(&self) -> &str {
        &self.table.name
    }

    fn schema(&self) -> &'static str {
        if self.system { "pg_catalog" } else { "public" }
    }

    /// The position of a column that a statement assigns to.
    pub fn column(&self, name: &ast::Ident) -> Result<usize> {
        self.columns.iter().position(|column| column.name == name.text).ok_or_else(|| {
            let message =
                format!("column \"{}\" of relation \"{}\" does not exist", name.text, self.name());
            name.at.error(SqlState::UNDEFINED_COLUMN, message)
        })
    }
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
    let is_owner = decode_meta(&table.meta).is_some_and(|(owner, ..)| owner == role.oid);
    if is_owner || role.superuser { Ok(()) } else { Err(permission_denied(&table.name)) }
}

pub fn is_user_table(table: &Table) -> bool {
    decode_meta(&table.meta).is_some_and(|(_, system, _)| !system)
}

impl Session {
    /// Every table, with no lock taken.
    pub fn relations(&self) -> Result<Vec<Rc<Relation>>> {
        let tables = self.storage().catalog().tables()?.into_iter();
        tables.map(|table| Relation::decode(table).map(Rc::new)).collect()
    }

    /// Locks a table until the transaction ends, if this role may use it.
    pub(super) fn open_relation(&self, name: &ast::Name, purpose: Use) -> Result<Rc<Relation>> {
        self.find_relation(name, purpose)?.ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist"))
        })
    }

    pub(super) fn find_relation(
        &self,
        name: &ast::Name,
        purpose: Use,
    ) -> Result<Option<Rc<Relation>>> {
        if name.name.starts_with("pg_")
            && name.may_be_in("pg_catalog")
            && pg_catalog::builtin_oid(self, &name.name).is_some()
        {
            return Err(system_catalog(&name.name));
        }
        // Queueing for a strong lock holds up the table's owner, so a stranger must not get that far.
        if !matches!(purpose, Use::Read | Use::Write)
            && let Some(table) = self.storage().catalog().table_with_name(&name.name)?
            && table.name == name.name
        {
            self.check_access(&Relation::decode(table)?, purpose)?;
        }
        let Some(table) = self.storage().catalog().open_table(&name.name, purpose.lock_mode())?
        else {
            return self.refuse_index(name).map(|()| None);
        };
        let relation = self.decoded(table)?;
        let is_hidden = name.schema.is_none() && !relation.system && !self.host().searches_public();
        if is_hidden || !name.may_be_in(relation.schema()) {
            return Ok(None);
        }
        self.check_access(&relation, purpose)?;
        Ok(Some(relation))
    }

    fn refuse_index(&self, name: &ast::Name) -> Result<()> {
        if name.may_be_in("public") && self.table_of_index(&name.name)?.is_some() {
            return Err(Error::new(
                SqlState::WRONG_OBJECT_TYPE,
                format!("\"{}\" is not a table", name.name),
            )
            .with_detail("It is an index."));
        }
        Ok(())
    }

    pub(super) fn table_of_index(&self, index: &str) -> Result<Option<Rc<Table>>> {
        let table = self.storage().catalog().table_with_name(index)?;
        Ok(table.filter(|table| table.indexes.iter().any(|known| known.name == index)))
    }

    /// Decodes a definition once for as long as storage hands out the same one.
    fn decoded(&self, table: Rc<Table>) -> Result<Rc<Relation>> {
        const CACHED: usize = 32;
        let mut recent = self.recent_relations.borrow_mut();
        if let Some(known) = recent.iter().find(|known| Rc::ptr_eq(&known.table, &table)) {
            return Ok(known.clone());
        }
        recent.truncate(CACHED - 1);
        recent.push_front(Rc::new(Relation::decode(table)?));
        Ok(recent[0].clone())
    }

    pub(super) fn check_access(&self, relation: &Relation, purpose: Use) -> Result<()> {
        if relation.system && !matches!(purpose, Use::Read | Use::Vacuum) {
            return Err(system_catalog(relation.name()));
        }
        if relation.owner == self.role_oid() || self.caller()?.superuser {
            return Ok(());
        }
        Err(permission_denied(relation.name()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn definitions_round_trip_and_a_cut_column_is_refused() {
        let columns = [
            ColumnDef {
                not_null: true,
                default: ColumnDefault::Serial,
                ..ColumnDef::plain("id", Type::Int4)
            },
            ColumnDef {
                default: ColumnDefault::Expression("'é'".into()),
                ..ColumnDef::plain("Näme", Type::Varchar(Some(7)))
            },
        ];
        let meta = encode_meta(42, false, &columns);
        assert_eq!(decode_meta(&meta), Some((42, false, columns.to_vec())));
        for length in encode_meta(42, false, &columns[..1]).len() + 1..meta.len() {
            assert_eq!(decode_meta(&meta[..length]), None);
        }
    }
}
