//! EXPLAIN: a plan in the words that PostgreSQL uses with COSTS OFF.

use std::collections::HashMap;
use std::ops::Bound;

use super::parallel::workers_for;
use super::{
    Expr, IndexScan, InsertRows, Op, Plan, Restriction, Root, Select, Source, Step, Subquery,
    SubqueryUse,
};
use crate::sql::Session;
use crate::sql::pg_catalog::CatalogTable;
use crate::sql::relation::Relation;
use crate::sql::types::Value;

pub fn explain(plan: &Plan, session: &Session) -> Vec<String> {
    let (lines, names, subqueries) = Default::default();
    let mut printer = Printer { session, lines, names, subqueries, qualify: false };
    match &plan.root {
        Root::Select(select) => printer.select(select, 0),
        Root::Insert(insert) => {
            printer.node(0, format!("Insert on {}", insert.target.relation.name()));
            match &insert.rows {
                InsertRows::Values(rows) if rows.len() == 1 => printer.node(1, "Result"),
                InsertRows::Values(_) => printer.node(1, "Values Scan on \"*VALUES*\""),
                InsertRows::Select(select, _) => printer.select(select, 1),
            }
        }
        Root::Change(change) => {
            let verb = if change.assignments.is_some() { "Update" } else { "Delete" };
            printer.node(0, format!("{verb} on {}", source_name(&change.scan.source)));
            printer.name_columns(std::slice::from_ref(&change.scan));
            printer.scan(&change.scan, 1);
            for (_, value) in change.assignments.iter().flatten() {
                printer.expr(value);
            }
        }
    }
    // Printing one subquery may find more.
    let mut printed = 0;
    printer.qualify = true;
    while let Some(&subquery) = printer.subqueries.get(printed) {
        printed += 1;
        printer.lines.push(format!("SubPlan {printed}"));
        printer.select(&subquery.select, 1);
    }
    printer.lines
}

struct Printer<'a> {
    session: &'a Session,
    lines: Vec<String>,
    /// What to call each slot, and the table if it holds a column.
    names: HashMap<usize, (Option<&'a str>, String)>,
    /// Whether a column needs its table's name.
    qualify: bool,
    subqueries: Vec<&'a Subquery>,
}

fn source_name(source: &Source) -> &str {
    match source {
        Source::Table(relation, _) => relation.name(),
        Source::Catalog { table: CatalogTable { name, .. }, .. } => name,
        Source::View { view, .. } => view.name,
        Source::Function(function, _) => function.name,
        Source::Series(_) => "generate_series",
        Source::Nothing | Source::Value(_) => "",
    }
}

fn scanned(step: &Step) -> String {
    let alias = step.alias.as_ref().map_or(String::new(), |alias| format!(" {alias}"));
    format!("on {}{alias}", source_name(&step.source))
}

impl<'a> Printer<'a> {
    fn node(&mut self, depth: usize, title: impl std::fmt::Display) {
        self.lines.push(match depth {
            0 => title.to_string(),
            _ => format!("{:1$}->  {title}", "", depth * 6 - 4),
        });
    }

    fn detail(&mut self, depth: usize, label: &str, parts: Vec<String>, separator: &str) {
        if !parts.is_empty() {
            self.lines.push(format!("{:2$}{label}: {}", "", parts.join(separator), depth * 6 + 2));
        }
    }

    fn filter(&mut self, depth: usize, terms: impl IntoIterator<Item = &'a Expr>) {
        let terms = self.each(terms);
        self.detail(depth, "Filter", terms, " AND ");
    }

    fn name_columns(&mut self, steps: &'a [Step]) {
        self.qualify |= steps.len() > 1;
        for step in steps {
            let table = step.alias.as_deref().unwrap_or(source_name(&step.source));
            for fetch in &step.fetches {
                let column = step.columns[fetch.column].name.clone();
                self.names.insert(fetch.slot.0, (Some(table), column));
            }
        }
    }

    fn select(&mut self, select: &'a Select, mut depth: usize) {
        self.name_columns(&select.steps);
        let mut keys = Vec::new();
        if let Some(grouping) = &select.grouping {
            for (key, slot) in &grouping.keys {
                keys.push(self.expr(key));
                self.names.entry(slot.0).or_insert_with(|| (None, keys[keys.len() - 1].clone()));
            }
            for call in &grouping.aggregates {
                let args = self.each(&call.args).join(", ");
                let args = if args.is_empty() { "*" } else { &args };
                let distinct = if call.distinct { "DISTINCT " } else { "" };
                self.names.insert(call.slot.0, (None, format!("{}({distinct}{args})", call.name)));
            }
        }
        let outputs = self.each(&select.outputs);
        let mut stage = |printer: &mut Self, title: &str| {
            printer.node(depth, title);
            depth += 1;
            depth - 1
        };
        if select.limit.is_some() || select.offset.is_some() {
            stage(self, "Limit");
        }
        if select.for_update {
            stage(self, "LockRows");
        }
        if !select.sort.is_empty() {
            let sort_keys = select.sort.iter().map(|key| {
                let suffix = match (key.descending, key.nulls_first) {
                    (false, false) => "",
                    (false, true) => " NULLS FIRST",
                    (true, true) => " DESC",
                    (true, false) => " DESC NULLS LAST",
                };
                format!("{}{suffix}", outputs[key.output])
            });
            let at = stage(self, "Sort");
            self.detail(at, "Sort Key", sort_keys.collect(), ", ");
        }
        if select.distinct {
            let at = stage(self, "HashAggregate");
            self.detail(at, "Group Key", outputs, ", ");
        }
        if let Some(grouping) = &select.grouping {
            let title = if keys.is_empty() { "Aggregate" } else { "HashAggregate" };
            let workers = workers_for(self.session, select);
            let at = stage(self, &[if workers > 0 { "Finalize " } else { "" }, title].concat());
            self.detail(at, "Group Key", keys.clone(), ", ");
            self.filter(at, &grouping.having);
            if workers > 0 {
                let at = stage(self, "Gather");
                self.detail(at, "Workers Planned", vec![workers.to_string()], "");
                let at = stage(self, &format!("Partial {title}"));
                self.detail(at, "Group Key", keys, ", ");
                self.node(depth, format!("Parallel Seq Scan {}", scanned(&select.steps[0])));
                return self.filter(depth, &select.steps[0].conditions);
            }
        }
        self.join(&select.steps, depth);
    }

    fn join(&mut self, steps: &'a [Step], depth: usize) {
        let Some((last, earlier)) = steps.split_last() else { return };
        if earlier.is_empty() {
            return self.scan(last, depth);
        }
        let title = match (last.hash_keys.is_empty(), last.outer.is_some()) {
            (true, false) => "Nested Loop",
            (true, true) => "Nested Loop Left Join",
            (false, false) => "Hash Join",
            (false, true) => "Hash Left Join",
        };
        self.node(depth, title);
        let keys = last.hash_keys.iter();
        let keys =
            keys.map(|key| format!("({} = {})", self.expr(&key.probe), self.expr(&key.build)));
        let keys = keys.collect();
        self.detail(depth, "Hash Cond", keys, " AND ");
        self.filter(depth, last.outer.iter().flatten());
        self.join(earlier, depth + 1);
        self.scan(last, depth + 1);
    }

    fn scan(&mut self, step: &'a Step, depth: usize) {
        let on = scanned(step);
        match &step.source {
            Source::Nothing | Source::Value(_) => self.node(depth, "Result"),
            Source::Table(relation, Some(scan)) => {
                let direction = if scan.backward { " Backward" } else { "" };
                let index = &relation.table.indexes[scan.index].name;
                self.node(depth, format!("Index Scan{direction} using {index} {on}"));
                let conditions = self.index_conditions(relation, scan);
                self.detail(depth, "Index Cond", conditions, " AND ");
            }
            Source::Series(_) | Source::Function(..) => {
                self.node(depth, format!("Function Scan {on}"));
            }
            _ => self.node(depth, format!("Seq Scan {on}")),
        }
        self.filter(depth, &step.conditions);
    }

    fn index_conditions(&mut self, relation: &Relation, scan: &'a IndexScan) -> Vec<String> {
        let keys = &relation.table.indexes[scan.index].columns;
        let term = |position: usize, symbol: &str, value: String| {
            format!(
                "({} {symbol} {value})",
                relation.columns[usize::from(keys[position].column)].name
            )
        };
        let equal = self.each(&scan.equal).into_iter().enumerate();
        let mut terms: Vec<_> = equal.map(|(position, value)| term(position, "=", value)).collect();
        let next = terms.len();
        match scan.next.as_deref() {
            None => {}
            Some(Restriction::OneOf(list)) => {
                terms.push(term(next, "IN", format!("({})", self.each(list).join(", "))));
            }
            Some(Restriction::Range(low, high)) => {
                for (bound, inclusive) in [(low, ">="), (high, "<=")] {
                    terms.push(match bound {
                        Bound::Included(value) => term(next, inclusive, self.expr(value)),
                        Bound::Excluded(value) => term(next, &inclusive[..1], self.expr(value)),
                        Bound::Unbounded => continue,
                    });
                }
            }
        }
        terms
    }

    fn each(&mut self, exprs: impl IntoIterator<Item = &'a Expr>) -> Vec<String> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    fn expr(&mut self, expr: &'a Expr) -> String {
        let args = self.each(&expr.args);
        let call = |name: &str| format!("{name}({})", args.join(", "));
        let infix = |symbol: &str| format!("({})", args.join(&format!(" {symbol} ")));
        match &expr.op {
            Op::Const(Value::Null) => "NULL".to_owned(),
            Op::Const(Value::Bool(value)) => value.to_string(),
            Op::Const(value @ (Value::Int(_) | Value::Numeric(_))) => {
                expr.ty.to_text(value, self.session)
            }
            Op::Const(value) => {
                let text = expr.ty.to_text(value, self.session).replace('\'', "''");
                format!("'{text}'::{}", expr.ty)
            }
            Op::Slot(slot) => match self.names.get(&slot.0) {
                Some((Some(table), column)) if self.qualify => format!("{table}.{column}"),
                name => name.map(|name| name.1.clone()).unwrap_or_default(),
            },
            Op::Parameter(index) => format!("${}", index + 1),
            Op::Cast(_) => format!("({})::{}", args[0], expr.ty),
            Op::Compare(how) => infix(how.symbol()),
            Op::IsDistinct => infix("IS DISTINCT FROM"),
            Op::Between => format!("({} BETWEEN {} AND {})", args[0], args[1], args[2]),
            Op::In { .. } => format!("({} IN ({}))", args[0], args[1..].join(", ")),
            Op::NullIf => call("NULLIF"),
            Op::Extreme(side) => call(if side.is_gt() { "GREATEST" } else { "LEAST" }),
            Op::Switch => format!("CASE {}{} END", args[0], branches(&args[1..])),
            Op::Case => format!("CASE{} END", branches(&args)),
            Op::Coalesce => call("COALESCE"),
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::Not => format!("(NOT {})", args[0]),
            Op::IsNull => format!("({} IS NULL)", args[0]),
            Op::Is(value) => format!("({} IS {})", args[0], if *value { "TRUE" } else { "FALSE" }),
            Op::Function(function) => match (&*function.0, &args[..]) {
                (name, _) if name.starts_with(char::is_alphabetic) => call(name),
                (symbol, [operand]) => format!("({symbol} {operand})"),
                (symbol, _) => infix(symbol),
            },
            Op::Catalog(function) => call(function.name),
            Op::Host(function) => call(function.name),
            Op::NextValue(..) => call("nextval"),
            Op::Subquery(subquery) => {
                let known =
                    self.subqueries.iter().position(|&seen| std::ptr::eq(seen, &**subquery));
                let number = 1 + known.unwrap_or_else(|| {
                    self.subqueries.push(subquery);
                    self.subqueries.len() - 1
                });
                match subquery.kind {
                    SubqueryUse::In => format!("({} IN (SubPlan {number}))", args[0]),
                    _ => format!("(SubPlan {number})"),
                }
            }
        }
    }
}

fn branches(args: &[String]) -> String {
    let branch = |pair: &[String]| match pair {
        [condition, result] => format!(" WHEN {condition} THEN {result}"),
        default => format!(" ELSE {}", default[0]),
    };
    args.chunks(2).map(branch).collect()
}
