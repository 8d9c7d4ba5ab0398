//! ALTER and COMMENT, and the options of sequences.

use super::ast::{
    AlterAction, ColumnChange, CommentTarget, Ddl, Ident, Name, NewOwner, RelationKind, RoleChange,
    SequenceChange, SequenceOptions, Statement,
};
use super::lexer::Kind;
use super::parser::Parser;
use crate::error::{Result, SqlState};

impl Parser<'_> {
    pub fn alter(&mut self) -> Result<Statement> {
        self.advance();
        if self.eat("system") {
            self.alter_system()
        } else if self.eat("table") {
            self.alter_table().map(Statement::Ddl)
        } else if self.eat("sequence") {
            self.alter_sequence().map(Statement::Ddl)
        } else if self.eat_all(&["schema", "public", "owner", "to"]) {
            Ok(Statement::Ddl(Ddl::AlterSchemaOwner(NewOwner(self.role_or_current()?))))
        } else if self.eat("role") || self.eat("user") {
            Ok(Statement::Role(RoleChange::Alter(self.role_or_current()?, self.role_options()?)))
        } else {
            Err(self.unsupported_word("ALTER"))
        }
    }

    fn role_or_current(&mut self) -> Result<Option<String>> {
        let is_own = ["current_user", "session_user", "current_role"].iter().any(|w| self.eat(w));
        if is_own { Ok(None) } else { self.identifier().map(Some) }
    }

    fn alter_table(&mut self) -> Result<Ddl> {
        let if_exists = self.eat_all(&["if", "exists"]);
        self.eat("only");
        Ok(Ddl::AlterTable {
            name: self.name()?,
            if_exists,
            actions: self.list(Self::alter_action)?,
        })
    }

    fn alter_action(&mut self) -> Result<AlterAction> {
        if self.eat("add") {
            if self.peek() == "column" || self.at_identifier() {
                return Err(self.offset().unsupported("ALTER TABLE with ADD COLUMN"));
            }
            self.table_constraint().map(AlterAction::AddConstraint)
        } else if self.eat_all(&["drop", "constraint"]) {
            let if_exists = self.eat_all(&["if", "exists"]);
            let name = self.identifier()?;
            Ok(AlterAction::DropConstraint { name, if_exists, cascade: self.cascade() })
        } else if self.eat_all(&["owner", "to"]) {
            Ok(AlterAction::Owner(NewOwner(self.role_or_current()?)))
        } else if self.peek_at(1) != "constraint" && self.eat("alter") {
            self.eat("column");
            Ok(AlterAction::Column(self.ident()?, self.column_change()?))
        } else {
            self.refuse("drop", "ALTER TABLE with DROP COLUMN")?;
            Err(self.unsupported_word("ALTER TABLE with"))
        }
    }

    fn column_change(&mut self) -> Result<ColumnChange> {
        Ok(if self.eat_all(&["set", "default"]) {
            ColumnChange::Default(Some(self.written(Self::expression)?))
        } else if self.eat_all(&["drop", "default"]) {
            ColumnChange::Default(None)
        } else if self.eat_all(&["set", "not", "null"]) {
            ColumnChange::NotNull(true)
        } else if self.eat_all(&["drop", "not", "null"]) {
            ColumnChange::NotNull(false)
        } else if self.eat_all(&["add", "generated"]) {
            ColumnChange::AddIdentity(self.identity()?)
        } else {
            let verb = ["set", "drop"].into_iter().find(|verb| self.eat(verb)).unwrap_or_default();
            let prefix = format!("ALTER COLUMN with {}", verb.to_ascii_uppercase());
            return Err(self.unsupported_word(prefix.trim_end()));
        })
    }

    fn alter_sequence(&mut self) -> Result<Ddl> {
        let if_exists = self.eat_all(&["if", "exists"]);
        let name = self.name()?;
        self.refuse_words("ALTER SEQUENCE with", &["rename", "set"])?;
        let change = if self.eat_all(&["owner", "to"]) {
            SequenceChange::Owner(NewOwner(self.role_or_current()?))
        } else if self.at_statement_end() {
            return Err(self.unexpected());
        } else {
            SequenceChange::Options(self.sequence_options()?)
        };
        Ok(Ddl::AlterSequence { name, if_exists, change })
    }

    pub fn sequence_options(&mut self) -> Result<Box<SequenceOptions>> {
        let mut options = Box::<SequenceOptions>::default();
        while self.kind() == Kind::Word {
            let at = self.offset();
            if self.sequence_option(&mut options)? {
                return Err(at.error(SqlState::SYNTAX_ERROR, "conflicting or redundant options"));
            }
        }
        Ok(options)
    }

    /// Returns whether the option had been given already.
    fn sequence_option(&mut self, options: &mut SequenceOptions) -> Result<bool> {
        let no = self.eat("no");
        let bound = |p: &mut Self| if no { Ok(None) } else { p.big_integer().map(Some) };
        Ok(if self.eat("minvalue") {
            options.min.replace(bound(self)?).is_some()
        } else if self.eat("maxvalue") {
            options.max.replace(bound(self)?).is_some()
        } else if self.eat("cycle") {
            options.cycle.replace(!no).is_some()
        } else if no {
            return Err(self.unexpected());
        } else if self.eat("as") {
            options.ty.replace(self.type_name()?).is_some()
        } else if self.eat_all(&["increment", "by"]) || self.eat("increment") {
            options.increment.replace(self.big_integer()?).is_some()
        } else if self.eat_all(&["start", "with"]) || self.eat("start") {
            options.start.replace(self.big_integer()?).is_some()
        } else if self.eat("restart") {
            let has_value =
                self.eat("with") || self.kind() == Kind::Number || matches!(self.peek(), "-" | "+");
            options.restart.replace(has_value.then(|| self.big_integer()).transpose()?).is_some()
        } else if self.eat("cache") {
            options.cache.replace(self.big_integer()?).is_some()
        } else if self.eat_all(&["owned", "by"]) {
            let column = if self.eat("none") { None } else { Some(self.column_of_table()?) };
            options.owned_by.replace(column).is_some()
        } else if self.eat_all(&["sequence", "name"]) {
            options.name.replace(self.name()?).is_some()
        } else {
            return Err(self.unexpected());
        })
    }

    fn big_integer(&mut self) -> Result<i64> {
        if self.kind() != Kind::Number && !matches!(self.peek(), "-" | "+") {
            return Err(self.unexpected());
        }
        let (at, text) = (self.offset(), self.plain_value()?);
        text.replace('_', "").parse().map_err(|_| {
            let message = format!("value \"{text}\" is out of range for type bigint");
            at.error(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message)
        })
    }

    /// `[schema.]table.column`.
    fn column_of_table(&mut self) -> Result<(Name, Ident)> {
        let at = self.offset();
        let mut table = Name { schema: None, name: self.identifier()?, at };
        self.expect(".")?;
        if self.peek_at(1) == "." {
            table = Name { schema: Some(table.name), name: self.label()?, at };
            self.advance();
        }
        Ok((table, Ident { at: self.offset(), text: self.label()? }))
    }

    pub fn comment(&mut self) -> Result<Statement> {
        self.advance();
        self.expect("on")?;
        let target = if let Some(kind) = self.relation_kind() {
            CommentTarget::Relation(kind, self.name()?)
        } else if self.eat("column") {
            self.column_of_table().map(|(table, column)| CommentTarget::Column(table, column))?
        } else if self.eat("constraint") {
            let name = self.identifier()?;
            self.expect("on")?;
            CommentTarget::Constraint(self.name()?, name)
        } else if self.eat("extension") {
            CommentTarget::Extension(self.identifier()?)
        } else if self.eat_all(&["schema", "public"]) {
            CommentTarget::PublicSchema
        } else {
            return Err(self.unsupported_word("COMMENT ON"));
        };
        self.expect("is")?;
        let text = if self.eat("null") { None } else { Some(self.string()?) };
        Ok(Statement::Ddl(Ddl::Comment(target, text.filter(|text| !text.is_empty()))))
    }

    pub fn relation_kind(&mut self) -> Option<RelationKind> {
        use RelationKind::{Index, Sequence, Table};
        let kinds = [("table", Table), ("index", Index), ("sequence", Sequence)];
        kinds.into_iter().find(|(word, _)| self.eat(word)).map(|(_, kind)| kind)
    }
}
