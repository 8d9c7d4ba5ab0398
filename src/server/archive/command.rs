//! Running `archive_command` and `restore_command`. They are never logged, because they may hold a
//! password.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use super::local_files::LocalFiles;
use crate::error::{Error, Result};
use crate::runtime::process;
use crate::runtime::signal::Signal;
use crate::server::PASSWORD_VARIABLE;
use crate::server::child::Child;
use crate::server::interrupts::check_termination;
use crate::storage::ArchiveFile;

/// How long a shutdown waits for the running command, and again for the last segments.
pub const GRACE: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_millis(2);
/// The kernel tells only a direct child that its parent has died. This one passes that on to all
/// that the command has started, so no copy outlives the server.
const GUARDIAN: &str = r#"trap 'kill -KILL 0' TERM; /bin/sh -c "$0" & wait $!"#;

/// A command for one file.
pub struct ShellCommand<'a> {
    child: &'a Child,
    text: String,
    name: String,
    /// It is given up at this time, which a request to exit sets.
    deadline: Option<Instant>,
}

impl<'a> ShellCommand<'a> {
    /// Neither a name nor a relative path has a character that is special to the shell.
    pub fn new(
        child: &'a Child,
        template: &str,
        file: ArchiveFile,
        path: &str,
        deadline: Option<Instant>,
    ) -> Self {
        let name = file.to_string();
        let fill = |part: &str| part.replace("%f", &name).replace("%p", path);
        let text = template.split("%%").map(fill).collect::<Vec<_>>().join("%");
        Self { child, text, name, deadline }
    }

    /// Runs it in the data directory.
    pub fn run(&mut self, stderr: Stdio) -> Result<ExitStatus> {
        let failed = |cause| Error::io("run /bin/sh", &cause);
        let mut shell = shell_in(self.child.settings().data_directory());
        shell.args(["-c", GUARDIAN, &self.text]).stderr(stderr).process_group(0);
        process::end_with_this_thread(&mut shell, Signal::SIGTERM);
        let mut shell = shell.spawn().map_err(failed)?;
        loop {
            if let Some(status) = shell.try_wait().map_err(failed)? {
                return Ok(status);
            }
            let left = self.time_left();
            if left == Some(Duration::ZERO) {
                process::send(shell.id(), Signal::SIGTERM);
                return shell.wait().map_err(failed);
            }
            // SIGCHLD sets it.
            self.child.latch().wait(left);
        }
    }

    /// Passes the files that the command names to `examine`. That happens on another thread, so that
    /// a file system that hangs cannot keep the server from stopping.
    pub fn with_local_files<T: Send + 'static>(
        &mut self,
        examine: impl FnOnce(LocalFiles) -> T + Send + 'static,
    ) -> Result<T> {
        let failed = |cause| Error::io("look into the archive", &cause);
        let dir = self.child.settings().data_directory().to_owned();
        let (text, name) = (self.text.clone(), self.name.clone());
        let find = move || LocalFiles::named_by(shell_in(&dir), &dir, &text, &name).map(examine);
        let finder = thread::Builder::new().spawn(find).map_err(failed)?;
        while !finder.is_finished() {
            if self.time_left() == Some(Duration::ZERO) {
                return Err(failed(std::io::ErrorKind::TimedOut.into()));
            }
            self.child.latch().wait(Some(POLL_INTERVAL));
        }
        finder.join().expect("a panic ends the process").map_err(failed)
    }

    fn time_left(&mut self) -> Option<Duration> {
        if check_termination().is_err() {
            self.deadline.get_or_insert_with(|| Instant::now() + GRACE);
        }
        self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))
    }
}

fn shell_in(dir: &Path) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.current_dir(dir).env_remove(PASSWORD_VARIABLE).stdin(Stdio::null());
    shell
}
