//! The definitions of columns and constraints.

use super::ast::{
    ColumnSpec, Constraint, Expr, ForeignKeySpec, Ident, Identity, Key, KeyKind, ReferentialAction,
    WrittenExpr,
};
use super::parser::Parser;
use crate::error::{Result, SqlState};

impl Parser<'_> {
    /// The column's keys, checks and foreign keys go to `constraints`.
    pub fn column_spec(&mut self, constraints: &mut Vec<Constraint>) -> Result<ColumnSpec> {
        let (name, ty) = (self.ident()?, self.type_name()?);
        let (not_null, not_null_name, collation, default, identity) = Default::default();
        let mut column =
            ColumnSpec { name, ty, not_null, not_null_name, collation, default, identity };
        loop {
            let name = self.after("constraint", Self::identifier)?;
            let at = self.offset();
            let conflict =
                if self.peek() == "null" || (self.peek(), self.peek_at(1)) == ("not", "null") {
                    let not_null = self.eat("not");
                    self.advance();
                    column.not_null_name = column.not_null_name.or(name.filter(|_| not_null));
                    (column.not_null.replace(not_null) == Some(!not_null))
                        .then_some("conflicting NULL/NOT NULL declarations")
                } else if self.eat("default") {
                    let default = self.written(Self::default_expression)?;
                    column.default.replace(default).map(|_| "multiple default values specified")
                } else if self.eat("generated") {
                    column
                        .identity
                        .replace(self.identity()?)
                        .map(|_| "multiple identity specifications")
                } else if self.peek() == "collate" {
                    column.collation.replace(self.collation()?).map(|_| "multiple COLLATE clauses")
                } else if matches!(self.peek(), "primary" | "unique" | "check" | "references") {
                    constraints.push(self.constraint(name, Some(&column.name))?);
                    None
                } else {
                    self.refuse_words("a column with", &["storage", "compression"])?;
                    return if name.is_none() { Ok(column) } else { Err(self.unexpected()) };
                };
            if let Some(conflict) = conflict {
                let message = format!("{conflict} for column \"{}\"", column.name.text);
                return Err(at.error(SqlState::SYNTAX_ERROR, message));
            }
        }
    }

    pub fn written(&mut self, rule: fn(&mut Self) -> Result<Expr>) -> Result<WrittenExpr> {
        let start = self.offset();
        Ok(WrittenExpr { expr: rule(self)?, text: self.text_since(start).to_owned() })
    }

    /// What follows GENERATED.
    pub fn identity(&mut self) -> Result<Identity> {
        let always = !self.eat_all(&["by", "default"]);
        if always {
            self.expect("always")?;
        }
        self.expect("as")?;
        self.refuse("(", "a generated column")?;
        self.expect("identity")?;
        let options = match self.peek() {
            "(" => self.parenthesised(Self::sequence_options)?,
            _ => Box::default(),
        };
        Ok(Identity { always, options })
    }

    pub fn table_constraint(&mut self) -> Result<Constraint> {
        let name = self.after("constraint", Self::identifier)?;
        self.refuse("exclude", "an exclusion constraint")?;
        self.refuse("not", "NOT NULL as a table constraint")?;
        self.constraint(name, None)
    }

    /// `column` is the one in whose definition it stands.
    fn constraint(&mut self, name: Option<String>, column: Option<&Ident>) -> Result<Constraint> {
        let columns =
            |p: &mut Self| column.map_or_else(|| p.columns(), |one| Ok(vec![one.clone()]));
        let constraint = if self.eat("check") {
            let condition = self.parenthesised(|p| p.written(Self::expression))?;
            Constraint::Check { name, condition }
        } else if self.eat_all(&["foreign", "key"])
            || column.is_some() && self.peek() == "references"
        {
            let columns = columns(self)?;
            Constraint::ForeignKey(self.references(name, columns)?)
        } else {
            let is_primary = self.eat_all(&["primary", "key"]);
            if !is_primary {
                self.expect("unique")?;
            }
            let kind = if is_primary { KeyKind::PrimaryKey } else { KeyKind::UniqueConstraint };
            self.refuse("nulls", "UNIQUE with NULLS")?;
            self.refuse("using", "a constraint with USING INDEX")?;
            let columns = columns(self)?;
            self.index_options()?;
            Constraint::Key(Key { name, kind, columns })
        };
        self.constraint_attributes().map(|()| constraint)
    }

    /// Only the defaults: every constraint holds for all rows at the end of each statement.
    fn constraint_attributes(&mut self) -> Result<()> {
        let defaults = [&["not", "deferrable"][..], &["initially", "immediate"], &["enforced"]];
        while defaults.iter().any(|words| self.eat_all(words)) {}
        self.refuse("deferrable", "a DEFERRABLE constraint")?;
        self.refuse("initially", "a DEFERRABLE constraint")?;
        match (self.peek(), self.peek_at(1)) {
            ("not", "valid") => self.refuse("not", "a NOT VALID constraint"),
            ("not", "enforced") => self.refuse("not", "a NOT ENFORCED constraint"),
            _ => self.refuse("no", "a NO INHERIT constraint"),
        }
    }

    fn references(&mut self, name: Option<String>, columns: Vec<Ident>) -> Result<ForeignKeySpec> {
        self.expect("references")?;
        let (parent, parent_columns) = (self.name()?, self.optional_columns()?);
        let match_full = self.eat_all(&["match", "full"]);
        if !match_full && self.eat("match") && !self.eat("simple") {
            return Err(self.unsupported_word("MATCH"));
        }
        let (mut on_delete, mut on_update) = (None, None);
        while self.eat("on") {
            let action = match self.peek() {
                "delete" if on_delete.is_none() => &mut on_delete,
                "update" if on_update.is_none() => &mut on_update,
                _ => return Err(self.unexpected()),
            };
            self.advance();
            *action = Some(self.referential_action()?);
        }
        let (on_delete, on_update) = (on_delete.unwrap_or_default(), on_update.unwrap_or_default());
        Ok(ForeignKeySpec {
            name,
            columns,
            parent,
            parent_columns,
            match_full,
            on_delete,
            on_update,
        })
    }

    fn referential_action(&mut self) -> Result<ReferentialAction> {
        let actions = [
            (&["no", "action"][..], ReferentialAction::NoAction),
            (&["restrict"], ReferentialAction::Restrict),
            (&["cascade"], ReferentialAction::Cascade),
            (&["set", "null"], ReferentialAction::SetNull),
            (&["set", "default"], ReferentialAction::SetDefault),
        ];
        let found = actions.into_iter().find(|(words, _)| self.eat_all(words));
        self.refuse("(", "SET NULL or SET DEFAULT of only some columns")?;
        found.map(|(_, action)| action).ok_or_else(|| self.unexpected())
    }
}
