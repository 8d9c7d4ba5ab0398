//! Parts of a definition as SQL, in the form that PostgreSQL prints.

use super::{ColumnDef, ForeignKey, Relation};
use crate::sql::syntax::ast::ReferentialAction;
use crate::sql::types::quote_identifier;
use crate::storage::Index;

/// A string literal that means the same whatever `standard_conforming_strings` is.
pub fn quote_literal(text: &str) -> String {
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

impl ColumnDef {
    /// As in CREATE TABLE, but without its default.
    pub fn sql(&self) -> String {
        let mut sql = format!("{} {}", quote_identifier(&self.name), self.ty);
        sql.extend(self.collation.map(|given| format!(" COLLATE pg_catalog.\"{}\"", given.name())));
        sql.extend(
            self.not_null_name.iter().map(|name| format!(" CONSTRAINT {}", quote_identifier(name))),
        );
        sql + if self.not_null { " NOT NULL" } else { "" }
    }
}

impl Relation {
    /// As `a, "B"`.
    pub fn column_list(&self, positions: impl IntoIterator<Item = usize>) -> String {
        let names = positions.into_iter().map(|at| quote_identifier(&self.columns[at].name));
        names.collect::<Vec<_>>().join(", ")
    }

    fn index_columns(&self, index: &Index) -> String {
        self.column_list(index.columns.iter().map(|key| key.column.into()))
    }

    /// The CREATE INDEX statement.
    pub fn index_sql(&self, index: &Index) -> String {
        let unique = if index.unique { "UNIQUE " } else { "" };
        let (name, table) = (quote_identifier(&index.name), quote_identifier(self.name()));
        let (schema, columns) = (self.schema(), self.index_columns(index));
        format!("CREATE {unique}INDEX {name} ON {schema}.{table} USING btree ({columns})")
    }

    /// The PRIMARY KEY or UNIQUE constraint that `index` enforces, if any.
    pub fn key_sql(&self, index: &Index) -> Option<String> {
        let kind = if index.primary { "PRIMARY KEY" } else { "UNIQUE" };
        self.is_constraint(index).then(|| format!("{kind} ({})", self.index_columns(index)))
    }

    pub fn foreign_key_sql(&self, key: &ForeignKey, parent: &Self) -> String {
        let mut sql = format!(
            "FOREIGN KEY ({}) REFERENCES {}({})",
            self.column_list(key.columns.iter().copied()),
            quote_identifier(parent.name()),
            parent.column_list(key.parent_columns.iter().copied())
        );
        sql.push_str(if key.match_full { " MATCH FULL" } else { "" });
        for (event, action) in [("UPDATE", key.on_update), ("DELETE", key.on_delete)] {
            let action = match action {
                ReferentialAction::NoAction => continue,
                ReferentialAction::Restrict => "RESTRICT",
                ReferentialAction::Cascade => "CASCADE",
                ReferentialAction::SetNull => "SET NULL",
                ReferentialAction::SetDefault => "SET DEFAULT",
            };
            sql.push_str(&format!(" ON {event} {action}"));
        }
        sql
    }
}
