//! Finding and running programs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use nix::unistd::{Uid, User};

/// The `elasticbuf` that cargo built with this test or benchmark, in a directory above it.
pub fn elasticbuf_path() -> PathBuf {
    let this = env::current_exe().unwrap();
    let mut candidates = this.ancestors().map(|directory| directory.join("elasticbuf"));
    candidates.find(|path| path.is_file()).expect("elasticbuf has not been built")
}

/// The `elasticbuf` binary, shielded from the caller's connection settings.
pub fn elasticbuf() -> Command {
    without_pg_environment(Command::new(elasticbuf_path()))
}

/// `serve`, under a limit of the shell's `ulimit`.
pub fn limited(limit: &str, serve: &Command) -> Command {
    after_shell_line(&format!("ulimit {limit}"), serve)
}

/// A shell that runs `line`, and then becomes `command`.
pub(crate) fn after_shell_line(line: &str, command: &Command) -> Command {
    let mut shell = without_pg_environment(Command::new("sh"));
    shell.args(["-ec", &format!("{line}; exec \"$@\""), "sh"]);
    shell.arg(command.get_program()).args(command.get_args());
    if let Some(directory) = command.get_current_dir() {
        shell.current_dir(directory);
    }
    shell
}

pub fn without_pg_environment(mut command: Command) -> Command {
    for (name, _) in env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
        command.env_remove(name);
    }
    command.env_remove("ELASTICBUF_PASSWORD").env_remove("NOTIFY_SOCKET");
    command
}

/// One of PostgreSQL's programs from each directory in `ELASTICBUF_PG_BIN`, or else from `PATH`.
pub fn pg_programs(name: &str) -> Vec<PathBuf> {
    let chosen = env::var_os("ELASTICBUF_PG_BIN");
    let directories = chosen.clone().or_else(|| env::var_os("PATH")).unwrap_or_default();
    let mut programs: Vec<_> = env::split_paths(&directories).map(|dir| dir.join(name)).collect();
    if chosen.is_none() {
        programs = programs.into_iter().find(|program| program.exists()).into_iter().collect();
    }
    let found = !programs.is_empty() && programs.iter().all(|program| program.exists());
    assert!(found, "{name} is missing: list PostgreSQL's bin directories in ELASTICBUF_PG_BIN");
    programs
}

/// Runs `test` with the `bin` directory of each PostgreSQL.
pub fn on_each_version(test: impl Fn(&Path)) {
    for postgres in pg_programs("postgres") {
        println!("with {}", postgres.display());
        test(postgres.parent().unwrap());
    }
}

/// The `bin` directory of the version whose answers the server must give.
pub fn postgresql_18() -> PathBuf {
    let version = |program: &PathBuf| Command::new(program).arg("-V").output().unwrap();
    let is_18 = |program: &PathBuf| stdout_of(version(program)).contains("(PostgreSQL) 18");
    let postgres = pg_programs("postgres").into_iter().find(is_18).expect("no PostgreSQL 18");
    postgres.parent().unwrap().to_owned()
}

/// Who runs PostgreSQL and PgBouncer, which refuse to run as root.
pub fn unprivileged_user() -> Uid {
    match Uid::effective() {
        uid if uid.is_root() => User::from_name("nobody").unwrap().unwrap().uid,
        uid => uid,
    }
}

/// The standard output of a command that must have succeeded.
#[track_caller]
pub fn stdout_of(output: Output) -> String {
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}\n{stdout}\n{stderr}", output.status);
    stdout
}
