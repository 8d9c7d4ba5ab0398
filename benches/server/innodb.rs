//! Shrinks to 1GB and grows on demand to 2GB under sysbench, beside MariaDB's and MySQL's InnoDB.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use elasticbuf_harness::figures::Figures;
use elasticbuf_harness::{Sql, free_port, stdout_of, wait_until};
use tempfile::TempDir;

use crate::Options;
use crate::subject::{ELASTICBUF, Subject};

const TABLES: u32 = 5;

/// A child that is killed when dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

trait Contender {
    /// sysbench's arguments for reaching it.
    fn address(&self) -> Vec<String>;
    fn cache_table(&mut self, name: &str);
    /// Returns once the resize is over.
    fn resize(&mut self, gigabytes: u64);
    /// The statements that it has run, each of which is a transaction.
    fn transactions(&mut self) -> f64;
    /// The references to pages so far, and how many of them were reads.
    fn references(&mut self) -> [f64; 2];
}

impl Contender for Subject {
    fn address(&self) -> Vec<String> {
        let fixed = [
            "--db-driver=pgsql",
            "--pgsql-host=127.0.0.1",
            "--pgsql-user=postgres",
            "--pgsql-db=postgres",
        ];
        fixed
            .map(String::from)
            .into_iter()
            .chain([format!("--pgsql-port={}", self.port())])
            .collect()
    }

    fn cache_table(&mut self, name: &str) {
        let index = name.replace("sbtest", "k_");
        self.admin.run(&format!(
            "SELECT pg_prewarm('{name}'), pg_prewarm('{name}_pkey'), pg_prewarm('{index}')"
        ));
    }

    fn resize(&mut self, gigabytes: u64) {
        Subject::resize(self, &format!("{gigabytes}GB"));
    }

    fn transactions(&mut self) -> f64 {
        self.count("xact_commit")
    }

    fn references(&mut self) -> [f64; 2] {
        [self.count("blks_hit + blks_read"), self.count("blks_read")]
    }
}

/// A server, and one command-line client that stays connected to it.
struct InnoDb {
    client: Running,
    answers: BufReader<ChildStdout>,
    _server: Running,
    port: u16,
    _root: TempDir,
}

impl InnoDb {
    fn start(prefix: &Path, flavour: &str) -> Option<Self> {
        let find = |name: &str| {
            ["sbin", "bin"]
                .into_iter()
                .map(|bin| prefix.join(bin).join(name))
                .find(|path| path.exists())
        };
        let (daemon, client) = (find(&format!("{flavour}d"))?, find(flavour)?);
        let (root, port) = (tempfile::tempdir().unwrap(), free_port());
        let user = nix::unistd::User::from_uid(nix::unistd::geteuid()).unwrap().unwrap().name;
        let common = [
            "--no-defaults".to_owned(),
            format!("--datadir={}/data", root.path().display()),
            format!("--user={user}"),
        ];

        let mut server = Command::new(&daemon);
        server.args(&common).args([
            "--bind-address=127.0.0.1",
            "--innodb-buffer-pool-size=2G",
            "--skip-log-bin",
        ]);
        if flavour == "mysql" {
            run(Command::new(&daemon).args(&common).arg("--initialize-insecure"));
            server.args(["--mysqlx=off", "--innodb-redo-log-capacity=2G", "--tls-version="]);
        } else {
            let install = find("mariadb-install-db").expect("mariadb-install-db is missing");
            run(Command::new(install)
                .args(&common)
                .arg("--auth-root-authentication-method=normal"));
            server.arg("--innodb-log-file-size=2G");
        }
        server
            .arg(format!("--port={port}"))
            .arg(format!("--socket={}/socket", root.path().display()));
        let server = Running(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());

        let connect = || {
            let mut command = Command::new(&client);
            command.args([
                "--no-defaults",
                "-h127.0.0.1",
                "-uroot",
                &format!("-P{port}"),
                "--batch",
                "--unbuffered",
                "-N",
            ]);
            command
        };
        let create = ["-e", "CREATE DATABASE sbtest"];
        wait_until(flavour, || connect().args(create).output().unwrap().status.success());
        let mut client = Running(
            connect().arg("sbtest").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(),
        );
        let answers = BufReader::new(client.0.stdout.take().unwrap());
        Some(Self { client, answers, _server: server, port, _root: root })
    }

    /// The last column of a one-row answer.
    fn ask(&mut self, sql: &str) -> String {
        writeln!(self.client.0.stdin.as_ref().unwrap(), "{sql};").unwrap();
        let mut line = String::new();
        assert_ne!(self.answers.read_line(&mut line).unwrap(), 0, "{sql} failed");
        line.trim_end_matches('\n').rsplit('\t').next().unwrap_or_default().to_owned()
    }

    fn count(&mut self, name: &str) -> f64 {
        self.ask(&format!("SHOW GLOBAL STATUS LIKE '{name}'")).parse().unwrap()
    }
}

impl Contender for InnoDb {
    fn address(&self) -> Vec<String> {
        let fixed = ["--db-driver=mysql", "--mysql-host=127.0.0.1", "--mysql-user=root"];
        fixed.map(String::from).into_iter().chain([format!("--mysql-port={}", self.port)]).collect()
    }

    fn cache_table(&mut self, name: &str) {
        self.ask(&format!("SELECT sum(length(c)) FROM {name}"));
        self.ask(&format!("SELECT sum(k) FROM {name}"));
    }

    fn resize(&mut self, gigabytes: u64) {
        self.ask(&format!("SET GLOBAL innodb_buffer_pool_size = {}; SELECT 1", gigabytes << 30));
        // Where the statement returns at once, the status says what is going on.
        wait_until("InnoDB to resize", || {
            let status = self.ask("SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_resize_status'");
            status.is_empty() || status.starts_with("Completed")
        });
    }

    fn transactions(&mut self) -> f64 {
        self.count("Com_stmt_execute")
    }

    fn references(&mut self) -> [f64; 2] {
        let requests = self.count("Innodb_buffer_pool_read_requests");
        [requests, self.count("Innodb_buffer_pool_reads")]
    }
}

fn run(command: &mut Command) {
    stdout_of(command.stdin(Stdio::null()).output().unwrap());
}

fn sysbench(contender: &dyn Contender, tables: u32) -> Command {
    let mut command = Command::new("sysbench");
    command.arg("oltp_point_select").args(contender.address());
    command.args([&format!("--tables={tables}"), "--table-size=1000000"]);
    command
}

/// A contender, and its column of the table.
struct Trial<'a> {
    name: &'a str,
    contender: &'a mut dyn Contender,
    figures: &'a mut Figures,
}

impl Trial<'_> {
    /// The load is on one table, which fits in either size.
    fn shrink_and_grow(&mut self) {
        (1..=TABLES).rev().for_each(|table| self.contender.cache_table(&format!("sbtest{table}")));
        under_load(&mut sysbench(self.contender, 1), || {
            self.measure("Shrink", |contender| contender.resize(1));
            self.measure("Grow", |contender| contender.resize(2));
        });
    }

    /// The load is even over all tables, which do not fit in 1GB.
    fn needed_grow(&mut self) {
        self.contender.resize(1);
        under_load(sysbench(self.contender, TABLES).arg("--rand-type=uniform"), || {
            sleep(Duration::from_secs(8));
            let misses = 100.0 * recent_miss_ratio(self.contender);
            self.figures.add_in(self.name, "Needed grow: misses before it", misses, "%");
            self.measure("Needed grow, until 99% are hits", |contender| {
                contender.resize(2);
                wait_until("99% hits", || recent_miss_ratio(contender) <= 0.01);
            });
        });
    }

    /// The time of one piece of work, and what it costs the load beside the 2 s before.
    fn measure(&mut self, label: &str, work: fn(&mut dyn Contender)) {
        let (quiet, quiet_seconds) = self.during(|_| sleep(Duration::from_secs(2)));
        let (done, seconds) = self.during(work);
        let expected = quiet / quiet_seconds * seconds;
        let mut add = |what, value, unit| {
            self.figures.add_in(self.name, &format!("{label}: {what}"), value, unit);
        };
        add("time", seconds * 1e3, "ms");
        add("throughput", 100.0 * done / expected, "%");
        add("transactions lost", expected - done, "");
    }

    /// The transactions done during `work`, and the seconds that it took.
    fn during(&mut self, work: fn(&mut dyn Contender)) -> (f64, f64) {
        let (before, started) = (self.contender.transactions(), Instant::now());
        work(self.contender);
        (self.contender.transactions() - before, started.elapsed().as_secs_f64())
    }
}

fn under_load(sysbench: &mut Command, work: impl FnOnce()) {
    sysbench.args(["--threads=8", "--time=0", "run"]).stdout(Stdio::null());
    let mut load = Running(sysbench.spawn().unwrap());
    sleep(Duration::from_secs(1));
    work();
    assert_eq!(load.0.try_wait().unwrap(), None, "sysbench ended early");
}

/// Over the next 100 ms. Not a number if there is no reference.
fn recent_miss_ratio(contender: &mut dyn Contender) -> f64 {
    let [references_before, reads_before] = contender.references();
    sleep(Duration::from_millis(100));
    let [references, reads] = contender.references();
    (reads - reads_before) / (references - references_before)
}

/// InnoDB reads past the kernel's cache, so elasticbuf does too.
pub fn compare(options: &Options, figures: &mut Figures) {
    let settings =
        ["shared_buffers=2GB", "max_wal_size=2GB", "buffer_allocation=on_demand", "direct_io=on"];
    let mut contenders: Vec<(_, Box<dyn Contender>)> =
        vec![(ELASTICBUF, Box::new(Subject::server(options, &settings)))];
    for (name, prefix) in [("MariaDB", &options.mariadb), ("MySQL", &options.mysql)] {
        match InnoDb::start(prefix, &name.to_lowercase()) {
            Some(server) => contenders.push((name, Box::new(server))),
            None => println!("{name} was not found under {}", prefix.display()),
        }
    }
    for (_, contender) in &contenders {
        run(sysbench(contender.as_ref(), TABLES).args(["--threads=2", "prepare"]));
    }
    for _ in 0..options.rounds {
        for (name, contender) in &mut contenders {
            let mut trial = Trial { name, contender: contender.as_mut(), figures };
            trial.shrink_and_grow();
            trial.needed_grow();
        }
    }
}
