//! SELECT, INSERT, UPDATE and DELETE.

use super::ast::{
    Change, Expr, ExprKind, FromItem, Ident, Insert, InsertSource, Join, OrderItem, Query, Select,
    SelectItem,
};
use super::lexer::Kind;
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

    pub fn at_subquery(&self) -> bool {
        self.peek() == "(" && matches!(self.peek_at(1), "select" | "with" | "values" | "table")
    }

    /// A subquery takes several times the stack of an operator, so it counts as more levels.
    pub fn subquery(&mut self) -> Result<Box<Select>> {
        self.nested(|p| p.nested(|p| p.parenthesised(Self::select)))
    }

    fn select(&mut self) -> Result<Box<Select>> {
        if self.peek() == "(" {
            let select = self.subquery()?;
            let clauses = ["union", "intersect", "except", "order", "limit", "offset"];
            return self.refuse_words("a parenthesised query before", &clauses).map(|()| select);
        }
        if !self.eat("select") {
            self.refuse("values", "VALUES outside INSERT")?;
            self.refuse_words("", &["with", "table"])?;
            return Err(self.unexpected());
        }
        let mut select = Box::<Select>::default();
        select.distinct = !self.eat("all") && self.eat("distinct");
        self.refuse("on", "DISTINCT ON")?;
        if select.distinct || !matches!(self.peek(), "from" | "where" | ")" | ";" | "") {
            select.items = self.list(Self::select_item)?;
        }
        self.refuse("into", "SELECT INTO")?;
        select.from = self.after("from", Self::joined_items)?.unwrap_or_default();
        select.filter = self.after("where", Self::expression)?;
        if self.kind() == Kind::Word {
            self.grouping(&mut select)?;
            self.refuse_words("", &["window", "union", "intersect", "except"])?;
            if self.eat_all(&["order", "by"]) {
                select.order_by = self.list(Self::order_item)?;
            }
            self.limits_and_locking(&mut select)?;
        }
        Ok(select)
    }

    fn select_item(&mut self) -> Result<SelectItem> {
        let at = self.offset();
        if self.eat("*") {
            return Ok(SelectItem::Star { table: None, at });
        }
        if self.peek_at(1) == "." && self.peek_at(2) == "*" {
            let table = Some(self.identifier()?);
            self.eat_all(&[".", "*"]);
            return Ok(SelectItem::Star { table, at });
        }
        let expr = self.expression()?;
        let alias = if self.eat("as") { Some(self.label()?) } else { self.alias()? };
        Ok(SelectItem::Expr { expr, alias })
    }

    fn alias(&mut self) -> Result<Option<String>> {
        if self.eat("as") || self.at_identifier() { self.identifier().map(Some) } else { Ok(None) }
    }

    fn joined_items(&mut self) -> Result<Vec<FromItem>> {
        let mut items = vec![self.table_or_call()?];
        loop {
            let item = match self.peek() {
                "," => {
                    self.advance();
                    self.table_or_call()?
                }
                "cross" => {
                    self.advance();
                    self.expect("join")?;
                    FromItem { join: Join::Cross, ..self.table_or_call()? }
                }
                "join" | "inner" | "left" => self.conditional_join()?,
                word @ ("right" | "full" | "natural") => {
                    let kind = word.to_ascii_uppercase();
                    return Err(self.offset().unsupported(format_args!("{kind} JOIN")));
                }
                _ => return Ok(items),
            };
            items.push(item);
        }
    }

    fn conditional_join(&mut self) -> Result<FromItem> {
        let left = self.eat("left");
        self.eat(if left { "outer" } else { "inner" });
        self.expect("join")?;
        let item = self.table_or_call()?;
        self.refuse("using", "JOIN with USING")?;
        self.expect("on")?;
        let condition = self.expression()?;
        Ok(FromItem {
            join: if left { Join::Left(condition) } else { Join::Inner(condition) },
            ..item
        })
    }

    fn table_or_call(&mut self) -> Result<FromItem> {
        self.refuse("lateral", "LATERAL")?;
        self.refuse("(", "a subquery or parenthesised join in FROM")?;
        // No table has children, so ONLY changes nothing.
        self.eat("only");
        let name = self.name()?;
        let args = match self.peek() {
            "(" if self.eat_all(&["(", ")"]) => Some(Vec::new()),
            "(" => Some(self.parenthesised(|p| p.list(Self::expression))?),
            _ => None,
        };
        if self.peek_at(1) == "ordinality" {
            self.refuse("with", "WITH ORDINALITY")?;
        }
        let alias = self.alias()?;
        let column_aliases = if alias.is_some() { self.optional_columns()? } else { Vec::new() };
        self.refuse("tablesample", "TABLESAMPLE")?;
        Ok(FromItem { name, args, alias, column_aliases, join: Join::List })
    }

    fn grouping(&mut self, select: &mut Select) -> Result<()> {
        if self.eat_all(&["group", "by"]) {
            select.group_by = self.list(|p| {
                if matches!(p.peek_at(1), "(" | "sets") {
                    p.refuse_words("GROUP BY", &["rollup", "cube", "grouping"])?;
                }
                p.expression()
            })?;
        }
        select.having = self.after("having", Self::expression)?;
        Ok(())
    }

    fn order_item(&mut self) -> Result<OrderItem> {
        let expr = self.expression()?;
        self.refuse("using", "ORDER BY with USING")?;
        let descending = !self.eat("asc") && self.eat("desc");
        let nulls_first =
            self.eat_all(&["nulls", "first"]) || !self.eat_all(&["nulls", "last"]) && descending;
        Ok(OrderItem { expr, descending, nulls_first })
    }

    fn limits_and_locking(&mut self, select: &mut Select) -> Result<()> {
        loop {
            if select.limit.is_none() && self.eat("limit") {
                let all = Expr { kind: ExprKind::Null, at: self.offset() };
                select.limit = Some(if self.eat("all") { all } else { self.expression()? });
            } else if select.offset.is_none() && self.eat("offset") {
                select.offset = Some(self.expression()?);
                let _ = self.eat("rows") || self.eat("row");
            } else if !select.for_update && self.eat("for") {
                if !self.eat("update") {
                    return Err(self.unsupported_word("FOR"));
                }
                self.refuse_words("FOR UPDATE with", &["of", "nowait", "skip"])?;
                select.for_update = true;
            } else {
                return self.refuse("fetch", "FETCH FIRST");
            }
        }
    }

    fn insert(&mut self) -> Result<Box<Insert>> {
        self.advance();
        self.expect("into")?;
        let table = self.name()?;
        let alias = self.after("as", Self::identifier)?;
        let columns = if self.at_subquery() { Vec::new() } else { self.optional_columns()? };
        self.refuse("overriding", "OVERRIDING")?;
        let source = if columns.is_empty() && self.eat_all(&["default", "values"]) {
            InsertSource::Values(vec![Vec::new()])
        } else if self.eat("values") {
            InsertSource::Values(self.list(|p| p.parenthesised(|p| p.list(Self::expression)))?)
        } else {
            InsertSource::Select(self.select()?)
        };
        self.refuse("on", "ON CONFLICT")?;
        Ok(Box::new(Insert { table, alias, columns, source, returning: self.returning()? }))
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
