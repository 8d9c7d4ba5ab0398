//! Writes random tables, and statements over them whose results SQL fully defines.

use elasticbuf_harness::Rng;

/// The most rows that a join is allowed to yield, and that subqueries are allowed to read in all.
const JOIN_BUDGET: u64 = 6_000;
const SUBQUERY_BUDGET: u64 = 40_000;
const INTEGER_COLUMNS: [&str; 4] = ["id", "a", "b", "c"];

pub struct Statement {
    pub sql: String,
    pub is_ordered: bool,
}

#[derive(Clone, Copy)]
struct Table {
    number: usize,
    rows: u64,
    /// How many values each of [`INTEGER_COLUMNS`] has.
    domains: [u64; 4],
}

/// A table under an alias.
#[derive(Clone)]
struct Source {
    alias: String,
    table: Table,
}

/// The sources that an expression can read, and about how often it is evaluated.
#[derive(Clone)]
struct Scope {
    sources: Vec<Source>,
    rows: u64,
    depth: u32,
}

pub struct Generator<'a> {
    random: &'a mut Rng,
    tables: Vec<Table>,
    aliases: usize,
}

impl<'a> Generator<'a> {
    pub fn new(random: &'a mut Rng) -> Self {
        Self { random, tables: Vec::new(), aliases: 0 }
    }

    fn pick<T: Clone>(&mut self, among: &[T]) -> T {
        among[self.random.usize(..among.len())].clone()
    }

    fn one_in(&mut self, count: u64) -> bool {
        self.random.u64(..count) == 0
    }

    fn list(&mut self, most: u64, mut item: impl FnMut(&mut Self) -> String) -> Vec<String> {
        (0..=self.random.u64(..most)).map(|_| item(self)).collect()
    }

    /// Replaces the tables `t0` to `t3`.
    pub fn schema(&mut self) -> String {
        let mut sql = vec!["DROP TABLE IF EXISTS t0, t1, t2, t3".to_owned()];
        for (number, sizes) in
            [[0, 1, 7], [12, 40, 90], [200, 500, 900], [900, 1500, 2500]].iter().enumerate()
        {
            let rows = self.pick(sizes);
            let domains = [
                rows.max(1),
                self.pick(&[1, 3, 20]),
                self.pick(&[10, 100]),
                self.pick(&[50, 2000]),
            ];
            self.tables.push(Table { number, rows, domains });
            let key = self.pick(&["PRIMARY KEY", "PRIMARY KEY", "UNIQUE", "NOT NULL"]);
            let [a, b, c] = [(); 3].map(|()| self.pick(&["smallint", "int", "bigint"]));
            let text = self.pick(&["text", "varchar(60)"]);
            sql.push(format!(
                "CREATE TABLE t{number} (id int {key}, a {a}, b {b}, c {c}, s {text}, p char(3), n numeric(8, 2))"
            ));
            sql.push(self.insert(self.tables[number], 1, rows));
            for _ in 0..self.random.u64(..4) {
                let columns =
                    self.pick(&["a", "b", "c", "s", "p", "n", "a, b", "b, c", "a, b, id", "a, s"]);
                sql.push(format!("CREATE INDEX ON t{number} ({columns})"));
            }
        }
        sql.join(";\n")
    }

    fn insert(&mut self, table: Table, first: u64, last: u64) -> String {
        let mut scatter = |domain: u64| {
            let value =
                format!("(g * {} + {}) % {domain}", self.pick(&[1, 7, 7919]), self.random.u64(..9));
            match self.pick(&[0, 2, 11]) {
                0 => value,
                every => format!("CASE WHEN g % {every} > 0 THEN {value} END"),
            }
        };
        let [a, b, c, s, p, n] =
            [table.domains[1], table.domains[2], table.domains[3], 700, 30, 400].map(&mut scatter);
        format!(
            "INSERT INTO t{} SELECT g, {a}, {b} - 3, {c}, md5(({s})::text), ({p})::text, ({n} - 40) / 4.0 \
             FROM generate_series({first}, {last}) g",
            table.number
        )
    }

    /// Reads all that the writes have left.
    pub fn contents(&self) -> impl Iterator<Item = Statement> + use<> {
        (0..self.tables.len())
            .map(|n| Statement { sql: format!("SELECT * FROM t{n}"), is_ordered: false })
    }

    pub fn statement(&mut self) -> Statement {
        self.aliases = 0;
        if self.one_in(8) {
            Statement { sql: self.write(), is_ordered: false }
        } else {
            self.query()
        }
    }

    fn source(&mut self, most_rows: u64) -> Source {
        let fitting: Vec<_> =
            self.tables.iter().copied().filter(|t| t.number == 0 || t.rows <= most_rows).collect();
        self.aliases += 1;
        Source { alias: format!("x{}", self.aliases), table: self.pick(&fitting) }
    }

    /// The source's table, or now and then a subquery with the same columns and about as many rows.
    fn table_or_subquery(&mut self, source: &Source) -> String {
        let table = format!("t{} {}", source.table.number, source.alias);
        let scope = Scope { sources: vec![source.clone()], rows: source.table.rows, depth: 2 };
        let (all, filter) = (format!("SELECT * FROM {table} WHERE"), self.predicate(&scope));
        let query = match self.random.u64(..30) {
            0 => format!("{all} {filter}"),
            1 => format!("{all} {filter} UNION {all} id % 3 = 0"),
            // Either of two equal numbers may stand for their group, so both arms have one scale.
            2 => format!(
                "{all} id % 2 = 0 UNION ALL SELECT id, 1, b + 1, NULL, s, p, c + 0.00 FROM {table} WHERE id % 2 = 1"
            ),
            3 => format!("{all} {filter} ORDER BY 1, 2, 3, 4, 5, 6, 7 LIMIT 30"),
            4 => format!(
                "SELECT id, a, count(*) AS b, max(c) AS c, min(s) AS s, min(p) AS p, sum(n) AS n FROM {table} GROUP BY id, a"
            ),
            _ => return table,
        };
        format!("({query}) {}", source.alias)
    }

    fn write(&mut self) -> String {
        let source = self.source(u64::MAX);
        let (table, target) = (source.table, format!("t{} {}", source.table.number, source.alias));
        let scope = Scope { sources: vec![source], rows: table.rows, depth: 0 };
        let (filter, returning) = (self.predicate(&scope), self.pick(&["", " RETURNING *"]));
        let (first, value) = (self.random.u64(..2 * table.rows + 5), self.integer(&scope));
        match self.random.u64(..5) {
            0 => self.insert(table, first, first + table.rows / 20),
            1 => {
                format!("DELETE FROM {target} WHERE {filter} AND id % 5 = {}{returning}", first % 5)
            }
            2 => format!("SELECT * FROM {target} WHERE {filter} ORDER BY s FOR UPDATE"),
            _ => format!(
                "UPDATE {target} SET c = (id + {value}) % 2000, n = -n WHERE {filter}{returning}"
            ),
        }
    }

    fn query(&mut self) -> Statement {
        let (from, scope) = self.joins(&Scope { sources: Vec::new(), rows: 1, depth: 0 }, 4);
        let (outputs, rest) = match self.random.u64(..6) {
            0 => (self.list(3, |this| this.aggregate(&scope)), String::new()),
            1 => {
                let (extreme, column) = (self.pick(&["min", "max"]), self.any_column(&scope));
                (
                    vec![format!("{extreme}({column})"), format!("max({})", self.column(&scope))],
                    String::new(),
                )
            }
            2 => {
                let keys = self.list(2, |this| this.any_column(&scope));
                let having = self.pick(&["", "", " HAVING count(*) > 1"]);
                let rest = format!(" GROUP BY {}{having}", keys.join(", "));
                ([keys, self.list(3, |this| this.aggregate(&scope))].concat(), rest)
            }
            _ => (self.list(4, |this| this.output(&scope)), String::new()),
        };
        let distinct = if self.one_in(5) { "DISTINCT " } else { "" };
        let mut sql = format!("SELECT {distinct}{} {from}{rest}", outputs.join(", "));
        let is_ordered = self.one_in(2);
        if is_ordered {
            // By every output, so that rows which tie are alike.
            let directions = ["", "", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
            let keys: Vec<_> =
                (1..=outputs.len()).map(|n| format!("{n}{}", self.pick(&directions))).collect();
            let limit = self.pick(&["", "", " LIMIT 1", " LIMIT 10 OFFSET 3", " LIMIT 1100"]);
            sql += &format!(" ORDER BY {}{limit}", keys.join(", "));
        }
        Statement { sql, is_ordered }
    }

    /// FROM and WHERE, over at most `most` tables. The scope that is returned has only those.
    fn joins(&mut self, outer: &Scope, most: u64) -> (String, Scope) {
        let first = self.source(SUBQUERY_BUDGET / outer.rows.max(1));
        let mut sql = format!("FROM {}", self.table_or_subquery(&first));
        let rows = first.table.rows.max(1) * outer.rows.max(1);
        let mut scope = Scope { sources: vec![first], rows, depth: outer.depth };
        let (mut quals, uses_commas) = (Vec::new(), self.one_in(3));
        for _ in 0..self.random.u64(..most) {
            let next = self.source(SUBQUERY_BUDGET / outer.rows.max(1));
            let key = self.random.usize(..4);
            let fan_out = |key: usize| next.table.rows.div_ceil(next.table.domains[key]).max(1);
            let key = if scope.rows * fan_out(key) <= JOIN_BUDGET { key } else { 0 };
            let (left, right) =
                (self.integer_column(&scope), format!("{}.{}", next.alias, INTEGER_COLUMNS[key]));
            let all_pairs = scope.rows * next.table.rows.max(1);
            let (mut on, rows) = match all_pairs <= JOIN_BUDGET && self.one_in(3) {
                true => (format!("{left} {} {right}", self.pick(&["<", "<>", ">="])), all_pairs),
                false => (format!("{left} = {right}"), scope.rows * fan_out(key)),
            };
            let mut name = self.table_or_subquery(&next);
            if self.one_in(8) {
                let (third, kind) = (
                    self.source(SUBQUERY_BUDGET / outer.rows.max(1)),
                    self.pick(&["JOIN", "LEFT JOIN"]),
                );
                name = format!(
                    "({name} {kind} {} ON {}.id = {}.b)",
                    self.table_or_subquery(&third),
                    third.alias,
                    next.alias
                );
                scope.sources.push(third);
            }
            scope.sources.push(next);
            scope.rows = rows;
            if self.one_in(3) {
                on += &format!(" AND {}", self.predicate(&scope));
            }
            if uses_commas {
                sql += &format!(", {name}");
                quals.push(on);
            } else {
                sql += &format!(" {} {name} ON {on}", self.pick(&["JOIN", "LEFT JOIN"]));
            }
        }
        if !outer.sources.is_empty() && !self.one_in(3) {
            let how = self.pick(&["=", "=", "=", "<"]);
            quals.push(format!(
                "{} {how} {}",
                self.integer_column(&scope),
                self.integer_column(outer)
            ));
        }
        let mut visible = scope.clone();
        if self.one_in(4) {
            visible.sources.extend(outer.sources.iter().cloned());
        }
        quals.extend((0..self.random.u64(..3)).map(|_| self.predicate(&visible)));
        if !quals.is_empty() {
            sql += &format!(" WHERE {}", quals.join(" AND "));
        }
        (sql, scope)
    }

    fn column_among(&mut self, scope: &Scope, names: &[&str]) -> String {
        format!("{}.{}", self.pick(&scope.sources).alias, self.pick(names))
    }

    fn column(&mut self, scope: &Scope) -> String {
        self.column_among(scope, &INTEGER_COLUMNS)
    }

    fn any_column(&mut self, scope: &Scope) -> String {
        self.column_among(scope, &["id", "id", "a", "b", "c", "s", "s", "p", "n"])
    }

    /// Now and then within an expression, which no index serves.
    fn integer_column(&mut self, scope: &Scope) -> String {
        let column = self.column(scope);
        if self.one_in(6) { format!("({column} + 1)") } else { column }
    }

    fn constant(&mut self) -> String {
        let range = self.pick(&[4, 20, 100, 2500]);
        let number = self.random.u64(..range) as i64 - 1;
        match self.random.u64(..24) {
            0 => self.pick(&["NULL::int", "40000", "-40000", "5000000000", "2.5"]).to_owned(),
            // The planner cannot know this value, as it cannot a parameter's.
            1..4 => format!("(SELECT {number})"),
            _ => number.to_string(),
        }
    }

    fn integer(&mut self, scope: &Scope) -> String {
        if self.one_in(2) { self.integer_column(scope) } else { self.random.u64(..50).to_string() }
    }

    fn output(&mut self, scope: &Scope) -> String {
        match self.random.u64(..14) {
            0 => format!("coalesce({}, -1) * 2", self.column(scope)),
            1 => format!("({})", self.predicate(scope)),
            2 => self.scalar_subquery(scope),
            _ => self.any_column(scope),
        }
    }

    fn aggregate(&mut self, scope: &Scope) -> String {
        let distinct = self.pick(&["", "DISTINCT "]);
        match self.random.u64(..4) {
            0 if self.one_in(3) => format!("count(*) FILTER (WHERE {} > 2)", self.column(scope)),
            0 => "count(*)".to_owned(),
            1 => format!("sum({distinct}{})", self.column_among(scope, &["id", "b", "c", "n"])),
            2 => format!("count({distinct}{})", self.any_column(scope)),
            _ => format!("{}({})", self.pick(&["min", "max"]), self.any_column(scope)),
        }
    }

    fn predicate(&mut self, scope: &Scope) -> String {
        let (column, how) =
            (self.integer_column(scope), self.pick(&["=", "<", "<=", ">", ">=", "<>"]));
        let not = self.pick(&["", "", "NOT "]);
        let deeper = Scope { depth: scope.depth + 1, ..scope.clone() };
        match self.random.u64(..if scope.depth < 2 { 20 } else { 11 }) {
            0 | 1 => format!("{column} {how} {}", self.constant()),
            2 => format!("{} {how} {column}", self.constant()),
            3 => format!("{column} {not}BETWEEN {} AND {}", self.constant(), self.constant()),
            4 if self.one_in(3) => {
                let (how, items) = (
                    self.pick(&["= ANY", "= ANY", "<> ALL", "< ANY"]),
                    self.list(12, Self::constant),
                );
                format!("{column} {how} (ARRAY[{}])", items.join(", "))
            }
            4 => format!("{column} {not}IN ({})", self.list(12, Self::constant).join(", ")),
            5 if self.one_in(4) => {
                format!("({} IS NULL OR {column} = {})", self.constant(), self.constant())
            }
            5 => format!("{} IS {not}NULL", self.any_column(scope)),
            6 => format!("{column} {how} {}", self.column(scope)),
            7 => format!(
                "({})",
                self.list(4, |this| format!("{column} = {}", this.constant())).join(" OR ")
            ),
            8 => self
                .list(4, |this| {
                    format!("{column} {} {}", this.pick(&["<", "<=", ">", ">="]), this.constant())
                })
                .join(" AND "),
            9 => format!(
                "{} {not}LIKE '{:x}%'",
                self.column_among(scope, &["s"]),
                self.random.u64(..40)
            ),
            10 => format!(
                "{} {how} '{}'",
                self.column_among(scope, &["s", "p", "n"]),
                self.random.u64(..30)
            ),
            11 | 12 => format!("({})", self.list(3, |this| this.predicate(&deeper)).join(" OR ")),
            13 => format!("{not}({} AND {})", self.predicate(&deeper), self.predicate(&deeper)),
            14 | 15 => format!("{not}EXISTS (SELECT 1 {})", self.joins(&deeper, 2).0),
            16 => format!("{column} {how} {}", self.scalar_subquery(scope)),
            _ => format!("{column} {not}IN ({})", self.column_subquery(&deeper)),
        }
    }

    fn scalar_subquery(&mut self, outer: &Scope) -> String {
        let (from, scope) = self.joins(&Scope { depth: outer.depth + 1, ..outer.clone() }, 2);
        format!("(SELECT {}({}) {from})", self.pick(&["min", "max", "count"]), self.column(&scope))
    }

    fn column_subquery(&mut self, outer: &Scope) -> String {
        // One that reads no outer column runs once, and so may be as large as any query.
        let uncorrelated = Scope { sources: Vec::new(), rows: 1, depth: outer.depth };
        let is_correlated = self.one_in(3);
        let (from, scope) = self.joins(if is_correlated { outer } else { &uncorrelated }, 2);
        let column = self.integer_column(&scope);
        match self.random.u64(..8) {
            0 => format!("SELECT DISTINCT {column} {from}"),
            1 => format!("SELECT {column} {from} ORDER BY 1 LIMIT 20"),
            2 => format!("SELECT max({column}) {from} GROUP BY {}", self.column(&scope)),
            _ => format!("SELECT {column} {from}"),
        }
    }
}
