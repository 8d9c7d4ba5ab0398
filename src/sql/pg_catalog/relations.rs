//! The catalogs of tables, indexes and sequences, and of their columns.

use std::rc::Rc;

use super::database::{BTREE, HEAP, collation_of};
use super::{CatalogTable, builtin_oid, builtins, find};
use crate::error::Result;
use crate::pool::PAGE_SIZE;
use crate::sql::relation::{
    ColumnDef, ColumnDefault, Columns, Relation, Relations, SequenceDefinition, Use,
};
use crate::sql::roles::{FIRST_SUPERUSER, all_roles};
use crate::sql::sequence::sequence_position;
use crate::sql::types::Type::{self, Bool, Char, Float4, Int2, Int4, Int8, Name, Oid, Text};
use crate::sql::types::{CATALOG_SCHEMA, PUBLIC_SCHEMA, Value};
use crate::storage::{FileId, Index};

pub(super) const TABLES: &[CatalogTable] = &[
    catalog_table!(pg_class, |relations| for class in classes(relations)?, {
        oid: Oid => class.oid,
        relname: Name => &*class.name,
        relnamespace: Oid => class.schema,
        reloftype: Oid => 0,
        relowner: Oid => class.owner,
        relam: Oid => class.access_method,
        relfilenode: Oid => class.file.map_or(0, |file| file.0),
        reltablespace: Oid => 0,
        relpages: Int4 => class.file.map_or(0, |file| pages_of(relations, file)),
        // As for a table that was never analyzed: statistics are kept by each session.
        reltuples: Float4 => -1.0,
        reltoastrelid: Oid => 0,
        relhasindex: Bool => class.has_index,
        relpersistence: Char => "p",
        relkind: Char => class.kind,
        relnatts: Int2 => class.columns.len() as i64,
        relchecks: Int2 => class.checks as i64,
        relhasrules: Bool => false,
        // PostgreSQL enforces foreign keys with triggers, and psql 15 looks for them only if this is set.
        relhastriggers: Bool => class.has_foreign_keys,
        relrowsecurity: Bool => false,
        relforcerowsecurity: Bool => false,
        relreplident: Char => if class.kind == "r" && class.schema == PUBLIC_SCHEMA { "d" } else { "n" },
        relispartition: Bool => false,
        reloptions: Type::TEXT_ARRAY => Value::Null,
        relpartbound: Text => Value::Null,
    }),
    catalog_table!(pg_attribute, |relations| for (table, number, column) in attributes(relations)?, {
        attrelid: Oid => table,
        attname: Name => &*column.name,
        atttypid: Oid => column.ty.oid(),
        attnum: Int2 => number,
        atttypmod: Int4 => column.ty.typmod(),
        // No value is compressed or kept outside its row.
        attstorage: Char => "p",
        attcompression: Char => "",
        attnotnull: Bool => column.not_null,
        atthasdef: Bool => matches!(column.default, ColumnDefault::Expression { .. }),
        attidentity: Char => match column.default {
            ColumnDefault::Identity { always: true, .. } => "a",
            ColumnDefault::Identity { always: false, .. } => "d",
            _ => "",
        },
        attgenerated: Char => "",
        attisdropped: Bool => false,
        attcollation: Oid => column.collation.map_or(collation_of(column.ty), |given| given.oid()),
        attstattarget: Int2 => Value::Null,
    }),
    catalog_table!(pg_attrdef, |relations| for (table, number, text) in defaults(relations)?, {
        adrelid: Oid => table,
        adnum: Int2 => number,
        adbin: Text => text,
    }),
    catalog_table!(pg_index, |relations| for (table, index) in indexes(&relations.all()?), {
        indexrelid: Oid => index.id,
        indrelid: Oid => table,
        indnatts: Int2 => index.columns.len() as i64,
        indnkeyatts: Int2 => index.columns.len() as i64,
        indisunique: Bool => index.unique,
        indnullsnotdistinct: Bool => false,
        indisprimary: Bool => index.primary,
        indimmediate: Bool => true,
        indisclustered: Bool => false,
        indisvalid: Bool => true,
        indisreplident: Bool => false,
        indpred: Text => Value::Null,
    }),
    catalog_table!(pg_sequence, |relations| for (oid, sequence) in sequences(&relations.all()?), {
        seqrelid: Oid => oid,
        seqtypid: Oid => sequence.ty.oid(),
        seqstart: Int8 => sequence.start,
        seqincrement: Int8 => sequence.increment,
        seqmax: Int8 => sequence.max,
        seqmin: Int8 => sequence.min,
        seqcache: Int8 => sequence.cache,
        seqcycle: Bool => sequence.cycle,
    }),
    catalog_table!(pg_sequences, |relations| for row in sequence_states(relations)?, {
        schemaname: Name => "public",
        sequencename: Name => &*row.name,
        sequenceowner: Name => row.owner.as_deref(),
        data_type: Type::RegType => row.options.ty.oid(),
        start_value: Int8 => row.options.start,
        min_value: Int8 => row.options.min,
        max_value: Int8 => row.options.max,
        increment_by: Int8 => row.options.increment,
        cycle: Bool => row.options.cycle,
        cache_size: Int8 => row.options.cache,
        last_value: Int8 => row.last_value,
    }),
    // Only that of a sequence on the column that owns it.
    catalog_table!(pg_depend, |relations| for owned in owned_sequences(&relations.all()?), {
        classid: Oid => builtin_oid(&*relations.server, "pg_class"),
        objid: Oid => owned.sequence,
        refclassid: Oid => builtin_oid(&*relations.server, "pg_class"),
        refobjid: Oid => owned.table,
        refobjsubid: Int4 => owned.column as i64 + 1,
        deptype: Char => if owned.is_identity { "i" } else { "a" },
    }),
];

/// Anything that `pg_class` lists.
#[derive(Default)]
struct ClassEntry {
    oid: u32,
    name: String,
    schema: u32,
    owner: u32,
    kind: &'static str,
    access_method: u32,
    file: Option<FileId>,
    columns: Columns,
    checks: usize,
    has_index: bool,
    has_foreign_keys: bool,
}

fn classes(relations: &Relations) -> Result<Vec<ClassEntry>> {
    let mut classes: Vec<_> = builtins(&*relations.server)
        .map(|(oid, name)| builtin_class(relations, oid, name))
        .collect();
    for relation in relations.all()? {
        relations.server.check_interrupts()?;
        let (table, is_sequence) = (&relation.table, relation.sequence.is_some());
        let stored = |oid, name: &str, file| ClassEntry {
            oid,
            name: name.to_owned(),
            schema: schema_of(&relation),
            owner: relation.owner,
            file: Some(file),
            ..ClassEntry::default()
        };
        classes.push(ClassEntry {
            kind: if is_sequence { "S" } else { "r" },
            access_method: if is_sequence { 0 } else { HEAP },
            columns: relation.columns.clone(),
            checks: relation.checks.len(),
            has_index: !table.indexes.is_empty(),
            has_foreign_keys: !relation.foreign_keys.is_empty()
                || !relation.referenced_by.is_empty(),
            ..stored(table.id, &table.name, table.file())
        });
        for index in &table.indexes {
            let keys = index.columns.iter().map(|key| &relation.columns[usize::from(key.column)]);
            let plain = |c: &ColumnDef| ColumnDef {
                collation: c.collation,
                ..ColumnDef::plain(&c.name, c.ty)
            };
            let columns = keys.map(plain).collect();
            let entry = stored(index.id, &index.name, index.file());
            classes.push(ClassEntry { kind: "i", access_method: BTREE, columns, ..entry });
        }
    }
    Ok(classes)
}

fn builtin_class(relations: &Relations, oid: u32, name: &str) -> ClassEntry {
    let (kind, columns) = match find(name) {
        Some(table) => ("r", table.columns),
        None => ("v", relations.server.clone().view(name).map_or(&[][..], |view| view.columns)),
    };
    let columns = columns.iter().map(|&(name, ty)| ColumnDef::plain(name, ty)).collect();
    let (name, schema, owner) = (name.to_owned(), CATALOG_SCHEMA, FIRST_SUPERUSER);
    ClassEntry { oid, name, schema, owner, kind, columns, ..ClassEntry::default() }
}

pub(super) fn schema_of(relation: &Relation) -> u32 {
    if relation.system { CATALOG_SCHEMA } else { PUBLIC_SCHEMA }
}

fn pages_of(relations: &Relations, file: FileId) -> i64 {
    (relations.storage.buffers().file_size(file) / PAGE_SIZE as u64) as i64
}

/// Each column of each class, with its number.
fn attributes(relations: &Relations) -> Result<impl Iterator<Item = (u32, i64, ColumnDef)>> {
    Ok(classes(relations)?.into_iter().flat_map(|ClassEntry { oid, columns, .. }| {
        (0..columns.len()).map(move |at| (oid, at as i64 + 1, columns[at].clone()))
    }))
}

fn defaults(relations: &Relations) -> Result<impl Iterator<Item = (u32, i64, String)>> {
    Ok(attributes(relations)?.filter_map(|(table, number, column)| match column.default {
        ColumnDefault::Expression { text, .. } => Some((table, number, text)),
        _ => None,
    }))
}

fn indexes(relations: &[Rc<Relation>]) -> impl Iterator<Item = (u32, &Index)> {
    let tables = relations.iter().map(|relation| &relation.table);
    tables.flat_map(|table| table.indexes.iter().map(|index| (table.id, index)))
}

fn sequences(relations: &[Rc<Relation>]) -> impl Iterator<Item = (u32, &SequenceDefinition)> {
    relations.iter().filter_map(|relation| Some((relation.table.id, relation.sequence.as_ref()?)))
}

struct SequenceState {
    name: String,
    owner: Option<String>,
    options: SequenceDefinition,
    /// `None` if it has given out no value, or is another role's.
    last_value: Option<i64>,
}

fn sequence_states(relations: &Relations) -> Result<Vec<SequenceState>> {
    let (roles, mut states) = (all_roles(&relations.storage)?, Vec::new());
    for relation in relations.all()? {
        let Some(options) = relation.sequence.clone() else { continue };
        let mut last_value = None;
        if relations.check_access(&relation, Use::Read).is_ok()
            && let Some(locked) = relations.lock(relation.table.id, Use::Read)?
        {
            let position = sequence_position(&relations.storage, &locked)?;
            last_value = position.is_called.then_some(position.last_value);
        }
        let owner =
            roles.iter().find(|role| role.oid == relation.owner).map(|role| role.name.clone());
        states.push(SequenceState { name: relation.name().to_owned(), owner, options, last_value });
    }
    Ok(states)
}

struct OwnedSequence {
    sequence: u32,
    table: u32,
    column: usize,
    is_identity: bool,
}

/// `relations` is in order of id.
fn owned_sequences(relations: &[Rc<Relation>]) -> impl Iterator<Item = OwnedSequence> {
    sequences(relations).filter_map(|(sequence, definition)| {
        let (table, column) = definition.owned_by?;
        let owner = &relations[relations.binary_search_by_key(&table, |r| r.table.id).ok()?];
        let is_identity = matches!(owner.columns[column].default, ColumnDefault::Identity { .. });
        Some(OwnedSequence { sequence, table, column, is_identity })
    })
}
