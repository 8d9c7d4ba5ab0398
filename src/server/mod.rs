//! The postmaster and its children. `design/processes.md` describes how they work together.

mod activity;
mod archive;
mod autoprewarm;
mod backend;
mod background;
mod child;
mod directory;
mod first_size;
mod instance;
mod interrupts;
mod listeners;
mod log;
mod metrics;
mod parallel;
mod pool_setup;
mod postmaster;
mod resize;
pub mod settings;
mod slots;
mod startup;
mod system;
mod systemd;

pub use directory::{BackupDirectory, lock_directory, refuse_unfinished_backup, server_identity};
pub use postmaster::{ServeOptions, serve, setting_at_start};

/// The name of the only database, and of the first superuser.
const POSTGRES: &str = "postgres";
/// Holds the first password of that superuser.
const PASSWORD_VARIABLE: &str = "ELASTICBUF_PASSWORD";
