//! Settings, with PostgreSQL's syntax and precedence.
//!
//! Each process has its own [`Settings`], inherited from the postmaster. From weakest to strongest,
//! a value comes from the default, `postgresql.conf`, `postgresql.auto.conf`, the command line,
//! the client's startup packet, SET, and SET LOCAL. The getters are declared in `table.rs`.

mod checks;
mod file;
mod names;
mod persist;
mod session;
mod size;
mod table;
#[cfg(test)]
mod tests;
mod unsupported;
mod value;

use std::fs;
use std::path::{self, Path, PathBuf};

use self::file::Location;
pub use self::persist::write_initial_files;
pub use self::session::SetScope;
use self::table::{DEFINITIONS, Definition, SettingContext, index_of};
use self::value::{SettingType, SettingValue, Unit};
use crate::error::{Error, Result, SqlState};
use crate::pool::{Frames, PAGE_SIZE};

pub const MAIN_FILE: &str = "postgresql.conf";
pub const AUTO_FILE: &str = "postgresql.auto.conf";

const CONFIG_FILE: &str = "config_file";

/// The one setting whose default depends on the machine.
const MAX_SHARED_BUFFERS: usize = index_of("max_shared_buffers");

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingSource {
    Default,
    File(Location),
    CommandLine,
    /// Found out or decided by the server.
    Server,
    Client,
    Session,
}

#[derive(Clone)]
struct Sourced {
    value: SettingValue,
    source: SettingSource,
}

#[derive(Clone)]
struct SettingState {
    /// What RESET goes back to.
    base: Sourced,
    session: Option<SettingValue>,
    local: Option<SettingValue>,
    /// What the client was last told.
    reported: Option<SettingValue>,
    pending_restart: bool,
}

impl SettingState {
    fn value(&self) -> &SettingValue {
        self.local.as_ref().or(self.session.as_ref()).unwrap_or(&self.base.value)
    }

    fn source(&self) -> &SettingSource {
        if self.local.is_some() || self.session.is_some() {
            &SettingSource::Session
        } else {
            &self.base.source
        }
    }
}

#[derive(Clone)]
pub struct Settings {
    dir: PathBuf,
    main_file: PathBuf,
    overrides: Vec<(String, String)>,
    /// In the order of `DEFINITIONS`.
    states: Vec<SettingState>,
    undo: session::UndoLog,
    /// Whether the client may be owed a ParameterStatus.
    unreported: bool,
}

/// What a reload did, for the postmaster to log.
pub struct Reloaded {
    /// Names, and new values unless they are secret.
    pub changed: Vec<(&'static str, Option<String>)>,
    pub warnings: Vec<Error>,
}

/// A row of `pg_settings`.
pub struct SettingRow {
    pub name: &'static str,
    /// A number has no unit here.
    pub setting: String,
    /// As SHOW prints it.
    pub shown: String,
    pub unit: Option<&'static str>,
    pub short_desc: &'static str,
    pub context: &'static str,
    pub vartype: &'static str,
    pub source: &'static str,
    pub min_val: Option<String>,
    pub max_val: Option<String>,
    pub enumvals: Option<&'static [&'static str]>,
    pub boot_val: String,
    pub reset_val: String,
    pub sourcefile: Option<String>,
    pub sourceline: Option<u32>,
    pub pending_restart: bool,
}

impl Settings {
    /// Reads the files in `dir`, which need not exist yet, and then the command line's `overrides`.
    /// Also returns warnings to log.
    pub fn load(dir: &Path, overrides: &[(String, String)]) -> Result<(Self, Vec<Error>)> {
        let mut settings = Self::defaults(dir, overrides);
        let warnings = settings.read_sources()?;
        settings.settle()?;
        Ok((settings, warnings))
    }

    /// Reads the files again. After an error, every setting is as it was.
    pub fn reload(&mut self) -> Result<Reloaded> {
        let mut fresh = Self::defaults(&self.dir, &self.overrides);
        let mut warnings = fresh.read_sources()?;
        fresh.settle()?;
        let mut changed = Vec::new();
        for ((state, fresh), definition) in
            self.states.iter_mut().zip(fresh.states).zip(DEFINITIONS)
        {
            let differs = state.base.value != fresh.base.value;
            if definition.context == SettingContext::Postmaster {
                // The server works some defaults out, and may come to another answer each time.
                let derived = |source: &SettingSource| {
                    matches!(source, SettingSource::Default | SettingSource::Server)
                };
                state.pending_restart = differs
                    && !(derived(&fresh.base.source) && state.base.source == SettingSource::Server);
                warnings.extend(state.pending_restart.then(|| cannot_change(definition)));
            } else if !matches!(state.base.source, SettingSource::Server | SettingSource::Client) {
                if differs {
                    let shown = definition.kind.show(&fresh.base.value);
                    changed.push((definition.name, (!definition.secret).then_some(shown)));
                }
                state.base = fresh.base;
            }
        }
        self.unreported = true;
        Ok(Reloaded { changed, warnings })
    }

    /// Records what the server has found out, such as `huge_pages_status` or `is_superuser`, or has
    /// had to choose, such as a lower `max_shared_buffers`. It outlasts a reload.
    pub fn record(&mut self, name: &str, value: &str) -> Result<()> {
        let index = names::find(name)?;
        let value = DEFINITIONS[index].parse(value)?;
        self.states[index].base = Sourced { value, source: SettingSource::Server };
        self.unreported = true;
        Ok(())
    }

    pub fn data_directory(&self) -> &Path {
        &self.dir
    }

    /// `cgroup_directory` as a full path, if it is set.
    pub fn cgroup(&self) -> Option<PathBuf> {
        self.path(self.cgroup_directory())
    }

    /// The full path that a setting's value stands for, unless it is empty.
    pub fn path(&self, value: &str) -> Option<PathBuf> {
        (!value.is_empty()).then(|| self.dir.join(value))
    }

    pub fn source(&self, name: &str) -> Result<&SettingSource> {
        Ok(self.states[names::find(name)?].source())
    }

    /// Whether the command line hides what the files say, whatever a session has set since.
    pub fn is_on_command_line(&self, name: &str) -> bool {
        self.overrides.iter().any(|(given, _)| given.eq_ignore_ascii_case(name))
    }

    /// The setting's own spelling of its name, and its value with a unit.
    pub fn show(&self, name: &str) -> Result<(&'static str, String)> {
        let index = names::find(name)?;
        Ok((DEFINITIONS[index].name, self.shown(index)))
    }

    /// Whether only superusers may see the setting's value.
    pub fn is_secret(name: &str) -> bool {
        names::find(name).is_ok_and(|index| DEFINITIONS[index].secret)
    }

    /// Every setting, sorted by name.
    pub fn describe(&self) -> Vec<SettingRow> {
        let mut rows: Vec<_> =
            (0..DEFINITIONS.len()).map(|index| self.describe_one(index)).collect();
        rows.sort_by_cached_key(|row| row.name.to_ascii_lowercase());
        rows
    }

    fn shown(&self, index: usize) -> String {
        DEFINITIONS[index].kind.show(self.states[index].value())
    }

    fn describe_one(&self, index: usize) -> SettingRow {
        let (definition, state) = (&DEFINITIONS[index], &self.states[index]);
        let (vartype, bounds, enumvals) = match definition.kind {
            SettingType::Bool => ("bool", None, None),
            SettingType::Integer { min, max, .. } => ("integer", Some((min, max)), None),
            SettingType::Choice(choices) | SettingType::Aliased(choices, _) => {
                ("enum", None, Some(choices))
            }
            SettingType::Text(_) => ("string", None, None),
        };
        let (source, location) = match state.source() {
            SettingSource::Default => ("default", None),
            SettingSource::File(location) => ("configuration file", Some(location)),
            SettingSource::CommandLine => ("command line", None),
            SettingSource::Server => ("override", None),
            SettingSource::Client => ("client", None),
            SettingSource::Session => ("session", None),
        };
        SettingRow {
            name: definition.name,
            setting: state.value().plain(),
            shown: self.shown(index),
            unit: definition.kind.unit().map(Unit::name),
            short_desc: definition.description,
            context: match definition.context {
                SettingContext::Internal => "internal",
                SettingContext::Postmaster => "postmaster",
                SettingContext::Sighup => "sighup",
                SettingContext::User if definition.superuser => "superuser",
                SettingContext::User => "user",
            },
            vartype,
            source,
            min_val: bounds.map(|(min, _)| min.to_string()),
            max_val: bounds.map(|(_, max)| max.to_string()),
            enumvals,
            boot_val: default_value(index).plain(),
            reset_val: state.base.value.plain(),
            sourcefile: location.map(|location| location.file.display().to_string()),
            sourceline: location.map(|location| location.line),
            pending_restart: state.pending_restart,
        }
    }

    fn defaults(dir: &Path, overrides: &[(String, String)]) -> Self {
        let state = |index| SettingState {
            base: Sourced { value: default_value(index), source: SettingSource::Default },
            session: None,
            local: None,
            reported: None,
            pending_restart: false,
        };
        let tidy = |(name, value): &(String, String)| {
            (name.trim().to_ascii_lowercase().replace('-', "_"), value.clone())
        };
        Self {
            dir: dir.to_owned(),
            main_file: dir.join(MAIN_FILE),
            overrides: overrides.iter().map(tidy).collect(),
            states: (0..DEFINITIONS.len()).map(state).collect(),
            undo: session::UndoLog::default(),
            unreported: true,
        }
    }

    fn read_sources(&mut self) -> Result<Vec<Error>> {
        let mut assignments = Vec::new();
        for path in [self.find_main_file()?, self.dir.join(AUTO_FILE)] {
            let lines = file::read(&path)?.into_iter();
            assignments.extend(
                lines.map(|line| (line.name, line.value, SettingSource::File(line.location))),
            );
        }
        let overrides = self.assigned_overrides().cloned();
        assignments
            .extend(overrides.map(|(name, value)| (name, value, SettingSource::CommandLine)));
        self.assign_all(assignments)
    }

    /// Sets `config_file`. A file that the command line names must exist.
    fn find_main_file(&mut self) -> Result<PathBuf> {
        let (path, source) = match self.overrides.iter().rfind(|(name, _)| name == CONFIG_FILE) {
            Some((_, path)) => {
                let found = fs::metadata(path).and_then(|_| path::absolute(path));
                let failed = |cause| Error::io(format!("read config_file \"{path}\""), &cause);
                (found.map_err(failed)?, SettingSource::CommandLine)
            }
            None => (self.dir.join(MAIN_FILE), SettingSource::Default),
        };
        let value = SettingValue::Text(path.display().to_string());
        self.states[const { index_of(CONFIG_FILE) }].base = Sourced { value, source };
        self.main_file.clone_from(&path);
        Ok(path)
    }

    fn assigned_overrides(&self) -> impl Iterator<Item = &(String, String)> {
        self.overrides.iter().filter(|(name, _)| name != CONFIG_FILE)
    }

    fn assign_all(
        &mut self,
        assignments: Vec<(String, String, SettingSource)>,
    ) -> Result<Vec<Error>> {
        let mut warnings = Vec::new();
        for (name, mut text, source) in assignments {
            if let Some(substitute) =
                unsupported::find(&name, &text).and_then(|found| found.substitute)
            {
                let message = format!("{name} = {text} is not supported, so {substitute} is used");
                warnings.push(source.blame(Error::new(SqlState::WARNING, message)));
                text = substitute;
            }
            match assignable(&name, &text) {
                Ok((index, value)) => self.states[index].base = Sourced { value, source },
                Err(error) if error.code == SqlState::FEATURE_NOT_SUPPORTED => {
                    let message = format!("PostgreSQL's parameter \"{name}\" has no effect here");
                    warnings.push(source.blame(Error::new(SqlState::WARNING, message)));
                }
                Err(error) => return Err(source.blame(error)),
            }
        }
        Ok(warnings)
    }

    /// Checks the settings that limit each other. Autosize starts at a size that fits.
    fn settle(&mut self) -> Result<()> {
        self.check_conflicts(self.autosize())
    }

    fn check_conflicts(&mut self, size_may_give_way: bool) -> Result<()> {
        let size = const { index_of("shared_buffers") };
        let connections = const { index_of("max_connections") };
        let reserved = const { index_of("superuser_reserved_connections") };
        // A default gives way to a value that someone has chosen.
        for (index, ceiling) in
            [(size, self.max_shared_buffers().get()), (reserved, self.max_connections() - 1)]
        {
            let base = &mut self.states[index].base;
            if let (SettingSource::Default, SettingValue::Integer(value)) =
                (&base.source, &mut base.value)
            {
                *value = i64::min(*value, ceiling.into());
            }
        }
        let conflict = |index: usize, relation: &str, limit: usize| {
            let [name, other] = [index, limit].map(|index| DEFINITIONS[index].name);
            let [value, bound] = [index, limit].map(|index| self.shown(index));
            let message = format!("{name} ({value}) must be {relation} {other} ({bound})");
            let error = Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                .with_hint(format!("Lower {name}, or raise {other}, which takes a restart."));
            Err(self.states[index].base.source.blame(error))
        };
        if self.shared_buffers() > self.max_shared_buffers() && !size_may_give_way {
            return conflict(size, "at most", MAX_SHARED_BUFFERS);
        }
        if self.superuser_reserved_connections() >= self.max_connections() {
            return conflict(reserved, "less than", connections);
        }
        self.check_autosize_range()
    }

    /// The default of `autosize_min` gives way to a lower maximum.
    fn check_autosize_range(&self) -> Result<()> {
        let [min, max] = const { [index_of("autosize_min"), index_of("autosize_max")] };
        let (least, name) = match self.states[min].base.source {
            SettingSource::Default => (Frames::MIN, "the smallest pool"),
            _ => (Frames::from_bytes(self.autosize_min()).unwrap_or(Frames::MIN), "autosize_min"),
        };
        if self.autosize_max().is_none_or(|bytes| bytes >= least.bytes()) {
            return Ok(());
        }
        let message =
            format!("autosize_max ({}) must be at least {name} ({least})", self.shown(max));
        let error = Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
            .with_hint("Raise autosize_max, or set it to 0 for max_shared_buffers.");
        Err(self.states[max].base.source.blame(error))
    }
}

impl SettingSource {
    fn blame(&self, error: Error) -> Error {
        match self {
            Self::File(location) => location.blame(error),
            _ => error,
        }
    }
}

fn default_value(index: usize) -> SettingValue {
    let definition = &DEFINITIONS[index];
    if index == MAX_SHARED_BUFFERS
        && let Ok(system) = nix::sys::sysinfo::sysinfo()
    {
        let whole_megabytes = system.ram_total() >> 20 << 20;
        if let Ok(value) = definition.parse(&(whole_megabytes / PAGE_SIZE as u64).to_string()) {
            return value;
        }
    }
    definition.parse(definition.default).expect("defaults are valid")
}

/// Checks an assignment from a file, the command line or ALTER SYSTEM.
fn assignable(name: &str, text: &str) -> Result<(usize, SettingValue)> {
    let index = names::find(name)?;
    let definition = &DEFINITIONS[index];
    if definition.context == SettingContext::Internal {
        return Err(cannot_change(definition));
    }
    Ok((index, definition.parse(text)?))
}

fn cannot_change(definition: &Definition) -> Error {
    let name = definition.name;
    let error = |when: &str| {
        let message = format!("parameter \"{name}\" cannot be changed{when}");
        Error::new(SqlState::CANT_CHANGE_RUNTIME_PARAM, message)
    };
    match definition.context {
        SettingContext::Internal => error(""),
        SettingContext::Postmaster => error(" without restarting the server"),
        _ if name == "shared_buffers" => {
            error(" now").with_hint("Resize the pool with SELECT pg_resize_shared_buffers('1GB').")
        }
        _ => error(" now").with_hint("Use ALTER SYSTEM, then SELECT pg_reload_conf()."),
    }
}
