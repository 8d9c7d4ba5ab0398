//! `bench` on the user's own load: a script, or other sessions.

use std::fs;
use std::io::{BufRead, BufReader};

use elasticbuf_harness::{Server, Sql, pg_programs, signal, stdout_of};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::{MB, assert_fails, command, json, run, settled};

fn write(server: &Server, name: &str, text: impl AsRef<[u8]>) {
    fs::write(server.root().join(name), text).unwrap();
}

fn report(server: &Server) -> Value {
    json(fs::read(server.root().join("elasticbuf-bench.json")).unwrap())
}

#[test]
fn a_script_runs_with_its_variables_branches_and_weights() {
    const SCRIPT: &str = "\u{feff}-- As an editor on Windows saves it.\r
        \\set n random(1, :most) * \\\r\n 10\r
        SELECT :n + 1 AS next, 'x;y' AS word \\gset my_\r
        \\if :client_id = 0\r
            \\set branch 100\r
        \\elif :client_id = 1\r
            \\sleep 1 ms\r
            \\set branch 200\r
        \\else\r
            \\set branch 300\r
        \\endif\r
        \\startpipeline\r
        INSERT INTO seen VALUES (:client_id, :branch, :my_next - :n, ':my_word', :scale); -- kept\r
        UPDATE runs SET n = n + 1;\r
        \\endpipeline";
    let server = settled(&[]);
    let mut client = server.connect();
    client.run("CREATE TABLE seen (client int, branch int, step int, word text, scale int)");
    client.run("CREATE TABLE runs (n int); INSERT INTO runs VALUES (0)");
    write(&server, "a<b.sql", SCRIPT);
    write(&server, "never.sql", "DROP TABLE seen");
    let words = "bench -f never.sql@0 -f a<b.sql@3 -D most=9 -s 7 -c 3 -T 1 --resize 0s:4MB";
    let summary = stdout_of(run(&server, words));
    assert!(summary.contains(", 0 failed") && !summary.contains("balances"), "{summary}");
    let seen = client.rows("SELECT DISTINCT * FROM seen ORDER BY 1");
    let seen = Vec::from_iter(seen.iter().map(|row| row.join(" ")));
    assert_eq!(seen, ["0 100 1 x;y 7", "1 200 1 x;y 7", "2 300 1 x;y 7"]);
    assert_eq!(report(&server)["transactions"], client.number("SELECT n FROM runs"));
    let chart = fs::read_to_string(server.root().join("elasticbuf-bench.svg")).unwrap();
    assert!(chart.contains("a&lt;b.sql") && chart.contains("shrink to 4MB"));
    assert_eq!(client.value("SELECT to_regclass('pgbench_accounts') IS NULL"), "t");

    // A transaction that fails is rolled back, and the client goes on.
    let flaky = "BEGIN;\nUPDATE runs SET n = n - 1;\n\\set n random(0, 1)\nSELECT 1 / :n;\nEND;";
    write(&server, "flaky.sql", flaky);
    client.run("UPDATE runs SET n = 0");
    let output = run(&server, "bench -f flaky.sql -c 2 -T 1");
    assert_fails(&output, 1, "flaky.sql:4: division by zero");
    assert_eq!(report(&server)["transactions"], -client.number("SELECT n FROM runs"));
    assert_eq!(report(&server)["dropped_sessions"], 0);

    write(&server, "wrong.sql", "SELECT 1;\n\\set n rand(5)");
    assert_fails(&run(&server, "bench -f wrong.sql"), 1, "wrong.sql:2: there is no function rand");
    assert_fails(&run(&server, "bench -f absent.sql"), 1, "absent.sql");
    assert_fails(&run(&server, "bench -f never.sql@0"), 1, "all zero");
    assert_fails(&run(&server, "bench -f never.sql -D n"), 2, "rows=1000");
    assert_fails(&run(&server, "bench -f never.sql --watch"), 2, "--watch");
}

#[test]
fn a_script_in_another_encoding_runs_unless_the_server_must_read_that_text() {
    let server = settled(&[]);
    let mut client = server.connect();
    client.run("CREATE TABLE seen (word text)");
    let bench = |script: &[u8]| {
        write(&server, "script.sql", script);
        run(&server, "bench -f script.sql -c 1 -R 1 -T 1")
    };
    stdout_of(bench(
        b"-- caf\xe9\n\\set d\xe9but 7\nINSERT INTO seen -- caf\xe9\nVALUES (:d\xe9but);",
    ));
    stdout_of(bench(b"-- a Macintosh's line ends\rINSERT INTO seen VALUES (8);\r"));
    stdout_of(bench("SELECT 'voilà' AS mot \\gset\nINSERT INTO seen VALUES (':mot')".as_bytes()));
    assert_fails(&bench(b"\nINSERT INTO seen VALUES ('caf\xe9')"), 1, "script.sql:2: invalid byte");
    assert_fails(&bench(b"\xff\xfeE\0N\0D\0"), 1, "UTF-16");
    assert_eq!(client.rows("SELECT * FROM seen ORDER BY 1").concat(), ["7", "8", "voilà"]);
}

#[test]
#[ignore = "needs pgbench"]
fn expressions_have_the_values_that_pgbench_gives_them() {
    const EXPRESSIONS: &str = "1 + 2 * 3 - 4 / 3; -7 / 2; -7 % 2; 7 / 2.0; 1e3 + .5; - - 3; 7.6 % 3
        -9223372036854775808; 1 << 4 | 3 & 6; 5 # 1 >> 1; ~ 1 + 1; 2 * 3 < 7; 1 = 1.0; 2 != 2; 3 >= 3
        not 1 > 2 and true; true or 1 / 0 = 0; false and null; null or true; true and null; null + 1
        null is null; 1 notnull; 1 < 2 is not true; 0 isnull; not null is null
        case when 0 then 1 when 0.5 then 2 else 3 end; CASE WHEN null THEN 1 END
        abs(-3); abs(-2.5); int(2.5); int(3.5); int(-5.7); double(3) / 2; mod(54, 32); pow(2, 10)
        int(1000 * exp(1)); int(1000 * ln(2)); int(1000 * pi()); sqrt(2.25); Greatest(1, 5, 3); least(4, 2.5)
        hash(10, 5432); hash_murmur2(-1, 7); hash_fnv1a(10, 5432); hash(3) = hash(3, :default_seed)
        random(4, 4); random_zipfian(2, 2, 1.5); permute(5, 1); :given + 1; :flag and true; :client_id + :scale";
    let server = settled(&[]);
    let mut client = server.connect();
    client.run("CREATE TABLE results (expression text, result text)");
    let step = |expression: &str| {
        let label = expression.replace(':', "");
        format!("\\set x {expression}\nINSERT INTO results VALUES ('{label}', ':x');\n")
    };
    write(&server, "all.sql", String::from_iter(EXPRESSIONS.split([';', '\n']).map(step)));
    let mut results = || {
        let rows = client.rows("SELECT DISTINCT * FROM results ORDER BY 1");
        client.run("DELETE FROM results");
        rows
    };
    let options = "-f all.sql -D given=1.5 -D flag=on -c 1";
    stdout_of(run(&server, &format!("bench {options} -T 1 -R 1")));
    let own = results();
    let mut pgbench = server.client(&pg_programs("pgbench")[0]);
    pgbench.args(options.split(' ')).args(["-n", "-t", "1"]).current_dir(server.root());
    stdout_of(pgbench.output().unwrap());
    let expected = results();
    own.iter().zip(&expected).for_each(|(own, expected)| assert_eq!(own, expected));
    assert_eq!(own.len(), expected.len());
}

#[test]
fn watching_counts_other_sessions_commits_and_marks_their_resizes() {
    let server = settled(&[]);
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int); SELECT pg_resize_shared_buffers('16MB')");
    let mut bench = command(&server, "bench --watch").spawn().unwrap();
    let mut samples = BufReader::new(bench.stderr.take().unwrap()).lines();
    samples.next();
    (0..100).for_each(|_| client.run("INSERT INTO t VALUES (1)"));
    client.run("SELECT pg_resize_shared_buffers('2MB')");
    // The reading of the pool's size comes before that of the commits.
    samples.by_ref().find(|line| line.as_ref().unwrap().contains("pool    2MB")).unwrap().unwrap();
    signal(bench.id(), Signal::SIGINT);
    let summary = stdout_of(bench.wait_with_output().unwrap());
    assert!(
        summary.contains("shrank from 16MB to 2MB") && !summary.contains("latency"),
        "{summary}"
    );
    let report = report(&server);
    assert!((100..105).contains(&report["transactions"].as_i64().unwrap()), "{report}");
    assert_eq!(report["resizes"].as_array().unwrap().len(), 1);
    assert_eq!(report["resizes"][0]["new_size_bytes"], 2 * MB);
    let chart = fs::read_to_string(server.root().join("elasticbuf-bench.svg")).unwrap();
    assert!(chart.contains("shrink to 2MB") && !chart.contains("p99") && !chart.contains("NaN"));
}

#[test]
fn bench_says_when_the_kernels_cache_hides_the_pools_size() {
    let server = settled(&["shared_buffers=1MB"]);
    let mut client = server.connect();
    client.run("CREATE TABLE wide (filler text)");
    client.run("INSERT INTO wide SELECT repeat('x', 1000) FROM generate_series(1, 2000)");
    write(&server, "scan.sql", "SELECT count(*) FROM wide");
    let bench = || stdout_of(run(&server, "bench -f scan.sql -c 1 -T 2"));
    let summary = bench();
    assert!(
        summary.contains("kernel's cache served") && summary.contains("direct_io"),
        "{summary}"
    );

    client.run("SELECT pg_resize_shared_buffers('32MB')");
    let summary = bench();
    assert!(!summary.contains("kernel's cache"), "{summary}");
}
