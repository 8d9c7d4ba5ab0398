//! Binds GROUP BY and HAVING, and checks that outputs have one value per group.

use super::Binder;
use super::scope::Clause;
use super::select::{Outputs, check_list_length};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{Expr, FromItem, Grouping, Op, Register};
use crate::sql::syntax::ast::{self, ExprKind};
use crate::sql::types::Type;

impl Binder<'_> {
    /// The grouping and HAVING, if the query aggregates. Then it also rewrites `outputs` to read the registers of a finished group.
    pub fn grouping(
        &mut self,
        source: &ast::Select,
        outputs: &mut Outputs,
    ) -> Result<Option<(Grouping, Vec<Expr>)>> {
        let having = source.having.as_ref().map(|having| {
            self.within(Clause::AfterGrouping, |b| b.argument_of("HAVING", Type::Bool, having))
        });
        let mut having = having.transpose()?;
        if source.group_by.is_empty() && having.is_none() && self.scope.aggregates.is_empty() {
            return Ok(None);
        }
        check_list_length(source.group_by.len())?;
        let mut keys = Vec::new();
        for item in &source.group_by {
            let key = self.group_key(item, outputs)?;
            if keys.iter().any(|(known, _)| key.same_as(known)) {
                continue;
            }
            // A column stays in its own register, where subqueries expect it.
            let register = key.as_register().unwrap_or_else(|| self.planner.new_registers(1));
            keys.push((key, register));
        }
        for expr in outputs.exprs.iter_mut().chain(&mut having) {
            self.read_from_group(expr, &mut keys)?;
        }
        let (aggregates, mut terms) = (std::mem::take(&mut self.scope.aggregates), Vec::new());
        having.into_iter().for_each(|having| having.split_conjuncts(&mut terms));
        Ok(Some((Grouping { keys, aggregates }, terms)))
    }

    fn group_key(&mut self, item: &ast::Expr, outputs: &Outputs) -> Result<Expr> {
        // Unlike in ORDER BY, an input column hides an output of the same name.
        let is_input = matches!(&item.kind, ExprKind::Column { table: None, name }
            if self.scope.matches(None, name).next().is_some());
        if !is_input && let Some(output) = outputs.referred_to("GROUP BY", item)? {
            let key = &outputs.exprs[output];
            if key.reads(|register| {
                self.scope.aggregates.iter().any(|call| call.register == register)
            }) {
                let message = "aggregate functions are not allowed in GROUP BY";
                return Err(item.at.error(SqlState::GROUPING_ERROR, message));
            }
            return Ok(key.clone());
        }
        let mut key = self.within(Clause::Plain("GROUP BY"), |binder| binder.expression(item))?;
        self.unknown_to_text(&mut key)?;
        Ok(key)
    }

    fn read_from_group(&self, expr: &mut Expr, keys: &mut Vec<(Expr, Register)>) -> Result<()> {
        self.session.server.check_interrupts()?;
        if let Some(&(_, register)) = keys.iter().find(|(key, _)| key.same_as(expr)) {
            *expr = Expr::register(register, expr.ty);
            return Ok(());
        }
        let Op::Register(register) = expr.op else {
            return expr.args.iter_mut().try_for_each(|arg| self.read_from_group(arg, keys));
        };
        for (item, table) in self.scope.items.iter().zip(&self.scope.names) {
            let Some(column) = item.column_in(register) else { continue };
            if !groups_by_primary_key(item, keys) {
                let message = format!(
                    "column \"{table}.{}\" must appear in the GROUP BY clause or be used in an aggregate function",
                    item.columns[column].name
                );
                return Err(Error::new(SqlState::GROUPING_ERROR, message));
            }
            // The key determines the column, so grouping by it too changes no group.
            keys.push((expr.clone(), register));
        }
        Ok(())
    }
}

fn groups_by_primary_key(item: &FromItem, keys: &[(Expr, Register)]) -> bool {
    let Some(relation) = item.relation() else { return false };
    let is_key =
        |column| keys.iter().any(|&(_, register)| item.column_in(register) == Some(column));
    let mut primary = relation.table.indexes.iter().filter(|index| index.primary);
    primary.any(|index| index.columns.iter().all(|key| is_key(usize::from(key.column))))
}
