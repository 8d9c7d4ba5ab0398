//! Functions that look into the catalog. Those of a relation give NULL if there is no such oid.

use super::builtin_name;
use super::tables::UTF8;
use crate::error::Result;
use crate::sql::Session;
use crate::sql::types::Type::{self, Bool, Int4, Int8, Name, Oid, RegClass, Text};
use crate::sql::types::Value;
use crate::storage::FileId;

/// A NULL argument gives NULL without a call.
#[derive(Debug)]
pub struct CatalogFunction {
    pub name: &'static str,
    pub args: &'static [Type],
    pub result: Type,
    pub call: CatalogFunctionBody,
}

type CatalogFunctionBody = fn(&Session, &[Value]) -> Result<Value>;

pub fn functions() -> &'static [CatalogFunction] {
    const fn function(
        name: &'static str,
        args: &'static [Type],
        result: Type,
        call: CatalogFunctionBody,
    ) -> CatalogFunction {
        CatalogFunction { name, args, result, call }
    }
    const ALL: &[CatalogFunction] = &[
        function("pg_relation_size", &[RegClass], Int8, size::<true, false>),
        function("pg_table_size", &[RegClass], Int8, size::<true, false>),
        function("pg_indexes_size", &[RegClass], Int8, size::<false, true>),
        function("pg_total_relation_size", &[RegClass], Int8, size::<true, true>),
        function("pg_relation_filenode", &[RegClass], Oid, |session, args| {
            Ok(files(session, oid(args))?.and_then(|files| files.own.map(|file| file.0)).into())
        }),
        // Both schemas are always on the search path, and no name is in both.
        function("pg_table_is_visible", &[Oid], Bool, |session, args| {
            Ok(files(session, oid(args))?.map(|_| true).into())
        }),
        function("pg_get_userbyid", &[Oid], Name, |session, args| {
            let role = session.roles()?.into_iter().find(|role| role.oid == oid(args));
            Ok(role.map_or_else(|| format!("unknown (OID={})", oid(args)), |role| role.name).into())
        }),
        function("pg_encoding_to_char", &[Int4], Name, |_, args| {
            Ok(if args[0].as_int() == Some(UTF8) { "UTF8" } else { "" }.into())
        }),
        // There is no COMMENT, so nothing has a description.
        function("obj_description", &[Oid, Name], Text, |_, _| Ok(Value::Null)),
        function("shobj_description", &[Oid, Name], Text, |_, _| Ok(Value::Null)),
    ];
    ALL
}

fn oid(args: &[Value]) -> u32 {
    args[0].as_int().unwrap_or_default() as u32
}

/// Where a relation is stored.
#[derive(Default)]
struct Files {
    own: Option<FileId>,
    of_indexes: Vec<FileId>,
}

fn files(session: &Session, oid: u32) -> Result<Option<Files>> {
    if builtin_name(session, oid).is_some() {
        return Ok(Some(Files::default()));
    }
    Ok(session.storage().catalog().table_with_id(oid)?.and_then(|table| {
        if table.id == oid {
            let of_indexes = table.indexes.iter().map(|index| index.file()).collect();
            return Some(Files { own: Some(table.file()), of_indexes });
        }
        let index = table.indexes.iter().find(|index| index.id == oid)?;
        Some(Files { own: Some(index.file()), ..Files::default() })
    }))
}

fn size<const OWN: bool, const INDEXES: bool>(session: &Session, args: &[Value]) -> Result<Value> {
    let Some(files) = files(session, oid(args))? else { return Ok(Value::Null) };
    let own = files.own.into_iter().filter(|_| OWN);
    let counted = own.chain(files.of_indexes.into_iter().filter(|_| INDEXES));
    Ok((counted.map(|file| session.storage().buffers().file_size(file)).sum::<u64>() as i64).into())
}
