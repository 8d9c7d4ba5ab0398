//! Roles, which are the rows of the system table `pg_authid`.

use std::cell::RefCell;
use std::rc::Rc;

use super::relation::{ColumnDef, RelationDefinition};
use super::types::{Type, Value};
use crate::error::{Error, Result, SqlState};
use crate::storage::{
    self, IndexColumn, IndexDefinition, ModifyResult, RowId, StorageHandle, Table, TableLockMode,
};

const TABLE: &str = "pg_authid";

const COLUMNS: [(&str, Type); 5] = [
    ("oid", Type::Oid),
    ("rolname", Type::Name),
    ("rolsuper", Type::Bool),
    ("rolcanlogin", Type::Bool),
    ("rolpassword", Type::Text),
];

/// The first superuser's oid, as in PostgreSQL.
pub const FIRST_SUPERUSER: u32 = 10;

/// Later roles count up from here. No oid is used twice.
const LAST_RESERVED_OID: i64 = 16383;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Role {
    pub oid: u32,
    pub name: String,
    pub superuser: bool,
    pub can_login: bool,
    pub verifier: Option<String>,
}

impl Role {
    fn encode(&self) -> Result<Vec<Option<Vec<u8>>>> {
        let values: [Value; 5] = [
            self.oid.into(),
            self.name.as_str().into(),
            self.superuser.into(),
            self.can_login.into(),
            self.verifier.as_deref().into(),
        ];
        let field = |(value, (_, ty)): (&Value, (&str, Type))| {
            let mut bytes = Vec::new();
            (!value.is_null()).then(|| ty.encode(value, &mut bytes).map(|()| bytes)).transpose()
        };
        values.iter().zip(COLUMNS).map(field).collect()
    }

    fn decode(row: &storage::Row) -> Result<Self> {
        let value =
            |at: usize| row.field(at).map_or(Ok(Value::Null), |bytes| COLUMNS[at].1.decode(bytes));
        Ok(Self {
            oid: value(0)?.as_int().unwrap_or_default() as u32,
            name: value(1)?.as_str().unwrap_or_default().to_owned(),
            superuser: value(2)?.as_bool() == Some(true),
            can_login: value(3)?.as_bool() == Some(true),
            verifier: value(4)?.as_str().map(str::to_owned),
        })
    }
}

/// The open table of roles.
pub struct Roles<'a> {
    storage: &'a StorageHandle,
    table: Rc<Table>,
}

impl<'a> Roles<'a> {
    pub fn open(storage: &'a StorageHandle, mode: TableLockMode) -> Result<Self> {
        let missing = || Error::new(SqlState::DATA_CORRUPTED, format!("table {TABLE} is missing"));
        Ok(Self { storage, table: storage.catalog().open_table(TABLE, mode)?.ok_or_else(missing)? })
    }

    /// Calls `visit` on each role until it returns something.
    fn search<T>(
        &self,
        mut visit: impl FnMut(RowId, Role) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let snapshot = self.storage.transaction().current_snapshot();
        let mut cursor = self.storage.table(&self.table).scan(&snapshot);
        while let Some(row) = cursor.next(self.storage.transaction())? {
            if let Some(found) = visit(row.id(), Role::decode(&row)?)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub fn find(&self, wanted: impl Fn(&Role) -> bool) -> Result<Option<Role>> {
        self.search(|_, role| Ok(Some(role).filter(&wanted)))
    }

    pub fn next_oid(&self) -> Result<u32> {
        u32::try_from(LAST_RESERVED_OID + self.storage.sequences(&self.table).next_value(0)?)
            .map_err(|_| Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "role oids are used up"))
    }

    pub fn insert(&self, role: &Role) -> Result<()> {
        self.storage
            .table(&self.table)
            .insert(role.encode()?.iter().map(Option::as_deref))
            .map(drop)
    }

    /// Replaces a role with what `change` returns, or deletes it if that is `None`. Returns whether
    /// the role existed.
    pub fn change(
        &self,
        name: &str,
        change: impl Fn(Role) -> Result<Option<Role>>,
    ) -> Result<bool> {
        let changed = self.search(|mut id, mut role| {
            while role.name == name {
                let outcome = match change(role)? {
                    Some(new) => self
                        .storage
                        .table(&self.table)
                        .update(id, new.encode()?.iter().map(Option::as_deref))?,
                    None => self.storage.table(&self.table).delete(id)?,
                };
                match outcome {
                    ModifyResult::Done => return Ok(Some(())),
                    ModifyResult::Gone => break,
                    ModifyResult::Changed(newest) => {
                        (id, role) = (newest.id(), Role::decode(&newest)?)
                    }
                }
            }
            Ok(None)
        })?;
        Ok(changed.is_some())
    }
}

/// The role that a session has logged in as.
pub struct SessionRole {
    storage: Rc<StorageHandle>,
    at_login: Role,
    /// As it is now, once this statement has looked.
    current: RefCell<Option<Rc<Role>>>,
}

impl SessionRole {
    pub fn new(storage: Rc<StorageHandle>, at_login: Role) -> Self {
        Self { storage, at_login, current: RefCell::default() }
    }

    pub fn oid(&self) -> u32 {
        self.at_login.oid
    }

    pub fn name(&self) -> &str {
        &self.at_login.name
    }

    /// The session's role as the catalog has it now, so that ALTER ROLE and DROP ROLE reach open
    /// sessions. A role that works on its own tables never needs this.
    pub fn current(&self) -> Result<Rc<Role>> {
        if let Some(current) = &*self.current.borrow() {
            return Ok(current.clone());
        }
        let dropped = || Role { superuser: false, can_login: false, ..self.at_login.clone() };
        let current = match self.at_login.oid {
            // It cannot lose its rights. Not reading a page for it keeps the monitoring views
            // within reach when the pool or the disk is in trouble.
            FIRST_SUPERUSER => self.at_login.clone(),
            oid => {
                let roles = Roles::open(&self.storage, TableLockMode::Read)?;
                roles.find(|role| role.oid == oid)?.unwrap_or_else(dropped)
            }
        };
        Ok(self.current.borrow_mut().insert(Rc::new(current)).clone())
    }

    pub fn forget(&self) {
        self.current.take();
    }

    /// `action` completes "permission denied to".
    pub fn require_superuser(&self, action: &str) -> Result<()> {
        if self.current()?.superuser {
            return Ok(());
        }
        Err(Error::needs_superuser(format_args!("to {action}")))
    }
}

pub fn all_roles(storage: &StorageHandle) -> Result<Vec<Role>> {
    let mut roles = Vec::new();
    Roles::open(storage, TableLockMode::Read)?.search(|_, role| {
        roles.push(role);
        Ok(None::<()>)
    })?;
    Ok(roles)
}

pub fn undefined_role(name: &str) -> Error {
    Error::new(SqlState::UNDEFINED_OBJECT, format!("role \"{name}\" does not exist"))
}

fn in_own_transaction<T>(storage: &StorageHandle, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let result = work().inspect_err(|_| storage.transaction().abort())?;
    storage.transaction().commit(true).map(|()| result)
}

/// Creates the table of roles and the first superuser, unless they exist.
pub fn bootstrap(storage: &StorageHandle) -> Result<()> {
    in_own_transaction(storage, || {
        if storage.catalog().open_table(TABLE, TableLockMode::Read)?.is_some() {
            return Ok(());
        }
        let columns = COLUMNS.map(|(name, ty)| ColumnDef::plain(name, ty)).into();
        let definition = RelationDefinition {
            owner: FIRST_SUPERUSER,
            system: true,
            columns,
            ..Default::default()
        };
        let table = storage.catalog().create_table(TABLE, definition.encode())?;
        let by_name = IndexDefinition {
            name: format!("{TABLE}_rolname_index"),
            unique: true,
            primary: false,
            columns: vec![IndexColumn { column: 1, form: Type::Name.key_form() }],
        };
        let roles = Roles { storage, table: storage.catalog().create_index(&table, by_name)? };
        let name = "postgres".to_owned();
        roles.insert(&Role {
            oid: FIRST_SUPERUSER,
            name,
            superuser: true,
            can_login: true,
            verifier: None,
        })
    })
}

/// Looks a role up in a transaction of its own.
pub fn find_role(storage: &StorageHandle, name: &str) -> Result<Option<Role>> {
    in_own_transaction(storage, || {
        Roles::open(storage, TableLockMode::Read)?.find(|role| role.name == name)
    })
}

/// Sets a role's password in a transaction of its own.
pub fn set_verifier(storage: &StorageHandle, name: &str, verifier: &str) -> Result<()> {
    in_own_transaction(storage, || {
        let change = |role| Ok(Some(Role { verifier: Some(verifier.to_owned()), ..role }));
        let found = Roles::open(storage, TableLockMode::Write)?.change(name, change)?;
        if found { Ok(()) } else { Err(undefined_role(name)) }
    })
}
