//! The size that the settings files give, and how a resize saves its own there.
//!
//! A saved size is in `postgresql.auto.conf`, and so hides the one in any other file. A note beside it
//! says what it hid. If that has changed since, the change is the later word, and the saved size is void.

use elasticbuf_core::error::{Error, Result, SqlState};
use elasticbuf_core::sizing::{MemoryLimits, resolve_size};

use super::{OWN_SIZE, OWN_SIZE_TEXT, SAVED_RESIZE, STOCK_SIZE, hooks};
use crate::postgres::files::{self, File};
use crate::postgres::worker::Transaction;
use crate::postgres::{guc, stock_settings};
use crate::size::Size;

/// The line that gives the size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SizeLine {
    pub setting: &'static str,
    value: String,
}

impl SizeLine {
    /// It may be out of range.
    pub fn size(&self, limits: &MemoryLimits) -> Result<Size> {
        let size = if self.setting == OWN_SIZE {
            parse_own_size(&self.value, || limits.read().limit_bytes).map(Size::from_bytes)
        } else {
            files::parse_blocks(&self.value).ok_or_else(|| {
                let message = format!("{:?} is not a size", self.value);
                Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
            })
        };
        size.map_err(|error| self.blame(error))
    }

    /// The size that is in range and nearest to this line's, with a warning if that is another.
    pub fn nearest_size(&self, limits: &MemoryLimits) -> Result<(Size, Option<Error>)> {
        let wanted = self.size(limits)?;
        let size = wanted.clamp(super::minimum(), super::ceiling());
        let warning = super::current().check_size(wanted.bytes()).err().map(|error| {
            self.blame(error).with_detail(format!("The nearest size allowed is used, {size}."))
        });
        Ok((size, warning))
    }

    fn blame(&self, mut error: Error) -> Error {
        error.message = format!("{}: {}", self.setting, error.message);
        error
    }
}

/// Reads a value of `elasticbuf.shared_buffers`, in bytes.
pub(super) fn parse_own_size(value: &str, limit_bytes: impl FnOnce() -> u64) -> Result<u64> {
    if value.trim_start().starts_with(['+', '-']) {
        let message = format!("{value:?} is a change and not a size");
        return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
            .with_hint("Write a size such as 512MB, or a share such as 25%."));
    }
    Ok(resolve_size(value, 0, if value.contains('%') { limit_bytes() } else { 0 })?)
}

/// Everything that can give the size, from the weakest to the strongest.
pub struct SizeInFiles {
    default: Size,
    main: File,
    automatic: File,
    command_line: File,
    is_ceiling_set: bool,
}

impl SizeInFiles {
    pub fn read() -> Result<Self> {
        let Some((main, automatic)) = File::main().zip(File::automatic()) else {
            return Err(Error::new(SqlState::CONFIG_FILE_ERROR, "the settings files have errors")
                .with_hint("pg_file_settings shows them."));
        };
        let default = stock_settings::size_without_files();
        let options = [(STOCK_SIZE, default.to_string()), (OWN_SIZE, OWN_SIZE_TEXT.get())];
        let options = options.into_iter().filter(|(name, _)| guc::is_on_command_line(name));
        let command_line = File(options.map(|(name, value)| (name.to_owned(), value)).collect());
        Ok(Self { default, main, automatic, command_line, is_ceiling_set: hooks::is_ceiling_set() })
    }

    /// What a restart would go by.
    pub fn line(&self) -> SizeLine {
        self.line_without(&[self.void_setting()])
    }

    /// As if `postgresql.auto.conf` lacked some settings.
    fn line_without(&self, ignored: &[Option<&str>]) -> SizeLine {
        let line = |setting: &'static str| {
            let automatic =
                self.automatic.value(setting).filter(|_| !ignored.contains(&Some(setting)));
            let value =
                self.command_line.value(setting).or(automatic).or(self.main.value(setting))?;
            (!value.trim().is_empty()).then(|| SizeLine { setting, value: value.to_owned() })
        };
        let default = || SizeLine { setting: STOCK_SIZE, value: self.default.to_string() };
        line(OWN_SIZE).or_else(|| line(STOCK_SIZE)).unwrap_or_else(default)
    }

    fn note(setting: &str, size: &str, hidden: &str) -> String {
        format!("{setting} = {size}, in place of {hidden}")
    }

    /// The setting that holds a resize's size, and the value that this hid. `None` also if someone has
    /// set or reset that setting since, which makes it theirs.
    fn saved(&self) -> Option<(&'static str, &str)> {
        let note = self.automatic.value(SAVED_RESIZE)?;
        [STOCK_SIZE, OWN_SIZE].into_iter().find_map(|setting| {
            let start = Self::note(setting, self.automatic.value(setting)?, "");
            Some((setting, note.strip_prefix(&start)?))
        })
    }

    fn void_setting(&self) -> Option<&'static str> {
        let (setting, hidden) = self.saved()?;
        (self.line_without(&[Some(setting)]).value != hidden).then_some(setting)
    }

    /// Takes a void size out of `postgresql.auto.conf`, and a note that is about nothing there. An
    /// `ALTER SYSTEM` of `shared_buffers` voids a size that hides it, even if it leaves the same value.
    pub fn tidy(&self, is_stock_size_altered: bool, within: &Transaction) {
        let hides_stock_size = self.saved().is_some_and(|(setting, _)| setting == OWN_SIZE)
            && self.line_without(&[Some(OWN_SIZE)]).setting == STOCK_SIZE;
        let overruled = (is_stock_size_altered && hides_stock_size).then_some(OWN_SIZE);
        if let Some(setting) = self.void_setting().or(overruled) {
            files::alter_system(setting, None, within);
            tracing::info!(
                "the settings files give a new size, so the one saved by a resize is dropped"
            );
        } else if self.saved().is_some() || self.automatic.value(SAVED_RESIZE).is_none() {
            return;
        }
        files::alter_system(SAVED_RESIZE, None, within);
    }

    /// What to set in `postgresql.auto.conf`, in order, to save a size. No value is a reset.
    fn changes_to_save(&self, size: Size) -> Vec<(&'static str, Option<String>)> {
        let earlier = self.saved().map(|(setting, _)| setting);
        // PostgreSQL's own setting is best, since it holds without the library. But it must not lower a
        // ceiling that it gives, and is no use where something else hides it.
        let can_use_stock = self.is_ceiling_set
            && self.line_without(&[earlier]).setting == STOCK_SIZE
            && self.command_line.value(STOCK_SIZE).is_none();
        let (setting, size) = (if can_use_stock { STOCK_SIZE } else { OWN_SIZE }, size.to_string());
        let hidden = self.line_without(&[earlier, Some(setting)]);
        // Whoever has set the extension's own size uses `shared_buffers` only for the ceiling.
        let hides_ceiling = self.line_without(&[earlier]).setting != hidden.setting;
        let note = (!hides_ceiling).then(|| Self::note(setting, &size, &hidden.value));
        let moved_from = earlier.filter(|&earlier| earlier != setting);
        let mut changes = vec![(setting, Some(size)), (SAVED_RESIZE, note)];
        changes.extend(moved_from.map(|earlier| (earlier, None)));
        changes
    }

    pub fn save(&self, size: Size, within: &Transaction) {
        for (setting, value) in self.changes_to_save(size) {
            files::alter_system(setting, value.as_deref(), within);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(lines: &[(&str, &str)]) -> File {
        File(lines.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect())
    }

    fn with_main(lines: &[(&str, &str)], is_ceiling_set: bool) -> SizeInFiles {
        let (main, automatic, command_line) = (file(lines), file(&[]), file(&[]));
        SizeInFiles { default: Size(16_384), main, automatic, command_line, is_ceiling_set }
    }

    fn resize(files: &mut SizeInFiles, megabytes: u32) {
        for (setting, value) in files.changes_to_save(Size(megabytes * 128)) {
            files.automatic.0.retain(|(name, _)| name != setting);
            files.automatic.0.extend(value.map(|value| (setting.to_owned(), value)));
        }
    }

    fn line(files: &SizeInFiles) -> String {
        format!("{} = {}", files.line().setting, files.line().value)
    }

    #[test]
    fn a_saved_size_holds_until_the_size_that_it_hides_changes() {
        let mut files = with_main(&[(STOCK_SIZE, "1GB")], true);
        resize(&mut files, 300);
        resize(&mut files, 400);
        assert_eq!(line(&files), "shared_buffers = 400MB");
        files.main = file(&[(STOCK_SIZE, "192MB")]);
        assert_eq!(line(&files), "shared_buffers = 192MB");
    }

    #[test]
    fn a_size_that_alter_system_has_set_since_is_never_void() {
        let mut files = with_main(&[(STOCK_SIZE, "1GB")], true);
        resize(&mut files, 400);
        files.automatic.0.push((STOCK_SIZE.to_owned(), "2GB".to_owned()));
        files.main = file(&[(STOCK_SIZE, "192MB")]);
        assert_eq!(line(&files), "shared_buffers = 2GB");
    }

    #[test]
    fn a_resize_leaves_shared_buffers_alone_while_that_is_the_ceiling() {
        let mut files = with_main(&[(STOCK_SIZE, "1GB")], false);
        resize(&mut files, 400);
        assert_eq!(line(&files), "elasticbuf.shared_buffers = 400MB");
        files.is_ceiling_set = true;
        resize(&mut files, 500);
        assert_eq!(line(&files), "shared_buffers = 500MB");
    }

    #[test]
    fn a_new_ceiling_does_not_void_a_size_that_alter_system_set_first() {
        let mut files = with_main(&[(STOCK_SIZE, "1GB")], false);
        files.automatic = file(&[(OWN_SIZE, "200MB")]);
        resize(&mut files, 300);
        resize(&mut files, 400);
        files.main = file(&[(STOCK_SIZE, "2GB")]);
        assert_eq!(line(&files), "elasticbuf.shared_buffers = 400MB");
    }

    #[test]
    fn a_new_ceiling_does_not_void_a_size_saved_over_the_extensions_own() {
        let mut files = with_main(&[(STOCK_SIZE, "1GB"), (OWN_SIZE, "25%")], false);
        resize(&mut files, 400);
        files.main = file(&[(STOCK_SIZE, "2GB"), (OWN_SIZE, "25%")]);
        assert_eq!(line(&files), "elasticbuf.shared_buffers = 400MB");
    }
}
