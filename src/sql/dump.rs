//! The catalog table `pg_dump_script`: the statements that make all tables and sequences again, in
//! the order in which to run them. `elasticbuf dump` adds the rows.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::interface::RowSink;
use super::pg_catalog::CatalogTable;
use super::relation::{
    ColumnDefault, Commented, Relation, Relations, SequenceDefinition, Use, quote_literal,
};
use super::roles::all_roles;
use super::sequence::sequence_position;
use super::types::{Type, quote_identifier};
use crate::error::Result;
use crate::storage::{StorageHandle, TableId};

pub const TABLE: CatalogTable = CatalogTable {
    name: "pg_dump_script",
    columns: &[("position", Type::Int4), ("section", Type::Text), ("statement", Type::Text)],
    rows,
};

/// In the order of the script. Keys and constraints follow the rows, which loads faster and lets
/// tables refer to each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Section {
    Relations,
    /// These make sequences, which a default may name.
    Identities,
    Defaults,
    /// Each statement is a COPY that lacks its direction.
    Data,
    SequencePositions,
    Constraints,
    ForeignKeys,
    Comments,
    Owners,
}

impl Section {
    fn name(self) -> &'static str {
        match self {
            Self::Relations => "relations",
            Self::Identities => "identity columns",
            Self::Defaults => "defaults",
            Self::Data => "data",
            Self::SequencePositions => "sequence positions",
            Self::Constraints => "constraints",
            Self::ForeignKeys => "foreign keys",
            Self::Comments => "comments",
            Self::Owners => "owners",
        }
    }
}

type Locked = BTreeMap<TableId, Rc<Relation>>;

fn rows(relations: &Relations, sink: RowSink) -> Result<()> {
    let locked = lock_all(relations)?;
    // Under REPEATABLE READ this fixes the transaction's snapshot. It follows the locks, so no table
    // is truncated or redefined after it. It precedes the reading of sequences, so none is behind its rows.
    relations.storage.transaction().snapshot();
    let mut script = DumpScript { relations: &locked, statements: Vec::new() };
    let mut others = all_roles(&relations.storage)?;
    others.retain(|role| role.oid != relations.role.oid());
    let mut in_order: Vec<_> = locked.values().collect();
    in_order.sort_by_key(|relation| relation.name());
    for relation in in_order {
        match &relation.sequence {
            Some(sequence) => script.add_sequence(&relations.storage, relation, sequence)?,
            None => script.add_table(relation),
        }
        script.add_comments(relation);
        // What the dumping role owns goes to the loading role, and a column's sequence follows its table.
        let follows_table = relation.sequence.as_ref().is_some_and(|s| s.owned_by.is_some());
        let owner = others.iter().find(|role| role.oid == relation.owner);
        if let Some(owner) = owner.filter(|_| !follows_table) {
            let action = format!("OWNER TO {}", quote_identifier(&owner.name));
            script.alter(Section::Owners, relation, &action);
        }
    }
    script.statements.sort_by_key(|statement| statement.0);
    (1i64..).zip(script.statements).try_for_each(|(position, (section, sql))| {
        sink(&[position.into(), section.name().into(), sql.into()])
    })
}

/// Goes on until a pass finds nothing new, since a wait for one lock lets others create tables.
fn lock_all(relations: &Relations) -> Result<Locked> {
    let mut locked = Locked::new();
    loop {
        let mut unlocked = relations.all()?;
        unlocked.retain(|relation| !relation.system && !locked.contains_key(&relation.table.id));
        if unlocked.is_empty() {
            return Ok(locked);
        }
        for listed in unlocked {
            relations.check_access(&listed, Use::Read)?;
            let id = listed.table.id;
            locked.extend(relations.lock(id, Use::Read)?.map(|relation| (id, relation)));
        }
    }
}

fn qualified(name: &str) -> String {
    format!("public.{}", quote_identifier(name))
}

fn sequence_options(sequence: &SequenceDefinition) -> String {
    let SequenceDefinition { start, increment, min, max, cache, .. } = sequence;
    let cycle = if sequence.cycle { " CYCLE" } else { "" };
    format!(
        "START WITH {start} INCREMENT BY {increment} MINVALUE {min} MAXVALUE {max} CACHE {cache}{cycle}"
    )
}

struct DumpScript<'a> {
    relations: &'a Locked,
    statements: Vec<(Section, String)>,
}

impl DumpScript<'_> {
    fn alter(&mut self, section: Section, relation: &Relation, action: &str) {
        let (kind, name) = (relation.noun().to_ascii_uppercase(), qualified(relation.name()));
        self.statements.push((section, format!("ALTER {kind} {name} {action}")));
    }

    fn add_constraint(&mut self, section: Section, table: &Relation, name: &str, sql: &str) {
        self.alter(section, table, &format!("ADD CONSTRAINT {} {sql}", quote_identifier(name)));
    }

    fn add_table(&mut self, table: &Relation) {
        let (name, mut definitions) = (qualified(table.name()), Vec::new());
        for column in &*table.columns {
            let quoted = quote_identifier(&column.name);
            definitions.push(format!("\n    {}", column.sql()));
            if let ColumnDefault::Expression { text, .. } = &column.default {
                let action = format!("ALTER COLUMN {quoted} SET DEFAULT {text}");
                self.alter(Section::Defaults, table, &action);
            }
        }
        let create = format!("CREATE TABLE {name} ({}\n)", definitions.join(","));
        self.statements.push((Section::Relations, create));
        let columns = match table.columns.len() {
            0 => String::new(),
            count => format!(" ({})", table.column_list(0..count)),
        };
        self.statements.push((Section::Data, format!("COPY {name}{columns}")));
        for check in &table.checks {
            let sql = format!("CHECK ({})", check.text);
            self.add_constraint(Section::Constraints, table, &check.name, &sql);
        }
        for index in &table.table.indexes {
            match table.key_sql(index) {
                Some(sql) => self.add_constraint(Section::Constraints, table, &index.name, &sql),
                None => self.statements.push((Section::Constraints, table.index_sql(index))),
            }
        }
        for key in &table.foreign_keys {
            let sql = table.foreign_key_sql(key, &self.relations[&key.parent]);
            self.add_constraint(Section::ForeignKeys, table, &key.name, &sql);
        }
    }

    fn add_sequence(
        &mut self,
        storage: &StorageHandle,
        relation: &Relation,
        sequence: &SequenceDefinition,
    ) -> Result<()> {
        let (name, options, relations) =
            (qualified(relation.name()), sequence_options(sequence), self.relations);
        let column = sequence
            .owned_by
            .map(|(table, at)| (&relations[&table], &relations[&table].columns[at]));
        match column {
            Some((table, column))
                if let ColumnDefault::Identity { sequence, always } = column.default
                    && sequence == relation.table.id =>
            {
                let (column, when) =
                    (quote_identifier(&column.name), if always { "ALWAYS" } else { "BY DEFAULT" });
                let action = format!(
                    "ALTER COLUMN {column} ADD GENERATED {when} AS IDENTITY (SEQUENCE NAME {name} {options})"
                );
                self.alter(Section::Identities, table, &action);
            }
            _ => {
                let create = format!("CREATE SEQUENCE {name} AS {} {options}", sequence.ty);
                self.statements.push((Section::Relations, create));
                if let Some((table, column)) = column {
                    let action = format!(
                        "OWNED BY {}.{}",
                        qualified(table.name()),
                        quote_identifier(&column.name)
                    );
                    self.alter(Section::Defaults, relation, &action);
                }
            }
        }
        let position = sequence_position(storage, relation)?;
        let (name, value, is_called) =
            (quote_literal(&name), position.last_value, position.is_called);
        let sql = format!("SELECT pg_catalog.setval({name}, {value}, {is_called})");
        self.statements.push((Section::SequencePositions, sql));
        Ok(())
    }

    fn add_comments(&mut self, relation: &Relation) {
        let name = qualified(relation.name());
        for (about, text) in &relation.comments {
            let target = match about {
                Commented::Relation => format!("{} {name}", relation.noun().to_ascii_uppercase()),
                Commented::Column(at) => format!("COLUMN {name}.{}", relation.column_list([*at])),
                Commented::Constraint(constraint) => {
                    format!("CONSTRAINT {} ON {name}", quote_identifier(constraint))
                }
                Commented::Index(id) => {
                    let index = relation.table.indexes.iter().find(|index| index.id == *id);
                    format!(
                        "INDEX {}",
                        qualified(&index.expect("a comment is dropped with its index").name)
                    )
                }
            };
            let sql = format!("COMMENT ON {target} IS {}", quote_literal(text));
            self.statements.push((Section::Comments, sql));
        }
    }
}
