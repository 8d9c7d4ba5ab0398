//! CREATE, DROP and TRUNCATE.

use super::ast::{
    CreateTableAs, Ddl, Ident, Key, KeyKind, Name, Query, RoleChange, RoleOptions, Statement,
};
use super::lexer::Kind;
use super::parser::Parser;
use crate::error::{Result, SqlState};

impl Parser<'_> {
    pub fn create(&mut self) -> Result<Statement> {
        self.advance();
        match self.peek() {
            "table" => self.create_table().map(Statement::Ddl),
            "index" | "unique" => self.create_index().map(Statement::Ddl),
            "sequence" => {
                self.advance();
                let (if_not_exists, name) = (self.eat_all(&["if", "not", "exists"]), self.name()?);
                let options = self.sequence_options()?;
                Ok(Statement::Ddl(Ddl::CreateSequence { name, if_not_exists, options }))
            }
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

    pub fn drop(&mut self) -> Result<Statement> {
        self.advance();
        if self.eat("extension") {
            self.eat_all(&["if", "exists"]);
            let name = self.identifier()?;
            self.cascade();
            return Ok(Statement::DropExtension(name));
        }
        let kind = self.relation_kind();
        if kind.is_none() && !self.eat("role") && !self.eat("user") {
            return Err(self.unsupported_word("DROP"));
        }
        self.refuse("concurrently", "DROP INDEX CONCURRENTLY")?;
        let if_exists = self.eat_all(&["if", "exists"]);
        let Some(kind) = kind else {
            let names = self.list(Self::identifier)?;
            return Ok(Statement::Role(RoleChange::Drop { names, if_exists }));
        };
        let names = self.list(Self::name)?;
        Ok(Statement::Ddl(Ddl::Drop { kind, names, if_exists, cascade: self.cascade() }))
    }

    pub fn truncate(&mut self) -> Result<Statement> {
        self.advance();
        self.eat("table");
        self.eat("only");
        let names = self.list(Self::name)?;
        let restart_identity =
            !self.eat_all(&["continue", "identity"]) && self.eat_all(&["restart", "identity"]);
        Ok(Statement::Ddl(Ddl::Truncate { names, restart_identity, cascade: self.cascade() }))
    }

    /// Takes CASCADE or RESTRICT, and returns whether it was the first.
    pub fn cascade(&mut self) -> bool {
        !self.eat("restrict") && self.eat("cascade")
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
        self.refuse_words("CREATE TABLE with", &["of", "partition"])?;
        // A column without a type can only be the name for one of a query's.
        if matches!(self.peek(), "as" | "with")
            || matches!(self.peek_at(2), "," | ")") && self.peek() == "("
        {
            return self.create_table_as(name, if_not_exists).map(Ddl::CreateTableAs);
        }
        let (mut columns, mut constraints) = (Vec::new(), Vec::new());
        if !self.eat_all(&["(", ")"]) {
            self.parenthesised(|p| {
                p.list(|p| {
                    p.refuse("like", "CREATE TABLE with LIKE")?;
                    if p.at_identifier() && (p.peek(), p.peek_at(1)) != ("exclude", "using") {
                        columns.push(p.column_spec(&mut constraints)?);
                    } else {
                        constraints.push(p.table_constraint()?);
                    }
                    Ok(())
                })
            })?;
        }
        self.refuse_words("CREATE TABLE with", &["inherits", "partition", "using", "on"])?;
        self.storage_options()?;
        Ok(Ddl::CreateTable { name, if_not_exists, columns, constraints })
    }

    fn create_table_as(&mut self, name: Name, if_not_exists: bool) -> Result<CreateTableAs> {
        let column_names = self.optional_columns()?;
        self.storage_options()?;
        self.expect("as")?;
        self.refuse("execute", "CREATE TABLE AS EXECUTE")?;
        let query = Query::Select(self.select()?);
        let with_data = self.eat_all(&["with", "data"]) || !self.eat_all(&["with", "no", "data"]);
        Ok(CreateTableAs { name, if_not_exists, column_names, query, with_data })
    }

    pub fn index_options(&mut self) -> Result<()> {
        self.storage_options()?;
        self.refuse_words("a key with", &["include", "using", "nulls"])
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
        self.eat("only");
        let table = self.name()?;
        if self.eat("using") && !self.eat("btree") {
            return Err(self.unsupported_word("index method"));
        }
        let columns = self.index_columns()?;
        self.index_options()?;
        self.refuse("where", "a partial index")?;
        Ok(Ddl::CreateIndex { table, if_not_exists, key: Key { name, kind, columns } })
    }

    pub fn index_columns(&mut self) -> Result<Vec<Ident>> {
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
        self.parenthesised(|p| p.list(column))
    }

    pub fn role_options(&mut self) -> Result<RoleOptions> {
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
