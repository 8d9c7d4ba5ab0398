//! Resizes between 2GB and 1GB under sysbench, beside MariaDB's and MySQL's InnoDB.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::figures::Figures;
use crate::instance::{Instance, Kind, Session, free_port, output_of, wait_for};
use crate::{Options, Result};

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
    fn cache_table(&mut self, name: &str) -> Result<()>;
    /// Returns once the resize is over.
    fn resize(&mut self, gigabytes: u64) -> Result<()>;
    /// The statements that it has run, each of which is a transaction.
    fn transactions(&mut self) -> Result<f64>;
    /// The references to pages so far, and how many of them were reads.
    fn references(&mut self) -> Result<[f64; 2]>;
}

impl Contender for (Instance<'_>, Session) {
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
            .chain([format!("--pgsql-port={}", self.0.port)])
            .collect()
    }

    fn cache_table(&mut self, name: &str) -> Result<()> {
        let index = name.replace("sbtest", "k_");
        self.1.run(&format!(
            "SELECT pg_prewarm('{name}'), pg_prewarm('{name}_pkey'), pg_prewarm('{index}')"
        ))
    }

    fn resize(&mut self, gigabytes: u64) -> Result<()> {
        self.1.resize(&format!("{gigabytes}GB")).map(drop)
    }

    fn transactions(&mut self) -> Result<f64> {
        self.1.count("xact_commit")
    }

    fn references(&mut self) -> Result<[f64; 2]> {
        Ok([self.1.count("blks_hit + blks_read")?, self.1.count("blks_read")?])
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
    fn start(options: &Options, prefix: &Path, flavour: &str) -> Result<Option<Self>> {
        let find = |name: &str| {
            ["sbin", "bin"]
                .into_iter()
                .map(|bin| prefix.join(bin).join(name))
                .find(|path| path.exists())
        };
        let (Some(daemon), Some(client)) = (find(&format!("{flavour}d")), find(flavour)) else {
            return Ok(None);
        };
        let (root, port) = (options.scratch()?, free_port()?);
        let user = nix::unistd::User::from_uid(nix::unistd::geteuid())?
            .ok_or("this user has no name")?
            .name;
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
            output_of(Command::new(&daemon).args(&common).arg("--initialize-insecure"))?;
            server.args(["--mysqlx=off", "--innodb-redo-log-capacity=2G", "--tls-version="]);
        } else {
            let install = find("mariadb-install-db").ok_or("mariadb-install-db is missing")?;
            output_of(
                Command::new(install).args(&common).arg("--auth-root-authentication-method=normal"),
            )?;
            server.arg("--innodb-log-file-size=2G");
        }
        server
            .arg(format!("--port={port}"))
            .arg(format!("--socket={}/socket", root.path().display()));
        let server = Running(server.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);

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
        wait_for(flavour, || Ok(output_of(connect().args(["-e", "CREATE DATABASE sbtest"])).ok()))?;
        let mut client =
            Running(connect().arg("sbtest").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        let answers = BufReader::new(client.0.stdout.take().ok_or("no pipe")?);
        Ok(Some(Self { client, answers, _server: server, port, _root: root }))
    }

    /// The last column of a one-row answer.
    fn ask(&mut self, sql: &str) -> Result<String> {
        writeln!(self.client.0.stdin.as_ref().ok_or("no pipe")?, "{sql};")?;
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            return Err(format!("{sql} failed").into());
        }
        Ok(line.trim_end_matches('\n').rsplit('\t').next().unwrap_or_default().to_owned())
    }

    fn count(&mut self, name: &str) -> Result<f64> {
        Ok(self.ask(&format!("SHOW GLOBAL STATUS LIKE '{name}'"))?.parse()?)
    }
}

impl Contender for InnoDb {
    fn address(&self) -> Vec<String> {
        let fixed = ["--db-driver=mysql", "--mysql-host=127.0.0.1", "--mysql-user=root"];
        fixed.map(String::from).into_iter().chain([format!("--mysql-port={}", self.port)]).collect()
    }

    fn cache_table(&mut self, name: &str) -> Result<()> {
        self.ask(&format!("SELECT sum(length(c)) FROM {name}"))?;
        self.ask(&format!("SELECT sum(k) FROM {name}")).map(drop)
    }

    fn resize(&mut self, gigabytes: u64) -> Result<()> {
        self.ask(&format!("SET GLOBAL innodb_buffer_pool_size = {}; SELECT 1", gigabytes << 30))?;
        // Where the statement returns at once, the status says what is going on.
        wait_for("InnoDB to resize", || {
            let status = self.ask("SHOW GLOBAL STATUS LIKE 'Innodb_buffer_pool_resize_status'")?;
            Ok((status.is_empty() || status.starts_with("Completed")).then_some(()))
        })
    }

    fn transactions(&mut self) -> Result<f64> {
        self.count("Com_stmt_execute")
    }

    fn references(&mut self) -> Result<[f64; 2]> {
        let requests = self.count("Innodb_buffer_pool_read_requests")?;
        Ok([requests, self.count("Innodb_buffer_pool_reads")?])
    }
}

fn sysbench(contender: &dyn Contender, test: &str, tables: u32) -> Command {
    let mut command = Command::new("sysbench");
    command
        .arg(test)
        .args(contender.address())
        .args([&format!("--tables={tables}"), "--table-size=1000000"]);
    command
}

/// The transactions done during `work`, and the seconds that it took.
fn during(
    contender: &mut dyn Contender,
    work: impl FnOnce(&mut dyn Contender) -> Result<()>,
) -> Result<(f64, f64)> {
    let (before, started) = (contender.transactions()?, Instant::now());
    work(contender)?;
    Ok((contender.transactions()? - before, started.elapsed().as_secs_f64()))
}

/// The figures of one piece of work under a load: its time, and what it costs beside the 2 s before.
fn measure(
    figures: &mut Figures,
    label: &str,
    contender: &mut dyn Contender,
    work: impl FnOnce(&mut dyn Contender) -> Result<()>,
) -> Result<()> {
    let (quiet, quiet_seconds) = during(contender, |_| {
        sleep(Duration::from_secs(2));
        Ok(())
    })?;
    let (done, seconds) = during(contender, work)?;
    let expected = quiet / quiet_seconds * seconds;
    figures.add(format!("{label}, ms"), seconds * 1e3);
    figures.add(format!("{label}: throughput meanwhile, %"), 100.0 * done / expected);
    figures.add(format!("{label}: transactions lost"), expected - done);
    Ok(())
}

fn under_load(load: &mut Command, work: impl FnOnce() -> Result<()>) -> Result<()> {
    let mut load =
        Running(load.args(["--threads=8", "--time=0", "run"]).stdout(Stdio::null()).spawn()?);
    sleep(Duration::from_secs(1));
    work()?;
    load.0
        .try_wait()?
        .map_or(Ok(()), |status| Err(format!("sysbench ended early: {status}").into()))
}

fn cache_tables(contender: &mut dyn Contender) -> Result<()> {
    (1..=TABLES).rev().try_for_each(|table| contender.cache_table(&format!("sbtest{table}")))
}

/// The load is on one table, which fits in either size.
fn shrink_and_grow(
    figures: &mut Figures,
    name: &str,
    contender: &mut dyn Contender,
    test: &str,
) -> Result<()> {
    cache_tables(contender)?;
    under_load(&mut sysbench(contender, test, 1), || {
        measure(figures, &format!("{test}, {name}: shrink"), contender, |it| it.resize(1))?;
        measure(figures, &format!("{test}, {name}: grow"), contender, |it| it.resize(2))
    })
}

/// The load is even over all tables, which do not fit in 1GB.
fn needed_grow(figures: &mut Figures, name: &str, contender: &mut dyn Contender) -> Result<()> {
    contender.resize(1)?;
    let mut load = sysbench(contender, "oltp_point_select", TABLES);
    under_load(load.arg("--rand-type=uniform"), || {
        sleep(Duration::from_secs(8));
        let miss_ratio = recent_miss_ratio(contender)?;
        figures.add(format!("needed, {name}: misses before the grow, %"), 100.0 * miss_ratio);
        measure(figures, &format!("needed, {name}: until 99% hit"), contender, |contender| {
            contender.resize(2)?;
            wait_for("99% hits", || Ok((recent_miss_ratio(contender)? <= 0.01).then_some(())))
        })
    })
}

/// Over the next 100 ms. Not a number if there is no reference.
fn recent_miss_ratio(contender: &mut dyn Contender) -> Result<f64> {
    let [references_before, reads_before] = contender.references()?;
    sleep(Duration::from_millis(100));
    let [references, reads] = contender.references()?;
    Ok((reads - reads_before) / (references - references_before))
}

type Contenders<'a> = Vec<(&'static str, Box<dyn Contender + 'a>)>;

/// Each with the tables loaded. `settings` are elasticbuf's.
fn contenders<'a>(options: &'a Options, settings: &[&str]) -> Result<Contenders<'a>> {
    let settings = [&["shared_buffers=2GB", "max_wal_size=2GB"], settings].concat();
    let ours = Instance::new(options, Kind::Elasticbuf, &settings)?;
    let session = ours.connect()?;
    let mut contenders: Contenders = vec![("Elasticbuf", Box::new((ours, session)))];
    for (name, prefix, flavour) in
        [("MariaDB", &options.mariadb, "mariadb"), ("MySQL", &options.mysql, "mysql")]
    {
        match InnoDb::start(options, prefix, flavour)? {
            Some(server) => contenders.push((name, Box::new(server))),
            None => println!("  {name} was not found under {}", prefix.display()),
        }
    }
    for (_, contender) in &contenders {
        output_of(
            sysbench(contender.as_ref(), "oltp_point_select", TABLES)
                .args(["--threads=2", "prepare"]),
        )?;
    }
    Ok(contenders)
}

pub fn compare(options: &Options) -> Result<()> {
    let (mut contenders, mut figures) = (contenders(options, &[])?, Figures::default());
    for test in ["oltp_point_select", "oltp_update_non_index"] {
        for _ in 0..options.rounds {
            for (name, contender) in &mut contenders {
                shrink_and_grow(&mut figures, name, contender.as_mut(), test)?;
            }
        }
    }
    Ok(())
}

/// InnoDB reads past the kernel's cache, so elasticbuf does too.
pub fn compare_on_demand(options: &Options) -> Result<()> {
    let mut contenders = contenders(options, &["buffer_allocation=on_demand", "direct_io=on"])?;
    let mut figures = Figures::default();
    for _ in 0..options.rounds {
        for (name, contender) in &mut contenders {
            shrink_and_grow(&mut figures, name, contender.as_mut(), "oltp_point_select")?;
            needed_grow(&mut figures, name, contender.as_mut())?;
        }
    }
    Ok(())
}
