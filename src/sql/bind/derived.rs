//! Binds the items of FROM that are queries: subqueries, the arms of a UNION, and VALUES.

use super::Binder;
use super::scope::Clause;
use super::select::{MAX_LIST_LENGTH, Selected, check_list_length};
use crate::error::{Error, Result, SqlState};
use crate::sql::plan::{DerivedTable, Expr, Source};
use crate::sql::relation::{ColumnDef, Columns};
use crate::sql::syntax::ast;
use crate::sql::types::{Coercion, Type, common_type};

/// A source of rows, and its columns.
pub type Opened = (Source, Columns);

impl Binder<'_> {
    pub fn subquery_source(&mut self, select: &ast::Select) -> Result<Opened> {
        let Selected { query, columns, outer_registers } = self.derived_query(select, &[])?;
        let columns = columns.iter().map(|column| column.definition(&column.name));
        Ok((Source::Derived(DerivedTable::new(vec![query], outer_registers)), columns.collect()))
    }

    /// The first arm names the columns. Each later one is matched with the union of those before it.
    pub fn union_source(&mut self, arms: &[ast::Select]) -> Result<Opened> {
        static UNTYPED: [Type; MAX_LIST_LENGTH] = [Type::Unknown; MAX_LIST_LENGTH];
        // A literal that an arm groups by must have its type by then.
        let bind = |arm: &ast::Select| {
            self.derived_query(arm, if arm.group_by.is_empty() { &UNTYPED } else { &[] })
        };
        let mut arms = arms.iter().map(bind).collect::<Result<Vec<_>>>()?;
        let width = arms[0].query.width;
        if arms.iter().any(|arm| arm.query.width != width) {
            let message = "each UNION query must have the same number of columns";
            return Err(Error::new(SqlState::SYNTAX_ERROR, message));
        }
        let mut columns = Vec::with_capacity(width);
        for position in 0..width {
            let mut ty = arms[0].query.outputs[position].ty;
            for last in 1..arms.len() {
                let before = ty;
                ty = common_type("UNION", &[before, arms[last].query.outputs[position].ty])?;
                for Selected { query, .. } in &mut arms[if ty == before { last } else { 0 }..=last]
                {
                    let mut output = query.outputs[position].clone();
                    self.coerce(&mut output, ty, Coercion::Implicit)?;
                    query.convert_output(position, output);
                }
            }
            let collation = arms.iter().find_map(|arm| arm.columns[position].collation);
            columns.push(ColumnDef {
                collation,
                ..ColumnDef::plain(&arms[0].columns[position].name, ty)
            });
        }
        let outer_registers =
            arms.iter_mut().flat_map(|arm| arm.outer_registers.drain(..)).collect();
        let arms = arms.into_iter().map(|arm| arm.query).collect();
        Ok((Source::Derived(DerivedTable::new(arms, outer_registers)), columns.into()))
    }

    /// The query sees the queries around this one, but not the other items of this FROM.
    fn derived_query(&mut self, select: &ast::Select, wanted: &[Type]) -> Result<Selected> {
        if select.for_update {
            return Err(Error::unsupported("FOR UPDATE in a subquery"));
        }
        let visible = std::mem::replace(&mut self.scope.first_visible, self.scope.items.len());
        let selected = self.select(select, wanted);
        self.scope.first_visible = visible;
        selected
    }

    pub fn values_source(&mut self, rows: &[Vec<ast::Expr>]) -> Result<Opened> {
        let width = rows[0].len();
        check_list_length(width)?;
        if let Some(odd) = rows.iter().find(|row| row.len() != width) {
            let message = "VALUES lists must all be the same length";
            return Err(odd[0].at.error(SqlState::SYNTAX_ERROR, message));
        }
        let mut values: Vec<Expr> = self
            .within(Clause::Plain("VALUES"), |binder| binder.expressions(rows.iter().flatten()))?;
        let mut columns = Vec::with_capacity(width);
        for position in 0..width {
            let types: Vec<_> =
                values[position..].iter().step_by(width).map(|value| value.ty).collect();
            let ty = common_type("VALUES", &types)?;
            for value in values[position..].iter_mut().step_by(width) {
                self.coerce(value, ty, Coercion::Implicit)?;
            }
            columns.push(ColumnDef::plain(&format!("column{}", position + 1), ty));
        }
        Ok((Source::Values(values), columns.into()))
    }
}
