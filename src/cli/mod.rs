//! The command line. Except for `serve`, `backup` and `check`, every command is an ordinary SQL client.

#[cfg(not(feature = "engine"))]
mod absent;
mod advise;
mod autosize;
#[cfg(feature = "engine")]
mod backup;
mod bench;
#[cfg(feature = "engine")]
mod check;
mod connect;
#[cfg(feature = "engine")]
mod demo;
mod destination;
mod dump;
mod gauges;
mod interrupt;
mod metrics;
mod output;
mod records;
mod resize;
mod scale;
#[cfg(feature = "engine")]
mod serve;
mod size_source;
mod status;
mod top;
mod versions;

use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use elasticbuf_core::duration::parse_duration;

#[cfg(not(feature = "engine"))]
use self::{absent as backup, absent as check, absent as demo, absent as serve};
use crate::error::{Error, Result};

/// A PostgreSQL-style server whose shared_buffers grows and shrinks while clients keep working
#[derive(Parser)]
#[command(name = "elasticbuf", version)]
#[command(after_help = "Exit status: 0 done, 1 refused or failed, 2 bad usage.")]
enum Command {
    /// Run the server in the foreground
    Serve(serve::ServeOptions),
    /// Change the size of a running server's buffer pool
    Resize(resize::ResizeOptions),
    /// Show the pool, any resize under way, and the memory of each process
    Status(status::StatusOptions),
    /// Watch the pool live, and resize it with + and -
    Top(top::TopOptions),
    /// Draw the miss ratio at each pool size, and name the smallest good size
    Advise(advise::AdviseOptions),
    /// Serve Prometheus metrics for PostgreSQL with pg_elasticbuf
    Metrics(metrics::MetricsOptions),
    /// Keep a Kubernetes pod's memory limit at what its database's load calls for
    Scale(scale::ScaleOptions),
    /// Run a pgbench-style load through a schedule of resizes, and chart it
    Bench(bench::BenchOptions),
    /// Grow and shrink a temporary server under load, and verify the result
    Demo(demo::DemoOptions),
    /// Write one snapshot of a running server as SQL
    Dump(dump::DumpOptions),
    /// Copy a running server's data directory, on its host
    Backup(backup::BackupOptions),
    /// Verify the data directory of a stopped server
    Check(check::CheckOptions),
    #[command(flatten)]
    Document(Document),
}

#[derive(Subcommand)]
enum Document {
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Print the manual page
    Man,
}

/// Runs the `elasticbuf` binary. Not part of the library's interface.
///
/// `before_serving` is called if this process is to be the server, and so will never use libpq.
#[doc(hidden)]
pub fn run_command_line(before_serving: fn()) -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(options) => {
            before_serving();
            serve::run(options)
        }
        Command::Resize(options) => resize::run(options),
        Command::Status(options) => status::run(&options),
        Command::Top(options) => top::run(&options),
        Command::Advise(options) => advise::run(&options),
        Command::Metrics(options) => metrics::run(&options),
        Command::Scale(options) => scale::run(&options),
        Command::Bench(options) => bench::run(options),
        Command::Demo(options) => demo::run(&options),
        Command::Dump(options) => dump::run(&options),
        Command::Backup(options) => backup::run(&options),
        Command::Check(options) => check::run(&options),
        Command::Document(document) => print_document(&document),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            output::report("error", &error);
            ExitCode::FAILURE
        }
    }
}

fn print_document(document: &Document) -> Result<()> {
    let mut text = Vec::new();
    match *document {
        Document::Completions { shell } => {
            clap_complete::generate(shell, &mut Command::command(), "elasticbuf", &mut text);
        }
        Document::Man => write_manual(&mut text).map_err(|cause| Error::io("write", &cause))?,
    }
    output::result(String::from_utf8_lossy(&text).trim_end())
}

/// One page, with a section for each command.
fn write_manual(page: &mut Vec<u8>) -> std::io::Result<()> {
    let mut root = Command::command().disable_help_subcommand(true);
    root.build();
    let manual = clap_mangen::Man::new(root.clone());
    manual.render_title(page)?;
    manual.render_name_section(page)?;
    manual.render_synopsis_section(page)?;
    for command in root.get_subcommands().filter(|command| !command.is_hide_set()) {
        let manual = clap_mangen::Man::new(command.clone());
        let mut section = Vec::new();
        manual.render_synopsis_section(&mut section)?;
        manual.render_description_section(&mut section)?;
        manual.render_options_section(&mut section)?;
        page.extend(format!(".SH {}\n", command.get_name().to_uppercase()).bytes());
        for line in String::from_utf8_lossy(&section).lines() {
            let line = if line.starts_with(".SH") { ".PP" } else { line };
            page.extend(line.bytes().chain([b'\n']));
        }
    }
    page.extend(b".SH \"EXIT STATUS\"\n0 done, 1 refused or failed, 2 bad usage.\n");
    Ok(())
}

/// A time on the command line, where a bare number counts seconds.
fn duration(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: Duration = Duration::from_secs(24 * 86_400);
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { "s" } else { "" };
    match parse_duration(&format!("{text}{unit}")) {
        Some(duration) if duration > LONGEST => Err("the longest time is 24d"),
        Some(duration) => Ok(duration),
        None => Err("write a time such as 500ms, 30s or 5min"),
    }
}

/// Exits with status 2, for a mistake that the parser of a single option cannot see.
fn bad_usage(message: &str) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_options_are_consistent() {
        Command::command().debug_assert();
    }

    #[test]
    fn a_bare_time_counts_seconds() {
        assert_eq!(duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(duration("2min"), Ok(Duration::from_secs(120)));
        for text in ["", "s", "-1s", "5m", "1e18s", "nan"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
