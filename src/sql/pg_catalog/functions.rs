//! Functions that look into the catalog. Those of an object give NULL if there is no such oid.

use std::rc::Rc;

use super::builtin_name;
use super::constraints::with_constraint;
use super::database::UTF8;
use crate::error::Result;
use crate::sql::relation::{Commented, Relation, Relations};
use crate::sql::roles::all_roles;
use crate::sql::types::Type::{self, Bool, Int4, Int8, Name, Oid, RegClass, Text};
use crate::sql::types::{RelationNames, Value};
use crate::storage::FileId;

/// A NULL argument gives NULL without a call.
#[derive(Debug)]
pub struct CatalogFunction {
    pub name: &'static str,
    pub args: &'static [Type],
    pub result: Type,
    pub call: CatalogFunctionBody,
}

type CatalogFunctionBody = fn(&Relations, &[Value]) -> Result<Value>;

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
        function("pg_relation_filenode", &[RegClass], Oid, |relations, args| {
            Ok(files(relations, oid(args))?.and_then(|files| files.own.map(|file| file.0)).into())
        }),
        function("pg_table_is_visible", &[Oid], Bool, |relations, args| {
            Ok(files(relations, oid(args))?.map(|_| relations.is_found_in(None, oid(args))).into())
        }),
        function("pg_get_userbyid", &[Oid], Name, |relations, args| {
            let role =
                all_roles(&relations.storage)?.into_iter().find(|role| role.oid == oid(args));
            Ok(role.map_or_else(|| format!("unknown (OID={})", oid(args)), |role| role.name).into())
        }),
        function("current_schema", &[], Name, |relations, _| {
            Ok(relations.server.search_path().current().into())
        }),
        function("current_schemas", &[Bool], Type::TEXT_ARRAY, |relations, args| {
            let path = relations.server.search_path();
            Ok(Value::Array(match args[0].as_bool() {
                Some(true) => path.searched().map(Value::from).collect(),
                _ => path.listed().iter().copied().map(Value::from).collect(),
            }))
        }),
        function("pg_encoding_to_char", &[Int4], Name, |_, args| {
            Ok(if args[0].as_int() == Some(UTF8) { "UTF8" } else { "" }.into())
        }),
        // An expression is stored as its text.
        function("pg_get_expr", &[Text, Oid], Text, |_, args| Ok(args[0].clone())),
        function("pg_get_expr", &[Text, Oid, Bool], Text, |_, args| Ok(args[0].clone())),
        function("pg_get_indexdef", &[Oid], Text, index_definition),
        function("pg_get_indexdef", &[Oid, Int4, Bool], Text, index_definition),
        function("pg_get_constraintdef", &[Oid], Text, constraint_definition),
        function("pg_get_constraintdef", &[Oid, Bool], Text, constraint_definition),
        function("obj_description", &[Oid], Text, description),
        function("obj_description", &[Oid, Name], Text, description),
        function("col_description", &[Oid, Int4], Text, |relations, args| {
            let about = position(&args[1]).map_or(Commented::Relation, Commented::Column);
            Ok(relations.with_id(oid(args))?.and_then(|table| comment(&table, &about)).into())
        }),
        // No role or database has a comment, and there are no triggers, extended statistics or publications.
        function("shobj_description", &[Oid, Name], Text, |_, _| Ok(Value::Null)),
        function("pg_get_triggerdef", &[Oid, Bool], Text, |_, _| Ok(Value::Null)),
        function("pg_get_statisticsobjdef_columns", &[Oid], Text, |_, _| Ok(Value::Null)),
        function("pg_relation_is_publishable", &[RegClass], Bool, |_, _| Ok(false.into())),
    ];
    ALL
}

fn oid(args: &[Value]) -> u32 {
    args[0].as_int().unwrap_or_default() as u32
}

/// Of a column, from its number.
fn position(number: &Value) -> Option<usize> {
    usize::try_from(number.as_int()? - 1).ok()
}

/// The table or sequence that has this oid, or the table whose index has it.
pub(super) fn relation_with(relations: &Relations, oid: u32) -> Result<Option<Rc<Relation>>> {
    let table = relations.storage.catalog().table_with_id(oid)?;
    table.map_or(Ok(None), |table| relations.with_id(table.id))
}

/// The whole statement, or the name of the column whose number is given.
fn index_definition(relations: &Relations, args: &[Value]) -> Result<Value> {
    let definition = |table: Rc<Relation>| {
        let index = table.table.indexes.iter().find(|index| index.id == oid(args))?;
        Some(match args.get(1).and_then(position) {
            Some(at) => table.column_list(index.columns.get(at).map(|key| key.column.into())),
            None => table.index_sql(index),
        })
    };
    Ok(relation_with(relations, oid(args))?.and_then(definition).into())
}

fn constraint_definition(relations: &Relations, args: &[Value]) -> Result<Value> {
    with_constraint(relations, oid(args), |table, constraint| constraint.sql(relations, table))
        .map(Value::from)
}

fn comment(table: &Relation, about: &Commented) -> Option<String> {
    table.comment(about).map(str::to_owned)
}

/// The second argument names the catalog that the oid is from.
fn description(relations: &Relations, args: &[Value]) -> Result<Value> {
    let oid = oid(args);
    Ok(match args.get(1).and_then(Value::as_str).unwrap_or("pg_class") {
        "pg_class" => relation_with(relations, oid)?.and_then(|table| {
            comment(
                &table,
                &if table.table.id == oid { Commented::Relation } else { Commented::Index(oid) },
            )
        }),
        "pg_constraint" => with_constraint(relations, oid, |table, constraint| {
            Ok(comment(table, &Commented::Constraint(constraint.name(table))))
        })?,
        _ => None,
    }
    .into())
}

/// Where a relation is stored.
#[derive(Default)]
struct Files {
    own: Option<FileId>,
    of_indexes: Vec<FileId>,
}

fn files(relations: &Relations, oid: u32) -> Result<Option<Files>> {
    if builtin_name(&*relations.server, oid).is_some() {
        return Ok(Some(Files::default()));
    }
    Ok(relations.storage.catalog().table_with_id(oid)?.and_then(|table| {
        if table.id == oid {
            let of_indexes = table.indexes.iter().map(|index| index.file()).collect();
            return Some(Files { own: Some(table.file()), of_indexes });
        }
        let index = table.indexes.iter().find(|index| index.id == oid)?;
        Some(Files { own: Some(index.file()), ..Files::default() })
    }))
}

fn size<const OWN: bool, const INDEXES: bool>(
    relations: &Relations,
    args: &[Value],
) -> Result<Value> {
    let Some(files) = files(relations, oid(args))? else { return Ok(Value::Null) };
    let own = files.own.into_iter().filter(|_| OWN);
    let counted = own.chain(files.of_indexes.into_iter().filter(|_| INDEXES));
    Ok((counted.map(|file| relations.storage.buffers().file_size(file)).sum::<u64>() as i64).into())
}
