//! Where the pool's size comes from. A resize needs no reload, so a process's own settings may not know.

use super::table::index_of;
use super::value::SettingValue;
use super::{CONFIG_FILE, SettingSource, Settings, Sourced};
use crate::pool::Frames;

const SHARED_BUFFERS: usize = index_of("shared_buffers");

impl Settings {
    /// These settings, with `shared_buffers` at the size in use. Its source is the one that asks for
    /// that size. If none does, as after autosize has chosen it, it is the server.
    pub fn with_size_in_use(&self, size: Frames) -> Self {
        let value = SettingValue::Integer(size.get().into());
        let known = Some(self.states[SHARED_BUFFERS].base.clone());
        // The command line outranks the files, which outrank what this process last read of them.
        let given = known.clone().filter(|known| known.source == SettingSource::CommandLine);
        let candidates = [given, self.size_in_files(), known];
        let source = candidates.into_iter().flatten().find(|candidate| candidate.value == value);
        let source = source.map_or(SettingSource::Server, |candidate| candidate.source);
        let mut settings = self.clone();
        settings.states[SHARED_BUFFERS].base = Sourced { value, source };
        settings
    }

    fn size_in_files(&self) -> Option<Sourced> {
        let mut files = Self::defaults(&self.dir, &self.overrides);
        files.overrides.retain(|(name, _)| name == CONFIG_FILE);
        files.read_sources().ok()?;
        let size = files.states.swap_remove(SHARED_BUFFERS).base;
        Some(size).filter(|size| size.source != SettingSource::Default)
    }
}
