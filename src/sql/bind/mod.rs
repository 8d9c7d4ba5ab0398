//! Looks names up, works out types, and checks SQL's rules. Each query that it has bound, from the
//! innermost subquery outwards, goes to the planner.

mod array;
mod call;
mod coerce;
mod comparison;
mod derived;
mod expression;
mod from;
mod grouping;
mod modify;
mod scope;
mod select;
mod stored;

use std::rc::Rc;

use scope::QueryScope;
use stored::SettledLiterals;
pub use stored::{check, default};

use super::Session;
use super::plan::{BoundTarget, Column, Expr, Plan, Register, Root};
use super::planner::Planner;
use super::relation::{Relation, Use};
use super::syntax::ast;
use super::types::{Type, Value};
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
            (Root::Select(binder.planner.select(selected.query, false)?), Some(selected.columns))
        }
        ast::Query::Insert(insert) => binder.insert(insert)?,
        ast::Query::Change(change) => binder.change(change)?,
    };
    let Binder { parameters, planner, tables, defers_snapshot, .. } = binder;
    if let Some(index) = parameters.iter().position(|&ty| ty == Type::Unknown) {
        let message = format!("could not determine data type of parameter ${}", index + 1);
        return Err(Error::new(SqlState::INDETERMINATE_DATATYPE, message));
    }
    let (registers, memos) = (planner.register_count(), planner.memo_count());
    let plan = Plan {
        root,
        registers,
        memos,
        tables,
        assumed_sizes: planner.assumed_sizes(),
        defers_snapshot,
    };
    Ok(Bound { plan, parameters, columns })
}

/// Opens the table of a COPY FROM.
pub fn copy_target(
    session: &Session,
    table: &ast::Name,
    columns: &[ast::Ident],
) -> Result<BoundTarget> {
    let relation = Binder::new(session, Vec::new()).open(table, Use::Write)?;
    let given = modify::target_columns(&relation, columns)?;
    target(session, relation, given)
}

/// Binds a table's checks, and the defaults of the columns that are not `given`.
pub fn target(session: &Session, relation: Rc<Relation>, given: Vec<usize>) -> Result<BoundTarget> {
    let mut binder = Binder::new(session, Vec::new());
    let target = binder.target(relation, given)?;
    Ok(BoundTarget {
        target,
        registers: binder.planner.register_count(),
        memos: binder.planner.memo_count(),
    })
}

struct Binder<'a> {
    session: &'a Session,
    parameters: Vec<Type>,
    planner: Planner<'a>,
    tables: Vec<(Rc<Relation>, Use)>,
    defers_snapshot: bool,
    /// See [`Binder::grow`].
    extra_bytes: usize,
    /// The innermost query.
    scope: QueryScope,
    /// The queries around it, outermost first.
    enclosing: Vec<QueryScope>,
    /// That of the last COLLATE, or else of the first column with one, in the output being bound.
    collation: Option<ast::Collation>,
    /// Kept only while a new default or check is bound.
    settled_literals: Option<SettledLiterals>,
}

impl<'a> Binder<'a> {
    fn new(session: &'a Session, parameters: Vec<Type>) -> Self {
        let (tables, scope, enclosing, settled_literals) = Default::default();
        let planner = Planner::new(session);
        Self {
            session,
            parameters,
            planner,
            defers_snapshot: false,
            extra_bytes: 0,
            collation: None,
            tables,
            scope,
            enclosing,
            settled_literals,
        }
    }

    /// Returns the first of `count` registers in a row.
    fn new_registers(&mut self, count: usize) -> Result<Register> {
        self.grow(count * size_of::<Value>())?;
        Ok(self.planner.new_registers(count))
    }

    /// Accounts for a part of the plan whose size the limits on SQL text do not bound: a padded
    /// constant, one more copy of a default, or the registers for a table's columns.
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
        let relation = self.session.relations.open(name, purpose).map_err(|e| name.at.mark(e))?;
        if purpose == Use::Write {
            relation.require_table()?;
        }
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
