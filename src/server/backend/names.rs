//! A session's prepared statements and portals, by name.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::error::{Error, Result, SqlState};
use crate::sql;
use crate::wire::Format;

/// Far more than any driver's cache, and a bound on what a client that never closes them can leak.
const MAX_NAMES: usize = 100_000;

pub struct NamedStatement {
    pub text: Box<str>,
    /// `None` for an empty query.
    pub prepared: Option<Rc<sql::Prepared>>,
}

impl NamedStatement {
    /// `None` if it returns no rows.
    pub fn columns(&self) -> Option<&[sql::Column]> {
        self.prepared.as_ref()?.columns()
    }
}

pub struct NamedPortal {
    pub statement: Rc<NamedStatement>,
    /// `None` for an empty query.
    pub state: Option<sql::Portal>,
    /// One for each column, or none if all are text.
    pub formats: Vec<Format>,
}

/// Something that a client names, and the errors for getting the name wrong.
pub trait Nameable {
    const NOUN: &str;
    const MISSING: SqlState;
    const DUPLICATE: SqlState;
}

impl Nameable for Rc<NamedStatement> {
    const NOUN: &str = "prepared statement";
    const MISSING: SqlState = SqlState::INVALID_SQL_STATEMENT_NAME;
    const DUPLICATE: SqlState = SqlState::DUPLICATE_PREPARED_STATEMENT;
}

impl Nameable for NamedPortal {
    const NOUN: &str = "portal";
    const MISSING: SqlState = SqlState::INVALID_CURSOR_NAME;
    const DUPLICATE: SqlState = SqlState::DUPLICATE_CURSOR;
}

/// The empty name is the common one, and is replaced without complaint.
pub struct NameTable<T> {
    unnamed: Option<T>,
    named: BTreeMap<Box<str>, T>,
}

impl<T: Nameable> NameTable<T> {
    pub fn new() -> Self {
        Self { unnamed: None, named: BTreeMap::new() }
    }

    pub fn get(&mut self, name: &str) -> Result<&mut T> {
        let found = if name.is_empty() { self.unnamed.as_mut() } else { self.named.get_mut(name) };
        found
            .ok_or_else(|| Error::new(T::MISSING, format!("{} \"{name}\" does not exist", T::NOUN)))
    }

    pub fn insert(&mut self, name: &str, item: T) -> Result<()> {
        if name.is_empty() {
            self.unnamed = Some(item);
        } else if self.named.contains_key(name) {
            return Err(Error::new(T::DUPLICATE, format!("{} \"{name}\" already exists", T::NOUN)));
        } else if self.named.len() == MAX_NAMES {
            let message = format!("a session can have at most {MAX_NAMES} {}s", T::NOUN);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                .with_hint("Close those that are no longer needed."));
        } else {
            self.named.insert(name.into(), item);
        }
        Ok(())
    }

    pub fn remove(&mut self, name: &str) {
        if name.is_empty() {
            self.unnamed = None;
        } else {
            self.named.remove(name);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&T) -> bool) {
        self.unnamed.take_if(|item| !keep(item));
        self.named.retain(|_, item| keep(item));
    }

    pub fn remove_named(&mut self) {
        self.named.clear();
    }

    pub fn clear(&mut self) {
        self.unnamed = None;
        self.remove_named();
    }
}
