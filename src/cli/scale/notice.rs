//! The words for what the policy has decided, in the log and in an Event.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::pod::{Pod, quantity};
use super::policy::{Hindrance, LOWERING_PATIENCE, Rules, Why};
use crate::cli::output::printable;

pub struct Notice {
    pub is_warning: bool,
    /// The Event's.
    pub reason: &'static str,
    pub message: String,
}

impl Notice {
    /// `pod` is as it was before the resize.
    pub fn of_resize(pod: &Pod, to: u64, why: Why, rules: &Rules) -> Self {
        let from = pod.limits.asked;
        let (verb, reason) =
            if to > from { ("raising", "MemoryRaised") } else { ("lowering", "MemoryLowered") };
        let obstacle = pod.obstacle().map(|said| format!(" ({})", printable(said)));
        let obstacle = obstacle.unwrap_or_default();
        let (warning, cause) = match why {
            Why::Wanted(wanted) => (None, format!("the load calls for {}", about(wanted))),
            Why::BelowMinimum => (None, format!("--min is {}", quantity(rules.min))),
            Why::AboveMaximum => (None, format!("--max is {}", quantity(rules.max))),
            Why::Unneeded(peak) => {
                let (peak, delay) = (about(peak), time(rules.delay));
                (None, format!("the load has called for at most {peak} for {delay}"))
            }
            Why::NodeHasNoRoom => {
                (Some("NodeHasNoRoom"), format!("the node has no room for more{obstacle}"))
            }
            Why::LoweringNotSeen => {
                let cause = "the database has not learned of the lower one; set memory_limit_file to \
                             a downward API file of the container's limits.memory";
                (Some("LoweringNotSeen"), cause.to_owned())
            }
            Why::LoweringNotEnforced => {
                let waited = time(LOWERING_PATIENCE);
                let cause = format!("the kubelet has not lowered it in {waited}{obstacle}");
                (Some("LoweringNotEnforced"), cause)
            }
        };
        let (from, to) = (quantity(from), quantity(to));
        Self {
            is_warning: warning.is_some(),
            reason: warning.unwrap_or(reason),
            message: format!("{verb} the memory limit from {from} to {to}: {cause}"),
        }
    }

    pub fn of_hindrance(pod: &Pod, hindrance: Hindrance, rules: &Rules) -> Self {
        let limit = quantity(pod.limits.asked);
        match hindrance {
            Hindrance::ChangedByOther => {
                let who = pod.resized_by_other(Timestamp::now()).map(|(who, _)| printable(who));
                let (who, wait) = (who.unwrap_or("someone else".to_owned()), time(rules.hold_off));
                let message = format!(
                    "{who} set the memory limit to {limit}, so it stays until {wait} after that \
                     (--hold-off)"
                );
                Self { is_warning: false, reason: "HoldingOff", message }
            }
            Hindrance::WantsMoreThanMaximum(wanted) => {
                let (wanted, max) = (about(wanted), quantity(rules.max));
                Self::warning(
                    "AtMaximum",
                    format!("the load calls for {wanted}, but --max is {max}"),
                )
            }
            Hindrance::OutsideContainer(seen) => Self::warning(
                "OtherDatabase",
                format!(
                    "the memory limit of {limit} is not lowered, because the database is under one of \
                     {}; check that the connection leads to the database in this container",
                    about(seen)
                ),
            ),
        }
    }

    pub fn warning(reason: &'static str, message: String) -> Self {
        Self { is_warning: true, reason, message }
    }
}

fn about(bytes: u64) -> String {
    quantity(bytes.div_ceil(1 << 20) << 20)
}

/// `1m 30s`
fn time(duration: Duration) -> String {
    format!("{:#}", SignedDuration::try_from(duration).unwrap_or(SignedDuration::MAX))
}
