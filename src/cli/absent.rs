//! Stands in for the commands that need the server's code, in a build that lacks it.

use std::borrow::Borrow;
use std::ffi::OsString;

use clap::Args;

pub use self::{
    Ignored as BackupOptions, Ignored as CheckOptions, Ignored as DemoOptions,
    Ignored as ServeOptions,
};
use crate::error::{Error, Result, SqlState};

#[derive(Args)]
#[command(disable_help_flag = true, hide = true)]
pub struct Ignored {
    #[arg(allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub fn run(_: impl Borrow<Ignored>) -> Result<()> {
    let message = "this elasticbuf was built without the server, which the command needs";
    Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
        .with_hint("Build it with the default features: cargo install --locked --path ."))
}
