//! SELECT, VALUES and UNION.

use super::Offset;
use super::ast::{
    Expr, ExprKind, FromItem, FromSource, InsertSource, Join, OrderItem, Select, SelectItem,
};
use super::lexer::Kind;
use super::parser::{MAX_DEPTH, Parser};
use crate::error::{Result, SqlState};

impl Select {
    fn star_from(source: FromSource, at: Offset) -> Box<Self> {
        let (items, from) =
            (vec![SelectItem::Star { table: None, at }], vec![FromItem::new(source, at)]);
        Box::new(Self { items, from, ..Self::default() })
    }

    /// A bare VALUES is special there: it may hold DEFAULT, and takes the types of the columns.
    pub(super) fn into_insert_source(mut self: Box<Self>) -> InsertSource {
        let is_bare = self.order_by.is_empty() && self.limit.is_none() && self.offset.is_none();
        match &mut self.from[..] {
            [FromItem { source: FromSource::Values(rows), .. }] if is_bare && !self.for_update => {
                InsertSource::Values(std::mem::take(rows))
            }
            _ => InsertSource::Select(self),
        }
    }
}

impl Parser<'_> {
    /// Whether parentheses that hold just a query come next. `((SELECT 1) UNION SELECT 2)` does,
    /// but `((SELECT 1) + 2)` does not.
    pub fn at_subquery(&self) -> bool {
        let opened = (0..MAX_DEPTH).take_while(|&ahead| self.peek_at(ahead) == "(").count();
        if opened == 0 || !matches!(self.peek_at(opened), "select" | "with" | "values" | "table") {
            return false;
        }
        let (mut depth, mut unclosed, mut ahead) = (opened, opened, opened);
        while unclosed > 1 {
            match self.peek_at(ahead) {
                "(" => depth += 1,
                ")" => depth -= 1,
                "" => return false,
                _ => {}
            }
            ahead += 1;
            if depth < unclosed {
                unclosed = depth;
                let goes_on = [")", "union", "intersect", "except", "order", "limit", "offset"];
                if !goes_on.contains(&self.peek_at(ahead)) {
                    return false;
                }
            }
        }
        true
    }

    /// A subquery takes several times the stack of an operator, so it counts as more levels.
    pub fn subquery(&mut self) -> Result<Box<Select>> {
        self.nested(|p| p.nested(|p| p.parenthesised(Self::select)))
    }

    pub fn select(&mut self) -> Result<Box<Select>> {
        let mut select = self.select_term()?;
        if self.kind() != Kind::Word {
            return Ok(select);
        }
        if self.peek() == "union" {
            select = self.unions(*select)?;
        }
        self.refuse_words("", &["intersect", "except"])?;
        if select.order_by.is_empty() && self.eat_all(&["order", "by"]) {
            select.order_by = self.list(Self::order_item)?;
        }
        self.limits_and_locking(&mut select).map(|()| select)
    }

    /// A run of UNIONs is one flat node, and so is a run of UNION ALLs.
    fn unions(&mut self, first: Select) -> Result<Box<Select>> {
        let at = self.offset();
        let union = |arms, distinct| Select {
            distinct,
            ..*Select::star_from(FromSource::UnionAll(arms), at)
        };
        let (mut arms, mut distinct) = (vec![first], false);
        self.deepen().and_then(|()| self.deepen())?;
        while self.eat("union") {
            let keeps_duplicates = !self.eat("distinct") && self.eat("all");
            if distinct && keeps_duplicates {
                self.deepen().and_then(|()| self.deepen())?;
                arms = vec![union(arms, true)];
            }
            distinct = !keeps_duplicates;
            arms.push(*self.nested(|p| p.nested(Self::select_term))?);
        }
        Ok(Box::new(union(arms, distinct)))
    }

    /// A query up to its UNION or ORDER BY.
    fn select_term(&mut self) -> Result<Box<Select>> {
        let at = self.offset();
        if self.peek() == "(" {
            return self.subquery();
        }
        if self.eat("values") {
            let rows = self.list(|p| p.parenthesised(|p| p.list(Self::expression)))?;
            return Ok(Select::star_from(FromSource::Values(rows), at));
        }
        self.refuse_words("", &["with", "table"])?;
        self.expect("select")?;
        let mut select = Box::<Select>::default();
        select.distinct = !self.eat("all") && self.eat("distinct");
        self.refuse("on", "DISTINCT ON")?;
        if select.distinct || !matches!(self.peek(), "from" | "where" | "union" | ")" | ";" | "") {
            select.items = self.list(Self::select_item)?;
        }
        self.refuse("into", "SELECT INTO")?;
        select.from = self.after("from", Self::joined_items)?.unwrap_or_default();
        select.filter = self.after("where", Self::expression)?;
        if self.kind() == Kind::Word {
            self.grouping(&mut select)?;
            self.refuse("window", "WINDOW")?;
        }
        Ok(select)
    }

    pub fn select_item(&mut self) -> Result<SelectItem> {
        let at = self.offset();
        if self.eat("*") {
            return Ok(SelectItem::Star { table: None, at });
        }
        if self.peek_at(4) == "*" && self.peek_at(3) == "." && self.peek_at(1) == "." {
            self.column_schema();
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

    pub fn alias(&mut self) -> Result<Option<String>> {
        if self.eat("as") || self.at_identifier() { self.identifier().map(Some) } else { Ok(None) }
    }

    fn joined_items(&mut self) -> Result<Vec<FromItem>> {
        let mut items = vec![self.source()?];
        loop {
            let item = match self.peek() {
                "," => {
                    self.advance();
                    self.source()?
                }
                "cross" => {
                    self.advance();
                    self.expect("join")?;
                    FromItem { join: Join::Cross, ..self.source()? }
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
        let item = self.source()?;
        self.refuse("using", "JOIN with USING")?;
        self.expect("on")?;
        let condition = self.expression()?;
        Ok(FromItem {
            join: if left { Join::Left(condition) } else { Join::Inner(condition) },
            ..item
        })
    }

    fn source(&mut self) -> Result<FromItem> {
        self.refuse("lateral", "LATERAL")?;
        let at = self.offset();
        let source = match self.peek() {
            "(" if self.at_subquery() => FromSource::Subquery(self.subquery()?),
            "(" => return self.parenthesised_joins(),
            _ => self.table_or_call()?,
        };
        let alias = self.alias()?;
        let column_aliases = if alias.is_some() { self.optional_columns()? } else { Vec::new() };
        self.refuse("tablesample", "TABLESAMPLE")?;
        Ok(FromItem { alias, column_aliases, ..FromItem::new(source, at) })
    }

    fn parenthesised_joins(&mut self) -> Result<FromItem> {
        let at = self.offset();
        let items = self.nested(|p| p.nested(|p| p.parenthesised(Self::joined_items)))?;
        let is_join = items.len() > 1 || matches!(items[0].source, FromSource::Joined(_));
        if !is_join || items[1..].iter().any(|item| matches!(item.join, Join::List)) {
            return Err(
                at.error(SqlState::SYNTAX_ERROR, "parentheses in FROM must hold a join or a query")
            );
        }
        match self.alias()? {
            Some(_) => Err(at.unsupported("an alias for a join")),
            None => Ok(FromItem::new(FromSource::Joined(items), at)),
        }
    }

    fn table_or_call(&mut self) -> Result<FromSource> {
        // No table has children, so ONLY changes nothing.
        self.eat("only");
        let name = self.name()?;
        let args = match self.peek() {
            "(" if self.eat_all(&["(", ")"]) => Vec::new(),
            "(" => self.parenthesised(|p| p.list(Self::expression))?,
            _ => return Ok(FromSource::Table(name)),
        };
        Ok(FromSource::Call { name, args, with_ordinality: self.eat_all(&["with", "ordinality"]) })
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
}
