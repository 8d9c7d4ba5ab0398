//! The catalogs of the database as a whole: its schemas, roles, types and the like.

use super::CatalogTable;
use crate::sql::roles::{FIRST_SUPERUSER, all_roles};
use crate::sql::syntax::ast::Collation;
use crate::sql::types::Type::{self, Bool, Char, Int2, Int4, Name, Oid, Text};
use crate::sql::types::{CATALOG_SCHEMA, SCHEMAS, Value};

pub(super) const HEAP: u32 = 2;
pub(super) const BTREE: u32 = 403;
pub(super) const UTF8: i64 = 6;
const DATABASE: u32 = 5;

pub(super) const TABLES: &[CatalogTable] = &[
    catalog_table!(pg_database, |_| for name in ["postgres"], {
        oid: Oid => DATABASE,
        datname: Name => name,
        datdba: Oid => FIRST_SUPERUSER,
        encoding: Int4 => UTF8,
        datlocprovider: Char => "c",
        datcollate: Text => "C",
        datctype: Text => "C",
        datlocale: Text => Value::Null,
        // The name of `datlocale` before PostgreSQL 17, which psql 15 and 16 ask for.
        daticulocale: Text => Value::Null,
        daticurules: Text => Value::Null,
        datacl: Type::TEXT_ARRAY => Value::Null,
    }),
    catalog_table!(pg_namespace, |_| for (oid, name) in SCHEMAS, {
        oid: Oid => oid,
        nspname: Name => name,
        nspowner: Oid => FIRST_SUPERUSER,
    }),
    catalog_table!(pg_roles, |relations| for role in all_roles(&relations.storage)?, {
        rolname: Name => role.name,
        rolsuper: Bool => role.superuser,
        rolinherit: Bool => true,
        rolcreaterole: Bool => role.superuser,
        rolcreatedb: Bool => false,
        rolcanlogin: Bool => role.can_login,
        rolreplication: Bool => false,
        rolconnlimit: Int4 => -1,
        rolvaliduntil: Type::TIMESTAMPTZ => Value::Null,
        rolbypassrls: Bool => false,
        oid: Oid => role.oid,
    }),
    catalog_table!(pg_am, |_| for (oid, name, kind) in [(HEAP, "heap", "t"), (BTREE, "btree", "i")], {
        oid: Oid => oid,
        amname: Name => name,
        amtype: Char => kind,
    }),
    catalog_table!(pg_collation, |_| for collation in Collation::ALL, {
        oid: Oid => collation.oid(),
        collname: Name => collation.name(),
        collnamespace: Oid => CATALOG_SCHEMA,
    }),
    catalog_table!(pg_type, |_| for ty in Type::with_arrays(), {
        oid: Oid => ty.oid(),
        typname: Name => format!("{}{}", ty.element().map_or("", |_| "_"), ty.short_name()),
        typnamespace: Oid => CATALOG_SCHEMA,
        typlen: Int2 => ty.size(),
        typtype: Char => if matches!(ty, Type::Void | Type::Unknown) { "p" } else { "b" },
        typdelim: Char => ",",
        typelem: Oid => ty.element().map_or(0, Type::oid),
        typarray: Oid => ty.array().map_or(0, Type::oid),
        typcollation: Oid => collation_of(ty),
    }),
];

pub(super) fn collation_of(ty: Type) -> u32 {
    match ty.element().unwrap_or(ty) {
        Name => Collation::C.oid(),
        other if other.is_collatable() => Collation::Default.oid(),
        _ => 0,
    }
}
