//! From a syntax tree to a plan: looks names up, works out types, and checks SQL's rules.

mod call;
mod coerce;
mod expression;
mod from;
mod grouping;
mod modify;
mod scope;
mod select;

use std::rc::Rc;

use scope::Scope;

use super::Session;
use super::plan::{Column, Expr, Plan, Root, Slot, Target};
use super::relation::{ColumnDef, Relation, Use};
use super::syntax::ast;
use super::types::Type;
use crate::error::{Error, Result, SqlState};

const MAX_EXTRA_BYTES: usize = 256 << 20;

pub struct Bound {
    pub plan: Plan,
    pub parameters: Vec<Type>,
    /// `None` if the statement returns no rows.
    pub columns: Option<Vec<Column>>,
}

/// Plans `query`. Parameters that are missing from `parameters`, or `Unknown`, get the type that
/// their context suggests.
pub fn query(session: &Session, query: &ast::Query, parameters: Vec<Type>) -> Result<Bound> {
    let mut binder = Binder::new(session, parameters);
    let (root, columns) = match query {
        ast::Query::Select(select) => {
            let selected = binder.select(select, &[])?;
            (Root::Select(selected.select), Some(selected.columns))
        }
        ast::Query::Insert(insert) => binder.insert(insert)?,
        ast::Query::Change(change) => binder.change(change)?,
    };
    let Binder { parameters, slots, memos, tables, .. } = binder;
    if let Some(index) = parameters.iter().position(|&ty| ty == Type::Unknown) {
        let message = format!("could not determine data type of parameter ${}", index + 1);
        return Err(Error::new(SqlState::INDETERMINATE_DATATYPE, message));
    }
    Ok(Bound { plan: Plan { root, slots, memos, tables }, parameters, columns })
}

/// Opens the table of a COPY FROM.
pub fn copy_target(session: &Session, table: &ast::Name, columns: &[ast::Ident]) -> Result<Target> {
    let mut binder = Binder::new(session, Vec::new());
    let relation = binder.open(table, Use::Write)?;
    let given = modify::target_columns(&relation, columns)?;
    binder.target(relation, given)
}

/// Binds the DEFAULT of a new column.
pub fn default(session: &Session, default: &ast::Expr, column: &ColumnDef) -> Result<Expr> {
    Binder::new(session, Vec::new()).default_expression(default, column)
}

struct Binder<'a> {
    session: &'a Session,
    parameters: Vec<Type>,
    slots: usize,
    memos: usize,
    tables: Vec<(Rc<Relation>, Use)>,
    /// See [`Binder::grow`].
    extra_bytes: usize,
    /// The innermost query.
    scope: Scope,
    /// The queries around it, outermost first.
    enclosing: Vec<Scope>,
}

impl<'a> Binder<'a> {
    fn new(session: &'a Session, parameters: Vec<Type>) -> Self {
        let (tables, scope, enclosing) = Default::default();
        Self { session, parameters, slots: 0, memos: 0, extra_bytes: 0, tables, scope, enclosing }
    }

    fn new_slot(&mut self) -> Slot {
        self.slots += 1;
        Slot(self.slots - 1)
    }

    fn new_memo(&mut self) -> usize {
        self.memos += 1;
        self.memos - 1
    }

    /// Accounts for a part of the plan whose size the limits on SQL text do not bound: a padded
    /// constant, or one more copy of a default.
    fn grow(&mut self, bytes: usize) -> Result<()> {
        self.extra_bytes += bytes;
        if self.extra_bytes <= MAX_EXTRA_BYTES {
            return Ok(());
        }
        let message = format!("statement's constants take more than {} MB", MAX_EXTRA_BYTES >> 20);
        Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
            .with_hint("Split it into several statements, or load the data with COPY."))
    }

    fn open(&mut self, name: &ast::Name, purpose: Use) -> Result<Rc<Relation>> {
        let relation = self.session.open_relation(name, purpose).map_err(|e| name.at.mark(e))?;
        self.tables.push((relation.clone(), purpose));
        Ok(relation)
    }

    fn expressions<'e>(
        &mut self,
        exprs: impl IntoIterator<Item = &'e ast::Expr>,
    ) -> Result<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.expression(expr)).collect()
    }
}
