//! Prints the nodes of a plan, one below the other.

use super::deparse::{Deparser, source_name};
use super::{Analysis, measures};
use crate::sql::Session;
use crate::sql::exec::Measures;
use crate::sql::plan::parallel::workers_for;
use crate::sql::plan::{
    Aggregate, Expr, HashJoin, IndexScan, InsertRows, JoinKind, KeyValues, Node, Plan, Root, Scan,
    ScanMethod, Select, SortKey, Source,
};
use crate::sql::relation::Relation;

pub fn print(session: &Session, plan: &Plan, analysis: Option<&Analysis>) -> Vec<String> {
    let mut printer = Printer { session, analysis, text: Deparser::new(session), lines: vec![] };
    match &plan.root {
        Root::Select(select) => printer.select(select, 0),
        Root::Insert(insert) => {
            printer.statement(format!("Insert on {}", insert.target.relation.name()));
            if let Some(on_conflict) = &insert.on_conflict {
                let action = if on_conflict.update.is_some() { "UPDATE" } else { "NOTHING" };
                printer.lines.push(format!("  Conflict Resolution: {action}"));
            }
            match &insert.rows {
                InsertRows::Values(rows) if rows.len() == 1 => printer.title(1, "Result"),
                InsertRows::Values(_) => printer.title(1, "Values Scan on \"*VALUES*\""),
                InsertRows::Select(select, _) => printer.select(select, 1),
            }
        }
        Root::Change(change) => {
            let verb = if change.assignments.is_some() { "Update" } else { "Delete" };
            printer.statement(format!("{verb} on {}", source_name(&change.recheck.item.source)));
            printer.text.name_registers(&change.input);
            printer.node(&change.input, 1);
            printer.text.each(change.assignments.iter().flatten().map(|(_, value)| value));
        }
    }
    // Printing one subquery may find more.
    let mut printed = 0;
    printer.text.qualify = true;
    while let Some(subquery) = printer.text.subqueries.get(printed).cloned() {
        printed += 1;
        printer.lines.push(format!("SubPlan {printed}"));
        printer.select(&subquery.select, 1);
    }
    printer.lines
}

struct Printer<'a> {
    session: &'a Session,
    analysis: Option<&'a Analysis>,
    text: Deparser<'a>,
    lines: Vec<String>,
}

/// The label of a line below a node's title, its parts, and what goes between those.
type Detail = (&'static str, Vec<String>, &'static str);

impl Printer<'_> {
    fn title(&mut self, depth: usize, title: impl std::fmt::Display) {
        self.lines.push(match depth {
            0 => title.to_string(),
            _ => format!("{:1$}->  {title}", "", depth * 6 - 4),
        });
    }

    fn detail(&mut self, depth: usize, (label, parts, separator): Detail) {
        if !parts.is_empty() {
            self.lines.push(format!("{:2$}{label}: {}", "", parts.join(separator), depth * 6 + 2));
        }
    }

    fn entry(&mut self, depth: usize, title: &str, details: Vec<Detail>, spent: Option<Measures>) {
        let options = self.analysis.map(|analysis| analysis.options);
        let actual = options.map(|options| measures::actual(spent, options.timing));
        self.title(depth, format_args!("{title}{}", actual.unwrap_or_default()));
        details.into_iter().for_each(|detail| self.detail(depth, detail));
        if let Some(spent) = spent.filter(|_| options.is_some_and(|options| options.buffers)) {
            self.detail(depth, ("Buffers", measures::buffers(spent), ", "));
        }
    }

    fn statement(&mut self, title: String) {
        self.entry(0, &title, Vec::new(), self.analysis.map(|analysis| analysis.statement));
    }

    fn spent_in(&self, node: &Node) -> Option<Measures> {
        self.analysis?.nodes.of(node)
    }

    fn quals(&mut self, label: &'static str, quals: &[Expr]) -> Detail {
        (label, self.text.each(quals), " AND ")
    }

    fn select(&mut self, select: &Select, depth: usize) {
        self.text.name_registers(&select.root);
        self.text.each(&select.outputs);
        self.node(&select.root, depth);
    }

    fn node(&mut self, node: &Node, depth: usize) {
        // As in PostgreSQL, a filter is shown as a part of the node below it, and a projection not at all.
        let (shown, filter) = match node {
            Node::Project(project) => return self.node(&project.input, depth),
            Node::Filter(filter) => (&filter.input, &filter.quals[..]),
            _ => (node, &[][..]),
        };
        let (title, mut details) = self.describe(shown);
        details.push(self.quals("Filter", filter));
        self.entry(depth, &title, details, self.spent_in(node));
        self.inputs(shown, depth + 1);
    }

    fn inputs(&mut self, node: &Node, depth: usize) {
        match node {
            Node::HashJoin(join) => {
                self.node(&join.probe.node, depth);
                let title = if join.build.keys.is_empty() { "Materialize" } else { "Hash" };
                self.entry(depth, title, Vec::new(), self.spent_in(&join.build.node));
                self.node(&join.build.node, depth + 1);
            }
            Node::Aggregate(aggregate) if workers_for(self.session, aggregate) > 0 => {
                self.gather(aggregate, depth);
            }
            _ => node.inputs().into_iter().for_each(|input| self.node(input, depth)),
        }
    }

    fn gather(&mut self, aggregate: &Aggregate, depth: usize) {
        let workers = workers_for(self.session, aggregate).to_string();
        self.title(depth, "Gather");
        self.detail(depth, ("Workers Planned", vec![workers], ""));
        let (title, keys) = self.aggregate(aggregate);
        self.title(depth + 1, format_args!("Partial {title}"));
        self.detail(depth + 1, keys);
        let (title, details) = self.describe(&aggregate.input);
        self.entry(
            depth + 2,
            &format!("Parallel {title}"),
            details,
            self.spent_in(&aggregate.input),
        );
    }

    fn describe(&mut self, node: &Node) -> (String, Vec<Detail>) {
        let (title, details) = match node {
            Node::Scan(scan) => return self.scan(scan),
            Node::HashJoin(join) => return self.hash_join(join),
            Node::NestedLoop(join) => return (join_title("Nested Loop", join.kind, false), vec![]),
            Node::Aggregate(aggregate) => {
                let phase = if workers_for(self.session, aggregate) > 0 { "Finalize " } else { "" };
                let (title, keys) = self.aggregate(aggregate);
                return (format!("{phase}{title}"), vec![keys]);
            }
            Node::OneTimeFilter(filter) => {
                ("Result", vec![self.quals("One-Time Filter", &filter.quals)])
            }
            Node::Distinct(distinct) => {
                let keys = self.text.each(distinct.keys.iter().map(|key| &key.expr));
                ("HashAggregate", vec![("Group Key", keys, ", ")])
            }
            Node::Sort(sort) => {
                let keys = sort.keys.iter().map(|key| self.sort_key(key)).collect();
                let presorted =
                    self.text.each(sort.keys[..sort.presorted].iter().map(|key| &key.expr));
                ("Sort", vec![("Sort Key", keys, ", "), ("Presorted Key", presorted, ", ")])
            }
            Node::Append(_) => ("Append", vec![]),
            Node::LockRows(_) => ("LockRows", vec![]),
            Node::Limit(_) => ("Limit", vec![]),
            Node::Filter(_) => ("Result", vec![]),
            Node::Project(_) => ("Subquery Scan", vec![]),
        };
        (title.to_owned(), details)
    }

    fn aggregate(&mut self, aggregate: &Aggregate) -> (&'static str, Detail) {
        let keys = self.text.each(aggregate.grouping.keys.iter().map(|key| &key.0));
        let grouped = if aggregate.is_sorted { "GroupAggregate" } else { "HashAggregate" };
        (if keys.is_empty() { "Aggregate" } else { grouped }, ("Group Key", keys, ", "))
    }

    fn sort_key(&mut self, key: &SortKey) -> String {
        let suffix = match (key.descending, key.nulls_first) {
            (false, false) => "",
            (false, true) => " NULLS FIRST",
            (true, true) => " DESC",
            (true, false) => " DESC NULLS LAST",
        };
        self.text.expr(&key.expr) + suffix
    }

    fn hash_join(&mut self, join: &HashJoin) -> (String, Vec<Detail>) {
        let pairs =
            self.text.each(&join.probe.keys).into_iter().zip(self.text.each(&join.build.keys));
        let keys: Vec<_> = pairs.map(|(probe, build)| format!("({probe} = {build})")).collect();
        let method = if keys.is_empty() { "Nested Loop" } else { "Hash" };
        let details =
            vec![("Hash Cond", keys, " AND "), self.quals("Join Filter", &join.join_filter)];
        (join_title(method, join.kind, join.builds_outer), details)
    }

    fn scan(&mut self, Scan { item, access, filter }: &Scan) -> (String, Vec<Detail>) {
        let alias = item.alias.as_ref().map_or(String::new(), |alias| format!(" {alias}"));
        let on = format!("on {}{alias}", source_name(&item.source));
        let index_name =
            |relation: &Relation, scan: &IndexScan| relation.table.indexes[scan.index].name.clone();
        let mut details = Vec::new();
        let title = match (&item.source, access) {
            (Source::Table(relation), ScanMethod::Index(scan)) => {
                details.push(("Index Cond", self.index_conditions(relation, scan), " AND "));
                let direction = if scan.backward { " Backward" } else { "" };
                format!("Index Scan{direction} using {} {on}", index_name(relation, scan))
            }
            (Source::Table(relation), ScanMethod::IndexUnion { arms, .. }) => {
                let arm = |scan| {
                    let conditions = self.index_conditions(relation, scan).join(" AND ");
                    format!("{} ({conditions})", index_name(relation, scan))
                };
                details.push(("Index Cond", arms.iter().flatten().map(arm).collect(), " OR "));
                format!("Index Union Scan {on}")
            }
            (Source::Nothing | Source::Value(_), _) => "Result".to_owned(),
            (Source::Series(_) | Source::Unnest(_) | Source::Function(..), _) => {
                format!("Function Scan {on}")
            }
            (Source::Values(_), _) => format!("Values Scan {on}"),
            _ => format!("Seq Scan {on}"),
        };
        details.push(self.quals("Filter", filter));
        (title, details)
    }

    fn index_conditions(&mut self, relation: &Relation, scan: &IndexScan) -> Vec<String> {
        let keys = &relation.table.indexes[scan.index].columns;
        let column = |position: usize| &relation.columns[usize::from(keys[position].column)].name;
        let mut terms = Vec::new();
        for (position, values) in scan.prefix.iter().enumerate() {
            terms.push(match values {
                KeyValues::One(value) => {
                    format!("({} = {})", column(position), self.text.expr(value))
                }
                KeyValues::Elements(array) => {
                    format!("({} = ANY ({}))", column(position), self.text.expr(array))
                }
                KeyValues::AnyOf(list) => {
                    format!("({} IN ({}))", column(position), self.text.each(list).join(", "))
                }
            });
        }
        let next = scan.prefix.len();
        for (how, value) in &scan.bounds {
            terms.push(format!("({} {} {})", column(next), how.symbol(), self.text.expr(value)));
        }
        if scan.only_null {
            terms.push(format!("({} IS NULL)", column(next)));
        }
        if scan.not_null {
            terms.push(format!("({} IS NOT NULL)", column(next)));
        }
        terms
    }
}

fn join_title(method: &str, kind: JoinKind, builds_outer: bool) -> String {
    let kind = match (kind, builds_outer) {
        (JoinKind::Inner, _) if method == "Hash" => " Join",
        (JoinKind::Inner, _) => "",
        (JoinKind::Left, false) => " Left Join",
        (JoinKind::Left, true) => " Right Join",
        (JoinKind::Semi, false) => " Semi Join",
        (JoinKind::Semi, true) => " Right Semi Join",
        (JoinKind::Anti, false) => " Anti Join",
        (JoinKind::Anti, true) => " Right Anti Join",
    };
    format!("{method}{kind}")
}
