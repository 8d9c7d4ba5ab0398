//! The metrics of autosize and of its group.

use elasticbuf_core::sizing::AUTOSIZE_STATES;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::series::{gauge, labelled};
use crate::server::instance::Instance;
use crate::server::pool_setup::pool_settings;
use crate::server::settings::Settings;
use crate::sizing::GroupMember;

pub fn register(registry: &mut Registry, settings: &Settings, instance: &Instance) {
    let pool_settings = pool_settings(settings);
    let status = instance.mailbox.autosize_status(&pool_settings, true);
    let states = AUTOSIZE_STATES.map(|state| (state.name(), u64::from(state == status.state)));
    let states = labelled("state", ConstGauge::new, states);
    registry.register("autosize_state", "1 for the state that autosize is in", states);
    let limit = [(status.limit_source.name(), status.limit_bytes)];
    let limit = labelled("source", ConstGauge::new, limit);
    registry.register("memory_limit_bytes", "The least of the memory limits", limit);
    if let Some(wanted) = status.wanted {
        let help = "Size that the load calls for";
        gauge(registry, "autosize_wanted_size_bytes", help, wanted.size_bytes);
        let help = "Share of references that this size would turn into hits";
        registry.register("autosize_hit_ratio_gain", help, ConstGauge::new(wanted.hit_ratio_gain));
        let saved = ConstGauge::new(wanted.reads_saved_per_second);
        registry.register("autosize_reads_saved_per_second", "The same in reads", saved);
    }
    if settings.autosize() && !settings.autosize_group().is_empty() {
        // The resizer logs why the directory cannot be read. Here it shows as a group of none.
        group(registry, &GroupMember::list(&pool_settings.autosize_config()).unwrap_or_default());
    }
}

fn group(registry: &mut Registry, members: &[GroupMember]) {
    let silent = members.iter().filter(|member| member.state.is_none()).count();
    let counts = [("active", (members.len() - silent) as u64), ("silent", silent as u64)];
    let counts = labelled("state", ConstGauge::new, counts);
    registry.register("autosize_group_members", "Members of the group", counts);
    let total = members.iter().map(|member| member.size_bytes).sum();
    gauge(registry, "autosize_group_size_bytes", "Size of their pools together", total);
    if let Some(own) = members.iter().find(|member| member.is_self) {
        gauge(registry, "autosize_group_budget_bytes", "Most that they may hold", own.budget_bytes);
    }
}
