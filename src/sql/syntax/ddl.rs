//! CREATE, ALTER, DROP and TRUNCATE.

use super::ast::{ColumnSpec, Ddl, Key, KeyKind, RoleChange, RoleOptions, Statement};
use super::lexer::Kind;
use super::parser::Parser;
use crate::error::{Result, SqlState};

impl Parser<'_> {
    pub fn create(&mut self) -> Result<Statement> {
        self.advance();
        match self.peek() {
            "table" => self.create_table().map(Statement::Ddl),
            "index" | "unique" => self.create_index().map(Statement::Ddl),
            "role" | "user" => {
                let is_user = self.advance() == "user";
                let name = self.identifier()?;
                let mut options = self.role_options()?;
                options.login.get_or_insert(is_user);
                Ok(Statement::Role(RoleChange::Create(name, options)))
            }
            "extension" => self.create_extension(),
            "or" => Err(self.offset().unsupported("CREATE OR REPLACE")),
            _ => Err(self.unsupported_word("CREATE")),
        }
    }

    pub fn alter(&mut self) -> Result<Statement> {
        self.advance();
        if self.eat("system") {
            self.alter_system()
        } else if self.eat("table") {
            self.alter_table().map(Statement::Ddl)
        } else if self.eat("role") || self.eat("user") {
            let own = self.eat("current_user") || self.eat("session_user");
            let name = if own { None } else { Some(self.identifier()?) };
            Ok(Statement::Role(RoleChange::Alter(name, self.role_options()?)))
        } else {
            Err(self.unsupported_word("ALTER"))
        }
    }

    pub fn drop(&mut self) -> Result<Statement> {
        self.advance();
        if !matches!(self.peek(), "table" | "index" | "role" | "user") {
            return Err(self.unsupported_word("DROP"));
        }
        let object = self.advance();
        self.refuse("concurrently", "DROP INDEX CONCURRENTLY")?;
        let if_exists = self.eat_all(&["if", "exists"]);
        if matches!(object, "role" | "user") {
            let names = self.list(Self::identifier)?;
            return Ok(Statement::Role(RoleChange::Drop { names, if_exists }));
        }
        let names = self.list(Self::name)?;
        self.drop_behaviour();
        Ok(Statement::Ddl(match object {
            "table" => Ddl::DropTables { names, if_exists },
            _ => Ddl::DropIndexes { names, if_exists },
        }))
    }

    pub fn truncate(&mut self) -> Result<Statement> {
        self.advance();
        self.eat("table");
        self.eat("only");
        let names = self.list(Self::name)?;
        self.refuse("restart", "RESTART IDENTITY")?;
        self.eat_all(&["continue", "identity"]);
        self.drop_behaviour();
        Ok(Statement::Ddl(Ddl::Truncate(names)))
    }

    /// With no views and no foreign keys nothing depends on a table, so the two are alike.
    fn drop_behaviour(&mut self) {
        let _ = self.eat("cascade") || self.eat("restrict");
    }

    fn create_extension(&mut self) -> Result<Statement> {
        self.advance();
        self.eat_all(&["if", "not", "exists"]);
        let name = self.identifier()?;
        self.eat("with");
        if self.eat("schema") && !self.eat("public") && !self.eat("pg_catalog") {
            return Err(self.offset().unsupported("an extension in a schema other than public"));
        }
        self.refuse("version", "CREATE EXTENSION with VERSION")?;
        self.eat("cascade");
        Ok(Statement::CreateExtension(name))
    }

    fn create_table(&mut self) -> Result<Ddl> {
        self.advance();
        let if_not_exists = self.eat_all(&["if", "not", "exists"]);
        let name = self.name()?;
        self.refuse_words("CREATE TABLE with", &["as", "of", "partition"])?;
        let (mut columns, mut keys) = (Vec::new(), Vec::new());
        if !self.eat_all(&["(", ")"]) {
            self.parenthesised(|p| {
                p.list(|p| {
                    p.refuse("like", "CREATE TABLE with LIKE")?;
                    if p.at_identifier() {
                        columns.push(p.column_spec(&mut keys)?);
                    } else {
                        keys.push(p.table_constraint()?);
                    }
                    Ok(())
                })
            })?;
        }
        self.refuse_words("CREATE TABLE with", &["inherits", "partition", "using", "on", "as"])?;
        self.storage_options()?;
        Ok(Ddl::CreateTable { name, if_not_exists, columns, keys })
    }

    fn column_spec(&mut self, keys: &mut Vec<Key>) -> Result<ColumnSpec> {
        let (name, ty) = (self.ident()?, self.type_name()?);
        let mut column = ColumnSpec { name, ty, not_null: None, default: None };
        loop {
            let constraint = self.after("constraint", Self::identifier)?;
            let at = self.offset();
            let conflict = |what: &str, column: &ColumnSpec| {
                let message = format!("{what} for column \"{}\"", column.name.text);
                Err(at.error(SqlState::SYNTAX_ERROR, message))
            };
            if self.peek() == "null" || (self.peek(), self.peek_at(1)) == ("not", "null") {
                let not_null = self.eat("not");
                self.advance();
                if column.not_null.replace(not_null) == Some(!not_null) {
                    return conflict("conflicting NULL/NOT NULL declarations", &column);
                }
            } else if self.eat("default") {
                let start = self.offset();
                let default = (self.default_expression()?, self.text_since(start).to_owned());
                if column.default.replace(default).is_some() {
                    return conflict("multiple default values specified", &column);
                }
            } else if self.peek() == "collate" {
                self.collation()?;
            } else if let Some(kind) = self.key_kind()? {
                keys.push(Key { name: constraint, kind, columns: vec![column.name.clone()] });
                self.key_options()?;
            } else {
                self.refuse_words("a column with", &["generated", "storage", "compression"])?;
                return if constraint.is_none() { Ok(column) } else { Err(self.unexpected()) };
            }
        }
    }

    fn key_kind(&mut self) -> Result<Option<KeyKind>> {
        self.refuse("check", "a CHECK constraint")?;
        self.refuse("references", "a foreign key")?;
        self.refuse("foreign", "a foreign key")?;
        if self.eat_all(&["primary", "key"]) {
            return Ok(Some(KeyKind::PrimaryKey));
        }
        let unique = self.eat("unique");
        self.refuse("nulls", "UNIQUE with NULLS")?;
        Ok(unique.then_some(KeyKind::UniqueConstraint))
    }

    fn table_constraint(&mut self) -> Result<Key> {
        let name = self.after("constraint", Self::identifier)?;
        self.refuse("exclude", "an exclusion constraint")?;
        let kind = self.key_kind()?.ok_or_else(|| self.unexpected())?;
        self.refuse("using", "a constraint with USING INDEX")?;
        let columns = self.columns()?;
        self.key_options()?;
        Ok(Key { name, kind, columns })
    }

    fn key_options(&mut self) -> Result<()> {
        self.storage_options()?;
        self.eat_all(&["not", "deferrable"]);
        self.refuse_words("a key with", &["include", "using", "deferrable", "initially", "nulls"])
    }

    /// `fillfactor` is checked and has no effect: it cannot change a result, and pgbench sends it.
    fn storage_options(&mut self) -> Result<()> {
        let option = |p: &mut Self| {
            let at = p.offset();
            let name = p.label()?;
            if name != "fillfactor" {
                return Err(at.unsupported(format_args!("storage parameter \"{name}\"")));
            }
            p.expect("=")?;
            let value = p.plain_value()?;
            if matches!(value.parse(), Ok(10..=100)) {
                return Ok(());
            }
            let message = format!("value {value} out of bounds for option \"fillfactor\"");
            Err(at
                .error(SqlState::INVALID_PARAMETER_VALUE, message)
                .with_detail("Valid values are between \"10\" and \"100\"."))
        };
        self.after("with", |p| p.parenthesised(|p| p.list(option)))?;
        self.refuse("tablespace", "TABLESPACE")
    }

    fn create_index(&mut self) -> Result<Ddl> {
        let kind = if self.eat("unique") { KeyKind::UniqueIndex } else { KeyKind::Index };
        self.expect("index")?;
        self.refuse("concurrently", "CREATE INDEX CONCURRENTLY")?;
        let if_not_exists = self.eat_all(&["if", "not", "exists"]);
        let named = if_not_exists || self.peek() != "on";
        let name = if named { Some(self.identifier()?) } else { None };
        self.expect("on")?;
        let table = self.name()?;
        if self.eat("using") && !self.eat("btree") {
            return Err(self.unsupported_word("index method"));
        }
        let column = |p: &mut Self| {
            if p.peek() == "(" || p.peek_at(1) == "(" {
                return Err(p.offset().unsupported("an index on an expression"));
            }
            let column = p.ident()?;
            p.eat("asc");
            match p.kind() {
                Kind::Word => Err(p.unsupported_word("an index column with")),
                _ => Ok(column),
            }
        };
        let columns = self.parenthesised(|p| p.list(column))?;
        self.key_options()?;
        self.refuse("where", "a partial index")?;
        Ok(Ddl::CreateIndex { table, if_not_exists, key: Key { name, kind, columns } })
    }

    fn alter_table(&mut self) -> Result<Ddl> {
        if self.peek_at(1) == "exists" {
            self.refuse("if", "ALTER TABLE IF EXISTS")?;
        }
        self.eat("only");
        let table = self.name()?;
        if !self.eat("add") {
            return Err(self.unsupported_word("ALTER TABLE with"));
        }
        if self.peek() == "column" || self.at_identifier() {
            return Err(self.offset().unsupported("ALTER TABLE with ADD COLUMN"));
        }
        let key = self.table_constraint()?;
        self.refuse(",", "ALTER TABLE with several actions")?;
        Ok(Ddl::AddKey { table, key })
    }

    fn role_options(&mut self) -> Result<RoleOptions> {
        let mut options = RoleOptions::default();
        self.eat("with");
        while !self.at_statement_end() {
            let at = self.offset();
            self.eat("encrypted");
            let repeated = match self.peek() {
                "superuser" | "nosuperuser" => {
                    options.superuser.replace(self.advance() == "superuser").is_some()
                }
                "login" | "nologin" => options.login.replace(self.advance() == "login").is_some(),
                "password" => {
                    self.advance();
                    let password = if self.eat("null") { None } else { Some(self.password()?) };
                    options.password.replace(password).is_some()
                }
                // What every role is anyway. `createuser` spells these out.
                "nocreatedb" | "nocreaterole" | "inherit" | "noreplication" | "nobypassrls" => {
                    self.advance();
                    false
                }
                // A password in the wrong place must not be echoed to the log.
                _ if self.at_string(0) => {
                    return Err(at.error(SqlState::SYNTAX_ERROR, "syntax error"));
                }
                _ => return Err(self.unsupported_word("role option")),
            };
            if repeated {
                return Err(at.error(SqlState::SYNTAX_ERROR, "conflicting or redundant options"));
            }
        }
        Ok(options)
    }

    fn password(&mut self) -> Result<String> {
        if self.at_string(0) {
            return self.string();
        }
        let error = self.offset().error(SqlState::SYNTAX_ERROR, "syntax error after PASSWORD");
        Err(error.with_hint("Write the password in single quotes."))
    }
}
