//! The postmaster and its children. `design/processes.md` describes how they work together.

mod activity;
mod archive;
mod autosize;
mod backend;
mod background;
mod child;
mod directory;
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
mod site;
mod system;
mod systemd;

pub use directory::lock_directory;
pub use postmaster::{ServeOptions, serve, setting_at_start};
