//! The catalog tables. Fixed objects have the oids that PostgreSQL gives them.

use super::{CatalogTable, builtins, find};
use crate::error::Result;
use crate::sql::Session;
use crate::sql::roles::FIRST_SUPERUSER;
use crate::sql::types::Type::{self, Bool, Char, Int2, Int4, Name, Oid, Text};
use crate::sql::types::{CATALOG_SCHEMA, PUBLIC_SCHEMA, SCHEMAS, Value};

const HEAP: u32 = 2;
const BTREE: u32 = 403;
const DATABASE: u32 = 5;
pub(super) const UTF8: i64 = 6;

const NULL: Value = Value::Null;

macro_rules! row {
    ($($value:expr),+ $(,)?) => { vec![$(Value::from($value)),+] };
}

pub(super) const ALL: &[CatalogTable] = &[
    crate::sql::dump::TABLE,
    CatalogTable {
        name: "pg_class",
        columns: &[
            ("oid", Oid),
            ("relname", Name),
            ("relnamespace", Oid),
            ("relowner", Oid),
            ("relam", Oid),
            ("relfilenode", Oid),
            ("relhasindex", Bool),
            ("relpersistence", Char),
            ("relkind", Char),
        ],
        rows: classes,
    },
    CatalogTable {
        name: "pg_index",
        columns: &[
            ("indexrelid", Oid),
            ("indrelid", Oid),
            ("indnatts", Int2),
            ("indisunique", Bool),
            ("indisprimary", Bool),
        ],
        rows: indexes,
    },
    CatalogTable {
        name: "pg_attribute",
        columns: &[
            ("attrelid", Oid),
            ("attname", Name),
            ("atttypid", Oid),
            ("attnum", Int2),
            ("atttypmod", Int4),
            ("attnotnull", Bool),
        ],
        rows: attributes,
    },
    CatalogTable {
        name: "pg_namespace",
        columns: &[("oid", Oid), ("nspname", Name), ("nspowner", Oid)],
        rows: |_| Ok(SCHEMAS.map(|(oid, name)| row![oid, name, FIRST_SUPERUSER]).into()),
    },
    CatalogTable {
        name: "pg_am",
        columns: &[("oid", Oid), ("amname", Name), ("amtype", Char)],
        rows: |_| Ok(vec![row![HEAP, "heap", "t"], row![BTREE, "btree", "i"]]),
    },
    CatalogTable {
        name: "pg_database",
        columns: &[
            ("oid", Oid),
            ("datname", Name),
            ("datdba", Oid),
            ("encoding", Int4),
            ("datlocprovider", Char),
            ("datcollate", Text),
            ("datctype", Text),
            ("datlocale", Text),
            // The name of `datlocale` before PostgreSQL 17, which psql 15 and 16 ask for.
            ("daticulocale", Text),
            ("daticurules", Text),
            ("datacl", Type::TEXT_ARRAY),
        ],
        rows: |_| {
            let owner = FIRST_SUPERUSER;
            Ok(vec![row![DATABASE, "postgres", owner, UTF8, "c", "C", "C", NULL, NULL, NULL, NULL]])
        },
    },
    CatalogTable {
        name: "pg_roles",
        columns: &[
            ("rolname", Name),
            ("rolsuper", Bool),
            ("rolinherit", Bool),
            ("rolcreaterole", Bool),
            ("rolcreatedb", Bool),
            ("rolcanlogin", Bool),
            ("rolreplication", Bool),
            ("rolconnlimit", Int4),
            ("rolvaliduntil", Type::TIMESTAMPTZ),
            ("rolbypassrls", Bool),
            ("oid", Oid),
        ],
        rows: roles,
    },
    // There is no GRANT, so these two are always empty.
    CatalogTable {
        name: "pg_auth_members",
        columns: &[("roleid", Oid), ("member", Oid)],
        rows: |_| Ok(Vec::new()),
    },
    CatalogTable {
        name: "pg_parameter_acl",
        columns: &[("parname", Text), ("paracl", Type::TEXT_ARRAY)],
        rows: |_| Ok(Vec::new()),
    },
];

fn classes(session: &Session) -> Result<Vec<Vec<Value>>> {
    let mut rows = Vec::new();
    for (oid, name) in builtins(session) {
        let kind = if find(name).is_some() { "r" } else { "v" };
        rows.push(row![oid, name, CATALOG_SCHEMA, FIRST_SUPERUSER, 0, 0, false, "p", kind]);
    }
    for relation in session.relations()? {
        let (table, owner) = (&relation.table, relation.owner);
        let schema = if relation.system { CATALOG_SCHEMA } else { PUBLIC_SCHEMA };
        let (name, indexed) = (table.name.as_str(), !table.indexes.is_empty());
        let (method, kind) = if relation.sequence.is_some() { (0, "S") } else { (HEAP, "r") };
        rows.push(row![table.id, name, schema, owner, method, table.file().0, indexed, "p", kind]);
        for index in &table.indexes {
            let name = index.name.as_str();
            rows.push(row![index.id, name, schema, owner, BTREE, index.file().0, false, "p", "i"]);
        }
    }
    Ok(rows)
}

fn indexes(session: &Session) -> Result<Vec<Vec<Value>>> {
    let mut rows = Vec::new();
    for table in session.storage().catalog().tables()? {
        for index in &table.indexes {
            let width = index.columns.len() as i64;
            rows.push(row![index.id, table.id, width, index.unique, index.primary]);
        }
    }
    Ok(rows)
}

/// The columns of stored tables.
fn attributes(session: &Session) -> Result<Vec<Vec<Value>>> {
    let mut rows = Vec::new();
    for relation in session.relations()? {
        for (number, column) in (1i64..).zip(relation.columns.iter()) {
            let (table, name, ty) = (relation.table.id, column.name.as_str(), column.ty);
            rows.push(row![table, name, ty.oid(), number, ty.typmod(), column.not_null]);
        }
    }
    Ok(rows)
}

fn roles(session: &Session) -> Result<Vec<Vec<Value>>> {
    let rows = session.roles()?.into_iter().map(|role| {
        let (superuser, login) = (role.superuser, role.can_login);
        row![role.name, superuser, true, superuser, false, login, false, -1, NULL, false, role.oid]
    });
    Ok(rows.collect())
}
