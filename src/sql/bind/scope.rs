//! Which column a name refers to.

use super::Binder;
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{AggregateCall, Expr, FromItem, Register, Source};
use crate::sql::relation::Columns;
use crate::sql::syntax::Offset;

/// One query's own names, and what binding its clauses has found so far.
#[derive(Default)]
pub struct QueryScope {
    pub items: Vec<FromItem>,
    /// How many there will be once all of FROM is bound.
    pub from_length: usize,
    /// The name by which each item is known.
    pub names: Vec<String>,
    /// Items before this one are out of reach: an ON does not see past a comma.
    pub first_visible: usize,
    pub clause: Clause,
    pub aggregates: Vec<AggregateCall>,
    /// The registers of enclosing queries that this one, or one inside it, reads.
    pub outer_registers: Vec<Expr>,
    /// A function in the select list that returns a set.
    pub series: Option<FromItem>,
}

/// The part of a statement being bound, which decides what may appear.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Clause {
    #[default]
    SelectList,
    /// HAVING or ORDER BY.
    AfterGrouping,
    AggregateArgument,
    Default,
    Check,
    /// Any other, as an error message names it.
    Plain(&'static str),
}

impl Clause {
    /// How an error names it, if it is kept in a table's definition.
    pub fn stored_in(self) -> Option<&'static str> {
        match self {
            Self::Default => Some("DEFAULT expression"),
            Self::Check => Some("check constraint"),
            _ => None,
        }
    }
}

impl QueryScope {
    /// The items that `table`, or no qualifier, refers to.
    pub fn visible(&self, table: Option<&str>) -> impl Iterator<Item = usize> {
        let items = self.first_visible..self.items.len();
        items.filter(move |&item| table.is_none_or(|table| self.names[item] == table))
    }

    /// The item and column of each match.
    pub fn matches(&self, table: Option<&str>, name: &str) -> impl Iterator<Item = (usize, usize)> {
        self.visible(table).flat_map(move |item| {
            self.items[item].columns.named(name).map(move |column| (item, column))
        })
    }

    pub fn fills(&self, register: Register) -> bool {
        self.items.iter().any(|item| item.fills(register))
    }
}

impl Binder<'_> {
    /// Adds an item of FROM to the innermost query.
    pub fn add_item(
        &mut self,
        name: &str,
        source: Source,
        columns: Columns,
    ) -> Result<&mut FromItem> {
        // Its first register tells an item from the others, so even one without columns has a register.
        let first_register = self.new_registers(columns.len().max(1))?;
        self.scope.names.push(name.to_owned());
        Ok(self.scope.items.push_mut(FromItem::new(source, columns, first_register)))
    }

    pub fn column(&mut self, table: Option<&str>, name: &str, at: Offset) -> Result<Expr> {
        if self.scope.clause == Clause::Default {
            let message = "cannot use column reference in DEFAULT expression";
            return Err(at.error(SqlState::FEATURE_NOT_SUPPORTED, message));
        }
        let mut scopes: Vec<&mut QueryScope> = Vec::new();
        for scope in std::iter::once(&mut self.scope).chain(self.enclosing.iter_mut().rev()) {
            let found = {
                let mut matches = scope.matches(table, name);
                (matches.next(), matches.next())
            };
            match (found, table) {
                ((Some((item, column)), None), _) => {
                    self.collation = self.collation.or(scope.items[item].columns[column].collation);
                    let column = scope.items[item].fetch(column);
                    for inner in scopes {
                        if !inner.outer_registers.iter().any(|known| known.same_as(&column)) {
                            inner.outer_registers.push(column.clone());
                        }
                    }
                    return Ok(column);
                }
                ((Some(_), Some(_)), _) => {
                    let message = format!("column reference \"{name}\" is ambiguous");
                    return Err(at.error(SqlState::AMBIGUOUS_COLUMN, message));
                }
                (_, Some(table)) if scope.visible(Some(table)).next().is_some() => {
                    let message = format!("column {table}.{name} does not exist");
                    return Err(at.error(SqlState::UNDEFINED_COLUMN, message));
                }
                _ => scopes.push(scope),
            }
        }
        Err(match table {
            Some(table) => missing_table(table, at),
            None if self.scope.visible(Some(name)).next().is_some() => {
                at.unsupported("a whole-row reference")
            }
            None => {
                at.error(SqlState::UNDEFINED_COLUMN, format!("column \"{name}\" does not exist"))
            }
        })
    }

    /// Binds with `clause` in force.
    pub fn within<T>(&mut self, clause: Clause, bind: impl FnOnce(&mut Self) -> T) -> T {
        let before = std::mem::replace(&mut self.scope.clause, clause);
        let bound = bind(self);
        self.scope.clause = before;
        bound
    }
}

pub fn missing_table(table: &str, at: Offset) -> Error {
    at.error(SqlState::UNDEFINED_TABLE, format!("missing FROM-clause entry for table \"{table}\""))
}
