//! Logs a lasting problem once, although it is met twice a second.

use std::collections::BTreeMap;

/// The subjects that had a problem at the last look.
#[derive(Debug, Default)]
pub struct Warnings(BTreeMap<String, String>);

impl Warnings {
    /// Takes the message for each subject that has a problem now, and logs those that had none before.
    pub fn update(&mut self, problems: impl IntoIterator<Item = (String, String)>) {
        let before = std::mem::replace(&mut self.0, problems.into_iter().collect());
        for (_, message) in self.0.iter().filter(|(subject, _)| !before.contains_key(*subject)) {
            tracing::warn!("{message}");
        }
    }
}
