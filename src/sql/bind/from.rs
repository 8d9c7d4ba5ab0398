//! Binds FROM.

use std::rc::Rc;

use super::Binder;
use super::call::returns_set;
use super::derived::Opened;
use super::scope::Clause;
use crate::error::{Error, Result, SqlState};
use crate::sql::interface::{ColumnDefs, Returns};
use crate::sql::pg_catalog;
use crate::sql::plan::{Expr, LeftJoin, Op, Source};
use crate::sql::relation::{ColumnDef, Columns, Use};
use crate::sql::syntax::ast::{self, FromSource, Join};
use crate::sql::types::Type;

const MAX_FROM_ITEMS: usize = 64;
/// In a query and those around it together. Each join is one more level of the executor's stack.
const MAX_NESTED_FROM_ITEMS: usize = 512;

fn described(columns: ColumnDefs) -> Columns {
    columns.iter().map(|&(name, ty)| ColumnDef::plain(name, ty)).collect()
}

fn count_sources(items: &[ast::FromItem]) -> usize {
    let count = |item: &ast::FromItem| match &item.source {
        FromSource::Joined(inner) => count_sources(inner),
        _ => 1,
    };
    items.iter().map(count).sum()
}

impl Binder<'_> {
    /// Adds the items. The conditions of inner joins go to `terms`, to be treated as WHERE is.
    pub fn add_from(
        &mut self,
        items: &[ast::FromItem],
        purpose: Use,
        terms: &mut Vec<Expr>,
    ) -> Result<()> {
        let count = count_sources(items);
        if count > MAX_FROM_ITEMS {
            let message = format!("FROM can have at most {MAX_FROM_ITEMS} items");
            return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
        }
        self.scope.from_length = count;
        let enclosing: usize = self.enclosing.iter().map(|scope| scope.from_length).sum();
        if enclosing + count > MAX_NESTED_FROM_ITEMS {
            let message =
                format!("nested queries can have at most {MAX_NESTED_FROM_ITEMS} items in FROM");
            return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
        }
        self.add_joins(items, purpose, terms)
    }

    fn add_joins(
        &mut self,
        items: &[ast::FromItem],
        purpose: Use,
        terms: &mut Vec<Expr>,
    ) -> Result<()> {
        let mut join_start = 0;
        for item in items {
            let (first, mut own_terms) = (self.scope.items.len(), Vec::new());
            match &item.source {
                FromSource::Joined(inner) => self.add_joins(inner, purpose, &mut own_terms)?,
                _ => self.add_source(item, purpose).map_err(|error| item.at.mark(error))?,
            }
            match &item.join {
                Join::List => join_start = first,
                Join::Cross => {}
                Join::Inner(condition) | Join::Left(condition) => {
                    self.scope.first_visible = join_start;
                    let condition = self.within(Clause::Plain("JOIN conditions"), |binder| {
                        binder.argument_of("JOIN/ON", Type::Bool, condition)
                    })?;
                    self.scope.first_visible = 0;
                    condition.split_conjuncts(&mut own_terms);
                }
            }
            if let Join::Left(_) = item.join {
                let right_side = &mut self.scope.items[first..];
                right_side.iter_mut().for_each(|item| item.is_nullable = true);
                right_side[0].left_join =
                    Some(LeftJoin { quals: own_terms, items: right_side.len() });
            } else {
                terms.append(&mut own_terms);
            }
        }
        Ok(())
    }

    fn add_source(&mut self, item: &ast::FromItem, purpose: Use) -> Result<()> {
        let name = match (&item.alias, &item.source) {
            (Some(alias), _) => alias,
            (None, FromSource::Table(name) | FromSource::Call { name, .. }) => &name.name,
            (None, _) => "",
        };
        if !name.is_empty() && self.scope.names.iter().any(|known| known == name) {
            let message = format!("table name \"{name}\" specified more than once");
            return Err(Error::new(SqlState::DUPLICATE_ALIAS, message));
        }
        let (source, mut columns) = match &item.source {
            FromSource::Table(table) => self.table_source(table, purpose),
            FromSource::Call { name: function, args, with_ordinality } => {
                self.function_source(function, args, name, *with_ordinality)
            }
            FromSource::Subquery(select) => self.subquery_source(select),
            FromSource::UnionAll(arms) => self.union_source(arms),
            FromSource::Values(rows) => self.values_source(rows),
            FromSource::Joined(_) => unreachable!("its items are added one by one"),
        }?;
        let (available, specified) = (columns.len(), item.column_aliases.len());
        if specified > available {
            let message = format!(
                "table \"{name}\" has {available} columns available but {specified} columns specified"
            );
            return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message));
        }
        for (position, alias) in item.column_aliases.iter().enumerate() {
            columns.column_mut(position).name.clone_from(&alias.text);
        }
        let added = self.add_item(name, source, columns)?;
        (added.alias, added.is_target) = (item.alias.clone(), purpose == Use::Write);
        Ok(())
    }

    fn table_source(&mut self, name: &ast::Name, purpose: Use) -> Result<Opened> {
        if let Some(system) = self.system_source(name) {
            return Ok(system);
        }
        let relation = self.open(name, purpose)?;
        let columns = relation.columns.clone();
        if relation.sequence.is_some() {
            return Ok((Source::Sequence(relation), columns));
        }
        Ok((Source::Table(relation), columns))
    }

    /// A catalog table or system view. These hide a user's table, as in PostgreSQL.
    fn system_source(&mut self, name: &ast::Name) -> Option<Opened> {
        if !name.name.starts_with("pg_") || !name.may_be_in("pg_catalog") {
            return None;
        }
        if let Some(table) = pg_catalog::find(&name.name) {
            self.defers_snapshot |= table.name == crate::sql::dump::TABLE.name;
            return Some((
                Source::Catalog { table, memo: self.planner.new_memo() },
                described(table.columns),
            ));
        }
        let view = Rc::new(self.session.server.clone().view(&name.name)?);
        let columns = described(view.columns);
        Some((Source::View { view, memo: self.planner.new_memo() }, columns))
    }

    fn function_source(
        &mut self,
        name: &ast::Name,
        args: &[ast::Expr],
        alias: &str,
        with_ordinality: bool,
    ) -> Result<Opened> {
        if !name.may_be_in("pg_catalog") {
            let message = format!("function {name} does not exist");
            return Err(Error::new(SqlState::UNDEFINED_FUNCTION, message));
        }
        let args = self.within(Clause::Plain("functions in FROM"), |b| b.expressions(args))?;
        if returns_set(&name.name) {
            let (source, ty) = self.set_source(&name.name, args)?;
            let ordinality = with_ordinality.then(|| ColumnDef::plain("ordinality", Type::Int8));
            return Ok((
                source,
                [ColumnDef::plain(alias, ty)].into_iter().chain(ordinality).collect(),
            ));
        }
        if with_ordinality {
            return Err(Error::unsupported(format_args!("WITH ORDINALITY for function {name}")));
        }
        let call = self.function(&name.name, args)?;
        if let Op::Server(function) = &call.op
            && let Returns::Row(columns) | Returns::Rows(columns) = function.result
        {
            return Ok((Source::Function(Rc::clone(function), call.args), described(columns)));
        }
        let columns = Columns::from([ColumnDef::plain(alias, call.ty)]);
        Ok((Source::Value(Box::new(call)), columns))
    }
}
