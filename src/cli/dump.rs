//! `elasticbuf dump`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use postgres::Client;
use tempfile::NamedTempFile;

use super::{connect, interrupt};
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
    SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0; SET LOCAL TimeZone = 'UTC'";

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
    let mut client = endpoint.connect()?;
    if client.query_typed_one("SELECT to_regclass('pg_dump_script') IS NULL", &[])?.try_get(0)? {
        return Err(Error::unsupported("dumping this server").with_hint(
            "For PostgreSQL, use pg_dump. An older elasticbuf must be upgraded first.",
        ));
    }
    let Some(path) = options.file.as_deref().filter(|&path| path != Path::new("-")) else {
        return write_dump(
            &mut client,
            options.no_owner,
            &mut io::stdout().lock(),
            "standard output",
        );
    };
    // So that Ctrl-C removes the unfinished file.
    interrupt::watch();
    interrupt::supervise(&endpoint, &mut client, |client| {
        write_file(path, |out, name| write_dump(client, options.no_owner, out, name))
    })
}

/// Writes beside the file and then renames, so that a failure leaves the last dump as it was.
fn write_file(path: &Path, dump: impl FnOnce(&mut dyn Write, &str) -> Result<()>) -> Result<()> {
    let name = format!("\"{}\"", path.display());
    let failed = |cause| Error::io(format_args!("write to {name}"), &cause);
    // A pipe or a device must not be replaced.
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return dump(&mut File::create(path).map_err(failed)?, &name);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(failed)?;
    let directory = path.parent().unwrap_or(&path);
    let mut file = NamedTempFile::with_prefix_in(".elasticbuf-dump-", directory).map_err(failed)?;
    dump(file.as_file_mut(), &name)?;
    file.as_file().sync_all().map_err(failed)?;
    file.persist(&path).map_err(|error| failed(error.error))?;
    File::open(directory).and_then(|directory| directory.sync_all()).map_err(failed)
}

fn write_dump(client: &mut Client, no_owner: bool, out: &mut dyn Write, name: &str) -> Result<()> {
    let failed = |cause| Error::io(format_args!("write to {name}"), &cause);
    let mut out = BufWriter::with_capacity(1 << 16, out);
    client.batch_execute(BEGIN)?;
    let script = client
        .query_typed("SELECT section, statement FROM pg_dump_script ORDER BY position", &[])?;
    out.write_all(PREAMBLE.as_bytes()).map_err(failed)?;
    let mut last_section = "";
    for row in &script {
        let (section, statement): (&str, &str) = (row.try_get(0)?, row.try_get(1)?);
        if interrupt::requested() {
            return Err(interrupt::error());
        }
        if no_owner && section == "owners" {
            continue;
        }
        if std::mem::replace(&mut last_section, section) != section {
            write!(out, "\n-- {section}\n\n").map_err(failed)?;
        }
        if section != "data" {
            writeln!(out, "{statement};").map_err(failed)?;
            continue;
        }
        writeln!(out, "{statement} FROM stdin;").map_err(failed)?;
        let mut rows = client.copy_out(&format!("{statement} TO STDOUT"))?;
        while let data @ [_, ..] = rows.fill_buf().map_err(from_copy)? {
            let length = out.write_all(data).map(|()| data.len()).map_err(failed)?;
            rows.consume(length);
        }
        writeln!(out, "\\.").map_err(failed)?;
    }
    client.batch_execute("COMMIT")?;
    writeln!(out, "\n-- The dump is complete.").and_then(|()| out.flush()).map_err(failed)
}

/// The driver wraps what the server said in an I/O error.
fn from_copy(cause: io::Error) -> Error {
    cause
        .downcast::<postgres::Error>()
        .map_or_else(|cause| Error::io("read from the server", &cause), Error::from)
}
