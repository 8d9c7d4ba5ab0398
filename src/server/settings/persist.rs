//! Writing settings files: the first `postgresql.conf`, and ALTER SYSTEM.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use super::table::{DEFINITIONS, SettingContext};
use super::{
    AUTO_FILE, MAIN_FILE, MAX_SHARED_BUFFERS, SettingSource, Settings, assignable, default_value,
    file, names,
};
use crate::error::{Error, Result, SqlState};

const AUTO_HEADER: &str =
    "# ALTER SYSTEM and resizes rewrite this file. It overrides postgresql.conf.\n";

const LOCK_POLL: Duration = Duration::from_millis(5);

/// Called again and again while another writer has the file. An error ends the wait.
type Patience<'a> = &'a dyn Fn() -> Result<()>;

/// Writes whichever of the two files `dir` lacks. Every setting is there, commented out.
pub fn write_initial_files(dir: &Path) -> Result<()> {
    let mut main = String::from(
        "# Settings of elasticbuf, with their defaults. SIGHUP or pg_reload_conf() reads this file again.\n",
    );
    for (index, definition) in DEFINITIONS.iter().enumerate() {
        let note = match definition.context {
            SettingContext::Internal => continue,
            SettingContext::Postmaster => " Needs a restart.",
            SettingContext::Sighup | SettingContext::User => "",
        };
        let (note, value) = match index == MAX_SHARED_BUFFERS {
            true => (" Needs a restart.\n# The default is the machine's memory.", "64GB".into()),
            false => (note, definition.kind.show(&default_value(index))),
        };
        let line = file::format_line(definition.name, &value);
        main += &format!("\n# {}{note}\n#{line}", definition.description);
    }
    for (name, text) in [(MAIN_FILE, main.as_str()), (AUTO_FILE, AUTO_HEADER)] {
        if !dir.join(name).exists() {
            replace(dir, name, text)?;
        }
    }
    Ok(())
}

impl Settings {
    /// ALTER SYSTEM SET, or RESET if `value` is `None`. It takes effect at the next reload.
    pub fn alter_system(
        &self,
        name: &str,
        value: Option<&str>,
        keep_waiting: Patience,
    ) -> Result<()> {
        let Some(value) = value else {
            // A name that is no setting can be reset if it is there, for that mends the file.
            return self.rewrite(keep_waiting, |lines| {
                let count = lines.len();
                lines.retain(|line| !line.0.eq_ignore_ascii_case(name));
                if lines.len() == count { names::find(name).map(drop) } else { Ok(()) }
            });
        };
        let (index, parsed) = assignable(name, value)?;
        let definition = &DEFINITIONS[index];
        if !file::can_hold(value) {
            let message = "a settings file cannot hold the characters U+0000 and U+FFFD";
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        }
        self.rewrite(keep_waiting, |lines| {
            lines.retain(|line| !line.0.eq_ignore_ascii_case(name));
            lines.push((definition.name.to_owned(), definition.kind.show(&parsed)));
            Ok(())
        })
    }

    /// ALTER SYSTEM RESET ALL.
    pub fn alter_system_reset_all(&self, keep_waiting: Patience) -> Result<()> {
        let _lock = self.lock_auto_file(keep_waiting)?;
        replace(&self.dir, AUTO_FILE, AUTO_HEADER)
    }

    fn rewrite(
        &self,
        keep_waiting: Patience,
        edit: impl FnOnce(&mut Vec<(String, String)>) -> Result<()>,
    ) -> Result<()> {
        let _lock = self.lock_auto_file(keep_waiting)?;
        let old = file::read(&self.dir.join(AUTO_FILE))?;
        let mut lines: Vec<_> = old.into_iter().map(|line| (line.name, line.value)).collect();
        let could_start = self.check_next_start(&lines).is_ok();
        edit(&mut lines)?;
        // Settings that were at odds already may take more than one step to mend.
        if could_start {
            self.check_next_start(&lines)?;
        }
        let text: String =
            lines.iter().map(|(name, value)| file::format_line(name, value)).collect();
        replace(&self.dir, AUTO_FILE, &(AUTO_HEADER.to_owned() + &text))
    }

    /// Refuses values that are each valid but would together keep the server from starting.
    fn check_next_start(&self, auto_lines: &[(String, String)]) -> Result<()> {
        let main = file::read(&self.main_file)?;
        let main = main.into_iter().map(|line| (line.name, line.value));
        // The size is checked even if the command line hides it: the user expects to get it.
        let overrides = self.assigned_overrides().filter(|(name, _)| name != "shared_buffers");
        let all = main.chain(auto_lines.iter().chain(overrides).cloned());
        let mut next = Self::defaults(&self.dir, &[]);
        next.assign_all(
            all.map(|(name, value)| (name, value, SettingSource::CommandLine)).collect(),
        )?;
        next.check_conflicts(false)
    }

    /// Queues the writers of `postgresql.auto.conf`. The kernel drops the lock with its holder,
    /// but not if that is merely stopped.
    fn lock_auto_file(&self, keep_waiting: Patience) -> Result<File> {
        let path = self.dir.join(format!("{AUTO_FILE}.lock"));
        let failed = |cause| Error::io(format!("lock \"{}\"", path.display()), &cause);
        let lock = create(&path).map_err(failed)?;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::WouldBlock) => keep_waiting()?,
                Err(TryLockError::Error(cause)) => return Err(failed(cause)),
            }
            thread::sleep(LOCK_POLL);
        }
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)
}

/// A reader, or the server after a crash, finds the old text or the new.
fn replace(dir: &Path, name: &str, text: &str) -> Result<()> {
    let (path, draft) = (dir.join(name), dir.join(format!("{name}.tmp")));
    let write = || {
        let mut file = create(&draft)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        File::open(dir)?.sync_all()
    };
    write().map_err(|cause| Error::io(format!("write \"{}\"", path.display()), &cause))
}
