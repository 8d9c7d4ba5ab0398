//! Creating, dropping and truncating tables and indexes.

use std::rc::Rc;

use crate::error::{Error, Result, SqlState};
use crate::sql::exec::describe_duplicate;
use crate::sql::relation::{ColumnDef, ColumnDefault, Relation, Use, encode_meta, resolve_type};
use crate::sql::syntax::MAX_NAME_BYTES;
use crate::sql::syntax::ast::{ColumnSpec, Ddl, Key, KeyKind, Name};
use crate::sql::types::{RelationNames, Type, Value};
use crate::sql::{Session, bind};
use crate::storage::{IndexColumn, IndexDefinition};

const MAX_COLUMNS: usize = 1600;
const MAX_KEY_COLUMNS: usize = 32;

fn already_exists(name: &str) -> Error {
    Error::new(SqlState::DUPLICATE_TABLE, format!("relation \"{name}\" already exists"))
}

impl Session {
    pub(super) fn define(&self, ddl: &Ddl) -> Result<&'static str> {
        let tag = match ddl {
            Ddl::CreateTable { .. } => "CREATE TABLE",
            Ddl::CreateIndex { .. } => "CREATE INDEX",
            Ddl::AddKey { .. } => "ALTER TABLE",
            Ddl::DropTables { .. } => "DROP TABLE",
            Ddl::DropIndexes { .. } => "DROP INDEX",
            Ddl::Truncate(_) => "TRUNCATE TABLE",
        };
        self.require_writable(tag)?;
        match ddl {
            Ddl::CreateTable { name, if_not_exists, columns, keys } => {
                self.create_table(name, *if_not_exists, columns, keys)?;
            }
            Ddl::CreateIndex { table, if_not_exists, key } => {
                let relation = self.open_relation(table, Use::Index)?;
                match &key.name {
                    Some(name) if self.is_taken(name)? => {
                        self.skip_or_fail(*if_not_exists, already_exists(name))?;
                    }
                    _ => drop(self.add_key(&relation, key)?),
                }
            }
            Ddl::AddKey { table, key } => {
                drop(self.add_key(&*self.open_exclusively(table, tag)?, key)?)
            }
            Ddl::DropTables { names, if_exists } => self.drop_tables(names, *if_exists)?,
            Ddl::DropIndexes { names, if_exists } => {
                names.iter().try_for_each(|name| self.drop_index(name, *if_exists))?;
            }
            Ddl::Truncate(names) => {
                for name in names {
                    self.storage()
                        .catalog()
                        .truncate_table(&self.open_exclusively(name, "TRUNCATE")?.table, false)?;
                }
            }
        }
        Ok(tag)
    }

    /// What IF EXISTS and IF NOT EXISTS do: turn an error into a notice.
    pub(super) fn skip_or_fail(&self, skip: bool, error: Error) -> Result<()> {
        if !skip {
            return Err(error);
        }
        let exists = error.code == SqlState::DUPLICATE_TABLE;
        let code = if exists { error.code } else { SqlState::SUCCESSFUL_COMPLETION };
        self.notice(code, format!("{error}, skipping"));
        Ok(())
    }

    fn is_taken(&self, name: &str) -> Result<bool> {
        self.relation_oid(name).map(|oid| oid.is_some())
    }

    fn open_exclusively(&self, name: &Name, command: &str) -> Result<Rc<Relation>> {
        let relation = self.open_relation(name, Use::Redefine)?;
        self.require_unread(&relation, command).map(|()| relation)
    }

    fn create_table(
        &self,
        name: &Name,
        if_not_exists: bool,
        specs: &[ColumnSpec],
        keys: &[Key],
    ) -> Result<()> {
        match name.schema.as_deref() {
            None if !self.host().searches_public() => {
                let message = "no schema has been selected to create in";
                return Err(name.at.error(SqlState::INVALID_SCHEMA_NAME, message));
            }
            None | Some("public") => {}
            Some("pg_catalog") => {
                let message = format!("permission denied to create \"{name}\"");
                return Err(Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message));
            }
            Some(schema) => {
                let message = format!("schema \"{schema}\" does not exist");
                return Err(name.at.error(SqlState::INVALID_SCHEMA_NAME, message));
            }
        }
        if self.is_taken(&name.name)? {
            return self.skip_or_fail(if_not_exists, already_exists(&name.name));
        }
        if specs.len() > MAX_COLUMNS {
            let message = format!("tables can have at most {MAX_COLUMNS} columns");
            return Err(Error::new(SqlState::TOO_MANY_COLUMNS, message));
        }
        let mut columns: Vec<ColumnDef> = Vec::new();
        for spec in specs {
            if columns.iter().any(|earlier| earlier.name == spec.name.text) {
                let message = format!("column \"{}\" specified more than once", spec.name.text);
                return Err(Error::new(SqlState::DUPLICATE_COLUMN, message));
            }
            columns.push(self.column_def(spec)?);
        }
        let meta = encode_meta(self.role_oid(), false, &columns);
        let mut relation =
            Relation::decode(self.storage().catalog().create_table(&name.name, meta)?)?;
        let (primary, others): (Vec<_>, Vec<_>) =
            keys.iter().partition(|k| k.kind == KeyKind::PrimaryKey);
        for key in primary.into_iter().chain(others) {
            relation = self.add_key(&relation, key)?;
        }
        Ok(())
    }

    fn column_def(&self, spec: &ColumnSpec) -> Result<ColumnDef> {
        let name = &spec.name.text;
        let serial = match spec.ty.name.as_str() {
            _ if !spec.ty.modifiers.is_empty() => None,
            "smallserial" | "serial2" => Some(Type::Int2),
            "serial" | "serial4" => Some(Type::Int4),
            "bigserial" | "serial8" => Some(Type::Int8),
            _ => None,
        };
        if let Some(ty) = serial {
            if spec.default.is_some() || spec.not_null == Some(false) {
                let message =
                    format!("serial column \"{name}\" can have neither a default nor NULL");
                return Err(spec.name.at.error(SqlState::SYNTAX_ERROR, message));
            }
            return Ok(ColumnDef {
                not_null: true,
                default: ColumnDefault::Serial,
                ..ColumnDef::plain(name, ty)
            });
        }
        let mut column = ColumnDef::plain(name, resolve_type(&spec.ty)?);
        if !column.ty.is_storable() {
            return Err(spec.ty.at.unsupported(format_args!("a column of type {}", column.ty)));
        }
        column.not_null = spec.not_null == Some(true);
        if let Some((default, text)) = &spec.default {
            let bound = bind::default(self, default, &column)?;
            let text = match bound.as_constant() {
                // What `'now'`, or a time with no zone, means is settled when the table is made.
                Some(time @ (Value::Date(_) | Value::Timestamp(_))) => {
                    format!("'{}'", column.ty.to_text(time, self))
                }
                _ => text.clone(),
            };
            column.default = ColumnDefault::Expression(text);
        }
        Ok(column)
    }

    /// Returns the table's new definition.
    fn add_key(&self, relation: &Relation, key: &Key) -> Result<Relation> {
        let (positions, primary) = (key_columns(relation, key)?, key.kind == KeyKind::PrimaryKey);
        let mut table = relation.table.clone();
        if primary {
            if table.indexes.iter().any(|index| index.primary) {
                let message =
                    format!("multiple primary keys for table \"{}\" are not allowed", table.name);
                return Err(Error::new(SqlState::INVALID_TABLE_DEFINITION, message));
            }
            if let Some(columns) = self.made_not_null(relation, &positions)? {
                table = self
                    .storage()
                    .catalog()
                    .set_table_meta(&table, encode_meta(relation.owner, false, &columns))?;
            }
        }
        let column = |&at: &usize| IndexColumn {
            column: at as u16,
            form: relation.columns[at].ty.key_form(),
        };
        let definition = IndexDefinition {
            name: key.name.clone().map_or_else(|| self.choose_index_name(relation, key), Ok)?,
            unique: key.kind != KeyKind::Index,
            primary,
            columns: positions.iter().map(column).collect(),
        };
        let created = self.storage().catalog().create_index(&table, definition);
        Relation::decode(
            created.map_err(|error| describe_duplicate(self, relation, error, "is duplicated"))?,
        )
    }

    /// The table's columns with those at `positions` NOT NULL, or `None` if they were already.
    fn made_not_null(
        &self,
        relation: &Relation,
        positions: &[usize],
    ) -> Result<Option<Vec<ColumnDef>>> {
        if positions.iter().all(|&at| relation.columns[at].not_null) {
            return Ok(None);
        }
        let snapshot = self.storage().transaction().current_snapshot();
        let mut cursor = self.storage().table(&relation.table).scan(&snapshot);
        while let Some(row) = cursor.next(self.storage().transaction())? {
            self.host().check_interrupts()?;
            if let Some(&at) = positions.iter().find(|&&at| row.field(at).is_none()) {
                let (column, table) = (&relation.columns[at].name, relation.name());
                let message =
                    format!("column \"{column}\" of relation \"{table}\" contains null values");
                return Err(Error::new(SqlState::NOT_NULL_VIOLATION, message));
            }
        }
        let mut columns = relation.columns.to_vec();
        positions.iter().for_each(|&at| columns[at].not_null = true);
        Ok(Some(columns))
    }

    /// As PostgreSQL does: `t_pkey`, `t_a_b_key` or `t_a_idx`, with a number if that is taken.
    fn choose_index_name(&self, relation: &Relation, key: &Key) -> Result<String> {
        let (columns, label) = match key.kind {
            KeyKind::PrimaryKey => (&[][..], "pkey"),
            KeyKind::UniqueConstraint => (&key.columns[..], "key"),
            KeyKind::UniqueIndex | KeyKind::Index => (&key.columns[..], "idx"),
        };
        let columns: String = columns.iter().flat_map(|column| ["_", &column.text]).collect();
        let mut name = fit_name(relation.name(), &columns, label);
        let mut number = 0;
        while self.is_taken(&name)? {
            number += 1;
            name = fit_name(relation.name(), &columns, &format!("{label}{number}"));
        }
        Ok(name)
    }

    fn drop_tables(&self, names: &[Name], if_exists: bool) -> Result<()> {
        let mut doomed: Vec<Rc<Relation>> = Vec::new();
        for name in names {
            match self.find_relation(name, Use::Redefine)? {
                Some(relation) if doomed.iter().any(|r| r.table.id == relation.table.id) => {}
                Some(relation) => doomed.push(relation),
                None => {
                    let message = format!("table \"{}\" does not exist", name.name);
                    self.skip_or_fail(if_exists, Error::new(SqlState::UNDEFINED_TABLE, message))?;
                }
            }
        }
        doomed.iter().try_for_each(|relation| {
            self.require_unread(relation, "DROP TABLE")?;
            self.storage().catalog().drop_table(&relation.table)
        })
    }

    fn drop_index(&self, name: &Name, if_exists: bool) -> Result<()> {
        let index_name = &name.name;
        let relation = match self.table_of_index(index_name)? {
            Some(table) => self
                .find_relation(&Name { name: table.name.clone(), ..name.clone() }, Use::Redefine)?,
            None if self.is_taken(index_name)? => {
                return Err(Error::new(
                    SqlState::WRONG_OBJECT_TYPE,
                    format!("\"{index_name}\" is not an index"),
                ));
            }
            None => None,
        };
        // It may have gone during the wait for the lock.
        let found = relation.as_ref().and_then(|relation| {
            Some((relation, relation.table.indexes.iter().find(|index| index.name == *index_name)?))
        });
        let Some((relation, index)) = found else {
            let message = format!("index \"{index_name}\" does not exist");
            return self.skip_or_fail(if_exists, Error::new(SqlState::UNDEFINED_OBJECT, message));
        };
        if index.primary {
            let message = format!(
                "cannot drop index {index_name} because constraint {index_name} on table {} requires it",
                relation.name()
            );
            return Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message));
        }
        self.require_unread(relation, "DROP INDEX")?;
        self.storage().catalog().drop_index(&relation.table, index.id).map(drop)
    }
}

fn key_columns(relation: &Relation, key: &Key) -> Result<Vec<usize>> {
    if key.columns.len() > MAX_KEY_COLUMNS {
        let message = format!("cannot use more than {MAX_KEY_COLUMNS} columns in an index");
        return Err(Error::new(SqlState::TOO_MANY_COLUMNS, message));
    }
    let mut positions = Vec::new();
    for name in &key.columns {
        let position = relation.column(name)?;
        if positions.contains(&position)
            && matches!(key.kind, KeyKind::PrimaryKey | KeyKind::UniqueConstraint)
        {
            let message = format!("column \"{}\" appears twice in a key", name.text);
            return Err(name.at.error(SqlState::DUPLICATE_COLUMN, message));
        }
        positions.push(position);
    }
    Ok(positions)
}

/// Joins the parts of an index's name, shortening the longer of the first two until it fits.
fn fit_name(table: &str, columns: &str, label: &str) -> String {
    let (mut table, mut columns) = (table.to_owned(), columns.to_owned());
    while table.len() + columns.len() + 1 + label.len() > MAX_NAME_BYTES {
        if table.len() >= columns.len() { &mut table } else { &mut columns }.pop();
    }
    format!("{table}{columns}_{label}")
}
