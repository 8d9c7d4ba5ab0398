//! The catalogs of what does not exist here: grants, inheritance, policies, publications, extended
//! statistics and triggers. psql reads them to describe a table or a role, and they are always empty.

use super::CatalogTable;
use crate::sql::interface::ColumnDefs;
use crate::sql::types::Type::{self, Bool, Char, Int2, Int4, Name, Oid, Text};

const fn empty(name: &'static str, columns: ColumnDefs) -> CatalogTable {
    CatalogTable { name, columns, rows: |_, _| Ok(()) }
}

#[rustfmt::skip]
pub(super) const TABLES: &[CatalogTable] = &[
    empty("pg_auth_members", &[("roleid", Oid), ("member", Oid)]),
    empty("pg_parameter_acl", &[("parname", Text), ("paracl", Type::TEXT_ARRAY)]),
    empty("pg_inherits", &[
        ("inhrelid", Oid), ("inhparent", Oid), ("inhseqno", Int4), ("inhdetachpending", Bool),
    ]),
    empty("pg_policy", &[
        ("polname", Name), ("polrelid", Oid), ("polcmd", Char), ("polpermissive", Bool),
        ("polroles", Type::OID_ARRAY), ("polqual", Text), ("polwithcheck", Text),
    ]),
    empty("pg_publication", &[("oid", Oid), ("pubname", Name), ("puballtables", Bool)]),
    empty("pg_publication_namespace", &[("pnpubid", Oid), ("pnnspid", Oid)]),
    empty("pg_publication_rel", &[
        ("prpubid", Oid), ("prrelid", Oid), ("prqual", Text), ("prattrs", Type::INT2_ARRAY),
    ]),
    empty("pg_statistic_ext", &[
        ("oid", Oid), ("stxrelid", Oid), ("stxname", Name), ("stxnamespace", Oid),
        ("stxstattarget", Int2), ("stxkind", Type::CHAR_ARRAY),
    ]),
    empty("pg_trigger", &[
        ("oid", Oid), ("tgrelid", Oid), ("tgparentid", Oid), ("tgname", Name), ("tgenabled", Char),
        ("tgisinternal", Bool),
    ]),
];
