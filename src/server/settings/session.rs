//! What a session does to its own settings.

use std::mem;

use super::table::{DEFINITIONS, SettingContext, index_of};
use super::value::SettingValue;
use super::{SettingSource, Settings, Sourced, cannot_change, names};
use crate::error::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetScope {
    /// Until the session ends, unless the transaction aborts.
    Session,
    /// Until the transaction ends.
    Local,
}

/// How to take back the running transaction's SETs.
#[derive(Clone, Default)]
pub(super) struct UndoLog {
    /// Oldest first.
    changes: Vec<EarlierValues>,
    /// Where the changes since the last savepoint begin.
    mark: usize,
}

#[derive(Clone)]
struct EarlierValues {
    index: usize,
    session: Option<SettingValue>,
    local: Option<SettingValue>,
}

impl Settings {
    pub fn check_right_to_set(name: &str, is_superuser: bool) -> Result<()> {
        if is_superuser || !names::find(name).is_ok_and(|index| DEFINITIONS[index].superuser) {
            return Ok(());
        }
        Err(Error::needs_superuser(format_args!("to set parameter \"{name}\"")))
    }

    /// Applies a setting from the startup packet. RESET comes back to it.
    pub fn set_from_client(&mut self, name: &str, text: &str) -> Result<()> {
        let index = settable(name)?;
        let value = self.parse_change(index, text)?;
        self.states[index].base = Sourced { value, source: SettingSource::Client };
        self.unreported = true;
        Ok(())
    }

    /// SET, or RESET if `text` is `None`.
    pub fn set(&mut self, name: &str, text: Option<&str>, scope: SetScope) -> Result<()> {
        let index = match settable(name) {
            Err(_) if text.is_some_and(|text| names::changes_nothing(name, text)) => return Ok(()),
            index => index?,
        };
        let value = text.map(|text| self.parse_change(index, text)).transpose()?;
        self.remember(index);
        let state = &mut self.states[index];
        match scope {
            SetScope::Session => (state.session, state.local) = (value, None),
            SetScope::Local => state.local = value.or_else(|| Some(state.base.value.clone())),
        }
        Ok(())
    }

    /// RESET ALL.
    pub fn reset_all(&mut self) {
        for index in 0..self.states.len() {
            if *self.states[index].source() == SettingSource::Session {
                self.remember(index);
                (self.states[index].session, self.states[index].local) = (None, None);
            }
        }
    }

    /// Ends SET LOCAL, and takes SET back unless the transaction committed. Returns whether the
    /// transaction had set anything.
    pub fn end_transaction(&mut self, committed: bool) -> bool {
        let touched = !self.undo.changes.is_empty();
        if !committed {
            self.roll_back_to(0);
        }
        for EarlierValues { index, .. } in mem::take(&mut self.undo).changes {
            self.states[index].local = None;
        }
        self.unreported |= touched;
        touched
    }

    /// For a savepoint.
    pub fn mark(&mut self) -> usize {
        self.undo.mark = self.undo.changes.len();
        self.undo.mark
    }

    pub fn roll_back_to(&mut self, mark: usize) {
        self.undo.mark = mark;
        for EarlierValues { index, session, local } in self.undo.changes.drain(mark..).rev() {
            (self.states[index].session, self.states[index].local) = (session, local);
            self.unreported = true;
        }
    }

    /// Gives `send` each name and value for which the client is owed a ParameterStatus: all of them
    /// at first, then those that have changed. Cheap enough for every ReadyForQuery.
    pub fn report_changes(&mut self, mut send: impl FnMut(&str, &str)) {
        if !mem::take(&mut self.unreported) {
            return;
        }
        for (state, definition) in self.states.iter_mut().zip(DEFINITIONS) {
            if definition.reported && state.reported.as_ref() != Some(state.value()) {
                send(definition.name, &definition.kind.show(state.value()));
                state.reported = Some(state.value().clone());
            }
        }
    }

    /// What a new DateStyle does not say, it takes from the old one. DEFAULT stands for what RESET gives.
    fn parse_change(&self, index: usize, text: &str) -> Result<SettingValue> {
        let value = DEFINITIONS[index].parse(text)?;
        if index != const { index_of("date_style") } {
            return Ok(value);
        }
        let base = self.states[index].base.value.plain();
        let text = text.to_ascii_uppercase().replace("DEFAULT", &base);
        let both = format!("{}, {text}", self.shown(index));
        DEFINITIONS[index].parse(both.trim_end_matches([',', ' ']))
    }

    fn remember(&mut self, index: usize) {
        let (UndoLog { changes, mark }, state) = (&mut self.undo, &self.states[index]);
        if changes[*mark..].iter().all(|known| known.index != index) {
            let (session, local) = (state.session.clone(), state.local.clone());
            changes.push(EarlierValues { index, session, local });
        }
        self.unreported = true;
    }
}

fn settable(name: &str) -> Result<usize> {
    let index = names::find(name)?;
    match &DEFINITIONS[index] {
        definition if definition.context == SettingContext::User => Ok(index),
        definition => Err(cannot_change(definition)),
    }
}
