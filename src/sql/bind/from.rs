//! Binds FROM.

use std::rc::Rc;

use super::Binder;
use super::scope::Clause;
use crate::error::{Error, Result, SqlState};
use crate::sql::host::{ColumnDefs, Returns};
use crate::sql::pg_catalog;
use crate::sql::plan::{Expr, Op, Source};
use crate::sql::relation::{ColumnDef, Use};
use crate::sql::syntax::ast::{self, Join};
use crate::sql::types::Type;

const MAX_FROM_ITEMS: usize = 64;
/// In a query and those around it together. Each join is one more level of the executor's stack.
const MAX_NESTED_FROM_ITEMS: usize = 512;

type Opened = (Source, Rc<[ColumnDef]>);

fn described(columns: ColumnDefs) -> Rc<[ColumnDef]> {
    columns.iter().map(|&(name, ty)| ColumnDef::plain(name, ty)).collect()
}

impl Binder<'_> {
    /// Adds the items. The conditions of inner joins go to `terms`, to be treated as WHERE is.
    pub fn add_from(
        &mut self,
        items: &[ast::FromItem],
        purpose: Use,
        terms: &mut Vec<Expr>,
    ) -> Result<()> {
        if items.len() > MAX_FROM_ITEMS {
            let message = format!("FROM can have at most {MAX_FROM_ITEMS} items");
            return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
        }
        self.scope.from_length = items.len();
        let enclosing: usize = self.enclosing.iter().map(|scope| scope.from_length).sum();
        if enclosing + items.len() > MAX_NESTED_FROM_ITEMS {
            let message =
                format!("nested queries can have at most {MAX_NESTED_FROM_ITEMS} items in FROM");
            return Err(Error::new(SqlState::STATEMENT_TOO_COMPLEX, message));
        }
        let mut join_start = 0;
        for (position, item) in items.iter().enumerate() {
            self.add_source(item, purpose).map_err(|error| item.name.at.mark(error))?;
            let (condition, terms) = match &item.join {
                Join::List => {
                    join_start = position;
                    continue;
                }
                Join::Cross => continue,
                Join::Inner(condition) => (condition, Some(&mut *terms)),
                Join::Left(condition) => (condition, None),
            };
            self.scope.first_visible = join_start;
            let condition = self.within(Clause::Plain("JOIN conditions"), |binder| {
                binder.argument_of("JOIN/ON", Type::Bool, condition)
            })?;
            self.scope.first_visible = 0;
            let left_join_quals = &mut self.scope.items[position].left_join_quals;
            condition.split_conjuncts(terms.unwrap_or_else(|| left_join_quals.insert(Vec::new())));
        }
        Ok(())
    }

    fn add_source(&mut self, item: &ast::FromItem, purpose: Use) -> Result<()> {
        let name = item.alias.as_ref().unwrap_or(&item.name.name);
        if self.scope.names.contains(name) {
            let message = format!("table name \"{name}\" specified more than once");
            return Err(Error::new(SqlState::DUPLICATE_ALIAS, message));
        }
        let (source, mut columns) = match &item.args {
            Some(args) => self.function_source(&item.name, args, name)?,
            None => self.table_source(&item.name, purpose)?,
        };
        let (available, specified) = (columns.len(), item.column_aliases.len());
        if specified > available {
            let message = format!(
                "table \"{name}\" has {available} columns available but {specified} columns specified"
            );
            return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message));
        }
        for (position, alias) in item.column_aliases.iter().enumerate() {
            Rc::make_mut(&mut columns)[position].name.clone_from(&alias.text);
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
        Ok((Source::Table(relation), columns))
    }

    /// A catalog table or system view. These hide a user's table, as in PostgreSQL.
    fn system_source(&mut self, name: &ast::Name) -> Option<Opened> {
        if !name.name.starts_with("pg_") || !name.may_be_in("pg_catalog") {
            return None;
        }
        if let Some(table) = pg_catalog::find(&name.name) {
            return Some((
                Source::Catalog { table, memo: self.planner.new_memo() },
                described(table.columns),
            ));
        }
        let view = Rc::new(self.session.host_view(&name.name)?);
        let columns = described(view.columns);
        Some((Source::View { view, memo: self.planner.new_memo() }, columns))
    }

    fn function_source(
        &mut self,
        name: &ast::Name,
        args: &[ast::Expr],
        alias: &str,
    ) -> Result<Opened> {
        if !name.may_be_in("pg_catalog") {
            let message = format!("function {name} does not exist");
            return Err(Error::new(SqlState::UNDEFINED_FUNCTION, message));
        }
        let mut args = self.within(Clause::Plain("functions in FROM"), |b| b.expressions(args))?;
        let one_column = |ty| Rc::from([ColumnDef::plain(alias, ty)]);
        if name.name == "generate_series" {
            let ty = self.series_arguments(&mut args)?;
            return Ok((Source::Series(args), one_column(ty)));
        }
        let call = self.function(&name.name, args)?;
        if let Op::Host(function) = &call.op
            && let Returns::Row(columns) | Returns::Rows(columns) = function.result
        {
            return Ok((Source::Function(Rc::clone(function), call.args), described(columns)));
        }
        let columns = one_column(call.ty);
        Ok((Source::Value(Box::new(call)), columns))
    }
}
