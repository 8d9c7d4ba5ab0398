//! Which column a name refers to.

use std::rc::Rc;

use super::Binder;
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{AggregateCall, Expr, Fetch, Slot, Source, Step};
use crate::sql::relation::ColumnDef;
use crate::sql::syntax::Offset;

/// One query's own names, and what binding its clauses has found so far.
#[derive(Default)]
pub struct Scope {
    pub steps: Vec<Step>,
    /// The name by which each step is known.
    pub names: Vec<String>,
    /// Steps before this one are out of reach: an ON does not see past a comma.
    pub first_visible: usize,
    pub clause: Clause,
    pub aggregates: Vec<AggregateCall>,
    /// The slots of enclosing queries that this one, or one inside it, reads.
    pub outer_slots: Vec<Expr>,
    /// The arguments of a `generate_series` in the select list, and the slot for its values.
    pub series: Option<(Vec<Expr>, Fetch)>,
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
    /// Any other, as an error message names it.
    Plain(&'static str),
}

impl Scope {
    pub fn add(&mut self, name: &str, source: Source, columns: Rc<[ColumnDef]>) -> &mut Step {
        let (alias, fetches, conditions, outer, hash_keys) = Default::default();
        self.names.push(name.to_owned());
        self.steps.push_mut(Step { source, alias, columns, fetches, conditions, outer, hash_keys })
    }

    /// The steps that `table`, or no qualifier, refers to.
    pub fn visible(&self, table: Option<&str>) -> impl Iterator<Item = usize> {
        let steps = self.first_visible..self.steps.len();
        steps.filter(move |&step| table.is_none_or(|table| self.names[step] == table))
    }

    /// The step and column of each match.
    pub fn matches(&self, table: Option<&str>, name: &str) -> impl Iterator<Item = (usize, usize)> {
        self.visible(table).flat_map(move |step| {
            let columns = self.steps[step].columns.iter().enumerate();
            columns.filter(move |(_, def)| def.name == name).map(move |(column, _)| (step, column))
        })
    }

    /// Has a step fetch a column, taking the next of `slots` if it did not already.
    pub fn fetch(&mut self, step: usize, column: usize, slots: &mut usize) -> Expr {
        let Step { fetches, columns, .. } = &mut self.steps[step];
        let known = fetches.iter().find(|fetch| fetch.column == column).copied();
        let fetch = known.unwrap_or_else(|| {
            *slots += 1;
            *fetches.push_mut(Fetch { column, slot: Slot(*slots - 1), ty: columns[column].ty })
        });
        Expr::slot(fetch.slot, fetch.ty)
    }

    pub fn fills(&self, slot: Slot) -> bool {
        self.steps.iter().any(|step| step.fills(slot))
    }
}

impl Binder<'_> {
    pub fn column(&mut self, table: Option<&str>, name: &str, at: Offset) -> Result<Expr> {
        if self.scope.clause == Clause::Default {
            let message = "cannot use column reference in DEFAULT expression";
            return Err(at.error(SqlState::FEATURE_NOT_SUPPORTED, message));
        }
        let mut scopes: Vec<&mut Scope> = Vec::new();
        for scope in std::iter::once(&mut self.scope).chain(self.enclosing.iter_mut().rev()) {
            let found = {
                let mut matches = scope.matches(table, name);
                (matches.next(), matches.next())
            };
            match (found, table) {
                ((Some((step, column)), None), _) => {
                    let column = scope.fetch(step, column, &mut self.slots);
                    for inner in scopes {
                        if !inner.outer_slots.iter().any(|known| known.same_as(&column)) {
                            inner.outer_slots.push(column.clone());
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
