//! INSERT, UPDATE and DELETE.

use super::ast::{
    Arbiter, Change, DoUpdate, Expr, Ident, Insert, InsertSource, OnConflict, Query, SelectItem,
};
use super::parser::Parser;
use crate::error::Result;

impl Parser<'_> {
    pub fn query(&mut self) -> Result<Query> {
        match self.peek() {
            "insert" => self.insert().map(Query::Insert),
            "update" => self.update().map(Query::Change),
            "delete" => self.delete().map(Query::Change),
            _ => self.select().map(Query::Select),
        }
    }

    fn insert(&mut self) -> Result<Box<Insert>> {
        self.advance();
        self.expect("into")?;
        let table = self.name()?;
        let alias = self.after("as", Self::identifier)?;
        let columns = if self.at_subquery() { Vec::new() } else { self.optional_columns()? };
        let overrides_identity = self.eat_all(&["overriding", "system", "value"]);
        self.refuse("overriding", "OVERRIDING USER VALUE")?;
        let source = if columns.is_empty() && self.eat_all(&["default", "values"]) {
            InsertSource::Values(vec![Vec::new()])
        } else {
            self.select()?.into_insert_source()
        };
        let (on_conflict, returning) = (self.after("on", Self::on_conflict)?, self.returning()?);
        Ok(Box::new(Insert {
            table,
            alias,
            columns,
            overrides_identity,
            source,
            on_conflict,
            returning,
        }))
    }

    fn on_conflict(&mut self) -> Result<OnConflict> {
        self.expect("conflict")?;
        let arbiter = if self.eat_all(&["on", "constraint"]) {
            Arbiter::Constraint(self.ident()?)
        } else if self.peek() == "(" {
            Arbiter::Columns(self.index_columns()?)
        } else {
            Arbiter::Any
        };
        self.refuse("where", "ON CONFLICT on a partial index")?;
        self.expect("do")?;
        if self.eat("nothing") {
            return Ok(OnConflict { arbiter, update: None });
        }
        self.expect("update")?;
        self.expect("set")?;
        let (assignments, filter) =
            (self.list(Self::assignment)?, self.after("where", Self::expression)?);
        Ok(OnConflict { arbiter, update: Some(DoUpdate { assignments, filter }) })
    }

    fn update(&mut self) -> Result<Box<Change>> {
        self.advance();
        self.eat("only");
        let table = self.name()?;
        let alias = if self.peek() == "set" { None } else { self.alias()? };
        self.expect("set")?;
        let assignments = Some(self.list(Self::assignment)?);
        self.refuse("from", "UPDATE with FROM")?;
        let filter = self.change_filter()?;
        Ok(Box::new(Change { table, alias, assignments, filter, returning: self.returning()? }))
    }

    fn assignment(&mut self) -> Result<(Ident, Expr)> {
        self.refuse("(", "assignment to a list of columns")?;
        let column = self.ident()?;
        self.expect("=")?;
        Ok((column, self.expression()?))
    }

    fn delete(&mut self) -> Result<Box<Change>> {
        self.advance();
        self.expect("from")?;
        self.eat("only");
        let (table, alias) = (self.name()?, self.alias()?);
        self.refuse("using", "DELETE with USING")?;
        let (filter, returning) = (self.change_filter()?, self.returning()?);
        Ok(Box::new(Change { table, alias, assignments: None, filter, returning }))
    }

    fn change_filter(&mut self) -> Result<Option<Expr>> {
        self.after("where", |p| {
            if p.peek_at(1) == "of" {
                p.refuse("current", "WHERE CURRENT OF")?;
            }
            p.expression()
        })
    }

    fn returning(&mut self) -> Result<Vec<SelectItem>> {
        Ok(self.after("returning", |p| p.list(Self::select_item))?.unwrap_or_default())
    }
}
