//! The members of a group, for whoever wants to look.

use std::io;

use super::directory::{GroupDirectory, Listing, member_id};
use super::record::MemberRecord;
use crate::sizing::config::AutosizeConfig;
use crate::sizing::status::AutosizeState;

/// A row of `pg_autosize_group`: what one member last published.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GroupMember {
    /// Its host's name and its own, as in `db1:5432`.
    pub name: String,
    /// Whether it is the member whose settings were given.
    pub is_self: bool,
    /// `None` if it lives but has stopped publishing. It keeps its memory, and takes no part.
    pub state: Option<AutosizeState>,
    /// Its size.
    pub size_bytes: u64,
    /// Its minimum.
    pub min_bytes: u64,
    /// What the division gives it.
    pub share_bytes: u64,
    /// What its load calls for.
    pub wanted_bytes: u64,
    /// The reads a second that the wanted size would save.
    pub reads_saved_per_second: f64,
    /// The budget that it divided.
    pub budget_bytes: u64,
}

impl GroupMember {
    /// The members of the group that `config` names, if any, by name. One whose record cannot be read
    /// is left out.
    pub fn list(config: &AutosizeConfig) -> io::Result<Vec<Self>> {
        let Some(group) = &config.group else { return Ok(Vec::new()) };
        let own_id = config.data_directory.as_deref().map(member_id).transpose()?;
        let listings = match GroupDirectory(group.directory.clone()).list() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            listings => listings?,
        };
        let member = |Listing { id, record, is_fresh }| {
            let MemberRecord { name, state, wanted, share, budget, bid, .. } = record.ok()?;
            let saved = bid.curve.reads_at(bid.size) - bid.curve.reads_at(wanted);
            Some(Self {
                name,
                is_self: Some(id) == own_id,
                state: is_fresh.then_some(state),
                size_bytes: bid.size,
                min_bytes: bid.min,
                share_bytes: share,
                wanted_bytes: wanted,
                reads_saved_per_second: saved.max(0.0).round(),
                budget_bytes: budget,
            })
        };
        let mut members: Vec<_> = listings.into_iter().filter_map(member).collect();
        members.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(members)
    }

    /// As the `state` column shows it.
    pub fn state_name(&self) -> &'static str {
        self.state.map_or("silent", AutosizeState::name)
    }
}
