//! The command line. Except for `serve`, `backup` and `check`, every command is an ordinary SQL client.

mod advise;
mod autosize;
mod backup;
mod bench;
mod check;
mod connect;
mod demo;
mod dump;
mod gauges;
mod interrupt;
mod output;
mod records;
mod resize;
mod status;
mod top;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::error::{Error, Result};
use crate::server::{self, ServeOptions, settings};

/// A PostgreSQL-style server whose shared_buffers grows and shrinks while clients keep working
#[derive(Parser)]
#[command(name = "elasticbuf", version)]
#[command(after_help = "Exit status: 0 done, 1 refused or failed, 2 bad usage.")]
enum Command {
    /// Run the server in the foreground
    Serve(Serve),
    /// Change the size of a running server's buffer pool
    Resize(resize::ResizeOptions),
    /// Show the pool, any resize under way, and the memory of each process
    Status(status::StatusOptions),
    /// Watch the pool live, and resize it with + and -
    Top(top::TopOptions),
    /// Draw the miss ratio at each pool size, and name the smallest good size
    Advise(advise::AdviseOptions),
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

#[derive(Args)]
struct Serve {
    /// Data directory; initialised if it is empty or missing
    #[arg(short = 'D', long, value_name = "DIR")]
    data_dir: PathBuf,
    /// TCP port, which also names the Unix socket [default: 5544]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..))]
    port: Option<u16>,
    /// A setting, which overrides the files; may be repeated
    #[arg(short = 'c', value_name = "NAME=VALUE", value_parser = assignment)]
    settings: Vec<(String, String)>,
    /// Print the value that this setting would have, and do not start
    #[arg(short = 'C', value_name = "NAME")]
    show: Option<String>,
}

/// Runs the `elasticbuf` binary. Not part of the library's interface.
#[doc(hidden)]
pub fn run_command_line() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Serve(options) => serve(options),
        Command::Resize(options) => resize::run(options),
        Command::Status(options) => status::run(&options),
        Command::Top(options) => top::run(&options),
        Command::Advise(options) => advise::run(&options),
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

fn serve(Serve { data_dir, port, settings: mut overrides, show }: Serve) -> Result<()> {
    overrides.extend(port.map(|port| ("port".to_owned(), port.to_string())));
    let options = ServeOptions { dir: data_dir, overrides };
    match show {
        Some(name) => output::result(server::setting_at_start(&options, &name)?),
        None => server::serve(options),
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
    for command in root.get_subcommands() {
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

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write name=value, as in shared_buffers=1GB")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// A time on the command line, where a bare number counts seconds.
fn duration(text: &str) -> Result<Duration, &'static str> {
    const LONGEST: Duration = Duration::from_secs(24 * 86_400);
    let unit = if text.ends_with(|c: char| c.is_ascii_digit()) { "s" } else { "" };
    match settings::parse_duration(&format!("{text}{unit}")) {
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
