//! `elasticbuf dump`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::Args;

use super::connect::{self, Client};
use super::destination::{Destination, Replacement};
use super::interrupt;
use crate::error::{Error, Result};

const PREAMBLE: &str = "\
-- An elasticbuf dump. Load it with: psql -v ON_ERROR_STOP=1 -f FILE

SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SET statement_timeout = 0;
SET lock_timeout = 0;
SET search_path = public;
";

/// LOCAL, so that nothing is left on a pooler's connection.
const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
    SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL TimeZone = 'UTC';
    SET LOCAL extra_float_digits = 3";

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct DumpOptions {
    /// Write to this file, which is replaced only by a complete dump [default: standard output]
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Leave out the statements that give tables to other roles
    #[arg(short = 'O', long)]
    no_owner: bool,
    #[command(flatten)]
    connection: connect::ConnectionOptions,
}

pub fn run(options: &DumpOptions) -> Result<()> {
    let endpoint = options.connection.endpoint();
    let path = options.file.as_deref().filter(|&path| path != Path::new("-"));
    let name = path.map_or("standard output".to_owned(), |path| format!("\"{}\"", path.display()));
    let failed = |cause| Error::io(format_args!("write to {name}"), &cause);
    // Before connecting, or /dev/fd/3 could be the connection itself.
    let destination =
        path.map_or_else(Destination::standard_output, Destination::at).map_err(failed)?;
    let mut client = endpoint.connect()?;
    if client.value("SELECT to_regclass('pg_dump_script') IS NULL", &[])? {
        return Err(Error::unsupported("dumping this server").with_hint(
            "For PostgreSQL, use pg_dump. An older elasticbuf must be upgraded first.",
        ));
    }
    match destination {
        Destination::Stream(stream) => write_dump(&mut client, options.no_owner, &stream, failed),
        Destination::File(path) => {
            // So that Ctrl-C removes the unfinished file.
            interrupt::watch();
            let file = Replacement::of(path).map_err(failed)?;
            interrupt::supervise(&mut client, |client| {
                write_dump(client, options.no_owner, file.as_file(), failed)
            })?;
            file.finish().map_err(failed)
        }
    }
}

fn write_dump(
    client: &mut Client,
    no_owner: bool,
    out: &File,
    failed: impl Fn(io::Error) -> Error + Copy,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    client.execute(BEGIN)?;
    let script =
        client.query("SELECT section, statement FROM pg_dump_script ORDER BY position", &[])?;
    out.write_all(PREAMBLE.as_bytes()).map_err(failed)?;
    let mut last_section = String::new();
    for row in &script {
        let (section, statement): (String, String) = (row.get("section")?, row.get("statement")?);
        if interrupt::requested() {
            return Err(interrupt::error());
        }
        if no_owner && section == "owners" {
            continue;
        }
        if std::mem::replace(&mut last_section, section.clone()) != section {
            write!(out, "\n-- {section}\n\n").map_err(failed)?;
        }
        if section != "data" {
            writeln!(out, "{statement};").map_err(failed)?;
            continue;
        }
        writeln!(out, "{statement} FROM stdin;").map_err(failed)?;
        client.copy_out(&format!("{statement} TO STDOUT"), |row| {
            out.write_all(row).map_err(failed)
        })?;
        writeln!(out, "\\.").map_err(failed)?;
    }
    client.execute("COMMIT")?;
    writeln!(out, "\n-- The dump is complete.").and_then(|()| out.flush()).map_err(failed)
}
