//! Prepared statements, and keeping their plans fresh.

use std::cell::RefCell;
use std::rc::Rc;

use super::plan::{AssumedSize, Column, Plan};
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
    pub fn parameter_types(&self) -> &[Type] {
        &self.parameters
    }

    /// `None` if the statement returns no rows.
    pub fn columns(&self) -> Option<&[Column]> {
        self.columns.as_deref()
    }
}

fn text_columns(names: &[&str]) -> Option<Vec<Column>> {
    Some(names.iter().map(|&name| Column { name: name.to_owned(), ty: Type::Text }).collect())
}

impl Session {
    /// Checks a statement and plans it. The types of parameters that are not declared are inferred.
    pub fn prepare(
        &self,
        statement: ParsedStatement,
        declared: &[Option<Type>],
    ) -> Result<Rc<Prepared>> {
        self.enter(&statement)?;
        let declared = declared.iter().map(|ty| ty.unwrap_or(Type::Unknown)).collect();
        let (mut parameters, mut columns, mut cached) = (declared, None, None);
        if let ast::Statement::Query(query) | ast::Statement::Explain(query, _) = &statement.body {
            let (bound, fresh) = self.plan(&statement, query, parameters)?;
            (parameters, columns, cached) = (bound.0, bound.1, Some(fresh));
        }
        match &statement.body {
            ast::Statement::Explain(..) => columns = text_columns(&["QUERY PLAN"]),
            ast::Statement::Show(Some(name)) => columns = text_columns(&[&self.show(name)?.name]),
            ast::Statement::Show(None) => {
                columns = text_columns(&["name", "setting", "description"])
            }
            _ => {}
        }
        Ok(Rc::new(Prepared { statement, parameters, columns, cached: RefCell::new(cached) }))
    }

    fn plan(
        &self,
        statement: &ParsedStatement,
        query: &ast::Query,
        parameters: Vec<Type>,
    ) -> Result<(Signature, Cached)> {
        let catalog_version = self.storage().catalog().version();
        let bound = bind::query(self, query, parameters).map_err(|e| locate(e, &statement.text))?;
        let (plan, locked_in) = (Rc::new(bound.plan), self.epoch());
        Ok(((bound.parameters, bound.columns), Cached { plan, catalog_version, locked_in }))
    }

    /// A plan for `query` that matches the catalog and the tables' sizes, with its tables locked.
    pub(super) fn current_plan(&self, prepared: &Prepared, query: &ast::Query) -> Result<Rc<Plan>> {
        if let Some(cached) = &mut *prepared.cached.borrow_mut()
            && self.revalidate(cached)?
        {
            return Ok(cached.plan.clone());
        }
        let ((_, columns), fresh) =
            self.plan(&prepared.statement, query, prepared.parameters.clone())?;
        // The client has been told what the rows look like.
        if matches!(prepared.statement.body, ast::Statement::Query(_))
            && columns != prepared.columns
        {
            let message = "cached plan must not change result type";
            return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message));
        }
        Ok(prepared.cached.borrow_mut().insert(fresh).plan.clone())
    }

    fn revalidate(&self, cached: &mut Cached) -> Result<bool> {
        let storage = self.storage();
        let locked = cached.locked_in == self.epoch();
        for (relation, purpose) in &cached.plan.tables {
            if !locked
                && storage
                    .catalog()
                    .open_table_by_id(relation.table.id, purpose.lock_mode())?
                    .is_none()
            {
                return Ok(false);
            }
            // A lock lasts as long as the transaction, but a right may not.
            self.check_access(relation, *purpose)?;
        }
        cached.locked_in = self.epoch();
        // Only now: whoever held up those locks may have changed the tables.
        let is_outgrown =
            |size: &AssumedSize| size.is_outgrown(storage.table(&size.table).blocks());
        Ok(cached.catalog_version == storage.catalog().version()
            && !cached.plan.assumed_sizes.iter().any(is_outgrown))
    }
}

/// The types of a statement's parameters, and its result's columns.
type Signature = (Vec<Type>, Option<Vec<Column>>);
