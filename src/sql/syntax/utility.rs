//! Settings, COPY, VACUUM, EXPLAIN, DEALLOCATE and DISCARD.

use super::ast::{
    Copy, CopyDirection, Discard, ExplainOptions, Expr, ExprKind, FromItem, FromSource, Ident,
    Name, OptionValue, Query, Select, SelectItem, Setting, Statement, TransactionCommand,
};
use super::lexer::Kind;
use super::parser::Parser;
use crate::error::Result;
use crate::sql::types::quote_identifier;

impl Parser<'_> {
    pub fn set(&mut self) -> Result<Statement> {
        self.advance();
        if self.eat_all(&["session", "characteristics", "as", "transaction"]) {
            return Ok(Statement::Setting(Setting::DefaultModes(self.transaction_modes()?)));
        }
        let local = !self.eat("session") && self.eat("local");
        if self.eat("transaction") {
            return Ok(Statement::Transaction(TransactionCommand::Set(self.transaction_modes()?)));
        }
        self.refuse_words("SET", &["role", "authorization", "constraints", "schema"])?;
        let (name, value) = if self.eat_all(&["time", "zone"]) {
            self.refuse("interval", "an interval as time zone")?;
            (
                "timezone".to_owned(),
                if self.eat("local") { None } else { self.setting_value(false)? },
            )
        } else if self.eat("names") {
            ("client_encoding".to_owned(), self.setting_value(false)?)
        } else {
            self.setting_assignment()?
        };
        Ok(Statement::Setting(Setting::Set { name, value, local }))
    }

    fn setting_assignment(&mut self) -> Result<(String, Option<String>)> {
        let name = self.name()?.to_string().to_ascii_lowercase();
        if !self.eat("to") {
            self.expect("=")?;
        }
        self.setting_value(name == "search_path").map(|value| (name, value))
    }

    /// In a list of names, a string is one name, whatever commas it has.
    fn setting_value(&mut self, is_list_of_names: bool) -> Result<Option<String>> {
        if self.eat("default") {
            return Ok(None);
        }
        let item = |p: &mut Self| {
            let is_number = p.kind() == Kind::Number || matches!(p.peek(), "-" | "+");
            let text = p.plain_value()?;
            // A setting would read the digits after a zero as octal, which SQL does not.
            Ok(match text.replace('_', "").parse::<i64>() {
                Ok(number) if is_number => number.to_string(),
                _ if is_list_of_names => quote_identifier(&text).into_owned(),
                _ => text,
            })
        };
        Ok(Some(self.list(item)?.join(", ")))
    }

    /// The setting that SHOW or RESET names, or `None` for ALL.
    fn setting_or_all(&mut self) -> Result<Option<String>> {
        Ok(if self.eat("all") {
            None
        } else if self.eat_all(&["time", "zone"]) {
            Some("timezone".to_owned())
        } else if self.eat_all(&["transaction", "isolation", "level"]) {
            Some("transaction_isolation".to_owned())
        } else {
            self.refuse("session", "SESSION AUTHORIZATION")?;
            Some(self.name()?.to_string())
        })
    }

    pub fn reset(&mut self) -> Result<Statement> {
        self.advance();
        Ok(Statement::Setting(Setting::Reset(self.setting_or_all()?)))
    }

    pub fn show(&mut self) -> Result<Statement> {
        self.advance();
        self.setting_or_all().map(Statement::Show)
    }

    pub fn alter_system(&mut self) -> Result<Statement> {
        let (name, value) = if self.eat("reset") {
            (self.setting_or_all()?, None)
        } else {
            self.expect("set")?;
            self.setting_assignment().map(|(name, value)| (Some(name), value))?
        };
        Ok(Statement::Setting(Setting::AlterSystem { name, value }))
    }

    pub fn vacuum(&mut self) -> Result<Statement> {
        let reclaim = self.advance() == "vacuum";
        let command = if reclaim { "VACUUM" } else { "ANALYZE" };
        let analyze = |p: &mut Self| reclaim && (p.eat("analyze") || p.eat("analyse"));
        if self.eat("(") {
            self.list(|p| if analyze(p) { Ok(()) } else { Err(p.unsupported_word(command)) })?;
            self.expect(")")?;
        } else {
            self.refuse_words(command, &["full", "freeze", "verbose"])?;
            analyze(self);
        }
        let tables = if self.at_statement_end() { Vec::new() } else { self.list(Self::name)? };
        self.refuse("(", "ANALYZE of single columns")?;
        Ok(Statement::Vacuum { tables, reclaim })
    }

    pub fn explain(&mut self) -> Result<Statement> {
        self.advance();
        let mut options =
            ExplainOptions { analyze: false, buffers: true, timing: true, summary: true };
        if !self.at_subquery() && self.eat("(") {
            self.list(|p| p.explain_option(&mut options))?;
            self.expect(")")?;
        } else {
            options.analyze = self.eat("analyze") || self.eat("analyse");
        }
        self.refuse_words("EXPLAIN", &["verbose", "execute", "create"])?;
        Ok(Statement::Explain(self.query()?, options))
    }

    fn explain_option(&mut self, options: &mut ExplainOptions) -> Result<()> {
        const OFF: [&str; 3] = ["off", "false", "0"];
        // These ask for what is printed in any case.
        let is_off = |name| OFF.iter().any(|off| self.eat_all(&[name, off]));
        if ["costs", "verbose"].into_iter().any(is_off) || self.eat_all(&["format", "text"]) {
            return Ok(());
        }
        let option = match self.peek() {
            "analyze" | "analyse" => &mut options.analyze,
            "buffers" => &mut options.buffers,
            "timing" => &mut options.timing,
            "summary" => &mut options.summary,
            _ => return Err(self.unsupported_word("EXPLAIN with")),
        };
        self.advance();
        *option = ["on", "true", "1"].iter().any(|on| self.eat(on))
            || !OFF.iter().any(|off| self.eat(off));
        Ok(())
    }

    pub fn deallocate(&mut self) -> Result<Statement> {
        self.advance();
        self.eat("prepare");
        Ok(Statement::Deallocate(if self.eat("all") { None } else { Some(self.identifier()?) }))
    }

    pub fn discard(&mut self) -> Result<Statement> {
        self.advance();
        let what = match self.peek() {
            "all" => Discard::All,
            "plans" => Discard::Plans,
            "sequences" => Discard::Sequences,
            "temp" | "temporary" => Discard::Temporary,
            _ => return Err(self.unexpected()),
        };
        self.advance();
        Ok(Statement::Discard(what))
    }

    pub fn copy(&mut self) -> Result<Statement> {
        self.advance();
        self.refuse("binary", "binary COPY")?;
        let direction = if self.peek() == "(" {
            let query = self.parenthesised(Self::query)?;
            self.expect("to")?;
            CopyDirection::Out(query)
        } else {
            let (table, columns) = (self.name()?, self.optional_columns()?);
            if self.eat("from") {
                CopyDirection::In { table, columns }
            } else {
                self.expect("to")?;
                CopyDirection::Out(select_columns(table, columns))
            }
        };
        if self.at_string(0) || self.peek() == "program" {
            let error = self.offset().unsupported("COPY with a file or program on the server");
            return Err(error.with_hint("Use STDIN or STDOUT, as psql's \\copy does."));
        }
        if !self.eat("stdin") {
            self.expect("stdout")?;
        }
        self.eat("with");
        let mut options = Vec::new();
        if self.peek() == "(" {
            options = self.parenthesised(|p| p.list(Self::copy_option))?;
        } else {
            while self.kind() == Kind::Word && self.peek() != "where" {
                options.push(self.unparenthesised_copy_option()?);
            }
        }
        self.refuse("where", "COPY with WHERE")?;
        Ok(Statement::Copy(Box::new(Copy { direction, options })))
    }

    fn copy_option(&mut self) -> Result<(Ident, OptionValue)> {
        let name = Ident { at: self.offset(), text: self.label()? };
        let value = match self.peek() {
            "," | ")" => OptionValue::Absent,
            "(" | "*" => self.star_or(|p| p.parenthesised(|p| p.list(Self::plain_value)))?,
            _ => OptionValue::Text(self.plain_value()?),
        };
        Ok((name, value))
    }

    /// The older spelling, such as `CSV HEADER`.
    fn unparenthesised_copy_option(&mut self) -> Result<(Ident, OptionValue)> {
        let at = self.offset();
        let forced = [
            (&["force", "quote"][..], "force_quote"),
            (&["force", "not", "null"], "force_not_null"),
            (&["force", "null"], "force_null"),
        ];
        let (name, value) = match self.peek() {
            "csv" | "binary" => ("format", OptionValue::Text(self.advance().to_owned())),
            "header" | "freeze" => (self.advance(), OptionValue::Absent),
            "delimiter" | "null" | "quote" | "escape" | "encoding" => {
                let name = self.advance();
                self.eat("as");
                (name, OptionValue::Text(self.string()?))
            }
            _ => match forced.into_iter().find(|(words, _)| self.eat_all(words)) {
                Some((_, name)) => (name, self.star_or(|p| p.list(Self::identifier))?),
                None => return Err(self.unexpected()),
            },
        };
        Ok((Ident { text: name.to_owned(), at }, value))
    }

    fn star_or(&mut self, columns: fn(&mut Self) -> Result<Vec<String>>) -> Result<OptionValue> {
        if self.eat("*") { Ok(OptionValue::Star) } else { columns(self).map(OptionValue::Columns) }
    }
}

/// `SELECT columns FROM table`, or `*` if there are none.
fn select_columns(table: Name, columns: Vec<Ident>) -> Query {
    let item = |Ident { text, at }| {
        let kind = ExprKind::Column { table: None, name: text };
        SelectItem::Expr { expr: Expr { kind, at }, alias: None }
    };
    let mut items: Vec<_> = columns.into_iter().map(item).collect();
    if items.is_empty() {
        items.push(SelectItem::Star { table: None, at: table.at });
    }
    let at = table.at;
    let from = FromItem::new(FromSource::Table(table), at);
    Query::Select(Box::new(Select { items, from: vec![from], ..Select::default() }))
}
