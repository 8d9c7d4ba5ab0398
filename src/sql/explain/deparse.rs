//! Prints expressions as SQL.

use std::collections::HashMap;
use std::rc::Rc;

use crate::sql::plan::{Expr, Node, Op, Register, Source, Subquery, SubqueryUse};
use crate::sql::types::{Context, Value};

pub struct Deparser<'a> {
    context: &'a dyn Context,
    /// What to call each register, after its table if it holds a column.
    names: HashMap<Register, (Option<String>, String)>,
    /// Whether a column needs its table's name.
    pub qualify: bool,
    /// Those met so far, in the order of their numbers.
    pub subqueries: Vec<Rc<Subquery>>,
}

pub fn source_name(source: &Source) -> &str {
    match source {
        Source::Table(relation) | Source::Sequence(relation) => relation.name(),
        Source::Catalog { table, .. } => table.name,
        Source::View { view, .. } => view.name,
        Source::Function(function, _) => function.name,
        Source::Series(_) => "generate_series",
        Source::Unnest(_) => "unnest",
        Source::Values(_) => "\"*VALUES*\"",
        Source::Derived(_) => "subquery",
        Source::Nothing | Source::Value(_) => "",
    }
}

impl<'a> Deparser<'a> {
    pub fn new(context: &'a dyn Context) -> Self {
        Self { context, names: HashMap::new(), qualify: false, subqueries: Vec::new() }
    }

    /// Learns the names of the registers that `node` and the nodes below it fill.
    pub fn name_registers(&mut self, node: &Node) {
        self.qualify |= matches!(node, Node::NestedLoop(_) | Node::HashJoin(_));
        node.inputs().into_iter().for_each(|input| self.name_registers(input));
        match node {
            Node::Scan(scan) => {
                let table = scan.item.alias.as_deref().unwrap_or(source_name(&scan.item.source));
                for fetch in &scan.item.fetches {
                    let column = scan.item.columns[fetch.column].name.clone();
                    self.names.insert(fetch.register, (Some(table.to_owned()), column));
                }
            }
            Node::Project(project) => self.name_computed(&project.projection),
            Node::Aggregate(aggregate) => {
                self.name_computed(&aggregate.grouping.keys);
                for call in &aggregate.grouping.aggregates {
                    let args = self.each(&call.args).join(", ");
                    let args = if args.is_empty() { "*" } else { &args };
                    let distinct = if call.distinct { "DISTINCT " } else { "" };
                    self.names
                        .insert(call.register, (None, format!("{}({distinct}{args})", call.name)));
                }
            }
            _ => {}
        }
    }

    fn name_computed(&mut self, computed: &[(Expr, Register)]) {
        for (expr, register) in computed {
            let text = self.expr(expr);
            self.names.entry(*register).or_insert((None, text));
        }
    }

    pub fn each<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Vec<String> {
        exprs.into_iter().map(|expr| self.expr(expr)).collect()
    }

    pub fn expr(&mut self, expr: &Expr) -> String {
        let args = self.each(&expr.args);
        let call = |name: &str| format!("{name}({})", args.join(", "));
        let infix = |symbol: &str| format!("({})", args.join(&format!(" {symbol} ")));
        match &expr.op {
            Op::Const(Value::Null) => "NULL".to_owned(),
            Op::Const(Value::Bool(value)) => value.to_string(),
            Op::Const(value @ (Value::Int(_) | Value::Numeric(_))) => {
                expr.ty.to_text(value, self.context)
            }
            Op::Const(value) => {
                let text = expr.ty.to_text(value, self.context).replace('\'', "''");
                format!("'{text}'::{}", expr.ty)
            }
            Op::Register(register) => match self.names.get(register) {
                Some((Some(table), column)) if self.qualify => format!("{table}.{column}"),
                name => name.map(|name| name.1.clone()).unwrap_or_default(),
            },
            Op::Parameter(index) => format!("${}", index + 1),
            Op::Cast(_) => format!("({})::{}", args[0], expr.ty),
            Op::Compare(how) => infix(how.symbol()),
            Op::IsDistinct => infix("IS DISTINCT FROM"),
            Op::Between => format!("({} BETWEEN {} AND {})", args[0], args[1], args[2]),
            Op::In(_) => format!("({} IN ({}))", args[0], args[1..].join(", ")),
            Op::Any { how, .. } => format!("({} {} ANY ({}))", args[0], how.symbol(), args[1]),
            Op::Array => format!("ARRAY[{}]", args.join(", ")),
            Op::Subscript => format!("{}[{}]", args[0], args[1]),
            Op::NullIf(_) => call("NULLIF"),
            Op::Extreme(side) => call(if side.is_gt() { "GREATEST" } else { "LEAST" }),
            Op::Switch(_) => format!("CASE {}{} END", args[0], branches(&args[1..])),
            Op::Case => format!("CASE{} END", branches(&args)),
            Op::Coalesce => call("COALESCE"),
            Op::And => infix("AND"),
            Op::Or => infix("OR"),
            Op::Not => format!("(NOT {})", args[0]),
            Op::IsNull => format!("({} IS NULL)", args[0]),
            Op::Is(value) => format!("({} IS {})", args[0], if *value { "TRUE" } else { "FALSE" }),
            Op::Function(builtin) => match (&*builtin.name, &args[..]) {
                (name, _) if name.starts_with(char::is_alphabetic) => call(name),
                (symbol, [operand]) => format!("({symbol} {operand})"),
                (symbol, _) => infix(symbol),
            },
            Op::Catalog(function) => call(function.name),
            Op::Server(function) => call(function.name),
            Op::Sequence(function) => call(function.name()),
            Op::Subquery(subquery) => {
                let known = self.subqueries.iter().position(|seen| Rc::ptr_eq(seen, subquery));
                let number = 1 + known.unwrap_or_else(|| {
                    self.subqueries.push(subquery.clone());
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
