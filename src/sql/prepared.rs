//! Prepared statements, and keeping their plans fresh.

use std::cell::RefCell;
use std::rc::Rc;

use super::command::show;
use super::plan::{AssumedSize, Column, Plan};
use super::relation::Relations;
use super::syntax::{ParsedStatement, ast, locate};
use super::types::Type;
use super::{Epoch, Session, bind};
use crate::error::{Error, Result, SqlState};

pub struct Prepared {
    pub(super) statement: ParsedStatement,
    parameters: Vec<Type>,
    columns: Option<Vec<Column>>,
    /// For a query, or the one under an EXPLAIN.
    cached: RefCell<Option<Cached>>,
}

struct Cached {
    plan: Rc<Plan>,
    /// Read before planning, so that a change during it is noticed next time.
    catalog_version: u64,
    /// When the plan's tables were last locked.
    locked_in: Epoch,
}

impl Prepared {
    /// Checks a statement and plans it. The types of parameters that are not declared are inferred.
    pub fn new(
        session: &Session,
        statement: ParsedStatement,
        declared: &[Option<Type>],
    ) -> Result<Rc<Self>> {
        session.block.enter(&statement)?;
        let declared = declared.iter().map(|ty| ty.unwrap_or(Type::Unknown)).collect();
        let (mut parameters, mut columns, mut cached) = (declared, None, None);
        if let ast::Statement::Query(query) | ast::Statement::Explain(query, _) = &statement.body {
            let (bound, fresh) = plan(session, &statement, query, parameters)?;
            (parameters, columns, cached) = (bound.0, bound.1, Some(fresh));
        }
        match &statement.body {
            ast::Statement::Explain(..) => columns = text_columns(&["QUERY PLAN"]),
            ast::Statement::Show(Some(name)) => {
                columns = text_columns(&[&show(session, name)?.name])
            }
            ast::Statement::Show(None) => {
                columns = text_columns(&["name", "setting", "description"])
            }
            _ => {}
        }
        Ok(Rc::new(Self { statement, parameters, columns, cached: RefCell::new(cached) }))
    }

    pub fn parameter_types(&self) -> &[Type] {
        &self.parameters
    }

    /// `None` if the statement returns no rows.
    pub fn columns(&self) -> Option<&[Column]> {
        self.columns.as_deref()
    }

    /// A plan for `query` that matches the catalog and the tables' sizes, with its tables locked.
    pub(super) fn current_plan(&self, session: &Session, query: &ast::Query) -> Result<Rc<Plan>> {
        if let Some(cached) = &mut *self.cached.borrow_mut()
            && cached.revalidate(&session.relations, session.block.epoch())?
        {
            return Ok(cached.plan.clone());
        }
        let ((_, columns), fresh) = plan(session, &self.statement, query, self.parameters.clone())?;
        // The client has been told what the rows look like.
        if matches!(self.statement.body, ast::Statement::Query(_)) && columns != self.columns {
            let message = "cached plan must not change result type";
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
        }
        Ok(self.cached.borrow_mut().insert(fresh).plan.clone())
    }
}

fn text_columns(names: &[&str]) -> Option<Vec<Column>> {
    let column = |&name: &&str| Column { name: name.to_owned(), ty: Type::Text, collation: None };
    Some(names.iter().map(column).collect())
}

fn plan(
    session: &Session,
    statement: &ParsedStatement,
    query: &ast::Query,
    parameters: Vec<Type>,
) -> Result<(Signature, Cached)> {
    let catalog_version = session.storage.catalog().version();
    let bound = bind::query(session, query, parameters).map_err(|e| locate(e, &statement.text))?;
    let (plan, locked_in) = (Rc::new(bound.plan), session.block.epoch());
    Ok(((bound.parameters, bound.columns), Cached { plan, catalog_version, locked_in }))
}

impl Cached {
    fn revalidate(&mut self, relations: &Relations, epoch: Epoch) -> Result<bool> {
        let storage = &relations.storage;
        let locked = self.locked_in == epoch;
        for (relation, purpose) in &self.plan.tables {
            if !locked
                && storage
                    .catalog()
                    .open_table_by_id(relation.table.id, purpose.lock_mode())?
                    .is_none()
            {
                return Ok(false);
            }
            // A lock lasts as long as the transaction, but a right may not.
            relations.check_access(relation, *purpose)?;
        }
        self.locked_in = epoch;
        // Only now: whoever held up those locks may have changed the tables.
        let is_outgrown =
            |size: &AssumedSize| size.is_outgrown(storage.table(&size.table).blocks());
        Ok(self.catalog_version == storage.catalog().version()
            && !self.plan.assumed_sizes.iter().any(is_outgrown))
    }
}

/// The types of a statement's parameters, and its result's columns.
type Signature = (Vec<Type>, Option<Vec<Column>>);
