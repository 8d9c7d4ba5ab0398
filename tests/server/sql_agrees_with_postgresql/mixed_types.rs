//! Every construct that compares or unites values, over every mix of related types.

use elasticbuf_harness::{Cluster, Rng, Server, rounds};

use super::postgresql::outcome;

/// Types, and values that one type of the family tells apart and another does not.
const FAMILIES: [(&[&str], &[&str]); 4] = [
    (&["char(4)", "text", "varchar(9)", "name"], &["a", "a ", "a   ", "b"]),
    (&["int4", "int8", "float4", "float8", "numeric"], &["16777216", "16777217", "1"]),
    (&["float4", "float8", "numeric"], &["0.1", "0.10", "0.10000000149011612"]),
    (&["date", "timestamp", "timestamptz"], &["2024-03-30", "2024-03-30 12:00", "2024-03-31"]),
];

/// `A` is a column, and `B` and `C` are columns, constants or untyped literals.
const EXPRESSIONS: [&str; 12] = [
    "A = B",
    "A < B",
    "A IS DISTINCT FROM B",
    "A IN (B, C)",
    "A BETWEEN B AND C",
    "A = ANY (ARRAY[B, C])",
    "A IN (SELECT B FROM t)",
    "CASE A WHEN B THEN 1 WHEN C THEN 2 END",
    "CASE WHEN id % 2 = 0 THEN A ELSE B END",
    "nullif(A, B)",
    "coalesce(A, B, C)",
    "greatest(A, B, C)",
];
const QUERIES: [&str; 4] = [
    "SELECT count(*) FROM t WHERE A NOT BETWEEN B AND C",
    "SELECT count(*) FROM t WHERE A IN (B, C)",
    "SELECT count(*) FROM t JOIN (SELECT A AS other FROM t) s ON other = B",
    "SELECT count(*) FROM (SELECT A FROM t UNION SELECT B FROM t UNION SELECT C FROM t) s",
];

#[test]
#[ignore = "needs PostgreSQL 18"]
fn mixed_types_give_postgresqls_rows() {
    let (server, postgresql) = (Server::start(), Cluster::oracle());
    let (mut ours, mut theirs) = (server.connect(), postgresql.connect());
    let mut check =
        |sql: &str| assert_eq!(outcome(&mut ours, sql), outcome(&mut theirs, sql), "{sql}");
    let mut random = Rng::with_seed(1);
    check("SET TimeZone = 'Europe/Paris'");
    for (types, values) in FAMILIES {
        let columns: Vec<_> = (0..types.len()).map(|at| format!("c{at}")).collect();
        let definitions: String =
            columns.iter().zip(types).map(|(c, ty)| format!(", {c} {ty}")).collect();
        check(&format!("DROP TABLE IF EXISTS t; CREATE TABLE t (id int{definitions})"));
        columns.iter().for_each(|column| check(&format!("CREATE INDEX ON t ({column})")));
        for id in 0..40 {
            let row = types.iter().map(|_| format!(", '{}'", random.choice(values).unwrap()));
            check(&format!("INSERT INTO t VALUES ({id}{})", row.collect::<String>()));
        }
        let selected =
            EXPRESSIONS.map(|e| format!("SELECT {e}, pg_typeof({e}) FROM t ORDER BY id"));
        for template in selected.iter().map(String::as_str).chain(QUERIES) {
            for _ in 0..rounds(40, 1000) {
                let word = |word: &str| {
                    let kinds = match word {
                        "A" => 1,
                        "B" | "C" => 3,
                        _ => return word.to_owned(),
                    };
                    let (value, ty) =
                        (random.choice(values).unwrap(), random.choice(types).unwrap());
                    match random.u8(..kinds) {
                        0 => random.choice(&columns).unwrap().clone(),
                        1 => format!("'{value}'::{ty}"),
                        _ => format!("'{value}'"),
                    }
                };
                let is_in_word = |c: u8| c.is_ascii_alphanumeric();
                let words = template.as_bytes().chunk_by(|&a, &b| is_in_word(a) && is_in_word(b));
                check(
                    &words
                        .map(|bytes| str::from_utf8(bytes).unwrap())
                        .map(word)
                        .collect::<String>(),
                );
            }
        }
    }
}
