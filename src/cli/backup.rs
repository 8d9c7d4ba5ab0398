//! `elasticbuf backup`.

use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;

use super::connect::{self, Client};
use super::output;
use super::resize::progress_bar;
use crate::error::{Error, Result, SqlState};
use crate::server::{BackupDirectory, server_identity};
use crate::sizing::approximate_size;
use crate::storage::{Backup, BackupEnd};

const ARCHIVE_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(disable_help_flag = true)]
pub struct BackupOptions {
    /// Where the copy goes; it must be empty or missing
    dir: PathBuf,
    #[command(flatten)]
    connection: connect::ConnectionOptions,
}

pub fn run(options: &BackupOptions) -> Result<()> {
    let (target, started) = (&options.dir, Instant::now());
    let mut client = options.connection.endpoint().connect()?;
    let source = hold(&mut client)?;
    let directory = BackupDirectory::create(target, &source)?;
    let bytes = copy(&mut client, &source, target, directory).map_err(|error| {
        error.with_hint(format!(
            "Remove \"{}\", which is unfinished, and try again.",
            target.display()
        ))
    })?;
    let (size, seconds) = (approximate_size(bytes), started.elapsed().as_secs_f64());
    output::result(format!("copied {size} to \"{}\" in {seconds:.1} s", target.display()))
}

/// Has the server keep what a backup needs until the transaction ends. Returns its data directory.
fn hold(client: &mut Client) -> Result<PathBuf> {
    // One transaction keeps a pooler on one backend, and at this level it holds no vacuum back.
    client.execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = 0")?;
    let row = client.row("SELECT * FROM pg_hold_for_backup()", &[]);
    let row = row.map_err(|error| match error.code {
        SqlState::UNDEFINED_FUNCTION => error.with_hint(
            "The server is older than this command, or is PostgreSQL, which has pg_basebackup.",
        ),
        _ => error,
    })?;
    let source = PathBuf::from(row.get::<String>("data_directory")?);
    let identity = server_identity(&source);
    if identity.is_empty() || identity != row.get::<String>("identity")? {
        let message = format!("cannot read the server's data directory \"{}\"", source.display());
        return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
            .with_hint("Run this on the server's host, as the user that the server runs as."));
    }
    Ok(source)
}

/// Returns the bytes of table files that were copied.
fn copy(
    client: &mut Client,
    source: &Path,
    target: &Path,
    directory: BackupDirectory,
) -> Result<u64> {
    let bar = progress_bar(1);
    bar.set_message("waiting for a checkpoint");
    client.execute("CHECKPOINT")?;
    directory.copy_other_files(source)?;
    let backup = Backup::begin(source, target)?;
    let total = backup.total_bytes()?;
    bar.set_length(total.max(1));
    bar.set_message(format!("copying {}", approximate_size(total)));
    backup.copy_files(|bytes| bar.inc(bytes))?;
    bar.set_message("applying the changes made meanwhile");
    client.execute("CHECKPOINT")?;
    let end = backup.finish()?;
    // This shows that the hold lasted to the end.
    client.execute("COMMIT")?;
    directory.finish()?;
    bar.set_message("waiting for the archive");
    if let Err(error) = await_archive(client, &end) {
        bar.suspend(|| eprintln!("warning: the backup is whole, but {}", error.message));
    }
    Ok(bar.position())
}

/// A restore knows that it has the right archive by finding the backup's last segment there.
fn await_archive(client: &mut Client, end: &BackupEnd) -> Result<()> {
    let switch = "SELECT pg_switch_wal() WHERE current_setting('archive_mode') = 'on'";
    let (is_archiving, started) = (!client.query(switch, &[])?.is_empty(), Instant::now());
    while is_archiving && !end.is_archived()? {
        if started.elapsed() > ARCHIVE_PATIENCE {
            let message = "its last WAL segment is not yet in the archive: see pg_stat_archiver";
            return Err(Error::new(SqlState::WARNING, message));
        }
        thread::sleep(Duration::from_millis(10));
    }
    Ok(())
}
