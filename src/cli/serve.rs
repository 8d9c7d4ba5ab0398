//! `elasticbuf serve`.

use std::path::PathBuf;

use clap::Args;

use super::output;
use crate::error::Result;
use crate::server;

#[derive(Args)]
pub struct ServeOptions {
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

pub fn run(
    ServeOptions { data_dir, port, settings: mut overrides, show }: ServeOptions,
) -> Result<()> {
    overrides.extend(port.map(|port| ("port".to_owned(), port.to_string())));
    let options = server::ServeOptions { dir: data_dir, overrides };
    match show {
        Some(name) => output::result(server::setting_at_start(&options, &name)?),
        None => server::serve(options),
    }
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write name=value, as in shared_buffers=1GB")?;
    Ok((name.to_owned(), value.to_owned()))
}
