//! Turns a qual that is an IN or EXISTS subquery into a semi join, and its negation into an anti
//! join, so that the join search can choose which side to start from.

use std::rc::Rc;

use super::Planner;

use crate::error::Result;
use crate::sql::plan::{
    Comparison, DerivedTable, Expr, FromItem, JoinKind, Op, Query, Source, Subquery, SubqueryUse,
};
use crate::sql::relation::{ColumnDef, Columns};

/// For one statement. It bounds the depth of the plan, and the work of planning nested subqueries
/// in several ways. The rest stay subplans.
const MAX_PULLED_UP: usize = 128;

/// A subquery as the inner side of a join.
pub struct PulledUp {
    pub kind: JoinKind,
    pub items: Vec<Rc<FromItem>>,
    /// Its WHERE, and for IN the comparison of the operand with its output.
    pub quals: Vec<Expr>,
}

/// The IN or EXISTS expression that `qual` is or negates, perhaps under IS TRUE.
pub fn as_sublink(qual: &Expr) -> Option<(JoinKind, &Expr, &Subquery)> {
    let (kind, sublink) = match qual.op {
        Op::Not => (JoinKind::Anti, &qual.args[0]),
        _ => (JoinKind::Semi, qual),
    };
    let sublink = if let Op::Is(true) = sublink.op { &sublink.args[0] } else { sublink };
    let Op::Subquery(subquery) = &sublink.op else { return None };
    subquery.query.is_some().then_some((kind, sublink, subquery))
}

impl Planner<'_> {
    /// `None` if `qual` must stay a filter, or is better as one. `items` are those of the query that
    /// it belongs to, which is `rescanned` if it runs many times.
    pub(super) fn pull_up(
        &self,
        qual: &Expr,
        items: &[Rc<FromItem>],
        rescanned: bool,
    ) -> Result<Option<PulledUp>> {
        let Some((kind, sublink, subquery)) = as_sublink(qual) else { return Ok(None) };
        let Some(query) = subquery.query.as_deref() else { return Ok(None) };
        let operand = sublink.args.first().filter(|_| subquery.kind == SubqueryUse::In);
        let is_join = sublink.reads(|register| items.iter().any(|item| item.fills(register)));
        // A subplan that reads no outer column runs once, however often the query around it does.
        let is_better_kept = rescanned && !query.correlated;
        // With a NULL on either side, NOT IN is not the absence of a match.
        let needs_null_logic = kind == JoinKind::Anti
            && !matches!(qual.args[0].op, Op::Is(true))
            && operand.is_some_and(|operand| {
                !is_never_null(operand, items)
                    || !is_never_null(&query.outputs[0], &query.from)
                    || query.grouping.is_some()
            });
        let is_allowed =
            self.pulled_up.get() < MAX_PULLED_UP && !sublink.is_volatile() && !query.is_volatile();
        if !is_join || is_better_kept || needs_null_logic || !is_allowed {
            return Ok(None);
        }
        let (items, mut quals, output) = if can_flatten(query, subquery.kind) {
            (query.from.clone(), query.quals.clone(), query.outputs.first().cloned())
        } else if !query.correlated {
            let mut item = self.subquery_item(query);
            let output = item.fetch(0);
            (vec![Rc::new(item)], Vec::new(), Some(output))
        } else {
            return Ok(None);
        };
        if let Some((operand, output)) = operand.zip(output) {
            quals.push(Expr::compare(operand.clone(), Comparison::Equal, output));
        }
        self.pulled_up.set(self.pulled_up.get() + 1);
        Ok(Some(PulledUp { kind, items, quals }))
    }

    /// The result of an IN's subquery, as a table with one column.
    fn subquery_item(&self, query: &Query) -> FromItem {
        let source = Source::Derived(DerivedTable::new(vec![query.clone()], Vec::new()));
        let columns = Columns::from([ColumnDef::plain("value", query.outputs[0].ty)]);
        FromItem::new(source, columns, self.new_registers(1))
    }
}

/// Whether the subquery is only a join under quals, of which only the quals and the output read
/// outer columns. Its DISTINCT and ORDER BY make no difference to IN or EXISTS.
pub fn can_flatten(query: &Query, kind: SubqueryUse) -> bool {
    let is_outer = |register| !query.from.iter().any(|item| item.fills(register));
    let limit_is_harmless = query.limit.as_ref().is_none_or(|limit| {
        kind == SubqueryUse::Exists && limit.as_constant().and_then(|n| n.as_int()) > Some(0)
    });
    limit_is_harmless
        && query.offset.is_none()
        && query.grouping.is_none()
        && query.series.is_none()
        && !query.from.iter().flat_map(|item| item.exprs()).any(|expr| expr.reads(is_outer))
}

fn is_never_null(expr: &Expr, items: &[Rc<FromItem>]) -> bool {
    let Some(register) = expr.as_register() else { return false };
    let mut inner_joined = items.iter().filter(|item| !item.is_nullable);
    inner_joined.any(|item| item.column_in(register).is_some_and(|at| item.columns[at].not_null))
}
